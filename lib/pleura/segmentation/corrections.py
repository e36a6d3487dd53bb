"""What clicks, lassos and Spread share: slices, lumps, and putting a corrected mask back into its label."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from pleura.errors import PleuraError
from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.structures import Structure
from pleura.imaging.volume import Grid
from pleura.segmentation.shape_interpolation import signed_distances

MOST_TILT_DEGREES = 20
# Two outlines of one edge differ by less than twice this.
LUMP_RADIUS_MM = 2.0


@dataclass(frozen=True)
class Slices:
    """Some parallel slices of an image: their axis and their sorted indices on its canonical grid."""

    axis: int
    indices: tuple[int, ...] = ()

    @classmethod
    def through(cls, points: ArrayLike, normal: ArrayLike, grid: Grid) -> Slices:
        """The slices with this RAS normal through RAS points. The normal must follow an axis of the image."""
        grid, direction = grid.canonical(), np.asarray(normal, float)
        if not np.abs(direction).max() > 0:
            raise PleuraError("The slices' normal must not be zero.")
        direction = direction / np.abs(direction).max()
        normals = np.linalg.inv(grid.affine[:3, :3])
        cosines = np.abs(normals @ direction) / np.linalg.norm(normals, axis=1) / np.linalg.norm(direction)
        if cosines.max() < np.cos(np.radians(MOST_TILT_DEGREES)):
            raise PleuraError(
                "The view cuts across the image's own slices. Rotate it to the volume's plane and try again."
            )
        axis = int(cosines.argmax())
        indices = grid.to_index(np.reshape(points, (-1, 3)))[:, axis].round()
        if not ((indices >= 0) & (indices < grid.shape[axis])).all():
            raise PleuraError("A slice lies outside the image.")
        return cls(axis, tuple(np.unique(indices).astype(int).tolist()))

    @classmethod
    def holding(cls, mask: np.ndarray, axis: int) -> Slices:
        """The slices on which a mask on the canonical grid has voxels."""
        return cls(axis, tuple(np.flatnonzero(np.moveaxis(mask, axis, 0).any(axis=(1, 2))).tolist()))

    def mask(self, shape: tuple[int, ...]) -> np.ndarray:
        """Their voxels. Not to be written to."""
        chosen = np.isin(np.arange(shape[self.axis]), self.indices)
        return np.broadcast_to(chosen.reshape([-1 if axis == self.axis else 1 for axis in range(3)]), shape)


@dataclass(frozen=True)
class MaskChange:
    """How much a correction changed one structure, and on how many slices."""

    added_ml: float
    removed_ml: float
    slices: int

    @classmethod
    def between(cls, before: Label, after: Label, structure: Structure, axis: int) -> MaskChange:
        """`axis` is that of the slices, on the canonical grid."""
        old, new, voxel_ml = before.mask(structure), after.mask(structure), before.grid.voxel_ml
        changed = before.flat.with_array(old != new).canonical().array
        return cls(
            np.count_nonzero(new > old) * voxel_ml,
            np.count_nonzero(new < old) * voxel_ml,
            len(Slices.holding(changed, axis).indices),
        )


def with_mask(
    label: Label, structure: Structure, mask: np.ndarray, claimed: np.ndarray | None = None
) -> Label:
    """The label with a new mask. Another organ gives way only if the `claimed` voxels reach into it."""
    if not isinstance(structure, Organ):
        label = replace(label, own={**label.own, structure: mask})
    elif structure is Organ.SKIN:
        flat = label.flat.array
        label = replace(label, flat=label.flat.with_array(np.where(flat > Organ.SKIN.value, flat, mask)))
    else:
        flat = label.flat.array.copy()
        yielding = np.zeros(len(Organ) + 1, bool)
        yielding[[0, Organ.SKIN, *(() if claimed is None else np.unique(flat[claimed]))]] = True
        flat[(flat == structure.value) & ~mask] = Organ.SKIN if (flat == Organ.SKIN.value).any() else 0
        flat[mask] = np.where(yielding[flat[mask]], structure.value, flat[mask])
        label = replace(label, flat=label.flat.with_array(flat))
    found = {structure} if mask.any() else set()
    return replace(label, absent=label.absent - found, out_of_view=label.out_of_view - found)


def lumps(difference: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Numbers from 1 for the connected, thick parts of a stack of slices. A thin shell does not join them."""
    numbers = np.zeros(difference.shape, np.int32)
    if box := Box.around(difference):
        region = (box.slices[0], *box.enlarged(1).slices[1:])
        radius = max(LUMP_RADIUS_MM, 0.6 * spacing[1:].min())
        cores = signed_distances(difference[region], spacing) > radius
        thick = difference[region] & (signed_distances(cores, spacing) > -radius - 0.7 * spacing[1:].min())
        numbers[region] = ndimage.label(thick)[0]
    return numbers
