"""From segments as people name and number them to a label, with a message where that would be a guess."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pleura.errors import PleuraError
from pleura.imaging.boxes import Box
from pleura.imaging.label import AnyStructure, Label
from pleura.imaging.organs import KIDNEYS, LUNGS, Organ, name_words, words_in
from pleura.imaging.structures import HOW_TO_ADD, ONLY_ORGANS, Structure, StructureTable
from pleura.imaging.volume import Grid

UNREADABLE = "unreadable"
# The marks on a structure that has no voxels, as they end the name of an empty segment.
ABSENT, OUT_OF_VIEW = "absent", "out_of_view"
FOREGROUND_SCRIBBLES = "foreground_scribbles"
BACKGROUND_SCRIBBLES = "background_scribbles"

_NOT_PART_OF_LABEL = {name_words(name) for name in ("background", FOREGROUND_SCRIBBLES, BACKGROUND_SCRIBBLES)}
# Ours: an organ inside the skin has next to none of its surface against air, a sliver outside it half.
_MOST_EXPOSED = 0.3
# Ours: a trunk fills a tenth or more of its scan and over half of its box; a liver or two lungs do not.
_LEAST_BODY_OF_IMAGE = 0.08
_LEAST_BODY_OF_BOX = 0.4


@dataclass(frozen=True, eq=False)
class Segment:
    name: str
    mask: np.ndarray


def mark_names(label: Label) -> dict[str, Structure]:
    """The names of the empty segments that say which structures are absent or out of view."""
    marked = ((ABSENT, label.absent), (OUT_OF_VIEW, label.out_of_view))
    return {f"{one.key}_{mark}": one for mark, structures in marked for one in sorted(structures)}


def known_name(name: str, structures: StructureTable = ONLY_ORGANS) -> str | None:
    """Our spelling of a structure's name, of a name that marks one, or of `unreadable`; else None."""
    if structure := structures.named(name):
        return structure.key
    if marked := _marked(name, structures):
        return f"{marked[0].key}_{marked[1]}"
    return UNREADABLE if name_words(name) == {UNREADABLE} else None


def is_background_or_scribble(name: str) -> bool:
    return name_words(name) in _NOT_PART_OF_LABEL


def _marked(name: str, structures: StructureTable) -> tuple[Structure, str] | None:
    """The structure and the mark that a name such as `spleen_absent` or `Spleen (out of view)` stands for."""
    for mark in (ABSENT, OUT_OF_VIEW):
        rest, count = re.subn(rf"\b{mark.replace('_', ' ?')}\b", " ", " ".join(words_in(name)))
        if count and (structure := structures.named(rest)):
            return structure, mark
    return None


def label_from_segments(
    segments: Sequence[Segment],
    grid: Grid,
    structures: StructureTable = ONLY_ORGANS,
    *,
    ignore_unknown: bool = False,
) -> Label:
    """Map segments by name. Where two organs overlap the later one wins, as in Slicer."""
    masks: dict[Structure, np.ndarray] = {}
    marked: dict[str, set[Structure]] = {ABSENT: set(), OUT_OF_VIEW: set()}
    unreadable = np.zeros(grid.shape, bool)
    for segment in segments:
        words = name_words(segment.name)
        if structure := structures.named(segment.name):
            if segment.mask.any():
                if structure in masks:
                    raise PleuraError(f"Two segments stand for {structure.key}. Merge them or delete one.")
                masks[structure] = segment.mask
        elif mark := _marked(segment.name, structures):
            if segment.mask.any():
                what = "an absent organ" if mark[1] == ABSENT else "an organ that is out of view"
                raise PleuraError(f"The segment '{segment.name}' marks {what}, so it must be empty.")
            marked[mark[1]].add(mark[0])
        elif words == {UNREADABLE}:
            unreadable |= segment.mask
        elif words not in _NOT_PART_OF_LABEL and not ignore_unknown:
            raise PleuraError(
                f"The segment name '{segment.name}' is unknown. Delete it or rename it to one of "
                f"{', '.join(structures.names)}, {UNREADABLE}, <organ>_{ABSENT} or <organ>_{OUT_OF_VIEW}. "
                f"{HOW_TO_ADD}"
            )
    absent, out_of_view = frozenset(marked[ABSENT]), frozenset(marked[OUT_OF_VIEW])
    for both, what in (
        (absent & masks.keys(), "traced and marked absent"),
        (out_of_view & masks.keys(), "traced and marked out of view"),
        (absent & out_of_view, "absent and out of view"),
    ):
        if both:
            raise PleuraError(f"{min(both).key} is both {what}. Delete one of the two segments.")
    return Label.from_masks(
        masks,
        grid,
        absent=absent,
        unreadable=unreadable if unreadable.any() else None,
        out_of_view=out_of_view,
    )


def segment_order(segments: Sequence[Segment], structures: StructureTable) -> list[Structure]:
    """The structures in the order of their segments. Of two segments for one, the one with voxels counts."""
    order: list[Structure] = []
    for segment in segments:
        structure = structures.named(segment.name)
        if structure and (structure not in order or segment.mask.any()):
            order = [*(other for other in order if other != structure), structure]
    return order


def check_skin_spared_organs(label: Label, listed: Sequence[Structure]) -> None:
    """Refuse a flattened label in which the skin, listed after some structures, has overwritten them."""
    if Organ.SKIN not in label.traced:
        return
    covered = [structure for structure in listed[: listed.index(Organ.SKIN)] if structure not in label.marked]
    if not covered:
        return
    body = label.flat.array.copy()
    for mask in label.own.values():
        body[mask] = Organ.SKIN
    if not any(_lies_within_body(label.mask(structure), body) for structure in covered):
        raise PleuraError(
            f"The skin has swallowed {', '.join(structure.key for structure in covered)}: when Slicer "
            "flattens segments, the later one wins. Move skin to the top of the segment list and submit "
            "again."
        )


def check_numbering(label: Label) -> None:
    """Refuse a label without names whose values evidently stand for other things than ours do."""
    if Organ.SKIN in label.traced and not _skin_is_a_body(label):
        volume_ml = np.count_nonzero(label.flat.array == Organ.SKIN.value) * label.grid.voxel_ml
        raise PleuraError(f"value 1 would be the skin, but its {volume_ml:.0f} mL are not a body's outline")
    if pair := swapped_pair(label, (LUNGS, KIDNEYS)):
        raise PleuraError(f"value {pair[0].value} would be {pair[0].key}, but lies on the patient's right")


def swapped_pair(
    label: Label, pairs: Sequence[tuple[AnyStructure, AnyStructure]]
) -> tuple[AnyStructure, AnyStructure] | None:
    """The first (left, right) pair whose left one lies to the patient's right of the right one."""
    for left, right in pairs:
        boxes = [Box.around(label.mask(organ)) for organ in (left, right)]
        sides = [label.grid.to_world(box.centre)[0] for box in boxes if box]
        if len(sides) == 2 and sides[0] > sides[1]:
            return left, right
    return None


def with_holes_filled(label: Label) -> Label:
    """With every gap that the body encloses given to the skin. Erasing part of an organ leaves such gaps."""
    from scipy import ndimage

    flat = label.flat.array
    box = Box.around(flat > 0)
    if box is None or Organ.SKIN not in label.traced:
        return label
    empty = np.pad(flat[box.slices] == 0, 1, constant_values=True)
    # Where the image or the skin's region ends, a gap counts if the body encloses it in that plane.
    for axis in range(3):
        planes = np.moveaxis(empty, axis, 0)
        for lid, end in ((0, 1), (-1, -2)):
            enclosed = ndimage.label(np.pad(planes[end][1:-1, 1:-1], 1, constant_values=True))[0] > 1
            planes[lid][enclosed] = False
    gaps, count = ndimage.label(empty)
    if count == 1:
        return label
    flat = flat.copy()
    flat[box.slices][gaps[1:-1, 1:-1, 1:-1] > 1] = Organ.SKIN
    return replace(label, flat=label.flat.with_array(flat))


def _skin_is_a_body(label: Label) -> bool:
    if len(label.traced_organs) > 1:
        return _lies_within_body(label.flat.array > Organ.SKIN.value, label.flat.array)
    body = label.mask(Organ.SKIN)
    box = Box.around(body)
    assert box is not None
    return bool(body.mean() >= _LEAST_BODY_OF_IMAGE and body[box.slices].mean() >= _LEAST_BODY_OF_BOX)


def _lies_within_body(mask: np.ndarray, flat: np.ndarray) -> bool:
    """Whether the mask's surface mostly touches other parts of the flat map, not the background."""
    box = Box.around(mask)
    if box is None:
        return False
    region = box.enlarged(1).slices
    mask, flat = mask[region], flat[region]
    surface = exposed = 0
    for axis in range(3):
        inside, values = np.moveaxis(mask, axis, 0), np.moveaxis(flat, axis, 0)
        faces = inside[1:] != inside[:-1]
        surface += np.count_nonzero(faces)
        exposed += np.count_nonzero(faces & ((values[1:] == 0) | (values[:-1] == 0)))
    return exposed <= _MOST_EXPOSED * surface
