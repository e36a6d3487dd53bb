"""The seven objects and the names that people give them."""

import re
from enum import IntEnum


class Organ(IntEnum):
    """An object and its value in a flat label map."""

    SKIN = 1
    LEFT_LUNG = 2
    RIGHT_LUNG = 3
    LEFT_KIDNEY = 4
    RIGHT_KIDNEY = 5
    LIVER = 6
    SPLEEN = 7

    @property
    def key(self) -> str:
        """The public name, such as `left_lung`."""
        return self.name.lower()

    @property
    def colour(self) -> tuple[int, int, int]:
        return _COLOURS[self - 1]


ORGANS = tuple(Organ)
INNER_ORGANS = ORGANS[1:]
LUNGS = (Organ.LEFT_LUNG, Organ.RIGHT_LUNG)
KIDNEYS = (Organ.LEFT_KIDNEY, Organ.RIGHT_KIDNEY)

_COLOURS = (
    (240, 200, 160),
    (86, 180, 233),
    (0, 190, 140),
    (240, 228, 66),
    (230, 159, 0),
    (225, 80, 60),
    (204, 121, 200),
)
_SIDES = {"l": "left", "lt": "left", "r": "right", "rt": "right"}


def name_words(name: str) -> frozenset[str]:
    """The words of a segment's name, whatever their case, order and separators."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return frozenset(_SIDES.get(word, word) for word in re.findall(r"[^\W_]+", spaced))


_BY_WORDS = {name_words(organ.key): organ for organ in Organ}


def organ_named(name: str) -> Organ | None:
    """The organ that `Left Lung`, `lung_left` or the like stands for; None for any other name."""
    return _BY_WORDS.get(name_words(name))
