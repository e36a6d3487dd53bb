"""The segments of a mask file in any format, and picking them by name, value, number or code."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pleura.errors import PleuraError
from pleura.imaging.organs import name_words
from pleura.imaging.segments import ABSENT, Segment, is_background_or_scribble, known_name
from pleura.imaging.structures import HOW_TO_ADD, ONLY_ORGANS, StructureTable
from pleura.imaging.terminology import SegmentCode
from pleura.studies.folder import folded

IGNORE = "ignore"
# The keys of a mapping that stand for the only segment of a file, and for all that are otherwise unknown.
WHOLE_MASK = ""
OTHERS = "*"

# What each key picks goes into all of its targets, as a lobe belongs to its lung as well.
Targets = Mapping[str, tuple[str, ...]]

_MOST_LISTED = 40
_EMPTY_WORDS = {"segment", "seg", "roi", "label", "mask", "structure", "entire", "of"}


@dataclass(frozen=True, eq=False)
class MaskPart:
    """A segment, contoured structure or voxel value. `read` gives its mask on the image's grid.

    `value` is a voxel value, or DICOM's segment or ROI number. A bare voxel value has no name.
    `is_absent` says that its file is one that Pleura wrote, empty, for an absent structure.
    """

    name: str
    value: int
    read: Callable[[], np.ndarray]
    code: SegmentCode | None = None
    is_absent: bool = False

    def __str__(self) -> str:
        return repr(self.name) if self.name else str(self.value)


def pick_segments(
    parts: Sequence[MaskPart], mapping: Targets, structures: StructureTable = ONLY_ORGANS
) -> tuple[list[Segment], list[str]]:
    """The segments under the names that `mapping` gives them, and the parts that it ignores.

    A part that no key picks goes by its own name, else by its code if the name says nothing else. Parts
    are joined only where the mapping asks for it, as for the lobes of a lung.
    """
    if WHOLE_MASK in mapping:
        return [one for target in mapping[WHOLE_MASK] for one in only_segment(parts, target)], []
    asked = _asked(parts, mapping)
    groups: dict[str, list[MaskPart]] = defaultdict(list)
    for part in parts:
        if part in asked or not is_background_or_scribble(part.name):
            for target in asked.get(part) or [_own_target(part, parts, mapping, structures)]:
                groups[target].append(part)
    ignored = list(map(str, groups.pop(IGNORE, [])))
    segments = []
    for target, members in groups.items():
        masks = {part: part.read() for part in members}
        drawn = [part for part in members if masks[part].any()]
        unasked = [part for part in drawn if part not in asked]
        names = [folded(part.name) for part in drawn]
        if len(unasked) > 1 or any(names.count(folded(part.name)) > 1 for part in unasked):
            raise PleuraError(
                f"Two segments stand for {target}: {_listed(drawn, parts)}. Map each by its number: "
                f"all to {target} to join them, or one to '{IGNORE}'."
            )
        is_absent = not drawn and structures.named(target) and all(part.is_absent for part in members)
        name = f"{target}_{ABSENT}" if is_absent else target
        segments.append(Segment(name, np.logical_or.reduce(list(masks.values()))))
    return segments, ignored


def only_segment(parts: Sequence[MaskPart], target: str) -> list[Segment]:
    """The one part with voxels, under the name `target`; nothing if the mask is empty."""
    drawn = [part for part in parts if not is_background_or_scribble(part.name) and part.read().any()]
    if len(drawn) > 1:
        names = ", ".join(map(str, drawn[:8]))
        raise PleuraError(f"The mask for {target} holds several values ({names}). Say which is the organ.")
    return [Segment(target, part.read()) for part in drawn if target != IGNORE]


def _asked(parts: Sequence[MaskPart], mapping: Targets) -> dict[MaskPart, tuple[str, ...]]:
    """The targets of each part that a key picks. A key outranks those that pick more parts."""
    picks = {key: _picked_by(key, parts) for key in mapping if key != OTHERS}
    asked: dict[MaskPart, tuple[str, ...]] = {}
    for key in sorted(picks, key=lambda key: len(picks[key])):
        picked, targets = picks[key], mapping[key]
        if len(picked) == 1 and asked.get(picked[0], targets) != targets:
            both = " and ".join(dict.fromkeys([*asked[picked[0]], *targets]))
            raise PleuraError(f"The segment {picked[0]} is mapped to both {both}.")
        left = [part for part in picked if part not in asked]
        if len(left) > 1 and IGNORE not in targets:
            raise PleuraError(
                f"{key!r} fits several segments: {_listed(left, parts)}. Map each by its number, as in "
                f"#{parts.index(left[0]) + 1}={targets[0]}."
            )
        asked |= dict.fromkeys(left, targets)
    return asked


def _picked_by(key: str, parts: Sequence[MaskPart]) -> list[MaskPart]:
    if named := [part for part in parts if folded(part.name) == folded(key)]:
        return named
    number = key.removeprefix("#")
    if number.isdecimal():
        # Where every segment has a layer to itself, all have the value 1.
        values_tell = len(parts) == 1 or len({part.value for part in parts}) > 1
        by_place = (key != number or not values_tell) and all(part.name for part in parts)
        if found := [
            p for place, p in enumerate(parts, 1) if int(number) == (place if by_place else p.value)
        ]:
            return found
    return [part for part in parts if part.code and part.code.is_written_as(key)]


def _own_target(
    part: MaskPart, parts: Sequence[MaskPart], mapping: Targets, structures: StructureTable
) -> str:
    if known := known_name(part.name, structures):
        return known
    if organ := part.code and structures.coded(part.code):
        # A segment that is renamed, say to "tumour", keeps its code, so another name leaves a doubt.
        words = name_words(re.sub(r"\d", " ", part.name))
        if words <= name_words(organ.key) | name_words(organ.terms.type.meaning) | _EMPTY_WORDS:
            return organ.key
    if OTHERS in mapping:
        return IGNORE
    if not part.name:
        raise PleuraError(
            f"A mask holds the value {part.value}, which is mapped to no organ, nor to '{IGNORE}'."
        )
    raise PleuraError(
        f"The segment name {part} is unknown. Map it to an organ or to '{IGNORE}', or leave out all unknown "
        f"ones with '{OTHERS}={IGNORE}'. The file holds {_listed(parts, parts)}. {HOW_TO_ADD}"
    )


def _listed(some: Sequence[MaskPart], parts: Sequence[MaskPart]) -> str:
    return ", ".join(
        f"#{parts.index(part) + 1} {part} (value {part.value}{f', {part.code}' if part.code else ''})"
        for part in some[:_MOST_LISTED]
    )
