"""From segments as people name and number them to a label, with a message where that would be a guess."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pleura.errors import PleuraError
from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import KIDNEYS, LUNGS, Organ, name_words, organ_named
from pleura.imaging.volume import Grid

UNREADABLE = "unreadable"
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


def absent_name(organ: Organ) -> str:
    return f"{organ.key}_absent"


def known_name(name: str) -> str | None:
    """Our spelling of an organ's name, of the name that marks one absent, or of `unreadable`; else None."""
    words = name_words(name)
    if organ := organ_named(name):
        return organ.key
    if organ := _marked_absent(name):
        return absent_name(organ)
    return UNREADABLE if words == {UNREADABLE} else None


def is_background_or_scribble(name: str) -> bool:
    return name_words(name) in _NOT_PART_OF_LABEL


def _marked_absent(name: str) -> Organ | None:
    words = name_words(name)
    return organ_named(" ".join(words - {"absent"})) if "absent" in words else None


def label_from_segments(segments: Sequence[Segment], grid: Grid, *, ignore_unknown: bool = False) -> Label:
    """Map segments by name. Where two organs overlap the later one wins, as in Slicer."""
    masks: dict[Organ, np.ndarray] = {}
    absent: set[Organ] = set()
    unreadable = np.zeros(grid.shape, bool)
    for segment in segments:
        words = name_words(segment.name)
        if organ := organ_named(segment.name):
            if segment.mask.any():
                if organ in masks:
                    raise PleuraError(f"Two segments stand for {organ.key}. Merge them or delete one.")
                masks[organ] = segment.mask
        elif organ := _marked_absent(segment.name):
            if segment.mask.any():
                raise PleuraError(f"The segment '{segment.name}' marks an absent organ, so it must be empty.")
            absent.add(organ)
        elif words == {UNREADABLE}:
            unreadable |= segment.mask
        elif words not in _NOT_PART_OF_LABEL and not ignore_unknown:
            raise PleuraError(
                f"The segment name '{segment.name}' is unknown. Delete it or rename it to one of "
                f"{', '.join(organ.key for organ in Organ)}, {UNREADABLE} or <organ>_absent."
            )
    if both := sorted(absent & masks.keys()):
        raise PleuraError(f"{both[0].key} is both traced and marked absent. Delete one of the two segments.")
    return Label.from_masks(
        masks, grid, absent=frozenset(absent), unreadable=unreadable if unreadable.any() else None
    )


def check_skin_spared_organs(label: Label, names: Sequence[str]) -> None:
    """Refuse a flattened label in which the skin, listed after some organs, has overwritten them."""
    listed = [organ for organ in map(organ_named, names) if organ]
    if Organ.SKIN not in label.traced:
        return
    covered = [organ for organ in listed[: listed.index(Organ.SKIN)] if organ not in label.absent]
    if covered and not any(_lies_within_body(label.mask(organ), label) for organ in covered):
        raise PleuraError(
            f"The skin has swallowed {', '.join(organ.key for organ in covered)}: when Slicer flattens "
            "segments, the later one wins. Move skin to the top of the segment list and submit again."
        )


def check_numbering(label: Label) -> None:
    """Refuse a label without names whose values evidently stand for other things than ours do."""
    if Organ.SKIN in label.traced and not _skin_is_a_body(label):
        volume_ml = np.count_nonzero(label.flat.array == Organ.SKIN.value) * label.grid.voxel_ml
        raise PleuraError(f"value 1 would be the skin, but its {volume_ml:.0f} mL are not a body's outline")
    if pair := swapped_pair(label):
        raise PleuraError(f"value {pair[0].value} would be {pair[0].key}, but lies on the patient's right")


def swapped_pair(label: Label) -> tuple[Organ, Organ] | None:
    """The lungs or the kidneys, left first, if the left one lies to the patient's right of the right one."""
    for left, right in (LUNGS, KIDNEYS):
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
    return Label(label.flat.with_array(flat), label.absent, label.unreadable)


def _skin_is_a_body(label: Label) -> bool:
    if len(label.traced) > 1:
        return _lies_within_body(label.flat.array > Organ.SKIN.value, label)
    body = label.mask(Organ.SKIN)
    box = Box.around(body)
    assert box is not None
    return bool(body.mean() >= _LEAST_BODY_OF_IMAGE and body[box.slices].mean() >= _LEAST_BODY_OF_BOX)


def _lies_within_body(mask: np.ndarray, label: Label) -> bool:
    """Whether the mask's surface mostly touches other parts of the label, not the background."""
    box = Box.around(mask)
    if box is None:
        return False
    region = box.enlarged(1).slices
    mask, flat = mask[region], label.flat.array[region]
    surface = exposed = 0
    for axis in range(3):
        inside, values = np.moveaxis(mask, axis, 0), np.moveaxis(flat, axis, 0)
        faces = inside[1:] != inside[:-1]
        surface += np.count_nonzero(faces)
        exposed += np.count_nonzero(faces & ((values[1:] == 0) | (values[:-1] == 0)))
    return exposed <= _MOST_EXPOSED * surface
