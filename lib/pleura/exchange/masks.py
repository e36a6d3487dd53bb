"""Reading a lab's existing masks onto an image's voxels, with the same checks for every format."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from pleura.errors import PleuraError
from pleura.exchange.dicom_masks import dicom_mask_parts, image_comments
from pleura.exchange.mask_parts import OTHERS, WHOLE_MASK, MaskPart, Targets, only_segment, pick_segments
from pleura.imaging.dicom.headers import read_file
from pleura.imaging.dicom.scans import files_under, only_scan
from pleura.imaging.dicom.stacks import Stack
from pleura.imaging.formats import (
    EXTENSIONS,
    ImageHeader,
    extension_of,
    read_header,
    read_phases,
    segment_prefixes,
    stem_of,
)
from pleura.imaging.label import Label
from pleura.imaging.label_files import (
    check_not_reoriented,
    numbered_label,
    placement_of,
    read_label,
    read_layers,
    slicer_segments,
    whole_numbers,
    written_by_pleura,
)
from pleura.imaging.label_notes import ABSENT_NOTE
from pleura.imaging.organs import INNER_ORGANS, organ_named
from pleura.imaging.placement import Placement, grid_difference, place
from pleura.imaging.segments import (
    ABSENT,
    OUT_OF_VIEW,
    Segment,
    label_from_segments,
    swapped_pair,
    with_holes_filled,
)
from pleura.imaging.structures import ONLY_ORGANS, PAIRS, Structure, StructureTable
from pleura.imaging.terminology import SegmentCode
from pleura.imaging.volume import Grid, Volume
from pleura.studies.provenance import STATES_NOTE, Mark, fingerprints, noted_marks
from pleura.studies.states import MODEL_OUTPUT, State

logger = logging.getLogger(__name__)

_MAX_VALUES = 255
# Ours: neighbours traced one by one share a rim. Sharing more than this, one of them is misnamed.
_MOST_OVERLAP = 0.5


@dataclass(frozen=True)
class MaskFile:
    """A file or DICOM folder, and the targets of each key that picks a segment, as for `pick_segments`.

    With no keys, the file must name or code its own segments, or use our numbering.
    """

    path: Path
    organs: Targets = field(default_factory=dict)


def read_masks(
    files: Sequence[MaskFile],
    grid: Grid,
    phase: int = 0,
    phase_count: int = 1,
    structures: StructureTable = ONLY_ORGANS,
) -> tuple[Label, list[str]]:
    """One label from the masks of one phase, and the segments that were ignored.

    A 4D mask must have the subject's `phase_count` phases.
    """
    is_unmapped = len(files) == 1 and not files[0].organs
    if is_unmapped and _is_unnamed_3d(files[0].path):
        check_not_reoriented(read_header(files[0].path), grid)
        return _checked(read_label(files[0].path, grid, structures=structures)), []
    if len(files) == 1 and set(files[0].organs) == {OTHERS} and _is_our_flat_map(files[0].path):
        label = read_label(files[0].path, grid, structures=structures)
        unknown = sorted(structure for structure in label.known if structure not in structures)
        return _checked(label.without(unknown)), [repr(structure.key) for structure in unknown]
    masks: dict[str, list[np.ndarray]] = defaultdict(list)
    ignored: list[str] = []
    for file in files:
        parts = mask_parts(file.path, grid, phase, phase_count)
        if is_unmapped and parts and all(not part.name and part.value > 0 for part in parts):
            flat = np.select([part.read() for part in parts], [part.value for part in parts])
            return _checked(numbered_label(Volume(flat, grid.affine), "The mask")), []
        segments, left_out = pick_segments(parts, file.organs, structures)
        segments = segments or [Segment(mark, np.zeros(grid.shape, bool)) for mark in _marks_of_empty(file)]
        ignored += left_out
        for segment in segments:
            masks[segment.name].append(segment.mask)
    # Files are joined, as lobes make a lung, only where each of them is mapped to the organ.
    segments = []
    for name, own in masks.items():
        is_asked = sum(name in itertools.chain(*file.organs.values()) for file in files) >= len(own)
        segments += [Segment(name, mask) for mask in ([np.logical_or.reduce(own)] if is_asked else own)]
    return checked_label(segments, grid, structures), ignored


def noted_model_output(files: Sequence[MaskFile], label: Label) -> dict[Structure, State]:
    """The state of each organ that the headers of its files show to be a model's unchanged output."""
    noted: dict[Mark, State] = {}
    for path in (path for file in files for path in files_under(file.path)):
        if extension_of(path.name):
            noted |= noted_marks(read_header(path).notes)
        elif (file := read_file(path)) and file.header.is_segmentation:
            noted |= noted_marks({STATES_NOTE: image_comments(path)})
    marks = fingerprints(label).items() if noted else ()
    return {mark[0]: noted[mark] for mark in marks if mark in noted and noted[mark] in MODEL_OUTPUT}


def checked_label(segments: Sequence[Segment], grid: Grid, structures: StructureTable = ONLY_ORGANS) -> Label:
    """The label, unless the masks show that the mapping is wrong."""
    inner = [segment for segment in segments if organ_named(segment.name) in INNER_ORGANS]
    for one, other in itertools.combinations(inner, 2):
        if np.count_nonzero(one.mask & other.mask) > _MOST_OVERLAP * min(one.mask.sum(), other.mask.sum()):
            raise PleuraError(f"The masks of {one.name} and {other.name} mostly coincide. Check the mapping.")
    return _checked(with_holes_filled(label_from_segments(segments, grid, structures)))


def check_sides(label: Label) -> None:
    if pair := swapped_pair(label, PAIRS):
        left, right = (organ.key for organ in pair)
        raise PleuraError(f"The {left} would lie to the patient's right of the {right}. Swap the sides.")


def mask_parts(path: Path, grid: Grid, phase: int = 0, phase_count: int = 1) -> list[MaskPart]:
    """The segments of an image file, a DICOM segmentation or structure set, or a folder of DICOM images.

    A folder of image files has a segment for each, which is named as its file is.
    """
    if extension_of(path.name) and not path.is_dir():
        header = read_header(path)
        check_not_reoriented(header, grid)
        if segment_prefixes(header.notes):
            return _slicer_parts(path, header, grid)
        index = _volume_index(header.phase_count, phase, phase_count)
        placement = _inside(placement_of(header, grid), header.grid, grid)
        return _parts_by_value(read_phases(path, first=index + 1)[index].array, placement)
    if not (paths := files_under(path)):
        raise PleuraError("A mask's file or folder does not exist, or is empty.")
    files = [file for file in map(read_file, paths) if file]
    if not files:
        if not (images := [file for file in paths if extension_of(file.name) and file.name[0] != "."]):
            raise PleuraError(f"A mask is not DICOM or one of {', '.join(EXTENSIONS)}.")
        return [
            MaskPart(
                stem_of(file.name),
                number,
                partial(_only_mask, file, grid, phase, phase_count),
                is_absent=_is_noted_absent(file, stem_of(file.name)),
            )
            for number, file in enumerate(images, 1)
        ]
    if objects := [file for file in files if file.header.is_segmentation or file.header.is_structure_set]:
        if len(objects) > 1:
            raise PleuraError(
                f"The folder holds {len(objects)} segmentations or structure sets. Name one file."
            )
        return dicom_mask_parts(objects[0], grid)
    stacks = only_scan(paths, may_be_cropped=True).phases
    return stack_parts(stacks[_volume_index(len(stacks), phase, phase_count)], grid)


def stack_parts(stack: Stack, grid: Grid) -> list[MaskPart]:
    """A part for each value of a mask that is stored as DICOM images."""
    return _parts_by_value(stack.read().array, _inside(place(stack.grid, grid), stack.grid, grid))


def _slicer_parts(path: Path, header: ImageHeader, grid: Grid) -> list[MaskPart]:
    segments, layers = slicer_segments(path, header), read_layers(path, header, grid)
    values = {(number, int(v)) for number, layer in enumerate(layers) for v in np.unique(layer[layer != 0])}
    for _, value in sorted(values - {(segment.layer, segment.value) for segment in segments}):
        logger.warning("The value %d in %s is left out: no segment in its header has it.", value, path.name)
    return [
        MaskPart(
            segment.name or str(segment.value),
            segment.value,
            partial(np.equal, layers[segment.layer], segment.value),
            SegmentCode.in_slicer_tags(segment.tags),
        )
        for segment in segments
    ]


def _only_mask(path: Path, grid: Grid, phase: int, phase_count: int) -> np.ndarray:
    segments = only_segment(mask_parts(path, grid, phase, phase_count), stem_of(path.name))
    return segments[0].mask if segments else np.zeros(grid.shape, bool)


def _marks_of_empty(file: MaskFile) -> Iterator[str]:
    """The marks that an empty mask is mapped to, or that it was exported for."""
    for target in file.organs.get(WHOLE_MASK, ()):
        if target.endswith((ABSENT, OUT_OF_VIEW)):
            yield target
        elif _is_noted_absent(file.path, target):
            yield f"{target}_{ABSENT}"


def _is_noted_absent(path: Path, name: str) -> bool:
    return _is_unnamed_3d(path) and read_header(path).notes.get(ABSENT_NOTE) == name


def _is_our_flat_map(path: Path) -> bool:
    return _is_unnamed_3d(path) and written_by_pleura(path)


def _checked(label: Label) -> Label:
    check_sides(label)
    if not label.known:
        raise PleuraError("Its masks are empty.")
    return label


def _is_unnamed_3d(path: Path) -> bool:
    if not extension_of(path.name) or path.is_dir():
        return False
    header = read_header(path)
    return header.phase_count == 1 and not segment_prefixes(header.notes)


def _volume_index(count: int, phase: int, phase_count: int) -> int:
    if count not in (1, phase_count):
        raise PleuraError(f"A mask has {count} phases, and its subject {phase_count}.")
    return phase if count > 1 else 0


def _inside(placement: Placement | None, found: Grid, wanted: Grid) -> Placement:
    if placement is None or not placement.is_inside:
        raise PleuraError(
            f"A mask does not lie on the voxels of its image: {grid_difference(found, wanted)}. "
            "Check that it was drawn on this image."
        )
    return placement


def _parts_by_value(stored: np.ndarray, placement: Placement) -> list[MaskPart]:
    array = whole_numbers(stored)
    values = np.unique(stored[stored != 0] if array is None else array[array != 0])
    if array is None or len(values) > _MAX_VALUES:
        raise PleuraError(f"A mask holds {len(values)} grey levels or fractions, so it is not a label map.")
    placed = placement.put(array)
    return [MaskPart("", int(value), partial(np.equal, placed, value)) for value in values]
