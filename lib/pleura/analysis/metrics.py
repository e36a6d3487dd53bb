"""How well a mask matches the truth: the paper's measures, and two that are common elsewhere."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.structures import Structure
from pleura.imaging.volume import Grid

SURFACE_TOLERANCE_MM = 3.0


@dataclass(frozen=True)
class SurfaceDistances:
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


def mean_hausdorff_mm(first: np.ndarray, second: np.ndarray, spacing: np.ndarray) -> float | None:
    """The paper's measure; None if either mask is empty.

    From each voxel of one mask to the nearest of the other, averaged, and then averaged over both directions.
    """
    if not (masks := _cropped(first, second)):
        return None
    means = [
        ndimage.distance_transform_edt(~other, spacing)[mask].mean() for mask, other in (masks, masks[::-1])
    ]
    return float(np.mean(means))


def surface_distances(first: np.ndarray, second: np.ndarray, spacing: np.ndarray) -> SurfaceDistances | None:
    """Between the masks' surface voxels. None if either mask is empty."""
    if not (masks := _cropped(first, second)):
        return None
    surfaces = [mask & ~ndimage.binary_erosion(mask) for mask in masks]
    between = [_to_nearest(one, other, spacing) for one, other in (surfaces, surfaces[::-1])]
    return SurfaceDistances(
        hd95_mm=float(max(np.percentile(values, 95) for values in between)),
        surface_dice=float((np.concatenate(between) <= SURFACE_TOLERANCE_MM).mean()),
        mean_surface_mm=float(np.concatenate(between).mean()),
    )


def location_error_mm(box: Box, truth: np.ndarray, grid: Grid) -> float | None:
    """From the centre of a box to the centre of the true mask's tight box, both on `grid`."""
    tight = Box.around(truth)
    return float(np.linalg.norm(grid.to_world(box.centre) - grid.to_world(tight.centre))) if tight else None


def _cropped(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """Both masks within the box around them, or nothing if either is empty."""
    one, other = Box.around(first), Box.around(second)
    return [mask[one.union(other).slices] for mask in (first, second)] if one and other else []


def _to_nearest(surface: np.ndarray, other: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The distance from each voxel of `surface` to the nearest of `other`, in no particular order."""
    points, targets = np.argwhere(surface & ~other), np.argwhere(other)
    _, nearest = KDTree(targets * spacing, balanced_tree=False, compact_nodes=False).query(points * spacing)
    # From whole voxels, so that a distance at the tolerance rounds the same way everywhere in the scan.
    apart = np.linalg.norm((points - targets[nearest]) * spacing, axis=1)
    return np.pad(apart, (0, np.count_nonzero(surface) - len(points)))
