"""Registration of two phases by their local contrast: a coarse search, then Gauss-Newton steps.

Following gradients from a blurred image drags the chest wall along with the liver, and loses a faint
diaphragm that has moved far. So first each node weighs every shift that a breath can cause, and neighbours
settle on them by semi-global matching (Hirschmüller 2008), in which a sliding boundary costs the same however
far it slides.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pleura.imaging.volume import Grid, Volume
from pleura.motion import lattice
from pleura.motion.displacement import Displacement
from pleura.motion.regularisation import Regulariser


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

# Of the image's range: detail much fainter than this is taken for noise.
NOISE_FLOOR = 0.02
# Contrast alone cannot tell a dark lung from a smooth liver, so some plain brightness is kept.
BRIGHTNESS_WEIGHT = 2.0
BRIGHTEST = 2.0
# Slices this many voxels apart are blurred into each other, by that sigma in slices. A vessel that lies in
# one slice has no slope across the slices, and would send that slice sideways.
THICK_SLICE, SLICE_BLUR = 1.75, 0.46

# The search's reach, to the right, front and head.
REACH_MM = np.array([18.0, 20.0, 45.0])
SEARCH_NODE_MM = 12.0
# Costs, in units of the worst mismatch of a node.
STEP_COST = 0.1
# Tissue slides past its neighbours to the side, but seldom parts from those above and below.
JUMP_COSTS = (0.6, 0.6, 1.2)
COST_PER_MM = 0.001


class Pyramid:
    """`contrast[voxel_mm]` and `brightness[voxel_mm]` lie on that lattice of the image's canonical grid.

    Dividing by the local spread lets a faint diaphragm far from the coil count as much as bright fat.
    """

    def __init__(self, image: Volume, voxel_sizes_mm: Iterable[float]) -> None:
        image = image.canonical()
        self.grid = image.grid
        self.contrast: dict[float, Tensor] = {}
        self.brightness: dict[float, Tensor] = {}
        values, grid, blur_mm = _scaled(image.array), self.grid, 0.0
        for voxel_mm in sorted(voxel_sizes_mm):
            coarser = lattice.coarsened(self.grid, voxel_mm)
            further_mm = np.sqrt((voxel_mm / 2) ** 2 - blur_mm**2)
            values = lattice.smoothed(values, further_mm / grid.spacing, coarser.shape)
            grid, blur_mm = coarser, voxel_mm / 2
            window_mm = max(voxel_mm, grid.spacing.min())
            self.brightness[voxel_mm] = values
            contrast = detail(values, window_mm / grid.spacing) + BRIGHTNESS_WEIGHT * values
            thick = grid.spacing > THICK_SLICE * grid.spacing.min()
            self.contrast[voxel_mm] = (
                lattice.smoothed(contrast, SLICE_BLUR * thick) if thick.any() else contrast
            )


def detail(values: Tensor, window: np.ndarray) -> Tensor:
    """Each value less its local mean, over the local spread. `window` is a Gaussian's sigma in voxels."""
    residual = values - lattice.smoothed(values, window)
    return residual / (lattice.smoothed(residual.square(), window) + NOISE_FLOOR**2).sqrt()


def _scaled(array: np.ndarray) -> Tensor:
    values = torch.from_numpy(array.astype(np.float32)).nan_to_num_(0, 0, 0)
    low, high = np.percentile(values[:, ::2, ::2].numpy(), [1, 99])
    return values.sub_(low).div_((high - low) or 1).clamp_(0, BRIGHTEST)


def pyramid_of(image: Volume) -> Pyramid:
    return Pyramid(image, [level.voxel_mm for level in LEVELS])


def register(
    fixed: Pyramid,
    moving: Pyramid,
    levels: Sequence[Level] = LEVELS,
    pause: Callable[[], None] = lambda: None,
) -> Displacement:
    """Where each point of `fixed` lies in `moving`. Their grids may differ.

    `pause` is called between steps.
    """
    pause()
    shift = _search(fixed, moving, levels[0].voxel_mm)
    for level in levels:
        match = _Match(fixed, moving, level)
        shift = lattice.resized(shift, match.nodes.shape)
        for _ in range(level.steps):
            pause()
            regulariser = Regulariser(shift, match.nodes.spacing, level.stiffness)
            shift += regulariser.step(shift, *match.linearised(shift))
    return match.displacement(shift)


def _search(fixed: Pyramid, moving: Pyramid, voxel_mm: float) -> Tensor:
    """Millimetres along the fixed grid's axes, of shape (3, ...) on a lattice of it."""
    voxels = lattice.coarsened(fixed.grid, voxel_mm)
    reach = np.round(REACH_MM / voxels.spacing).astype(int) * (np.array(voxels.shape) > 1)
    steps = [
        torch.arange(-count, count + 1.0) * size for count, size in zip(reach, voxels.spacing, strict=True)
    ]
    shifts = torch.stack(torch.meshgrid(steps, indexing="ij"))
    costs = _mismatches(fixed.contrast[voxel_mm], _padded(moving, voxel_mm, voxels, reach), voxels)
    costs += COST_PER_MM * shifts.norm(dim=0)[..., None, None, None]
    total = costs.clone()
    for axis, jump_cost in enumerate(JUMP_COSTS, start=3):
        total += _advice(costs.movedim(axis, 0).contiguous(), jump_cost).movedim(0, axis)
    return shifts.flatten(1)[:, total.flatten(0, 2).min(dim=0).indices]


def _padded(moving: Pyramid, voxel_mm: float, voxels: Grid, reach: np.ndarray) -> Tensor:
    """The moving image on `voxels`, and `reach` voxels beyond them on each side."""
    wider = lattice.window(voxels, -reach, voxels.shape + 2 * reach)
    points = lattice.transformed(lattice.world_points(wider), lattice.world_to_unit(moving.grid))
    return lattice.sampled(moving.contrast[voxel_mm][None], points)[0]


def _mismatches(fixed: Tensor, padded: Tensor, voxels: Grid) -> Tensor:
    """Three axes of shifts, then three of nodes."""
    nodes = lattice.coarsened(voxels, SEARCH_NODE_MM)
    gather = [lattice.averaging(*sizes) for sizes in zip(voxels.shape, nodes.shape, strict=True)]
    for axis, size in enumerate(voxels.shape):
        padded = padded.unfold(axis, size, 1)
    costs, difference = torch.empty(*padded.shape[:3], *nodes.shape), torch.empty(padded.shape[2:])
    for shift in itertools.product(*map(range, padded.shape[:2])):
        torch.sub(padded[shift], fixed, out=difference)
        costs[shift] = lattice.along_axes(difference.abs_().clamp_(max=1), gather)
    return costs


def _advice(costs: Tensor, jump_cost: float) -> Tensor:
    """For each node and shift, the cost of the best paths that reach it from both ends of the first axis."""
    advice = torch.zeros_like(costs)
    for order in (range(len(costs)), reversed(range(len(costs)))):
        path = torch.zeros_like(costs[0])
        for node in order:
            advice[node] += path
            path += costs[node]
            path -= path.flatten(0, 2).amin(dim=0)
            for axis in range(3):
                stepped, count = path + STEP_COST, path.shape[axis] - 1
                path.narrow(axis, 0, count).clamp_(max=stepped.narrow(axis, 1, count))
                path.narrow(axis, 1, count).clamp_(max=stepped.narrow(axis, 0, count))
            path.clamp_(max=jump_cost)
    return advice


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
