"""Films as other hospitals would give them: their image processing, collimation, lettering and tubes.

Each step takes and returns a square picture of bytes, of any size, and moves no anatomy.
"""

import string

import cv2
import numpy as np


def as_from_elsewhere(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A copy of the picture after a random choice of the steps, not yet equalised."""
    picture = picture.copy()
    for step, chance in _STEPS:
        if random.random() < chance:
            picture = step(picture, random)
    return picture


def smooth_field(side: int, cells: int, random: np.random.Generator) -> np.ndarray:
    """Noise of about unit strength that varies `cells` times across a square."""
    coarse = random.standard_normal((cells, cells), np.float32)
    return cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC)


def as_bytes(values: np.ndarray) -> np.ndarray:
    return values.clip(0, 255).astype(np.uint8)


def _tubes(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
    side, along = len(picture), np.linspace(0, 1, 24)[:, None]
    drawn = np.zeros_like(picture)
    for _ in range(random.integers(1, 6)):
        start, bend, end = random.uniform(-0.1, 1.1, (3, 2)) * side
        curve = ((1 - along) ** 2 * start + 2 * along * (1 - along) * bend + along**2 * end).astype(np.int32)
        level = int(random.integers(20, 110))
        cv2.polylines(drawn, [curve], False, [level], 1 + int(random.random() * side / 128), cv2.LINE_AA)
        cv2.circle(drawn, curve[-1].tolist(), int(random.random() * side / 50), [level], -1)
    return cv2.add(picture, drawn)


def _uneven_exposure(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return as_bytes(picture * (0.9 + random.uniform(0.03, 0.12) * smooth_field(len(picture), 3, random)))


def _local_contrast(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
    tiles = int(random.integers(2, 9))
    return cv2.createCLAHE(random.uniform(1, 4), (tiles, tiles)).apply(picture)


def _compressed_range(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Digital detectors' software weakens the broad shapes, so that the mediastinum can be seen through."""
    cells = int(random.integers(4, 16))
    coarse = cv2.resize(picture, (cells, cells), interpolation=cv2.INTER_AREA).astype(np.float32)
    broad = cv2.resize(coarse, picture.shape, interpolation=cv2.INTER_CUBIC)
    return as_bytes(picture - random.uniform(0.2, 0.7) * (broad - 128))


def _sharpness(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """From blurred to edge-enhanced."""
    blurred = cv2.GaussianBlur(picture, (0, 0), random.uniform(0.6, 1 + len(picture) / 128))
    amount = random.uniform(-1, 2)
    return cv2.addWeighted(picture, 1 + amount, blurred, -amount, 0)


def _narrow_window(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return picture.clip(int(random.integers(0, 35)), int(random.integers(215, 256)))


def _noise(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return as_bytes(picture + random.uniform(1, 6) * random.standard_normal(picture.shape, np.float32))


def _collimation(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
    side = len(picture)
    inwards = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)])
    corners = side * ((inwards < 0) + inwards * random.uniform(-0.04, 0.1, (4, 2)))
    field = cv2.fillConvexPoly(np.zeros_like(picture), corners.astype(np.int32), [1])
    return np.where(field, picture, np.uint8(random.choice((0, 0, 0, 30, 255))))


def _lettering(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
    side = len(picture)
    for _ in range(random.integers(1, 4)):
        text = "".join(random.choice(list(string.ascii_uppercase), random.integers(1, 9)))
        place = (int(side * random.uniform(0, 0.9)), int(side * random.choice((0.06, 0.12, 0.2, 0.95))))
        size, level = side / 256 * random.uniform(0.25, 0.7), int(random.choice((0, 255, 255)))
        cv2.putText(picture, text, place, cv2.FONT_HERSHEY_SIMPLEX, size, [level], 1, cv2.LINE_AA)
    return picture


def _jpeg(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
    encoded = cv2.imencode(".jpg", picture, (cv2.IMWRITE_JPEG_QUALITY, int(random.integers(45, 95))))[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))


# In the order in which they would happen to a film, each with its chance.
_STEPS = (
    (_tubes, 0.35),
    (_uneven_exposure, 0.4),
    (_compressed_range, 0.4),
    (_local_contrast, 0.35),
    (_sharpness, 0.5),
    (_narrow_window, 0.25),
    (_noise, 0.25),
    (_collimation, 0.3),
    (_lettering, 0.3),
    (_jpeg, 0.25),
)
