"""One training crop for ABCNet, and the kinds of guidance that it learns to follow."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from pleura.imaging.boxes import Box
from pleura.imaging.organs import KIDNEYS, LUNGS, Organ
from pleura.imaging.volume import Grid
from pleura.segmentation.crops import CLICK_STRENGTH, CROP_SHAPE, Crop, guidance
from pleura.segmentation.resampling import resample_nearest
from pleura.simulation.noise import smooth_noise
from pleura.training.cases import Case

CONTEXT_SHAPE = tuple(count // 2 for count in CROP_SHAPE)
# How often each object is drawn, by label value. The skin's crop also teaches the 3D context.
_CHANCES = dict(zip(Organ, (1.7, 0.6, 0.6, 1.0, 0.9, 1.8, 1.6), strict=True))
WRONG_BOX_CHANCE = 0.08
RELIT_CHANCE = 0.5
# Of the organ's usual brightness.
DARKENING = (0, 0.9)
_ACROSS_THE_BODY = {
    pair[side]: pair[1 - side] for pair in (LUNGS, KIDNEYS, (Organ.SPLEEN, Organ.LIVER)) for side in (0, 1)
}


@dataclass(frozen=True)
class Sample:
    organ: Organ
    intensities: torch.Tensor
    guide: torch.Tensor
    target: torch.Tensor
    weights: torch.Tensor
    context: torch.Tensor


def draw_sample(rng: np.random.Generator, case: Case) -> Sample:
    """An unguided crop around an imperfect box; now and then around another organ's, to teach "not here"."""
    organ = boxed = _choose(rng, list(case.boxes) or list(case.known))
    if rng.random() < WRONG_BOX_CHANCE:
        others: list[Organ] = [known for known in case.known if known is not Organ.SKIN] or [organ]
        twin = _ACROSS_THE_BODY.get(boxed)
        organ = twin if twin and twin in others and rng.random() < 0.6 else _choose(rng, others)
    grid = case.scan.grid
    box = imperfect(rng, case.boxes.get(boxed, Box.whole(grid.shape)), grid)
    if boxed is Organ.SKIN and rng.random() < 0.25:
        box = Box.whole(grid.shape)
    return sample_in(rng, case, Crop.around(box, grid), organ, case.mask(organ))


def imperfect(rng: np.random.Generator, tight: Box, grid: Grid) -> Box:
    """A box as recognition might give it."""
    error = (0.2 if rng.random() < 0.25 else 0.05) * tight.size + 2 / grid.spacing
    ends = np.stack([tight.lower, tight.upper]) + rng.normal(0, error, (2, 3))
    return Box(ends.min(axis=0), ends.max(axis=0)).clipped(grid.shape)


def sample_in(rng: np.random.Generator, case: Case, crop: Crop, organ: Organ, mask: np.ndarray) -> Sample:
    """An unguided crop under another contrast. The network is told `organ`, and should give `mask`."""
    weights = weights_of(case, organ, crop)
    context = torch.full(CONTEXT_SHAPE, -1)
    if case.complete:
        classes = torch.from_numpy(resample_nearest(case.flat, crop.box, CONTEXT_SHAPE)).long()
        context = classes.where(Crop(crop.box, CONTEXT_SHAPE).in_view(case.scan.grid), context)
    intensities = crop.intensities(case.scan, gamma=0.6 * rng.lognormal(0, 0.18))
    intensities = intensities.where(intensities < -1, (intensities + 1) * rng.lognormal(0, 0.12) - 1)
    return Sample(organ, intensities, torch.zeros(CROP_SHAPE), crop.of(mask), weights, context)


def weights_of(case: Case, organ: Organ, crop: Crop) -> torch.Tensor:
    """1 where the organ's label can be trusted, else 0."""
    weights = crop.in_view(case.scan.grid).float()
    if case.unreadable is not None:
        weights *= crop.of(case.unreadable) < 0.01
    if organ is Organ.SKIN and not case.complete and organ in case.boxes:
        # A traced skin stops at its levels, though the body goes on.
        levels = crop.from_scan(case.boxes[organ]).slices[2]
        weights[..., : levels.start] = weights[..., levels.stop :] = 0
    return weights


def _choose(rng: np.random.Generator, organs: list[Organ]) -> Organ:
    chances = np.array([_CHANCES[organ] for organ in organs])
    return organs[rng.choice(len(organs), p=chances / chances.sum())]


def warped(
    rng: np.random.Generator, volumes: torch.Tensor, voxels: float, *, degrees: float = 0
) -> torch.Tensor:
    """Volumes (C, X, Y, Z) under one smooth random displacement of about `voxels`, and a small turn."""
    shape = volumes.shape[1:]
    turn = torch.from_numpy(rng.normal(0, np.radians(degrees), (3, 3))).float().triu(1)
    affine = functional.pad(torch.eye(3) + turn - turn.T, (0, 1))
    knots = torch.from_numpy(rng.normal(0, 3 * voxels / max(shape), (1, 3, 6, 6, 6))).float()
    knots += functional.affine_grid(affine[None], [1, 1, 6, 6, 6], align_corners=True).movedim(-1, 1)
    points = functional.interpolate(knots, size=shape, mode="trilinear", align_corners=True).movedim(1, -1)
    return functional.grid_sample(volumes[None], points, padding_mode="border", align_corners=True)[0]


def deformed(rng: np.random.Generator, sample: Sample) -> Sample:
    """Another plausible crop of the same scan, for the few real ones."""
    volumes = torch.stack([sample.intensities, sample.target, sample.weights])
    intensities, target, weights = warped(rng, volumes, rng.uniform(0, 1.5), degrees=6)
    shading = torch.from_numpy(np.exp(0.08 * smooth_noise(rng, CROP_SHAPE, 40)))
    brightness = (intensities + 1).clamp(min=0) * shading
    if sample.organ not in (Organ.SKIN, *LUNGS) and rng.random() < RELIT_CHANCE:
        brightness = brightness.lerp(_relit(rng, brightness, target), target)
    intensities = intensities.where(intensities < -1, brightness - 1)
    return replace(sample, intensities=intensities, target=target, weights=weights)


def _relit(rng: np.random.Generator, brightness: torch.Tensor, organ: torch.Tensor) -> torch.Tensor:
    """Iron or fat changes an organ's signal but not its vessels'. A few scans would teach only one signal."""
    usual = (brightness * organ).sum() / organ.sum().clamp(min=1)
    return (brightness - usual * rng.uniform(*DARKENING) * (brightness / (usual + 1e-3)).clamp(max=1)).float()


def with_carried_mask(rng: np.random.Generator, sample: Sample) -> Sample:
    """Guided by the truth as an imperfect registration would deliver it."""
    return replace(sample, guide=guidance(warped(rng, sample.target[None], rng.uniform(0.2, 1.8))[0]))


def with_clicks(rng: np.random.Generator, sample: Sample, shown: torch.Tensor) -> Sample:
    """Guided by a faulty mask, with clicks deep in its largest errors."""
    truth, mask = (sample.target > 0.5).numpy(), (shown > 0.5).numpy()
    depth = ndimage.uniform_filter(((truth != mask) & (sample.weights > 0).numpy()).astype(np.float32), 5)
    depth *= (truth != mask) * rng.uniform(0.85, 1, CROP_SHAPE)
    marks = np.zeros(CROP_SHAPE, bool)
    for _ in range(rng.integers(1, 4)):
        if depth.max() > 0:
            click = np.array(np.unravel_index(depth.argmax(), CROP_SHAPE))
            marks[tuple(click)] = True
            depth[Box(click, click + 1).enlarged(9).slices] = 0
    return replace(sample, guide=guidance(shown, marks & truth, marks & ~truth))


def with_corrected_slices(rng: np.random.Generator, sample: Sample, shown: torch.Tensor) -> Sample:
    """Guided by a faulty mask that is marked as right on a few slices, or within a lasso on one."""
    axis, truth = int(rng.integers(3)), sample.target > 0.5
    planes = np.arange(CROP_SHAPE[axis]) + rng.integers(CROP_SHAPE[axis])
    thickness, lasso = rng.integers(1, 5), rng.random() < 0.3
    period = CROP_SHAPE[axis] if lasso else thickness * rng.integers(3, 9)
    slices = np.expand_dims(planes % period < thickness, [other for other in range(3) if other != axis])
    certain = torch.from_numpy(slices & (smooth_noise(rng, CROP_SHAPE, 24) > 0 if lasso else True))
    return replace(
        sample, guide=guidance(shown).where(~certain, (1 + CLICK_STRENGTH) * guidance(truth.float()))
    )


def with_edit(rng: np.random.Generator, sample: Sample) -> Sample:
    """The annotator overrules the image: a patch of similar tissue is clicked into or out of the organ."""
    truth = sample.target > 0.5
    surface = torch.nonzero(truth[1:] != truth[:-1])
    if not len(surface):
        return sample
    click = (surface[rng.integers(len(surface))].numpy() + rng.normal(0, 2.5, 3)).clip(
        0, np.subtract(CROP_SHAPE, 1)
    )
    index = tuple(click.astype(int))
    radii = rng.uniform(4, 13) * rng.lognormal(0, 0.25, 3)
    offsets = np.ix_(
        *(
            (np.arange(count) - at) / radius
            for count, at, radius in zip(CROP_SHAPE, click, radii, strict=True)
        )
    )
    smooth = ndimage.uniform_filter(sample.intensities.numpy(), 3)
    patch = torch.from_numpy(sum(offset**2 for offset in offsets) + ((smooth - smooth[index]) / 0.4) ** 2 < 1)
    edited = replace(sample, target=sample.target.masked_fill(patch, float(not truth[index])))
    return with_clicks(rng, edited, sample.target)
