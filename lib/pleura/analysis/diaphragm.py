"""Regional motion and curvature of a hemidiaphragm, from the sweep of its surface.

Places are shares of the dome's own width and depth, so that they correspond between subjects and sides.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pleura.analysis.lung_motion import Sweep, sweep_between
from pleura.imaging.height_maps import largest_patch
from pleura.imaging.organs import Organ
from pleura.imaging.volume import Grid

# From medial to lateral, and from front to back. Point 1_1 is the most medial and anterior.
POINT_SHARES = (0.1, 0.3, 0.5, 0.7, 0.9)
POINTS = tuple(f"point_{across}_{back}" for across in range(1, 6) for back in range(1, 6))
REGIONS = tuple(
    f"{back}_{across}"
    for across in ("medial", "central", "lateral")
    for back in ("anterior", "middle", "posterior")
)
# All ours. The dome slopes by less than 56 degrees, and its summit by less than 39.
_DOME_SLOPE, _SUMMIT_SLOPE = 1.5, 0.8
_SUMMIT_SHARE = 0.05
_SMOOTHING_MM = 4.0
_POINT_MM = 3.0
# Curvature is fitted where the place is within this share of the dome's middle, both ways.
_CENTRAL_SHARE = 0.35
_FEWEST_COLUMNS = 5


@dataclass(frozen=True)
class Curvature:
    """In 1/m, positive for a dome that bulges towards the head, and the span that it was fitted over."""

    per_m: float
    span_mm: float


def sheet_sweep(masks: Sequence[np.ndarray], grid: Grid, shift_mm: np.ndarray) -> Sweep | None:
    """Of the middle of a traced sheet, from its masks at expiration and inspiration on a canonical grid."""
    middles = []
    for mask in masks:
        columns, middle = mask.any(axis=2), np.full(grid.shape[:2], np.nan)
        middle[columns] = mask[columns] @ np.arange(grid.shape[2]) / mask[columns].sum(axis=1)
        middles.append(middle)
    return sweep_between(middles, np.linalg.solve(grid.affine[:3, :3], shift_mm), grid.spacing)


class Hemidiaphragm:
    """The largest gently sloping part of a swept surface: a traced hemidiaphragm or a lung's base."""

    def __init__(self, sweep: Sweep, side: Organ) -> None:
        self._sweep = sweep
        self.columns = ndimage.binary_fill_holes(largest_patch(sweep.shared & (sweep.slope < _DOME_SLOPE)))
        rows = np.flatnonzero(self.columns.any(axis=1))
        self.is_wide = min(len(rows), self.columns.sum(axis=1).max()) >= _FEWEST_COLUMNS
        if not self.is_wide:
            return
        i, j = np.indices(self.columns.shape)
        front = np.where(self.columns, j, -1).max(axis=1, keepdims=True) + 0.5
        back = self.columns.argmax(axis=1)[:, None] - 0.5
        rightwards = (i - rows[0] + 0.5) / len(rows)
        self._across = rightwards if side is Organ.RIGHT_LUNG else 1 - rightwards
        self._back = (front - j) / np.maximum(front - back, 1)

    def summit_excursion_mm(self, voxel_height_mm: float) -> float | None:
        """The mean descent of the highest twentieth of the dome; None if no part is level enough."""
        sweep = self._sweep
        level = largest_patch(sweep.shared & (sweep.slope < _SUMMIT_SLOPE))
        if not level.any():
            return None
        height = self._smoothed((sweep.expired_mm + sweep.inspired_mm) / 2, _SMOOTHING_MM)
        # At least a voxel's height of the dome, so that the rounding of its columns averages out.
        lowest = min(np.quantile(height[level], 1 - _SUMMIT_SHARE), height[level].max() - voxel_height_mm)
        return float(sweep.descent_mm[level & (height >= lowest)].mean())

    def mean_excursion_mm(self) -> float:
        return float(self._sweep.descent_mm[self.columns].mean())

    def excursions_mm(self) -> dict[str, float]:
        """Towards the feet, at each of `POINTS` and as the mean of each of `REGIONS`."""
        descent = self._sweep.descent_mm
        smooth, found = self._smoothed(descent, _POINT_MM), {}
        for name, (across, back) in zip(POINTS, itertools.product(POINT_SHARES, repeat=2), strict=True):
            order = np.argsort(self._across[:, 0])
            lines = [row for row in order if self.columns[row].any()]
            on_lines = [np.interp(back, self._back[row, ::-1], smooth[row, ::-1]) for row in lines]
            found[name] = float(np.interp(across, self._across[lines, 0], on_lines))
        thirds = 3 * np.floor(3 * self._across) + np.floor(3 * self._back)
        for number, name in enumerate(REGIONS):
            if (region := self.columns & (thirds == number)).any():
                found[name] = float(descent[region].mean())
        return found

    def curvatures(self, *, inspired: bool) -> dict[str, Curvature]:
        """`sagittal` and `coronal`, at the middle of a quadric that is fitted to the dome's central part."""
        central = self.columns & (
            np.maximum(abs(self._across - 0.5), abs(self._back - 0.5)) <= _CENTRAL_SHARE
        )
        places = np.argwhere(central) * self._sweep.spacing_mm
        x, y = (places - places.mean(axis=0)).T
        heights = (self._sweep.inspired_mm if inspired else self._sweep.expired_mm)[central]
        fit = np.linalg.lstsq(np.stack([x, y, x * x, y * y, x * y, x**0], axis=1), heights, rcond=None)[0]
        return {
            plane: Curvature(-2000 * fit[2 + axis] / (1 + fit[axis] ** 2) ** 1.5, np.ptp(places[:, axis]))
            for axis, plane in enumerate(("coronal", "sagittal"))
            if len(set(places[:, axis])) > 2
        }

    def _smoothed(self, values: np.ndarray, sigma_mm: float) -> np.ndarray:
        return ndimage.gaussian_filter(values, sigma_mm / self._sweep.spacing_mm, mode="nearest")
