"""Smooth random fields."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.nn import functional


def resized(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    source = torch.from_numpy(np.ascontiguousarray(array, np.float32))[None, None]
    return functional.interpolate(source, size=tuple(shape), mode="trilinear")[0, 0].numpy()


def smooth_noise(rng: np.random.Generator, shape: Sequence[int], wavelength: ArrayLike) -> np.ndarray:
    """A field of about unit variance that changes over `wavelength` voxels."""
    knots = np.ceil(np.divide(shape, wavelength)).astype(int) + 1
    return resized(1.8 * rng.standard_normal(knots, np.float32), shape)


def slice_noise(rng: np.random.Generator, shape: Sequence[int], wavelength: ArrayLike) -> np.ndarray:
    """Like `smooth_noise` within each slice along the first axis, and unrelated between slices."""
    rows, columns = shape[0] * shape[1], shape[2]
    knots = np.ceil(np.divide((rows, columns), wavelength)).astype(int) + 1
    values = 1.2 * rng.standard_normal(knots, np.float32)
    return cv2.resize(values, (columns, rows), interpolation=cv2.INTER_CUBIC).reshape(shape)
