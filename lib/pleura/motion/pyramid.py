"""What registration compares: an image's local contrast at a few resolutions."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from pleura.imaging.volume import Volume
from pleura.motion import lattice

# Of the image's range: detail much fainter than this is taken for noise.
NOISE_FLOOR = 0.02
# Contrast alone cannot tell a dark lung from a smooth liver, so some plain brightness is kept.
BRIGHTNESS_WEIGHT = 2.0
BRIGHTEST = 2.0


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
            self.contrast[voxel_mm] = detail(values, window_mm / grid.spacing) + BRIGHTNESS_WEIGHT * values


def detail(values: Tensor, window: np.ndarray) -> Tensor:
    """Each value less its local mean, over the local spread. `window` is a Gaussian's sigma in voxels."""
    residual = values - lattice.smoothed(values, window)
    return residual / (lattice.smoothed(residual.square(), window) + NOISE_FLOOR**2).sqrt()


def _scaled(array: np.ndarray) -> Tensor:
    values = torch.from_numpy(array.astype(np.float32)).nan_to_num_(0, 0, 0)
    low, high = np.percentile(values[:, ::2, ::2].numpy(), [1, 99])
    return values.sub_(low).div_((high - low) or 1).clamp_(0, BRIGHTEST)
