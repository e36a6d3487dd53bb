"""What a flat map has no values for, as notes in its header: marks, own structures, the unreadable region.

So one file holds a whole label, and a save or a copy can never part the masks from each other.
"""

import base64
import json
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
from pydantic import TypeAdapter

from pleura.errors import PleuraError
from pleura.imaging.formats import ImageHeader
from pleura.imaging.label import Label
from pleura.imaging.new_structures import checked_table
from pleura.imaging.packed_masks import most_packed_bytes, packed_shape, unpack_mask
from pleura.imaging.structures import ONLY_ORGANS, OwnStructure, Structure, StructureTable
from pleura.imaging.volume import Volume

# Every flat map that Pleura writes has this note.
ABSENT_NOTE = "pleura_absent"

_OUT_OF_VIEW_NOTE = "pleura_out_of_view"
_UNREADABLE_NOTE = "pleura_unreadable"
_STRUCTURES_NOTE = "pleura_structures"
_MASK_NOTE = "pleura_mask_"
_DEFINITIONS = TypeAdapter(tuple[OwnStructure, ...])

Notes = Mapping[str, str]


def definition_notes(label: Label) -> dict[str, str]:
    """The label's own structures, so that the file can be read outside its studies folder."""
    own = ONLY_ORGANS.including(sorted(label.known)).own
    return {_STRUCTURES_NOTE: json.dumps(_DEFINITIONS.dump_python(own))} if own else {}


def noted_structures(notes: Notes, table: StructureTable, file_name: str) -> StructureTable:
    """The table, with the structures that only the file defines."""
    if _STRUCTURES_NOTE not in notes:
        return table
    with _reading(file_name, "own structures"):
        return table.including(_defined(notes[_STRUCTURES_NOTE]))


def label_notes(label: Label) -> dict[str, str]:
    notes = {ABSENT_NOTE: _listed(label.absent) or "none"} | definition_notes(label)
    if label.out_of_view:
        notes[_OUT_OF_VIEW_NOTE] = _listed(label.out_of_view)
    return notes | {_MASK_NOTE + own.key: _encoded(packed) for own, packed in label.packed_own.items()}


def unreadable_notes(label: Label) -> dict[str, str]:
    if label.unreadable is None:
        return {}
    bits = np.packbits(label.flat.with_array(label.unreadable).canonical().array)
    return {_UNREADABLE_NOTE: _encoded(bits.tobytes())}


def noted_label(
    flat: Volume,
    header: ImageHeader,
    table: StructureTable,
    file_name: str,
    put: Callable[[np.ndarray], np.ndarray],
) -> Label:
    """The label of a flat map that Pleura wrote. `put` takes an array from the file's grid to that of `flat`.

    A program that crops the file keeps the notes, which then still cover the whole image.
    """
    notes, table, grid = header.notes, noted_structures(header.notes, table, file_name), flat.grid
    own = {}
    for structure in table.own:
        if text := notes.get(_MASK_NOTE + structure.key):
            with _reading(file_name, structure.key):
                content = _decoded(text, most_packed_bytes(grid))
                is_whole = packed_shape(content) != header.grid.canonical().shape or header.grid.matches(grid)
                own[structure] = (
                    unpack_mask(content, grid) if is_whole else put(unpack_mask(content, header.grid))
                )
    unreadable = None
    if _UNREADABLE_NOTE in notes:
        with _reading(file_name, "the unreadable region"):
            bits = np.frombuffer(_decoded(notes[_UNREADABLE_NOTE], most_packed_bytes(grid)), np.uint8)
            noted = header.grid if len(bits) == math.ceil(math.prod(header.grid.shape) / 8) else grid
            mask = Volume(np.zeros(noted.shape, bool), noted.affine)
            view = mask.canonical_view()
            view[...] = np.unpackbits(bits)[: view.size].reshape(view.shape)
        unreadable = mask.array if noted is grid else put(mask.array)

    def marked(note: str) -> frozenset[Structure]:
        listed = filter(None, map(table.named, notes.get(note, "").split()))
        # Another program may have kept the header while it traced such an organ.
        return frozenset(one for one in listed if not Label(flat, own=own).mask(one).any())

    return Label(flat, marked(ABSENT_NOTE), unreadable, own, marked(_OUT_OF_VIEW_NOTE))


@lru_cache(maxsize=16)
def _defined(note: str) -> StructureTable:
    return checked_table(_DEFINITIONS.validate_json(note))


def _listed(structures: Iterable[Structure]) -> str:
    return " ".join(structure.key for structure in sorted(structures))


def _encoded(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content)).decode()


def _decoded(text: str, most_bytes: int) -> bytes:
    return zlib.decompressobj().decompress(base64.b64decode(text), most_bytes)


@contextmanager
def _reading(file_name: str, what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, zlib.error, PleuraError) as error:
        raise PleuraError(f"Cannot read {file_name}: its note of {what} is damaged.") from error
