"""A trunk of quadrics, whose volumes and motions have closed forms, and a free-breathing scan of it."""

from dataclasses import dataclass

import numpy as np

from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.volume import Grid, Volume

HALF_WIDTH, HALF_DEPTH, APEX, DOME_HEIGHT = 46.0, 55.0, 110.0, 25.0
LUNG_CENTRES = {Organ.RIGHT_LUNG: 56.0, Organ.LEFT_LUNG: -56.0}
# Centre, half-axes, and motion for each millimetre that the right dome descends.
ELLIPSOIDS = {
    Organ.LIVER: ((50, 5, -65), (52, 50, 32), (0, 0.3, -0.9)),
    Organ.SPLEEN: ((-65, -10, -60), (27, 35, 26), (0, 0, -0.7)),
    Organ.RIGHT_KIDNEY: ((45, -35, -125), (26, 20, 24), (0, 0, -0.5)),
    Organ.LEFT_KIDNEY: ((-45, -35, -120), (26, 20, 26), (0, 0, -0.4)),
}


def sagittal_grid(pixel_mm=1.0, slice_mm=6.0, offset=(0, 0, 0)):
    shape = (round(180 / pixel_mm), round(320 / pixel_mm), round(250 / slice_mm))
    affine = np.array([[0, 0, -slice_mm, 123], [-pixel_mm, 0, 0, 90], [0, -pixel_mm, 0, 140], [0, 0, 0, 1.0]])
    affine[:3, 3] += offset
    return Grid(shape, affine)


@dataclass(frozen=True)
class Trunk:
    """Each lung is an elliptic cylinder on a paraboloid. The left dome descends 0.8 times as far."""

    descent_mm: float = 0.0
    widening_mm: float = 0.0
    left_descent_mm: float | None = None

    def descent(self, lung):
        if lung is Organ.LEFT_LUNG and self.left_descent_mm is not None:
            return self.left_descent_mm
        return self.descent_mm * (1.0 if lung is Organ.RIGHT_LUNG else 0.8)

    def volume_ml(self, organ):
        if organ in ELLIPSOIDS:
            return 4 / 3 * np.pi * np.prod(ELLIPSOIDS[organ][1]) / 1000
        depth = HALF_DEPTH + self.widening_mm
        mean_height = APEX + self.descent(organ) + DOME_HEIGHT * (1 + (depth / HALF_DEPTH) ** 2) / 4
        return np.pi * HALF_WIDTH * depth * mean_height / 1000

    def flat(self, x, y, z):
        inside = ((x / 120) ** 4 + (y / (75 + self.widening_mm)) ** 4 < 1) & (z < 125) & (z > -172)
        flat = inside.astype(np.uint8)
        for organ, (centre, axes, motion) in ELLIPSOIDS.items():
            moved = np.add(centre, np.multiply(motion, self.descent_mm))
            flat[sum(((p - c) / r) ** 2 for p, c, r in zip((x, y, z), moved, axes, strict=True)) < 1] = organ
        for lung, centre in LUNG_CENTRES.items():
            across = ((x - centre) / HALF_WIDTH) ** 2
            floor = -self.descent(lung) - DOME_HEIGHT * (across + (y / HALF_DEPTH) ** 2)
            flat[(across + (y / (HALF_DEPTH + self.widening_mm)) ** 2 < 1) & (z > floor) & (z < APEX)] = lung
        return flat

    def label(self, grid):
        return Label(Volume(self.flat(*_coordinates(grid)), grid.affine))

    def image(self, grid, rng):
        """With vessels that move as the liver does, partial volume along the body, and noise."""
        x, y, z = _coordinates(grid)
        vessels = np.sin(y / 5 + x) * np.sin((z + 0.9 * self.descent_mm) / 6)
        layers = [self.flat(x, y, z + part * grid.spacing[1]) for part in (-0.25, 0.25)]
        brightness = np.array([10, 500, 60, 60, 800, 800, 350, 650])
        signal = sum(brightness[flat] + 120 * vessels * (flat == Organ.LIVER) for flat in layers) / 2
        return Volume(np.abs(signal + rng.normal(0, 15, grid.shape)).astype(np.uint16), grid.affine)


def _coordinates(grid):
    """Of a grid from `sagittal_grid`, as arrays that broadcast."""
    i, j, k = np.ogrid[tuple(slice(size) for size in grid.shape)]
    (*_, dx, x), (dy, *_, y), (_, dz, _, z) = grid.affine[:3]
    return x + dx * k, y + dy * i, z + dz * j


def breathing(rng, locations, frames, *, depth_mm=12.0, period_s=3.2, sighs=0.08, drift_mm=1.5):
    """The diaphragm's descent at (location, frame), scanned one location after another at 0.48 s a frame.

    Breaths vary by a tenth in depth and length, some are sighs, and the resting level wanders.
    """
    times = 0.48 * np.arange(locations * frames)
    count = int(2 * times[-1] / period_s) + 2
    sigh = rng.random(count) < sighs
    lengths = period_s * rng.normal(1, 0.1, count) * np.where(sigh, 1.6, 1)
    depths = depth_mm * rng.normal(1, 0.1, count) * np.where(sigh, 2.2, 1)
    progress = np.interp(times + rng.uniform(0, period_s), np.r_[0, lengths.cumsum()], np.arange(count + 1))
    wander = drift_mm * np.sin(2 * np.pi * times / 70 + rng.uniform(0, 2 * np.pi))
    return (depths[progress.astype(int)] * breath_shape(progress % 1) + wander).reshape(locations, frames)


INHALING = 0.45


def breath_shape(fraction):
    return np.sin(np.pi * np.interp(fraction, [0, INHALING, 1], [0, 0.5, 1])) ** 2


def true_depths(phases, inspiration):
    """The share of a whole breath in each phase, when each limb is cut into equal times."""
    return breath_shape(np.interp(np.arange(phases), [0, inspiration, phases], [0, INHALING, 1]))
