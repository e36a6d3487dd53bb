"""Real pairs of phases with known matches, made harder by motion that is added to them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from pleura.imaging.formats import read_volume
from pleura.imaging.volume import RAS_TO_LPS, Volume
from pleura.motion.displacement import Displacement

NOISE = 0.04
# Below the skin: tissue slides at the first depth, and sideways motion is whole at the second.
WALL_MM, CORE_MM = 20, 45
POINTS = 2000


@dataclass(frozen=True)
class Pair:
    """The RAS points `starts` of `fixed` lie at `ends` in `moving`."""

    fixed: Volume
    moving: Volume
    starts: np.ndarray
    ends: np.ndarray

    def errors_mm(self, motion: Displacement) -> np.ndarray:
        return np.linalg.norm(motion.move(self.starts) - self.ends, axis=1)

    def reversed(self) -> "Pair":
        return Pair(self.moving, self.fixed, self.ends, self.starts)

    def mirrored(self) -> "Pair":
        mirror = np.diag([-1.0, 1, 1, 1])
        images = (Volume(image.array, mirror @ image.affine) for image in (self.fixed, self.moving))
        return Pair(*images, self.starts @ mirror[:3, :3], self.ends @ mirror[:3, :3])


def harder_pairs(folder: Path) -> Iterator[tuple[str, str, Pair]]:
    """What the truth is, the kind of motion, and the pair, for one person's scans."""
    marks = json.loads((folder / "landmarks_lps_mm.json").read_text())
    names = ("inhale2", "exhale")
    inhale, exhale = (read_volume(folder / f"{name}.nii.gz").canonical() for name in names)
    points = (np.vstack(list(marks[name].values())) @ RAS_TO_LPS[:3, :3] for name in names)
    real = Pair(inhale, exhale, *points)
    yield "landmarks", "as scanned", real
    yield "landmarks", "reversed and mirrored", real.reversed().mirrored()
    for name, field in _motions(inhale).items():
        yield "landmarks", name, _with_motion(real, field)
    motions = _motions(exhale)
    for name in list(motions)[1:]:
        yield "made-up field", name, _from_field(exhale, motions[name] + motions["15 mm deeper, sliding"])


def _motions(image: Volume) -> dict[str, np.ndarray]:
    """In mm, from each voxel of the moved image to where it was."""
    depth, spacing = _depth_mm(image), image.grid.spacing
    inside, core = ((depth - WALL_MM) / 3).clip(0, 1), ((depth - 10) / (CORE_MM - 10)).clip(0, 1)
    _, front, up = ((np.indices(depth.shape).T - np.array(depth.shape) / 2) * spacing).T
    none, lower = np.zeros(depth.shape), np.exp(-0.5 * ((up + 30) / 45) ** 2)
    return {
        "15 mm deeper, sliding": np.stack([none, -4 * core, 15 * inside]),
        "8 mm to the right": np.stack([-8 * core, none, none]),
        "8 mm to the left": np.stack([8 * core, none, none]),
        "twisted by up to 12 mm": np.stack([12 * np.tanh(front / 30) * lower * core, none, none]),
        "12 mm forwards, low down": np.stack([none, -12 * lower * core, none]),
    }


def _depth_mm(image: Volume) -> np.ndarray:
    smooth = ndimage.gaussian_filter(image.array.astype(np.float32), 2 / image.grid.spacing)
    tissue = smooth > 0.08 * np.percentile(smooth, 99)
    body = np.maximum.accumulate(tissue, 1) & np.maximum.accumulate(tissue[:, ::-1], 1)[:, ::-1]
    return ndimage.gaussian_filter(
        ndimage.distance_transform_edt(body, image.grid.spacing), 4 / image.grid.spacing
    )


def _moved(image: Volume, field: np.ndarray) -> Volume:
    points = np.indices(image.grid.shape) + (field.T / image.grid.spacing).T
    return image.with_array(ndimage.map_coordinates(image.array, points, np.float32, 1, "nearest"))


def _with_motion(pair: Pair, field: np.ndarray) -> Pair:
    """Without the landmarks that leave the view, or that the sliding surface cuts."""
    grid = pair.fixed.grid
    before = places = grid.to_index(pair.starts)
    for _ in range(30):
        steps = np.stack([ndimage.map_coordinates(part, places.T, order=1, mode="nearest") for part in field])
        left = before - steps.T / grid.spacing - places
        places = places + left / 2
    kept = (np.abs(left) < 0.05).all(axis=1) & _in_view(places, pair.fixed)
    return Pair(_moved(pair.fixed, field), pair.moving, grid.to_world(places[kept]), pair.ends[kept])


def _from_field(image: Volume, field: np.ndarray) -> Pair:
    """Scored at random points of the body's tissue. Each image gets noise of its own."""
    rng, moved, bright = np.random.default_rng(0), _moved(image, field), np.percentile(image.array, 99)
    places = rng.permutation(np.argwhere(moved.array > 0.15 * bright))[:POINTS]
    ends = places + field[:, *places.T].T / image.grid.spacing
    noisy = (
        one.with_array(np.abs(one.array + rng.normal(0, NOISE * bright, one.grid.shape)).astype(np.float32))
        for one in (moved, image)
    )
    kept = _in_view(ends, image)
    return Pair(*noisy, image.grid.to_world(places[kept]), image.grid.to_world(ends[kept]))


def _in_view(indices: np.ndarray, image: Volume) -> np.ndarray:
    return ((indices > -0.5) & (indices < np.array(image.grid.shape) - 0.5)).all(axis=1)
