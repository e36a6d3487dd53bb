"""An app as a web application: its routes behind the guard, with a sentence for every failure."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.datastructures import State
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from pleura.errors import BusyError, NotAllowedError, PleuraError, describe_failure, is_full_disk
from pleura.server.http.guard import Guard
from pleura.server.http.logins import login_routes
from pleura.server.http.task_routes import TaskRoutes
from pleura.server.http.uploads import describe_invalid
from pleura.studies.folder import ConflictError, NotFoundError

if TYPE_CHECKING:
    from pleura.server.app import BaseApp

_STATUSES = {NotAllowedError: 403, NotFoundError: 404, ConflictError: 409, BusyError: 429, PleuraError: 400}


def web_app(app: "BaseApp") -> ASGIApp:
    # One state for all routes, since it holds the limits on requests in hand.
    state = State()

    def serve(routers: Sequence[APIRouter]) -> ASGIApp:
        # A redirect would lose the token of a personal address, so routes list both spellings instead.
        # FastAPI's documentation pages would load scripts from the internet.
        web = FastAPI(
            title=app.name, version=app.version, docs_url=None, redoc_url=None, redirect_slashes=False
        )
        web.state = state
        for router in routers:
            web.include_router(router)
        web.add_exception_handler(RequestValidationError, _invalid_request)
        web.add_exception_handler(HTTPException, _refusal)
        web.add_middleware(_FailureReplies)
        return web

    main = serve([*app.routers(), TaskRoutes(app).router, login_routes(app.users)])
    dispatcher = _FailureReplies(app.dispatcher(main, serve))

    async def counted(scope: Scope, receive: Receive, send: Send) -> None:
        with app.requests:
            await dispatcher(scope, receive, send)

    return Guard(counted, app.users, app.settings.allow_hosts.split(","))


def explain(error: Exception) -> tuple[int, str]:
    """The HTTP status and the sentence for a failure."""
    otherwise = 507 if is_full_disk(error) else 500
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), otherwise)
    return status, describe_failure(error)


async def _invalid_request(request: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, RequestValidationError)
    return JSONResponse({"detail": describe_invalid(error.errors())}, 422)


async def _refusal(request: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, HTTPException)
    detail = error.detail
    if detail in ("Not Found", "Method Not Allowed"):
        detail = f"This app has no route {request.method} {request.scope['path']}. See /openapi.json."
    return JSONResponse({"detail": detail}, error.status_code, error.headers)


class _FailureReplies:
    """Slicer's dialog shows the body of an error reply, so every failure gets one that names its cause."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._app(scope, receive, send)
        except Exception as error:
            status, sentence = explain(error)
            await JSONResponse({"detail": sentence}, status)(scope, receive, send)
