"""Delineation: ABCNet's outline of an organ in and around its box."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import cc3d
import numpy as np
import torch

from pleura.imaging.boxes import Box
from pleura.imaging.organs import Organ
from pleura.imaging.volume import Grid
from pleura.networks.abcnet import ABCNet
from pleura.networks.runtime import channels_last, device, fast_precision
from pleura.segmentation.crops import Crop

# Boxes that overlap the outline's own this well are not worth another pass.
SETTLED_OVERLAP = 0.8
RECENTRING_PASSES = 3
GROWTH = 0.35
SMALLEST_ORGAN_ML = 1.0
# A lone blob is dropped if it is smaller than this part of the largest.
SMALLEST_PART = 0.25
# Ours: logits are overconfident on scans unlike the training set.
TEMPERATURE = 2.0
USUAL_OVERLAP = 0.7
DICE_PER_OVERLAP = 0.1


@dataclass(frozen=True)
class Outline:
    """An organ's logits over a region of a scan, and the Dice that they expect.

    After the edge stage, `draft` is ABCNet's own outline, on the same region.
    """

    region: tuple[slice, ...]
    logits: np.ndarray
    confidence: float
    draft: Outline | None = None

    def mask(self, shape: tuple[int, ...]) -> np.ndarray:
        mask = np.zeros(shape, bool)
        mask[self.region] = self.logits > 0
        return mask

    @property
    def box(self) -> Box:
        """The mask's tight box on the scan. An outline is never empty."""
        inner, corner = Box.around(self.logits > 0), np.array([part.start for part in self.region])
        assert inner is not None
        return Box(inner.lower + corner, inner.upper + corner)

    def confidence_given(self, recognised: Box) -> float:
        """Lower where DL-R and ABCNet disagree on where the organ is, and higher where they agree."""
        overlap = recognised.overlap(self.box)
        return float(np.clip(self.confidence + DICE_PER_OVERLAP * (overlap - USUAL_OVERLAP), 0, 1))


@torch.inference_mode()
def run_abcnet(
    network: ABCNet, intensities: torch.Tensor, organ: Organ, guide: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The logits and the context of one crop."""
    crop = torch.stack([intensities, torch.zeros_like(intensities) if guide is None else guide])
    with fast_precision():
        logits, context = network(channels_last(crop[None]), torch.tensor([organ.value], device=device()))
    return logits[0].cpu(), context[0].cpu()


def delineate(
    look: Callable[[Box], tuple[Crop, torch.Tensor]],
    box: Box,
    grid: Grid,
    *,
    recentre: bool,
    hollow: bool = False,
) -> Outline | None:
    """Outline an organ from `look`, which gives the logits around a box. None if nothing is there.

    A box whose crop cuts the organ grows until it does not. With `recentre`, a box that fits the outline
    badly is replaced by the outline's own. Holes are filled unless it may be `hollow`.
    """
    passes = RECENTRING_PASSES if recentre else 1
    while True:
        crop, logits = look(box)
        values = without_strays(logits.masked_fill(~crop.in_view(grid), 0).numpy(), hollow=hollow)
        if (cells := Box.around(values > 0)) is None:
            return None
        found = crop.to_scan(cells).clipped(grid.shape)
        cut_below = (cells.lower == 0) & (crop.box.lower > 0)
        cut_above = (cells.upper == crop.shape) & (crop.box.upper < grid.shape)
        wanted = Box(
            found.lower - cut_below * GROWTH * found.size, found.upper + cut_above * GROWTH * found.size
        )
        passes -= 1
        if not (cut_below.any() or cut_above.any()) and (passes <= 0 or found.overlap(box) > SETTLED_OVERLAP):
            break
        # Once the passes are spent the box can only grow, so the loop ends.
        box = (wanted if passes > 0 else wanted.union(box)).clipped(grid.shape)
    view = crop.in_view(grid).numpy()
    region, on_scan = crop.back_on_scan(np.where(view, values, logits.numpy()), grid)
    if np.count_nonzero(on_scan > 0) * grid.voxel_ml < SMALLEST_ORGAN_ML:
        return None
    return Outline(region, on_scan, soft_dice(torch.from_numpy(values[view])))


def largest_part(mask: np.ndarray, keep_from: float = 1.0) -> np.ndarray:
    """The connected parts at least `keep_from` times the size of the largest."""
    parts, count = cc3d.connected_components(mask, connectivity=6, return_N=True)
    if count < 2:
        return mask
    sizes = np.bincount(parts[mask])
    return (sizes >= keep_from * sizes.max())[parts]


def without_strays(logits: np.ndarray, *, hollow: bool = False) -> np.ndarray:
    """With small separate blobs turned outside and, unless `hollow`, holes such as vessels turned inside."""
    result = -np.abs(logits)
    if (box := Box.around(inside := logits > 0)) is None:
        return result
    kept = largest_part(inside[box.slices], SMALLEST_PART)
    if not hollow:
        gaps = cc3d.connected_components(np.pad(~kept, 1, constant_values=True), connectivity=6)
        kept = gaps[1:-1, 1:-1, 1:-1] != gaps[0, 0, 0]
    np.negative(result[box.slices], out=result[box.slices], where=kept)
    return result


def soft_dice(logits: torch.Tensor) -> float:
    """The Dice of the softened probabilities with the mask that they give."""
    values = logits.numpy()
    # Far from the organ the probabilities are tiny but many, and say nothing about its outline.
    probabilities = torch.from_numpy(values[values > -6] / TEMPERATURE).sigmoid()
    inside = probabilities > 0.5
    return float(2 * probabilities[inside].sum() / (probabilities.sum() + inside.sum()))
