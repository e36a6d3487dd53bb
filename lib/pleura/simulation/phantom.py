"""Breathing children made entirely by code, for the demo and for tests.

Their texture is fixed to the body, so that it moves with the breath. No model is trained on them.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache

import cv2
import numpy as np
import torch
from torch.nn import functional

from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.skin import trimmed_to_skin_levels
from pleura.imaging.structures import OwnStructure
from pleura.imaging.volume import Grid, Volume
from pleura.simulation.body import Body, build_body
from pleura.simulation.canvas import LOWER_MM, UPPER_MM
from pleura.simulation.cavity import spine_forward_mm
from pleura.simulation.contrast import Sequence, tissue_signals
from pleura.simulation.noise import smooth_noise
from pleura.simulation.pose import Pose, body_lattice
from pleura.simulation.scanner import SliceStack, complex_noise
from pleura.simulation.tissues import LABEL_OF_TISSUE, LUNG_TISSUES, Tissue

HEART = OwnStructure("heart")
NOISE = 0.02
SIGNAL_SCALE = 1000
LATTICE = (32, 28, 36)
_IS_LUNG = np.isin(np.arange(len(Tissue)), LUNG_TISSUES)
_MOTTLED = [
    Tissue.STOMACH,
    Tissue.SMALL_BOWEL,
    Tissue.COLON,
    Tissue.GUT_WALL,
    Tissue.INNER_FAT,
    Tissue.MARROW,
]


def breathing_child(
    seed: int,
    *,
    phases: int = 6,
    shape: tuple[int, int, int] = (320, 320, 35),
    spacing: tuple[float, float, float] = (1.0, 1.0, 6.0),
    curved_spine: bool = False,
    excursion_mm: float | None = None,
    depths_mm: Iterable[float] | None = None,
    with_heart: bool = False,
) -> list[tuple[Volume, Label]]:
    """One breathing cycle from end-expiration, as bSSFP images with their true labels.

    The axes run as in a scanner's sagittal stack: to the back, to the feet, and through the slices.
    `depths_mm`, the diaphragm's descent in each image, replaces `phases` and `excursion_mm`.
    `with_heart` adds `HEART` to the labels, as a structure of a lab's own.
    """
    rng = np.random.default_rng(seed)
    body = build_body(rng, voxel_mm=max(2.5, 1.5 * spacing[0]))
    scale = rng.uniform(0.64, 0.7) * np.array([1, 1.05, 0.98])
    pose = Pose(scale, rng.normal(0, 1.5, 3), curve_mm=36.0 if curved_spine else 0.0, irregularity=0.45)
    excursion = rng.uniform(9, 15) if excursion_mm is None else excursion_mm
    if depths_mm is None:
        depths_mm = excursion * np.sin(np.pi * np.arange(phases) / phases) ** 2
    corners = np.concatenate(list(body.bounds.values()))
    middle = (0, -4, scale[2] * ((corners[:, 2].min() + corners[:, 2].max()) / 2 - 5))
    affine = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]]) @ np.diag([*spacing, 1.0])
    affine[:3, 3] = middle - affine[:3, :3] @ (np.array(shape) - 1) / 2
    grid = Grid(shape, affine)
    stack = SliceStack(grid.canonical(), axis=0)
    lattice = torch.from_numpy(body_lattice(rng, body.bounds, pose, stack.thin_grid, LATTICE))
    at_rest = functional.interpolate(
        lattice[None], stack.thin_grid.shape, mode="trilinear", align_corners=True
    )[0]
    painted = _painted(rng, body.tissues, tissue_signals(rng, Sequence.BALANCED, plain=True))
    tissue_numbers = body.tissues.astype(np.float32)

    # Breathing out passes through the same depths as breathing in.
    @lru_cache(4)
    def scanned(descent_mm: float) -> tuple[np.ndarray, np.ndarray]:
        """The signal without noise, and the tissues. One slice at a time stays in the processor's cache."""
        signal, tissues = np.empty(stack.grid.shape, np.float32), np.empty(stack.grid.shape, np.uint8)
        inhaled = _inhalation(body, descent_mm)
        for index, points in enumerate(map(inhaled, at_rest.split(stack.sub_slices, dim=1))):
            signal[index] = stack.thickened(_sampled(painted, points, "bilinear")).abs().numpy()
            tissues[index] = _sampled(tissue_numbers, stack.thickened(points), "nearest").numpy()
        return signal, tissues

    cycle = []
    for depth_mm in depths_mm:
        signal, tissues = scanned(round(float(depth_mm / scale[2]), 12))
        image = (SIGNAL_SCALE * np.abs(signal + complex_noise(rng, signal.shape, NOISE))).astype(np.int16)
        flat = trimmed_to_skin_levels(Volume(LABEL_OF_TISSUE[tissues], stack.grid.affine))
        label = Label(flat, own={HEART: _with_chambers(tissues == Tissue.HEART)} if with_heart else {})
        cycle.append((Volume(image, stack.grid.affine).on(grid), label.on(grid)))
    return cycle


def _with_chambers(myocardium: np.ndarray) -> np.ndarray:
    """Its convex hull in each sagittal slice, since the great vessels leave gaps in the wall."""
    planes = myocardium.astype(np.uint8)
    for plane in planes:
        if plane.any():
            cv2.fillConvexPoly(plane, cv2.convexHull(cv2.findNonZero(plane)), (1,))
    return planes > 0


def _painted(rng: np.random.Generator, tissues: np.ndarray, signals: np.ndarray) -> np.ndarray:
    """The signal of every voxel, with a texture that is stronger in the gut than in solid organs."""
    roughness = rng.uniform(0.01, 0.1, len(Tissue)).astype(np.float32)
    roughness[_MOTTLED] = rng.uniform(0.05, 0.35, len(_MOTTLED))
    roughness[Tissue.MUSCLE] *= 2
    roughness[list(LUNG_TISSUES)] = rng.uniform(0.1, 0.6)
    half = [(count + 1) // 2 for count in tissues.shape]
    patch = smooth_noise(rng, half, rng.uniform(1.5, 3)) + smooth_noise(rng, half, rng.uniform(5, 12))
    texture = np.tile(patch, (2, 2, 2))[tuple(map(slice, tissues.shape))]
    texture *= (roughness * signals)[tissues]
    texture += signals[tissues]
    # Lying down, the back of the lung holds more blood and less air.
    towards_back = np.linspace(1, -1, tissues.shape[1], dtype=np.float32)[:, None]
    np.multiply(texture, np.exp(rng.uniform(0, 1.8) * towards_back), out=texture, where=_IS_LUNG[tissues])
    return texture


def _sampled(values: np.ndarray, points: torch.Tensor, mode: str) -> torch.Tensor:
    """Values that span the canvas, at points (3, X, Y, Z) in millimetres."""
    unit = torch.empty(*points.shape[1:], 3)
    for axis in range(3):
        half = float(UPPER_MM[axis] - LOWER_MM[axis]) / 2
        unit[..., 2 - axis] = (points[axis] - float(LOWER_MM[axis] + half)) / half
    source = torch.from_numpy(values).float()[None, None]
    return functional.grid_sample(source, unit[None], mode, "border", align_corners=False)[0, 0]


def _inhalation(body: Body, descent_mm: float) -> Callable[[torch.Tensor], torch.Tensor]:
    """Where points were at end-expiration: the chest widens, and the viscera slide down inside it."""
    heights = np.arange(-400.0, 400.0)
    apex = body.bounds[Organ.RIGHT_LUNG][1, 2]
    descent = descent_mm * np.interp(heights, [-330, -160, -15, apex], [0.1, 0.65, 1, 0])
    by_height = np.array(
        [
            np.interp(heights, [-330, -150, 30, apex + 40], [0, 0.0014, 0.0014, 0]),
            descent,
            spine_forward_mm(heights),
            *body.cavity.section(heights),
            *body.cavity.section(heights + descent),
        ],
        np.float32,
    )
    power = body.cavity.squareness

    def inhaled(at_rest: torch.Tensor) -> torch.Tensor:
        x, y, z = at_rest
        level = (z.clamp(-400, 399) + 400).long().numpy()
        rate, drop, spine, width, depth, forward, width_then, depth_then, forward_then = (
            torch.from_numpy(values.take(level, mode="clip")) for values in by_height
        )
        widening = 1 + descent_mm * rate
        x, y = x / (1 + (widening - 1) / 2), (y + 110) / widening - 110
        inside = (x / width).abs() ** power + ((y - forward) / depth).abs() ** power < 1
        off_spine = torch.hypot(x, (y - spine).clamp(min=0))
        sliding = inside * ((off_spine - 20) / 14).clamp(0, 1)
        then = (x * width_then / width, (y - forward) * depth_then / depth + forward_then, z + drop)
        return torch.stack([now.lerp(before, sliding) for now, before in zip((x, y, z), then, strict=True)])

    return inhaled
