"""Training the click head on simulated scans: on the model's own mistakes, and on made ones."""

from collections import deque
from collections.abc import Iterator

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.networks.runtime import device
from pleura.segmentation.click_features import Candidates, candidates
from pleura.segmentation.evidence import Evidence, ScanWindow, abcnet_draft, gather_evidence
from pleura.segmentation.model import Model
from pleura.segmentation.shape_interpolation import signed_distances
from pleura.simulation.noise import smooth_noise
from pleura.training.cases import Case, NextCase

VOXELS_PER_CLICK = 500
CLICKS_KEPT = 8000
CLICKS_PER_BATCH, VOXELS_PER_DRAW = 128, 16
STEPS_PER_ORGAN = 15
CLICKS_PER_DRAFT = 4
MARGIN_MM = 25.0
# Many features are the same for all voxels of a click, and the head would learn the few clicks by heart.
FEATURE_NOISE = 0.15
# People aim at the middle of an error across the slices too, or on one slice, and not always with care.
ACROSS_SLICES_CHANCE = 0.55
CARELESS_CHANCE = 0.15


def deepest_error(mask: np.ndarray, truth: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """A simulated click: the one voxel furthest inside a mistake. None is marked if there is no mistake."""
    click = np.zeros_like(truth)
    if box := Box.around(mask != truth):
        errors = (
            np.pad(error, 1)
            for error in (truth[box.slices] > mask[box.slices], truth[box.slices] < mask[box.slices])
        )
        depth = np.add(*(ndimage.distance_transform_edt(error, sampling=spacing) for error in errors))[
            1:-1, 1:-1, 1:-1
        ]
        click[box.slices][np.unravel_index(depth.argmax(), depth.shape)] = True
    return click


class ClickLoss:
    """Draws voxels near simulated clicks, and returns the click head's loss on them."""

    def __init__(self, model: Model, next_case: NextCase, rng: np.random.Generator) -> None:
        self._model, self._next_case, self._rng = model, next_case, rng
        self._clicks: deque[torch.Tensor] = deque(maxlen=CLICKS_KEPT)
        self._steps = 0

    def __call__(self) -> torch.Tensor:
        while not self._clicks or self._steps >= STEPS_PER_ORGAN:
            if seen := seen_organ(self._rng, self._model, self._next_case()):
                self._clicks.extend(simulated_clicks(self._rng, *seen))
                self._steps = 0
        self._steps += 1
        drawn = self._rng.integers(len(self._clicks), size=CLICKS_PER_BATCH)
        starts = self._rng.integers(VOXELS_PER_CLICK - VOXELS_PER_DRAW + 1, size=CLICKS_PER_BATCH)
        rows = torch.cat(
            [
                self._clicks[index][start : start + VOXELS_PER_DRAW]
                for index, start in zip(drawn, starts, strict=True)
            ]
        ).to(device())
        features = rows[:, :-2]
        logits = self._model.click_head(features + FEATURE_NOISE * torch.randn_like(features))
        return 10 * functional.binary_cross_entropy_with_logits(logits, rows[:, -2], rows[:, -1])


def seen_organ(rng: np.random.Generator, model: Model, case: Case) -> tuple[Evidence, np.ndarray] | None:
    """The evidence around one of the case's organs, and that organ's mask in the evidence's window."""
    # The skin comes first, and is clicked on only where nothing else is in view.
    organs = [organ for organ in case.boxes if isinstance(organ, Organ)]
    if not organs:
        return None
    organ = Organ(rng.choice(organs[1:] or organs))
    box, label = case.boxes[organ], Label(case.scan.with_array(case.flat))
    window = ScanWindow.around(box, MARGIN_MM, case.scan.grid)
    draft = abcnet_draft(model, case.scan, organ, box)
    return gather_evidence(model, case.scan, label, organ, draft, window), window.of(case.mask(organ))


def simulated_clicks(rng: np.random.Generator, seen: Evidence, organ: np.ndarray) -> Iterator[torch.Tensor]:
    """For each click on a few faulty drafts, rows of features that end in a target and a weight."""
    spacing = seen.window.spacing
    for mask, truth in _faulty_drafts(rng, seen, organ):
        for _ in range(CLICKS_PER_DRAFT):
            if not (mask.any() and (mask != truth).any()):
                break
            adding, click, error = _click(rng, mask, truth, spacing)
            near = candidates(seen.window, seen.brightness, mask, click, adding=adding)
            yield _sampled(rng, near, error[near.region][near.where])
            mask = mask ^ (
                error & _ball(rng, mask.shape, np.argwhere(click)[0], rng.uniform(20, 50) / spacing)
            )


def _faulty_drafts(
    rng: np.random.Generator, seen: Evidence, organ: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs of a mask on screen and the mask that the annotator wants."""
    distances = signed_distances(organ, seen.window.spacing)
    if seen.logits is not None:
        yield seen.logits > 0, organ
        yield seen.logits > 0, _as_traced(rng, seen, distances)
        yield _misled(rng, seen, seen.logits, distances) > 0, _as_traced(rng, seen, distances)
    truth = _as_traced(rng, seen, distances)
    mask = truth.copy() if seen.logits is None or rng.random() < 0.3 else seen.logits > 0
    # A slip of the brush, or a piece that the annotator wants otherwise than the model, such as a hilum.
    for changed, chance in ((mask, 0.7), (truth, 0.7), (truth, 0.4)):
        if rng.random() < chance and organ.any():
            changed[_patch(rng, seen, distances)] = rng.random() < 0.5
    yield mask, truth


def _click(
    rng: np.random.Generator, mask: np.ndarray, truth: np.ndarray, spacing: np.ndarray
) -> tuple[bool, np.ndarray, np.ndarray]:
    """Whether the click adds, its voxel, and all the error of its kind."""
    wrong = mask != truth
    depth = (signed_distances(wrong, spacing) + spacing[1:].min() / 2) * wrong
    if rng.random() < ACROSS_SLICES_CHANCE:
        # The depth in 3D follows from those on the slices, at a tenth of the cost.
        reach = int(depth.max() / spacing[0])
        steps_mm = np.arange(-reach, reach + 1)[:, None, None] * spacing[0]
        depth = np.sqrt(ndimage.grey_erosion(depth**2, structure=-(steps_mm**2), mode="constant"))
    deep = np.argwhere(depth >= depth.max() * (0.4 if rng.random() < CARELESS_CHANCE else 0.97))
    voxel, click = tuple(deep[rng.integers(len(deep))]), np.zeros_like(mask)
    click[voxel] = True
    adding = not mask[voxel]
    return adding, click, (truth == adding) & (mask != adding)


def _as_traced(rng: np.random.Generator, seen: Evidence, distances: np.ndarray) -> np.ndarray:
    """The organ as one person might trace it: generous or tight, and on each slice a little differently."""
    shape, spacing = distances.shape, seen.window.spacing
    habit = rng.normal(0, 0.9) + rng.uniform(0, 1.2) * smooth_noise(rng, shape, 45 / spacing)
    wobble = rng.uniform(0.2, 0.9) * smooth_noise(rng, shape, np.maximum([5, 25, 25] / spacing, 1))
    traced = seen.window.blurred(distances.clip(-8, 8), rng.uniform(1, 4)) + habit + wobble > 0
    # Where an organ ends is the least certain of all.
    filled = np.flatnonzero(traced.any(axis=(1, 2)))
    for end in filled[[0, -1]] if len(filled) > 3 else ():
        traced[end] &= rng.random() > 0.25
    return traced


def _misled(
    rng: np.random.Generator, seen: Evidence, logits: np.ndarray, distances: np.ndarray
) -> np.ndarray:
    """The model errs more on real scans than on simulated ones, so its logits are disturbed."""
    shape, spacing = distances.shape, seen.window.spacing
    noise = rng.uniform(0, 3) * smooth_noise(rng, shape, rng.uniform(20, 50) / spacing)
    if rng.random() < 0.5 and distances.max() > 0:
        patch = seen.window.blurred(_patch(rng, seen, distances), 3)
        noise = noise + patch * rng.choice([-1, 1]) * rng.uniform(6, 20)
    return logits.clip(-14, 14) + noise


def _patch(rng: np.random.Generator, seen: Evidence, distances: np.ndarray) -> np.ndarray:
    """A piece at or under the organ's surface, small or large, which mostly follows one tissue."""
    image, spacing = seen.window.blurred(seen.brightness, 2), seen.window.spacing
    places = np.argwhere(np.abs(distances) <= max(rng.choice([4, 10]), np.abs(distances).min()))
    centre = places[rng.integers(len(places))]
    radii = np.exp(rng.uniform(np.log(7), np.log(45))) * np.array([rng.uniform(0.3, 1), 1, 1]) / spacing
    unlike = ((image - image[tuple(centre)]) / rng.choice([0.15, 0.3, 0.6, 100])) ** 2
    parts, _ = ndimage.label(_ball(rng, image.shape, centre, radii, unlike))
    return seen.window.blurred(parts == parts[tuple(centre)], 2) > 0.45


def _ball(
    rng: np.random.Generator,
    shape: tuple[int, ...],
    centre: np.ndarray,
    radii: np.ndarray,
    cost: np.ndarray | float = 0,
) -> np.ndarray:
    axes, radii = np.indices(shape, np.float32, sparse=True), radii * rng.lognormal(0, 0.25, 3)
    terms = (((axis - at) / radius) ** 2 for axis, at, radius in zip(axes, centre, radii, strict=True))
    return np.asarray(sum(terms)) + cost < 1


def _sampled(rng: np.random.Generator, near: Candidates, changed: np.ndarray) -> torch.Tensor:
    """A sample of the voxels, rich in those that are close or should change, and weighted to undo that."""
    chances = np.where(changed, 4.0, 1.0) / (1 + (near.away_mm[near.where] / 10) ** 2)
    kept = rng.choice(len(changed), VOXELS_PER_CLICK, p=chances / chances.sum())
    targets = np.stack([changed[kept], chances.mean() / chances[kept]], axis=1)
    return torch.cat([near.features[kept], torch.from_numpy(targets).float()], dim=1)
