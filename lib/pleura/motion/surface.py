"""A mask as a signed distance, which can be moved by a fraction of a thick slice and blended with another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import cc3d
import cv2
import numpy as np
import torch

from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.structures import OwnStructure, Structure
from pleura.imaging.volume import Grid, Volume
from pleura.motion import lattice
from pleura.motion.displacement import Displacement

# Depths are capped here: further from the surface only the sign matters.
MAX_DEPTH_MM = 2.0
DEEP_SLICES = 1.5
# How far an organ cut by the field of view is taken to go on beyond it: a deep breath.
BEYOND_VIEW_MM = 40.0
# Of the largest part.
SPECK_SIZE = 0.02
PUSH_MARGIN_MM = 8.0
PULLED_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Surface:
    """Millimetres inside a mask, negative outside it, over a box of a canonical grid."""

    grid: Grid
    box: Box
    depth: np.ndarray

    @classmethod
    def of(cls, mask: np.ndarray, grid: Grid, max_depth_mm: float = MAX_DEPTH_MM) -> Surface:
        """Distances are taken within slices, so that the shape between two slices is a blend of both."""
        tight = Box.around(mask)
        assert tight is not None
        box = tight.enlarged(np.ceil(max_depth_mm / grid.spacing)).clipped(grid.shape)
        across = grid.shape.index(1) if 1 in grid.shape else int(grid.spacing.round(2).argmax())
        slices = np.moveaxis(mask[box.slices], across, 0).astype(np.uint8, order="C")
        pixel_mm = float(np.delete(grid.spacing, across).mean())
        depth = np.stack([_signed_distance(section) for section in slices], axis=across) * pixel_mm
        return cls(grid, box, depth.clip(-max_depth_mm, max_depth_mm))

    @classmethod
    def blend(cls, weighted: Sequence[tuple[Surface, float]]) -> Surface:
        if len(weighted) == 1:
            return weighted[0][0]
        box = reduce(Box.union, [surface.box for surface, _ in weighted])
        depth = np.average(
            [surface.over(box) for surface, _ in weighted], 0, [weight for _, weight in weighted]
        )
        return cls(weighted[0][0].grid, box, depth.astype(np.float32))

    @cached_property
    def deep(self) -> Surface:
        """The same mask, with distances that reach past the next slice."""
        return Surface.of(self.mask(), self.grid, DEEP_SLICES * self.grid.spacing.max())

    @cached_property
    def tight_box(self) -> Box | None:
        inner = Box.around(self.depth > 0)
        return Box(inner.lower + self.box.lower, inner.upper + self.box.lower) if inner else None

    @property
    def volume_ml(self) -> float:
        return np.count_nonzero(self.depth > 0) * self.grid.voxel_ml

    @property
    def leaves_view(self) -> bool:
        box = self.tight_box
        return box is None or bool((box.lower == 0).any() or (box.upper == self.grid.shape).any())

    @cached_property
    def part_count(self) -> int:
        return _parts(self.depth)[1]

    def without_specks(self, part_count: int) -> Surface:
        """Keeps the `part_count` largest connected parts, and any other of some size."""
        parts, count = _parts(self.depth)
        if count <= part_count:
            return self
        sizes = np.bincount(parts[parts > 0])
        specks = sizes < min(np.sort(sizes)[-part_count], SPECK_SIZE * sizes.max())
        return replace(self, depth=np.where(specks[parts], -np.abs(self.depth), self.depth))

    def mask(self) -> np.ndarray:
        mask = np.zeros(self.grid.shape, bool)
        mask[self.box.slices] = self.depth > 0
        return mask

    def over(self, box: Box) -> np.ndarray:
        """The depths over another box of the same grid."""
        return reframed(self.depth, self.box, box, -MAX_DEPTH_MM)

    def carried(self, motion: Displacement) -> Surface | None:
        """This surface in the phase that `motion` starts from; None if it leaves the field of view."""
        tight = self.tight_box
        if tight is None:
            return None
        beyond = BEYOND_VIEW_MM / self.grid.spacing
        extended = Box(
            tight.lower - beyond * (tight.lower == 0), tight.upper + beyond * (tight.upper == self.grid.shape)
        )
        box = motion.reach(extended, self.grid)
        if box is None:
            return None
        box = Box(np.floor(box.lower), np.ceil(box.upper))
        moved = Surface(motion.grid, box, self.pulled(motion, box.slices))
        return moved if moved.tight_box else None

    def pulled(self, motion: Displacement, region: tuple[slice, ...]) -> np.ndarray:
        """The depths that a region of the phase that `motion` starts from points to."""
        return lattice.sampled(torch.from_numpy(self.depth)[None], motion.unit_points(region, self.window))[
            0
        ].numpy()

    def redrawn_from(self, origin: Surface, onward: Displacement) -> Surface:
        """This carried surface, as drawn by pushing its origin's voxels along the opposite motion.

        It keeps a small say of its own, for the voxels that nothing lands on.
        """
        box = origin.box.enlarged(np.ceil(PUSH_MARGIN_MM / origin.grid.spacing)).clipped(origin.grid.shape)
        points = onward.unit_points(box.slices, self.window)
        pushed = lattice.scattered(torch.from_numpy(origin.over(box)), points, self.depth.shape).numpy()
        depth = pushed * (origin.grid.voxel_ml / self.grid.voxel_ml) + PULLED_SHARE * self.depth
        return replace(self, depth=depth.clip(-MAX_DEPTH_MM, MAX_DEPTH_MM))

    @property
    def window(self) -> Grid:
        return lattice.window(self.grid, self.box.lower, self.depth.shape)


def flattened(surfaces: Mapping[Structure, Surface], grid: Grid) -> Label:
    """A voxel that two organs claim goes to the one that it lies deeper in. Own structures claim none."""
    flat, deepest = np.zeros(grid.shape, np.uint8), np.zeros(grid.shape, np.float32)
    own = {one: surface.mask() for one, surface in surfaces.items() if isinstance(one, OwnStructure)}
    for organ in sorted(one for one in surfaces if isinstance(one, Organ)):
        surface = surfaces[organ]
        region = surface.box.slices
        np.copyto(flat[region], np.uint8(organ), where=surface.depth > deepest[region])
        if organ is not Organ.SKIN:
            np.maximum(deepest[region], surface.depth, out=deepest[region])
    return Label(Volume(flat, grid.affine), own=own)


def reframed(values: np.ndarray, old: Box, new: Box, fill: float) -> np.ndarray:
    """Values over one box of whole voxels, cropped and padded to another."""
    result = np.full(new.size.astype(int), fill, values.dtype)
    lower = np.maximum(old.lower, new.lower)
    upper = np.maximum(np.minimum(old.upper, new.upper), lower)
    result[Box(lower - new.lower, upper - new.lower).slices] = values[
        Box(lower - old.lower, upper - old.lower).slices
    ]
    return result


def _parts(depth: np.ndarray) -> tuple[np.ndarray, int]:
    return cc3d.connected_components(depth > 0, connectivity=26, return_N=True)


def _signed_distance(section: np.ndarray) -> np.ndarray:
    """In pixels, from the edge between pixels."""
    inside, outside = (
        cv2.distanceTransform(part, cv2.DIST_L2, 5).clip(0.5, 1e3) for part in (section, 1 - section)
    )
    return inside - outside
