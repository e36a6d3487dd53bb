"""Between a drawing and Slicer's `vtkSegmentation`. A segment is known by its id, its public name."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import slicer

from PleuraLib.drawing import LAYER_BITS, VALUES, Drawing
from PleuraLib.grid import Grid
from PleuraLib.masks import CroppedMask
from PleuraLib.structures import Structures

BINARY_LABELMAP, CLOSED_SURFACE = "Binary labelmap", "Closed surface"


class ScratchSegment(NamedTuple):
    """A segment that is none of ours, such as seeds for Grow from seeds."""

    id: str
    name: str
    colour: tuple[float, ...]
    mask: CroppedMask


Scratch = tuple[ScratchSegment, ...]


def segment_name(segment_id: str, drawing: Drawing) -> str:
    """Such as `spleen`, or `spleen_absent`."""
    return (
        f"{segment_id}_{drawing.missing[segment_id].value}" if segment_id in drawing.missing else segment_id
    )


def segmentation_of(drawing: Drawing, grid: Grid, structures: Structures, scratch: Scratch = ()) -> Any:
    """Every segment, traced or not, so that the editor's list is the same in each phase.

    An own structure has a layer to itself, since it may overlap anything.
    """
    segmentation = scratch_segmentation((), grid)
    layers = {bits: grid.labelmap(drawing.voxels & bits) for bits in set(LAYER_BITS.values())}
    for key in structures.segments:
        layer = layers[LAYER_BITS[key]] if key in VALUES else _labelmap(drawing.cropped(key), grid)
        segment = _segment(
            segment_name(key, drawing), structures.colour_fractions(key), layer, VALUES.get(key, 1)
        )
        segmentation.AddSegment(segment, key)
    _add_scratch(segmentation, scratch, grid)
    return segmentation


def scratch_segmentation(scratch: Scratch, grid: Grid) -> Any:
    """With none of our segments."""
    segmentation = slicer.vtkSegmentation()
    geometry = slicer.vtkSegmentationConverter.GetReferenceImageGeometryParameterName()
    segmentation.SetConversionParameter(geometry, grid.serialised())
    _add_scratch(segmentation, scratch, grid)
    return segmentation


def segments_in(segmentation: Any) -> dict[str, Any]:
    """By id; those that have voxels to read, not a surface alone."""
    ids = map(segmentation.GetNthSegmentID, range(segmentation.GetNumberOfSegments()))
    segments = {segment_id: segmentation.GetSegment(segment_id) for segment_id in ids}
    return {key: s for key, s in segments.items() if s.GetRepresentation(BINARY_LABELMAP) is not None}


def masks_in(segmentation: Any, grid: Grid, passing_over: Container[str] = ()) -> dict[str, CroppedMask]:
    layers: dict[int, Any] = {}
    masks = {}
    for segment_id, segment in segments_in(segmentation).items():
        if segment_id not in passing_over:
            layer = segmentation.GetLayerIndex(segment_id, BINARY_LABELMAP)
            if layer not in layers:
                layers[layer] = grid.aligned(segment.GetRepresentation(BINARY_LABELMAP))
            masks[segment_id] = grid.mask_in(layers[layer], segment.GetLabelValue())
    return masks


def stamps_of(segmentation: Any) -> dict[str, tuple[str, int]]:
    """A segment's stamp changes whenever the segment does, and costs next to nothing."""
    return {
        segment_id: (segment.GetName(), segment.GetRepresentation(BINARY_LABELMAP).GetMTime())
        for segment_id, segment in segments_in(segmentation).items()
    }


def _add_scratch(segmentation: Any, scratch: Scratch, grid: Grid) -> None:
    for own in scratch:
        segmentation.AddSegment(_segment(own.name, own.colour, _labelmap(own.mask, grid), 1), own.id)


def _labelmap(mask: CroppedMask, grid: Grid) -> Any:
    return grid.labelmap(mask.array, mask.start)


def _segment(name: str, colour: Sequence[float], labelmap: Any, value: int) -> Any:
    segment = slicer.vtkSegment()
    segment.SetName(name)
    segment.SetColor(*colour)
    segment.SetLabelValue(value)
    segment.AddRepresentation(BINARY_LABELMAP, labelmap)
    return segment
