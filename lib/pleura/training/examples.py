"""Labelled phases to train on or to score, read only when needed."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from pleura.imaging.label import Label
from pleura.imaging.volume import Volume
from pleura.studies.states import State
from pleura.studies.store import StoredLabel, Studies
from pleura.studies.subjects import Phase
from pleura.training.cases import Case, NextCase
from pleura.training.pool import CASES_KEPT, CasePool

DRAWS_PER_READ = 12
# Of every five slabs of sagittal slices, one can be held out.
SLAB_MM = 12.0
SLABS_PER_PERIOD = 5


@dataclass(frozen=True)
class Example:
    id: str
    read: Callable[[], tuple[Volume, Label]]

    @classmethod
    def stored(
        cls, studies: Studies, phase: Phase, stored: StoredLabel, states: frozenset[State]
    ) -> "Example":
        """This version of the label, whatever is saved later, with only the organs in `states`."""
        return cls(phase.id, partial(_read_version, studies, phase, stored.version.number, states))

    def in_slabs(self, *, held_out: bool) -> "Example":
        """With only the held-out slabs readable, or only the rest."""
        return Example(self.id, partial(_read_slabs, self, held_out))


def _read_version(
    studies: Studies, phase: Phase, number: int, states: frozenset[State]
) -> tuple[Volume, Label]:
    return studies.image(phase), studies.read_checked(phase, number, states)


def _read_slabs(example: Example, held_out: bool) -> tuple[Volume, Label]:
    image, label = example.read()
    label = label.on(label.grid.canonical())
    slabs = np.arange(label.grid.shape[0]) // max(1, round(SLAB_MM / label.grid.spacing[0]))
    hidden = ((slabs % SLABS_PER_PERIOD == 2) != held_out)[:, None, None]
    unreadable = np.zeros(label.grid.shape, bool) if label.unreadable is None else label.unreadable
    return image, replace(label, unreadable=unreadable | hidden)


def real_cases(rng: np.random.Generator, examples: Sequence[Example], standard_median: float) -> NextCase:
    """Random cases: all kept in memory if they are few, else read in turn through a pool."""

    def case(index: int) -> Case:
        return Case.of(*examples[index].read(), standard_median)

    if len(examples) <= CASES_KEPT:
        kept = cache(case)
        return lambda: kept(int(rng.integers(len(examples))))
    return CasePool(rng, map(case, itertools.cycle(rng.permutation(len(examples)))).__next__, DRAWS_PER_READ)
