"""How a lung's surfaces move: its base, which stands for the diaphragm, and its outer side, the chest wall.

Masks are on a canonical grid, so `mask[i, j]` is a column of voxels from the feet to the head.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pleura.imaging import height_maps
from pleura.imaging.boxes import Box
from pleura.imaging.organs import Organ
from pleura.imaging.volume import Volume

# All ours. The diaphragm slopes gently; the heart's flank and the chest wall are steep. Where they move
# sideways, the lowest voxel of a column jumps, so steep columns take the descent of the gentle ones nearby.
_STEEP_SLOPE = 1.5
_NEARBY_MM = 8.0
# A column whose descent is further than this from that of its surroundings counts less and less.
_OUTLIER_MM = 4.0
_ROUNDS = 3
# The depth of the lung's outer layer, within which the chest wall moves.
_WALL_MM = 8.0


@dataclass(frozen=True, eq=False)
class Sweep:
    """A surface's motion from expiration to inspiration, over the head-to-foot columns of a grid.

    The first axis runs to the right and the second to the front, `spacing_mm` apart. Heights are finite in
    every column, but were seen only in those that are `shared` by both phases, or at
    inspiration in those `in_inspired`.
    """

    spacing_mm: np.ndarray
    shared: np.ndarray
    in_inspired: np.ndarray
    expired_mm: np.ndarray
    inspired_mm: np.ndarray
    slope: np.ndarray
    descent_mm: np.ndarray


def sweep_between(heights: Sequence[np.ndarray], shift: np.ndarray, spacing: np.ndarray) -> Sweep | None:
    """From a surface's heights at expiration and inspiration, which are NaN in the columns that lack it.

    Heights and the body's `shift` are in voxels. None if the two have no column in common.
    """
    levels, present, across = [], [], spacing[:2]
    for height, moved in zip(heights, (np.zeros(3), shift), strict=True):
        known = np.isfinite(height)
        level = height_maps.extended((height - moved[2]) * spacing[2], known, across)
        levels.append(ndimage.shift(level, -moved[:2], order=1, mode="nearest"))
        present.append(ndimage.shift(known * 1.0, -moved[:2], order=1, mode="nearest") > 0.75)
    if not (shared := present[0] & present[1]).any():
        return None
    slope = height_maps.slope((levels[0] + levels[1]) / 2, shared, across)
    trust = shared / (1 + (slope / _STEEP_SLOPE) ** 4)
    descent = _steadied(levels[0] - levels[1], trust, across, max(_OUTLIER_MM, spacing[2]))
    return Sweep(across, shared, present[1], levels[0], levels[1], slope, descent)


class LungMotion:
    """One lung at expiration and at inspiration, with the body's own shift (RAS mm) taken out of the second.

    `sweep` is that of its base; None if the two masks have no column in common.
    """

    def __init__(self, expired: Volume, inspired: Volume, shift_mm: np.ndarray) -> None:
        self._grid = grid = expired.grid.canonical()
        masks = [expired.on(grid).array, inspired.on(grid).array]
        self._shift = shift = np.linalg.solve(grid.affine[:3, :3], shift_mm)
        box = Box.around(masks[0] | masks[1])
        assert box is not None
        region = box.enlarged(np.ceil(np.abs(shift)) + 1).clipped(grid.shape).slices
        self._masks = [mask[region] for mask in masks]
        floors = [np.where(mask.any(axis=2), mask.argmax(axis=2), np.nan) for mask in self._masks]
        self.sweep = sweep_between(floors, shift, grid.spacing)

    def chest_wall_ml(self, side: Organ) -> float:
        """The lung that is gained, less that lost, along its outer surface and above what its base sweeps."""
        sweep, spacing = self.sweep, self._grid.spacing
        assert sweep is not None
        expired = self._masks[0]
        inspired = ndimage.shift(self._masks[1].astype(np.float32), -self._shift, order=1, mode="nearest")
        either = expired | (inspired > 0.25)
        # Filled downwards, so that neither the base nor the hollows of the heart and hilum are outer.
        filled = np.logical_or.accumulate(either[..., ::-1], axis=2)[..., ::-1]
        across, deep = np.round(_WALL_MM / spacing[:2]).clip(1).astype(int)
        inner = ndimage.minimum_filter1d(filled, 2 * deep + 1, axis=1, mode="nearest")
        to_side = -((across + 1) // 2) if side is Organ.RIGHT_LUNG else across // 2
        inner &= ndimage.minimum_filter1d(filled, across + 1, axis=0, mode="nearest", origin=to_side)
        lower, upper = np.sort([sweep.expired_mm, sweep.inspired_mm], axis=0)
        own = np.where(sweep.in_inspired, sweep.inspired_mm, sweep.expired_mm)
        travel = np.abs(sweep.descent_mm)
        base_top = np.where(sweep.shared, np.minimum(upper, lower + travel + _OUTLIER_MM), own + travel)
        above = (np.arange(expired.shape[2]) + 1 - base_top[..., None] / spacing[2]).clip(0, 1)
        above[sweep.shared] = np.floor(above[sweep.shared])
        return float(((inspired - expired) * above)[~inner].sum()) * self._grid.voxel_ml


def _steadied(descent: np.ndarray, trust: np.ndarray, spacing: np.ndarray, outlier_mm: float) -> np.ndarray:
    """Each column's own descent as far as it can be trusted, and for the rest that of its surroundings."""
    order = np.argsort(descent, axis=None)
    shares = trust.ravel()[order].cumsum()
    median = descent.ravel()[order][np.searchsorted(shares, shares[-1] / 2)]
    nearby, reach = np.full(descent.shape, median), _NEARBY_MM / spacing
    for _ in range(_ROUNDS):
        weights = trust / (1 + ((descent - nearby) / (outlier_mm + np.abs(nearby) / 2)) ** 4)
        known = ndimage.gaussian_filter(weights, reach, mode="constant")
        nearby = (ndimage.gaussian_filter(weights * descent, reach, mode="constant") + 1e-3 * median) / (
            known + 1e-3
        )
    return nearby + weights * (descent - nearby)
