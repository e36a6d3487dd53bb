"""What annotators trace: the seven organs, and the structures that their lab has added.

Slicer cannot import the `pleura` package; a test keeps the organs of both in step.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

SKIN = "skin"
UNREADABLE = "unreadable"
LUNGS = ("left_lung", "right_lung")
INNER_ORGANS = (*LUNGS, "left_kidney", "right_kidney", "liver", "spleen")
ORGANS = (SKIN, *INNER_ORGANS)
FIXED_SEGMENTS = (*ORGANS, UNREADABLE)

COLOURS = {
    SKIN: (240, 200, 160),
    "left_lung": (86, 180, 233),
    "right_lung": (0, 190, 140),
    "left_kidney": (240, 228, 66),
    "right_kidney": (230, 159, 0),
    "liver": (225, 80, 60),
    "spleen": (204, 121, 200),
    UNREADABLE: (128, 128, 128),
}
_UNLISTED_COLOUR = (255, 255, 255)


@dataclass(frozen=True)
class Structures:
    """`own` holds the colour of each of the lab's own structures, by its name."""

    own: Mapping[str, tuple[int, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, reply: Mapping[str, Any]) -> Structures:
        """From a reply that lists `structures`."""
        return cls({row["name"]: tuple(row["colour"]) for row in reply["structures"] if row["own"]})

    @property
    def names(self) -> tuple[str, ...]:
        return (*ORGANS, *self.own)

    @property
    def segments(self) -> tuple[str, ...]:
        return (*self.names, UNREADABLE)

    def colour(self, segment: str) -> tuple[int, ...]:
        return COLOURS.get(segment) or self.own[segment]

    def colour_fractions(self, segment: str) -> list[float]:
        return [channel / 255 for channel in self.colour(segment)]

    def including(self, names: Iterable[str]) -> Structures:
        """A label may hold a structure that was added after the list was fetched."""
        unlisted = [name for name in names if name not in self.segments]
        return Structures({**self.own, **dict.fromkeys(unlisted, _UNLISTED_COLOUR)}) if unlisted else self


ONLY_ORGANS = Structures()


def spoken(name: str) -> str:
    return name.replace("_", " ")


def in_words(names: Sequence[str]) -> str:
    """Such as `the skin, liver and spleen`."""
    *first, last = map(spoken, names)
    return f"the {', '.join(first)} and {last}" if first else f"the {last}"
