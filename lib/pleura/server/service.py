"""What every Pleura app is made of: a studies folder, logins, a training job and its own routes."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import BaseModel, Field, ValidationError

from pleura.concurrency import Activity
from pleura.errors import PleuraError
from pleura.server.http.uploads import describe_invalid
from pleura.server.training_job import Trainer, TrainingJob
from pleura.studies.folder import ConflictError, StudiesFolder
from pleura.studies.users import Users

logger = logging.getLogger(__name__)

Minutes = Annotated[float, Field(gt=0, le=7 * 24 * 60)]


class Settings(BaseModel, frozen=True):
    """The stock launcher's `--conf KEY VALUE` pairs; `pleura serve` has an option for each."""

    allow_hosts: str = ""
    train_minutes: Minutes = 10
    train_every: int = Field(0, ge=0)
    background_scoring: bool = True


class Service(ABC):
    """An app, apart from its launcher."""

    name: str
    description: str

    def __init__(self, folder: StudiesFolder, conf: Mapping[str, Any], *, trainer: Trainer) -> None:
        try:
            self.settings = Settings.model_validate(conf)
        except ValidationError as error:
            raise PleuraError(describe_invalid(error.errors(), "The setting")) from error
        if unknown := sorted(conf.keys() - Settings.model_fields.keys()):
            logger.warning(
                "Ignoring %s. The settings are %s.", ", ".join(unknown), ", ".join(Settings.model_fields)
            )
        self.folder = folder
        self.users = Users(folder)
        self.requests = Activity()
        self.training = TrainingJob(folder, trainer)
        self._labels_since_training = 0
        self._counting = threading.Lock()

    @abstractmethod
    def info(self) -> dict[str, Any]:
        """The app's part of `/info`: `labels`, `models`, `strategies` and `datastore`."""

    @abstractmethod
    def routers(self) -> Sequence[APIRouter]:
        """The app's routes. Plain `def` routes run in threads, so a slow one blocks no other."""

    def web_app(self) -> Any:
        from pleura.server.web import web_app

        return web_app(self)

    def start(self) -> None:  # noqa: B027
        """Begin background work."""

    def stop(self) -> None:
        self.training.stop()

    def count_label(self) -> None:
        """Call for each label received: training starts by itself after every `train_every` of them."""
        with self._counting:
            self._labels_since_training += 1
            if 0 < self.settings.train_every <= self._labels_since_training:
                with suppress(ConflictError):
                    self.training.start(self.settings.train_minutes, "automatic training")
                    self._labels_since_training = 0

    def full_info(self) -> dict[str, Any]:
        status = self.training.status()
        # The stock plugin draws its progress bar from epochs, and its accuracy bar from the best metric.
        stats = {
            "epoch": round(100 * status.get("progress", 0)),
            "total_epochs": 100,
            "best_metric": status.get("score") or 0,
            "result": status.get("result"),
        }
        trainer = {
            "description": "Fine-tune on the checked labels. The new version is served only if it is better.",
            "config": {"minutes": float(self.settings.train_minutes)},
        }
        return {
            "name": self.name,
            "description": self.description,
            "version": version("pleura"),
            "trainers": {"retrain": trainer},
            "train_stats": {"retrain": stats},
            "scoring": {},
        } | self.info()
