"""Which voxels look like those that the annotator put inside: a Gaussian process, fitted on the spot."""

from dataclasses import dataclass

import numpy as np
import torch

from pleura.segmentation.evidence import Evidence
from pleura.segmentation.shape_interpolation import signed_distances

# The parts of the covariance, as standard deviations of labels that run from -1 to 1.
CONSTANT = 1.5
LINEAR = 0.45
ALIKE = 0.45
ALIKE_AND_NEAR = 1.25
NEAR = 0.5
# What holds on one slice only, such as the hand's wobble.
WOBBLE = 0.5
# Within a slice, and across slices.
ALONG_MM = 40.0
ACROSS_MM = 9.0
NEAR_MM = 20.0
WOBBLE_MM = 3.0
# Of the model's view, the image, its contrasts, the edge features and the textures.
WEIGHTS = (1.0, 0.6, 1.0, 0.3, 0.4)
_CHUNK = 512


@dataclass(frozen=True)
class Looks:
    """For N voxels: features whose distances say how unlike two are, and features for a linear rule."""

    appearance: torch.Tensor
    linear: torch.Tensor
    # In millimetres, the first across the drawn slices.
    places: torch.Tensor

    def __getitem__(self, rows: np.ndarray | slice) -> "Looks":
        return Looks(self.appearance[rows], self.linear[rows], self.places[rows])


def looks_of(evidence: Evidence, rough: np.ndarray, voxels: np.ndarray, axis: int) -> Looks:
    """Of voxels (3, N) of the window. `rough` is about where the structure is; `axis` crosses the slices."""
    window, image = evidence.window, evidence.brightness
    blurred, spacing = window.blurred, window.spacing
    rows = np.ravel_multi_index(tuple(voxels), image.shape)

    def columns(*arrays: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.stack([array.ravel().take(rows) for array in arrays], axis=1))

    distances = signed_distances(rough if evidence.logits is None else evidence.logits > 0, spacing, 12)
    fine, smooth, coarse = (blurred(image, sigma) for sigma in (1.5, 3, 6))
    slope = np.sqrt(sum(np.gradient(fine, axis=way) ** 2 for way in (1, 2) if fine.shape[way] > 1) + 0 * fine)
    inside, outside = distances > 1.5, distances < -1.5
    typical = np.median(image[rough]) if rough.any() else np.float32(0)
    within = (blurred(image * inside, 6) + 0.01 * typical) / (blurred(inside, 6) + 0.01)
    beyond = (blurred(image * outside, 4) + 0.01 * smooth) / (blurred(outside, 4) + 0.01)
    here, near, far, inner, outer = columns(image, fine, coarse, within, beyond).T
    share = ((here - outer) * (inner - outer) / ((inner - outer) ** 2 + 0.02)).clamp(-1, 2)
    groups = [
        torch.zeros(len(rows), 0),
        columns(
            image,
            fine,
            smooth,
            coarse,
            slope,
            blurred(slope, 3),
            *(window.beside(fine, mm) for mm in (-6, 6)),
        ),
        torch.stack([here - inner, here - outer, (near - inner).abs(), share, here - far], dim=1),
        *(features.at(voxels) for features in evidence.features),
    ]
    if evidence.logits is not None and evidence.abcnet_logits is not None:
        logits = evidence.logits.clip(-16, 16)
        groups[0] = columns(
            *(logits, evidence.abcnet_logits, np.tanh(distances / 3), distances),
            *(blurred(logits > 0, sigma) for sigma in (6, 12)),
            *(window.beside(logits, mm) for mm in (-6, 6)),
        )
    groups = [_standardised(group.float()) for group in groups]
    places = np.roll(voxels.T * spacing, -axis, axis=1)
    return Looks(
        torch.cat([weight * group for weight, group in zip(WEIGHTS, groups, strict=False)], dim=1),
        torch.cat([0.4 * groups[2], *groups[3:]], dim=1),
        torch.from_numpy(places - places.mean(axis=0)).float(),
    )


def _standardised(group: torch.Tensor) -> torch.Tensor:
    """So that a group weighs the same, however many features it has."""
    if not group.shape[1]:
        return group
    sample = group[:: 1 + len(group) // 5000]
    spread = sample.std(dim=0, correction=0)
    return (group - sample.mean(dim=0)) / ((spread + 0.05 * spread.mean() + 1e-6) * group.shape[1] ** 0.5)


@torch.inference_mode()
def regress(known: Looks, labels: np.ndarray, noise: np.ndarray, wanted: Looks) -> np.ndarray:
    """The posterior mean at the `wanted` voxels, from `labels` between -1 and 1 and their `noise`."""
    nearby = known.places * torch.tensor([100.0, 1, 1]) / WOBBLE_MM
    wobble = torch.cdist(nearby, nearby, compute_mode="donot_use_mm_for_euclid_dist").square()
    terms = [_lifted(points, second=True) for points in _points(known)]
    covariance = _covariance([_lifted(points) for points in _points(known)], terms).double()
    covariance += CONSTANT**2 + LINEAR**2 * known.linear @ known.linear.T + WOBBLE**2 / (1 + wobble) ** 2
    weights = torch.linalg.solve(
        covariance + torch.from_numpy(noise**2).diag(), torch.from_numpy(labels).double()
    ).float()
    chunks = zip(*(_lifted(points).split(_CHUNK) for points in _points(wanted)), strict=True)
    mean = torch.cat([_covariance(list(chunk), terms) @ weights for chunk in chunks])
    return (mean + CONSTANT**2 * weights.sum() + wanted.linear @ (LINEAR**2 * weights @ known.linear)).numpy()


def _points(looks: Looks) -> list[torch.Tensor]:
    return [
        looks.appearance,
        looks.places / torch.tensor([ACROSS_MM, ALONG_MM, ALONG_MM]),
        looks.places / NEAR_MM,
    ]


def _lifted(points: torch.Tensor, *, second: bool = False) -> torch.Tensor:
    """Such that the product of a first and a second set gives their squared distances."""
    squares, ones = points.square().sum(dim=1, keepdim=True), torch.ones(len(points), 1)
    return torch.cat([-2 * points, ones, squares], 1).T if second else torch.cat([points, squares, ones], 1)


def _covariance(first: list[torch.Tensor], second: list[torch.Tensor]) -> torch.Tensor:
    unlike, apart, distant = (a @ b for a, b in zip(first, second, strict=True))
    covariance = apart.add_(unlike, alpha=0.7).add_(1).pow_(-2).mul_(ALIKE_AND_NEAR**2)
    # Clamped, because numbers too small for float32 are slow.
    covariance.add_(unlike.clamp_(max=30).neg_().exp_(), alpha=ALIKE**2)
    return covariance.add_(distant.clamp_(max=30).neg_().exp_(), alpha=NEAR**2)
