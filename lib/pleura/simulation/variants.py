"""Livers and spleens of other shapes than the few label maps have.

A network that has seen only those shapes learns them by heart, and then outlines whatever lies where the
organ usually does.
"""

import numpy as np
from scipy import ndimage

from pleura.imaging.boxes import Box
from pleura.simulation.canvas import Canvas
from pleura.simulation.tissues import GUT, Tissue, among

GROWTH_CHANCE = 0.3
CUT_CHANCE = 0.55
# The greatest share of the organ that is cut away, and where: the mean and the spread of the direction.
_CUTS = {
    Tissue.LIVER: (0.25, (0, 0.3, -0.8), (0.7, 0.7, 0.3)),
    Tissue.SPLEEN: (0.55, (0.3, -0.3, -0.1), (0.4, 0.9, 0.5)),
}
# Of the space that a cut frees. What is left empty is later filled with fat and loops of bowel.
_FILLINGS = (Tissue.AIR, Tissue.INNER_FAT, Tissue.COLON)


def reshape_liver_and_spleen(canvas: Canvas, cavity: np.ndarray) -> None:
    """Each may grow a lobe, and may give up a part to its neighbours. The gaps must not be filled yet."""
    for organ in _CUTS:
        box = Box.around(canvas.mask(organ))
        assert box is not None
        region = box.enlarged(45 / canvas.voxel_mm).slices
        if canvas.rng.random() < GROWTH_CHANCE:
            _grow(canvas, organ, region, cavity[region])
        if canvas.rng.random() < CUT_CHANCE:
            _cut(canvas, organ, region, cavity[region])


def _grow(canvas: Canvas, organ: Tissue, region: tuple[slice, ...], cavity: np.ndarray) -> None:
    tissues = canvas.tissues[region]
    distance_mm = ndimage.distance_transform_edt(tissues != organ) * canvas.voxel_mm
    lobe = distance_mm < canvas.rng.uniform(10, 24) * canvas.noise(70, tissues.shape).clip(max=1.8)
    lobe &= cavity & among(tissues, organ, Tissue.AIR, *GUT) & (canvas.z[:, :, region[2]] < -25)
    parts, _ = ndimage.label(_rounded(canvas, lobe | (tissues == organ)) & lobe | (tissues == organ))
    tissues[(parts > 0) & np.isin(parts, np.unique(parts[tissues == organ]))] = organ


def _cut(canvas: Canvas, organ: Tissue, region: tuple[slice, ...], cavity: np.ndarray) -> None:
    rng, tissues = canvas.rng, canvas.tissues[region]
    inside, (greatest_share, usual_direction, deviation) = tissues == organ, _CUTS[organ]
    towards = rng.normal(usual_direction, deviation)
    axes = (canvas.x[region[0]], canvas.y[:, region[1]], canvas.z[:, :, region[2]])
    height_mm = sum(map(np.multiply, axes, towards / np.linalg.norm(towards)))
    height_mm = height_mm + rng.uniform(2, 9) * canvas.noise(55, tissues.shape)
    kept = inside & (height_mm < np.quantile(height_mm[inside], 1 - rng.uniform(0.2, 1) * greatest_share))
    parts, _ = ndimage.label(kept)
    freed = inside & cavity & (parts != np.bincount(parts[kept]).argmax())
    tissues[freed] = Tissue.AIR
    tissues[_rounded(canvas, freed) & freed] = _FILLINGS[rng.integers(len(_FILLINGS))]


def _rounded(canvas: Canvas, mask: np.ndarray) -> np.ndarray:
    return ndimage.uniform_filter(mask.astype(np.float32), round(12 / canvas.voxel_mm) | 1) > 0.6
