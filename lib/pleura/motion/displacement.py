"""Where each point of one phase lies in another."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pleura.files import replacing
from pleura.imaging.boxes import Box
from pleura.imaging.volume import Grid, Volume
from pleura.motion import lattice

# Far finer than registration is accurate; the rounding makes the files several times smaller.
FIELD_STEP_MM = 1 / 64


@dataclass(frozen=True, eq=False)
class Displacement:
    """RAS millimetres from each point of a phase to the matching point of another.

    `vectors`, of shape (3, *nodes.shape), lie on a lattice of the phase's canonical `grid`, and vary
    linearly between its nodes.
    """

    grid: Grid
    nodes: Grid
    vectors: Tensor

    @classmethod
    def none(cls, grid: Grid) -> Displacement:
        nodes = lattice.coarsened(grid, np.inf)
        return cls(grid, nodes, torch.zeros(3, *nodes.shape))

    @property
    def destinations(self) -> Tensor:
        return lattice.world_points(self.nodes) + self.vectors

    def move(self, points: ArrayLike) -> np.ndarray:
        """The matches of RAS points of shape (N, 3)."""
        start = torch.tensor(np.asarray(points), dtype=torch.float32).T[..., None, None]
        shift = lattice.sampled(self.vectors, lattice.transformed(start, lattice.world_to_unit(self.nodes)))
        return (start + shift)[..., 0, 0].T.numpy()

    def reach(self, box: Box, source: Grid) -> Box | None:
        """A box on this grid around every voxel that points into a box on `source`; None if there is none."""
        indices = self._destinations_in(np.linalg.inv(source.affine), Box.whole(self.nodes.shape)).numpy()
        # Wide enough that a small box cannot fall between nodes.
        wide = box.enlarged(np.minimum(self.nodes.spacing, self.nodes.spacing.min() * 2) / source.spacing)
        lower, upper = (np.float32(corner - 0.5).reshape(3, 1, 1, 1) for corner in (wide.lower, wide.upper))
        hit = Box.around(((indices >= lower) & (indices <= upper)).all(axis=0))
        if hit is None:
            return None
        return Box.from_world(hit.enlarged(0.5).to_world(self.nodes), self.grid).clipped(self.grid.shape)

    def unit_points(self, region: tuple[slice, ...], other: Grid) -> Tensor:
        """Where the voxels of a region of this grid point to, ready for sampling an array on `other`."""
        nodes = self.nodes_around(Box(*np.array([(part.start, part.stop) for part in region], float).T))
        matrices = [
            matrix[:, part] for matrix, part in zip(self._to_voxels(region), nodes.slices, strict=True)
        ]
        return lattice.along_axes(self._destinations_in(lattice.world_to_unit(other), nodes), matrices)

    def at_voxels(self, values: Tensor, region: tuple[slice, ...]) -> Tensor:
        """Values at the nodes, interpolated over a region of this grid."""
        return lattice.along_axes(values, self._to_voxels(region))

    def nodes_around(self, box: Box) -> Box:
        """The nodes that the voxels in a box of this grid lie between."""
        ends = (np.array([box.lower, box.upper - 1]) * self.grid.spacing) / self.nodes.spacing
        return Box(np.floor(ends[0] - 1e-3), np.ceil(ends[1] + 1e-3) + 1).clipped(self.nodes.shape)

    def _to_voxels(self, region: tuple[slice, ...]) -> list[Tensor]:
        axes = zip(self.nodes.shape, self.grid.shape, region, strict=True)
        return [lattice.interpolation(few, many)[part] for few, many, part in axes]

    def _destinations_in(self, from_world: np.ndarray, nodes: Box) -> Tensor:
        """Those of a box of nodes, in the coordinates that an affine gives."""
        part = lattice.window(self.nodes, nodes.lower, nodes.size)
        moves = lattice.transformed(self.vectors[(slice(None), *nodes.slices)], from_world[:3, :3])
        return moves.add_(lattice.placed_points(part.shape, from_world @ part.affine))


def write_field(displacement: Displacement, grid: Grid, path: Path) -> None:
    """Write a displacement field on the phase's own `grid`, whatever its axis order.

    NIfTI's displacement intent holds RAS millimetres, which ITK turns into LPS as it reads.
    """
    dense = lattice.resized(displacement.vectors, displacement.grid.shape)
    dense = (dense / FIELD_STEP_MM).round() * FIELD_STEP_MM
    components = [Volume(part.numpy(), displacement.grid.affine).on(grid).array for part in dense]
    field = nibabel.Nifti1Image(np.stack(components, axis=-1)[:, :, :, None], grid.affine)
    field.header.set_intent("displacement vector")
    field.header.set_xyzt_units("mm")
    field.set_qform(grid.affine, "scanner")
    with replacing(path) as partial:
        nibabel.save(field, partial)
