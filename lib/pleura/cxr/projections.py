"""Radiograph-like pictures made from a CT, by summing its attenuation along parallel rays."""

from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage

from pleura.imaging.formats import read_volume

VOXEL_MM = 3.0
# Less lung than this is the lung bases of an abdominal scan.
MIN_LUNG_HEIGHT_MM = 140
_AIR_HU, _BONE_HU = -500, 150


class CtScan:
    """Hounsfield units in cubic voxels, on axes that run right, anterior and superior."""

    def __init__(self, path: Path) -> None:
        volume = read_volume(path).canonical()
        zoom = volume.grid.spacing / VOXEL_MM
        self.units = ndimage.zoom(volume.array.astype(np.float32).clip(-1000, 1500), zoom, order=1)
        tissue = ndimage.binary_opening(self.units > _AIR_HU)
        body = np.dstack([ndimage.binary_fill_holes(axial) for axial in tissue.transpose(2, 0, 1)])
        cavities = ndimage.label(body & ~tissue)[0]
        sizes = np.bincount(cavities.ravel(), minlength=2)[1:]
        # One cavity for each lung, or one for both where the airways join them.
        self._lungs = np.isin(cavities, 1 + np.flatnonzero(sizes > sizes.max() / 3))

    @property
    def shows_chest(self) -> bool:
        return bool(self._lungs.any(axis=(0, 1)).sum() * VOXEL_MM >= MIN_LUNG_HEIGHT_MM)

    def projection(self, degrees: float, side: int, random: np.random.Generator) -> np.ndarray:
        """A square of bytes, seen from the front at 0 degrees and from the side at 90.

        A chest is framed around its lungs. The weight of bone and the density of the lungs are random.
        """
        bone = random.uniform(0, 3) * (self.units - _BONE_HU).clip(0)
        density = self.units + 1000 + bone + self._lungs * np.float32(random.uniform(-100, 250))
        picture = _summed(density, degrees)
        if self.shows_chest:
            rows, columns = np.nonzero(_summed(self._lungs.astype(np.float32), degrees) > 3)
            low, high = np.array([[rows.min(), columns.min()], [rows.max(), columns.max()]])
            before, after = (random.uniform(0.08, 0.35, (2, 2)) * (high - low)).astype(int)
            picture = picture[tuple(map(slice, (low - before).clip(0), high + after))]
        return _square(picture, side)

    def section(self, side: int, random: np.random.Generator) -> np.ndarray:
        """A random axial slice, in a random window."""
        axial = self.units[::-1, ::-1, random.integers(self.units.shape[2])].T
        return _square(axial.clip(random.uniform(-1000, -100), random.uniform(200, 1200)), side)


def _summed(density: np.ndarray, degrees: float) -> np.ndarray:
    across, deep, _ = density.shape
    turn = cv2.getRotationMatrix2D((deep / 2, across / 2), degrees, 1)
    return np.stack(
        [cv2.warpAffine(axial, turn, (deep, across)).sum(axis=1) for axial in density.transpose(2, 0, 1)]
    )[::-1, ::-1]


def _square(picture: np.ndarray, side: int) -> np.ndarray:
    small = cv2.resize(np.ascontiguousarray(picture), (side, side), interpolation=cv2.INTER_AREA)
    return cv2.equalizeHist((255 * (small - small.min()) / max(np.ptp(small), 1)).astype(np.uint8))
