"""A volume's voxels in space, and arrays on them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import permutations, product
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

# Voxels at least this much longer than wide belong to a stack of slices.
_LEAST_SLICE_THICKNESS_RATIO = 1.5


def voxels_of(image: Any) -> np.ndarray:
    """A view of a `vtkImageData`, indexed (k, j, i)."""
    return numpy_support.vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])


def vtk_matrix(array: np.ndarray) -> Any:
    matrix = vtk.vtkMatrix4x4()
    matrix.DeepCopy(array.ravel().tolist())
    return matrix


def matrix_array(matrix: Any) -> np.ndarray:
    return np.array([[matrix.GetElement(row, column) for column in range(4)] for row in range(4)])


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

    def corners(self, slices: Sequence[Collection[int]]) -> np.ndarray:
        """In RAS: the eight corner voxels of the box around the given slices of each axis."""
        return self.to_ras(np.array(list(product(*((min(along), max(along)) for along in slices)))))

    def box_around(self, points: np.ndarray, margin_mm: float) -> tuple[slice, ...]:
        """The part of the array that holds these RAS points, with a margin."""
        indices = np.linalg.solve(self.ijk_to_ras[:3, :3], (points - self.ijk_to_ras[:3, 3]).T)[::-1]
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

    def labelmap(self, array: np.ndarray) -> Any:
        image = slicer.vtkOrientedImageData()
        image.ShallowCopy(self._reference)
        image.AllocateScalars(vtk.VTK_UNSIGNED_CHAR, 1)
        voxels_of(image)[...] = array
        return image

    def array(self, labelmap: Any) -> np.ndarray:
        """A labelmap on this grid, however Slicer has cropped it or the file has ordered its axes."""
        resampling = slicer.vtkOrientedImageDataResample
        if not labelmap.IsEmpty() and not resampling.DoGeometriesMatch(labelmap, self._reference):
            source, labelmap = labelmap, slicer.vtkOrientedImageData()
            resampling.ResampleOrientedImageToReferenceOrientedImage(source, self._reference, labelmap)
        if labelmap.IsEmpty() or labelmap.GetPointData().GetScalars() is None:
            return np.zeros(self.shape, np.uint8)
        voxels = voxels_of(labelmap)
        offset = np.array(labelmap.GetExtent()[4::-2])
        start, stop = offset.clip(0, self.shape), (offset + voxels.shape).clip(0, self.shape)
        array = np.zeros(self.shape, voxels.dtype)
        if (stop > start).all():
            array[tuple(map(slice, start, stop))] = voxels[tuple(map(slice, start - offset, stop - offset))]
        return array
