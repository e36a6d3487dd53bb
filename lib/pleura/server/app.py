"""What both MONAI Label apps share: settings, logins, background work, and finding tasks by name."""

import atexit
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from fastapi import APIRouter
from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.datastore import Datastore
from pydantic import BaseModel, Field, ValidationError
from starlette.types import ASGIApp

from pleura.concurrency import Activity
from pleura.errors import PleuraError, describe_failure
from pleura.files import remove_abandoned_below
from pleura.imaging.formats import EXTENSIONS
from pleura.server.allocator import pool_memory
from pleura.server.background import BackgroundWork
from pleura.server.datastore import ORIGINAL
from pleura.server.http.uploads import describe_invalid, parsed
from pleura.server.http.web import web_app
from pleura.server.retraining import Minutes
from pleura.server.sessions import MemorySessions
from pleura.studies.folder import ConflictError, NotFoundError, StudiesFolder
from pleura.studies.users import NAMELESS, Users

logger = logging.getLogger(__name__)

Named = TypeVar("Named")


class ServerSettings(BaseModel, frozen=True):
    """The stock launcher's `--conf KEY VALUE` pairs; `pleura serve` has an option for each."""

    allow_hosts: str = ""
    train_minutes: Minutes = 10
    train_every: int = Field(0, ge=0)
    background_scoring: bool = True


class BatchParams(BaseModel):
    images: str | list[str] = "all"
    max_batch_size: int = Field(0, ge=0)


class BaseApp(MONAILabelApp):
    """List `MONAILabelApp` after this as a base of an app: the stock launcher looks for a direct one.

    `folder`, `settings`, `users`, `requests` and `training` exist before the `init_*` hooks are called.
    A request that came over HTTP holds `caller`, the sender's `Identity`, and `client_id`, their name.
    """

    title: str
    summary: str
    label_names: Sequence[str]
    folder_class: type[StudiesFolder] = StudiesFolder
    upload_extensions: Sequence[str] = EXTENSIONS

    def __init__(self, app_dir: str | Path, studies: str | Path, conf: Mapping[str, Any]) -> None:
        if str(studies).startswith(("http://", "https://")):
            raise PleuraError(
                "--studies must be a folder. Fetch scans from a PACS with `pleura import` first."
            )
        pool_memory()
        self.settings = _settings(conf)
        self.folder = self.folder_class(Path(studies))
        self.users = Users(self.folder)
        self.requests = Activity()
        self.stopped = threading.Event()
        self.training = BackgroundWork("Training", self.train, self.folder.private / "last_training.json")
        self.batch_inference = BackgroundWork("Batch inference", self.batch_infer)
        self.scoring_work = BackgroundWork("Scoring", self.scoring)
        self._threads: list[threading.Thread] = []
        self._labels_since_training = 0
        self._counting = threading.Lock()
        about = (self.title, self.summary, version("pleura"), list(self.label_names))
        super().__init__(str(app_dir), str(studies), dict(conf), *about)
        # The stock app scores in a new process after every Next Sample and training.
        self._auto_update_scoring = False

    def routers(self) -> Sequence[APIRouter]:
        """The app's own routes, which are tried before the shared ones. Plain `def` routes run in threads."""
        return []

    def workers(self) -> Sequence[Callable[[], None]]:
        """Loops that run in threads while the app is served. Each ends once `stopped` is set."""
        return []

    def dispatcher(self, main: ASGIApp, serve: Callable[[Sequence[APIRouter]], ASGIApp]) -> ASGIApp:
        """What gets each admitted request: `main`, or else other routes, which `serve` makes a web app of."""
        return main

    def web_app(self) -> ASGIApp:
        return web_app(self)

    def start(self) -> None:
        workers: list[Callable[[], None]] = [
            *self.workers(),
            partial(remove_abandoned_below, self.folder.path),
        ]
        self._threads = [threading.Thread(target=worker, daemon=True) for worker in workers]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self.stopped.set()
        for work in (self.training, self.batch_inference, self.scoring_work):
            work.stop()
        # Python aborts if it exits while a thread is inside torch.
        self.batch_inference.wait()
        self.scoring_work.wait()
        for thread in self._threads:
            thread.join()

    def on_init_complete(self) -> None:
        """Under the stock launcher, answer in place of its routes, which block and take any path."""
        from monailabel.app import app

        app.middleware_stack = self.web_app()
        self.start()
        atexit.register(self.stop)

    def info(self, request: object = None) -> dict[str, Any]:
        return super().info()

    def infer(self, request: Mapping[str, Any], datastore: Datastore | None = None) -> dict[str, Any]:
        """Run the task named `model`. Unlike the stock app, this leaves the id in `image` as it is.

        An image from outside the folder, by `session_id` or a script's path, reaches the task as `file`.
        The result's `file` is temporary, and the caller deletes it.
        """
        self.model(request.get("model"))
        request = {"client_id": NAMELESS, **request, "image": str(request.get("image", ""))}
        request["model"] = request.get("model") or next(iter(self._infers))
        with ExitStack() as files:
            if request.get("session_id") and not request.get("file"):
                request["file"] = str(files.enter_context(self.sessions().file(request["session_id"])))
            elif "caller" not in request and self._is_outside_file(request["image"]):
                request["file"] = request["image"]
            file, params = self.task_for(request)(request)
        return {"label": file, "tag": ORIGINAL, "file": file, "params": params}

    def task_for(self, request: Mapping[str, Any]) -> Any:
        """The model that answers a request for inference."""
        return self.model(request["model"])

    def batch_infer(self, request: Mapping[str, Any], datastore: Datastore | None = None) -> dict[str, Any]:
        """Returns `result`, a sentence; `images`, the ids that were done; and `failed`, id -> cause."""
        self.model(request.get("model"))
        request = {**request, "model": request.get("model") or next(iter(self._infers))}
        options = parsed(BatchParams, request)
        image_ids = self._chosen(options.images)[: options.max_batch_size or None]
        done, failed = [], {}
        for count, image_id in enumerate(image_ids, 1):
            if request.get("should_stop", bool)():
                break
            try:
                self._batch_infer({**request, "image": image_id})
                done.append(image_id)
            except Exception as error:
                failed[image_id] = describe_failure(error)
            if on_progress := request.get("on_progress"):
                on_progress(count / len(image_ids), f"{count} of {len(image_ids)} images.")
        result = f"{len(done)} of {len(image_ids)} images were done, and {len(failed)} failed."
        return {"result": result, "images": done, "failed": failed}

    def init_batch_infer(self) -> Callable[[dict[str, Any]], object]:
        """What batch inference does with the request for one image."""
        return self.infer

    def next_sample(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """By the strategy named `strategy`, or else the first."""
        strategy = _named(self._strategies, request.get("strategy"), "strategy")
        return strategy({"client_id": NAMELESS, **request}, self.datastore()) or {}

    def train(self, request: Mapping[str, Any]) -> Any:
        return self.trainer(request.get("model"))(dict(request), self.datastore())

    def scoring(self, request: Mapping[str, Any], datastore: Datastore | None = None) -> Any:
        return self.scoring_method(request.get("method"))(dict(request), self.datastore())

    def model(self, name: str | None) -> Any:
        return _named(self._infers, name, "model")

    def trainer(self, name: str | None) -> Any:
        return _named(self._trainers, name, "trainer")

    def scoring_method(self, name: str | None) -> Any:
        return _named(self._scoring_methods, name, "scoring method")

    def async_training(self, model: str | None, params: Any = None, enqueue: bool = False) -> dict[str, Any]:
        return self.training.start({**(params or {}), "model": model}, NAMELESS)

    def async_scoring(self, method: str | None, params: Any = None) -> dict[str, Any]:
        return self.scoring_work.start({**(params or {}), "method": method}, NAMELESS)

    def async_batch_infer(self, model: str, images: str, params: Any = None) -> dict[str, Any]:
        return self.batch_inference.start({**(params or {}), "model": model, "images": images}, NAMELESS)

    def on_save_label(self, image_id: str, label_id: str) -> None:
        """Training starts by itself after every `train_every` labels."""
        with self._counting:
            self._labels_since_training += 1
            if 0 < self.settings.train_every <= self._labels_since_training:
                with suppress(ConflictError):
                    self.training.start({}, "automatic training")
                    self._labels_since_training = 0

    def _load_sessions(self, load: bool = False) -> MemorySessions:
        return MemorySessions()

    def _is_outside_file(self, image: str) -> bool:
        return Path(image).is_file() and image not in self.datastore().list_images()

    def _chosen(self, images: str | list[str]) -> list[str]:
        if isinstance(images, list):
            return images
        store = self.datastore()
        listings = {
            "all": store.list_images,
            "labeled": store.get_labeled_images,
            "unlabeled": store.get_unlabeled_images,
        }
        return _named(listings, images, "set of images")()


def _named(choices: Mapping[str, Named], name: str | None, kind: str) -> Named:
    """The first of the choices if no name is given."""
    name = name or next(iter(choices), "")
    if not isinstance(name, str) or name not in choices:
        raise NotFoundError(f"There is no {kind} {name!r}. Choose from {', '.join(choices) or 'none'}.")
    return choices[name]


def _settings(conf: Mapping[str, Any]) -> ServerSettings:
    if unknown := sorted(conf.keys() - ServerSettings.model_fields.keys()):
        known = ", ".join(ServerSettings.model_fields)
        logger.warning("Pleura ignores %s. Its settings are %s.", ", ".join(unknown), known)
    try:
        return ServerSettings.model_validate(conf)
    except ValidationError as error:
        raise PleuraError(describe_invalid(error.errors(), "The setting")) from error
