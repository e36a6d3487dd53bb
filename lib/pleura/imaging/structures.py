"""The table of structures: the seven organs, and those that a lab adds, such as a hemidiaphragm or a lobe."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, total_ordering

from pleura.errors import PleuraError
from pleura.imaging.organs import KIDNEYS, LUNGS, ORGANS, Organ, name_words
from pleura.imaging.terminology import ANATOMY, LEFT, RIGHT, TISSUE, SegmentCode, Term, Terms

HOW_TO_ADD = "`pleura structures add` gives a studies folder a structure of the lab's own."
# What Slicer gives a segment of which nothing is known.
UNSPECIFIC_TERMS = Terms(TISSUE, TISSUE)


@total_ordering
@dataclass(frozen=True)
class OwnStructure:
    """A structure of a lab's own. Two with the same `key` are equal, and they sort by it, after the organs.

    A sheet is one or two voxels thick, so it is carried and measured as a surface.
    """

    key: str
    is_sheet: bool = field(default=False, compare=False)
    colour: tuple[int, int, int] = field(default=(200, 200, 200), compare=False)
    terms: Terms = field(default=UNSPECIFIC_TERMS, compare=False)

    def __lt__(self, other: object) -> bool:
        return isinstance(other, OwnStructure) and self.key < other.key


# Both kinds have `key`, `is_sheet`, `colour` and `terms`. Only an organ has a value in the flat map.
Structure = Organ | OwnStructure

_DIAPHRAGM = Term("SCT", "5798000", "Diaphragm")
LEFT_HEMIDIAPHRAGM = OwnStructure(
    "left_hemidiaphragm", True, (255, 255, 255), Terms(ANATOMY, _DIAPHRAGM, LEFT)
)
RIGHT_HEMIDIAPHRAGM = OwnStructure(
    "right_hemidiaphragm", True, (150, 255, 60), Terms(ANATOMY, _DIAPHRAGM, RIGHT)
)
HEMIDIAPHRAGMS = (LEFT_HEMIDIAPHRAGM, RIGHT_HEMIDIAPHRAGM)
# Each has its left one first.
PAIRS: tuple[tuple[Structure, Structure], ...] = (LUNGS, KIDNEYS, HEMIDIAPHRAGMS)


@dataclass(frozen=True)
class StructureTable:
    """All structures of a studies folder. Iterating gives the organs, then the own ones, oldest first."""

    own: tuple[OwnStructure, ...] = ()

    def __iter__(self) -> Iterator[Structure]:
        return iter((*ORGANS, *self.own))

    def __len__(self) -> int:
        return len(ORGANS) + len(self.own)

    def __contains__(self, structure: object) -> bool:
        return isinstance(structure, Organ) or structure in self.own

    def __getitem__(self, name: str) -> Structure:
        """Like `named`, but an unknown name raises `PleuraError`."""
        if structure := self.named(name):
            return structure
        raise PleuraError(f"{name!r} is not one of {', '.join(self.names)}.")

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(structure.key for structure in self)

    def named(self, name: str) -> Structure | None:
        """The structure that `Left Lung`, `lung_left` or the like stands for; None for any other name."""
        return self._by_words.get(name_words(name))

    def coded(self, code: SegmentCode) -> Structure | None:
        """The structure that a segment's terminology stands for, if there is exactly one."""
        found = [one for one in self if one.terms != UNSPECIFIC_TERMS and code.stands_for(one.terms)]
        return found[0] if found and (len(found) == 1 or isinstance(found[0], Organ)) else None

    def check_has(self, structures: Iterable[Structure]) -> None:
        if unknown := sorted(structure for structure in structures if structure not in self):
            raise PleuraError(f"The studies folder has no structure {unknown[0].key}. {HOW_TO_ADD}")

    def including(self, structures: Iterable[Structure]) -> StructureTable:
        """With those of the structures that it lacks."""
        new = (one for one in structures if isinstance(one, OwnStructure) and not self.named(one.key))
        return StructureTable((*self.own, *dict.fromkeys(new)))

    @cached_property
    def _by_words(self) -> dict[frozenset[str], Structure]:
        return {name_words(structure.key): structure for structure in self}


ONLY_ORGANS = StructureTable()


def structure_keyed(key: str) -> Structure:
    """The structure that a record names by its key. An own one lacks its colour and all else but the key."""
    return Organ.__members__.get(key.upper()) or OwnStructure(key)
