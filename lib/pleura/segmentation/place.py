"""Where to look for a lab's own structure: its usual place among the organs' boxes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from pleura.imaging.boxes import Box
from pleura.imaging.organs import Organ
from pleura.imaging.volume import Grid

# A few scans understate how much a place varies, and more so the further it is from the organ.
LEAST_ERROR_MM = 4.0
ERROR_PER_MM = 0.15
ERRORS_SEARCHED = 1.5


@dataclass(frozen=True)
class Place:
    """By organ name: the structure's two corners as parts of that organ's box, and their errors."""

    corners: dict[str, list[list[float]]]
    errors_mm: dict[str, list[list[float]]]

    @classmethod
    def fit(cls, scans: Iterable[tuple[Box, Mapping[Organ, Box], Grid]]) -> Place:
        """From the structure's box and the organs' boxes in each scan."""
        seen = defaultdict(list)
        for box, organs, grid in scans:
            for organ, frame in organs.items():
                parts = (np.stack([box.lower, box.upper]) - frame.lower) / frame.size
                seen[organ.key].append((parts, np.tile(frame.size * grid.spacing, (2, 1))))
        corners, errors = {}, {}
        for name, rows in seen.items():
            parts, sizes_mm = np.moveaxis(np.array(rows), 1, 0)
            mean = parts.mean(axis=0)
            beyond_mm = np.linalg.norm(
                (mean - mean.clip(0, 1)) * sizes_mm.mean(axis=0), axis=1, keepdims=True
            )
            spread_mm = np.sqrt(np.square((parts - mean) * sizes_mm).mean(axis=0))
            least_mm = (LEAST_ERROR_MM + ERROR_PER_MM * beyond_mm) * (1 + 1 / len(rows))
            corners[name] = mean.round(3).tolist()
            errors[name] = np.hypot(spread_mm, least_mm).round(1).tolist()
        return cls(corners, errors)

    def error_mm(self, organs: Iterable[str]) -> np.ndarray:
        """How far each side of the expected box may be off, given these organs' boxes."""
        return np.min([self.errors_mm[name] for name in organs], axis=0)

    def search_box(self, organs: Mapping[Organ, Box], grid: Grid) -> Box | None:
        """A box that should hold the structure; None if no organ tells, or if it lies outside the scan."""
        frames = {organ.key: box for organ, box in organs.items() if organ.key in self.corners}
        if not frames:
            return None
        estimates = [box.lower + np.array(self.corners[name]) * box.size for name, box in frames.items()]
        weights = np.array([self.errors_mm[name] for name in frames]) ** -4.0
        lower, upper = np.average(estimates, axis=0, weights=weights)
        return widened(Box(lower, upper), self.error_mm(frames), grid)


def widened(box: Box, error_mm: np.ndarray, grid: Grid) -> Box | None:
    """With room for an error on each of its six sides; None if nothing of it is in the scan."""
    below, above = ERRORS_SEARCHED * error_mm / grid.spacing
    box = Box(box.lower - below, box.upper + above).clipped(grid.shape)
    return box if (box.size > 0).all() else None
