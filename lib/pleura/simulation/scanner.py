"""What a scanner does to a body: thick slices, coils, artefacts and noise."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import fft

from pleura.imaging.volume import Grid
from pleura.simulation.cavity import spine_forward_mm
from pleura.simulation.noise import slice_noise, smooth_noise


@dataclass(frozen=True)
class SliceStack:
    """A canonical grid whose slices, along `axis`, are each the mean of several thin ones."""

    grid: Grid
    axis: int
    sub_slice_mm: float = 2.8

    @property
    def sub_slices(self) -> int:
        return max(1, round(self.grid.spacing[self.axis] / self.sub_slice_mm))

    @property
    def thin_grid(self) -> Grid:
        factors = np.where(np.arange(3) == self.axis, self.sub_slices, 1)
        to_thick = np.diag([*1 / factors, 1.0])
        to_thick[:3, 3] = (1 / factors - 1) / 2
        return Grid(tuple(int(count) for count in factors * self.grid.shape), self.grid.affine @ to_thick)

    def thickened(self, thin: torch.Tensor) -> torch.Tensor:
        axis = self.axis - 3
        return (
            sum(thin.unflatten(axis, (-1, self.sub_slices)).unbind(axis), torch.zeros(())) / self.sub_slices
        )


def coil_shading(rng: np.random.Generator, points: np.ndarray) -> np.ndarray:
    """Surface coils fade with depth and towards the ends of the field; implants and banding cut holes.

    Returns the gain at a coarse lattice of body points (3, X, Y, Z).
    """
    x, y, z = points
    log_gain = rng.uniform(0.03, 0.28) * smooth_noise(rng, x.shape, np.divide(x.shape, rng.uniform(1, 3)))
    rim = np.hypot(x / 160, y / 120).clip(max=1.2) ** 3
    log_gain += rng.uniform(-0.15, 0.6) * rim + rng.normal(0, 0.15) * y.clip(-130, 130) / 100
    along = np.linspace(-1, 1, x.shape[2]) + rng.normal(0, 0.2)
    gain = np.exp(log_gain - rng.exponential(0.3) * along**4)
    if rng.random() < 0.2:
        off_resonance = smooth_noise(rng, x.shape, np.divide(x.shape, 2)) * (0.3 + rim + along**2)
        gain *= 1 - rng.uniform(0.4, 0.9) * np.exp(-((np.cos(off_resonance) / 0.22) ** 2))
    if rng.random() < 0.12:
        for side in (-1, 1):
            rod = np.hypot(x - side * rng.uniform(15, 45), y - spine_forward_mm(z) + rng.uniform(25, 50))
            beyond_ends = np.maximum(np.abs(z - rng.uniform(-60, 80)) - rng.uniform(5, 110), 0)
            gain *= 1 - np.exp(-((np.hypot(rod, beyond_ends) / rng.uniform(14, 32)) ** 4))
    return gain


def acquired(rng: np.random.Generator, signal: np.ndarray, phase_axis: int, coarseness: float) -> np.ndarray:
    """The magnitude image of complex slices (slices, rows, columns), with ghosts, ringing and noise.

    The scanner resolves `coarseness` pixels at best. `phase_axis` is 1 or 2.
    """
    if rng.random() < 0.4:
        signal = signal + np.float32(rng.uniform(0.01, 0.08)) * np.roll(
            signal, rng.integers(signal.shape[phase_axis]), phase_axis
        )
    if rng.random() < 0.35:
        # Motion smears signal along the phase-encoding direction, over the lungs and out into the air.
        streaks = 1 + slice_noise(rng, signal.shape, rng.uniform(2, 20, 2))
        signal = (
            signal + np.float32(rng.uniform(0.02, 0.14)) * signal.mean(phase_axis, keepdims=True) * streaks
        )
    gains = rng.normal(1, rng.exponential(0.025), (len(signal), 1, 1)).astype(np.float32)
    signal = signal * gains + complex_noise(rng, signal.shape, coarseness * np.exp(rng.uniform(-5.7, -3.1)))
    window = np.outer(*(_k_space_window(rng, count, coarseness) for count in signal.shape[1:]))
    return np.abs(fft.ifft2(fft.fft2(signal) * window))


def _k_space_window(rng: np.random.Generator, count: int, coarseness: float) -> np.ndarray:
    """Cut off sharply it rings, tapered it blurs, and raised towards its edge it sharpens."""
    frequency = np.abs(fft.fftfreq(count)) * 2 * coarseness * rng.uniform(1, 1.3)
    return (
        np.exp((rng.uniform(-1.6, 0.3) - 0.7 * (coarseness - 1)) * frequency.clip(max=1) ** 2)
        * (frequency <= 1)
    ).astype(np.float32)


def complex_noise(rng: np.random.Generator, shape: tuple[int, ...], sigma: float) -> np.ndarray:
    generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
    return torch.complex(*float(sigma) * torch.randn(2, *shape, generator=generator)).numpy()
