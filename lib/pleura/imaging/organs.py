"""The seven objects and the names that people give them."""

import re
from enum import IntEnum
from functools import lru_cache
from unicodedata import combining, normalize

from pleura.imaging.terminology import ANATOMY, KIDNEY, LEFT, LUNG, RIGHT, TISSUE, Term, Terms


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
        return _LOOKS[self][0]

    @property
    def terms(self) -> Terms:
        return _LOOKS[self][1]

    @property
    def is_sheet(self) -> bool:
        return False


ORGANS = tuple(Organ)
INNER_ORGANS = ORGANS[1:]
LUNGS = (Organ.LEFT_LUNG, Organ.RIGHT_LUNG)
KIDNEYS = (Organ.LEFT_KIDNEY, Organ.RIGHT_KIDNEY)

_LOOKS = {
    Organ.SKIN: ((240, 200, 160), Terms(TISSUE, Term("SCT", "39937001", "Skin"))),
    Organ.LEFT_LUNG: ((86, 180, 233), Terms(ANATOMY, LUNG, LEFT)),
    Organ.RIGHT_LUNG: ((0, 190, 140), Terms(ANATOMY, LUNG, RIGHT)),
    Organ.LEFT_KIDNEY: ((240, 228, 66), Terms(ANATOMY, KIDNEY, LEFT)),
    Organ.RIGHT_KIDNEY: ((230, 159, 0), Terms(ANATOMY, KIDNEY, RIGHT)),
    Organ.LIVER: ((225, 80, 60), Terms(ANATOMY, Term("SCT", "10200004", "Liver"))),
    Organ.SPLEEN: ((204, 121, 200), Terms(ANATOMY, Term("SCT", "78961009", "Spleen"))),
}
_SIDES = {"l": "left", "lt": "left", "r": "right", "rt": "right"}


def words_in(name: str) -> list[str]:
    """The words of a name in lower case and without accents: `LésionA-2` has `lesion`, `a` and `2`."""
    plain = "".join(letter for letter in normalize("NFKD", name) if not combining(letter))
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain).casefold())


@lru_cache(maxsize=1024)
def name_words(name: str) -> frozenset[str]:
    """The words of a segment's name, whatever their case, order and separators."""
    joined = re.sub(r"\bhemi (?=diaphragm)", "hemi", " ".join(words_in(name)))
    return frozenset(_SIDES.get(word, word) for word in joined.split())


_BY_WORDS = {name_words(organ.key): organ for organ in Organ}


def organ_named(name: str) -> Organ | None:
    """The organ that `Left Lung`, `lung_left` or the like stands for; None for any other name."""
    return _BY_WORDS.get(name_words(name))
