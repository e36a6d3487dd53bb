"""From the standard trunk to one person: size, proportions, spinal curve and organs out of place."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from pleura.imaging.organs import KIDNEYS, Organ
from pleura.imaging.volume import Grid
from pleura.simulation.noise import smooth_noise


@dataclass(frozen=True)
class Pose:
    """`scale` is the person's size against the standard adult's, along each axis."""

    scale: np.ndarray
    degrees: np.ndarray
    curve_mm: float
    irregularity: float

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Pose":
        size = rng.uniform(0.58, 0.9) if rng.random() < 0.45 else rng.uniform(0.88, 1.1)
        curve = rng.normal(0, 36) if rng.random() < 0.25 else rng.normal(0, 4)
        scale = size * rng.lognormal((0, -0.03, 0), (0.05, 0.09, 0.08))
        return cls(
            scale, rng.normal(0, 4, 3) * rng.choice([1, 2.2], p=[0.85, 0.15]), curve, rng.uniform(0.6, 1.4)
        )


def body_lattice(
    rng: np.random.Generator,
    bounds: Mapping[Organ, np.ndarray],
    pose: Pose,
    grid: Grid,
    shape: tuple[int, ...],
) -> np.ndarray:
    """Where a lattice from the first to the last voxel of `grid` lies in the standard trunk.

    Returns (3, *shape) in millimetres. `bounds` are the organs' in the standard trunk.
    """
    knots = np.meshgrid(
        *(np.linspace(0, n - 1, k) for n, k in zip(grid.shape, shape, strict=True)), indexing="ij"
    )
    rotation = Rotation.from_euler("xyz", pose.degrees, degrees=True).as_matrix()
    points = grid.to_world(np.stack(knots, axis=-1)) @ rotation / pose.scale
    _curve_spine(rng, points, pose.curve_mm)
    # A deeper or shallower breath, and a chest long or short for the abdomen.
    points[..., 2] += (
        pose.irregularity * rng.normal(0, 14) * np.tanh(np.maximum(points[..., 2] + 30, 0) / 110)
    )
    for organ in (Organ.LIVER, Organ.SPLEEN, *KIDNEYS, Organ.LEFT_LUNG, Organ.RIGHT_LUNG):
        _displace_organ(rng, points, bounds[organ], pose.irregularity)
    step_mm = np.multiply(grid.shape, grid.spacing) / pose.scale / shape
    for axis in range(3):
        for wavelength_mm, amplitude_mm in ((130, 4.0), (45, 1.2)):
            wobble = smooth_noise(rng, shape, np.maximum(wavelength_mm / step_mm, 1))
            points[..., axis] += pose.irregularity * amplitude_mm * wobble
    return np.ascontiguousarray(np.moveaxis(points, -1, 0), np.float32)


def _curve_spine(rng: np.random.Generator, points: np.ndarray, curve_mm: float) -> None:
    """Scoliosis: the spine swings further than the ribs, which narrows one side, and the trunk twists."""
    x, y, z = np.moveaxis(points, -1, 0)
    swing = curve_mm * np.cos((z - rng.uniform(-40, 90)) / rng.uniform(65, 110))
    y += 0.003 * swing * x
    x -= swing * (0.45 + 0.55 * np.exp(-(x**2 + (y + 50) ** 2) / 95**2))


def _displace_organ(rng: np.random.Generator, points: np.ndarray, bounds: np.ndarray, amount: float) -> None:
    """Resize and move an organ, taking its neighbours along."""
    offsets = points - bounds.mean(axis=0)
    reach = 0.6 * (bounds[1] - bounds[0]) + 15
    weight = np.exp(-((offsets / reach) ** 2).sum(axis=-1, keepdims=True))
    stretch = (rng.normal(0, 0.11) + rng.normal(0, 0.1, 3)).clip(-0.35, 0.4)
    points += amount * weight * (offsets * stretch + rng.normal(0, (4, 4, 9)))
