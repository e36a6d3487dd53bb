"""Random scans of a body, over the range of protocols that a model should cope with."""

import numpy as np
import torch
from scipy import ndimage

from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import KIDNEYS, Organ
from pleura.imaging.volume import Grid, Volume
from pleura.segmentation.resampling import resample
from pleura.simulation.appearance import Appearance
from pleura.simulation.canvas import LOWER_MM, UPPER_MM
from pleura.simulation.contrast import Sequence
from pleura.simulation.fine_body import FineBody
from pleura.simulation.noise import resized
from pleura.simulation.pose import Pose, body_lattice
from pleura.simulation.scanner import SliceStack, acquired, coil_shading

SAGITTAL, CORONAL, AXIAL = range(3)
# The chance of each `Sequence`, by the axis of the slices.
_SEQUENCE_CHANCES = ((0.6, 0.1, 0.15, 0.15), (0.2, 0.15, 0.5, 0.15), (0.15, 0.55, 0.15, 0.15))
LATTICE = (22, 18, 26)
SUB_SLICE_MM = 2.0
COARSE_SCAN_CHANCE = 0.1
SLAB_SHAPE = (3, 160, 160)
_SLAB_CHANCES = {Organ.LIVER: 3.0, Organ.SPLEEN: 1.6}


def simulate_scan(
    rng: np.random.Generator, body: FineBody, pixel_mm: float | None = None
) -> tuple[Volume, Label]:
    """A canonical image and its label. The skin is not trimmed to its levels.

    Without `pixel_mm` the pixels are as coarse as ABCNet's crops, which is quicker.
    """
    pose = Pose.random(rng)
    stack = _random_stack(rng, body, pose, pixel_mm or rng.uniform(1.9, 2.8) * pose.scale.mean())
    lattice = body_lattice(rng, body.bounds, pose, stack.grid, LATTICE)
    return _scanned(rng, body, stack, lattice, Box.whole(stack.grid.shape))


def simulate_slab(rng: np.random.Generator, body: FineBody, pixel_mm: float) -> tuple[Volume, Label]:
    """A few slices of such a scan, around a point on some organ's surface."""
    pose = Pose.random(rng)
    stack = _random_stack(rng, body, pose, pixel_mm)
    lattice = body_lattice(rng, body.bounds, pose, stack.grid, LATTICE)
    chances = np.array([_SLAB_CHANCES.get(organ, 1.0) for organ in body.surfaces])
    surface = list(body.surfaces.values())[rng.choice(len(chances), p=chances / chances.sum())]
    knot = np.unravel_index(np.square(lattice.T - rng.choice(surface)).sum(axis=-1).T.argmin(), LATTICE)
    middle = (knot + rng.uniform(-0.5, 0.5, 3)) / np.subtract(LATTICE, 1) * stack.grid.shape
    size = np.minimum(np.roll(SLAB_SHAPE, stack.axis), stack.grid.shape)
    lower = np.rint(middle - size / 2).clip(0, stack.grid.shape - size)
    return _scanned(rng, body, stack, lattice, Box(lower, lower + size))


def _scanned(
    rng: np.random.Generator, body: FineBody, stack: SliceStack, lattice: np.ndarray, box: Box
) -> tuple[Volume, Label]:
    """The part of the stack in `box`. The work is done with the slices along the first axis."""
    order = [stack.axis, *(axis for axis in range(3) if axis != stack.axis)]
    shape, pixel_mm = box.size.astype(int)[order].tolist(), float(stack.grid.spacing[order[1]])
    knots_per_voxel = np.subtract(LATTICE, 1) / np.maximum(np.subtract(stack.grid.shape, 1), 1)
    on_lattice = Box(*(((corner - 0.5) * knots_per_voxel + 0.5)[order] for corner in (box.lower, box.upper)))

    def sampled(values: np.ndarray, counts: list[int]) -> torch.Tensor:
        return resample(values.transpose(order), on_lattice, counts, smooth=False)

    points = [sampled(axis, [shape[0] * stack.sub_slices, *shape[1:]]) for axis in lattice]
    if rng.random() < 0.5:
        _breathe_between_slices(rng, points[2].unflatten(0, (shape[0], -1)))
    tissues = _tissues_at(body, points).unflatten(0, (shape[0], -1)).movedim(1, -1).int()
    sequence = Sequence(rng.choice(len(Sequence), p=_SEQUENCE_CHANCES[stack.axis]))
    signal, flat = Appearance.random(rng, sequence).of(rng, tissues.contiguous(), pixel_mm)
    signal *= sampled(coil_shading(rng, lattice), shape).numpy()
    resolution_mm = rng.uniform(2.5, 4.2) if rng.random() < COARSE_SCAN_CHANCE else rng.uniform(1, 2.1)
    phase_axis = 1 + int(rng.random() < (0.8 if stack.axis == AXIAL else 0.2))
    image = acquired(rng, signal, phase_axis, max(1, resolution_mm / pixel_mm))
    if rng.random() < 0.3:
        # Many scanners blank the background.
        image = np.maximum(image - np.float32(rng.uniform(0.01, 0.04)), 0)
    if rng.random() < 0.3:
        image *= _near_body(rng, flat)
    affine = stack.grid.affine.copy()
    affine[:3, 3] = stack.grid.to_world(box.lower)
    image, flat = (np.ascontiguousarray(array.transpose(np.argsort(order))) for array in (image, flat))
    return Volume(image, affine), Label(Volume(flat, affine))


def _tissues_at(body: FineBody, points: list[torch.Tensor]) -> torch.Tensor:
    index = torch.zeros(points[0].shape, dtype=torch.int32)
    for along, count, lower, upper in zip(points, body.tissues.shape, LOWER_MM, UPPER_MM, strict=True):
        index = index.mul_(count).add_(
            along.sub_(lower).mul_(count / (upper - lower)).clamp_(0, count - 1).int()
        )
    return torch.from_numpy(body.tissues.take(index.numpy()))


def _near_body(rng: np.random.Generator, flat: np.ndarray) -> np.ndarray:
    """Parallel imaging leaves a halo of noise round the body, and nothing beyond it."""
    return resized(ndimage.maximum_filter(flat[:, ::3, ::3] > 0, rng.choice([3, 5, 7])), flat.shape) > 0.3


def _random_stack(rng: np.random.Generator, body: FineBody, pose: Pose, pixel_mm: float) -> SliceStack:
    axis = int(rng.choice(3, p=(0.48, 0.19, 0.33)))
    apex = body.bounds[Organ.RIGHT_LUNG][1, 2]
    bottom = min(body.bounds[kidney][0, 2] for kidney in KIDNEYS)
    half_width, half_depth = rng.uniform(135, 225 if axis == CORONAL else 190), rng.uniform(115, 165)
    lower = np.array([-half_width, -half_depth, bottom - rng.uniform(-25, 80)])
    upper = np.array([half_width, half_depth, apex + rng.uniform(10, 125 if axis == CORONAL else 70)])
    if rng.random() < (0.15, 0.1, 0.85)[axis]:
        upper[2] = rng.uniform(-8, 80)
    elif rng.random() < 0.3:
        lower[2] = rng.uniform(-150, -55)
    if axis == SAGITTAL and rng.random() < 0.38:
        inner = rng.uniform(-25, 50)
        outer = max(inner + 75, rng.uniform(115, 185))
        lower[0], upper[0] = (inner, outer) if rng.random() < 0.55 else (-outer, -inner)
        upper[2] = min(upper[2], rng.uniform(35, 330))
    lower, upper = (np.clip(corner, LOWER_MM, UPPER_MM) * pose.scale for corner in (lower, upper))
    spacing = np.full(3, pixel_mm)
    spacing[axis] = rng.uniform(3.5, 9.5 if axis == AXIAL else 7.5)
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = lower + spacing / 2
    return SliceStack(
        Grid(tuple(int(count) for count in np.ceil((upper - lower) / spacing)), affine), axis, SUB_SLICE_MM
    )


def _breathe_between_slices(rng: np.random.Generator, heights: torch.Tensor) -> None:
    """Each slice is taken at its own moment, so the diaphragm steps from one to the next."""
    shifts = torch.from_numpy(rng.normal(0, rng.uniform(0.5, 3), (len(heights), 1, 1, 1))).float()
    heights += shifts * (1 - ((heights + 40) / 190) ** 2).clamp(min=0)
