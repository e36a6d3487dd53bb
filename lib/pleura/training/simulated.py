"""An endless supply of simulated cases."""

import itertools
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pleura.imaging.organs import INNER_ORGANS
from pleura.simulation.ct import CtTextures
from pleura.simulation.fine_body import FineBody, build_fine_body
from pleura.simulation.scans import simulate_scan, simulate_slab
from pleura.simulation.sources import Source
from pleura.training.cases import Case, NextCase
from pleura.training.pool import CasePool

GENERATED_SHARE = 0.2
# A body takes 50 MB, and as long to build as 10 scans or 150 slabs.
BODIES_KEPT = 40
SCANS_PER_BODY = 30
SLABS_PER_SCAN = 15
DRAWS_PER_SCAN = 9
DRAWS_PER_SLAB = 3
COARSE_SLAB_CHANCE = 0.12


class Simulator:
    """Cases drawn from a stock of bodies that is renewed as it is used. With no sources all are generated."""

    def __init__(
        self,
        rng: np.random.Generator,
        standard_median: float,
        sources: Sequence[Source] = (),
        textures: CtTextures | None = None,
    ) -> None:
        self._rng, self._median, self._textures = rng, standard_median, textures
        self._sources = itertools.cycle([sources[index] for index in rng.permutation(len(sources))])
        self._bodies: deque[FineBody] = deque(maxlen=BODIES_KEPT)
        self._scans_left = 0.0

    def body(self, scans: float = 1) -> FineBody:
        """A body to make this many scans of."""
        if self._scans_left <= 0:
            source = next(self._sources, None) if self._rng.random() > GENERATED_SHARE else None
            self._bodies.append(build_fine_body(self._rng, source, self._textures))
            # New bodies come sooner while there are few.
            self._scans_left = min(SCANS_PER_BODY, 8 * len(self._bodies))
        self._scans_left -= scans
        return self._bodies[self._rng.integers(len(self._bodies))]

    def scans(self) -> NextCase:
        """Whole scans, for DL-R, ABCNet and the click head."""
        return CasePool(self._rng, self._scan, DRAWS_PER_SCAN)

    def slabs(self) -> NextCase:
        """A few slices at a real scan's resolution, for the edge network."""
        return CasePool(self._rng, self._slab, DRAWS_PER_SLAB)

    def _scan(self) -> Case:
        return Case.of(*simulate_scan(self._rng, self.body()), self._median, complete=True)

    def _slab(self) -> Case:
        while True:
            coarse = self._rng.random() < COARSE_SLAB_CHANCE
            pixel_mm = self._rng.uniform(1.6, 4) if coarse else self._rng.uniform(1.1, 1.55)
            image, label = simulate_slab(self._rng, self.body(1 / SLABS_PER_SCAN), pixel_mm)
            if set(label.traced) & set(INNER_ORGANS):
                return Case.of(image, replace(label, absent=frozenset(label.untraced)), self._median)
