"""Label files: flat maps in any image format, and Slicer's layered `.seg.nrrd`.

A flat map has no value for absent organs or the unreadable region, so Pleura notes them in its header.
"""

import base64
import math
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pleura.errors import PleuraError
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
from pleura.imaging.organs import Organ, organ_named
from pleura.imaging.placement import FITS_TWO_WAYS, Placement, grid_difference, place
from pleura.imaging.segments import (
    UNREADABLE,
    Segment,
    absent_name,
    check_numbering,
    check_skin_spared_organs,
    label_from_segments,
    with_holes_filled,
)
from pleura.imaging.terminology import slicer_tags
from pleura.imaging.volume import Grid, Volume

_ABSENT_NOTE = "pleura_absent"
_UNREADABLE_NOTE = "pleura_unreadable"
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


def read_label(
    path: Path, grid: Grid, names: Mapping[int, str] | None = None, *, ignore_unknown: bool = False
) -> Label:
    """Read a label of the image whose grid is `grid`; it may be stored in another axis order, or cropped.

    Segments are mapped by the names in a `.seg.nrrd`, else by `names` (value -> name), else by our numbering.
    `ignore_unknown` leaves out segments with other names, which are otherwise refused.
    """
    path = Path(path)
    header = read_header(path)
    layered = bool(segment_prefixes(header.notes))
    if not layered and not names:
        return _read_numbered(path, grid, header)
    segments = read_segments(path, grid, names or {})
    label = label_from_segments(segments, grid, ignore_unknown=ignore_unknown)
    if not layered:
        check_skin_spared_organs(label, [segment.name for segment in segments])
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
    return not header.sform_only and _ABSENT_NOTE not in header.notes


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
    return _ABSENT_NOTE in read_header(path).notes


def write_label(
    label: Label, path: Path, *, skin_layer: bool = True, notes: Mapping[str, str] | None = None
) -> None:
    """Write a layered, named segmentation if the name ends in `.seg.nrrd`, else a flat map.

    Without `skin_layer` the segmentation is a flat map too, for programs that know no layers.
    `notes`, each one line of ASCII, go into the header.
    """
    path = Path(path)
    if extension_of(path.name) == ".seg.nrrd":
        _write_segmentation(label, path, skin_layer, notes or {})
        return
    notes = {_ABSENT_NOTE: " ".join(organ.key for organ in sorted(label.absent)) or "none", **(notes or {})}
    if label.unreadable is not None:
        bits = np.packbits(label.flat.with_array(label.unreadable).canonical().array)
        notes[_UNREADABLE_NOTE] = base64.b64encode(zlib.compress(bits.tobytes())).decode()
    write_volume(label.flat.with_array(label.flat.array.astype(np.uint8, copy=False)), path, notes=notes)


def _read_numbered(path: Path, grid: Grid, header: ImageHeader) -> Label:
    flat, notes = Volume(_read_flat(path, header, grid), grid.affine), header.notes
    if _ABSENT_NOTE not in notes or flat.array.max() > len(Organ):
        return numbered_label(flat, path.name)
    absent = {organ for organ in map(organ_named, notes[_ABSENT_NOTE].split()) if organ}
    # Another program may have kept the header while it traced such an organ.
    absent = {organ for organ in absent if not (flat.array == organ.value).any()}
    return Label(flat, frozenset(absent), _noted_unreadable(path, header, grid))


def _noted_unreadable(path: Path, header: ImageHeader, grid: Grid) -> np.ndarray | None:
    if _UNREADABLE_NOTE not in header.notes:
        return None
    try:
        packed = base64.b64decode(header.notes[_UNREADABLE_NOTE])
        bits = np.frombuffer(
            zlib.decompressobj().decompress(packed, math.prod(grid.shape) // 8 + 2), np.uint8
        )
        # A program that crops the file keeps the note, which then still covers the whole image.
        noted = header.grid if len(bits) == math.ceil(math.prod(header.grid.shape) / 8) else grid
        canonical = noted.canonical()
        mask = np.unpackbits(bits)[: math.prod(noted.shape)].reshape(canonical.shape).astype(bool)
    except (ValueError, zlib.error) as error:
        raise PleuraError(
            f"Cannot read {path.name}: its note of the unreadable region is damaged."
        ) from error
    mask = Volume(mask, canonical.affine).on(noted).array
    return mask if noted is grid else _placement_inside(path, header, grid).put(mask)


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


def _write_segmentation(label: Label, path: Path, skin_layer: bool, own_notes: Mapping[str, str]) -> None:
    """On layers of their own, the skin and the unreadable region are not damaged by painting an organ."""
    flat = label.flat.array
    layers = [label.mask(Organ.SKIN), flat * (flat > Organ.SKIN.value)] if skin_layer else [flat]
    inner = len(layers) - 1
    segments = [
        (organ.key, organ.colour, 0 if organ is Organ.SKIN else inner, organ.value) for organ in label.traced
    ]
    segments += [
        (absent_name(organ), organ.colour, inner, len(Organ) + organ) for organ in sorted(label.absent)
    ]
    if label.unreadable is not None:
        segments.append((UNREADABLE, _UNREADABLE_COLOUR, len(layers), 1))
        layers.append(label.unreadable)
    notes = {
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
        **own_notes,
    }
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
        if organ := organ_named(name):
            fields["Tags"] = slicer_tags(organ.terms)
        notes |= {f"Segment{number}_{key}": text for key, text in fields.items()}
    write_phases([label.flat.with_array(layer.astype(np.uint8)) for layer in layers], path, notes=notes)
