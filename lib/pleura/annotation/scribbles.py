"""The stock plugin's Scribbles, which uploads one flattened map in which strokes hide what lies beneath."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.segments import BACKGROUND_SCRIBBLES, FOREGROUND_SCRIBBLES, Segment, label_from_segments
from pleura.imaging.volume import Grid


class Scribbled(NamedTuple):
    label: Label
    inside: np.ndarray
    outside: np.ndarray


def split_scribbles(segments: Sequence[Segment], grid: Grid) -> Scribbled:
    """The strokes, and the label with each stroke's voxels given to the nearest segment."""
    masks = {segment.name: segment.mask for segment in segments}
    nothing = np.zeros(grid.shape, bool)
    inside, outside = masks.get(FOREGROUND_SCRIBBLES, nothing), masks.get(BACKGROUND_SCRIBBLES, nothing)
    label = label_from_segments(segments, grid, ignore_unknown=True)
    strokes = inside | outside
    if box := Box.around(strokes):
        region = box.enlarged(1).slices
        nearest = ndimage.distance_transform_edt(
            strokes[region], grid.spacing, return_distances=False, return_indices=True
        )
        flat = label.flat.array.copy()
        flat[region] = flat[region][tuple(nearest)]
        label = Label(label.flat.with_array(flat), label.absent, label.unreadable)
    return Scribbled(label, inside, outside)
