"""Intensity standardisation (Nyul and Udupa 1999): three histogram landmarks mapped to a standard scale."""

from collections.abc import Iterable

import numpy as np
import torch
from torch.nn import functional

from pleura.errors import PleuraError

SCALE = (1.0, 4095.0)
# The authors' lower percentile is 0; ours is not moved by one stray negative voxel.
PERCENTILES = (0.2, 99.8)
SAMPLED_VOXELS = 200_000


def landmarks(array: np.ndarray) -> tuple[float, float, float]:
    """The low percentile, the median of the foreground, and the high percentile."""
    step = max(1, int((array.size / SAMPLED_VOXELS) ** 0.5))
    values = array[:, ::step, ::step].astype(np.float64).ravel()
    values = values[np.isfinite(values)]
    low, high = np.percentile(values, PERCENTILES) if values.size else (0.0, 0.0)
    if high <= low:
        raise PleuraError("The image is blank: nearly all its voxels have the same value.")
    values = values.clip(low, high)
    median = np.median(values[values > values.mean()])
    return float(low), float(min(median, low + 0.99 * (high - low))), float(high)


def learn_standard_median(arrays: Iterable[np.ndarray]) -> float:
    """Where the median falls, on average, once each image's two percentiles are mapped to the scale."""
    return float(
        np.mean([np.interp(median, (low, high), SCALE) for low, median, high in map(landmarks, arrays)])
    )


def standardise(array: np.ndarray, standard_median: float) -> np.ndarray:
    low, median, high = landmarks(array)
    values = torch.from_numpy(array.astype(np.float32)).nan_to_num_(low, high, low).sub_(median)
    below, above = (
        (standard_median - SCALE[0]) / (median - low),
        (SCALE[1] - standard_median) / (high - median),
    )
    return (
        functional.leaky_relu_(values, below / above).mul_(above).add_(standard_median).clamp_(*SCALE).numpy()
    )
