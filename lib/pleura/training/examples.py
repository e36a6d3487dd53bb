"""Labelled phases to train on or to score, read only when needed."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from pleura.imaging.label import Label
from pleura.imaging.organs import ORGANS
from pleura.imaging.structures import Structure
from pleura.imaging.volume import Volume
from pleura.studies.states import State, organs_in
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
    """Its label traces the structures in `traced`, and says that those in `marked` have no voxels."""

    id: str
    read: Callable[[], tuple[Volume, Label]]
    traced: frozenset[Structure] = frozenset(ORGANS)
    marked: frozenset[Structure] = frozenset()

    @classmethod
    def stored(
        cls, studies: Studies, phase: Phase, stored: StoredLabel, states: frozenset[State]
    ) -> "Example":
        """This version of the label, whatever is saved later, with only the organs in `states`."""
        read = partial(_read_version, studies, phase, stored.version.number, states)
        kept, marked = organs_in(stored.states, states), stored.label.marked
        # Those of the label carry their definitions, and those of the states only their names.
        traced = frozenset(structure for structure in stored.label.traced if structure in kept)
        return cls(phase.id, read, traced, kept & marked)

    def only(self, structures: frozenset[Structure]) -> "Example":
        read = partial(_read_only, self, structures)
        return Example(self.id, read, self.traced & structures, self.marked & structures)

    def in_slabs(self, *, held_out: bool) -> "Example":
        """With only the held-out slabs readable, or only the rest."""
        return replace(self, read=partial(_read_slabs, self, held_out))


def _read_version(
    studies: Studies, phase: Phase, number: int, states: frozenset[State]
) -> tuple[Volume, Label]:
    return studies.image(phase), studies.read_checked(phase, number, states)


def with_structures(examples: Iterable[Example], structures: frozenset[Structure]) -> list[Example]:
    """The examples that tell of any of these structures, with the other structures left out."""
    return [one.only(structures) for one in examples if (one.traced | one.marked) & structures]


def _read_only(example: Example, structures: frozenset[Structure]) -> tuple[Volume, Label]:
    image, label = example.read()
    return image, label.only(structures)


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
