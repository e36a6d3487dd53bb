"""What is drawn on one phase, apart from any scene."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from PleuraLib.organs import INNER_ORGANS, ORGANS, SEGMENTS, SKIN, UNREADABLE

# One byte a voxel holds three layers. The inner organs share one, since they never overlap.
_INNER_BITS, _SKIN_BIT, _UNREADABLE_BIT = 7, 8, 16
LAYER_BITS = {SKIN: _SKIN_BIT, **dict.fromkeys(INNER_ORGANS, _INNER_BITS), UNREADABLE: _UNREADABLE_BIT}
VALUES = {SKIN: _SKIN_BIT, UNREADABLE: _UNREADABLE_BIT} | {o: ORGANS.index(o) + 1 for o in INNER_ORGANS}

# For each axis of an array, the indices of the slices that hold part of a mask.
Slices = tuple[frozenset[int], ...]


def mask_in(voxels: np.ndarray, segment: str) -> np.ndarray:
    """`voxels` are a drawing's, or any part of them."""
    return voxels & LAYER_BITS[segment] == VALUES[segment]


def slices_of(mask: np.ndarray) -> Slices:
    plane = mask.any(axis=0)
    along = (mask.any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0))
    return tuple(frozenset(np.flatnonzero(filled).tolist()) for filled in along)


class _Summary(NamedTuple):
    voxels: int
    slices: Slices
    digest: bytes


@dataclass(frozen=True, eq=False)
class Drawing:
    """`voxels` is indexed as Slicer's arrays are, (k, j, i), and never changed."""

    voxels: np.ndarray
    absent: frozenset[str] = frozenset()

    @classmethod
    def blank(cls, shape: tuple[int, ...]) -> Drawing:
        return cls(np.zeros(shape, np.uint8))

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Drawing)
            and self.absent == other.absent
            and np.array_equal(self.voxels, other.voxels)
        )

    def mask(self, segment: str) -> np.ndarray:
        return mask_in(self.voxels, segment)

    @cached_property
    def counts(self) -> dict[str, int]:
        return {segment: summary.voxels for segment, summary in self._summaries.items()}

    @cached_property
    def slices(self) -> dict[str, Slices]:
        return {segment: summary.slices for segment, summary in self._summaries.items()}

    @cached_property
    def traced(self) -> tuple[str, ...]:
        return tuple(organ for organ in ORGANS if self.counts[organ])

    @cached_property
    def untraced(self) -> tuple[str, ...]:
        return tuple(organ for organ in ORGANS if not self.counts[organ] and organ not in self.absent)

    @property
    def is_blank(self) -> bool:
        return self.untraced == ORGANS

    def redrawn(self, masks: Mapping[str, np.ndarray]) -> Drawing:
        """From every segment's mask. Of two organs in one voxel, the one that has just come there wins."""
        voxels = np.zeros_like(self.voxels)
        inner = {organ: masks[organ] for organ in INNER_ORGANS if organ in masks}
        for organ, mask in inner.items():
            np.putmask(voxels, mask, VALUES[organ])
        if sum(map(np.count_nonzero, inner.values())) > np.count_nonzero(voxels):
            for organ, mask in inner.items():
                np.putmask(voxels, mask & ~self.mask(organ), VALUES[organ])
        for segment in masks.keys() - inner.keys():
            voxels |= masks[segment] * np.uint8(VALUES[segment])
        return Drawing(voxels, frozenset(o for o in self.absent if o not in masks or not masks[o].any()))

    def with_masks(self, masks: Mapping[str, np.ndarray]) -> Drawing:
        """With some segments replaced."""
        return self.redrawn({key: masks[key] if key in masks else self.mask(key) for key in SEGMENTS})

    def taking(self, organs: Sequence[str], other: Drawing) -> Drawing:
        """With these organs as `other` has them: traced, untraced or absent."""
        voxels = self.with_masks({organ: other.mask(organ) for organ in organs}).voxels
        return Drawing(voxels, self.absent.difference(organs) | other.absent.intersection(organs))

    def with_absence(self, organ: str, absent: bool) -> Drawing:
        if not absent:
            return Drawing(self.voxels, self.absent - {organ})
        voxels = self.voxels - self.mask(organ) * np.uint8(VALUES[organ])
        return Drawing(voxels, self.absent | {organ})

    def differs_in(self, other: Drawing, segment: str) -> bool:
        return self is not other and self._summaries[segment].digest != other._summaries[segment].digest

    @cached_property
    def _summaries(self) -> dict[str, _Summary]:
        """One pass over each mask answers the questions that the panel asks at every tick."""
        summaries = {}
        for segment in SEGMENTS:
            mask = self.mask(segment)
            digest = hashlib.sha256(np.packbits(mask).tobytes()).digest()
            summaries[segment] = _Summary(int(np.count_nonzero(mask)), slices_of(mask), digest)
        return summaries
