"""Registration of two phases: an exhaustive coarse search, then Gauss-Newton steps on finer lattices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pleura.imaging.volume import Grid, Volume
from pleura.motion import lattice
from pleura.motion.displacement import Displacement
from pleura.motion.pyramid import Pyramid
from pleura.motion.regularisation import Regulariser
from pleura.motion.search import search


@dataclass(frozen=True)
class Level:
    voxel_mm: float
    node_mm: float
    steps: int
    stiffness: float


LEVELS = (Level(6, 8, 4, 0.03), Level(4, 5, 4, 0.045), Level(2, 4, 3, 0.06))
# A voxel whose contrast differs by more than this counts less and less: vessels pulse, and gas moves.
OUTLIER_CONTRAST = 0.7
# Keeps a step short where the image has no detail.
DAMPING = 0.002
VOXELS_A_NODE = 1.5


def pyramid_of(image: Volume) -> Pyramid:
    return Pyramid(image, [level.voxel_mm for level in LEVELS])


def register(fixed: Pyramid, moving: Pyramid, levels: Sequence[Level] = LEVELS) -> Displacement:
    """Where each point of `fixed` lies in `moving`. Their grids may differ."""
    shift = search(fixed, moving, levels[0].voxel_mm)
    for level in levels:
        match = _Match(fixed, moving, level)
        shift = lattice.resized(shift, match.nodes.shape)
        for _ in range(level.steps):
            regulariser = Regulariser(shift, match.nodes.spacing, level.stiffness)
            shift += regulariser.step(shift, *match.linearised(shift))
    return match.displacement(shift)


class _Match:
    """The mismatch of two images at one level, given the nodes' shifts along the fixed grid's axes."""

    def __init__(self, fixed: Pyramid, moving: Pyramid, level: Level) -> None:
        self._grid, self._moving_grid = fixed.grid, moving.grid
        self._fixed, self._moving = fixed.contrast[level.voxel_mm], moving.contrast[level.voxel_mm]
        self._voxels = lattice.coarsened(fixed.grid, level.voxel_mm)
        self.nodes = lattice.coarsened(
            fixed.grid, max(level.node_mm, VOXELS_A_NODE * fixed.grid.spacing.min())
        )
        self._gather = [
            lattice.averaging(*sizes) for sizes in zip(self._voxels.shape, self.nodes.shape, strict=True)
        ]
        self._damping = DAMPING / level.voxel_mm**2

    def displacement(self, shift: Tensor) -> Displacement:
        directions = self._grid.affine[:3, :3] / self._grid.spacing
        return Displacement(self._grid, self.nodes, lattice.transformed(shift, directions))

    def linearised(self, shift: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient and curvature at each node. A node that points out of the moving image has neither."""
        points = lattice.transformed(
            self.displacement(shift).destinations, lattice.world_to_unit(self._moving_grid)
        )
        edges = torch.tensor([1 + 1 / max(size - 1, 1) for size in reversed(self._moving_grid.shape)])
        in_view = (points.abs() <= edges.view(3, 1, 1, 1)).all(dim=0)
        warped = lattice.sampled(self._moving[None], lattice.resized(points, self._voxels.shape))[0]
        residual = warped - self._fixed
        slopes = _slopes(warped.lerp_(self._fixed, 0.25), self._voxels)
        weighted = slopes / (residual / OUTLIER_CONTRAST).square_().add_(1)
        curvature = torch.empty(3, 3, *self.nodes.shape)
        for axis in range(3):
            row = lattice.along_axes(weighted[axis] * slopes[axis:], self._gather).mul_(in_view)
            row[0] += self._damping
            curvature[axis, axis:] = curvature[axis:, axis] = row
        return lattice.along_axes(weighted.mul_(residual), self._gather).mul_(in_view), curvature


def _slopes(values: Tensor, grid: Grid) -> Tensor:
    """Per millimetre along each axis; zero across a single slice."""
    slopes = torch.zeros(3, *values.shape)
    for axis in np.flatnonzero(np.array(grid.shape) > 1).tolist():
        slopes[axis] = torch.gradient(values, spacing=float(grid.spacing[axis]), dim=axis)[0]
    return slopes
