"""The slices of a phase side by side, with their outlines, as one picture."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from PleuraLib.drawing import VALUES, Drawing, mask_in
from PleuraLib.grid import Grid
from PleuraLib.masks import CroppedMask
from PleuraLib.structures import Structures

# With more, the slices would be too small to check; they go on further pages.
_SLICES_PER_PAGE = 36
_MARGIN_MM = 15


class Montage(NamedTuple):
    """Where each pixel comes from. `slices`, `rows` and `columns` are indices along the array's `axes`."""

    axes: tuple[int, int, int]
    slices: tuple[int, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    across: int
    pages: int

    def picture(
        self,
        voxels: np.ndarray,
        window: tuple[float, float],
        drawing: Drawing,
        segments: Sequence[str],
        structures: Structures,
    ) -> np.ndarray:
        """Rows of RGB bytes. `window` holds the intensities that become black and white."""
        low, high = window
        grey = (self._tiles(voxels).astype(np.float32) - low) * (255 / max(high - low, 1e-6))
        tiles = np.repeat(np.nan_to_num(grey).clip(0, 255).astype(np.uint8)[..., None], 3, axis=3)
        drawn = self._tiles(drawing.voxels)
        for segment in (segment for segment in VALUES if segment in segments and drawing.count(segment)):
            tiles[_outline(mask_in(drawn, segment))] = structures.colour(segment)
        for segment in (segment for segment in segments if segment in drawing.own):
            where, masks = self._covered(drawing.own[segment])
            tiles[where][_outline(masks)] = structures.colour(segment)
        down = math.ceil(len(tiles) / self.across)
        # A black line parts the tiles.
        sheet = np.zeros((down * self.across, len(self.rows) + 1, len(self.columns) + 1, 3), np.uint8)
        sheet[: len(tiles), :-1, :-1] = tiles
        sheet = sheet.reshape(down, self.across, *sheet.shape[1:]).swapaxes(1, 2)
        return sheet.reshape(down * sheet.shape[1], -1, 3)

    def voxel_at(self, x: int, y: int) -> np.ndarray | None:
        """The array index behind a pixel; None beside the tiles."""
        (across, column), (down, row) = divmod(x, len(self.columns) + 1), divmod(y, len(self.rows) + 1)
        tile = down * self.across + across
        if not (0 <= across < self.across and 0 <= tile < len(self.slices)):
            return None
        voxel = np.zeros(3, int)
        row, column = min(row, len(self.rows) - 1), min(column, len(self.columns) - 1)
        voxel[list(self.axes)] = self.slices[tile], self.rows[row], self.columns[column]
        return voxel

    def _covered(self, mask: CroppedMask) -> tuple[tuple[slice, ...], np.ndarray]:
        """The part of the tiles that the mask reaches, and its pixels there.

        A pixel is set if any of its voxels is. Sampling would tear a thin sheet, or leave it out.
        """
        masks, where = mask.array.transpose(self.axes), []
        for axis, shown in enumerate((self.slices, self.rows, self.columns)):
            distances = np.abs(
                np.subtract.outer(shown, np.arange(masks.shape[axis]) + mask.start[self.axes[axis]])
            )
            reach = math.ceil((max(shown) - min(shown) + 1) / len(shown)) // 2
            covers = distances <= distances.min(axis=0).clip(max=reach)
            pixels = np.flatnonzero(covers.any(axis=1))
            where.append(slice(pixels[0], pixels[-1] + 1) if pixels.size else slice(0))
            masks = np.moveaxis(np.tensordot(covers[where[-1]].astype(np.float32), masks, (1, axis)), 0, axis)
        return tuple(where), masks > 0

    def _tiles(self, array: np.ndarray) -> np.ndarray:
        tiles = array.transpose(self.axes)
        for axis, indices in enumerate((self.slices, self.rows, self.columns)):
            tiles = tiles.take(indices, axis)
        return tiles


def lay_out(
    grid: Grid, drawings: Sequence[Drawing], segments: Sequence[str], size: tuple[int, int], page: int
) -> Montage:
    """The box around `segments` in all `drawings`, as large as `size` (width, height) allows.

    Slices are turned as radiologists expect: head up, and the patient's right or front on the left.
    """
    traced = [d.slices(segment) for d in drawings for segment in segments if d.count(segment)]
    box = (
        grid.box_around(np.vstack(list(map(grid.corners, traced))), _MARGIN_MM) if traced else np.s_[:, :, :]
    )
    runs = {axis: np.arange(grid.shape[axis])[box[axis]][::step] for axis, step in grid.anatomical_axes}
    slices = runs.pop(grid.slice_axis)
    (column_axis, columns), (row_axis, rows) = runs.items()
    pages = np.array_split(slices, math.ceil(len(slices) / _SLICES_PER_PAGE))
    width_mm, height_mm = len(columns) * grid.spacing[column_axis], len(rows) * grid.spacing[row_axis]

    def pixels_per_mm(across: int) -> float:
        down = math.ceil(len(pages[0]) / across)
        return float(min((size[0] // across - 1) / width_mm, (size[1] // down - 1) / height_mm))

    def stretched(indices: np.ndarray, mm: float) -> tuple[int, ...]:
        pixels = max(int(mm * pixels_per_mm(across)), 1)
        return tuple(indices[((np.arange(pixels) + 0.5) * len(indices) / pixels).astype(int)].tolist())

    across = max(range(1, len(pages[0]) + 1), key=pixels_per_mm)
    return Montage(
        (grid.slice_axis, row_axis, column_axis),
        tuple(pages[page % len(pages)].tolist()),
        stretched(rows, height_mm),
        stretched(columns, width_mm),
        across,
        len(pages),
    )


def _outline(masks: np.ndarray) -> np.ndarray:
    """The pixels of each tile's mask that lie beside one outside it."""
    inner = np.zeros_like(masks)
    inner[:, 1:-1, 1:-1] = masks[:, :-2, 1:-1] & masks[:, 2:, 1:-1] & masks[:, 1:-1, :-2] & masks[:, 1:-1, 2:]
    return masks & ~inner
