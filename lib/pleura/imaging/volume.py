"""An array never travels without its geometry.

Arrays are indexed (i, j, k) and an affine takes an index to RAS millimetres, as in NIfTI. In the
canonical orientation the axes run to the patient's right, front and head, so `array[i]` is a sagittal slice.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pleura.errors import PleuraError

# Of a voxel: well above the rounding of file headers, well below a visible shift.
GRID_TOLERANCE = 0.02
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
# Cosines between two axes. ITK takes an sform only below 1e-4; above one degree a shear is no rounding error.
SQUARE_COSINE = 5e-5
_SHEARED_COSINE = 0.0175


@dataclass(frozen=True, eq=False)
class Grid:
    """Where the voxels of a 3D image lie.

    `other_affines` say where other programs put the same array, if the file's header allows several readings.
    `is_qform` marks a NIfTI file whose sform, which nibabel takes, is among those others.
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    other_affines: tuple[np.ndarray, ...] = ()
    is_qform: bool = False

    def __post_init__(self) -> None:
        if len(self.shape) != 3 or min(self.shape) < 1:
            raise PleuraError(f"Expected a 3D image, found one of shape {self.shape}.")
        if not np.isfinite(self.affine).all() or abs(np.linalg.det(self.affine[:3, :3])) < 1e-12:
            raise PleuraError("The image's header gives no usable voxel size and orientation.")

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def skew(self) -> float:
        """The largest cosine between two axes: 0 if they are square."""
        cosines = self.affine[:3, :3] / self.spacing
        return float(np.abs(cosines.T @ cosines - np.eye(3)).max())

    def squared(self) -> Grid:
        """With axes that are off square by under a degree at right angles, as ITK and Slicer need them.

        The reading that is not taken joins `other_affines`.
        """
        if self.skew < SQUARE_COSINE:
            return self
        left, _, right = np.linalg.svd(self.affine[:3, :3] / self.spacing)
        square = self.affine.astype(float)
        square[:3, :3] = left @ right * self.spacing
        taken, other = (square, self.affine) if self.skew < _SHEARED_COSINE else (self.affine, square)
        return Grid(self.shape, taken, (other, *self.other_affines))

    @property
    def voxel_ml(self) -> float:
        return float(abs(np.linalg.det(self.affine[:3, :3]))) / 1000

    def to_world(self, indices: ArrayLike) -> np.ndarray:
        """RAS millimetres of indices of shape (..., 3)."""
        return np.asarray(indices) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_index(self, points: ArrayLike) -> np.ndarray:
        """Fractional indices of RAS points of shape (..., 3)."""
        return (np.asarray(points) - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def matches(self, other: Grid) -> bool:
        """Whether both have the same voxels in the same order."""
        if self.shape != other.shape:
            return False
        corners = np.array(list(itertools.product(*[(0, max(size - 1, 1)) for size in self.shape])))
        return bool(np.abs(self.to_index(other.to_world(corners)) - corners).max() < GRID_TOLERANCE)

    def has_voxels_of(self, other: Grid) -> bool:
        """Whether both have the same voxels, in any axis order."""
        return self.canonical().matches(other.canonical())

    def canonical(self) -> Grid:
        """The same voxels, with axes swapped and flipped to lie nearest to right, anterior, superior."""
        order, flipped = _canonical_axes(self)
        affine = self.affine[:, [*order, 3]].astype(float)
        shape = tuple(self.shape[axis] for axis in order)
        for axis in flipped:
            affine[:, 3] += affine[:, axis] * (shape[axis] - 1)
            affine[:, axis] *= -1
        return Grid(shape, affine)


@dataclass(frozen=True, eq=False)
class Volume:
    """A 3D array and its affine."""

    array: np.ndarray
    affine: np.ndarray

    @property
    def grid(self) -> Grid:
        return Grid(self.array.shape, self.affine)

    def with_array(self, array: np.ndarray) -> Volume:
        return Volume(array, self.affine)

    def canonical(self) -> Volume:
        return Volume(self.canonical_view().copy(), self.grid.canonical().affine)

    def canonical_view(self) -> np.ndarray:
        """The array in the canonical orientation, without a copy."""
        order, flipped = _canonical_axes(self.grid)
        return np.flip(self.array.transpose(order), flipped)

    def on(self, grid: Grid, *, linear: bool = False) -> Volume:
        """This volume on another grid: exact where only the axis order differs, zero outside the image."""
        if self.grid.matches(grid):
            return Volume(self.array, grid.affine)
        if self.grid.has_voxels_of(grid):
            order, flipped = _canonical_axes(grid)
            array = np.flip(self.canonical_view(), flipped).transpose(np.argsort(order))
            return Volume(array.copy(), grid.affine)
        from scipy import ndimage

        to_source = np.linalg.inv(self.affine) @ grid.affine
        source = self.array.astype(np.float32) if linear else self.array
        array = ndimage.affine_transform(
            source, to_source, output_shape=grid.shape, order=int(linear), mode="grid-constant"
        )
        return Volume(array, grid.affine)


def _canonical_axes(grid: Grid) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Which array axis runs along each patient axis, and the patient axes along which it runs backwards."""
    cosines = grid.affine[:3, :3] / grid.spacing
    order = max(itertools.permutations(range(3)), key=lambda axes: np.abs(cosines[range(3), axes]).sum())
    return order, tuple(axis for axis in range(3) if cosines[axis, order[axis]] < 0)
