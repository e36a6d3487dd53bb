"""Putting a mask on its image's voxels without resampling: in any axis order, whole or cropped."""

import itertools
from dataclasses import dataclass

import numpy as np

from pleura.errors import PleuraError
from pleura.imaging.volume import GRID_TOLERANCE, Grid

FITS_TWO_WAYS = (
    "The qform and the sform in the header of the mask or of its image disagree, so the mask could lie "
    "on the image in two ways, such as mirrored. Open both in 3D Slicer, check, and save the mask again."
)


@dataclass(frozen=True)
class Placement:
    """Where the voxels of a mask lie among those of an image.

    Image axis n runs along mask axis `axes[n]`, against it if `backwards[n]`, and the mask covers the
    indices from `start[n]` to before `stop[n]`, which may lie outside `shape`.
    """

    axes: tuple[int, ...]
    backwards: tuple[bool, ...]
    start: tuple[int, ...]
    stop: tuple[int, ...]
    shape: tuple[int, ...]

    @property
    def is_inside(self) -> bool:
        return min(self.start) >= 0 and all(np.less_equal(self.stop, self.shape))

    @property
    def is_whole(self) -> bool:
        return not any(self.start) and self.stop == self.shape

    @property
    def region(self) -> tuple[slice, ...]:
        """The image's voxels that the mask covers."""
        return tuple(map(slice, np.clip(self.start, 0, self.shape), np.clip(self.stop, 0, self.shape)))

    def part_inside(self, mask: np.ndarray) -> np.ndarray:
        """The mask's voxels in `region`. Refuses a mask with anything drawn outside the image."""
        turned = np.flip(mask.transpose(self.axes), tuple(np.flatnonzero(self.backwards)))
        if self.is_inside:
            return turned
        spans = zip(self.region, self.start, strict=True)
        part = turned[tuple(slice(max(s.start - first, 0), max(s.stop - first, 0)) for s, first in spans)]
        if np.count_nonzero(part) != np.count_nonzero(mask):
            raise PleuraError("The mask reaches outside its image. Check that it was drawn on this image.")
        return part

    def put(self, mask: np.ndarray) -> np.ndarray:
        """The mask as an array of the image's shape, zero where it has no voxels."""
        if self.is_whole:
            return np.ascontiguousarray(self.part_inside(mask))
        placed = np.zeros(self.shape, mask.dtype)
        placed[self.region] = self.part_inside(mask)
        return placed


def place(
    mask: Grid,
    image: Grid,
    *,
    may_be_from_slicer: bool = False,
    from_nibabel: bool = False,
    tolerance: float = GRID_TOLERANCE,
) -> Placement | None:
    """Where the mask lies; None unless its voxels are the image's, to within `tolerance` of a voxel.

    Either header may state two geometries, and programs differ in which one they read. A mask that keeps
    the axis order of one of its image's geometries was drawn on that one. Only Slicer changes the order
    unasked: it reverses the slices of a left-handed image. A mask that follows the qform, although its
    program reads the sform, may have been reoriented. That and any other doubt raises `PleuraError`.
    """
    fits = [[_aligned(mask.shape, own, image.shape, its, tolerance) for its in _geometries(image)]
            for own in _geometries(mask)]  # fmt: skip
    found = [fit for row in fits for fit in row if fit]
    found = [fit for fit in found if fit.is_whole] or [fit for fit in found if fit.is_inside] or found
    if len(set(found)) <= 1:
        return found[0] if found else None
    if any(len({*row} & {*found}) > 1 for row in fits):
        unturned = [fit for fit in found if fit.axes == (0, 1, 2) and not any(fit.backwards[:2])]
        as_slicer = may_be_from_slicer and np.linalg.det(image.affine) < 0
        fit = next((f for f in unturned if not f.backwards[2] or (as_slicer and f is fits[0][0])), None)
        is_by_sform = any(fit in (row[1:] if image.is_qform else row[:1]) for row in fits)
        if fit and (is_by_sform or (image.is_qform and not from_nibabel)):
            return fit
    raise PleuraError(FITS_TWO_WAYS)


def grid_difference(found: Grid, wanted: Grid) -> str:
    """Both grids in words, and how far apart they are where the words could hide that."""
    found, wanted = found.canonical(), wanted.canonical()
    text = f"{_described(found)}, against {_described(wanted)}"
    cosines = (found.affine[:3, :3] / found.spacing * wanted.affine[:3, :3] / wanted.spacing).sum(axis=0)
    if (degrees := np.degrees(np.arccos(min(cosines.min(), 1)))) >= 0.001:
        text += f", with axes turned by {degrees:.3g} degrees"
    if found.shape == wanted.shape:
        corners = _corners(found.shape)
        apart_mm = np.linalg.norm(found.to_world(corners) - wanted.to_world(corners), axis=1).max()
        text += f"; their voxels lie up to {apart_mm:.3g} mm apart"
    return text


def _described(grid: Grid) -> str:
    spacing = "x".join(f"{size:.5g}" for size in grid.spacing)
    corner = ", ".join(f"{position:.2f}" for position in grid.affine[:3, 3])
    return f"{'x'.join(map(str, grid.shape))} voxels of {spacing} mm from RAS ({corner})"


def _geometries(grid: Grid) -> list[np.ndarray]:
    return [grid.affine, *grid.other_affines]


def _corners(shape: tuple[int, ...]) -> np.ndarray:
    return np.array(list(itertools.product(*[(0, size - 1) for size in shape])))


def _aligned(
    mask_shape: tuple[int, ...],
    mask_affine: np.ndarray,
    shape: tuple[int, ...],
    affine: np.ndarray,
    tolerance: float,
) -> Placement | None:
    to_image = np.linalg.solve(affine, mask_affine)[:3]
    steps = to_image[:, :3].round()
    for axis in np.flatnonzero(np.equal(mask_shape, 1)):
        # A lone slice need not be as thick as the image's slices are far apart.
        steps[:, axis] = (to_image[:, axis] / np.abs(to_image[:, axis]).max()).round()
    if not np.array_equal(steps @ steps.T, np.eye(3)):
        return None
    corners = _corners(mask_shape)
    voxels = corners @ steps.T + to_image[:, 3].round()
    if np.abs(corners @ to_image[:, :3].T + to_image[:, 3] - voxels).max() >= tolerance:
        return None
    return Placement(
        axes=tuple(np.abs(steps).argmax(axis=1).tolist()),
        backwards=tuple((steps.sum(axis=1) < 0).tolist()),
        start=tuple(int(index) for index in voxels.min(axis=0)),
        stop=tuple(int(index) + 1 for index in voxels.max(axis=0)),
        shape=tuple(shape),
    )
