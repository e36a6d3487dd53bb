"""Which stored labels seed a subject's propagation: in each phase, the organs that a person has checked."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from pleura.errors import PleuraError
from pleura.imaging.label import Label
from pleura.imaging.structures import Structure
from pleura.studies.states import SCORABLE, organs_in
from pleura.studies.store import Studies
from pleura.studies.subjects import Subject


@dataclass(frozen=True)
class Seed:
    """A label that is read only when needed, in any process. `mark` changes whenever the label does.

    `drawn` are the organs that a person drew; the others are a model's output that someone accepted.
    """

    mark: tuple[object, ...]
    read: Callable[[], Label] = field(compare=False, repr=False)
    drawn: frozenset[Structure] = field(default=frozenset(), compare=False, repr=False)


def find_seeds(studies: Studies, subject: Subject, *, skip_withheld: bool = False) -> dict[int, Seed]:
    """The seeds by phase index. Each reads the version that is current now, whatever is saved later.

    A label that cannot be used raises its error, unless `skip_withheld`.
    """
    seeds = {}
    for index, phase in enumerate(subject.phases):
        try:
            version = studies.current(phase)
        except PleuraError:
            if skip_withheld:
                continue
            raise
        if version and version.checked:
            drawn = organs_in(version.states, SCORABLE)
            mark = (version.digest, *((organ.key, organ in drawn) for organ in sorted(version.checked)))
            seeds[index] = Seed(mark, partial(studies.read_checked, phase, version.number), drawn)
    return seeds


def read_seeds(seeds: Mapping[int, Seed]) -> dict[int, Label]:
    """The labels, as `propagate` takes them."""
    return {index: seed.read() for index, seed in seeds.items()}
