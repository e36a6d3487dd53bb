"""Sends each request of a second reader to the app that may answer it.

A request about an assigned subject goes to that reading's app, whatever its route. A request about no subject
reaches the main app only if it is listed here, so a new route is closed to readers until it is.
"""

import re
from collections.abc import Callable, Sequence

from fastapi import APIRouter
from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from pleura.annotation.service import AnnotationService
from pleura.errors import NotAllowedError
from pleura.server.dmri.datastore import StudiesDatastore
from pleura.server.dmri.parts import label_routers
from pleura.server.dmri.reading_apps import ReadingApp, ReadingApps
from pleura.server.dmri.reading_lists import ReaderLists, subject_router
from pleura.server.http.callers import SCOPE_KEY, Identity
from pleura.server.http.guard import split_ticket
from pleura.studies.users import NAMELESS

# Each is matched against "METHOD /path".
_UPLOAD = r"PUT /datastore/(image)?"
_LISTS = re.compile(r"GET (/datastore/?|/pleura/(worklist|effort))")
_BY_PATH = re.compile(r"\w+ /pleura/(?P<kind>phases|subjects|jobs)/(?P<id>[^/]*)(/.*)?", re.DOTALL)
_BY_QUERY = re.compile(rf"(?!{_UPLOAD}$)\w+ /datastore/(image|label|updatelabelinfo)(/info)?")
# These hold no label. Inference and Next Sample find the reading themselves, once their body is read.
_WITHOUT_LABELS = re.compile(
    rf"{_UPLOAD}|GET /(openapi\.json|batch/infer/?)?"
    r"|\w+ /(auth|info|infer|activelearning|session|train|scoring|pleura/(lease|structures|readings))(/.*)?",
    re.DOTALL,
)
_OPENS = re.compile(r"GET (/datastore|/pleura/phases/[^/]+)/image")
_SAVES = re.compile(r"PUT (/datastore|/pleura/phases/[^/]+)/label")


class ReadingDispatch:
    def __init__(
        self,
        main: ASGIApp,
        serve: Callable[[Sequence[APIRouter]], ASGIApp],
        apps: ReadingApps,
        annotation: AnnotationService,
        datastore: StudiesDatastore,
    ) -> None:
        """`serve` makes a web app of routers. `annotation` and `datastore` are the main app's."""
        self._main, self._serve, self._apps = main, serve, apps
        self._lists = serve([ReaderLists(apps, annotation, datastore).router])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller: Identity | None = scope.get(SCOPE_KEY)
        app = self._main
        if caller and (caller.user or _OPENS.fullmatch(f"{scope['method']} {scope['path']}")):
            app = await run_in_threadpool(self._choose, scope, caller)
        await app(scope, receive, send)

    def _choose(self, scope: Scope, caller: Identity) -> ASGIApp:
        route, apps, person = f"{scope['method']} {scope['path']}", self._apps, caller.name()
        if by_path := _BY_PATH.fullmatch(route):
            if by_path["kind"] == "jobs":
                return self._web_app(apps.for_job(caller, by_path["id"]))
            subject_ids = apps.subjects_at(by_path["id"], is_phase=by_path["kind"] == "phases")
        elif _BY_QUERY.fullmatch(route):
            query = HTTPConnection(scope).query_params
            names = [split_ticket(name)[0] for key in ("image", "label") for name in query.getlist(key)]
            # These routes know nobody's own aliases, only anyone's latest.
            subject_ids = apps.subjects_named(names, NAMELESS if route.endswith("info") else person)
        elif _WITHOUT_LABELS.fullmatch(route) or not apps.hidden_from(caller):
            return self._main
        elif _LISTS.fullmatch(route):
            return self._lists
        else:
            raise NotAllowedError(f"{route} is closed to you until your independent readings are closed.")
        app = apps.for_subjects(caller, subject_ids)
        for subject_id in subject_ids[:1]:
            if _OPENS.fullmatch(route):
                apps.note_opened(person, subject_id, app)
            elif _SAVES.fullmatch(route):
                apps.check_opened(person, subject_id, app)
        return self._web_app(app)

    def _web_app(self, app: ReadingApp | None) -> ASGIApp:
        if app is None:
            return self._main
        if app.web is None:
            app.web = self._serve([subject_router(app), *label_routers(app.datastore, app.annotation)])
        return app.web
