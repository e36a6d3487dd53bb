"""The chest X-ray service: what it says of itself, its background scoring and its retraining."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import APIRouter

from pleura.cxr.labels import ANSWERS, Read
from pleura.cxr.reading_room import ReadingRoom
from pleura.cxr.retraining import retrain
from pleura.errors import PleuraError
from pleura.server.cxr.routes import MODEL, STRATEGY, reading_routes
from pleura.server.service import Service
from pleura.server.training_job import Outcome
from pleura.studies.folder import StudiesFolder

logger = logging.getLogger(__name__)

_LOOK_SECONDS = 30


class CxrService(Service):
    name = "Pleura chest X-ray"
    description = "Bilateral opacities on frontal chest radiographs: present, absent or equivocal."

    def __init__(self, studies: Path, conf: Mapping[str, Any]) -> None:
        super().__init__(StudiesFolder(studies), conf, trainer=train_on_reads)
        self.room = ReadingRoom(self.folder)
        self._stopped = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        for problem in self.room.problems():
            logger.warning("%s", problem)

    def info(self) -> dict[str, Any]:
        images = self.room.usable()
        model = {
            "type": "classification",
            "labels": list(ANSWERS),
            "dimension": 2,
            "description": self.description,
        }
        return {
            "labels": list(Read),
            "models": {MODEL: model},
            "strategies": {STRATEGY: {"description": "Films that you have not read, equivocal ones first."}},
            "datastore": {"total": len(images), "completed": self.room.count_decided()},
        }

    def routers(self) -> Sequence[APIRouter]:
        return [reading_routes(self.room, on_read=self.count_label)]

    def start(self) -> None:
        self._watcher.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._watcher.is_alive():
            self._watcher.join()
        super().stop()

    def _is_due(self, moment: float) -> bool:
        return self._stopped.is_set() or time.monotonic() > moment

    def _watch(self) -> None:
        """Score films, and look for new ones at intervals."""
        while True:
            next_look = time.monotonic() + _LOOK_SECONDS
            try:
                if self.settings.background_scoring:
                    self.room.score_all(partial(self._is_due, next_look))
                if self._stopped.wait(max(next_look - time.monotonic(), 0)):
                    return
                self.room.collection.refresh()
            except (PleuraError, OSError) as error:
                logger.warning("Films are not being scored or looked for: %s", error)
                if self._stopped.wait(_LOOK_SECONDS):
                    return


def train_on_reads(
    studies: Path, minutes: float, on_progress: Callable[[float, str], None], should_stop: Callable[[], bool]
) -> Outcome:
    verdict = retrain(
        studies,
        minutes=minutes,
        on_progress=lambda progress: on_progress(progress.fraction, f"Step {progress.steps}"),
        should_stop=should_stop,
    )
    served_scores = verdict.scores if verdict.served else verdict.previous_scores
    return Outcome(verdict.reason, verdict.served, served_scores["auroc"])
