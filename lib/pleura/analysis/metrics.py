"""How well a mask matches the truth: the paper's measures, and two that are common elsewhere."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.structures import Structure
from pleura.imaging.volume import Grid

SURFACE_TOLERANCE_MM = 3.0


@dataclass(frozen=True)
class Distances:
    mean_hd_mm: float
    hd95_mm: float
    surface_dice: float
    mean_surface_mm: float


def readable_masks(truth: Label, other: Label, organ: Structure) -> tuple[np.ndarray, np.ndarray]:
    """The organ in both labels, on the truth's grid, less the truth's unreadable region."""
    first, second = truth.mask(organ), other.on(truth.grid).mask(organ)
    return (
        (first, second)
        if truth.unreadable is None
        else (first & ~truth.unreadable, second & ~truth.unreadable)
    )


def distances(first: np.ndarray, second: np.ndarray, spacing: np.ndarray) -> Distances | None:
    """None if either mask is empty.

    The mean Hausdorff distance is the paper's: from each voxel of one mask to the nearest of the other,
    averaged, and then averaged over both directions. The others are between surface voxels.
    """
    boxes = Box.around(first), Box.around(second)
    if boxes[0] is None or boxes[1] is None:
        return None
    masks = [mask[boxes[0].union(boxes[1]).slices] for mask in (first, second)]
    surfaces = [mask & ~ndimage.binary_erosion(mask) for mask in masks]
    fields = [ndimage.distance_transform_edt(~surface, sampling=spacing) for surface in surfaces]
    means = [fields[1 - side][masks[side] & ~masks[1 - side]].sum() / masks[side].sum() for side in (0, 1)]
    between = [fields[1 - side][surfaces[side]] for side in (0, 1)]
    return Distances(
        mean_hd_mm=float(np.mean(means)),
        hd95_mm=float(max(np.percentile(values, 95) for values in between)),
        surface_dice=float((np.concatenate(between) <= SURFACE_TOLERANCE_MM).mean()),
        mean_surface_mm=float(np.concatenate(between).mean()),
    )


def location_error_mm(box: Box, truth: np.ndarray, grid: Grid) -> float | None:
    """From the centre of a box to the centre of the true mask's tight box, both on `grid`."""
    tight = Box.around(truth)
    return float(np.linalg.norm(grid.to_world(box.centre) - grid.to_world(tight.centre))) if tight else None
