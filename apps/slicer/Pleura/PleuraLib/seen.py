"""Which slices of each organ have been on screen, with its outline as it is now."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from PleuraLib.changes import Change
from PleuraLib.drawing import Drawing

# Ours. An organ is seen once this share of its slices is, along any one axis.
SHARE_TO_SEE = 0.8

# A segment, an axis of the drawing's array, and the index of a slice along that axis.
Mark = tuple[str, int, int]


@dataclass(frozen=True, eq=False)
class Seen:
    """`slices` holds the indices seen for each segment and axis."""

    slices: Mapping[tuple[str, int], frozenset[int]] = field(default_factory=dict)
    _counted: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def all_of(cls, drawing: Drawing) -> Seen:
        return cls({(organ, 0): drawing.slices(organ)[0] for organ in drawing.traced})

    @property
    def marks(self) -> list[Mark]:
        return [(*key, index) for key, indices in self.slices.items() for index in sorted(indices)]

    def has(self, mark: Mark) -> bool:
        return mark[2] in self.slices.get(mark[:2], ())

    def with_marks(self, marks: Iterable[Mark]) -> Seen:
        slices = dict(self.slices)
        for organ, axis, index in marks:
            slices[organ, axis] = slices.get((organ, axis), frozenset()) | {index}
        return Seen(slices)

    def after(self, change: Change, *, by_hand: bool) -> Seen:
        """Changed slices must be seen again, unless the annotator drew the change within one slice."""
        slices = dict(self.slices)
        for organ, difference in change.differences.items():
            if by_hand and min(map(len, difference.slices)) == 1:
                continue
            for axis, changed in enumerate(difference.slices):
                if (organ, axis) in slices:
                    slices[organ, axis] -= changed
        return Seen(slices)

    def counts(self, drawing: Drawing, usual_axis: int) -> dict[str, tuple[int, int]]:
        """For each traced organ: how many slices are seen, of how many, along the axis furthest on."""
        # The panel asks at every tick.
        if self._counted.get("drawing") is not drawing:
            counts = {organ: self._count(drawing, organ, usual_axis) for organ in drawing.traced}
            self._counted.update(drawing=drawing, counts=counts)
        return dict(self._counted["counts"])

    def _count(self, drawing: Drawing, organ: str, usual_axis: int) -> tuple[int, int]:
        counts = [
            (len(along & self.slices.get((organ, axis), frozenset())), len(along))
            for axis, along in enumerate(drawing.slices(organ))
        ]
        return max([counts[usual_axis], *counts], key=lambda count: count[0] / count[1])
