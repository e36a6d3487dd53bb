"""The phases of one subject and the motion between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from pleura.errors import PleuraError
from pleura.imaging.volume import Grid, Volume
from pleura.motion import lattice
from pleura.motion.displacement import Displacement
from pleura.motion.likeness import Likeness, likeness
from pleura.motion.registration import LEVELS, Pyramid, pyramid_of, register
from pleura.segmentation.segmenter import check_extent

# A phase and the seeds on either side of it, with one to spare.
PHASES_KEPT = 4
MOTIONS_KEPT = 32
LEAST_SHARED_VIEW = 0.25

OfTwoPhases = Callable[[int, int], Any]


class Cycle:
    """Reads and registers phases when they are first needed.

    Motion does not depend on labels, so a caller that keeps the cycle propagates a new correction sooner.
    """

    def __init__(
        self,
        phases: Sequence[Any],
        read: Callable[[Any], Volume] = lambda image: image,
        keep: Callable[[OfTwoPhases], OfTwoPhases] = lambda find: lru_cache(MOTIONS_KEPT)(find),
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        """`phases` are images, or whatever `read` gets an image from.

        `keep` gives a function a cache for its results. `pause` is called between a registration's steps.
        """
        self.count, self._pause = len(phases), pause
        self.image = lru_cache(PHASES_KEPT)(lambda phase: read(phases[phase]))
        self.motion: Callable[[int, int], Displacement] = keep(self._motion)
        self.rough_motion: Callable[[int, int], Displacement] = keep(self._rough_motion)
        self.likeness: Callable[[int, int], Likeness] = keep(self._likeness)
        self._pyramid = lru_cache(PHASES_KEPT)(self._build_pyramid)

    def free_images(self) -> None:
        """Give back their memory now. They are read again if they are needed."""
        self.image.cache_clear()
        self._pyramid.cache_clear()

    def grid(self, phase: int) -> Grid:
        return self.image(phase).grid.canonical()

    def _build_pyramid(self, phase: int) -> Pyramid:
        check_extent(self.grid(phase))
        return pyramid_of(self.image(phase))

    def _motion(self, phase: int, other: int) -> Displacement:
        if phase == other:
            return Displacement.none(self.grid(phase))
        if not _share_a_view(self.grid(phase), self.grid(other)):
            raise PleuraError(
                f"Phases {phase} and {other} show different places, by their headers. "
                "Check that they are phases of one scan."
            )
        return register(self._pyramid(phase), self._pyramid(other), pause=self._pause)

    def _likeness(self, phase: int, other: int) -> Likeness:
        return likeness(self._pyramid(phase), self._pyramid(other))

    def _rough_motion(self, phase: int, other: int) -> Displacement:
        return register(self._pyramid(phase), self._pyramid(other), LEVELS[:-1], self._pause)


def _share_a_view(first: Grid, second: Grid) -> bool:
    def seen(grid: Grid, other: Grid) -> float:
        return Volume(np.ones(other.shape, bool), other.affine).on(lattice.coarsened(grid, 20)).array.mean()

    return max(seen(first, second), seen(second, first)) >= LEAST_SHARED_VIEW
