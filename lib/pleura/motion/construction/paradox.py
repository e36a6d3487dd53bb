"""Finding the locations over a paralysed hemidiaphragm, which rises while the child breathes in.

Each location's signal takes motion towards the feet for inspiration. Two other signs check that: the chest
widens on inspiration, and a breath lingers longer at its emptiest than at its fullest.
"""

from collections.abc import Sequence

import numpy as np

from pleura.motion.construction.signal import Signal

# All ours. A chest that widens by less than this says little.
_CLEAR_WIDENING_MM = 0.1
_SKEW_WEIGHT = 1.5
# The signs' sum at which a location clearly runs backwards, and the share of one side that must do so.
_BACKWARDS = -0.5
_SHARE_OF_A_SIDE = 0.4
_FORWARDS = 0.25
# Of the median location's motion: the rest lie beside the body.
_MOVING = 0.25


def paradoxical_locations(signals: Sequence[Signal]) -> list[int]:
    """Of a sagittal stack: those whose signal runs backwards, if they are on one side only."""
    spreads = np.array([signal.depth_mm.std() for signal in signals])
    moving = np.flatnonzero(spreads > _MOVING * np.median(spreads))
    if len(moving) < 4:
        return []
    signs = np.array([_sign_of_inspiration(signals[index]) for index in moving])
    for order in (slice(None), slice(None, None, -1)):
        side, other = np.array_split(signs[order], 2)
        if (side < _BACKWARDS).sum() >= max(2, _SHARE_OF_A_SIDE * len(side)) and np.median(other) > _FORWARDS:
            # The body's midline need not be the stack's.
            beyond = np.logical_and.accumulate(other < _BACKWARDS)
            return sorted(moving[order][np.r_[side < 0, beyond]].tolist())
    return []


def _sign_of_inspiration(signal: Signal) -> float:
    """From -2 to 2: positive if the signal's high end looks like inspiration."""
    depth = (signal.depth_mm - signal.depth_mm.mean()) / signal.depth_mm.std()
    widening = np.mean(depth * signal.chest_mm) / np.hypot(signal.chest_mm.std(), _CLEAR_WIDENING_MM)
    return float(widening + np.clip(_SKEW_WEIGHT * np.mean(depth**3), -1, 1))
