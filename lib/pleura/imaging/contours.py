"""Filling planar contours, as radiotherapy programs draw them, on an image's voxels."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pleura.errors import PleuraError

# Of a voxel. Planning programs round a slice's position to as little as a tenth of a millimetre.
_OFF_SLICE = 0.25
_ON_OUTLINE = 0.02


def fill_contours(
    contours: Sequence[np.ndarray], shape: tuple[int, ...], *, exclusive_or: bool = False
) -> np.ndarray:
    """The voxels whose centres lie inside or on closed contours, each an array (n, 3) of fractional indices.

    All must lie in the image's slices along one axis. A contour inside another is a hole, and contours that
    overlap in part are joined; with `exclusive_or` every overlap is a hole.
    """
    mask = np.zeros(shape, bool)
    if not contours:
        return mask
    strays = np.max([np.abs(contour - contour[0].round()).max(axis=0) for contour in contours], axis=0)
    axis = int(strays.argmin())
    if not strays[axis] <= _OFF_SLICE:
        raise PleuraError("They do not lie in the image's slices. Were they drawn on this image?")
    by_slice = defaultdict(list)
    for contour in contours:
        by_slice[round(contour[0, axis])].append(np.delete(contour, axis, axis=1))
    slices = np.moveaxis(mask, axis, 0)
    points = np.concatenate(contours)
    # The outline of a body that the field of view cuts may run a little outside it.
    if (
        min(by_slice) < 0
        or max(by_slice) >= len(slices)
        or (points < -2).any()
        or (points > np.add(shape, 1)).any()
    ):
        raise PleuraError("They reach outside the image. Were they drawn on this image?")
    if len(by_slice) > 2 and np.diff(sorted(by_slice)).min() > 1:
        raise PleuraError("They skip slices. Interpolate them in the program that drew them.")
    for index, polygons in by_slice.items():
        slices[index] = _filled_slice(polygons, slices.shape[1:], exclusive_or)
    return mask


def _filled_slice(polygons: Sequence[np.ndarray], shape: tuple[int, ...], exclusive_or: bool) -> np.ndarray:
    unique = {polygon.tobytes(): polygon for polygon in polygons}.values()
    areas = sorted((_covered(polygon, shape) for polygon in unique), key=lambda area: -area[0].sum())
    filled = np.zeros(shape, bool)
    for with_outline, without_outline in areas:
        if exclusive_or:
            filled = (filled | with_outline) & ~(filled & without_outline)
        elif filled[with_outline].all():
            filled &= ~without_outline
        else:
            filled |= with_outline
    return filled


def _covered(polygon: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The pixels of a polygon with, and without, those whose centres lie on its outline.

    Some programs draw through the centres of the outermost pixels, and others along their edges.
    """
    shifts = itertools.product((-_ON_OUTLINE, _ON_OUTLINE), (-_ON_OUTLINE / 2, _ON_OUTLINE / 2))
    insides = np.array([_inside(polygon + shift, shape) for shift in shifts])
    # A spur one pixel wide has no area for a shifted centre to fall in.
    steps = np.roll(polygon, -1, axis=0) - polygon
    counts = np.maximum(np.abs(steps).max(axis=1).round().astype(int), 1)
    edges, within = _spread(counts)
    points = polygon[edges] + steps[edges] * (within / counts[edges])[:, None]
    centres = points.round().astype(int)[(np.abs(points - points.round()) <= _ON_OUTLINE).all(axis=1)]
    outline = np.zeros(shape, bool)
    outline[tuple(centres[((centres >= 0) & (centres < shape)).all(axis=1)].T)] = True
    return insides.any(axis=0) | outline, insides.all(axis=0) & ~outline


def _inside(polygon: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The pixels that have an odd number of the polygon's edges before them in their row."""
    starts, ends = polygon, np.roll(polygon, -1, axis=0)
    first, stop = np.ceil(np.sort([starts[:, 0], ends[:, 0]], axis=0)).clip(0, shape[0]).astype(int)
    edges, within = _spread(stop - first)
    rows, starts, steps = first[edges] + within, starts[edges], (ends - starts)[edges]
    columns = starts[:, 1] + (rows - starts[:, 0]) * steps[:, 1] / steps[:, 0]
    crossings = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(crossings, (rows, np.ceil(columns).clip(0, shape[1]).astype(int)), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]


def _spread(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For counts (2, 0, 1): the owners (0, 0, 2), and each one's place within its owner (0, 1, 0)."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
