"""The chest X-ray app: blinded reads, and the model's answers after them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fastapi import APIRouter
from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.tasks.infer_v2 import InferTask
from monailabel.interfaces.tasks.scoring import ScoringMethod
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask

from pleura.cxr.collection import SUFFIXES
from pleura.cxr.labels import Read
from pleura.cxr.reading import BlindedReading, after
from pleura.server.app import BaseApp
from pleura.server.cxr.datastore import FilmDatastore
from pleura.server.cxr.routes import reading_routes
from pleura.server.cxr.tasks import (
    BilateralOpacities,
    EquivocalFirst,
    FilmScoring,
    RandomFilm,
    RetrainOnReads,
)

# Background scoring then pauses, so that new files are noticed.
_SCORING_SECONDS = 30


class CxrApp(BaseApp, MONAILabelApp):
    title = "Pleura chest X-ray"
    summary = BilateralOpacities.DESCRIPTION
    label_names = tuple(Read)
    upload_extensions = SUFFIXES

    def init_datastore(self) -> FilmDatastore:
        self.reading = BlindedReading(self.folder)
        return FilmDatastore(self.reading)

    def init_infers(self) -> dict[str, InferTask]:
        return {"bilateral_opacities": BilateralOpacities(self.reading)}

    def init_trainers(self) -> dict[str, TrainTask]:
        return {"retrain": RetrainOnReads(self.settings.train_minutes, self.training.status)}

    def init_strategies(self) -> dict[str, Strategy]:
        return {"uncertainty": EquivocalFirst(self.reading), "random": RandomFilm(self.reading)}

    def init_scoring_methods(self) -> dict[str, ScoringMethod]:
        return {"uncertainty": FilmScoring(self.reading)}

    def init_batch_infer(self) -> Callable[[dict[str, Any]], object]:
        """A batch prepares the model's answers. It shows none, and makes no read final."""
        return lambda request: self.reading.model_answer(request["image"])

    def routers(self) -> Sequence[APIRouter]:
        return [reading_routes(self.reading, self.datastore(), self.on_save_label)]

    def workers(self) -> Sequence[Callable[[], None]]:
        return [partial(self.reading.watcher.watch, self.stopped, self.requests, self._catch_up)]

    def _catch_up(self) -> None:
        is_late = after(_SCORING_SECONDS)
        self.reading.catch_up(
            lambda: self.stopped.is_set() or is_late(), score=self.settings.background_scoring
        )
