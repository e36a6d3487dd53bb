"""What differs between two drawings of one phase: where, how much, and in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from PleuraLib.drawing import Drawing
from PleuraLib.grid import Grid
from PleuraLib.masks import Slices, box_of, slices_of
from PleuraLib.structures import FIXED_SEGMENTS, INNER_ORGANS, SKIN, UNREADABLE, spoken

# More organs than this are summed, so that the sentence stays short.
_MOST_ORGANS_NAMED = 3


class Difference(NamedTuple):
    """Of one segment: the numbers of voxels, and the slices that they lie on."""

    added: int
    removed: int
    slices: Slices


@dataclass(frozen=True, eq=False)
class Change:
    before: Drawing
    after: Drawing
    grid: Grid

    @cached_property
    def differences(self) -> dict[str, Difference]:
        """For each segment whose voxels differ."""
        differences = {}
        for segment in dict.fromkeys((*FIXED_SEGMENTS, *self.before.own, *self.after.own)):
            if self.after.differs_in(self.before, segment):
                before, after = self.before.cropped(segment), self.after.cropped(segment)
                box = box_of([one | other for one, other in zip(before.slices, after.slices)])
                differing = before.within(box) != after.within(box)
                count, slices = int(np.count_nonzero(differing)), slices_of(differing, [p.start for p in box])
                added = (count + after.count - before.count) // 2
                differences[segment] = Difference(added, count - added, slices)
        return differences

    @property
    def drawn(self) -> list[str]:
        """The segments that a stroke was made in, as against those that it took voxels from."""
        return [segment for segment, d in self.differences.items() if d.added] or list(self.differences)

    def masks(self, segments: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The voxels that any of these segments gained, and those that any lost."""
        added, removed = np.zeros((2, *self.grid.shape), bool)
        for segment in segments:
            before, after = self.before.mask(segment), self.after.mask(segment)
            added |= after & ~before
            removed |= before & ~after
        return added, removed

    def centre(self, segments: Sequence[str]) -> np.ndarray:
        """In RAS: a changed voxel in the middle of the slice where these segments changed most."""
        changed = np.argwhere(np.logical_or(*self.masks(segments)))
        along = changed[:, self.grid.slice_axis]
        on_slice = changed[along == np.bincount(along).argmax()]
        return self.grid.to_ras(on_slice[len(on_slice) // 2])


def describe(changes: Sequence[Change]) -> str:
    """Such as `Liver: -18 mL on 16 slices.`, summed over the phases; empty if no voxel changed."""
    sizes: Counter[str] = Counter()
    for change in changes:
        sizes.update({segment: d.added + d.removed for segment, d in change.differences.items()})
    named = [segment for segment, _ in sizes.most_common()]
    summed = [segment for segment in named if segment not in (SKIN, UNREADABLE)]
    if len(summed) <= _MOST_ORGANS_NAMED:
        summed = []
    # The organ that was corrected, as against the neighbours that it took a little from.
    is_one_organ = bool(summed) and 2 * sizes[summed[0]] > sum(sizes[organ] for organ in summed)
    summed = summed[is_one_organ:]
    groups = {spoken(segment).capitalize(): [segment] for segment in named if segment not in summed}
    if summed:
        kind = "organs" if set(summed) <= set(INNER_ORGANS) else "structures"
        groups[f"{len(summed)} {'other ' * is_one_organ}{kind}"] = summed
    return " ".join(f"{name}: {_amount(changes, group)}." for name, group in groups.items())


def _amount(changes: Sequence[Change], segments: Sequence[str]) -> str:
    added_ml, removed_ml, slices = 0.0, 0.0, 0
    for change in changes:
        differences = [change.differences[s] for s in segments if s in change.differences]
        added_ml += change.grid.voxel_ml * sum(difference.added for difference in differences)
        removed_ml += change.grid.voxel_ml * sum(difference.removed for difference in differences)
        slices += len({index for d in differences for index in d.slices[change.grid.slice_axis]})
    volumes = [f"{sign}{_rounded(ml)} mL" for sign, ml in (("+", added_ml), ("-", removed_ml)) if ml]
    return f"{' and '.join(volumes)} on {slices} slice{'s' * (slices != 1)}"


def _rounded(ml: float) -> str:
    return f"{ml:.0f}" if ml >= 10 else f"{ml:.2g}"
