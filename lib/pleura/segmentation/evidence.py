"""What the image and the networks say about the voxels around one structure, for correcting it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import torch
from torch.nn import functional

from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.structures import Structure
from pleura.imaging.volume import Grid, Volume
from pleura.networks.edge_net import SIDE_MULTIPLE
from pleura.networks.runtime import channels_last, fast_precision
from pleura.segmentation.crops import GAMMA, Crop
from pleura.segmentation.delineation import delineate, run_abcnet
from pleura.segmentation.edges import (
    DRAFT_WEIGHT,
    EDGE_CLASS,
    EDGE_CLASSES,
    SLICES_PER_BATCH,
    SUREST_DRAFT,
    edge_crop,
    slice_axis,
)
from pleura.segmentation.model import Model
from pleura.segmentation.standardisation import SCALE

FAR_OUTSIDE = -12.0
TEXTURE_COMPONENTS = 12


@dataclass(frozen=True)
class ScanWindow:
    """A box of whole voxels on a scan's grid. Its arrays have the scan's own slices along the first axis."""

    box: Box
    grid: Grid

    @classmethod
    def around(cls, box: Box, margin_mm: float, grid: Grid) -> ScanWindow:
        return cls(box.enlarged(np.ceil(margin_mm / grid.spacing)).clipped(grid.shape), grid)

    @cached_property
    def axes(self) -> list[int]:
        """The scan's axes, in the window's order."""
        first = slice_axis(self.grid)
        return [first, *(axis for axis in range(3) if axis != first)]

    @cached_property
    def spacing(self) -> np.ndarray:
        return self.grid.spacing[self.axes]

    def of(self, array: np.ndarray) -> np.ndarray:
        """A view of an array on the scan's grid."""
        return array[self.box.slices].transpose(self.axes)

    def brightness(self, scan: Volume) -> np.ndarray:
        """The scan in the window, on the scale that the networks read."""
        return 3 * (np.ascontiguousarray(self.of(scan.array)) / np.float32(SCALE[1])) ** GAMMA - 1

    def blurred(self, values: np.ndarray, sigma_mm: float) -> np.ndarray:
        """Smoothed within each slice."""
        rows, columns = sigma_mm / self.spacing[1:]
        size = (2 * int(2 * columns + 1) + 1, 2 * int(2 * rows + 1) + 1)
        planes = np.ascontiguousarray(values, np.float32)
        return np.stack([cv2.GaussianBlur(plane, size, columns, sigmaY=rows) for plane in planes])

    def beside(self, values: np.ndarray, mm: float) -> np.ndarray:
        """For each voxel, the value about this far across the slices, and at least one slice away."""
        step = int(np.sign(mm) * max(1, round(abs(mm) / self.spacing[0])))
        return values.take(np.arange(len(values)) + step, axis=0, mode="clip")


@dataclass(frozen=True)
class FeatureMap:
    """Features (1, C, slices, rows, columns) whose grid spans `extent` voxels of a window."""

    values: torch.Tensor
    extent: np.ndarray

    def at(self, voxels: np.ndarray) -> torch.Tensor:
        """(N, C), for voxels (3, N)."""
        points = torch.from_numpy((voxels.T + 0.5) * (2 / self.extent) - 1).float().flip(1)
        sampled = functional.grid_sample(
            self.values, points[None, None, None], padding_mode="border", align_corners=False
        )
        return sampled[0, :, 0, 0].T


@dataclass(frozen=True)
class Evidence:
    """Over a window: the image, the model's logits if it found the structure, and the edge features."""

    window: ScanWindow
    brightness: np.ndarray
    abcnet_logits: np.ndarray | None = None
    logits: np.ndarray | None = None
    features: tuple[FeatureMap, ...] = ()


def abcnet_draft(
    model: Model,
    scan: Volume,
    structure: Structure,
    box: Box,
    *,
    recentre: bool = False,
    guide: Callable[[Crop], torch.Tensor] | None = None,
) -> np.ndarray | None:
    """ABCNet's logits on the scan's grid. None for a structure that it does not know or find.

    `guide` gives a crop's channel of guidance, which may also ask for a hole.
    """
    if not isinstance(structure, Organ):
        return None

    def look(box: Box) -> tuple[Crop, torch.Tensor]:
        crop = Crop.around(box, scan.grid)
        return crop, run_abcnet(
            model.abcnet, crop.intensities(scan), structure, guide(crop) if guide else None
        )[0]

    if (outline := delineate(look, box, scan.grid, recentre=recentre, hollow=guide is not None)) is None:
        return None
    logits = np.full(scan.grid.shape, FAR_OUTSIDE, np.float32)
    logits[outline.region] = outline.logits.clip(FAR_OUTSIDE, -FAR_OUTSIDE)
    return logits


def gather_evidence(
    model: Model,
    scan: Volume,
    label: Label,
    structure: Structure,
    draft: np.ndarray | None,
    window: ScanWindow,
) -> Evidence:
    """`draft` comes from `abcnet_draft`, and `label`, on the scan's grid, holds the other organs."""
    brightness = window.brightness(scan)
    alone = None if draft is None else np.ascontiguousarray(window.of(draft))
    if model.edges is None or structure is Organ.SKIN:
        return Evidence(window, brightness, alone, alone)
    flat = window.of(label.flat.array)
    masks = np.zeros((len(EDGE_CLASSES), *flat.shape), bool)
    if alone is None or not isinstance(structure, Organ):
        return Evidence(window, brightness, features=_read_edges(model, window, brightness, masks, 0)[1])
    for organ, index in EDGE_CLASS.items():
        masks[index] |= alone > 0 if organ is structure else flat == organ.value
    edges, features = _read_edges(model, window, brightness, masks, EDGE_CLASS[structure])
    logits = edges + DRAFT_WEIGHT * alone.clip(-SUREST_DRAFT, SUREST_DRAFT)
    # The edge network does not tell an organ from its twin.
    logits = np.where(masks[EDGE_CLASS[structure]] & (alone <= 0), alone, logits)
    return Evidence(window, brightness, alone, logits, features)


@torch.inference_mode()
def _read_edges(
    model: Model, window: ScanWindow, brightness: np.ndarray, masks: np.ndarray, wanted: int
) -> tuple[np.ndarray, tuple[FeatureMap, ...]]:
    assert model.edges is not None
    cells = np.take(edge_crop(window.box, window.grid).shape, window.axes)
    crop = Crop(Box.whole(brightness.shape), tuple(cells.tolist()))
    padding = (0, -int(cells[2]) % SIDE_MULTIPLE, 0, -int(cells[1]) % SIDE_MULTIPLE)
    slices = functional.pad(crop.of(brightness)[:, None], padding, mode="replicate")
    drafts = functional.pad(torch.stack([crop.of(mask) for mask in masks], dim=1), padding)
    batch = max(SLICES_PER_BATCH, 100_000 // slices[0].numel())
    with fast_precision():
        outputs = [
            model.edges.network.with_features(channels_last(some), channels_last(theirs))
            for some, theirs in zip(slices.split(batch), drafts.split(batch), strict=True)
        ]
    logits, fine, textures = (torch.cat(parts).float().cpu() for parts in zip(*outputs, strict=True))
    textures = textures.movedim(1, -1)
    components = torch.linalg.eigh(textures.flatten(0, 2).T.cov(correction=0))[1][:, -TEXTURE_COMPONENTS:]
    extent = np.array([len(slices), *slices.shape[2:]]) * crop.step
    return (
        crop.on_region(logits[:, wanted, : cells[1], : cells[2]].numpy(), crop.box.slices),
        tuple(
            FeatureMap(values.movedim(-1, 0)[None], extent)
            for values in (fine.movedim(1, -1), textures @ components)
        ),
    )
