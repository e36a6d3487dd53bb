"""Carrying a mask that is only one or two voxels thick, such as a hemidiaphragm.

Interpolating such a mask makes it vanish wherever it lands between voxels. So its voxels are moved as points,
by a motion that is smooth along it, and those that touched in the seed are joined again.
"""

from __future__ import annotations

import itertools
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial import KDTree

from pleura.imaging.boxes import Box
from pleura.imaging.volume import Grid, Volume
from pleura.motion import lattice
from pleura.motion.displacement import Displacement

# All ours. A mask is thin if less than this share of it is filled by blocks of that width and two voxels.
SOLID_SHARE, SOLID_MM = 0.5, 6.0
SMOOTHING_MM = 3.0
NEARBY_MM, OUTLIER_MM, ROUNDS = 8.0, 1.5, 4
# Slices are thick if they are this many pixels apart.
THICK_SLICE = 1.5
# How far a sheet's outline may lie from that in the next slice, in slice distances.
NEXT_SLICE_REACH = 3.0
INVERSION_STEPS = 6
# The two registrations agree on a place if they put it this near the same surface.
AGREEMENT_MM = 2.0
_NEIGHBOURS = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if step > (0, 0, 0)])


def is_thin(mask: np.ndarray, grid: Grid) -> bool:
    box = Box.around(mask)
    assert box is not None
    part = mask[box.enlarged(1).clipped(grid.shape).slices].view(np.uint8)
    block = np.round(SOLID_MM / grid.spacing).clip(2).astype(int)
    solid = ndimage.grey_opening(part, block, mode="nearest")
    return np.count_nonzero(solid) < SOLID_SHARE * np.count_nonzero(part)


class Sheet:
    """A thin mask on a canonical grid."""

    def __init__(self, mask: np.ndarray, grid: Grid) -> None:
        box = Box.around(mask)
        assert box is not None
        self._grid, self._mask = grid, mask[box.slices]
        self._places = np.argwhere(self._mask)
        self._voxels = self._places + box.lower

    def carried(self, motion: Displacement, back: Displacement) -> tuple[np.ndarray, float]:
        """Its mask in the phase that `motion` starts from, and the share of it that `back` confirms."""
        start = self._grid.to_world(self._voxels)
        guess = back.move(start)
        found = _inverted(motion, start, guess)
        gaps, _ = KDTree(guess).query(found, distance_upper_bound=AGREEMENT_MM)
        steps = self._steadied(self._grid.to_index(found) - self._voxels)
        steps = self._smoothed(self._within_slices(steps))
        voxels = self._joined(np.round(self._voxels + steps))
        return _drawn(voxels, self._grid, motion.grid), float(np.isfinite(gaps).mean())

    def _steadied(self, steps: np.ndarray) -> np.ndarray:
        """A step far from those around it takes theirs. Without this the rim lingers on the chest wall."""
        trust = np.ones(len(steps))
        for _ in range(ROUNDS):
            nearby = self._smoothed(steps, NEARBY_MM, trust)
            apart_mm = np.linalg.norm((steps - nearby) * self._grid.spacing, axis=1)
            trust = 1 / (1 + (apart_mm / OUTLIER_MM) ** 4) + 1e-6
        return nearby + trust[:, None] * (steps - nearby)

    def _smoothed(
        self, steps: np.ndarray, sigma_mm: float = SMOOTHING_MM, weights: ArrayLike = 1
    ) -> np.ndarray:
        """Each voxel's step, averaged with those of the voxels around it."""
        size = (sigma_mm // self._grid.spacing).clip(1)
        cells = (self._places // size).astype(int)
        sums = np.zeros((4, *cells.max(axis=0) + 1))
        for total, values in zip(sums, np.vstack([steps.T, np.ones(len(steps))]) * weights, strict=True):
            np.add.at(total, tuple(cells.T), values)
        sums = ndimage.gaussian_filter(sums, (0, *sigma_mm / self._grid.spacing / size), mode="constant")
        centres = ((self._places + 0.5) / size - 0.5).T
        smooth = np.stack([ndimage.map_coordinates(part, centres, order=1, mode="nearest") for part in sums])
        return (smooth[:3] / smooth[3]).T

    def _within_slices(self, steps: np.ndarray) -> np.ndarray:
        """Steps that draw the same surface, with all voxels crossing the same whole number of thick slices.

        A sheet that slopes across the slices and moves by part of one appears to move within them.
        """
        if (axis := self._crossed_axis) is None:
            return steps
        whole = np.round(np.median(steps[:, axis]))
        rest = (steps[:, axis] - whole).clip(-1, 1)[:, None]
        steps = steps - rest * self._drift
        steps[:, axis] = whole
        return steps

    @cached_property
    def _crossed_axis(self) -> int | None:
        """The axis of thick slices, unless the sheet lies mainly along them."""
        spacing = self._grid.spacing
        axis = int(spacing.argmax())
        areas = [self._mask.any(axis=along).sum() * spacing.prod() / spacing[along] for along in range(3)]
        return axis if spacing[axis] > THICK_SLICE * spacing.min() and np.argmax(areas) != axis else None

    @cached_property
    def _drift(self) -> np.ndarray:
        """At each voxel, by how many voxels the sheet's middle moves from one slice to the next."""
        axis, spacing = self._crossed_axis, self._grid.spacing
        assert axis is not None
        middles = self._smoothed(self._places.astype(float)) * spacing
        middles[:, axis] = 0
        slices = [np.flatnonzero(self._places[:, axis] == index) for index in range(self._mask.shape[axis])]
        total, count = np.zeros(middles.shape), np.zeros((len(middles), 1))
        for first, second in itertools.pairwise(slices):
            for here, there, sign in ((first, second, 1), (second, first, -1)):
                gaps, nearest = KDTree(middles[there]).query(
                    middles[here], distance_upper_bound=NEXT_SLICE_REACH * spacing[axis]
                )
                near = np.isfinite(gaps)
                total[here[near]] += sign * (middles[there[nearest[near]]] - middles[here[near]])
                count[here[near]] += 1
        return total / count.clip(1) / spacing

    @cached_property
    def _touching(self) -> np.ndarray:
        """The pairs of voxels that share a face, an edge or a corner, as two rows of their numbers."""
        numbers = np.full(np.add(self._mask.shape, 2), -1, np.int32)
        numbers[tuple(self._places.T + 1)] = np.arange(len(self._places))
        others = numbers[tuple((self._places + 1 + _NEIGHBOURS[:, None]).T)]
        return np.stack([np.nonzero(others >= 0)[0], others[others >= 0]])

    def _joined(self, moved: np.ndarray) -> np.ndarray:
        """The moved voxels, and a line between any two that no longer touch."""
        first, second = moved.astype(np.int32)[self._touching]
        lengths = np.abs(second - first).max(axis=1)
        if (axis := self._crossed_axis) is not None:
            # Joining all voxels across thick slices would thicken it, so two slices' parts get one line.
            within = np.zeros((3, 3, 3), bool)
            within.swapaxes(0, axis)[1] = True
            parts, count = ndimage.label(self._mask, within)
            ends = np.sort(parts[self._mask][self._touching], axis=0)
            across = np.flatnonzero(ends[0] != ends[1])
            across = across[np.argsort(lengths[across], kind="stable")]
            _, shortest = np.unique(ends[0, across] * np.int64(count) + ends[1, across], return_index=True)
            lengths[np.delete(across, shortest)] = 0
        lines = [moved]
        for length in np.unique(lengths[lengths > 1]):
            start, end = first[lengths == length], second[lengths == length]
            lines += [np.floor(start + (end - start) * step / length + 0.5) for step in range(1, length)]
        return np.vstack(lines).astype(int)


def _inverted(motion: Displacement, targets: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """The points that `motion` takes to `targets`. Where there is none, as at a slide, `guess` stays."""
    found = guess
    for _ in range(INVERSION_STEPS):
        missed = targets - motion.move(found)
        found = found + 0.7 * missed
    return np.where(np.linalg.norm(missed, axis=1, keepdims=True) < 0.5, found, guess)


def _drawn(voxels: np.ndarray, grid: Grid, target: Grid) -> np.ndarray:
    """Voxels of `grid`, which may lie beyond it, as a mask on `target`."""
    mask = np.zeros(target.shape, bool)
    if not grid.matches(target):
        # Each voxel's centre keeps the sheet whole on a coarser grid, and its extent on a finer one.
        lower = voxels.min(axis=0)
        window = lattice.window(grid, lower, voxels.max(axis=0) - lower + 1)
        part = np.zeros(window.shape, bool)
        part[tuple((voxels - lower).T)] = True
        mask = Volume(part, window.affine).on(target).array
        voxels = target.to_index(grid.to_world(voxels)).round().astype(int)
    mask[tuple(voxels[((voxels >= 0) & (voxels < target.shape)).all(axis=1)].T)] = True
    return mask
