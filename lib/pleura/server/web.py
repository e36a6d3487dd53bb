"""A service as a web application that speaks MONAI Label's protocol."""

import logging
from typing import Any

from fastapi import APIRouter, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.types import ASGIApp, Receive, Scope, Send

from pleura.concurrency import Activity
from pleura.server.http.callers import Caller
from pleura.server.http.guard import Guard
from pleura.server.http.logins import login_routes
from pleura.server.http.uploads import describe_invalid
from pleura.server.http.web import explain
from pleura.server.service import Minutes, Service

logger = logging.getLogger(__name__)


class TrainRequest(BaseModel):
    minutes: Minutes | None = None
    client_id: str | None = None


def web_app(service: Service) -> ASGIApp:
    # A redirect would lose the token of a personal address, so routes list both spellings instead.
    app = FastAPI(title=service.name, openapi_url=None, redirect_slashes=False)
    for router in (_common_routes(service), login_routes(service.users), *service.routers()):
        app.include_router(router)
    app.add_exception_handler(RequestValidationError, _invalid_request)
    app.add_middleware(_ErrorSentences, service.requests)
    return Guard(app, service.users, service.settings.allow_hosts.split(","))


def _common_routes(service: Service) -> APIRouter:
    router = APIRouter()

    @router.get("/")
    def hello() -> dict[str, str]:
        return {"name": service.name, "message": "Enter this address in 3D Slicer."}

    @router.get("/info")
    @router.get("/info/")
    def info() -> Any:
        return service.full_info()

    @router.get("/train")
    @router.get("/train/")
    def training_status(check_if_running: bool = False) -> Any:
        if check_if_running and not service.training.is_running:
            raise HTTPException(404, "No training is running.")
        return service.training.status()

    @router.post("/train/")
    @router.post("/train/{trainer}")
    def start_training(caller: Caller, request: TrainRequest | None = None) -> Any:
        request = request or TrainRequest()
        minutes = request.minutes or service.settings.train_minutes
        return service.training.start(minutes, caller.name(request.client_id))

    @router.delete("/train")
    @router.delete("/train/")
    def stop_training() -> Any:
        return service.training.stop()

    return router


async def _invalid_request(request: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, RequestValidationError)
    return JSONResponse({"detail": describe_invalid(error.errors())}, 422)


class _ErrorSentences:
    """Slicer's dialog shows the body of an error reply, so every failure gets one that names its cause."""

    def __init__(self, app: ASGIApp, requests: Activity) -> None:
        self._app, self._requests = app, requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with self._requests:
                await self._app(scope, receive, send)
        except Exception as error:
            status, sentence = explain(error)
            await JSONResponse({"detail": sentence}, status)(scope, receive, send)
