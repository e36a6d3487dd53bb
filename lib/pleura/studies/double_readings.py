"""The register of independent readings: who is to read which subject again, and how far that has come.

Each reading is a folder `labels/readings/0001/` with its record, and with labels and history of its own.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from pleura.errors import PleuraError
from pleura.files import write_json
from pleura.studies.folder import ConflictError, NotFoundError, folded
from pleura.studies.store import Studies
from pleura.studies.subjects import Subject

Start = Literal["model", "nothing"]

_RECORD_FILE = "reading.json"


class ReadingState(StrEnum):
    OPEN = "open"
    FINISHED = "finished"  # read-only, and ready to be compared
    CLOSED = "closed"  # its reader sees the subject's ordinary label again


class DoubleReading(BaseModel, frozen=True):
    """One person's independent reading of one subject.

    `model` is the version that proposes to them. `image` is the checksum of the first phase, by which a
    renamed subject is found. `first_until` holds, for each phase, the last version of the ordinary label that
    was saved before anyone could see both readings. `settled` are the indices of the settled phases.
    `traced_as` is the name under which the reader saved labels before they had a login.
    """

    id: int = 0
    subject: str
    image: str
    reader: str
    start: Start
    model: int
    assigned_by: str
    assigned: str
    state: ReadingState = ReadingState.OPEN
    first_until: tuple[int, ...] | None = None
    settled: tuple[int, ...] = ()
    traced_as: str = ""

    def is_by(self, name: str) -> bool:
        """Letter case does not count, since a login may be removed and made again."""
        return folded(name) == folded(self.reader)


class DoubleReadings:
    """Every call looks at the disk, so a running server follows the command line at once."""

    def __init__(self, studies: Studies) -> None:
        self.studies = studies
        self._path = studies.path / "labels" / "readings"
        self._renamed = lru_cache(256)(self._find_by_image)

    def folder(self, reading_id: int) -> Path:
        return self._path / f"{reading_id:04d}"

    def all(self) -> list[DoubleReading]:
        """Oldest first. A damaged record raises, because nobody could then be kept blind."""
        files = sorted(self._path.glob(f"[0-9]*/{_RECORD_FILE}"))
        return [_parsed(file.parent.name, file.read_bytes()) for file in files]

    def get(self, reading_id: int) -> DoubleReading:
        file = self.folder(reading_id) / _RECORD_FILE
        if not 0 < reading_id < 10**9 or not file.is_file():
            raise NotFoundError(f"There is no reading {reading_id}. `pleura readings list` lists them.")
        return _parsed(file.parent.name, file.read_bytes())

    def of_reader(self, reader: str) -> dict[str, DoubleReading]:
        """Subject id -> the reading that stands in for its ordinary label, for this person."""
        own = [one for one in self.all() if one.is_by(reader) and one.state is not ReadingState.CLOSED]
        return {self.subject_id(reading): reading for reading in own}

    def of_subject(self, subject_id: str) -> list[DoubleReading]:
        return [reading for reading in self.all() if self.subject_id(reading) == subject_id]

    def subject_id(self, reading: DoubleReading) -> str:
        """The id that the subject has now."""
        try:
            return self.studies.subject(reading.subject).id
        except NotFoundError:
            ids = tuple(subject.id for subject in self.studies.subjects)
            return self._renamed(reading.image, ids) or reading.subject

    def subject(self, reading: DoubleReading) -> Subject:
        return self.studies.subject(self.subject_id(reading))

    def add(self, readings: Iterable[DoubleReading]) -> list[DoubleReading]:
        """Store these under new ids: all of them or, if a reader has one of the subjects open, none."""
        readings = list(readings)
        with self.studies.lock("readings"):
            for reading in readings:
                earlier = self.of_reader(reading.reader).get(reading.subject)
                if earlier and earlier.state is ReadingState.OPEN:
                    raise ConflictError(
                        f"{reading.reader} is reading {reading.subject} already, as reading {earlier.id}."
                    )
            taken = [int(folder.name) for folder in self._path.glob("[0-9]*") if folder.name.isdecimal()]
            return [
                self._write(reading.model_copy(update={"id": number}))
                for number, reading in enumerate(readings, max(taken, default=0) + 1)
            ]

    def finish(self, reading_id: int) -> DoubleReading:
        """Make the reading read-only, so that it can be compared."""

        def finished(reading: DoubleReading) -> dict[str, object]:
            return {"state": ReadingState.FINISHED} if reading.state is ReadingState.OPEN else {}

        return self._update(reading_id, finished)

    def resume(self, reading_id: int) -> DoubleReading:
        """Take back `finish`."""

        def resumed(reading: DoubleReading) -> dict[str, object]:
            others = self.of_subject(self.subject_id(reading))
            if any(one.first_until is not None for one in others if one.id >= reading.id) or any(
                one.id > reading.id and one.is_by(reading.reader) for one in others
            ):
                raise ConflictError(
                    f"Reading {reading.id} has been compared, closed or repeated, so it cannot change now."
                )
            return {"state": ReadingState.OPEN}

        return self._update(reading_id, resumed)

    def unblind(self, reading_id: int) -> DoubleReading:
        """Someone is about to see both readings, so what is saved from now on is no first reading."""

        def unblinded(reading: DoubleReading) -> dict[str, object]:
            check_finished(reading)
            return self._first_fixed(reading)

        return self._update(reading_id, unblinded)

    def note_settled(self, reading_id: int, phase_index: int) -> DoubleReading:
        return self._update(
            reading_id, lambda reading: {"settled": tuple(sorted({*reading.settled, phase_index}))}
        )

    def close(self, reading_id: int) -> DoubleReading:
        """End the reading. Its labels stay, and count in the statistics."""
        return self._update(
            reading_id, lambda reading: {"state": ReadingState.CLOSED} | self._first_fixed(reading)
        )

    def _first_fixed(self, reading: DoubleReading) -> dict[str, object]:
        if reading.first_until is not None:
            return {}
        studies, numbers = self.studies, []
        # A reading whose subject is gone can still be closed.
        with suppress(NotFoundError):
            for phase in self.subject(reading).phases:
                with suppress(PleuraError):
                    studies.pin(phase)
                numbers.append(max((version.number for version in studies.history(phase)), default=0))
        return {"first_until": tuple(numbers)}

    def _update(self, reading_id: int, change: Callable[[DoubleReading], dict[str, object]]) -> DoubleReading:
        with self.studies.lock("readings"):
            reading = self.get(reading_id)
            changed = reading.model_copy(update=change(reading))
            return reading if changed == reading else self._write(changed)

    def _write(self, reading: DoubleReading) -> DoubleReading:
        write_json(self.folder(reading.id) / _RECORD_FILE, reading.model_dump(mode="json"))
        return reading

    def _find_by_image(self, checksum: str, subject_ids: tuple[str, ...]) -> str | None:
        for subject_id in subject_ids:
            with suppress(PleuraError):
                if self.studies.checksum(self.studies.subject(subject_id).phases[0]) == checksum:
                    return subject_id
        return None


def check_finished(reading: DoubleReading) -> None:
    if reading.state is ReadingState.OPEN:
        raise ConflictError(
            f"{reading.reader} has not finished reading {reading.subject}. Once they have, mark that in the "
            f"extension or with `pleura readings finish {reading.id}`."
        )


@lru_cache(maxsize=4096)
def _parsed(folder_name: str, content: bytes) -> DoubleReading:
    try:
        return DoubleReading.model_validate_json(content)
    except ValidationError as error:
        raise PleuraError(
            f"labels/readings/{folder_name}/{_RECORD_FILE} is damaged. Put it back from a backup, or move "
            "that folder out of the studies folder."
        ) from error
