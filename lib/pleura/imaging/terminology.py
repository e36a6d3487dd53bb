"""The codes by which DICOM and 3D Slicer know our objects."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Self

from pleura.imaging.organs import Organ


class Term(NamedTuple):
    scheme: str
    value: str
    meaning: str


class Terms(NamedTuple):
    category: Term
    type: Term
    side: Term | None = None


_STRUCTURE = Term("SCT", "123037004", "Anatomical Structure")
_LUNG, _KIDNEY = Term("SCT", "39607008", "Lung"), Term("SCT", "64033007", "Kidney")
_LEFT, _RIGHT = Term("SCT", "7771000", "Left"), Term("SCT", "24028007", "Right")

TERMS = {
    Organ.SKIN: Terms(Term("SCT", "85756007", "Tissue"), Term("SCT", "39937001", "Skin")),
    Organ.LEFT_LUNG: Terms(_STRUCTURE, _LUNG, _LEFT),
    Organ.RIGHT_LUNG: Terms(_STRUCTURE, _LUNG, _RIGHT),
    Organ.LEFT_KIDNEY: Terms(_STRUCTURE, _KIDNEY, _LEFT),
    Organ.RIGHT_KIDNEY: Terms(_STRUCTURE, _KIDNEY, _RIGHT),
    Organ.LIVER: Terms(_STRUCTURE, Term("SCT", "10200004", "Liver")),
    Organ.SPLEEN: Terms(_STRUCTURE, Term("SCT", "78961009", "Spleen")),
}
UNREADABLE_TERMS = Terms(Term("SCT", "260787004", "Physical object"), Term("SCT", "47973001", "Artifact"))


# SNOMED's older identifiers, which many segmentations still use.
_FROM_SRT = {
    "T-01000": "39937001",
    "T-28000": _LUNG.value,
    "T-71000": _KIDNEY.value,
    "T-62000": "10200004",
    "T-C3000": "78961009",
    "G-A100": _RIGHT.value,
    "G-A101": _LEFT.value,
}
_SIDES = {term.value: term.meaning.lower() for term in (_LEFT, _RIGHT)}
_BY_TERMS = {
    (terms.type.value, terms.side.meaning.lower() if terms.side else ""): organ
    for organ, terms in TERMS.items()
}
# Codes that need no modifier: SNOMED CT's, and those of the Foundational Model of Anatomy in structure sets.
_BY_CODE_ALONE = {
    "SCT:44029006": Organ.LEFT_LUNG,
    "SCT:3341006": Organ.RIGHT_LUNG,
    "SCT:18639004": Organ.LEFT_KIDNEY,
    "SCT:9846003": Organ.RIGHT_KIDNEY,
    "FMA:7310": Organ.LEFT_LUNG,
    "FMA:7309": Organ.RIGHT_LUNG,
    "FMA:7205": Organ.LEFT_KIDNEY,
    "FMA:7204": Organ.RIGHT_KIDNEY,
    "FMA:7197": Organ.LIVER,
    "FMA:7196": Organ.SPLEEN,
}


class SegmentCode(NamedTuple):
    """What a segment's terminology says it is. `side` is `left`, `right` or empty."""

    scheme: str
    value: str
    side: str = ""

    def __str__(self) -> str:
        return ":".join(filter(None, self))

    @classmethod
    def of(cls, scheme: str, value: str, modifiers: Iterable[str] = ()) -> Self:
        """From a type's code and the code values of its modifiers."""
        sides = (_SIDES.get(_FROM_SRT.get(modifier, modifier)) for modifier in modifiers)
        return cls(scheme, value, next(filter(None, sides), ""))

    @classmethod
    def in_slicer_tags(cls, tags: str) -> Self | None:
        """An entry lists context, category, type, its modifier, anatomic context, region and its modifier."""
        entry = re.search(r"TerminologyEntry:([^|]*)", tags)
        terms = [[*term.split("^"), ""] for term in entry[1].split("~")] if entry else []
        if len(terms) < 3 or not terms[2][1]:
            return None
        return cls.of(terms[2][0], terms[2][1], [term[1] for term in terms[3::3]])

    @property
    def organ(self) -> Organ | None:
        scheme, value = self._current
        by_terms = _BY_TERMS.get((value, self.side)) if scheme == "SCT" else None
        return by_terms or _BY_CODE_ALONE.get(f"{scheme}:{value}")

    def is_written_as(self, text: str) -> bool:
        """Whether a text such as `SCT:39607008:left` fits. It may leave out the scheme and the side."""
        words = re.split(r"\s*:\s*", text.strip().upper())
        side = _SIDES.get(_FROM_SRT.get(words[-1], words[-1]), words[-1].lower())
        if side in _SIDES.values():
            words = words[:-1] if side == self.side else []
        spellings = [[word.upper() for word in code] for code in (self[:2], self._current)]
        return any(words in (code, code[1:]) for code in spellings)

    @property
    def _current(self) -> tuple[str, str]:
        return ("SCT", _FROM_SRT[self.value]) if self.value in _FROM_SRT else (self.scheme, self.value)


def slicer_tags(organ: Organ) -> str:
    """The value of a segment's `Tags` field in a `.seg.nrrd`."""
    terms = "~".join("^".join(term or ("", "", "")) for term in TERMS[organ])
    return (
        f"TerminologyEntry:Segmentation category and type - 3D Slicer General Anatomy list~{terms}"
        "~Anatomic codes - DICOM master list~^^~^^|"
    )
