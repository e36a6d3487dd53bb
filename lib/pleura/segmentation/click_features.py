"""What the click head knows of each voxel near a click: the outline's shape, and the voxel's looks.

It is told nothing of what the networks think. In simulation they are mostly right, and a head learns to
trust them, whereas a real click is made where they are wrong.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from pleura.imaging.boxes import Box
from pleura.segmentation.evidence import ScanWindow
from pleura.segmentation.shape_interpolation import signed_distances

# The click head judges no voxel further than this from a mark.
REACH_MM = 50.0
# Across slices an error reaches less far than along them.
ACROSS_SHARE = 0.8
NEIGHBOUR_MM = 6.0


@dataclass(frozen=True)
class Candidates:
    """The voxels of a region of a window that marks could change, with a row of features for each."""

    region: tuple[slice, ...]
    where: np.ndarray
    # From the nearest mark, over the region.
    away_mm: np.ndarray
    features: torch.Tensor


def candidates(
    window: ScanWindow, brightness: np.ndarray, mask: np.ndarray, marks: np.ndarray, *, adding: bool
) -> Candidates:
    """For marks inside the structure if `adding`, else outside it. There must be at least one.

    The arrays are in the window.
    """
    sign = 1 if adding else -1
    spacing, blurred = window.spacing, window.blurred
    marked = Box.around(marks)
    assert marked is not None
    region = marked.enlarged(np.floor(REACH_MM * np.array([ACROSS_SHARE, 1, 1]) / spacing)).slices
    marks, mask, image = marks[region], mask[region], brightness[region]
    done = mask == adding
    away, nearest = ndimage.distance_transform_edt(~marks, sampling=spacing, return_indices=True)
    where = ~done & (away <= REACH_MM)
    voxels, clicks = np.array(np.nonzero(where)), nearest[:, where]
    # An edge between the voxel and the click shows on the line that joins them.
    line = np.array(
        [
            np.ravel_multi_index(tuple(np.rint(clicks + part * (voxels - clicks)).astype(int)), mask.shape)
            for part in (1, 0.75, 0.5, 0.25, 0)
        ]
    )

    def ends(values: np.ndarray) -> np.ndarray:
        """At each voxel, and at its click."""
        return values.ravel()[line[[0, -1]]]

    def neighbours(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        below, above = (window.beside(values, mm) for mm in (-NEIGHBOUR_MM, NEIGHBOUR_MM))
        return np.minimum(below, above), np.maximum(below, above)

    signed = signed_distances(done, spacing)
    depth, depth_there = ends(-signed) + spacing[1:].min() / 2
    steps = np.abs(voxels[0] - clicks[0])
    along_mm = np.sqrt((away[where] ** 2 - (steps * spacing[0]) ** 2).clip(0))
    shape = [
        np.log1p(depth) - 1.5,
        np.log1p(depth_there) - 1.5,
        np.tanh((depth - depth_there) / 4),
        np.log1p(along_mm / depth_there) - 1,
        along_mm / 20 - 1,
        steps * spacing[0] / 15,
        steps == 0,
        done.ravel()[line].mean(axis=0),
        *(4 * ends(blurred(done, 4)) - 1),
        *(4 * ends(blurred(done, 11)) - 1),
        *(column for beside in neighbours(signed) for column in np.tanh(ends(beside) / 8)),
    ]

    fine, inside, outside = blurred(image, 1.8), sign * signed > 1.5, sign * signed < -1.5
    typical, spread = (
        (np.median(fine[inside]), fine[inside].std()) if inside.any() else (fine[marks].mean(), 0)
    )
    within = (blurred(image * inside, 8) + 0.01 * typical) / (blurred(inside, 8) + 0.01)
    beyond = (blurred(image * outside, 5) + 0.01 * fine) / (blurred(outside, 5) + 0.01)
    on_line = fine.ravel()[line] - fine.ravel()[line[-1]]
    unlike, contrast = ends(fine - within), ends(within - beyond)
    # Whether the click is brighter or darker than the structure does not matter, so only that way counts.
    way = np.where(unlike[1] < 0, -1, 1)
    looks = [
        *np.tanh(way * unlike / (spread + 0.15)),
        *np.tanh(2 * way * ends(fine - beyond)),
        np.tanh(2 * way * ends(image - within)[0]),
        *np.tanh(3 * np.array([way * on_line[0], (way * on_line).min(axis=0), (way * on_line).max(axis=0)])),
        np.tanh(2 * np.abs(on_line[0]) / (np.abs(unlike[1]) + 0.1)),
    ]

    # How much of a voxel at the edge the structure fills, to judge by its brightness.
    filled = (ends(fine - beyond) * contrast / (contrast**2 + 0.02)).clip(-1, 2)
    slopes = (np.gradient(fine, spacing[axis], axis=axis) for axis in (1, 2) if fine.shape[axis] > 1)
    edge = [
        *(sign * (2 * filled - 1)),
        np.tanh(2 * np.abs(contrast[0])),
        *np.tanh(8 * np.sqrt(sum((ends(slope) ** 2 for slope in slopes), 0 * contrast))),
        *np.tanh(3 * way * ends(fine - blurred(image, 4))),
    ]
    columns = [*shape, *looks, *edge, sign, np.log(spacing[0] / 5)]
    rows = np.stack(np.broadcast_arrays(*columns), dtype=np.float32, casting="unsafe")
    return Candidates(region, where, away, torch.from_numpy(rows).T)
