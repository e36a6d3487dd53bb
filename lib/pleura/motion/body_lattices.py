"""Registration's lattices of voxels and of nodes, without the air around the body."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from pleura.imaging.boxes import Box
from pleura.imaging.volume import Grid
from pleura.motion import lattice

# Of the image's range. In an image whose noise is brighter than this, nothing is left out.
AIR_BRIGHTNESS = 0.1
AIR_MARGIN_MM = 12.0


def body_span(brightness: Tensor, voxels: Grid) -> np.ndarray:
    """Two rows: where the body and a margin start and end, from 0 to 1 along each axis."""
    box = Box.around((brightness > AIR_BRIGHTNESS).numpy()) or Box.whole(voxels.shape)
    box = box.enlarged(AIR_MARGIN_MM / voxels.spacing)
    return (np.array([box.lower, box.upper - 1]) / np.maximum(np.subtract(voxels.shape, 1), 1)).clip(0, 1)


class BodyLattices:
    """The `nodes` that cover a `body_span`, the `voxels` between them, and the maps between both."""

    def __init__(self, voxels: Grid, nodes: Grid, span: np.ndarray) -> None:
        """The arguments are whole lattices of one grid."""
        voxel_steps, node_steps = np.subtract(voxels.shape, 1), np.subtract(nodes.shape, 1)
        kept = Box(np.floor(span[0] * node_steps), np.ceil(span[1] * node_steps) + 1)
        ends = np.array([kept.lower, kept.upper - 1]) * voxel_steps / np.maximum(node_steps, 1)
        between = Box(np.ceil(ends[0]), np.floor(ends[1]) + 1)
        self.nodes = lattice.window(nodes, kept.lower, kept.size)
        self.voxels = lattice.window(voxels, between.lower, between.size)
        self._all_nodes, self._node_part, self._voxel_part = nodes.shape, kept.slices, between.slices
        axes = list(zip(voxels.shape, nodes.shape, between.slices, kept.slices, strict=True))
        self._to_nodes = [lattice.averaging(many, few)[ours, theirs] for many, few, theirs, ours in axes]
        self._to_voxels = [lattice.interpolation(few, many)[theirs, ours] for many, few, theirs, ours in axes]

    def cropped(self, values: Tensor) -> Tensor:
        """From the whole lattice of voxels to ours."""
        return values[self._voxel_part].contiguous()

    def resized(self, values: Tensor) -> Tensor:
        """From any whole lattice to our nodes."""
        axes = zip(values.shape[1:], self._all_nodes, self._node_part, strict=True)
        return lattice.along_axes(values, [lattice.interpolation(old, new)[part] for old, new, part in axes])

    def extended(self, values: Tensor) -> Tensor:
        """From our nodes to the whole lattice: a node in the air takes the nearest one's value."""
        axes = zip(self._node_part[::-1], self._all_nodes[::-1], strict=True)
        margins = [margin for part, size in axes for margin in (part.start, size - part.stop)]
        return functional.pad(values, margins, mode="replicate")

    def at_nodes(self, values: Tensor) -> Tensor:
        """The weighted mean of the voxels around each node."""
        return lattice.along_axes(values, self._to_nodes)

    def at_voxels(self, values: Tensor) -> Tensor:
        return lattice.along_axes(values, self._to_voxels)
