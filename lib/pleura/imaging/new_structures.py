"""From a name, a colour and a code as people type them to an own structure, or to a message."""

import re
from collections.abc import Iterable
from dataclasses import replace
from unicodedata import normalize

from pleura.errors import PleuraError
from pleura.files import is_device_name
from pleura.imaging.organs import name_words, words_in
from pleura.imaging.segments import UNREADABLE, is_background_or_scribble
from pleura.imaging.structures import (
    HEMIDIAPHRAGMS,
    ONLY_ORGANS,
    UNSPECIFIC_TERMS,
    OwnStructure,
    StructureTable,
)
from pleura.imaging.terminology import ANATOMY, LEFT, RIGHT, Term, Terms

# Each is a layer of the files that Slicer gets, and a mask in memory.
MOST_OWN_STRUCTURES = 32
# With `_out_of_view`, a name still fits the 64 characters of a DICOM segment label.
LONGEST_NAME = 48

_COLOURS = (
    (255, 90, 150), (70, 100, 255), (170, 110, 40), (0, 255, 255), (140, 60, 220), (128, 150, 0),
    (255, 190, 210), (0, 120, 140), (160, 0, 50), (170, 255, 195), (190, 170, 255), (255, 0, 255),
)  # fmt: skip
_CODED = {
    name_words(term.meaning): Terms(ANATOMY, term)
    for term in (
        Term("SCT", "5798000", "Diaphragm"),
        Term("SCT", "80891009", "Heart"),
        Term("SCT", "421060004", "Spine"),
        Term("SCT", "44567001", "Trachea"),
        Term("SCT", "15825003", "Aorta"),
        Term("SCT", "69695003", "Stomach"),
    )
}
_SIDES = {"left": LEFT, "right": RIGHT}


def new_structure(
    name: str,
    table: StructureTable,
    *,
    is_sheet: bool | None = None,
    colour: str | None = None,
    terminology: str | None = None,
) -> OwnStructure:
    """A structure that can join the table. What is not given follows from the name, or from the table.

    `colour` is `#ff8800`, `255,136,0` or a name, and `terminology` is `SCHEME:CODE[:MEANING][:left|right]`.
    """
    key = _key(name, table)
    words, used = name_words(key), {structure.colour for structure in table}
    structure = next((one for one in HEMIDIAPHRAGMS if name_words(one.key) == words), None) or OwnStructure(
        key,
        is_sheet=not words.isdisjoint({"diaphragm", "hemidiaphragm"}),
        colour=next((free for free in _COLOURS if free not in used), _COLOURS[len(table) % len(_COLOURS)]),
        terms=_CODED.get(words, UNSPECIFIC_TERMS),
    )
    return replace(
        structure,
        is_sheet=structure.is_sheet if is_sheet is None else is_sheet,
        colour=_colour(colour) if colour else structure.colour,
        terms=_terms(terminology, key) if terminology else structure.terms,
    )


def checked_table(own: Iterable[OwnStructure]) -> StructureTable:
    """The table of structures that a file lists, unless `new_structure` could not have made one of them."""
    table = ONLY_ORGANS
    for structure in own:
        if _key(structure.key, table) != structure.key:
            raise PleuraError(f"{structure.key!r} is not in lower case with '_' between its words.")
        _colour(",".join(map(str, structure.colour)))
        for term in filter(None, structure.terms):
            _terms(":".join(term), structure.key)
        table = table.including([structure])
    return table


def _key(name: str, table: StructureTable) -> str:
    """Our spelling of a name: lower case, with `_` between its words."""
    name = normalize("NFKC", name).strip()
    if not re.fullmatch(r"[\w\s-]*[^\W_][\w\s-]*", name):
        raise PleuraError(f"{name!r} cannot name a structure: use letters, digits, spaces, '-' and '_'.")
    key = re.sub(r"hemi_(?=diaphragm)", "hemi", "_".join(words_in(name)))
    if not key.isascii():
        raise PleuraError(
            f"{name!r} cannot name a structure: use the letters a to z, with or without accents."
        )
    words = name_words(key)
    if taken := table.named(key):
        raise PleuraError(f"{name!r} stands for {taken.key}, which is a structure already.")
    if len(key) > LONGEST_NAME:
        raise PleuraError(f"A structure's name can have {LONGEST_NAME} characters at most.")
    if key.replace("_", "").isdigit():
        raise PleuraError(f"{name!r} cannot name a structure: it would be taken for a label value.")
    if "absent" in words or words >= {"out", "of", "view"}:
        raise PleuraError(f"{name!r} cannot name a structure: 'absent' and 'out of view' are marks on one.")
    if words == {UNREADABLE} or is_background_or_scribble(key) or key in ("none", "ignore"):
        raise PleuraError(f"{name!r} cannot name a structure: that name has a meaning of its own in labels.")
    # An export names a file after each structure.
    if is_device_name(key):
        raise PleuraError(f"{name!r} cannot name a structure: Windows allows no file of that name.")
    if len(table.own) >= MOST_OWN_STRUCTURES:
        raise PleuraError(f"A studies folder can have {MOST_OWN_STRUCTURES} own structures at most.")
    return key


def _colour(text: str) -> tuple[int, int, int]:
    from PIL import ImageColor

    written = text.strip()
    if re.fullmatch(r"[0-9a-fA-F]{6}", written):
        written = f"#{written}"
    elif len(numbers := re.split(r"[\s,;]+", written)) == 3 and all(map(str.isdecimal, numbers)):
        written = f"rgb({','.join(numbers)})"
    try:
        red, green, blue = ImageColor.getrgb(written.replace(" ", ""))[:3]
        if max(red, green, blue) <= 255:
            return red, green, blue
    except ValueError:
        pass
    raise PleuraError(f"{text!r} is not a colour. Write it as #ff8800, as 255,136,0 or as a name: orange.")


def _terms(text: str, key: str) -> Terms:
    parts = [part.strip() for part in text.split(":")]
    side = _SIDES[parts.pop().lower()] if len(parts) > 2 and parts[-1].lower() in _SIDES else None
    if len(parts) == 2:
        parts.append(key.replace("_", " "))
    # DICOM's lengths, and none of the characters that separate the parts of an entry there or in Slicer.
    pattern = r"[\w.-]{1,16}:[\w.-]{1,16}:[^:\\^~|\x00-\x1f]{1,64}"
    if not re.fullmatch(pattern, ":".join(parts)) or not text.isascii():
        raise PleuraError(
            f"{text!r} is not a terminology code. Write it in ASCII as SCHEME:CODE:MEANING, with "
            ":left or :right after it if needed, such as SCT:80891009:Heart."
        )
    return Terms(ANATOMY, Term(parts[0].upper(), parts[1], parts[2]), side)
