"""Stored model output that was carried from a seed which has since been changed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import takewhile

from pleura.errors import PleuraError
from pleura.imaging.formats import read_header
from pleura.imaging.structures import Structure
from pleura.studies.history import FOUND, History, Version
from pleura.studies.provenance import fingerprints, noted_marks
from pleura.studies.states import MODEL_OUTPUT, SCORABLE, State
from pleura.studies.store import Studies
from pleura.studies.subjects import Phase, Subject

STALE = "its seed has since changed"
# Files that are copied into `labels/final` together arrive in any order.
_TOGETHER_S = 5


def stale_organs(studies: Studies, subject: Subject) -> dict[int, dict[Structure, int]]:
    """For each phase that has stale organs, the phase of the changed seed of each. Phases count from 0.

    Only a model's unchanged output can be stale. Saving it anew, or accepting it again, clears that.
    """
    histories = {index: saves for index, p in enumerate(subject.phases) if (saves := _saves(studies, p))}
    stale: dict[int, dict[Structure, int]] = {}
    for index, saves in histories.items():
        for organ, state in saves[-1].version.states.items():
            for seed, others in histories.items() if state in MODEL_OUTPUT else ():
                if seed != index and _changed_since(_first_of_run(saves, organ), others, organ):
                    stale.setdefault(index, {}).setdefault(organ, seed)
    return stale


@dataclass(frozen=True)
class _Save:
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
        """Each traced organ's fingerprint."""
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


def _saves(studies: Studies, phase: Phase) -> list[_Save]:
    """Oldest first, ending with the current one. Empty if there is no usable label."""
    with suppress(PleuraError):
        if current := studies.current(phase):
            earlier = [version for version in studies.history(phase) if version.number < current.number]
            return [_Save(studies, phase, version) for version in (*earlier, current)]
    return []


def _first_of_run(saves: Sequence[_Save], organ: Structure) -> _Save:
    """The save that last vouched for the organ or, if nobody has looked at it, that brought its mask."""
    last = saves[-1]
    if organ in last.version.checked or len(saves) == 1:
        return last
    return list(takewhile(lambda save: save.masks.get(organ) == last.masks.get(organ), reversed(saves)))[-1]


def _changed_since(made: _Save, seed: Sequence[_Save], organ: Structure) -> bool:
    now = seed[-1]
    if organ not in now.version.checked or now.moment <= made.moment:
        return False
    if (then := next(_seen_by(made, seed, organ), now)) is not now:
        return then.masks.get(organ) != now.masks.get(organ)
    # A file that was overwritten by hand leaves no earlier version to compare with.
    is_later = now.moment[0] > made.moment[0] + _TOGETHER_S
    return (
        made.version.states[organ] is State.PREDICTED and now.version.states[organ] in SCORABLE and is_later
    )


def _seen_by(made: _Save, seed: Sequence[_Save], organ: Structure) -> Iterator[_Save]:
    """The seed's save at that moment; else its first tracing, which may then have been an unsaved draft."""
    before = [save for save in seed if save.moment <= made.moment]
    yield from (save for save in before[-1:] if organ in save.version.checked)
    yield from (save for save in seed[len(before) :] if save.version.states[organ] in SCORABLE)
