"""A volume's voxels in space, and arrays on them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import permutations, product
from typing import Any, NamedTuple

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from PleuraLib.masks import EMPTY_MASK, CroppedMask

# Voxels at least this much longer than wide belong to a stack of slices.
_LEAST_SLICE_THICKNESS_RATIO = 1.5

# In RAS.
Point = Sequence[float]


def voxels_of(image: Any) -> np.ndarray:
    """A view of a `vtkImageData`, indexed (k, j, i)."""
    return numpy_support.vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])


def vtk_matrix(array: np.ndarray) -> Any:
    matrix = vtk.vtkMatrix4x4()
    matrix.DeepCopy(array.ravel().tolist())
    return matrix


def matrix_array(matrix: Any) -> np.ndarray:
    return np.array([[matrix.GetElement(row, column) for column in range(4)] for row in range(4)])


class Plane(NamedTuple):
    """One slice of an array."""

    axis: int
    position: int


class Grid:
    """Taken from the volume as Slicer loaded it, which may have flipped an axis of the file."""

    def __init__(self, shape: tuple[int, ...], ijk_to_ras: np.ndarray) -> None:
        self.shape, self.ijk_to_ras = shape, ijk_to_ras
        self.voxel_ml = abs(float(np.linalg.det(ijk_to_ras))) / 1000
        self._reference = slicer.vtkOrientedImageData()
        self._reference.SetDimensions(*shape[::-1])
        self._reference.SetImageToWorldMatrix(vtk_matrix(ijk_to_ras))

    @classmethod
    def of(cls, volume: Any) -> Grid:
        matrix = vtk.vtkMatrix4x4()
        volume.GetIJKToRASMatrix(matrix)
        return cls(volume.GetImageData().GetDimensions()[::-1], matrix_array(matrix))

    @property
    def centre(self) -> np.ndarray:
        return self.to_ras((np.array(self.shape) - 1) / 2)

    @cached_property
    def spacing(self) -> np.ndarray:
        """In millimetres, along the array's axes."""
        return np.linalg.norm(self.ijk_to_ras[:3, 2::-1], axis=0)

    @cached_property
    def anatomical_axes(self) -> list[tuple[int, int]]:
        """The array's axis, and the step along it, that runs to the left, to the back and to the feet."""
        directions = self.ijk_to_ras[:3, 2::-1] / self.spacing
        order = max(permutations(range(3)), key=lambda axes: np.abs(directions[range(3), axes]).sum())
        return [(axis, -1 if directions[row, axis] > 0 else 1) for row, axis in enumerate(order)]

    @cached_property
    def slice_axis(self) -> int:
        """The array's axis along which the scan's slices are stacked; sagittal if the voxels do not tell."""
        is_stack = self.spacing.max() >= _LEAST_SLICE_THICKNESS_RATIO * np.median(self.spacing)
        return int(self.spacing.argmax()) if is_stack else self.anatomical_axes[0][0]

    def to_ras(self, indices: np.ndarray) -> np.ndarray:
        """From indices of the array, along the last axis."""
        return indices[..., ::-1] @ self.ijk_to_ras[:3, :3].T + self.ijk_to_ras[:3, 3]

    def to_indices(self, points: np.ndarray) -> np.ndarray:
        """From RAS points, along the last axis."""
        return ((points - self.ijk_to_ras[:3, 3]) @ np.linalg.inv(self.ijk_to_ras[:3, :3]).T)[..., ::-1]

    def plane_at(self, view_to_ras: np.ndarray) -> Plane | None:
        """The slice that a view shows. None if it lies outside the image, or cuts through several."""
        depth = (np.linalg.inv(view_to_ras) @ self.ijk_to_ras)[2, [2, 1, 0, 3]]
        axis = int(np.abs(depth[:3]).argmax())
        others = [other for other in range(3) if other != axis]
        lengths = np.array(self.shape)[others]
        if np.abs(depth[others]) @ lengths > abs(depth[axis]):
            return None
        position = int(np.rint(-(depth[others] @ lengths / 2 + depth[3]) / depth[axis]))
        return Plane(axis, position) if 0 <= position < self.shape[axis] else None

    def plane_through(self, point: Point, axis: int) -> Plane:
        return Plane(axis, int(np.rint(self.to_indices(np.array(point))[axis])))

    def point_on(self, plane: Plane) -> list[float]:
        """The slice's middle, in RAS."""
        indices = (np.array(self.shape) - 1) / 2
        indices[plane.axis] = plane.position
        return list(self.to_ras(indices).tolist())

    def normal(self, axis: int) -> list[float]:
        """In RAS, of the slices along an axis of the array."""
        normal = np.linalg.inv(self.ijk_to_ras[:3, :3])[2 - axis]
        return list((normal / np.linalg.norm(normal)).tolist())

    def corners(self, slices: Sequence[Collection[int]]) -> np.ndarray:
        """In RAS: the eight corner voxels of the box around the given slices of each axis."""
        return self.to_ras(np.array(list(product(*((min(along), max(along)) for along in slices)))))

    def box_around(self, points: np.ndarray, margin_mm: float) -> tuple[slice, ...]:
        """The part of the array that holds these RAS points, with a margin."""
        indices = self.to_indices(points).T
        margin = np.floor(margin_mm / self.spacing + 1e-6)
        start, stop = np.rint(indices.min(axis=1)) - margin, np.rint(indices.max(axis=1)) + margin + 1
        return tuple(slice(max(int(first), 0), max(int(last), 0)) for first, last in zip(start, stop))

    @property
    def axes(self) -> np.ndarray:
        """The image's directions in RAS, as the columns of a rotation."""
        axes = self.ijk_to_ras[:3, :3] / np.linalg.norm(self.ijk_to_ras[:3, :3], axis=0)
        return axes * [1, 1, np.sign(np.linalg.det(axes))]

    def serialised(self) -> str:
        return str(slicer.vtkSegmentationConverter.SerializeImageGeometry(self._reference))

    def labelmap(self, array: np.ndarray, start: Sequence[int] = (0, 0, 0)) -> Any:
        """`start` is the index of the array's first voxel, if it covers only a part of the grid."""
        image = slicer.vtkOrientedImageData()
        image.ShallowCopy(self._reference)
        ends = [(first, first + length - 1) for first, length in zip(start, array.shape)]
        image.SetExtent(*(end for pair in reversed(ends) for end in pair))
        image.AllocateScalars(vtk.VTK_UNSIGNED_CHAR, 1)
        if array.size:
            voxels_of(image)[...] = array
        return image

    def mask_in(self, labelmap: Any, value: int) -> CroppedMask:
        """A labelmap's voxels of one value. It must lie on this grid: see `aligned`."""
        if labelmap.IsEmpty() or labelmap.GetPointData().GetScalars() is None:
            return EMPTY_MASK
        voxels, offset = voxels_of(labelmap), np.array(labelmap.GetExtent()[4::-2])
        start, stop = offset.clip(0, self.shape), (offset + voxels.shape).clip(0, self.shape)
        if not (stop > start).all():
            return EMPTY_MASK
        return CroppedMask.of(
            voxels[tuple(map(slice, start - offset, stop - offset))] == value, start.tolist()
        )

    def aligned(self, labelmap: Any) -> Any:
        """The labelmap on this grid's lattice, however a file has ordered its axes. It may be cropped."""
        resampling = slicer.vtkOrientedImageDataResample
        if labelmap.IsEmpty() or resampling.DoGeometriesMatch(labelmap, self._reference):
            return labelmap
        resampled = slicer.vtkOrientedImageData()
        resampling.ResampleOrientedImageToReferenceOrientedImage(labelmap, self._reference, resampled)
        return resampled
