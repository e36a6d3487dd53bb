"""Masks kept as the box around their voxels, so that a small structure costs little."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# For each axis of an array, the indices of the slices that hold part of a mask.
Slices = tuple[frozenset[int], ...]
# A part of an array. Each slice has a start and a stop, and no step.
Box = tuple[slice, ...]

_ORIGIN = (0, 0, 0)


def slices_of(mask: np.ndarray, start: Sequence[int] = _ORIGIN) -> Slices:
    """`start` is the index of the mask's first voxel, if it is a part of a larger array."""
    plane = mask.any(axis=0)
    along = (mask.any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0))
    return tuple(frozenset((np.flatnonzero(filled) + first).tolist()) for filled, first in zip(along, start))


def box_of(slices: Sequence[Collection[int]]) -> Box:
    return tuple(slice(min(along, default=0), max(along, default=-1) + 1) for along in slices)


def whole_box(shape: Sequence[int]) -> Box:
    return tuple(slice(0, length) for length in shape)


def slice_box(shape: Sequence[int], axis: int, index: int) -> Box:
    return tuple(slice(index, index + 1) if a == axis else slice(0, length) for a, length in enumerate(shape))


@dataclass(frozen=True, eq=False)
class CroppedMask:
    """`array` is the smallest box that holds the mask, and `start` the index of its first voxel."""

    array: np.ndarray
    start: tuple[int, ...]

    @classmethod
    def of(cls, mask: np.ndarray | CroppedMask, start: Sequence[int] = _ORIGIN) -> CroppedMask:
        if isinstance(mask, CroppedMask):
            return mask
        box = box_of(slices_of(mask))
        array = np.array(mask[box], bool, order="C")
        first = tuple(int(offset) + part.start for offset, part in zip(start, box))
        return cls(array, first if array.size else _ORIGIN)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, CroppedMask)
            and self.start == other.start
            and np.array_equal(self.array, other.array)
        )

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.array))

    @cached_property
    def slices(self) -> Slices:
        return slices_of(self.array, self.start)

    @cached_property
    def digest(self) -> bytes:
        """For comparisons that are repeated at every tick."""
        return hashlib.sha256(repr(self.box).encode() + np.packbits(self.array).tobytes()).digest()

    @property
    def box(self) -> Box:
        return tuple(slice(first, first + length) for first, length in zip(self.start, self.array.shape))

    def within(self, box: Box) -> np.ndarray:
        """The mask in that part of the whole array, as a new array."""
        mask = np.zeros([part.stop - part.start for part in box], bool)
        shared = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, self.box)]
        if all(start < stop for start, stop in shared):
            target, source = (
                tuple(slice(start - part.start, stop - part.start) for (start, stop), part in zip(shared, of))
                for of in (box, self.box)
            )
            mask[target] = self.array[source]
        return mask


EMPTY_MASK = CroppedMask(np.zeros(_ORIGIN, bool), _ORIGIN)
