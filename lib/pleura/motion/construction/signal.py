"""The breathing signal of one location, from the flux of optical flow."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

# Ours. Flow is far more precise than a pixel, so coarse pixels cost little accuracy and remove noise.
PIXEL_MM = 2.8
_MIN_PIXELS = 32
_BODY_OF_BRIGHTEST = 0.08
_REFINEMENTS = 3


@dataclass(frozen=True, eq=False)
class Signal:
    """For each frame: the depth of breath, and the body's motion that breathing does not explain.

    Depth grows on inspiration. Its unit is the travel of the most mobile tissue, and its zero is arbitrary.
    `chest_mm` is the width of the chest within the slice, also from an arbitrary zero.
    """

    depth_mm: np.ndarray
    other_motion_mm: np.ndarray
    chest_mm: np.ndarray


def breathing_signal(frames: Sequence[np.ndarray], pixel_steps: np.ndarray) -> Signal:
    """`pixel_steps` holds the RAS step along each of the frames' two axes."""
    spacing = np.linalg.norm(pixel_steps, axis=1)
    images = _reduced(frames, spacing)
    pixel_mm = spacing * frames[0].shape / images.shape[1:]
    mean = images.mean(axis=0)
    body = ndimage.binary_fill_holes(mean > 255 * np.sqrt(_BODY_OF_BRIGHTEST))
    # Beside the body there is only noise, which changes more over time than from place to place.
    if not body.any() or mean.var() <= images.var(axis=0, dtype=np.float32).mean():
        return _still(len(frames))
    flow_mm = _flow(images) * pixel_mm.astype(np.float32)
    flow_mm -= flow_mm.mean(axis=0)
    to_feet = -pixel_steps[:, 2] / spacing
    found = _weighted(flow_mm[:, body], _flux(flow_mm, body, to_feet))
    return Signal(*found, _chest_width(flow_mm, body, to_feet)) if found else _still(len(frames))


def _reduced(frames: Sequence[np.ndarray], spacing: np.ndarray) -> np.ndarray:
    """Small 8-bit frames. The square root lifts the dim liver against fat and vessels."""
    size = (
        (frames[0].shape * np.minimum(spacing / PIXEL_MM, 1)).round().clip(_MIN_PIXELS).astype(int).tolist()
    )
    small = np.stack(
        [cv2.resize(frame.astype(np.float32).T, size, interpolation=cv2.INTER_AREA).T for frame in frames]
    )
    darkest, brightest = np.percentile(small[:: max(len(small) // 8, 1)], [1, 99])
    scaled = ((small - darkest) / max(brightest - darkest, 1e-12)).clip(0, 1)
    return np.ascontiguousarray(255 * np.sqrt(scaled), np.uint8)


def _flow(images: np.ndarray) -> np.ndarray:
    """(frame, i, j, axis) in pixels, from the most typical frame: summed steps between frames would drift."""
    distances = np.abs(images - images.mean(axis=0, dtype=np.float32)).mean(axis=(1, 2))
    reference = images[distances.argmin()]
    matcher = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    matcher.setFinestScale(0)
    return np.stack([matcher.calc(reference, image, None) for image in images])[..., ::-1]  # type: ignore[call-overload]


def _flux(flow_mm: np.ndarray, body: np.ndarray, to_feet: np.ndarray) -> np.ndarray:
    """Mean flow to the feet through the body's cross-sections, plus mean flow out through its outline."""
    outward = -np.stack(np.gradient(ndimage.gaussian_filter(body.astype(np.float32), 1)), axis=-1)
    weights = body[..., None] * to_feet / body.sum() + outward / max(np.abs(outward).sum(), 1)
    return flow_mm.reshape(len(flow_mm), -1) @ weights.astype(np.float32).ravel()


def _chest_width(flow_mm: np.ndarray, body: np.ndarray, to_feet: np.ndarray) -> np.ndarray:
    """How far the body's two edges move apart, over its upper half."""
    down = int(np.abs(to_feet).argmax())
    across, rows = np.moveaxis(flow_mm[..., 1 - down], 1 + down, 1), np.moveaxis(body, down, 0)
    levels = np.flatnonzero(rows.any(axis=1))[:: 1 if to_feet[down] > 0 else -1]
    chest = levels[: (len(levels) + 1) // 2]
    first, last = rows[chest].argmax(axis=1), rows.shape[1] - 1 - rows[chest, ::-1].argmax(axis=1)
    return (across[:, chest, last] - across[:, chest, first]).mean(axis=1).astype(float)


def _weighted(flow_mm: np.ndarray, flux: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The flux again, each pixel weighted by how cleanly it follows it. That mutes heart, bowel and noise.

    Returns the depth and the motion that it does not explain; None if nothing moves.
    """
    flows = flow_mm.reshape(len(flow_mm), -1)
    variance, depth = flows.var(axis=0), flux
    for _ in range(_REFINEMENTS):
        if depth.std() < 1e-6:
            return None
        depth = depth / depth.std()
        gains = depth @ flows / len(depth)
        # The floor keeps a few quiet pixels from taking all the weight.
        weights = gains / (variance - gains**2 + 0.25 * variance.mean())
        depth = flows @ weights / (gains @ weights)
    depth = depth * np.sign(depth @ flux)
    unexplained = np.abs(flows - np.outer(depth, depth @ flows / (depth @ depth))).mean(axis=1)
    travel = np.percentile(np.linalg.norm(gains.reshape(-1, 2), axis=1), 95)
    return (depth * travel).astype(float), unexplained.astype(float)


def _still(count: int) -> Signal:
    return Signal(*np.zeros((3, count)))
