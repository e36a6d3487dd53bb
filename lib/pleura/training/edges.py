"""The edge network's training batches: patches of slices, each with faulty drafts of its organs."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from pleura.imaging.boxes import Box
from pleura.imaging.organs import INNER_ORGANS, Organ
from pleura.networks.edge_net import EdgeNet
from pleura.networks.runtime import channels_last, device, fast_precision
from pleura.segmentation.crops import GAMMA
from pleura.segmentation.edges import EDGE_CLASS, EDGE_CLASSES, pixel_mm, slice_axis
from pleura.segmentation.standardisation import SCALE
from pleura.simulation.noise import slice_noise
from pleura.training.cases import Case, NextCase
from pleura.training.losses import outline_losses

PATCHES_PER_BATCH = 12
SIDE = 128
# By class: lung, kidney, liver and spleen.
BLUNDER_CHANCES = (0.5, 0.4, 0.8, 0.5)
# Of a class's chance of a blunder.
STRAY_CHANCE = 0.35
# Of a leak. ABCNet goes by shape too, so it can take dark fat for a bright spleen.
UNLIKE_LEAK_CHANCE = 0.3
MISSED_CHANCE = 0.05
SWOLLEN_CHANCE = 0.25
# The logarithm of a relit organ's signal against its own.
RELIGHTING = (-2.2, 0.3)
MIRRORED_CHANCE = 0.2
# Drafts are made at half the patch's resolution.
_HALF = (SIDE // 2, SIDE // 2)


@dataclass(frozen=True)
class Patch:
    """`brightness` (H, W) runs from 0 to about 1. The others are (classes, H, W)."""

    brightness: np.ndarray
    drafts: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


class EdgeLoss:
    """Draws a batch and returns the edge network's loss on it.

    With `relit_chance`, a liver or a spleen gets another signal: a few real scans would teach only one.
    """

    def __init__(
        self, network: EdgeNet, next_case: NextCase, rng: np.random.Generator, relit_chance: float = 0
    ) -> None:
        self._network, self._next_case, self._rng, self._relit_chance = network, next_case, rng, relit_chance

    def __call__(self) -> torch.Tensor:
        patches = [
            draw_patch(self._rng, self._next_case(), self._relit_chance) for _ in range(PATCHES_PER_BATCH)
        ]

        def batch(field: str) -> torch.Tensor:
            return torch.from_numpy(np.stack([getattr(patch, field) for patch in patches])).to(device())

        with fast_precision():
            logits = self._network(channels_last(3 * batch("brightness")[:, None] - 1), batch("drafts"))
        # Each class is scored over the whole batch, since most patches lack some.
        by_class = (tensor.transpose(0, 1) for tensor in (logits, batch("targets"), batch("weights")))
        return outline_losses(*by_class).mean()


def draw_patch(rng: np.random.Generator, case: Case, relit_chance: float = 0) -> Patch:
    """A patch of a slice through an organ, or just beside one, scaled and turned a little."""
    grid, axis = case.scan.grid, slice_axis(case.scan.grid)
    boxes = [box for organ, box in case.boxes.items() if organ in INNER_ORGANS]
    box = boxes[rng.integers(len(boxes))] if boxes else Box.whole(grid.shape)
    box = box.enlarged(0.7 * (np.arange(3) == axis))
    middle = rng.uniform(box.lower, box.upper).clip(0, np.subtract(grid.shape, 1))
    index, step_mm = int(middle[axis]), pixel_mm(grid) * rng.lognormal(0, 0.07)
    beside = index + rng.choice([-1, 1]) * max(1, round(4 / grid.spacing[axis]))
    beside = (
        beside if 0 <= beside < grid.shape[axis] else np.clip(2 * index - beside, 0, grid.shape[axis] - 1)
    )
    in_plane = np.delete([middle, grid.shape, grid.spacing], axis, axis=1)
    to_slice = _patch_to_slice(rng, step_mm, *in_plane)

    def warped(plane: np.ndarray) -> np.ndarray:
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(np.ascontiguousarray(plane, np.float32), to_slice, (SIDE, SIDE), flags=flags)

    def masks(flat: np.ndarray) -> np.ndarray:
        return np.stack(
            [warped((flat == organs[0].value) | (flat == organs[-1].value)) for organs in EDGE_CLASSES]
        )

    image = case.scan.array.take(index, axis)
    targets, neighbours = (masks(case.flat.take(at, axis)) for at in (index, beside))
    values = warped(image) / SCALE[1]
    for organ in (Organ.LIVER, Organ.SPLEEN):
        if (target := targets[EDGE_CLASS[organ]]).any() and rng.random() < relit_chance:
            values = _relit(rng, values, target)
    brightness = _with_other_contrast(rng, values)
    weights = np.stack([warped(plane) > 0.99 for plane in _trusted(case, axis, index)]).astype(np.float32)
    drafts = _faulty_drafts(rng, brightness, targets, neighbours, 2 * step_mm)
    return Patch(brightness, drafts * weights.any(axis=(1, 2), keepdims=True), targets, weights)


def _patch_to_slice(
    rng: np.random.Generator, step_mm: float, middle: np.ndarray, shape: np.ndarray, spacing: np.ndarray
) -> np.ndarray:
    """OpenCV's matrix from a patch's column and row to the slice's. The patch stays mostly in the slice."""
    angle = np.radians(rng.normal(0, 7))
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    turn[:, 0] *= -1 if rng.random() < MIRRORED_CHANCE else 1
    linear = turn * rng.lognormal(0, 0.04, 2) * step_mm / spacing[:, None]
    inset = np.minimum(0.45 * SIDE * step_mm / spacing, shape / 2)
    offset = middle.clip(inset, shape - inset) - linear @ (SIDE / 2, SIDE / 2)
    return np.column_stack([linear[::-1, ::-1], offset[::-1]])


def _trusted(case: Case, axis: int, index: int) -> np.ndarray:
    """Where each class's label can be trusted in a slice. With one of a pair untraced, in the other's box."""
    trusted = np.zeros((len(EDGE_CLASSES), *np.delete(case.flat.shape, axis)), bool)
    for plane, organs in zip(trusted, EDGE_CLASSES, strict=True):
        if set(organs) <= set(case.known):
            plane[:] = True
            continue
        for organ in set(organs) & set(case.boxes):
            region = list(case.boxes[organ].enlarged(5 / case.scan.grid.spacing).slices)
            through = region.pop(axis)
            plane[tuple(region)] = through.start <= index < through.stop
    return trusted if case.unreadable is None else trusted & ~case.unreadable.take(index, axis)


def _noise(rng: np.random.Generator, shape: tuple[int, ...], wavelength: float) -> np.ndarray:
    return slice_noise(rng, (1, *shape), wavelength)[0]


def _relit(rng: np.random.Generator, values: np.ndarray, organ: np.ndarray) -> np.ndarray:
    """The organ's own signal scaled, as by iron. Bright vessels stay, and no bright rim is left."""
    usual = float(np.median(values[organ > 0.5 * organ.max()]))
    around = cv2.dilate(organ, np.ones((9, 9), np.uint8)) - organ > 0.5
    background = min(float(np.quantile(values[around], 0.3)) if around.any() else 0, usual / 2)
    share = ((values - background) / (usual - background + 1e-4)).clip(0, 1)
    share *= (2 * cv2.GaussianBlur(organ, (0, 0), 1)).clip(0, 1)
    return values - share * np.minimum(values, 1.15 * usual) * (1 - math.exp(rng.uniform(*RELIGHTING)))


def _with_other_contrast(rng: np.random.Generator, values: np.ndarray) -> np.ndarray:
    shading = np.exp(rng.normal(0, 0.1) + rng.uniform(0, 0.12) * _noise(rng, values.shape, 70))
    return (values.clip(0) ** (GAMMA * rng.lognormal(0, 0.15)) * shading).astype(np.float32)


def _faulty_drafts(
    rng: np.random.Generator,
    brightness: np.ndarray,
    targets: np.ndarray,
    neighbours: np.ndarray,
    cell_mm: float,
) -> np.ndarray:
    """Masks with ABCNet's kinds of fault: blurred across slices, shifted, leaking and missing parts."""

    def halved(plane: np.ndarray) -> np.ndarray:
        return cv2.resize(plane, _HALF, interpolation=cv2.INTER_AREA)

    smooth, drafts = cv2.GaussianBlur(halved(brightness), (0, 0), 1.2), np.zeros((len(targets), *_HALF), bool)
    free, cells = halved(targets.max(axis=0)) < 0.5, np.indices(_HALF, np.float32)
    for draft, target, neighbour, chance_of_class in zip(
        drafts, targets, neighbours, BLUNDER_CHANCES, strict=True
    ):
        if target.any() or neighbour.any():
            across = (rng.normal(0.2, 0.25) + 0.2 * _noise(rng, _HALF, 50 / cell_mm)).clip(0, 1)
            soft = halved(target) * (1 - across) + halved(neighbour) * across
            soft = cv2.GaussianBlur(soft, (0, 0), rng.uniform(1.5, 4) / cell_mm)
            reach = 2 * rng.lognormal(0, 0.55) / cell_mm
            rows, columns = (along + np.float32(reach) * _noise(rng, _HALF, 35 / cell_mm) for along in cells)
            draft[:] = cv2.remap(
                soft, columns, rows, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
            ) > rng.uniform(0.3, 0.68)
        chance = chance_of_class
        while draft.any() and rng.random() < chance:
            _blunder(rng, draft, smooth, free, cell_mm)
            chance *= 0.65
        if draft.any() and rng.random() < SWOLLEN_CHANCE:
            # Where an organ's surface lies oblique to the slices, a small error in 3D is a wide one here.
            disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * int(rng.integers(1, 6)) + 1,) * 2)
            swollen = (cv2.dilate if rng.random() < 0.6 else cv2.erode)(draft.view(np.uint8), disc) > 0
            np.copyto(draft, swollen, where=_noise(rng, _HALF, 80 / cell_mm) > -0.3)
        if rng.random() < MISSED_CHANCE:
            draft[:] = False
        if rng.random() < STRAY_CHANCE * chance_of_class:
            draft |= _stray(rng, smooth, free, cell_mm)
    return drafts.repeat(2, axis=1).repeat(2, axis=2).astype(np.float32)


def _blunder(
    rng: np.random.Generator, draft: np.ndarray, smooth: np.ndarray, free: np.ndarray, cell_mm: float
) -> None:
    """The draft takes in tissue, most often of its own brightness, or loses a part, often an unusual one."""
    mask = draft.view(np.uint8)
    edge = np.argwhere(cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)))
    if not len(edge):
        return
    blob = _blob(rng, rng.choice(edge), np.sqrt(draft.sum()) * rng.uniform(0.15, 0.75) + 4 / cell_mm)
    unlike = np.abs(smooth - np.median(smooth[draft]))
    if rng.random() < 0.65:
        alike = (unlike < rng.uniform(0.04, 0.25)) | (rng.random() < UNLIKE_LEAK_CHANCE)
        taken = blob & alike & (free | (rng.random() < 0.2))
        draft |= cv2.GaussianBlur((taken | draft).astype(np.float32), (0, 0), 1.5) > 0.5
    else:
        draft &= ~(blob & (unlike > rng.uniform(-0.1, 0.1)))


def _stray(rng: np.random.Generator, smooth: np.ndarray, free: np.ndarray, cell_mm: float) -> np.ndarray:
    """A smooth region of other tissue, of about one brightness, that ABCNet might take for an organ."""
    tissue = np.argwhere(free & (smooth > 0.5 * smooth.mean()))
    if not len(tissue):
        return np.zeros(_HALF, bool)
    middle = rng.choice(tissue)
    alike = np.abs(smooth - smooth[tuple(middle)]) < rng.uniform(0.06, 0.25)
    region = _blob(rng, middle, rng.uniform(10, 55) / cell_mm) & alike & free
    return cv2.GaussianBlur(region.astype(np.float32), (0, 0), 2) > 0.5


def _blob(rng: np.random.Generator, middle: np.ndarray, radius: float) -> np.ndarray:
    rows, columns = (np.indices(_HALF) - middle[:, None, None]) / rng.lognormal(0, 0.3, (2, 1, 1))
    return np.hypot(rows, columns) < radius * (1 + 0.2 * _noise(rng, _HALF, max(radius, 3)))
