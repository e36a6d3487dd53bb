"""How far the whole body has slid on the table between two phases, apart from breathing.

Lying on the back, the spine stays still through a breath, and the lungs' apices nearly so. The apices give a
first estimate, and the image around the spine refines it wherever it shows enough detail.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import LUNGS, Organ
from pleura.imaging.volume import Grid, Volume

SHIFTED = "the body shifted between phases"
# All ours. A shift beyond this is flagged.
SHIFTED_MM = 2.0
_APEX_MM = 12.0
# Outlines alone cannot tell a smaller shift from the error of tracing.
_LEAST_APEX_SHIFT_MM = 1.5
# The spine's region: to either side of the midline, and behind and before the back of the lungs.
_ASIDE_MM, _BEHIND_MM, _BEFORE_MM = 24.0, 12.0, 24.0
_CLEAR_OF_ORGANS_MM = 5.0
_SAMPLE_MM = 2.0
_SMOOTHING_MM = 1.5
_REACH_MM = 20.0
_STEPS = 8
_SETTLED_MM = 0.02
# RAS axes: a motion along the first that grows along the second.
_WIDENINGS = ((0, 0), (1, 1), (1, 2))
# A prior's deviation. With detail on one side only, a free widening and a shift could cancel at any size.
_WIDENING_MM = 0.1
# The two images' slopes along an axis must correlate by this much for them to say anything of that axis.
_LEAST_LIKENESS = 0.3
_FEWEST_SAMPLES = 300


def body_shift_mm(labels: Sequence[Label], images: Sequence[Volume] | None = None) -> np.ndarray:
    """RAS millimetres from the first of two phases to the second; zero unless both show a lung."""
    first, second = (_canonical(label) for label in labels)
    lungs = [lung for lung in LUNGS if lung in first.traced and lung in second.traced]
    if not lungs:
        return np.zeros(3)
    shift = np.mean([_apex_shift(first, second, lung) for lung in lungs], axis=0)
    shift *= np.abs(shift) >= _LEAST_APEX_SHIFT_MM
    if not images:
        return shift
    points = _around_spine(first, lungs)
    points = points[_is_clear(points, first) & _is_clear(points + shift, second)]
    return _refined(shift, points, images) if len(points) >= _FEWEST_SAMPLES else shift


def _canonical(label: Label) -> Label:
    return label if label.grid.matches(label.grid.canonical()) else Label(label.flat.canonical())


def _apex_shift(first: Label, second: Label, lung: Organ) -> np.ndarray:
    before, after = _apex(first, lung), _apex(second, lung)
    return np.zeros(3) if before is None or after is None else after - before


def _apex(label: Label, lung: Organ) -> np.ndarray | None:
    """The centre of the lung's top, in RAS; None if it is out of view."""
    mask = label.mask(lung)
    box = Box.around(mask)
    if box is None or box.upper[2] == mask.shape[2]:
        return None
    mask = mask[box.slices[:2]]
    # Weighted by height within the cap, from a level that a few stray voxels do not move.
    areas = np.count_nonzero(mask, axis=(0, 1))[::-1].cumsum()
    level = mask.shape[2] - np.interp(0.01 * areas[-1], areas, np.arange(1, len(areas) + 1))
    depth = _APEX_MM / label.grid.spacing[2]
    start = max(int(level - depth), 0)
    voxels = np.argwhere(mask[..., start:]) + np.array([*box.lower[:2], start])
    weights = (voxels[:, 2] + 0.5 - level + depth).clip(1e-6, depth)
    return label.grid.to_world([*np.average(voxels[:, :2], axis=0, weights=weights), level])


def _around_spine(label: Label, lungs: Sequence[Organ]) -> np.ndarray:
    """RAS points between the backs of the lungs."""
    grid, flat = label.grid, label.flat.array
    boxes = {lung: box for lung in lungs if (box := Box.around(flat == lung.value))}
    medial = [box.lower[0] if lung is Organ.RIGHT_LUNG else box.upper[0] for lung, box in boxes.items()]
    back, bottom = np.min([box.lower for box in boxes.values()], axis=0)[1:]
    top = max(box.upper[2] for box in boxes.values())
    lower = np.array([np.mean(medial), back, bottom]) - np.array([_ASIDE_MM, _BEHIND_MM, 0]) / grid.spacing
    upper = np.array([np.mean(medial), back, top]) + np.array([_ASIDE_MM, _BEFORE_MM, 0]) / grid.spacing
    region = Box(lower.round(), upper.round()).clipped(grid.shape)
    steps = _SAMPLE_MM // grid.spacing
    axes = [np.arange(*bounds) for bounds in zip(region.lower, region.upper, steps.clip(1), strict=True)]
    return grid.to_world(np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3))


def _is_clear(points: np.ndarray, label: Label) -> np.ndarray:
    """Whether each RAS point keeps its distance from the organs, which move with the breath."""
    grid, clear = label.grid, np.ones(len(points), bool)
    offsets = np.outer(_CLEAR_OF_ORGANS_MM / grid.spacing, [-1, 0, 1])
    around = (grid.to_index(points).T[:, None] + offsets[..., None]).round().astype(int)
    for voxels in itertools.product(
        *(axis.clip(0, size - 1) for axis, size in zip(around, grid.shape, strict=True))
    ):
        clear &= label.flat.array[voxels] <= Organ.SKIN.value
    return clear


def _refined(shift: np.ndarray, points: np.ndarray, images: Sequence[Volume]) -> np.ndarray:
    """Gauss-Newton steps, in which points that fit badly, as in the pulsing aorta, count less.

    The chest's own widening is fitted too. Across slanting ribs it would pass for a shift along the body.
    """
    fixed = _Patch(images[0], points).at(points)
    moving, found = _Patch(images[1], points + shift), np.r_[shift, np.zeros(len(_WIDENINGS))]
    places = (points - points.mean(axis=0)).T / _ASIDE_MM
    # Each unknown moves the points along one axis, by these amounts.
    axes = [0, 1, 2, *(moves for moves, _ in _WIDENINGS)]
    amounts = np.vstack([np.ones_like(places), places[[along for _, along in _WIDENINGS]]])
    prior = np.r_[np.zeros(3), np.full(len(_WIDENINGS), _WIDENING_MM**-2)]
    for _ in range(_STEPS):
        moved = moving.at(points + (amounts.T * found) @ np.eye(3)[axes])
        moved *= fixed[0].mean() / (moved[0].mean() or 1)
        residual, slopes = moved[0] - fixed[0], (moved[1:] + fixed[1:])[axes] * amounts / 2
        weights = 1 / (1 + (residual / (3 * np.median(np.abs(residual)) + 1e-9)) ** 2)
        pull = prior * np.mean(weights * residual**2)
        curvature = (slopes * weights) @ slopes.T + np.diag(pull)
        gradient = (slopes * weights) @ residual + pull * found
        step = np.linalg.lstsq(curvature, gradient, rcond=1e-3)[0].clip(-3, 3)
        found -= step
        if np.abs(step).max() < _SETTLED_MM:
            break
    likeness = (fixed * moved).sum(axis=1) / np.sqrt((fixed**2).sum(axis=1) * (moved**2).sum(axis=1) + 1e-12)
    return np.where(likeness[1:] >= _LEAST_LIKENESS, found[:3], shift)


class _Patch:
    """The smoothed image around some points, with its slopes."""

    def __init__(self, image: Volume, points: np.ndarray) -> None:
        grid = image.grid
        indices, reach = grid.to_index(points), _REACH_MM / grid.spacing
        lower = np.floor(indices.min(axis=0) - reach).clip(0, np.array(grid.shape) - 1)
        box = Box(lower, np.maximum(np.ceil(indices.max(axis=0) + reach), lower + 1)).clipped(grid.shape)
        values = ndimage.gaussian_filter(
            image.array[box.slices].astype(np.float32), _SMOOTHING_MM / grid.spacing
        )
        affine = grid.affine.astype(float)
        affine[:3, 3] = grid.to_world(box.lower)
        self._grid = Grid(values.shape, affine)
        slopes = [np.gradient(values, axis=a) if values.shape[a] > 1 else 0 * values for a in range(3)]
        self._layers = [values, *slopes]

    def at(self, points: np.ndarray) -> np.ndarray:
        """Four rows: the values, and their slopes per millimetre along each RAS axis."""
        indices = self._grid.to_index(points).T
        rows = np.array(
            [ndimage.map_coordinates(a, indices, float, order=1, mode="nearest") for a in self._layers]
        )
        rows[1:] = np.linalg.inv(self._grid.affine[:3, :3]).T @ rows[1:]
        return rows
