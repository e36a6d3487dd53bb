"""The codes by which DICOM and 3D Slicer know structures."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Self


class Term(NamedTuple):
    scheme: str
    value: str
    meaning: str


class Terms(NamedTuple):
    category: Term
    type: Term
    side: Term | None = None


ANATOMY, TISSUE = Term("SCT", "123037004", "Anatomical Structure"), Term("SCT", "85756007", "Tissue")
LUNG, KIDNEY = Term("SCT", "39607008", "Lung"), Term("SCT", "64033007", "Kidney")
LEFT, RIGHT = Term("SCT", "7771000", "Left"), Term("SCT", "24028007", "Right")
UNREADABLE_TERMS = Terms(Term("SCT", "260787004", "Physical object"), Term("SCT", "47973001", "Artifact"))


# SNOMED's older identifiers, which many segmentations still use.
_FROM_SRT = {
    "T-01000": "39937001",
    "T-28000": LUNG.value,
    "T-71000": KIDNEY.value,
    "T-62000": "10200004",
    "T-C3000": "78961009",
    "G-A100": RIGHT.value,
    "G-A101": LEFT.value,
}
_SIDES = {term.value: term.meaning.lower() for term in (LEFT, RIGHT)}
# Codes that include the side: SNOMED CT's, and those of the Foundational Model of Anatomy in structure sets.
_EQUIVALENTS = {
    "SCT:44029006": (LUNG.value, "left"),
    "SCT:3341006": (LUNG.value, "right"),
    "SCT:18639004": (KIDNEY.value, "left"),
    "SCT:9846003": (KIDNEY.value, "right"),
    "FMA:7310": (LUNG.value, "left"),
    "FMA:7309": (LUNG.value, "right"),
    "FMA:7205": (KIDNEY.value, "left"),
    "FMA:7204": (KIDNEY.value, "right"),
    "FMA:7197": ("10200004", ""),
    "FMA:7196": ("78961009", ""),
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

    def stands_for(self, terms: Terms) -> bool:
        scheme, value = self._current
        same = _EQUIVALENTS.get(f"{scheme}:{value}")
        ours = ("SCT", *same) if same else (scheme, value, self.side)
        return ours == (terms.type.scheme, terms.type.value, terms.side.meaning.lower() if terms.side else "")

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


def slicer_tags(terms: Terms) -> str:
    """The value of a segment's `Tags` field in a `.seg.nrrd`."""
    return f"TerminologyEntry:{slicer_entry(terms)}|"


def slicer_entry(terms: Terms) -> str:
    """The value of a segment's tag `TerminologyEntry`."""
    entry = "~".join("^".join(term or ("", "", "")) for term in terms)
    return (
        f"Segmentation category and type - 3D Slicer General Anatomy list~{entry}"
        "~Anatomic codes - DICOM master list~^^~^^"
    )
