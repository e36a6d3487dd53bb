"""Ways to spoil a real scan, on its canonical grid. `UNSEEN` are kinds that the simulator never draws."""

import numpy as np
from scipy import ndimage

from pleura.imaging.organs import INNER_ORGANS, LUNGS, Organ
from pleura.imaging.volume import Volume
from pleura.simulation.noise import smooth_noise


def _white(image: Volume) -> float:
    return float(np.percentile(image.array, 99))


def spike(rng: np.random.Generator, image: Volume) -> np.ndarray:
    """One bad sample in k-space lays stripes over the image."""
    phase = np.tensordot(rng.normal(0, 0.25, 3) * image.grid.spacing, np.indices(image.grid.shape), 1)
    return np.abs(image.array + rng.uniform(0.1, 0.45) * _white(image) * np.exp(1j * phase))


def wrap_around(rng: np.random.Generator, image: Volume) -> np.ndarray:
    shift = int(rng.uniform(0.3, 0.5) * image.grid.shape[1])
    return image.array + rng.uniform(0.3, 0.9) * np.roll(image.array, shift, 1)


def lost_slices(rng: np.random.Generator, image: Volume) -> np.ndarray:
    axis = int(image.grid.spacing.argmax())
    gains = np.where(rng.random(image.grid.shape[axis]) < rng.uniform(0.1, 0.35), 0.15, 1)
    return image.array * np.expand_dims(gains, [other for other in range(3) if other != axis])


def failed_coil(rng: np.random.Generator, image: Volume) -> np.ndarray:
    places = [np.linspace(-1, 1, count) for count in image.grid.shape]
    slope = sum(map(np.multiply, rng.normal(0, 1.3, 3), np.ix_(*places)))
    return _noisy(rng, image.array * np.exp(slope - np.abs(slope)), 0.04 * _white(image))


def heavy_noise(rng: np.random.Generator, image: Volume) -> np.ndarray:
    return _noisy(rng, image.array, rng.uniform(0.1, 0.3) * _white(image))


def heavy_blur(rng: np.random.Generator, image: Volume) -> np.ndarray:
    return ndimage.gaussian_filter(image.array.astype(np.float32), rng.uniform(3, 8) / image.grid.spacing)


def _noisy(rng: np.random.Generator, array: np.ndarray, sigma: float) -> np.ndarray:
    return np.hypot(array + rng.normal(0, sigma, array.shape), rng.normal(0, sigma, array.shape))


UNSEEN = (spike, wrap_around, lost_slices, failed_coil, heavy_noise, heavy_blur)


def harder_neighbours(rng: np.random.Generator, image: Volume, flat: np.ndarray) -> np.ndarray:
    """Tissue below the liver is made as bright as the liver, with its own mottling; then noise and shading.

    Only slices with a labelled liver are changed, and their neighbours likewise.
    """
    array, liver = image.array.astype(np.float32), flat == Organ.LIVER
    labelled = np.flatnonzero(liver.any(axis=(1, 2)))
    nearest = labelled[np.abs(np.arange(len(flat))[:, None] - labelled).argmin(axis=1)]
    organs = ndimage.binary_dilation(np.isin(flat, INNER_ORGANS)[nearest], np.ones((1, 5, 5)))
    middle = np.argwhere(liver).mean(axis=0)
    _, y, z = np.indices(flat.shape, sparse=True)
    usual = np.median(array[liver])
    bowel = (
        ~organs
        & (array > 0.3 * usual)
        & (z < middle[2])
        & (np.abs(y - middle[1]) < 50 / image.grid.spacing[1])
    )
    share = ndimage.gaussian_filter(bowel.astype(np.float32), (0, 1, 1))
    local = ndimage.gaussian_filter(array * bowel, (0, 6, 6)) / (
        ndimage.gaussian_filter(bowel * 1.0, (0, 6, 6)) + 1e-3
    )
    array = array + share * (usual - local)
    shading = np.exp(0.2 * smooth_noise(rng, array.shape, 120 / image.grid.spacing))
    return _noisy(rng, array * shading, 0.1 * usual)


def atelectasis(rng: np.random.Generator, image: Volume, flat: np.ndarray) -> np.ndarray:
    """The lowest and hindmost third of the lungs is given the signal of soft tissue."""
    lungs = np.isin(flat, LUNGS)
    _, y, z = np.indices(flat.shape, sparse=True)
    lowness = -y * image.grid.spacing[1] - 0.5 * z * image.grid.spacing[2] + 0 * lungs
    collapsed = ndimage.gaussian_filter(1.0 * (lungs & (lowness > np.quantile(lowness[lungs], 2 / 3))), 0.6)
    tissue = 0.8 * np.median(image.array[image.array > image.array.mean()])
    return image.array + collapsed * tissue * rng.normal(1, 0.1, flat.shape)
