"""The half-widths of 90% intervals.

Each has a part for the rounding of a surface to voxels, and one for a model's error where a model made the
label. The constants are ours; `benchmarks/measures.py` counts how often they cover simulated truths.
"""

import math
from collections.abc import Sequence

import numpy as np

from pleura.analysis.quantities import STORED, TRACED, Derivation, Quantity
from pleura.imaging.volume import Grid

# An organ's area, in units of its volume to the power 2/3.
_AREA = 7.0
# How far a whole surface may be off, in voxels: in one phase, and from one phase to another.
_SURFACE_VOXELS = 0.1
_CHANGE_VOXELS = 0.04
# How far a patch of surface or an organ's centre may be off, in voxels.
_PATCH_VOXELS = 0.5
# A model's error in volume, for each unit by which the expected Dice falls short of 1.
_ERROR_PER_DICE = 1.3
_USUAL_CONFIDENCE = 0.92
# Shares of a motion. A stored prediction may have been segmented on its own, which is far noisier.
_TRACED_SHARE, _CARRIED_SHARE, _STORED_SHARE = 0.02, 0.07, 0.17
# Of the tidal volume: where the diaphragm ends and the wall begins is itself uncertain.
_SPLIT_SHARE = 0.05
_CURVATURE_SHARE = 0.1
# Of a duration: real breaths vary, and their ends fall between phases.
DURATION_SHARE = 0.1


def volume_ml(value_ml: float, grid: Grid, derivation: Derivation) -> float:
    confidence = _USUAL_CONFIDENCE if derivation.confidence is None else derivation.confidence
    model = 0 if derivation.method == TRACED else _ERROR_PER_DICE * (1 - min(confidence, _USUAL_CONFIDENCE))
    return math.hypot(_shell_ml(value_ml, grid) * _SURFACE_VOXELS, model * value_ml)


def tidal_ml(ends: Sequence[Quantity], grid: Grid) -> float:
    """Of the difference of a lung's two volumes, whose errors are mostly shared."""
    expired, inspired = ends
    return math.hypot(
        _shell_ml(expired.value, grid) * _CHANGE_VOXELS, _share(ends) * (inspired.value - expired.value)
    )


def tidal_part_ml(tidal: Quantity, part_ml: float) -> float:
    return math.hypot(tidal.margin, _SPLIT_SHARE * max(abs(tidal.value), abs(part_ml)))


def motion_mm(value_mm: float, ends: Sequence[Quantity], grid: Grid) -> float:
    return math.hypot(
        _PATCH_VOXELS * max(_voxel_mm(grid), grid.canonical().spacing[2]), _share(ends) * value_mm
    )


def curvature_per_m(value: float, span_mm: float, ends: Sequence[Quantity], grid: Grid) -> float:
    """An arc of that span whose middle is off by a patch's error, and a share for its not being an arc."""
    return math.hypot(8000 * motion_mm(0, ends, grid) / span_mm**2, _CURVATURE_SHARE * value)


def ratio(above: Quantity, below: Quantity) -> float:
    """The further limit of Fieller's interval. It is infinite if the divisor may be zero."""
    room = below.value**2 - below.margin**2
    if room <= 0:
        return math.inf
    spread = np.sqrt(above.value**2 * below.margin**2 + above.margin**2 * room)
    return float(abs(above.value * below.value / room - above.value / below.value) + spread / room)


def _share(ends: Sequence[Quantity]) -> float:
    methods = {derivation.method for end in ends for derivation in end.derivations}
    return _STORED_SHARE if STORED in methods else _TRACED_SHARE if methods <= {TRACED} else _CARRIED_SHARE


def _voxel_mm(grid: Grid) -> float:
    return 10 * grid.voxel_ml ** (1 / 3)


def _shell_ml(volume_ml: float, grid: Grid) -> float:
    """A layer of one voxel over the whole organ."""
    return _AREA * volume_ml ** (2 / 3) * _voxel_mm(grid) / 10
