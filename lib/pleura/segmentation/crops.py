"""What ABCNet sees: an organ's box with a margin, on a fixed grid, and one channel of guidance."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from pleura.imaging.boxes import Box
from pleura.imaging.volume import Grid, Volume
from pleura.segmentation.resampling import in_view, resample
from pleura.segmentation.standardisation import SCALE

CROP_SHAPE = (48, 64, 64)
# A carried mask brings its own detail, and is revised as well from 3/8 of the cells.
CARRIED_CROP_SHAPE = (32, 48, 48)
MARGIN_FRACTION = 0.1
MARGIN_MM = 8.0
SMALLEST_CROP_MM = 70.0
OUT_OF_VIEW = -2.0
GAMMA = 0.6
CLICK_SIGMA = 2.0
CLICK_STRENGTH = 3.0


@dataclass(frozen=True)
class Crop:
    """A box on a scan's grid, divided into `shape` cells."""

    box: Box
    shape: tuple[int, ...] = CROP_SHAPE

    @classmethod
    def around(cls, tight: Box, grid: Grid, shape: tuple[int, ...] = CROP_SHAPE) -> "Crop":
        margin = MARGIN_FRACTION * tight.size + MARGIN_MM / grid.spacing
        margin = np.maximum(margin, (SMALLEST_CROP_MM / grid.spacing - tight.size) / 2)
        return cls(tight.enlarged(margin), shape)

    @property
    def step(self) -> np.ndarray:
        return self.box.size / self.shape

    def to_scan(self, box: Box) -> Box:
        return Box(self.box.lower + box.lower * self.step, self.box.lower + box.upper * self.step)

    def from_scan(self, box: Box) -> Box:
        return Box((box.lower - self.box.lower) / self.step, (box.upper - self.box.lower) / self.step)

    def of(self, array: np.ndarray) -> torch.Tensor:
        return resample(array, self.box, self.shape)

    def in_view(self, grid: Grid) -> torch.Tensor:
        return in_view(grid.shape, self.box, self.shape)

    def intensities(self, scan: Volume, gamma: float = GAMMA) -> torch.Tensor:
        """From -1 to 2, with the dark end stretched: lung, air and muscle all lie there."""
        values = 3 * (self.of(scan.array) / SCALE[1]) ** gamma - 1
        return values.masked_fill_(~self.in_view(scan.grid), OUT_OF_VIEW)

    def marks(self, voxels: np.ndarray) -> np.ndarray:
        """The cells that hold a scan's marked voxels, however few."""
        cells = np.floor((np.argwhere(voxels) + 0.5 - self.box.lower) / self.step).astype(int)
        marked = np.zeros(self.shape, bool)
        marked[tuple(cells[((cells >= 0) & (cells < self.shape)).all(axis=1)].T)] = True
        return marked

    def back_on_scan(self, values: np.ndarray, grid: Grid) -> tuple[tuple[slice, ...], np.ndarray]:
        """The scan's voxels that the crop touches, and `values` interpolated at them."""
        region = self.box.clipped(grid.shape).slices
        return region, self.on_region(values, region)

    def on_region(self, values: np.ndarray, region: tuple[slice, ...]) -> np.ndarray:
        """`values`, one for each cell, interpolated at the voxels of a region of the scan."""
        covered = Box(*np.array([(part.start, part.stop) for part in region], float).T)
        return resample(
            values, self.from_scan(covered), covered.size.astype(int).tolist(), smooth=False
        ).numpy()


def guidance(
    mask: torch.Tensor, inside: np.ndarray | None = None, outside: np.ndarray | None = None
) -> torch.Tensor:
    """+1 in a mask and -1 around it, plus a bump at each click. No guidance is all zero."""
    channel = 2 * mask - 1
    for marks, sign in ((inside, 1), (outside, -1)):
        if marks is not None and marks.any():
            bumps = ndimage.gaussian_filter(
                marks.astype(np.float32), CLICK_SIGMA, mode="constant", truncate=3
            )
            channel += (
                sign
                * CLICK_STRENGTH
                * torch.from_numpy(bumps * (2 * np.pi) ** 1.5 * CLICK_SIGMA**3).clamp(max=1)
            )
    return channel
