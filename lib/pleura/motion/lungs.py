"""A lung's shape and its volume in another phase.

A side wall moves by a part of a sagittal slice, which shows as a far larger motion of its outline within the
slices. To draw that, a slice must know how far away the next one's outline is. But such deep distances wear
a mask down wherever it ends between two slices, so the volume is not taken from the mask that they give.
"""

from __future__ import annotations

import torch

from pleura.imaging.volume import Grid
from pleura.motion import tissue
from pleura.motion.displacement import Displacement
from pleura.motion.registration import THICK_SLICE
from pleura.motion.surface import Surface


def emptied_lung(
    traced: Surface, pulled: Surface, onward: Displacement, ratios: torch.Tensor
) -> tuple[Surface, float]:
    """Its shape and millilitres, pushed `onward` from the seed. `ratios` are that motion's volume ratios."""
    lung = pulled.redrawn_from(traced, onward)
    volume_ml = _volume_ml(lung, tissue.emptied_ml(traced, ratios, onward))
    if (axis := _thick_axis(traced.grid)) is not None:
        lung = pulled.redrawn_from(traced.deep, tissue.with_widening(onward, traced, axis))
    return lung, volume_ml


def filled_lung(traced: Surface, pulled: Surface, motion: Displacement) -> tuple[Surface, float]:
    """Its shape and millilitres, in the phase that `motion` starts from."""
    lung = traced.carried(motion) or pulled
    volume_ml = _volume_ml(lung, tissue.filled_ml(traced, lung, motion))
    if (axis := _thick_axis(traced.grid)) is not None:
        lung = traced.deep.carried(tissue.with_widening(motion, pulled, axis)) or lung
    return lung, volume_ml


def _volume_ml(lung: Surface, by_field_ml: float) -> float:
    """The count of voxels and the field's own measure err in different ways."""
    return (lung.volume_ml + by_field_ml) / 2


def _thick_axis(grid: Grid) -> int | None:
    """The axis across the slices, if they are thick. Axial ones have none: the wall moves within them."""
    axis = int(grid.spacing.argmax())
    is_thick = grid.shape[axis] > 1 and grid.spacing[axis] > THICK_SLICE * grid.spacing.min()
    return axis if is_thick and axis < 2 else None
