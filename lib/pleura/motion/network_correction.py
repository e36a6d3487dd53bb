"""Correcting a carried mask by ABCNet's output.

The network knows nothing of the annotator's intentions, but it errs alike in every phase. So it is also
run on the seed, and only the change in its output counts: where it finds more of the organ than the moved
seed explains, the outline moves out, and where it finds less, in. Nothing moves around a deliberate edit.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch

from pleura.imaging.boxes import Box
from pleura.imaging.overlap import dice
from pleura.motion import lattice
from pleura.motion.displacement import Displacement
from pleura.motion.surface import MAX_DEPTH_MM, Surface, reframed
from pleura.segmentation.delineation import Outline

MM_PER_LOGIT = 0.15
SUREST_LOGIT = 10.0
SMOOTHING_MM = 1.5
# An edit is a disagreement that fills this share of its surroundings, as a thin shell does not.
EDIT_SHARE = 0.6
EDIT_SMOOTHING_MM = 2.5


@dataclass(frozen=True, eq=False)
class SeedOutput:
    """The network's output for one organ of a seed. `maps` holds its logits, then 1 in and around edits."""

    dice: float
    traced: Surface
    maps: torch.Tensor

    @classmethod
    def of(cls, outline: Outline | None, traced: Surface) -> SeedOutput:
        logits, inside = _logits(outline, traced.box), traced.depth > 0
        reach = EDIT_SMOOTHING_MM / traced.grid.spacing
        edits = lattice.smoothed(torch.from_numpy((logits > 0) != inside).float(), reach) > EDIT_SHARE
        around = (10 * lattice.smoothed(edits.float(), reach)).clamp(max=1)
        return cls(agreement(outline, traced), traced, torch.stack([torch.from_numpy(logits), around]))


def agreement(outline: Outline | None, surface: Surface) -> float:
    return dice(outline.mask(surface.grid.shape), surface.mask()) if outline else 0.0


def corrected(
    surface: Surface, outline: Outline, outputs: Iterable[tuple[SeedOutput, Displacement, float]]
) -> Surface:
    """`outputs` holds each seed that the surface came from, with the motion to it and its share."""
    change, gain = torch.from_numpy(_logits(outline, surface.box)), torch.tensor(MM_PER_LOGIT)
    for output, motion, share in outputs:
        logits, edits = lattice.sampled(
            output.maps, motion.unit_points(surface.box.slices, output.traced.window)
        )
        change -= share * logits
        gain = gain * (1 - edits) * output.dice
    shift = gain * lattice.smoothed(change, SMOOTHING_MM / surface.grid.spacing)
    return replace(surface, depth=(surface.depth + shift.numpy()).clip(-MAX_DEPTH_MM, MAX_DEPTH_MM))


def _logits(outline: Outline | None, box: Box) -> np.ndarray:
    if outline is None:
        return np.full(box.size.astype(int), -SUREST_LOGIT, np.float32)
    region = Box(*np.array([(part.start, part.stop) for part in outline.region], float).T)
    logits = reframed(outline.logits.astype(np.float32), region, box, -SUREST_LOGIT)
    return logits.clip(-SUREST_LOGIT, SUREST_LOGIT)
