"""Label files: flat maps in any image format, and Slicer's layered `.seg.nrrd`.

A flat map holds the seven organs. Pleura notes the rest of a label in its header.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pleura.errors import PleuraError
from pleura.imaging.flattening import unflattened
from pleura.imaging.formats import (
    ImageHeader,
    extension_of,
    read_header,
    read_phases,
    segment_prefixes,
    write_phases,
    write_volume,
)
from pleura.imaging.label import Label
from pleura.imaging.label_notes import (
    ABSENT_NOTE,
    definition_notes,
    label_notes,
    noted_label,
    noted_structures,
    unreadable_notes,
)
from pleura.imaging.organs import Organ
from pleura.imaging.placement import FITS_TWO_WAYS, Placement, grid_difference, place
from pleura.imaging.segments import (
    UNREADABLE,
    Segment,
    check_numbering,
    check_skin_spared_organs,
    label_from_segments,
    mark_names,
    segment_order,
    with_holes_filled,
)
from pleura.imaging.structures import ONLY_ORGANS, Structure, StructureTable
from pleura.imaging.terminology import slicer_tags
from pleura.imaging.volume import Grid, Volume

_MAX_SEGMENTS = 255
# A layer may have empty margins; one far larger than its image is refused unread.
_MOST_LAYER_TO_IMAGE = 4
_UNREADABLE_COLOUR = (128, 128, 128)


class SlicerSegment(NamedTuple):
    """A segment as the header of a `.seg.nrrd` describes it. `tags` hold its terminology."""

    name: str
    layer: int
    value: int
    tags: str


Unflatten = Callable[[Label, Sequence[Structure], bool], Label]


def read_label(
    path: Path,
    grid: Grid,
    names: Mapping[int, str] | None = None,
    *,
    structures: StructureTable = ONLY_ORGANS,
    ignore_unknown: bool = False,
    unflatten: Unflatten = unflattened,
) -> Label:
    """Read a label of the image whose grid is `grid`; it may be stored in another axis order, or cropped.

    Segments are mapped by the names in a `.seg.nrrd`, else by `names` (value -> name), else by our numbering.
    The names may be those of `structures`, or of own structures that the file defines. `ignore_unknown`
    leaves out segments with other names, which are otherwise refused. `unflatten` puts back what own
    structures hide in a flat map.
    """
    path = Path(path)
    header = read_header(path)
    layered = bool(segment_prefixes(header.notes))
    if not layered and not names:
        return _read_numbered(path, grid, header, structures)
    structures = noted_structures(header.notes, structures, path.name)
    segments = read_segments(path, grid, names or {})
    label = label_from_segments(segments, grid, structures, ignore_unknown=ignore_unknown)
    order = segment_order(segments, structures)
    if not layered:
        check_skin_spared_organs(label, order)
    # A structure that shares a layer with the skin has taken its voxels from whatever was there.
    is_one_layer = header.phase_count == 1 and Organ.SKIN in label.traced
    # Only the stock plugin sends names beside a segmentation, and it has been given a flat map.
    if structures.own and (names or is_one_layer):
        label = unflatten(label, order, layered and bool(names))
    return with_holes_filled(label)


def read_segments(path: Path, grid: Grid, names: Mapping[int, str]) -> list[Segment]:
    """The named masks in a file, in its own order, on `grid`."""
    header = read_header(path)
    if len(names) > _MAX_SEGMENTS:
        raise PleuraError(f"{path.name} has more than {_MAX_SEGMENTS} segments.")
    if segments := slicer_segments(path, header):
        layers = read_layers(path, header, grid)
        return [Segment(segment.name, layers[segment.layer] == segment.value) for segment in segments]
    flat = _read_flat(path, header, grid)
    if unnamed := [v for v in range(1, flat.max() + 1) if v not in names and (flat == v).any()]:
        raise PleuraError(f"{path.name} holds the value {unnamed[0]}, which no segment name was given for.")
    return [Segment(name, flat == value) for value, name in sorted(names.items()) if value > 0]


def slicer_segments(path: Path, header: ImageHeader) -> list[SlicerSegment]:
    """The segments that a file's header lists; none unless it is a Slicer segmentation."""
    notes, prefixes = header.notes, segment_prefixes(header.notes)
    if len(prefixes) > _MAX_SEGMENTS:
        raise PleuraError(f"{path.name} has more than {_MAX_SEGMENTS} segments.")
    layers = range(min(header.phase_count, _MAX_SEGMENTS))
    try:
        return [
            # Before Slicer 4.11 each segment had a layer to itself, with the value 1.
            SlicerSegment(
                name=notes[f"{prefix}_Name"],
                layer=layers[int(notes.get(f"{prefix}_Layer", index))],
                value=int(notes.get(f"{prefix}_LabelValue", 1)),
                tags=notes.get(f"{prefix}_Tags", ""),
            )
            for index, prefix in enumerate(prefixes)
        ]
    except (ValueError, IndexError) as error:
        raise PleuraError(f"Cannot read {path.name}: its segments do not match its layers.") from error


def read_layers(path: Path, header: ImageHeader, grid: Grid) -> list[np.ndarray]:
    """The layers of a Slicer segmentation on `grid`. Their empty margins may reach outside the image."""
    if np.prod(header.grid.shape) > _MOST_LAYER_TO_IMAGE * np.prod(grid.shape):
        raise _on_another_grid(path, header.grid, grid)
    layers = [layer.array for layer in read_phases(path, first=_MAX_SEGMENTS)]
    if not any(layer.any() for layer in layers):
        return [np.zeros(grid.shape, np.uint8)] * len(layers)
    if placement := placement_of(header, grid):
        with suppress(PleuraError):
            return list(map(placement.put, layers))
    raise _on_another_grid(path, header.grid, grid)


def placement_of(header: ImageHeader, grid: Grid) -> Placement | None:
    """Where a mask file lies on its image, if on its voxels at all."""
    return place(
        header.grid, grid, may_be_from_slicer=_may_be_from_itk(header), from_nibabel=header.sform_only
    )


def check_not_reoriented(header: ImageHeader, grid: Grid) -> None:
    """Refuse a mask that follows its image's sform, if ITK may have turned it there from the qform.

    Not for stored labels: Pleura 0.1 showed every image on its sform.
    """
    if grid.is_qform and _may_be_from_itk(header):
        in_itk = place(Grid(header.grid.shape, header.grid.affine), Grid(grid.shape, grid.affine))
        if in_itk and in_itk.is_inside and in_itk != placement_of(header, grid):
            raise PleuraError(FITS_TWO_WAYS)


def _may_be_from_itk(header: ImageHeader) -> bool:
    return not header.sform_only and ABSENT_NOTE not in header.notes


def numbered_label(flat: Volume, name: str) -> Label:
    """A map without names, such as the file `name`, if its values can be in Pleura's numbering."""
    try:
        if flat.array.max() > len(Organ):
            raise PleuraError(f"it holds the value {flat.array.max()}")
        label = Label(flat.with_array(flat.array.astype(np.uint8, copy=False)))
        check_numbering(label)
    except PleuraError as error:
        numbering = ", ".join(f"{organ.value} {organ.key}" for organ in Organ)
        raise PleuraError(
            f"{name} names no segments and does not fit Pleura's numbering ({numbering}): {error}. "
            "Save it as a .seg.nrrd with named segments, or renumber it."
        ) from None
    return with_holes_filled(label)


def whole_numbers(array: np.ndarray) -> np.ndarray | None:
    """The values of a label map as integers; None if they are fractions.

    nibabel stores floats under an integer header by scaling them, in as few as 255 steps, so 1 may be read
    as 0.996.
    """
    if array.dtype.kind != "f":
        return array
    rounded = array.round()
    largest = float(np.abs(rounded).max())
    if largest >= 2**31 or np.abs(array - rounded).max() > min(largest / 250, 0.3):
        return None
    return rounded.astype(np.int32)


def written_by_pleura(path: Path) -> bool:
    return ABSENT_NOTE in read_header(path).notes


def write_label(
    label: Label, path: Path, *, skin_layer: bool = True, notes: Mapping[str, str] | None = None
) -> None:
    """Write a layered, named segmentation if the name ends in `.seg.nrrd`, else a flat map.

    Without `skin_layer` the organs share one layer, for programs that know no layers.
    `notes`, each one line of ASCII, go into the header.
    """
    path = Path(path)
    if extension_of(path.name) == ".seg.nrrd":
        _write_segmentation(label, path, skin_layer, notes or {})
        return
    notes = {**label_notes(label), **(notes or {}), **unreadable_notes(label)}
    write_volume(label.flat.with_array(label.flat.array.astype(np.uint8, copy=False)), path, notes=notes)


def _read_numbered(path: Path, grid: Grid, header: ImageHeader, structures: StructureTable) -> Label:
    flat = Volume(_read_flat(path, header, grid), grid.affine)
    if ABSENT_NOTE not in header.notes or flat.array.max() > len(Organ):
        return numbered_label(flat, path.name)
    return noted_label(flat, header, structures, path.name, _placement_inside(path, header, grid).put)


def _read_flat(path: Path, header: ImageHeader, grid: Grid) -> np.ndarray:
    if header.phase_count != 1:
        raise PleuraError(f"{path.name} holds {header.phase_count} volumes, where one label map is expected.")
    placement = _placement_inside(path, header, grid)
    values = whole_numbers(read_phases(path)[0].array)
    if values is None or (values.dtype != np.uint8 and not 0 <= values.min() <= values.max() <= 255):
        raise PleuraError(f"{path.name} is not a label map: its values are not whole numbers from 0 to 255.")
    return placement.put(values.astype(np.uint8, copy=False))


def _placement_inside(path: Path, header: ImageHeader, grid: Grid) -> Placement:
    placement = placement_of(header, grid)
    if placement is None or not placement.is_inside:
        raise _on_another_grid(path, header.grid, grid)
    return placement


def _on_another_grid(path: Path, found: Grid, wanted: Grid) -> PleuraError:
    return PleuraError(
        f"{path.name} lies on another grid than its image: {grid_difference(found, wanted)}. "
        "Check that it was drawn on this image."
    )


def _shared_layers(masks: list[np.ndarray]) -> tuple[list[np.ndarray], list[tuple[int, int]]]:
    """Layers that hold the masks, and each mask's layer and value. Masks that do not overlap share one.

    Slicer's time to read a file grows with its layers.
    """
    layers: list[np.ndarray] = []
    places = []
    for value, mask in enumerate(masks, 1):
        free = next(
            (n for n, layer in enumerate(layers) if not np.logical_and(layer, mask).any()), len(layers)
        )
        if free == len(layers):
            layers.append(np.zeros_like(mask, np.uint8))
        layers[free] += mask * np.uint8(value)
        places.append((free, value))
    return layers, places


def _write_segmentation(label: Label, path: Path, skin_layer: bool, own_notes: Mapping[str, str]) -> None:
    """On layers of their own, the skin, own structures and the unreadable region harm no organ."""
    flat = label.flat.array
    layers = [label.mask(Organ.SKIN), flat * (flat > Organ.SKIN.value)] if skin_layer else [flat]
    inner = len(layers) - 1
    segments = [
        (organ.key, organ.colour, 0 if organ is Organ.SKIN else inner, organ.value)
        for organ in label.traced_organs
    ]
    own_layers, places = _shared_layers([label.own[structure] for structure in label.traced_own])
    for structure, (layer, value) in zip(label.traced_own, places, strict=True):
        segments.append((structure.key, structure.colour, len(layers) + layer, value))
    layers += own_layers
    marks = enumerate(mark_names(label).items(), len(Organ) + 1)
    segments += [(name, structure.colour, inner, value) for value, (name, structure) in marks]
    if label.unreadable is not None:
        segments.append((UNREADABLE, _UNREADABLE_COLOUR, len(layers), 1))
        layers.append(label.unreadable)
    notes = {
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
        **definition_notes(label),
        **own_notes,
    }
    structures = ONLY_ORGANS.including(label.traced)
    # A segmentation without segments could not be told from a stack of images.
    for number, (name, colour, layer, value) in enumerate(segments or [("skin", Organ.SKIN.colour, 0, 1)]):
        fields = {
            "ID": name,
            "Name": name,
            "Color": " ".join(f"{channel / 255:.4f}" for channel in colour),
            "Layer": str(layer),
            "LabelValue": str(value),
            "Extent": " ".join(f"0 {size - 1}" for size in flat.shape),
        }
        if named := structures.named(name):
            fields["Tags"] = slicer_tags(named.terms)
        notes |= {f"Segment{number}_{key}": text for key, text in fields.items()}
    write_phases([label.flat.with_array(layer.astype(np.uint8)) for layer in layers], path, notes=notes)
