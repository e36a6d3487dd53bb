"""How much, and where, two readers' masks of one structure differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pleura.analysis.metrics import surface_distances
from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.overlap import dice
from pleura.imaging.structures import Structure
from pleura.imaging.volume import Grid


class TwoLabels(NamedTuple):
    """One phase. Both read `structures`; of those, both left `unchanged` as a model had outlined them."""

    phase: str
    first: Label
    second: Label
    structures: Sequence[Structure]
    unchanged: frozenset[Structure] = frozenset()


@dataclass(frozen=True)
class MaskDifference:
    """The distances are None if one mask is empty. `point`, in RAS mm, lies in the thickest difference."""

    dice: float
    mean_surface_mm: float | None
    hd95_mm: float | None
    first_ml: float
    second_ml: float
    point: tuple[float, ...] | None


def differences(read: TwoLabels) -> Iterator[tuple[Structure, MaskDifference]]:
    """What either marked unreadable counts in the volumes only. A structure wholly in it is left out."""
    grid = read.first.grid.canonical()
    labels = read.first.on(grid), read.second.on(grid)
    unreadable = [label.unreadable for label in labels if label.unreadable is not None]
    for structure in read.structures:
        masks = [label.mask(structure) for label in labels]
        volumes = [float(np.count_nonzero(mask) * grid.voxel_ml) for mask in masks]
        for region in unreadable:
            masks = [mask & ~region for mask in masks]
        if masks[0].any() or masks[1].any():
            apart = surface_distances(masks[0], masks[1], grid.spacing)
            yield structure, MaskDifference(
                dice(masks[0], masks[1]),
                apart.mean_surface_mm if apart else None,
                apart.hd95_mm if apart else None,
                volumes[0],
                volumes[1],
                _thickest(masks[0] != masks[1], grid),
            )  # fmt: skip


def _thickest(differing: np.ndarray, grid: Grid) -> tuple[float, ...] | None:
    """The differing voxel that has the most others within about a centimetre."""
    if (box := Box.around(differing)) is None:
        return None
    crop = differing[box.slices]
    size = 2 * np.ceil(8 / grid.spacing).astype(int) + 1
    density = ndimage.uniform_filter(crop.astype(np.float32), size, mode="constant")
    density = ndimage.uniform_filter(density, 3, mode="constant") * crop
    index = np.add(np.unravel_index(density.argmax(), crop.shape), [part.start for part in box.slices])
    return tuple(grid.to_world(index).round(2).tolist())
