"""Resampling a box onto a grid of its own, one axis at a time."""

from collections.abc import Sequence

import numpy as np
import torch

from pleura.imaging.boxes import Box
from pleura.segmentation.separable import along_axes


def centres(box: Box, shape: Sequence[int]) -> list[np.ndarray]:
    """Along each axis, the source indices of the cells' centres when `box` is divided into `shape`."""
    return [
        lower + (np.arange(count) + 0.5) * size / count - 0.5
        for lower, size, count in zip(box.lower, box.size, shape, strict=True)
    ]


def resample(array: np.ndarray, box: Box, shape: Sequence[int], *, smooth: bool = True) -> torch.Tensor:
    """Linear interpolation, which with `smooth` also averages when it shrinks. Edges are repeated."""
    windows, matrices = [], []
    for positions, size, length in zip(centres(box, shape), box.size, array.shape, strict=True):
        reach = max(1.0, 0.75 * size / len(positions)) if smooth else 1.0
        positions = positions.clip(0, length - 1)
        sources = np.arange(max(0, int(positions[0] - reach)), min(length, int(positions[-1] + reach) + 1))
        weights = np.maximum(1 - np.abs(positions[:, None] - sources) / reach, 0)
        windows.append(slice(sources[0], sources[-1] + 1))
        matrices.append(torch.from_numpy(weights / weights.sum(axis=1, keepdims=True)).float())
    return along_axes(torch.from_numpy(np.ascontiguousarray(array[tuple(windows)], np.float32)), matrices)


def resample_nearest(array: np.ndarray, box: Box, shape: Sequence[int]) -> np.ndarray:
    for axis, positions in enumerate(centres(box, shape)):
        array = array.take(np.rint(positions).astype(int), axis, mode="clip")
    return array


def in_view(source_shape: Sequence[int], box: Box, shape: Sequence[int]) -> torch.Tensor:
    """Which cells of the box lie within the source."""
    x, y, z = (
        torch.from_numpy((positions >= -0.5) & (positions <= length - 0.5))
        for positions, length in zip(centres(box, shape), source_shape, strict=True)
    )
    return x[:, None, None] & y[:, None] & z
