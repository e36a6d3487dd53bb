"""One phase of the open subject: what the server has, and what the annotator has made of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

from PleuraLib.drawing import Drawing
from PleuraLib.grid import Grid
from PleuraLib.right_slices import RightSlices
from PleuraLib.seen import SHARE_TO_SEE, Seen
from PleuraLib.segments import Scratch

# The server's states for which a person vouches.
_CHECKED = frozenset({"absent", "out_of_view", "accepted", "edited", "reviewed"})


class Origin(Enum):
    STORED = "stored"
    SEGMENTED = "segmented"
    PROPAGATED = "propagated"
    EDITED = "edited"
    APPROVED = "approved"  # but not yet taken by the server


class Status(Enum):
    EMPTY = "empty"
    PREDICTED = "predicted"
    EQUIVOCAL = "equivocal"
    EDITED = "edited"
    UNSENT = "unsent"
    CONFLICT = "conflict"
    UNSEEN = "unseen"
    PARTIAL = "partial"
    APPROVED = "approved"


@dataclass(frozen=True, eq=False)
class Work:
    """A drawing and where it came from.

    `flags` holds the model's reasons to distrust an organ, and counts while the organ has a `confidence`.
    `unedited` is the work that the annotator's edits began from.
    """

    drawing: Drawing
    origin: Origin
    confidence: Mapping[str, float] = field(default_factory=dict)
    equivocal: frozenset[str] = frozenset()
    flags: Mapping[str, Sequence[str]] = field(default_factory=dict)
    unedited: Work | None = None

    def edited(self, drawing: Drawing) -> Work:
        """The model's doubt about an organ ends where the annotator has corrected it."""
        start = self.unedited or self
        if drawing == start.drawing:
            return start
        confidence = {o: c for o, c in start.confidence.items() if not drawing.differs_in(start.drawing, o)}
        equivocal = start.equivocal.intersection(confidence)
        return Work(drawing, Origin.EDITED, confidence, equivocal, start.flags, start)

    def having(self, origin: Origin) -> Work:
        return replace(self, origin=origin, unedited=None)

    @property
    def is_annotators(self) -> bool:
        return self.origin in (Origin.EDITED, Origin.APPROVED)

    @property
    def is_unsaved(self) -> bool:
        """A mere first proposal is not worth a draft or a question."""
        return self.origin not in (Origin.STORED, Origin.SEGMENTED)


@dataclass(eq=False)
class Phase:
    """`stored` is the drawing of the server's label, and `version` and `states` are that label's."""

    id: str
    index: int
    grid: Grid
    image_digest: str
    work: Work
    stored: Drawing
    version: int = 0
    states: Mapping[str, str] = field(default_factory=dict)
    seen: Seen = field(default_factory=Seen)
    right: RightSlices = field(default_factory=RightSlices)
    scratch: Scratch = ()
    conflict: str = ""
    # Organ -> the phase that its stored outline was carried from, if that phase has changed since.
    stored_stale: Mapping[str, int] = field(default_factory=dict)
    # Organ -> two opposite corners in RAS; None until DL-R has been asked.
    boxes: dict[str, Any] | None = None

    @property
    def name(self) -> str:
        return f"Phase {self.index}"

    @property
    def drawing(self) -> Drawing:
        return self.work.drawing

    @property
    def checked(self) -> frozenset[str]:
        return frozenset(organ for organ, state in self.states.items() if state in _CHECKED)

    @property
    def seen_counts(self) -> dict[str, tuple[int, int]]:
        """For each traced organ: how many of its slices have been seen, and how many it has."""
        return self.seen.counts(self.drawing, self.grid.slice_axis)

    @property
    def seen_organs(self) -> list[str]:
        return [organ for organ, (seen, total) in self.seen_counts.items() if seen / total >= SHARE_TO_SEE]

    @property
    def unseen(self) -> list[str]:
        """The organs that approval would store as unseen. One that is checked on the server needs no look."""
        vouched = {organ for organ in self.checked if not self.drawing.differs_in(self.stored, organ)}
        vouched.update(self.seen_organs)
        return [organ for organ in self.drawing.traced if organ not in vouched]

    @property
    def stale(self) -> dict[str, int]:
        """The stale organs that are still drawn as they are stored."""
        return {
            o: seed for o, seed in self.stored_stale.items() if not self.drawing.differs_in(self.stored, o)
        }

    def note_stored(self, drawing: Drawing, record: Mapping[str, Any]) -> None:
        """The server has this drawing, with the `version` and `states` of `record`."""
        self.stored, self.version = drawing, record["version"]
        self.states = {**dict.fromkeys(self.states, "untraced"), **record["states"]}

    def note_structures(self, names: Sequence[str]) -> None:
        """A stored label that does not know one of the lab's structures has it untraced."""
        self.states = {**dict.fromkeys(names, "untraced"), **self.states}

    @property
    def status(self) -> Status:
        origin, states = self.work.origin, set(self.states.values())
        if self.conflict:
            return Status.CONFLICT
        if self.work.is_annotators:
            return Status.EDITED if origin is Origin.EDITED else Status.UNSENT
        if self.drawing.is_blank:
            return Status.EMPTY
        if origin is not Origin.STORED or "predicted" in states:
            return Status.EQUIVOCAL if self.work.equivocal else Status.PREDICTED
        if "unseen" in states:
            return Status.UNSEEN
        return Status.APPROVED if states <= _CHECKED else Status.PARTIAL

    @property
    def takes_propagation(self) -> bool:
        """In a partial label the server fills the untraced organs only."""
        return self.status in (Status.EMPTY, Status.PREDICTED, Status.EQUIVOCAL, Status.PARTIAL)
