"""The two labels of each phase that has been read twice."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

from pleura.analysis.differences import TwoLabels
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.structures import Structure
from pleura.studies.double_readings import DoubleReading, DoubleReadings
from pleura.studies.folder import folded
from pleura.studies.history import Version
from pleura.studies.reading_store import ReadingStore
from pleura.studies.states import CHECKED, State, organs_in
from pleura.studies.store import Studies
from pleura.studies.subjects import Phase

# The source of an ordinary label that was taken over from the only reader of its phase.
READING_SOURCE = "reading"
# The sources of versions that change a reader's work without being a reading.
NO_READING = ("review", "reopen", "batch")

_UNREVIEWED = CHECKED - {State.REVIEWED}


@dataclass(frozen=True)
class SavedReading:
    """One reader's version of a phase, read from its store when it is first needed.

    `additions` are later versions, the latest first, that added own structures to a reviewed label. The
    states in `version` include those structures.
    """

    store: Studies
    phase: Phase
    version: Version
    additions: tuple[Version, ...] = ()

    @cached_property
    def label(self) -> Label:
        """Only the structures that the reader checked. Raises `WithheldError`."""
        label = self.store.read_checked(self.phase, self.version.number)
        for later in self.additions:
            label = label.joined_with(self.store.read_checked(self.phase, later.number, _UNREVIEWED))
        return label


@dataclass(frozen=True)
class ReadingPair:
    phase: Phase
    index: int
    first: SavedReading
    second: SavedReading
    is_repeat: bool

    @property
    def structures(self) -> list[Structure]:
        """Those that both have checked, that both had in view, and that at least one has found."""
        in_view, states = CHECKED - {State.OUT_OF_VIEW}, [s.version.states for s in (self.first, self.second)]
        both = organs_in(states[0], in_view) & organs_in(states[1], in_view)
        return sorted(one for one in both if any(side[one] is not State.ABSENT for side in states))

    def labels(self) -> TwoLabels:
        accepted = [
            organs_in(s.version.states, frozenset({State.ACCEPTED})) for s in (self.first, self.second)
        ]
        return TwoLabels(
            self.phase.id, self.first.label, self.second.label, self.structures, accepted[0] & accepted[1]
        )


def reading_pairs(readings: DoubleReadings, reading: DoubleReading) -> Iterator[ReadingPair]:
    """A pair for each phase that both have read. Raises `WithheldError` if an image has changed since.

    The first is the subject's ordinary label, or the reader's own earlier reading if they have one.
    """
    subject, store = readings.subject(reading), second_store(readings, reading)
    others = readings.of_subject(subject.id)
    own = [second_store(readings, one) for one in others if one.is_by(reading.reader) and one.id < reading.id]
    earlier = next((s for s in reversed(own) if any(map(s.history, subject.phases))), None)
    limits = [one.first_until for one in others if one.id == reading.id or one.settled]
    readings.studies.orphans.reattach(subject.phases)
    for index, phase in enumerate(subject.phases):
        second = store.current(phase)
        if earlier:
            version = earlier.current(phase)
            first = SavedReading(earlier, phase, version) if version else None
        else:
            last = min((sum(limit[index : index + 1]) for limit in limits if limit is not None), default=None)
            first = _first_reading(readings.studies, phase, last)
        if first and second and first.version.checked and second.checked:
            names = (second.author, reading.traced_as or reading.reader)
            is_repeat = folded(first.version.author) in map(folded, names)
            yield ReadingPair(phase, index, first, SavedReading(store, phase, second), is_repeat)


def first_readers(pairs: Iterable[ReadingPair]) -> str:
    return ", ".join(dict.fromkeys(pair.first.version.author for pair in pairs))


def tracers(studies: Studies, phase: Phase) -> set[str]:
    """The folded names of all who have saved a checked label of this phase, reviewers too."""
    saved = studies.history(phase)
    return {folded(version.author) for version in saved if version.checked and version.source != "batch"}


def _first_reading(studies: Studies, phase: Phase, last: int | None) -> SavedReading | None:
    """The tracer's last version up to number `last`; a reviewer's only if nobody else saved one."""
    if (current := studies.current(phase)) is None:
        return None
    history = {version.number: version for version in (*studies.history(phase), current)}
    until = current.number if last is None else min(last, current.number)
    checked = [version for number, version in history.items() if number <= until and version.checked]
    readings = [_restored(version, history) for version in checked]
    traced = [version for version in readings if version.source not in NO_READING]
    # What a tracer saves on a reviewed label also holds the reviewer's corrections.
    additions = tuple(takewhile(lambda version: version.is_reviewed, reversed(traced)))
    if len(additions) == len(traced):
        return SavedReading(studies, phase, (traced or readings)[-1]) if readings else None
    first, states = traced[-1 - len(additions)], dict[Structure, State]()
    for later in reversed(additions):
        states |= {one: later.states[one] for one in organs_in(later.states, _UNREVIEWED).difference(Organ)}
    added = {one: state for one, state in states.items() if one not in first.checked}
    return SavedReading(studies, phase, replace(first, states={**first.states, **added}), additions)


def _restored(version: Version, history: Mapping[int, Version]) -> Version:
    """The version that this one brought back, or else itself."""
    kind, _, number = version.source.partition(" ")
    if kind == "restore" and number.isdecimal() and int(number) < version.number and int(number) in history:
        return _restored(history[int(number)], history)
    return version


def second_store(readings: DoubleReadings, reading: DoubleReading) -> ReadingStore:
    """The reading's store, whose labels have followed any renamed image."""
    store = ReadingStore(readings, reading)
    store.orphans.reattach(phase for subject in store.subjects for phase in subject.phases)
    return store
