"""MONAI Label's routes for tasks. Each hands its request to the app, which finds the task by name."""

import json
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from fastapi import APIRouter, Form, Header, HTTPException, Response, UploadFile
from fastapi.encoders import jsonable_encoder
from fastapi.responses import JSONResponse
from urllib3 import encode_multipart_formdata

from pleura.files import delete
from pleura.server.background import BackgroundWork
from pleura.server.http.callers import Caller, Identity
from pleura.server.http.guard import split_ticket
from pleura.server.http.replies import file_reply
from pleura.server.http.turns import MODEL_TURN
from pleura.server.http.uploads import json_object, parsed, received
from pleura.server.retraining import TrainParams

if TYPE_CHECKING:
    from pleura.server.app import BaseApp

Body = dict[str, Any] | None

# Only the server fills these in: a client must not name a file on it.
_RESERVED = frozenset(
    {"file", "label_file", "image_path", "session_id", "on_progress", "should_stop", "without"}
)
# Marks a request from `monailabel.client`, whose `infer` fails on any reply that holds no file.
_CLIENT_BOUNDARY = "lImIt_of_THE_fIle"


def task_request(params: Body, caller: Identity, client_id: str = "", **fields: Any) -> dict[str, Any]:
    """What a task is given: the client's parameters, who sent them, and the route's own fields."""
    params = {key: value for key, value in (params or {}).items() if key not in _RESERVED}
    return (
        params | {"caller": caller, "client_id": caller.name(client_id or params.get("client_id"))} | fields
    )


class TaskRoutes:
    def __init__(self, app: "BaseApp") -> None:
        self._app = app
        self.router = router = APIRouter()
        router.get("/")(self.hello)
        for path in ("/info", "/info/"):
            router.get(path)(self.info)
        router.post("/infer/{model}", dependencies=[MODEL_TURN])(self.infer)
        router.post("/activelearning/{strategy}")(self.next_sample)
        router.put("/session/")(self.create_session)
        router.get("/session/{session_id}")(self.session)
        router.delete("/session/{session_id}")(self.remove_session)
        for path in ("/train/", "/train/{trainer}"):
            router.post(path)(self.train)
        router.post("/batch/infer/{model}")(self.batch_infer)
        for path in ("/scoring/", "/scoring/{method}"):
            router.post(path)(self.score)
        works = {"/train": app.training, "/batch/infer": app.batch_inference, "/scoring": app.scoring_work}
        for path, work in works.items():
            self._add_status_and_stop(path, work)

    def hello(self) -> dict[str, str]:
        return {"name": self._app.name, "message": "Enter this address in 3D Slicer."}

    def info(self) -> Any:
        return self._app.info()

    def infer(
        self,
        caller: Caller,
        model: str,
        image: str = "",
        session_id: str = "",
        client_id: str = "",
        output: Literal["all", "image", "json"] = "all",
        params: Annotated[str, Form()] = "{}",
        file: UploadFile | None = None,
        label: UploadFile | None = None,
        content_type: Annotated[str, Header(include_in_schema=False)] = "",
    ) -> Response:
        """Run a model. It never changes a stored label."""
        options = json_object(params)
        request = task_request(
            options, caller, client_id, model=model, image=split_ticket(image)[0], session_id=session_id
        )
        with ExitStack() as files:
            if file:
                request["file"] = str(
                    files.enter_context(received(file, "image", self._app.upload_extensions))
                )
            if label:
                request["label_file"] = str(files.enter_context(received(label, "label")))
            result = self._app.infer(request)
        details = jsonable_encoder(result["params"])
        if not result["file"]:
            if output == "all" and _CLIENT_BOUNDARY in content_type:
                return _multipart(details, f"{uuid.uuid4().hex}.json", json.dumps(details).encode())
            return JSONResponse(details)
        path = Path(result["file"])
        content = path.read_bytes()
        delete(path)
        if output != "all":
            return file_reply(content, path.name) if output == "image" else JSONResponse(details)
        return _multipart(details, path.name, content)

    def next_sample(self, caller: Caller, strategy: str, client_id: str = "", params: Body = None) -> Any:
        return self._app.next_sample(task_request(params, caller, client_id, strategy=strategy))

    def create_session(self, files: list[UploadFile]) -> dict[str, Any]:
        with received(files[0], "image", self._app.upload_extensions) as path:
            session_id, info = self._app.sessions().add_session(str(path))
        return {"session_id": session_id, "session_info": info.to_json()}

    def session(self, session_id: str) -> dict[str, Any]:
        """Empty for an unknown session: that makes the plugin upload again, where an error would stop it."""
        info = self._app.sessions().get_session(session_id)
        return {"session_id": session_id} | info.to_json() if info else {}

    def remove_session(self, session_id: str) -> dict[str, Any]:
        if not (described := self.session(session_id)):
            raise HTTPException(404, "There is no such session.")
        self._app.sessions().remove_session(session_id)
        return described

    def train(self, caller: Caller, trainer: str = "", client_id: str = "", params: Body = None) -> Any:
        self._app.trainer(trainer)
        parsed(TrainParams, params or {})
        return _started(self._app.training, task_request(params, caller, client_id, model=trainer))

    def batch_infer(
        self,
        caller: Caller,
        model: str,
        images: Literal["all", "labeled", "unlabeled"] = "all",
        run_sync: bool = False,
        params: Body = None,
    ) -> Any:
        self._app.model(model)
        request = {"images": images} | task_request(params, caller, model=model)
        return _started(self._app.batch_inference, request, run_sync)

    def score(self, caller: Caller, method: str = "", run_sync: bool = False, params: Body = None) -> Any:
        self._app.scoring_method(method)
        return _started(self._app.scoring_work, task_request(params, caller, method=method), run_sync)

    def _add_status_and_stop(self, path: str, work: BackgroundWork) -> None:
        def status(check_if_running: bool = False) -> Any:
            if check_if_running and not work.is_running:
                raise HTTPException(404, f"No {work.name.lower()} is running.")
            return work.status()

        def stop(caller: Caller) -> Any:
            if work.is_running:
                caller.require_owner(work.status()["author"], work.name)
            return work.stop()

        for spelling in (path, f"{path}/"):
            self.router.get(spelling)(status)
            self.router.delete(spelling)(stop)


def _multipart(details: object, name: str, content: bytes) -> Response:
    fields: Any = {"params": (None, json.dumps(details), "application/json"), "image": (name, content)}
    body, kind = encode_multipart_formdata(fields)
    return Response(body, media_type=kind)


def _started(work: BackgroundWork, request: dict[str, Any], wait: bool = False) -> dict[str, Any]:
    status = work.start(request, request["client_id"])
    return work.wait() if wait else status
