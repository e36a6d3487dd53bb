"""The edge stage: the edge network's view of ABCNet's outlines, slice by slice in the scan's own plane."""

from collections.abc import Mapping
from functools import reduce

import numpy as np
import torch
from torch.nn import functional

from pleura.imaging.boxes import Box
from pleura.imaging.organs import Organ
from pleura.imaging.volume import Grid, Volume
from pleura.networks.edge_net import SIDE_MULTIPLE, EdgeNet
from pleura.networks.runtime import channels_last, fast_precision
from pleura.segmentation.crops import Crop
from pleura.segmentation.delineation import SMALLEST_ORGAN_ML, TEMPERATURE, Outline, soft_dice, without_strays
from pleura.segmentation.recognition import ORGANS_OF_CLASS

EDGE_CLASSES = ORGANS_OF_CLASS[1:]
EDGE_CLASS = {organ: index for index, organs in enumerate(EDGE_CLASSES) for organ in organs}
# Finer pixels are merged to save time, and coarser ones are interpolated.
PIXEL_RANGE_MM = (1.35, 2.0)
THINNEST_SLICE_MM = 3.5
MARGIN_MM = 14.0
SLICES_PER_BATCH = 3
# ABCNet sees across slices and the edge network does not, so ABCNet's logits keep a say.
DRAFT_WEIGHT = 0.75
SUREST_DRAFT = 10.0


def slice_axis(grid: Grid) -> int:
    """The canonical axis through the slices: the sagittal one, unless another is clearly thicker."""
    return int((grid.spacing * (1.2, 1, 1)).argmax())


def pixel_mm(grid: Grid) -> float:
    """The size of the pixels that the edge network reads a scan in."""
    return float(np.delete(grid.spacing, slice_axis(grid)).min().clip(*PIXEL_RANGE_MM))


def with_edges(network: EdgeNet, scan: Volume, drafts: Mapping[Organ, Outline]) -> dict[Organ, Outline]:
    """ABCNet's outlines redrawn. The skin is kept as it is, and an organ that vanishes is left out."""
    outlines = {organ: draft for organ, draft in drafts.items() if organ not in EDGE_CLASS}
    for organ, of_class in edge_logits(network, scan, drafts).items():
        draft = drafts[organ]
        logits = of_class + DRAFT_WEIGHT * draft.logits.clip(-SUREST_DRAFT, SUREST_DRAFT)
        for twin in (
            drafts[other]
            for other in drafts
            if other is not organ and EDGE_CLASS.get(other) == EDGE_CLASS[organ]
        ):
            theirs = _on_region(twin, draft.region) > draft.logits
            np.negative(np.abs(logits), out=logits, where=theirs)
        logits = without_strays(logits)
        if np.count_nonzero(logits > 0) * scan.grid.voxel_ml >= SMALLEST_ORGAN_ML:
            confidence = soft_dice(TEMPERATURE * torch.from_numpy(logits))
            outlines[organ] = Outline(draft.region, logits, confidence, draft)
    return outlines


def _on_region(outline: Outline, region: tuple[slice, ...]) -> np.ndarray:
    """An outline's logits on another region of the scan, and minus infinity beyond its own."""
    logits = np.full(
        [max(a.stop, b.stop) for a, b in zip(outline.region, region, strict=True)], -np.inf, np.float32
    )
    logits[outline.region] = outline.logits
    return logits[region]


@torch.inference_mode()
def edge_logits(network: EdgeNet, scan: Volume, outlines: Mapping[Organ, Outline]) -> dict[Organ, np.ndarray]:
    """For each outline but the skin's, the network's logits of its class over the outline's region."""
    grid, axis = scan.grid, slice_axis(scan.grid)
    drafted = {organ: outline for organ, outline in outlines.items() if organ is not Organ.SKIN}
    if not drafted:
        return {}
    organs = reduce(Box.union, (outline.box for outline in drafted.values()))
    crop = edge_crop(organs.enlarged(np.ceil(MARGIN_MM / grid.spacing)).clipped(grid.shape), grid)
    masks = np.zeros((len(EDGE_CLASSES), *grid.shape), bool)
    for organ, outline in drafted.items():
        masks[EDGE_CLASS[organ]][outline.region] |= outline.logits > 0
    slices = crop.intensities(scan).movedim(axis, 0)[:, None]
    drafts = torch.stack([crop.of(mask).movedim(axis, 0) for mask in masks], dim=1)
    logits = _in_batches(network, slices, drafts, round(MARGIN_MM / pixel_mm(grid)))
    return {
        organ: crop.on_region(logits[:, EDGE_CLASS[organ]].movedim(0, axis).numpy(), outline.region)
        for organ, outline in drafted.items()
    }


def edge_crop(box: Box, grid: Grid) -> Crop:
    """A box in the cells that the edge network reads."""
    axis = slice_axis(grid)
    step_mm = np.full(3, pixel_mm(grid))
    step_mm[axis] = max(grid.spacing[axis], THINNEST_SLICE_MM)
    return Crop(box, tuple(np.rint(box.size * grid.spacing / step_mm).clip(1).astype(int).tolist()))


def _in_batches(network: EdgeNet, slices: torch.Tensor, drafts: torch.Tensor, margin: int) -> torch.Tensor:
    """Each batch of slices is read only around the drafts in it and in the slices beside it."""
    logits, drafted = torch.full_like(drafts, -12.0), (drafts.amax(dim=1) > 0.5).numpy()
    for start in range(0, len(slices), SLICES_PER_BATCH):
        stop = start + SLICES_PER_BATCH
        if (box := Box.around(drafted[max(start - 1, 0) : stop + 1])) is None:
            continue
        region = (slice(start, stop), slice(None), *box.enlarged(margin).slices[1:])
        rows, columns = slices[region].shape[2:]
        padding = (0, -columns % SIDE_MULTIPLE, 0, -rows % SIDE_MULTIPLE)
        inputs = functional.pad(slices[region], padding, value=-1), functional.pad(drafts[region], padding)
        with fast_precision():
            logits[region] = network(*map(channels_last, inputs))[..., :rows, :columns].cpu()
    return logits
