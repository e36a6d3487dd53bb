"""What is drawn on one phase, apart from any scene."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

import numpy as np

from PleuraLib.masks import EMPTY_MASK, Box, CroppedMask, Slices, whole_box
from PleuraLib.structures import FIXED_SEGMENTS, INNER_ORGANS, ORGANS, SKIN, UNREADABLE

# One byte a voxel holds three layers. The inner organs share one, since they never overlap.
_INNER_BITS, _SKIN_BIT, _UNREADABLE_BIT = 7, 8, 16
LAYER_BITS = {SKIN: _SKIN_BIT, **dict.fromkeys(INNER_ORGANS, _INNER_BITS), UNREADABLE: _UNREADABLE_BIT}
VALUES = {SKIN: _SKIN_BIT, UNREADABLE: _UNREADABLE_BIT} | {o: ORGANS.index(o) + 1 for o in INNER_ORGANS}


class Missing(Enum):
    """Why a structure has no voxels. The value is the server's state, and ends the segment's name."""

    ABSENT = "absent"
    OUT_OF_VIEW = "out_of_view"


def mask_in(voxels: np.ndarray, segment: str) -> np.ndarray:
    """Of a fixed segment. `voxels` are a drawing's, or any part of them."""
    return voxels & LAYER_BITS[segment] == VALUES[segment]


@dataclass(frozen=True, eq=False)
class Drawing:
    """`voxels` holds the fixed segments, and `own` those of the lab's own structures that are traced.

    Arrays are indexed as Slicer's are, (k, j, i), and never changed.
    """

    voxels: np.ndarray
    missing: Mapping[str, Missing] = field(default_factory=dict)
    own: Mapping[str, CroppedMask] = field(default_factory=dict)
    # The fixed segments' masks, once they have been asked for.
    _fixed: dict[str, CroppedMask] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def blank(cls, shape: tuple[int, ...]) -> Drawing:
        drawing = cls(np.zeros(shape, np.uint8))
        drawing._fixed.update(dict.fromkeys(FIXED_SEGMENTS, EMPTY_MASK))
        return drawing

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Drawing)
            and (self.missing, self.own) == (other.missing, other.own)
            and (self.voxels is other.voxels or np.array_equal(self.voxels, other.voxels))
        )

    def mask(self, segment: str, box: Box | None = None) -> np.ndarray:
        """A new array, of the whole image or of a part."""
        box = box or whole_box(self.voxels.shape)
        return mask_in(self.voxels[box], segment) if segment in VALUES else self.cropped(segment).within(box)

    def cropped(self, segment: str) -> CroppedMask:
        if segment not in VALUES:
            return self.own.get(segment, EMPTY_MASK)
        if segment not in self._fixed:
            self._fixed[segment] = CroppedMask.of(self.mask(segment))
        return self._fixed[segment]

    def count(self, segment: str) -> int:
        return self.cropped(segment).count

    def slices(self, segment: str) -> Slices:
        return self.cropped(segment).slices

    @cached_property
    def traced(self) -> tuple[str, ...]:
        return tuple(name for name in (*ORGANS, *self.own) if self.count(name))

    @cached_property
    def known(self) -> tuple[str, ...]:
        """The structures that are traced, absent or out of view."""
        return (*self.traced, *self.missing)

    def untraced(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in self.known]

    @property
    def is_blank(self) -> bool:
        return not self.known

    def with_masks(self, masks: Mapping[str, np.ndarray | CroppedMask]) -> Drawing:
        """With some segments replaced. Of two organs in one voxel, the one that has just come there wins."""
        given = {key: CroppedMask.of(mask) for key, mask in masks.items()}
        changed = {key: mask for key, mask in given.items() if mask != self.cropped(key)}
        own = {**self.own, **{key: mask for key, mask in changed.items() if key not in VALUES}}
        fixed = {key: changed[key] for key in FIXED_SEGMENTS if key in changed}
        drawing = Drawing(
            self._voxels_with(fixed) if fixed else self.voxels,
            {key: why for key, why in self.missing.items() if key not in changed},
            {key: mask for key, mask in own.items() if mask.count},
        )
        # An organ can only lose voxels to its neighbours, so its count tells whether its mask still holds.
        for key, mask in {**self._fixed, **fixed}.items():
            if not fixed or np.count_nonzero(drawing.mask(key, mask.box)) == mask.count:
                drawing._fixed[key] = mask
        return drawing

    def taking(self, names: Sequence[str], other: Drawing) -> Drawing:
        """With these structures as `other` has them: traced, untraced, absent or out of view."""
        drawing = self.with_masks({name: other.cropped(name) for name in names})
        missing = {name: why for name, why in self.missing.items() if name not in names}
        return drawing.with_missing(missing | {n: other.missing[n] for n in names if n in other.missing})

    def marking(self, name: str, why: Missing | None) -> Drawing:
        """With the structure emptied and marked as missing; with None, merely no longer marked."""
        if why is None:
            return self.with_missing({key: value for key, value in self.missing.items() if key != name})
        return self.with_masks({name: EMPTY_MASK}).with_missing({**self.missing, name: why})

    def with_missing(self, missing: Mapping[str, Missing]) -> Drawing:
        drawing = Drawing(self.voxels, missing, self.own)
        drawing._fixed.update(self._fixed)
        return drawing

    def differs_in(self, other: Drawing, segment: str) -> bool:
        return self.cropped(segment).digest != other.cropped(segment).digest

    def _voxels_with(self, masks: Mapping[str, CroppedMask]) -> np.ndarray:
        voxels = self.voxels.copy()
        for segment, mask in masks.items():
            before = self.cropped(segment)
            voxels[before.box] -= (before.array > mask.within(before.box)) * np.uint8(VALUES[segment])
        for segment, mask in masks.items():
            gained = mask.array > self.cropped(segment).within(mask.box)
            voxels[mask.box] &= ~(gained * np.uint8(LAYER_BITS[segment]))
            voxels[mask.box] |= gained * np.uint8(VALUES[segment])
        return voxels
