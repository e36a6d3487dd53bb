"""The saves of one phase's label in order, each with its time and the fingerprints of its masks."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from pleura.errors import PleuraError
from pleura.imaging.formats import read_header
from pleura.imaging.structures import Structure
from pleura.studies.history import FOUND, History, Version
from pleura.studies.provenance import fingerprints, noted_marks
from pleura.studies.store import Studies
from pleura.studies.subjects import Phase


@dataclass(frozen=True)
class Save:
    studies: Studies
    phase: Phase
    version: Version

    @cached_property
    def moment(self) -> tuple[float, int]:
        """Records give whole seconds; the files' own times order the saves within one."""
        seconds, history = datetime.fromisoformat(self.version.time).timestamp(), self._history
        files = [history.folder / self.version.file, *history.final_files()]
        return seconds, next((file.stat().st_mtime_ns for file in files if file.is_file()), 0)

    @cached_property
    def masks(self) -> dict[Structure, str]:
        """Each traced structure's fingerprint."""
        with suppress(PleuraError, OSError):
            notes = read_header(self._history.folder / self.version.file).notes
            if self.version.source != FOUND and (marks := noted_marks(notes)):
                return dict(marks.keys())
        with suppress(PleuraError):
            if stored := self.studies.read_label(self.phase, self.version.number):
                return dict(fingerprints(stored.label))
        return {}

    @property
    def _history(self) -> History:
        return History(self.studies.path, self.phase.id)


def saves_of(studies: Studies, phase: Phase) -> list[Save]:
    """Oldest first, ending with the current one. Empty if there is no usable label."""
    with suppress(PleuraError):
        if current := studies.current(phase):
            earlier = [version for version in studies.history(phase) if version.number < current.number]
            return [Save(studies, phase, version) for version in (*earlier, current)]
    return []
