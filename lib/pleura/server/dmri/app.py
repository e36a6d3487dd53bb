"""The dynamic MRI app: its tasks by name, and its routes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import APIRouter
from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.tasks.infer_v2 import InferTask
from monailabel.interfaces.tasks.scoring import ScoringMethod
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask

from pleura.annotation.service import AnnotationService
from pleura.errors import PleuraError
from pleura.imaging.organs import Organ
from pleura.server.app import BaseApp
from pleura.server.dmri import trainer
from pleura.server.dmri.datastore import StudiesDatastore
from pleura.server.dmri.datastore_routes import DatastoreRoutes
from pleura.server.dmri.infers import (
    AutomaticTask,
    PropagationTask,
    ProposalTask,
    RefineTask,
    SegmentationTask,
)
from pleura.server.dmri.lab_models import LabModel, lab_tasks
from pleura.server.dmri.model_routes import ModelRoutes
from pleura.server.dmri.strategies import UncertaintyScoring, worklist_strategies
from pleura.server.dmri.subject_routes import SubjectRoutes
from pleura.server.retraining import RetrainTask
from pleura.studies.store import Studies
from pleura.studies.users import NAMELESS

logger = logging.getLogger(__name__)


class DmriApp(BaseApp, MONAILabelApp):
    title = "Pleura"
    summary = "Lungs, kidneys, liver, spleen and skin through a breathing cycle, from one corrected phase."
    label_names = tuple(organ.key for organ in Organ)
    folder_class = Studies
    folder: Studies

    def __init__(self, app_dir: str | Path, studies: str | Path, conf: Mapping[str, Any]) -> None:
        super().__init__(app_dir, studies, conf)
        # Whoever registered a model, its output must be on record as a proposal.
        self._infers: dict[str, ProposalTask] = {
            name: task if isinstance(task, ProposalTask) else LabModel(self.annotation, name, task)
            for name, task in self._infers.items()
        }

    def init_datastore(self) -> StudiesDatastore:
        self.annotation = AnnotationService(self.folder, lambda saved: self.on_save_label(saved, saved))
        return StudiesDatastore(self.annotation)

    def init_infers(self) -> dict[str, InferTask]:
        """Auto-run takes the first. SmartEdit is not offered: it sends no mask, so it would wipe edits."""
        return {
            "propagation": PropagationTask(self.annotation),
            "segmentation": SegmentationTask(self.annotation),
            "refine": RefineTask(self.annotation),
        } | lab_tasks(self.app_dir)

    def init_strategies(self) -> dict[str, Strategy]:
        return worklist_strategies(self.annotation)

    def init_scoring_methods(self) -> dict[str, ScoringMethod]:
        return {"uncertainty": UncertaintyScoring(self.annotation.prefetcher)}

    def init_trainers(self) -> dict[str, TrainTask]:
        return {"retrain": RetrainTask(trainer.train, self.settings.train_minutes, self.training.status)}

    def init_batch_infer(self) -> Callable[[dict[str, Any]], None]:
        def predict_and_store(request: dict[str, Any]) -> None:
            task = self.model(request["model"])
            if not isinstance(task, AutomaticTask):
                raise PleuraError("This model needs a person's strokes, so it cannot run in a batch.")
            task.store(request)

        return predict_and_store

    def info(self, request: object = None) -> dict[str, Any]:
        return super().info() | {"model_version": self.annotation.predictor.model_version()}

    def next_sample(self, request: Mapping[str, Any]) -> dict[str, Any]:
        sample = super().next_sample(request)
        if not sample.get("id"):
            return {}
        person = request.get("client_id") or NAMELESS
        self.annotation.open(self.datastore().phase(sample["id"]), person)
        return sample | self.datastore().hand_out(sample["id"], request.get("caller"))

    def routers(self) -> Sequence[APIRouter]:
        return [
            DatastoreRoutes(self.datastore(), self.annotation).router,
            SubjectRoutes(self.annotation).router,
            ModelRoutes(self.annotation).router,
        ]

    def workers(self) -> Sequence[Callable[[], None]]:
        logger.info("Found %d subjects in %s.", len(self.folder.subjects), self.folder.path)
        return [
            partial(self.annotation.catalogue.watch, self.stopped, self.requests),
            partial(self.annotation.prefetcher.run, self.stopped, self._may_score),
        ]

    def stop(self) -> None:
        self.annotation.jobs.cancel_all()
        super().stop()

    def _may_score(self) -> bool:
        return self.settings.background_scoring and not self.training.is_running
