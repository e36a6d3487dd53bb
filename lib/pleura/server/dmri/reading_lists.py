"""The lists of all subjects as a second reader gets them: their readings stand in for the ordinary labels."""

from typing import Any, Literal

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from pleura.annotation.effort import weekly_effort
from pleura.annotation.service import AnnotationService
from pleura.server.dmri.datastore import StudiesDatastore
from pleura.server.dmri.reading_apps import ReadingApp, ReadingApps
from pleura.server.dmri.reading_routes import describe_reading
from pleura.server.dmri.subject_routes import SubjectRoutes
from pleura.server.http.callers import Caller
from pleura.studies.double_readings import ReadingState


class ReaderLists:
    def __init__(self, apps: ReadingApps, annotation: AnnotationService, datastore: StudiesDatastore) -> None:
        self._apps, self._annotation, self._datastore = apps, annotation, datastore
        self.router = router = APIRouter()
        for path in ("/datastore", "/datastore/"):
            router.get(path)(self.contents)
        router.get("/pleura/worklist")(self.worklist)
        router.get("/pleura/effort")(self.effort)

    def contents(self, caller: Caller, output: Literal["stats", "all"] = "stats") -> Response:
        if output == "stats":
            return JSONResponse(self._datastore.status())
        listing = self._datastore.json()
        for reading in self._apps.hidden_from(caller).values():
            listing["objects"] |= self._apps.app(reading).datastore.json()["objects"]
        return JSONResponse(listing)

    def worklist(self, caller: Caller) -> Response:
        """Open readings come first, and finished ones last."""
        rows, hidden = self._annotation.worklist.rows(), self._apps.hidden_from(caller)
        own = [
            row | {"reading": describe_reading(reading)}
            for reading in hidden.values()
            for row in self._apps.app(reading).annotation.worklist.rows()
        ]
        subjects = [
            *(row for row in own if row["reading"]["state"] == ReadingState.OPEN),
            *(row for row in rows if row["id"] not in hidden),
            *(row for row in own if row["reading"]["state"] != ReadingState.OPEN),
        ]
        return JSONResponse({"subjects": subjects, "problems": self._annotation.catalogue.problems()})

    def effort(self, caller: Caller) -> Response:
        return JSONResponse(weekly_effort(self._annotation.catalogue, self._apps.hidden_from(caller)))


def subject_router(app: ReadingApp) -> APIRouter:
    """The description of a reading's subject, which also names the reading."""
    router, routes = APIRouter(), SubjectRoutes(app.annotation)

    @router.get("/pleura/subjects/{subject_id}")
    def subject(subject_id: str) -> dict[str, Any]:
        return routes.subject(subject_id) | {"reading": describe_reading(app.reading)}

    return router
