"""The label store of one independent reading."""

from contextlib import suppress
from typing import Any

from pleura.imaging.structures import StructureTable
from pleura.imaging.volume import Volume
from pleura.studies.double_readings import DoubleReading, DoubleReadings, ReadingState
from pleura.studies.folder import ConflictError, NotFoundError
from pleura.studies.history import History, Version
from pleura.studies.provenance import ProposalLog
from pleura.studies.store import Studies
from pleura.studies.subjects import Phase


class ReadingStore(Studies):
    """A studies folder with one subject, whose images and structures are those of the main folder.

    Its labels, history, index and caches lie under the reading's own path. So whatever works on this store
    can neither read nor change another reader's label.
    """

    def __init__(self, readings: DoubleReadings, reading: DoubleReading) -> None:
        self._readings, self._reading, self._main = readings, reading, readings.studies
        super().__init__(readings.folder(reading.id))
        # Fingerprints only. A model's output must never pass for a tracing, whoever was shown it.
        self.proposed = ProposalLog(self._main, reading.id)

    def refresh(self) -> None:
        """Follow the main folder's last look."""
        subjects = []
        with suppress(NotFoundError):
            subjects.append(self._readings.subject(self._reading))
        self._subjects = {subject.id: subject for subject in subjects}
        self._phases = {phase.id: (subject, phase) for subject in subjects for phase in subject.phases}
        self.subjects, self.problems, self.people = subjects, [], self._main.people

    @property
    def structures(self) -> StructureTable:
        return self._main.structures

    def image(self, phase: Phase) -> Volume:
        return self._main.image(phase)

    def checksum(self, phase: Phase) -> str:
        return self._main.checksum(phase)

    def save_label(self, phase: Phase, *arguments: Any, **options: Any) -> Version:
        with self._main.lock("readings"):
            if self._readings.get(self._reading.id).state is not ReadingState.OPEN:
                raise ConflictError(
                    f"Your independent reading of {phase.id} is finished, so nothing was saved. Until it is "
                    f"compared, `pleura readings finish {self._reading.id} --undo` opens it again."
                )
            return super().save_label(phase, *arguments, **options)


def progress_of(readings: DoubleReadings, reading: DoubleReading) -> dict[str, int]:
    """How many `phases` the subject has, and how many of them are `labelled` by the reader and `settled`."""
    phases = [phase for subject in ReadingStore(readings, reading).subjects for phase in subject.phases]
    labelled = sum(History(readings.folder(reading.id), phase.id).final.is_file() for phase in phases)
    return {"phases": len(phases), "labelled": labelled, "settled": len(reading.settled)}
