"""A reviewer compares the two readings of a subject, and settles on one label. Both readings are kept."""

from collections.abc import Collection
from dataclasses import replace
from typing import Literal

from pleura.annotation.openings import checked_parts, parts_of
from pleura.errors import NotAllowedError, PleuraError
from pleura.imaging.label import Label
from pleura.imaging.structures import Structure
from pleura.studies.double_readings import DoubleReading, DoubleReadings, ReadingState, check_finished
from pleura.studies.folder import ConflictError, NotFoundError, folded
from pleura.studies.history import Version
from pleura.studies.reading_pairs import READING_SOURCE, ReadingPair, reading_pairs, second_store
from pleura.studies.states import State, States

Side = Literal["first", "second"]


class Settlement:
    """Making one unblinds the reading: whatever is saved later no longer counts as the first reading.

    `pairs` holds, by phase id, the phases that both have read. `taken_over` gets the ids of those that only
    the second has read, once their labels have become the ordinary ones.
    """

    def __init__(self, readings: DoubleReadings, reading_id: int, reviewer: str) -> None:
        self._readings, self._studies, self._reviewer = readings, readings.studies, reviewer
        reading = readings.get(reading_id)
        self._check_may_see(reading)
        self.reading = readings.unblind(reading_id)
        self.pairs = {pair.phase.id: pair for pair in reading_pairs(readings, self.reading)}
        self.taken_over: list[str] = []

    def pair(self, phase_id: str) -> ReadingPair:
        if phase_id not in self.pairs:
            raise NotFoundError(f"In reading {self.reading.id}, {phase_id!r} has not been read twice.")
        return self.pairs[phase_id]

    def base_version(self, pair: ReadingPair) -> int:
        """The number of the label that settling would replace."""
        current = self._studies.current(pair.phase)
        return current.number if current else 0

    def corrected(self, pair: ReadingPair) -> list[Structure]:
        """The structures whose stored, checked outline or mark is that of neither reading."""
        stored, labels = (
            checked_parts(self._studies.read_label(pair.phase)),
            (pair.first.label, pair.second.label),
        )
        read = {part for label in labels for part in parts_of(label).items()}
        known = sorted(labels[0].known | labels[1].known)
        return [one for one in known if one.key in stored and (one.key, stored[one.key]) not in read]

    def settle(self, pair: ReadingPair, label: Label, base: int) -> Version:
        """Make this the phase's reviewed label. What neither reading holds stays as it is stored."""
        if not label.known:
            raise PleuraError("The label is empty, so nothing was saved.")
        states = States(dict.fromkeys(label.traced, State.REVIEWED))
        if stored := self._studies.read_label(pair.phase):
            shown = label.known | pair.first.label.known | pair.second.label.known
            label = _joined(label, stored.label.only(stored.label.known - shown), unreadable=False)
            states = States({**stored.states, **states})
        note = {"status": "approved", "comment": f"Settled after independent reading {self.reading.id}."}
        version = self._studies.save_label(
            pair.phase, label, states,
            author=self._reviewer, source="review", base=base, as_reviewer=True, review=note,
        )  # fmt: skip
        self.reading = self._readings.note_settled(self.reading.id, pair.index)
        if all(other.index in self.reading.settled for other in self.pairs.values()):
            self._take_over_unpaired()
            self.reading = self._readings.close(self.reading.id)
        return version

    def _take_over_unpaired(self) -> None:
        """Nobody has reviewed these, so they keep their reader's name and states."""
        second = second_store(self._readings, self.reading)
        for phase in self._readings.subject(self.reading).phases:
            current, read = self._studies.current(phase), second.read_label(phase)
            if read and read.version.checked and not (current and current.checked):
                self._studies.save_label(
                    phase, read.label, read.states,
                    author=read.version.author, source=READING_SOURCE, base=current.number if current else 0,
                )  # fmt: skip
                self.taken_over.append(phase.id)

    def _check_may_see(self, reading: DoubleReading) -> None:
        check_finished(reading)
        subject, name = self._readings.subject(reading), folded(self._reviewer)
        for other in self._readings.of_subject(subject.id):
            if other.is_by(name) and other.state is ReadingState.OPEN:
                raise NotAllowedError(f"Finish your own reading of {subject.id} before you look at others.")
        if reading.first_until is not None:
            return
        pairs = list(reading_pairs(self._readings, reading))
        if not pairs:
            raise ConflictError(f"No phase of {subject.id} has been read by both readers yet.")
        second = second_store(self._readings, reading)
        missing = [p.id for p in subject.phases if second.history(p) and all(p is not o.phase for o in pairs)]
        if missing and any(folded(o.first.version.author) == name and not o.is_repeat for o in pairs):
            raise NotAllowedError(
                f"You are the first reader of {subject.id}. Label {', '.join(missing)} before you look at "
                "the second reading."
            )


def chosen_label(pair: ReadingPair, take: Side, except_for: Collection[Structure] = ()) -> Label:
    """One reading, with the other's masks for `except_for` and for what only the other has read."""
    main, other = (pair.first, pair.second) if take == "first" else (pair.second, pair.first)
    exceptions = other.label.only(except_for)
    return _joined(_joined(exceptions, main.label, unreadable=True), other.label, unreadable=False)


def _joined(label: Label, rest: Label, *, unreadable: bool) -> Label:
    """The label, with the structures of `rest` that it lacks, and if `unreadable` with that region too.

    Where two organs overlap, the label's own keeps the voxels. The skin clips nothing.
    """
    rest = rest.only(rest.known - label.known)
    return replace(
        label.with_masks(rest.masks() | label.masks()),
        absent=label.absent | rest.absent,
        out_of_view=label.out_of_view | rest.out_of_view,
        unreadable=(rest if unreadable else label).unreadable,
    )
