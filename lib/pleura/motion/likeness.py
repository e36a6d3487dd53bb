"""Whether two images show one body in one scan, from how well their fine detail matches."""

from enum import IntEnum

import numpy as np
from torch import Tensor

from pleura.imaging.volume import Volume
from pleura.motion import lattice
from pleura.motion.displacement import Displacement
from pleura.motion.registration import LEVELS, Pyramid, detail, register

VOXEL_MM = LEVELS[0].voxel_mm
# Ours, as correlations of detail; docs/propagation.md has the pairs that they were chosen on.
SAME_UNREGISTERED = 0.35
SAME_REGISTERED = 0.87
DIFFERENT_REGISTERED = 0.77
# Of the image's range: anything darker is air.
_BODY_BRIGHTNESS = 0.1
_FEWEST_VOXELS = 500
# Neighbouring voxels of any anatomy correlate by more, and those of noise by less.
_LEAST_STRUCTURE = 0.6


class Likeness(IntEnum):
    DIFFERENT = 0
    DOUBTFUL = 1
    SAME = 2


def likeness_of_images(first: Volume, second: Volume) -> Likeness:
    return likeness(Pyramid(first, [VOXEL_MM]), Pyramid(second, [VOXEL_MM]))


def likeness(fixed: Pyramid, moving: Pyramid) -> Likeness:
    """Most phases match as they lie; the rest are registered coarsely first.

    Images with too little anatomy in common view to tell count as the same.
    """
    if not (_has_structure(fixed) and _has_structure(moving)):
        return Likeness.SAME
    if detail_correlation(fixed, moving, Displacement.none(fixed.grid)) >= SAME_UNREGISTERED:
        return Likeness.SAME
    registered = detail_correlation(fixed, moving, register(fixed, moving, LEVELS[:1]))
    if registered >= SAME_REGISTERED:
        return Likeness.SAME
    return Likeness.DIFFERENT if registered < DIFFERENT_REGISTERED else Likeness.DOUBTFUL


def detail_correlation(fixed: Pyramid, moving: Pyramid, motion: Displacement) -> float:
    """Inside the body, where both images see it; 1 if that is too few voxels to tell."""
    voxels, values = lattice.coarsened(fixed.grid, VOXEL_MM), fixed.brightness[VOXEL_MM]
    points = lattice.transformed(motion.destinations, lattice.world_to_unit(moving.grid))
    points = lattice.resized(points, voxels.shape)
    moved = lattice.sampled(moving.brightness[VOXEL_MM][None], points)[0]
    body = (values.maximum(moved) > _BODY_BRIGHTNESS) & (points.abs() <= 1.001).all(dim=0)
    if body.sum() < _FEWEST_VOXELS:
        return 1.0
    window = max(VOXEL_MM, voxels.spacing.min()) / voxels.spacing
    return _correlation(detail(values, window)[body], detail(moved, window)[body])


def _has_structure(image: Pyramid) -> bool:
    values = image.brightness[VOXEL_MM].movedim(int(image.grid.spacing.argmin()), 0)
    return _correlation(values[1:], values[:-1]) >= _LEAST_STRUCTURE


def _correlation(first: Tensor, second: Tensor) -> float:
    first, second = first - first.mean(), second - second.mean()
    return float(np.nan_to_num(float((first * second).sum() / (first.norm() * second.norm()))))
