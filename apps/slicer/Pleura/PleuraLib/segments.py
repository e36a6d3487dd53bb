"""Between a drawing and Slicer's `vtkSegmentation`. A segment is known by its id, its public name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import slicer

from PleuraLib.drawing import LAYER_BITS, VALUES, Drawing
from PleuraLib.grid import Grid
from PleuraLib.organs import SEGMENTS, colour_fractions

BINARY_LABELMAP, CLOSED_SURFACE = "Binary labelmap", "Closed surface"
ABSENT_SUFFIX = "_absent"


class ScratchSegment(NamedTuple):
    """A segment that is none of ours, such as seeds for Grow from seeds. `bits` is its mask, packed."""

    id: str
    name: str
    colour: tuple[float, ...]
    bits: bytes

    @classmethod
    def of(cls, segment_id: str, name: str, colour: tuple[float, ...], mask: np.ndarray) -> ScratchSegment:
        return cls(segment_id, name, colour, np.packbits(mask).tobytes())

    @property
    def is_painted(self) -> bool:
        return bool(self.bits.strip(b"\0"))

    def mask(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.unpackbits(np.frombuffer(self.bits, np.uint8), count=int(np.prod(shape))).reshape(shape)


Scratch = tuple[ScratchSegment, ...]


def segment_name(segment_id: str, drawing: Drawing) -> str:
    return segment_id + ABSENT_SUFFIX if segment_id in drawing.absent else segment_id


def segmentation_of(drawing: Drawing, grid: Grid, scratch: Scratch = ()) -> Any:
    """Every segment, traced or not, so that the editor's list is the same in each phase."""
    segmentation = scratch_segmentation((), grid)
    layers = {bits: grid.labelmap(drawing.voxels & bits) for bits in set(LAYER_BITS.values())}
    for key in SEGMENTS:
        segment = _segment(
            segment_name(key, drawing), colour_fractions(key), layers[LAYER_BITS[key]], VALUES[key]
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


def masks_in(segmentation: Any, grid: Grid) -> dict[str, np.ndarray]:
    layers: dict[int, np.ndarray] = {}
    masks = {}
    for segment_id, segment in segments_in(segmentation).items():
        layer = segmentation.GetLayerIndex(segment_id, BINARY_LABELMAP)
        if layer not in layers:
            layers[layer] = grid.array(segment.GetRepresentation(BINARY_LABELMAP))
        masks[segment_id] = layers[layer] == segment.GetLabelValue()
    return masks


def stamp_of(segmentation: Any) -> list[tuple[str, str, int]]:
    """Changes whenever a segment does, and costs next to nothing."""
    return [
        (segment_id, segment.GetName(), segment.GetRepresentation(BINARY_LABELMAP).GetMTime())
        for segment_id, segment in segments_in(segmentation).items()
    ]


def _add_scratch(segmentation: Any, scratch: Scratch, grid: Grid) -> None:
    for own in scratch:
        segmentation.AddSegment(
            _segment(own.name, own.colour, grid.labelmap(own.mask(grid.shape)), 1), own.id
        )


def _segment(name: str, colour: Sequence[float], labelmap: Any, value: int) -> Any:
    segment = slicer.vtkSegment()
    segment.SetName(name)
    segment.SetColor(*colour)
    segment.SetLabelValue(value)
    segment.AddRepresentation(BINARY_LABELMAP, labelmap)
    return segment
