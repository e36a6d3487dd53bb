"""The stock plugin's Scribbles, which uploads one flattened map in which strokes hide what lies beneath."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pleura.errors import PleuraError
from pleura.imaging.boxes import Box
from pleura.imaging.flattening import unflattened
from pleura.imaging.label import Label
from pleura.imaging.label_files import Unflatten
from pleura.imaging.segments import (
    BACKGROUND_SCRIBBLES,
    FOREGROUND_SCRIBBLES,
    Segment,
    label_from_segments,
    segment_order,
)
from pleura.imaging.structures import ONLY_ORGANS, StructureTable
from pleura.imaging.volume import Grid
from pleura.segmentation.corrections import Slices
from pleura.segmentation.edges import slice_axis


class Scribbled(NamedTuple):
    label: Label
    inside: np.ndarray
    outside: np.ndarray

    def slices(self) -> Slices:
        """The slices that the strokes lie on. A 3D brush's ball marks the scan's own at its middle."""
        strokes = self.label.flat.with_array(self.inside | self.outside).canonical()
        regions = ndimage.find_objects(ndimage.label(strokes.array)[0])
        if not regions:
            raise PleuraError("Put a scribble on each slice that is right first.")
        own = slice_axis(strokes.grid)
        sizes = np.array([[part.stop - part.start for part in region] for region in regions])
        flat = (sizes == 1).sum(axis=0)
        axis = own if flat[own] == flat.max() else int(flat.argmax())
        marked = Slices.holding(strokes.array, axis)
        if flat[axis]:
            return marked
        areas = np.moveaxis(strokes.array, axis, 0).sum(axis=(1, 2))
        widest = {region[axis].start + int(areas[region[axis]].argmax()) for region in regions}
        return Slices(axis, tuple(sorted(widest)))


def split_scribbles(
    segments: Sequence[Segment],
    grid: Grid,
    structures: StructureTable = ONLY_ORGANS,
    unflatten: Unflatten = unflattened,
) -> Scribbled:
    """The strokes, and the label with each stroke's voxels given to the nearest segment.

    `unflatten` puts back what own structures hide, as for `read_label`.
    """
    masks = {segment.name: segment.mask for segment in segments}
    nothing = np.zeros(grid.shape, bool)
    inside, outside = masks.get(FOREGROUND_SCRIBBLES, nothing), masks.get(BACKGROUND_SCRIBBLES, nothing)
    label = label_from_segments(segments, grid, structures, ignore_unknown=True)
    strokes = inside | outside
    if box := Box.around(strokes):
        region = box.enlarged(1).slices
        nearest = ndimage.distance_transform_edt(
            strokes[region], grid.spacing, return_distances=False, return_indices=True
        )
        flat, own = label.flat.array.copy(), {structure: mask.copy() for structure, mask in label.own.items()}
        for array in (flat, *own.values()):
            array[region] = array[region][tuple(nearest)]
        label = replace(label, flat=label.flat.with_array(flat), own=own)
    if structures.own:
        label = unflatten(label, segment_order(segments, structures), False)
    return Scribbled(label, inside, outside)
