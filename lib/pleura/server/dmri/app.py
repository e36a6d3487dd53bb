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
from starlette.types import ASGIApp

from pleura.annotation.service import AnnotationService
from pleura.errors import PleuraError
from pleura.imaging.flattening import listing_order
from pleura.imaging.organs import Organ
from pleura.server.app import BaseApp
from pleura.server.dmri import trainer
from pleura.server.dmri.datastore import StudiesDatastore
from pleura.server.dmri.infers import AutomaticTask, ProposalTask
from pleura.server.dmri.lab_models import LabModel, lab_tasks
from pleura.server.dmri.parts import built_in_tasks, label_routers
from pleura.server.dmri.reading_apps import ReadingApps
from pleura.server.dmri.reading_dispatch import ReadingDispatch
from pleura.server.dmri.reading_routes import ReadingRoutes
from pleura.server.dmri.strategies import UncertaintyScoring, worklist_strategies
from pleura.server.dmri.structure_routes import StructureRoutes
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
        self.reading_apps = ReadingApps(self.annotation)
        return StudiesDatastore(self.annotation)

    def init_infers(self) -> dict[str, InferTask]:
        return {**built_in_tasks(self.annotation), **lab_tasks(self.app_dir)}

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
        names = [structure.key for structure in listing_order(self.folder.structures)]
        return super().info() | {"labels": names, "model_version": self.annotation.predictor.model_version()}

    def task_for(self, request: Mapping[str, Any]) -> Any:
        reading = self.reading_apps.for_inference(request)
        return reading.task(request["model"]) if reading else super().task_for(request)

    def next_sample(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """A person's independent readings come before the ordinary work."""
        person, caller, apps = request.get("client_id") or NAMELESS, request.get("caller"), self.reading_apps
        request = {**request, "client_id": person, "without": apps.hidden_from(caller).keys()}
        sample = apps.next_sample(request) or super().next_sample(request)
        if not sample.get("id") and apps.forget_skips(person):
            sample = apps.next_sample(request | {"skip_subject": False})
        if not sample.get("id"):
            return {}
        subject, phase = self.annotation.uploads.locate(sample["id"], person, own_first=False)
        reading = apps.for_subjects(caller, [subject.id])
        (reading or self).annotation.open(phase, person)
        if caller:
            apps.note_opened(caller.name(), subject.id, reading)
        return sample | self.datastore().hand_out(phase.id, caller)

    def routers(self) -> Sequence[APIRouter]:
        readings = ReadingRoutes(self.annotation, self.reading_apps.readings)
        return [
            *label_routers(self.datastore(), self.annotation),
            readings.router,
            StructureRoutes(self.folder).router,
        ]

    def dispatcher(self, main: ASGIApp, serve: Callable[[Sequence[APIRouter]], ASGIApp]) -> ASGIApp:
        return ReadingDispatch(main, serve, self.reading_apps, self.annotation, self.datastore())

    def workers(self) -> Sequence[Callable[[], None]]:
        logger.info("Found %d subject(s) in %s.", len(self.folder.subjects), self.folder.path)
        return [
            partial(self.annotation.catalogue.watch, self.stopped, self.requests),
            partial(self.annotation.prefetcher.run, self.stopped, self.requests, self._may_score),
            partial(self.reading_apps.prefetch, self.stopped),
        ]

    def stop(self) -> None:
        self.annotation.jobs.cancel_all()
        self.reading_apps.cancel_jobs()
        super().stop()

    def _may_score(self) -> bool:
        return self.settings.background_scoring and not self.training.is_running
