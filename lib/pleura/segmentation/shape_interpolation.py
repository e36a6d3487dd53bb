"""Shapes between and beyond drawn slices, from their outlines alone.

Arrays are stacks of slices along their first axis, and `spacing` is in that order.
"""

from itertools import pairwise

import cv2
import numpy as np
from scipy import ndimage

FAR_MM = 30.0
# How much a shape bulges between two slices: 0 for a cylinder, 1 for a ball.
BULGE = 0.3
# A shape ends this part of the way from its last slice to an empty one.
END_SHARE = 0.7
# With no empty slice to say where it ends, a shape goes on for at most this part of the usual gap.
OVERHANG = 0.5


def signed_distances(masks: np.ndarray, spacing: np.ndarray, limit_mm: float = FAR_MM) -> np.ndarray:
    """Each voxel's distance in millimetres from the outline on its own slice, positive inside."""
    distances, pixel = np.full(masks.shape, -limit_mm, np.float32), spacing[1:]
    reach = np.ceil(np.minimum(limit_mm / pixel + 2, masks.shape[1:])).astype(int)
    half, size = np.float32(pixel.min() / 2), np.float32(pixel.mean())
    is_square = np.ptp(pixel) < 0.05 * pixel.min()

    def depth(mask: np.ndarray) -> np.ndarray:
        if is_square:
            values = cv2.distanceTransform(mask, cv2.DIST_L2, 5) * size
        else:
            values = ndimage.distance_transform_edt(mask, pixel)
        return (values - half).clip(0, limit_mm)

    for mask, plane in zip(np.ascontiguousarray(masks, bool).view(np.uint8), distances, strict=True):
        if mask.all():
            plane[:] = limit_mm
        elif mask.any():
            left, top, width, height = cv2.boundingRect(mask)
            inner, outer = (
                np.s_[
                    max(top - rows, 0) : top + height + rows, max(left - columns, 0) : left + width + columns
                ]
                for rows, columns in ((1, 1), reach)
            )
            plane[outer] = -depth(1 - mask[outer])
            plane[inner] += depth(mask[inner])
    return distances


def between(values: np.ndarray, slices: np.ndarray, count: int) -> np.ndarray:
    """`count` slices from the `values` on a few: linear between them, and constant beyond."""
    weights = [np.interp(np.arange(count), slices, one) for one in np.eye(len(slices))]
    return np.tensordot(np.array(weights, np.float32).T, values, 1)


def interpolate_solid(masks: np.ndarray, slices: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """About the signed distances of a rounded body that has the outlines of `masks` on the given slices.

    What is interpolated is r² - d², for a distance d from the middle of an outline of radius r. For an
    ellipsoid that is a parabola across the slices, so the shape bulges and closes as an organ does.
    """
    distances = signed_distances(masks[slices], spacing, 10 * FAR_MM)
    radii = distances.max(axis=(1, 2)).clip(0)
    squares = distances * (2 * radii[:, None, None] - distances)
    shape = np.full(masks.shape, -FAR_MM, np.float32)
    places = slices * spacing[0]
    overhang = OVERHANG * np.median(np.diff(places)) + spacing[0] / 2 if len(slices) > 1 else np.inf
    for index in np.setdiff1d(np.arange(len(masks)), slices):
        above = int(np.searchsorted(slices, index))
        sides = [side for side in (above - 1, above) if 0 <= side < len(slices)]
        drawn = [side for side in sides if radii[side] > 0]
        away = np.abs(index * spacing[0] - places)
        if len(drawn) == 2:
            shares = away[drawn[::-1]] / away[drawn].sum()
            offset = _offset(*masks[slices[drawn]])
            square = BULGE * min(away[drawn].prod(), radii[drawn].min() ** 2) + sum(
                share * _shifted(squares[side], sign * (1 - share) * offset)
                for side, share, sign in zip(drawn, shares, (1, -1), strict=True)
            )
        elif drawn:
            [last] = drawn
            reach = END_SHARE * away[sides].sum() if len(sides) == 2 else min(overhang, 1.5 * radii[last])
            part = away[last] / max(reach, spacing[0])
            square = squares[last] - radii[last] ** 2 * (part + part**2) / 2
        else:
            continue
        radius = np.sqrt(max(float(square.max()), 0))
        shape[index] = radius - np.sqrt((radius**2 - square).clip(0))
    shape[slices] = distances
    return shape.clip(-FAR_MM, FAR_MM)


def _offset(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How far an outline moves between two slices, counted only as far as the two fail to overlap."""
    overlap = np.count_nonzero(first & second) / min(first.sum(), second.sum())
    return (np.argwhere(second).mean(axis=0) - np.argwhere(first).mean(axis=0)) * min(1, 2 * (1 - overlap))


def _shifted(plane: np.ndarray, offset: np.ndarray) -> np.ndarray:
    matrix = np.array([[1, 0, offset[1]], [0, 1, offset[0]]])
    return cv2.warpAffine(plane, matrix, plane.shape[::-1], borderMode=cv2.BORDER_REPLICATE)


def interpolate_sheet(masks: np.ndarray, slices: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """A thin sheet through the lines on the given slices. Each voxel moves to the next line's nearest one."""
    sheet = np.zeros_like(masks)
    sheet[slices] = masks[slices]
    for first, second in pairwise(slices):
        if not (masks[first].any() and masks[second].any()):
            continue
        for start, end in ((first, second), (second, first)):
            nearest = ndimage.distance_transform_edt(
                ~masks[end], spacing[1:], return_distances=False, return_indices=True
            )
            points, goals = np.array(np.nonzero(masks[start])), nearest[:, masks[start]]
            for index in range(first + 1, second):
                moved = points + (goals - points) * (index - start) / (end - start)
                sheet[index][tuple(np.rint(moved).astype(int))] = True
    return sheet
