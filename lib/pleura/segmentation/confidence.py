"""How far to trust an outline: signs of error, and the Dice that the confidence head expects from them."""

from collections.abc import Mapping

import numpy as np
import torch
from scipy import ndimage

from pleura.imaging.boxes import Box
from pleura.imaging.organs import KIDNEYS, LUNGS, Organ
from pleura.imaging.overlap import dice
from pleura.imaging.volume import Volume
from pleura.networks.confidence_head import ConfidenceHead
from pleura.networks.runtime import device
from pleura.segmentation.delineation import Outline
from pleura.segmentation.edges import slice_axis

# Added to an error before its log is taken: smaller errors are all alike to an annotator.
ERROR_FLOOR = 0.02
SAMPLE_MM = 2.5
# The cube root of an organ's volume, as a part of the trunk's depth.
TYPICAL_SIZE = {
    **dict.fromkeys(LUNGS, 0.5),
    **dict.fromkeys(KIDNEYS, 0.24),
    Organ.LIVER: 0.5,
    Organ.SPLEEN: 0.26,
}


def log_error(overlap: float) -> float:
    return float(np.log(1 - overlap + ERROR_FLOOR))


def signs_of_error(scan: Volume, organ: Organ, final: Outline, boxes: Mapping[Organ, Box]) -> np.ndarray:
    """For an outline that has been through the edge stage, and DL-R's boxes. Each sign is usually near 0."""
    draft, trunk = final.draft, boxes.get(Organ.SKIN)
    assert draft is not None
    strides = tuple(slice(None, None, int(step)) for step in (SAMPLE_MM // scan.grid.spacing).clip(1))
    mask, values = final.logits > 0, scan.array[final.region][strides]
    core = ndimage.binary_erosion(mask[strides])
    inside = np.log(values[core] + 200) if core.any() else np.zeros(1)
    slices = np.moveaxis(mask, slice_axis(scan.grid), 0)
    unchanged = dice(slices[1:], slices[:-1]) if len(slices) > 1 else 0.0
    size_mm = (1000 * np.count_nonzero(mask) * scan.grid.voxel_ml) ** (1 / 3)
    relative_size = (
        np.log(size_mm / (trunk.size[1] * scan.grid.spacing[1]) / TYPICAL_SIZE[organ]) if trunk else 0.0
    )
    signs = (
        log_error(draft.confidence) + 2,
        log_error(final.confidence) + 2,
        log_error(dice(draft.logits > 0, mask)) + 2.3,
        log_error(unchanged) + 1.5,
        2 * (0.7 - boxes[organ].overlap(final.box)),
        0 if organ in LUNGS else 2 * np.ptp(np.quantile(inside, (0.1, 0.9))) - 0.7,
        2 * min(relative_size, 0),
        2 * max(relative_size, 0),
        np.log(scan.grid.spacing.max() / size_mm) + 2.5,
        organ in LUNGS,
        organ in KIDNEYS,
        organ is Organ.LIVER,
    )
    return np.array(signs, np.float32)


@torch.inference_mode()
def expected_dice(head: ConfidenceHead, signs: np.ndarray) -> float:
    error = float(head(torch.from_numpy(signs[None]).to(device())).exp()) - ERROR_FLOOR
    return float(np.clip(1 - error, 0, 1))
