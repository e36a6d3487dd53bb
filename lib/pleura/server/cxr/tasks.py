"""The chest X-ray app's model, strategies, scoring method and trainer."""

import random
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from monailabel.interfaces.datastore import Datastore
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.scoring import ScoringMethod
from monailabel.interfaces.tasks.strategy import Strategy
from pydantic import BaseModel

from pleura.cxr.collection import FilmFile
from pleura.cxr.labels import ANSWERS
from pleura.cxr.reading import BlindedReading
from pleura.server.cxr.trainers import train_on_reads, train_on_reads_of_distinct_patients
from pleura.server.datastore import FolderDatastore
from pleura.server.http.uploads import parsed
from pleura.server.retraining import RetrainTask
from pleura.studies.users import NAMELESS


def reader_named(name: str) -> str:
    """'Ann' and 'ann' are one reader, whose agreeing must not decide a film."""
    return (name.strip() or NAMELESS).casefold()


class BilateralOpacities(InferTask):
    DESCRIPTION = "Bilateral opacities on frontal chest radiographs: present, absent or equivocal."

    def __init__(self, reading: BlindedReading) -> None:
        super().__init__(InferType.CLASSIFICATION, list(ANSWERS), 2, self.DESCRIPTION)
        self._reading = reading

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: Mapping[str, Any]) -> tuple[None, dict[str, Any]]:
        """A reader is answered after their own read. A script, which can open the folder anyway, at once."""
        caller = request.get("caller")
        if file := request.get("file"):
            if caller:
                # A reader could otherwise upload the film that they are about to read.
                caller.require_reviewer()
            return None, self._reading.answer_for_file(Path(file))
        if not caller:
            return None, self._reading.model_answer(request["image"])
        return None, self._reading.answers(request["image"], reader_named(request["client_id"]))


class _NextFilmParams(BaseModel):
    skip: list[str] = []


class EquivocalFirst(Strategy):
    DESCRIPTION = "Films that you have not read, equivocal ones first."

    def __init__(self, reading: BlindedReading) -> None:
        super().__init__(self.DESCRIPTION)
        self._reading = reading

    def __call__(self, request: Mapping[str, Any], datastore: Datastore) -> dict[str, Any]:
        skipped = set(parsed(_NextFilmParams, request).skip)
        queue = self.order(reader_named(request["client_id"]))
        return next(
            ({"id": image.id, "remaining": len(queue)} for image in queue if image.id not in skipped), {}
        )

    def order(self, reader: str) -> list[FilmFile]:
        return self._reading.queue(reader)


class RandomFilm(EquivocalFirst):
    DESCRIPTION = "Any film that you have not read."

    def order(self, reader: str) -> list[FilmFile]:
        unread = self._reading.unread(reader)
        return random.sample(unread, len(unread))


class FilmScoring(ScoringMethod):
    def __init__(self, reading: BlindedReading) -> None:
        super().__init__("Score the films now, so that equivocal ones come first. No score is shown.")
        self._reading = reading

    def __call__(self, request: Mapping[str, Any], datastore: Datastore) -> dict[str, Any]:
        datastore.refresh()
        self._reading.catch_up(request.get("should_stop", bool))
        total = len(self._reading.usable())
        return {"result": f"{total - self._reading.count_unscored()} of {total} films are scored."}


class _PatientParams(BaseModel):
    each_film_own_patient: bool = False


class RetrainOnReads(RetrainTask):
    def __init__(self, minutes: float, status: Callable[[], Mapping[str, Any]]) -> None:
        super().__init__(train_on_reads, minutes, status)
        self._of_distinct_patients = RetrainTask(train_on_reads_of_distinct_patients, minutes, status)

    def config(self) -> dict[str, Any]:
        return super().config() | _PatientParams().model_dump()

    def __call__(self, request: Mapping[str, Any], datastore: FolderDatastore) -> dict[str, Any]:
        if parsed(_PatientParams, request).each_film_own_patient:
            return self._of_distinct_patients(request, datastore)
        return super().__call__(request, datastore)
