"""The liver, spleen and kidneys keep their volume through a breath, so a change is an error of outline."""

from collections.abc import Sequence

import numpy as np

from pleura.imaging.label import Label
from pleura.imaging.organs import KIDNEYS, Organ
from pleura.imaging.structures import Structure
from pleura.imaging.volume import Grid

SOLID_ORGANS = (Organ.LIVER, Organ.SPLEEN, *KIDNEYS)
VOLUME_CHANGES = "its volume changes within the breath"
# Ours: the share that is let pass, and the rounding of a surface to voxels, in volume to the power 2/3.
_TOLERATED_SHARE = 0.05
_ROUNDING = 0.5


def changes_volume(volumes_ml: Sequence[float], grid: Grid) -> bool:
    """Whether an organ's volumes, in phases that show it whole, differ by more than outlines usually do."""
    largest = max(volumes_ml, default=0)
    rounding_ml = _ROUNDING * largest ** (2 / 3) * grid.voxel_ml ** (1 / 3)
    return largest - min(volumes_ml, default=0) > _TOLERATED_SHARE * largest + rounding_ml


def is_cut(mask: np.ndarray) -> bool:
    """Whether it touches a face of the image."""
    return any(mask.take([0, -1], axis).any() for axis in range(3))


def whole_volume_ml(label: Label, organ: Structure) -> float | None:
    """None if the field of view cuts the organ."""
    mask = label.mask(organ)
    return None if is_cut(mask) else np.count_nonzero(mask) * label.grid.voxel_ml
