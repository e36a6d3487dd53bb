"""Coarser copies of a grid, and linear maps between them.

A lattice spans its grid from the first voxel's centre to the last one's. Smoothing, shrinking and enlarging
are all separable, so each is one small matrix an axis.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import grid_sample

from pleura.imaging.volume import Grid
from pleura.segmentation.separable import along_axes

MATRICES_KEPT = 128
# Few enough to stay in the processor's cache.
POINTS_AT_ONCE = 200_000


def coarsened(grid: Grid, spacing_mm: float) -> Grid:
    """The lattice of about this spacing; an axis that is already coarser stays as it is."""
    steps = np.array(grid.shape) - 1
    fewer = np.round(steps * grid.spacing / spacing_mm).clip(1, None).clip(None, steps)
    stretch = np.maximum(steps, 1) / np.maximum(fewer, 1)
    return Grid(tuple(int(size) + 1 for size in fewer), grid.affine @ np.diag([*stretch, 1]))


def window(grid: Grid, start: ArrayLike, shape: Iterable[float]) -> Grid:
    """The voxels of `grid` from index `start` on. They may reach beyond it."""
    affine = grid.affine.astype(float)
    affine[:3, 3] = grid.to_world(start)
    return Grid(tuple(int(size) for size in shape), affine)


@lru_cache(MATRICES_KEPT)
def interpolation(source_size: int, target_size: int) -> Tensor:
    """The matrix, target by source, of linear interpolation along an axis."""
    return (1 - _offsets(source_size, target_size).abs()).clamp(min=0)


def averaging(source_size: int, target_size: int) -> Tensor:
    """The transpose of interpolating back, scaled to give a weighted mean away from the edges."""
    spread = interpolation(target_size, source_size)
    return spread.T / spread.sum(dim=0).max()


@lru_cache(MATRICES_KEPT)
def smoothing(source_size: int, target_size: int, sigma: float) -> Tensor:
    """The matrix, target by source, of Gaussian smoothing; `sigma` is in source voxels, and may be 0."""
    offsets = _offsets(source_size, source_size)
    # Cut off, because the tails would be denormal numbers, which are slow.
    weights = torch.exp(-0.5 * (offsets / max(sigma, 1e-3)).square()) * (offsets.abs() <= 4 * sigma)
    return interpolation(source_size, target_size) @ (weights / weights.sum(1, keepdim=True))


def resized(values: Tensor, shape: Sequence[int]) -> Tensor:
    return along_axes(values, [interpolation(*sizes) for sizes in zip(values.shape[-3:], shape, strict=True)])


def smoothed(values: Tensor, sigmas: np.ndarray, shape: Sequence[int] | None = None) -> Tensor:
    source = values.shape[-3:]
    return along_axes(
        values, [smoothing(*axis) for axis in zip(source, shape or source, map(float, sigmas), strict=True)]
    )


def world_points(grid: Grid) -> Tensor:
    """RAS millimetres of every voxel, of shape (3, *grid.shape)."""
    return placed_points(grid.shape, grid.affine)


def placed_points(shape: Sequence[int], affine: np.ndarray) -> Tensor:
    """Where an affine takes every index of an array, of shape (3, *shape)."""
    steps = torch.tensor(affine[:3], dtype=torch.float32).T[..., None, None, None]
    first, second, third = (torch.arange(float(size)) for size in shape)
    return (steps[3] + steps[0] * first[:, None, None] + steps[1] * second[:, None]) + steps[2] * third


def transformed(points: Tensor, affine: np.ndarray) -> Tensor:
    """Points of shape (3, ...) under a 4x4 affine, or vectors under a 3x3 matrix."""
    matrix = torch.tensor(affine[:3], dtype=points.dtype)
    columns = matrix.T.reshape(-1, 3, *[1] * (points.ndim - 1))
    moved = torch.addcmul(columns[3:].sum(dim=0), columns[0], points[0])
    return moved.addcmul_(columns[1], points[1]).addcmul_(columns[2], points[2])


def world_to_unit(grid: Grid) -> np.ndarray:
    """From RAS millimetres to the coordinates of `sampled`: -1 to 1 across the grid, last axis first."""
    steps = np.array(grid.shape) - 1
    to_unit = np.diag([*(2 / np.maximum(steps, 1)), 1.0])
    to_unit[:3, 3] = -np.sign(steps)
    return (to_unit @ np.linalg.inv(grid.affine))[[2, 1, 0, 3]]


def sampled(values: Tensor, unit_points: Tensor) -> Tensor:
    """Channels of shape (C, I, J, K) at points of shape (3, A, B, C). Their edges extend outwards."""
    # Only torch's 2D sampling is vectorised. So the slices are laid end to end as one picture, whose second
    # channel is the next slice, and the two channels are blended.
    _, slices, rows, columns = values.shape
    lowers = max(slices - 1, 1)
    pictures = [
        channel.as_strided((1, 2, lowers * rows, columns), (0, (slices > 1) * rows * columns, columns, 1))
        for channel in values.contiguous()
    ]
    row_step = 2 / max(lowers * rows - 1, 1)
    result = values.new_empty(len(values), *unit_points.shape[1:])
    count = max(torch.get_num_threads(), POINTS_AT_ONCE // unit_points[0, 0].numel())
    for points, part in zip(unit_points.split(count, dim=1), result.split(count, dim=1), strict=True):
        points = points.clamp(-1, 1)
        depth = points[2].add_(1).mul_((slices - 1) / 2)
        lower = depth.floor().clamp_(max=lowers - 1)
        depth -= lower
        points[1].add_(1).mul_(row_step * (rows - 1) / 2).sub_(1).add_(lower, alpha=row_step * rows)
        for picture, channel in zip(pictures, part, strict=True):
            pairs = grid_sample(
                picture.expand(len(depth), -1, -1, -1),
                points[:2].movedim(0, -1),
                padding_mode="border",
                align_corners=True,
            )
            torch.lerp(pairs[:, 0], pairs[:, 1], depth, out=channel)
    return result


def scattered(values: Tensor, unit_points: Tensor, shape: Sequence[int]) -> Tensor:
    """The transpose of `sampled`: each value is shared among the voxels around its point, if any."""
    sample = partial(grid_sample, grid=unit_points.movedim(0, -1)[None], align_corners=True)
    return torch.autograd.functional.vjp(sample, torch.zeros(1, 1, *shape), values[None, None])[1][0, 0]


def _offsets(source_size: int, target_size: int) -> Tensor:
    return torch.linspace(0, source_size - 1, target_size)[:, None] - torch.arange(source_size)
