"""Training the click head on simulated scans: on the model's own mistakes, and on made ones."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.networks.runtime import device
from pleura.segmentation.click_features import candidates
from pleura.segmentation.evidence import Evidence, ScanWindow, abcnet_draft, gather_evidence
from pleura.segmentation.model import Model
from pleura.segmentation.shape_interpolation import signed_distances
from pleura.simulation.noise import smooth_noise
from pleura.training.cases import Case, NextCase

VOXELS_PER_CLICK = 1000
CLICKS_KEPT = 4000
CLICKS_PER_BATCH = 48
STEPS_PER_ORGAN = 45
DRAFTS_PER_ORGAN = 4
CLICKS_PER_DRAFT = 3
MARGIN_MM = 25.0
# Many features are the same for all voxels of a click, and the head would learn the few clicks by heart.
FEATURE_NOISE = 0.2
# The head also serves a lab's own structures, which no network knows, and models without an edge network.
NO_MODEL_CHANCE = 0.15
NO_EDGES_CHANCE = 0.08
# People do not always click in the middle of an error.
CARELESS_CHANCE = 0.25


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
        rows = torch.cat([self._clicks[index][self._rng.integers(16) :: 16] for index in drawn]).to(device())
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
    spacing, distances = seen.window.spacing, signed_distances(organ, seen.window.spacing)
    for _ in range(DRAFTS_PER_ORGAN):
        truth, evidence = _as_traced(rng, seen, distances), _misled(rng, seen, distances)
        mask = truth.copy() if evidence.logits is None or rng.random() < 0.1 else evidence.logits > 0
        # A slip of the brush, or a piece that the annotator wants otherwise than the model, such as a hilum.
        for changed, chance in ((mask, 0.3), (truth, 0.5), (truth, 0.3)):
            if rng.random() < chance and organ.any():
                changed[_patch(rng, seen, distances)] = rng.random() < 0.5
        if rng.random() < NO_MODEL_CHANCE:
            evidence = replace(evidence, logits=None, abcnet_logits=None)
        if rng.random() < NO_EDGES_CHANCE:
            evidence = replace(evidence, logits=evidence.abcnet_logits, features=())
        for _ in range(CLICKS_PER_DRAFT):
            if not (mask.any() and (mask != truth).any()):
                break
            adding, click, error = _click(rng, mask, truth, spacing)
            near = candidates(evidence, mask, click, adding=adding)
            yield _sampled(rng, near.features, error[near.region][near.where])
            mask = mask ^ (
                error & _ball(rng, mask.shape, np.argwhere(click)[0], rng.uniform(20, 50) / spacing)
            )


def _click(
    rng: np.random.Generator, mask: np.ndarray, truth: np.ndarray, spacing: np.ndarray
) -> tuple[bool, np.ndarray, np.ndarray]:
    """Whether the click adds, its voxel, and all the error of its kind."""
    depth = signed_distances(truth > mask, spacing).clip(0) + signed_distances(truth < mask, spacing).clip(0)
    # Like the deepest point in 3D, at a tenth of the cost.
    depth *= 1 + 0.3 * ndimage.uniform_filter1d(depth.clip(0, 4), 3, axis=0) / 4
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


def _misled(rng: np.random.Generator, seen: Evidence, distances: np.ndarray) -> Evidence:
    """The model errs more on real scans than on simulated ones, so its logits are disturbed."""
    if seen.logits is None or seen.abcnet_logits is None:
        return seen
    shape, spacing = distances.shape, seen.window.spacing
    noise = rng.uniform(0, 3) * smooth_noise(rng, shape, rng.uniform(20, 50) / spacing)
    if rng.random() < 0.5 and distances.max() > 0:
        patch = seen.window.blurred(_patch(rng, seen, distances), 3)
        noise = noise + patch * rng.choice([-1, 1]) * rng.uniform(6, 20)
    noise = noise.astype(np.float32)
    return replace(seen, logits=seen.logits.clip(-14, 14) + noise, abcnet_logits=seen.abcnet_logits + noise)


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


def _sampled(rng: np.random.Generator, features: torch.Tensor, changed: np.ndarray) -> torch.Tensor:
    """A sample of the voxels, rich in the few that should change, and weighted to undo that."""
    chances = np.where(changed, 8.0, 1.0)
    kept = rng.choice(len(changed), VOXELS_PER_CLICK, p=chances / chances.sum())
    targets = np.stack([changed[kept], chances.mean() / chances[kept]], axis=1)
    return torch.cat([features[kept], torch.from_numpy(targets).float()], dim=1)
