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
from pleura.motion.body_lattices import BodyLattices, body_span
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
# The search adds 16-bit integers, twice as many at a time as floats. No total reaches 8 such units.
COST_UNIT = 4000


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
    coarsest = levels[0].voxel_mm
    voxels = lattice.coarsened(fixed.grid, coarsest)
    body = body_span(fixed.brightness[coarsest], voxels)
    searched = BodyLattices(voxels, lattice.coarsened(voxels, SEARCH_NODE_MM), body)
    shift = searched.extended(_search(fixed, moving, coarsest, searched))
    for level in levels:
        nodes = lattice.coarsened(fixed.grid, max(level.node_mm, VOXELS_A_NODE * fixed.grid.spacing.min()))
        within = BodyLattices(lattice.coarsened(fixed.grid, level.voxel_mm), nodes, body)
        match, shift = _Match(fixed, moving, level.voxel_mm, within), within.resized(shift)
        for _ in range(level.steps):
            pause()
            regulariser = Regulariser(shift, nodes.spacing, level.stiffness)
            shift += regulariser.step(shift, *match.linearised(shift))
        shift = within.extended(shift)
    return Displacement(fixed.grid, nodes, lattice.transformed(shift, _directions(fixed.grid)))


def _directions(grid: Grid) -> np.ndarray:
    return grid.affine[:3, :3] / grid.spacing


def _search(fixed: Pyramid, moving: Pyramid, voxel_mm: float, within: BodyLattices) -> Tensor:
    """Millimetres along the fixed grid's axes, of shape (3, ...) on the nodes."""
    voxels = within.voxels
    reach = np.round(REACH_MM / voxels.spacing).astype(int) * (np.array(voxels.shape) > 1)
    steps = [
        torch.arange(-count, count + 1.0) * size for count, size in zip(reach, voxels.spacing, strict=True)
    ]
    shifts = torch.stack(torch.meshgrid(steps, indexing="ij"))
    padded = _padded(moving, voxel_mm, voxels, reach)
    costs = _mismatches(within.cropped(fixed.contrast[voxel_mm]), padded, within)
    costs += (COST_UNIT * COST_PER_MM * shifts.norm(dim=0)).round().short()[..., None, None, None]
    total = costs.clone()
    for axis, jump_cost in enumerate(JUMP_COSTS, start=3):
        _add_advice(total, costs, axis, round(COST_UNIT * jump_cost))
    return shifts.flatten(1)[:, total.flatten(0, 2).min(dim=0).indices]


def _padded(moving: Pyramid, voxel_mm: float, voxels: Grid, reach: np.ndarray) -> Tensor:
    """The moving image on `voxels`, and `reach` voxels beyond them on each side."""
    wider = lattice.window(voxels, -reach, voxels.shape + 2 * reach)
    points = lattice.transformed(lattice.world_points(wider), lattice.world_to_unit(moving.grid))
    return lattice.sampled(moving.contrast[voxel_mm][None], points)[0]


def _mismatches(fixed: Tensor, padded: Tensor, within: BodyLattices) -> Tensor:
    """Three axes of shifts, then three of nodes; in `COST_UNIT`."""
    for axis, size in enumerate(fixed.shape):
        padded = padded.unfold(axis, size, 1)
    costs = torch.empty(*padded.shape[:3], *within.nodes.shape, dtype=torch.int16)
    difference = torch.empty(padded.shape[2:])
    for shift in itertools.product(*map(range, padded.shape[:2])):
        torch.sub(padded[shift], fixed, out=difference)
        costs[shift] = within.at_nodes(difference.abs_().clamp_(max=1)).mul_(COST_UNIT).round_()
    return costs


def _add_advice(total: Tensor, costs: Tensor, axis: int, jump_cost: int) -> None:
    """For each node and shift, add the cost of the best paths that reach it from both ends of an axis."""
    # A plane across the last axis is scattered through memory, so that axis is worked on in a copy.
    is_last = axis == costs.ndim - 1
    costs = costs.movedim(axis, 0).contiguous() if is_last else costs.movedim(axis, 0)
    advice = torch.zeros_like(costs) if is_last else total.movedim(axis, 0)
    path, stepped = costs.new_empty(2, *costs.shape[1:])
    sides = [
        (path.narrow(along, start, count - 1), stepped.narrow(along, 1 - start, count - 1))
        for along, count in enumerate(path.shape[:3])
        for start in (0, 1)
    ]
    for order in (range(len(costs)), range(len(costs))[::-1]):
        path.zero_()
        for node, following in itertools.pairwise(order):
            path += costs[node]
            path -= path.flatten(0, 2).amin(dim=0)
            for pair in (sides[:2], sides[2:4], sides[4:]):
                torch.add(path, round(COST_UNIT * STEP_COST), out=stepped)
                for part, beside in pair:
                    part.clamp_(max=beside)
            advice[following].add_(path.clamp_(max=jump_cost))
    if is_last:
        total += advice.movedim(0, axis)


class _Match:
    """The mismatch of two images at one level, given the nodes' shifts along the fixed grid's axes."""

    def __init__(self, fixed: Pyramid, moving: Pyramid, voxel_mm: float, within: BodyLattices) -> None:
        self._within, self._damping = within, DAMPING / voxel_mm**2
        self._fixed, self._moving = within.cropped(fixed.contrast[voxel_mm]), moving.contrast[voxel_mm]
        to_unit = lattice.world_to_unit(moving.grid)
        self._unmoved = lattice.transformed(lattice.world_points(within.nodes), to_unit)
        self._shift_to_unit = to_unit[:3, :3] @ _directions(fixed.grid)
        self._edges = torch.tensor([1 + 1 / max(size - 1, 1) for size in reversed(moving.grid.shape)])
        self._slopes, self._product = torch.zeros(3, *self._fixed.shape), torch.empty(3, *self._fixed.shape)

    def linearised(self, shift: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient and curvature at each node. A node that points out of the moving image has neither."""
        within, slopes, product = self._within, self._slopes, self._product
        points = lattice.transformed(shift, self._shift_to_unit).add_(self._unmoved)
        in_view = (self._edges.view(3, 1, 1, 1) - points.abs()).amin(dim=0).ge_(0)
        warped = lattice.sampled(self._moving[None], within.at_voxels(points))[0]
        residual = warped - self._fixed
        _find_slopes(warped.lerp_(self._fixed, 0.25), within.voxels, slopes)
        # Both factors of each product take the root of the voxel's weight.
        root = torch.addcmul(torch.ones(()), residual, residual, value=OUTLIER_CONTRAST**-2).rsqrt_()
        slopes *= root
        curvature = torch.empty(3, 3, *within.nodes.shape)
        for axis in range(3):
            row = within.at_nodes(torch.mul(slopes[axis], slopes[axis:], out=product[axis:])).mul_(in_view)
            row[0] += self._damping
            curvature[axis, axis:] = curvature[axis:, axis] = row
        return within.at_nodes(torch.mul(slopes, residual.mul_(root), out=product)).mul_(in_view), curvature


def _find_slopes(values: Tensor, grid: Grid, slopes: Tensor) -> None:
    """Per millimetre along each axis, as `torch.gradient` gives them. Across a single slice none is set."""
    for axis in np.flatnonzero(np.array(grid.shape) > 1).tolist():
        along, slope = values.movedim(axis, 0), slopes[axis].movedim(axis, 0)
        torch.sub(along[2:], along[:-2], out=slope[1:-1])
        slope[0], slope[-1] = 2 * (along[1] - along[0]), 2 * (along[-1] - along[-2])
        slope *= 0.5 / grid.spacing[axis]
