"""The paper's augmentations: rotation, flip, shift, scale, brightness and contrast."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from pleura.cxr.preprocessing import GAMMA, SIZE, with_gamma
from pleura.cxr.simulated_processing import as_from_elsewhere

# The paper gives no ranges; these are ours.
ROTATION_DEGREES = 10
SHIFT = 0.05
SCALES = (0.88, 1.25)
STRETCH = 0.08


@dataclass(frozen=True, eq=False)
class FilmSample:
    """A film with what is known of each lung. NaN stands for unknown."""

    film: np.ndarray
    opacity: np.ndarray  # 1 inside boxes, at the film's size
    lungs: np.ndarray  # the patient's right, then left


def opacity_of(boxes: Sequence[Sequence[float]], lungs: np.ndarray) -> np.ndarray:
    """Boxes as a map. Without boxes, only the half of a clear lung is known."""
    if not boxes:
        return np.tile(np.repeat(np.where(lungs == 0, 0, np.nan), SIZE // 2), (SIZE, 1)).astype(np.float32)
    opacity = np.zeros((SIZE, SIZE), np.float32)
    for left, top, width, height in boxes:
        opacity[max(round(top), 0) : round(top + height), max(round(left), 0) : round(left + width)] = 1
    return opacity


def mirrored(sample: FilmSample) -> FilmSample:
    return FilmSample(sample.film[:, ::-1], sample.opacity[:, ::-1], sample.lungs[::-1])


def augmented(sample: FilmSample, random: np.random.Generator, elsewhere_share: float = 0) -> FilmSample:
    """The sample moved and relit, its film now the network's input.

    With the chance `elsewhere_share` it also gets another hospital's simulated processing.
    """
    if random.random() < 0.5:
        sample = mirrored(sample)
    angle, scale = random.uniform(-ROTATION_DEGREES, ROTATION_DEGREES), random.uniform(*SCALES)
    linear = cv2.getRotationMatrix2D((0, 0), angle, scale)[:, :2] * (1 + random.uniform(-STRETCH, STRETCH, 2))
    centre = np.full(2, (SIZE - 1) / 2)
    matrix = np.column_stack([linear, centre - linear @ centre + SIZE * random.uniform(-SHIFT, SHIFT, 2)])

    def moved(image: np.ndarray) -> np.ndarray:
        return cv2.warpAffine(np.ascontiguousarray(image), matrix, (SIZE, SIZE))

    film = moved(sample.film)
    if elsewhere_share and random.random() < elsewhere_share:
        film = as_from_elsewhere(film, random)
    # Equalised again, as a film that had been framed like this would be.
    image = with_gamma(cv2.equalizeHist(film), GAMMA * random.uniform(0.8, 1.25))
    image = (image - 0.4) * random.uniform(0.85, 1.15) + 0.4 + random.uniform(-0.06, 0.06)
    return replace(sample, film=np.clip(image, 0, 1), opacity=moved(sample.opacity))
