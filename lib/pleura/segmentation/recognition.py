"""Recognition: DL-R's box in each sagittal slice, merged into one 3D box an organ."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy import ndimage

from pleura.imaging.boxes import Box
from pleura.imaging.organs import KIDNEYS, LUNGS, Organ
from pleura.imaging.volume import Volume
from pleura.networks.dlr import CLASSES, DLR, PIXEL_MM
from pleura.networks.runtime import channels_last, fast_precision
from pleura.segmentation.resampling import resample

# For each of DL-R's classes, the organs that it stands for.
ORGANS_OF_CLASS = ((Organ.SKIN,), LUNGS, KIDNEYS, (Organ.LIVER,), (Organ.SPLEEN,))
# Thinner slices than this are merged before DL-R reads them.
THINNEST_SLICE_MM = 6.0
PIXELS_PER_BATCH = 150_000
# A slice is not read if no class's score differs by more than this between the slices on either side of it.
ALIKE_SCORES = 0.4
AIR_MARGIN_MM = 20.0
SEEN_ABOVE = 0.7
LEAST_EVIDENCE = 0.3

# Scores (slices, classes) and boxes (slices, classes, 4).
_Found = tuple[torch.Tensor, torch.Tensor]


@dataclass(frozen=True)
class SliceBoxes:
    """One class's best box in each slice. Boxes are rows of y, z lower then y, z upper, in scan voxels."""

    scores: np.ndarray
    boxes: np.ndarray
    thickness: float

    def box(self, index: int | np.ndarray) -> Box:
        """That of one slice; for several, a box whose corners have a row for each."""
        start, sides = np.asarray(index)[..., None] * self.thickness, self.boxes[index]
        return Box(np.hstack([start, sides[..., :2]]), np.hstack([start + self.thickness, sides[..., 2:]]))


def windowed(slices: torch.Tensor, windows: Sequence[float]) -> torch.Tensor:
    """(N, H, W) on the standard scale to (N, 3, H, W): gas, soft tissue, and fat or blood."""
    upper = torch.tensor(windows)[:, None, None]
    lower = torch.tensor([0, *windows[:-1]])[:, None, None]
    return ((slices[:, None] - lower) / (upper - lower)).clamp_(0, 1)


@torch.inference_mode()
def detect(network: DLR, windows: Sequence[float], scan: Volume) -> list[SliceBoxes]:
    """For each of DL-R's classes."""
    grid = scan.grid
    pixel_mm = [max(grid.spacing[0], THINNEST_SLICE_MM), PIXEL_MM, PIXEL_MM]
    shape = np.maximum(np.rint(grid.spacing * grid.shape / pixel_mm), 1).astype(int)
    step = grid.shape / shape
    stack = resample(scan.array, Box.whole(grid.shape), shape.tolist())
    rows = _rows_with_tissue(stack, windows[0])
    scores, boxes = _skimmed(partial(_read, network, windows), stack[:, rows])
    boxes[..., ::2] += rows.start
    return [
        SliceBoxes(scores[:, index].numpy(), boxes[:, index].numpy() * np.tile(step[1:], 2), step[0])
        for index in range(len(ORGANS_OF_CLASS))
    ]


def _read(network: DLR, windows: Sequence[float], stack: torch.Tensor) -> _Found:
    found = []
    for slices in stack.split(max(1, PIXELS_PER_BATCH // stack[0].numel())):
        with fast_precision():
            logits, boxes, _ = network(channels_last(windowed(slices, windows)))
        found.append(_best_boxes(logits.sigmoid(), boxes))
    scores, boxes = (torch.cat(part).cpu() for part in zip(*found, strict=True))
    return scores, boxes


def _skimmed(read: Callable[[torch.Tensor], _Found], stack: torch.Tensor) -> _Found:
    """Reads every second slice, then those where an organ starts or ends, and interpolates the rest."""
    between = torch.arange(len(stack))[1:-1:2]
    first = torch.ones(len(stack), dtype=torch.bool).index_fill_(0, between, False)
    scores, boxes = torch.empty(len(stack), len(CLASSES)), torch.empty(len(stack), len(CLASSES), 4)
    scores[first], boxes[first] = read(stack[first])
    before, after = scores[between - 1], scores[between + 1]
    scores[between] = (before + after) / 2
    share = after / (before + after).clamp(min=1e-20)
    boxes[between] = boxes[between - 1].lerp(boxes[between + 1], share[..., None])
    if len(unlike := between[(before - after).abs().amax(dim=1) > ALIKE_SCORES]):
        scores[unlike], boxes[unlike] = read(stack[unlike])
    return scores, boxes


def _rows_with_tissue(stack: torch.Tensor, least: float) -> slice:
    """The rows between the air in front of the body and the air behind it, which need not be read."""
    rows = torch.nonzero((stack > least).float().mean(dim=(0, 2)) > 0.002)
    margin = round(AIR_MARGIN_MM / PIXEL_MM)
    return slice(max(int(rows[0]) - margin, 0), int(rows[-1]) + 1 + margin) if len(rows) else slice(0, None)


def _best_boxes(scores: torch.Tensor, boxes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The top score, and the mean of the leading boxes that agree with the top one."""
    scores, leading = scores.topk(min(8, scores.shape[-1]))
    boxes = boxes.take_along_dim(leading[..., None], dim=2)
    weights = (scores**2 * (box_overlap(boxes, boxes[:, :, :1]) > 0.5))[..., None]
    return scores[..., 0], (weights * boxes).sum(dim=2) / weights.sum(dim=2).clamp(min=1e-20)


def box_overlap(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Intersection over union of 2D boxes (..., 4)."""
    sides = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    shared = sides.clamp(min=0).prod(dim=-1)
    areas = [(box[..., 2:] - box[..., :2]).prod(dim=-1) for box in (first, second)]
    return shared / (areas[0] + areas[1] - shared).clamp(min=1e-6)


def merge(found: SliceBoxes) -> Box | None:
    """The 3D box of the run of slices with the most evidence. One stray slice cannot stretch it."""
    # Bounded below, so that one missed slice does not split an organ.
    evidence = np.maximum(found.scores - SEEN_ABOVE, SEEN_ABOVE - 1)
    totals = np.r_[0, evidence.cumsum()]
    stop = int((totals - np.minimum.accumulate(totals)).argmax())
    start = int(totals[: stop + 1].argmin())
    if totals[stop] - totals[start] < LEAST_EVIDENCE:
        return None
    run = start + np.flatnonzero(evidence[start:stop] > 0)
    sides = ndimage.median_filter(found.boxes[run], size=(3, 1), mode="mirror")
    lower, upper = sides[:, :2].min(axis=0), sides[:, 2:].max(axis=0)
    return Box(np.r_[run[0] * found.thickness, lower], np.r_[(run[-1] + 1) * found.thickness, upper])
