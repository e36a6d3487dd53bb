"""A tissue map of a standard adult trunk, and the shapes to draw in it.

Coordinates are millimetres to the right, front and head. The origin is the middle of the body cavity at
the height of the liver's dome. Other sizes and shapes of body come later, from `pose`.
"""

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial.transform import Rotation

from pleura.imaging.boxes import Box
from pleura.imaging.volume import Grid
from pleura.simulation.noise import resized, smooth_noise
from pleura.simulation.tissues import Tissue, among

LOWER_MM = np.array([-240.0, -165.0, -330.0])
UPPER_MM = np.array([240.0, 165.0, 300.0])
CAVITY_HALF_WIDTH_MM = 135.0
CAVITY_HALF_DEPTH_MM = 95.0


def canvas_grid(shape: tuple[int, ...]) -> Grid:
    """The grid of an array that spans the canvas."""
    steps = (UPPER_MM - LOWER_MM) / shape
    affine = np.diag([*steps, 1.0])
    affine[:3, 3] = LOWER_MM + steps / 2
    return Grid(shape, affine)


class Canvas:
    def __init__(self, rng: np.random.Generator, voxel_mm: float) -> None:
        self.rng, self.voxel_mm = rng, voxel_mm
        shape = tuple(int(count) for count in 2 * np.round((UPPER_MM - LOWER_MM) / voxel_mm / 2))
        self.grid = canvas_grid(shape)
        steps, affine = self.grid.spacing, self.grid.affine
        self.tissues = np.zeros(shape, np.uint8)
        axes = [
            (affine[axis, 3] + steps[axis] * np.arange(shape[axis])).astype(np.float32) for axis in range(3)
        ]
        self.x, self.y, self.z = np.meshgrid(*axes, indexing="ij", sparse=True)

    def mask(self, *tissues: Tissue) -> np.ndarray:
        return among(self.tissues, *tissues)

    def has(self, tissue: Tissue) -> bool:
        return bool((self.tissues == tissue.value).any())

    def bounds(self, *tissues: Tissue) -> np.ndarray:
        """The lower and upper corner of the tissues, in millimetres."""
        box = Box.around(self.mask(*tissues))
        assert box is not None
        return box.to_world(self.grid)

    def noise(self, wavelength_mm: ArrayLike, shape: tuple[int, ...] | None = None) -> np.ndarray:
        return smooth_noise(self.rng, shape or self.grid.shape, np.divide(wavelength_mm, self.voxel_mm))

    def fill(self, where: np.ndarray, tissue: Tissue, over: tuple[Tissue, ...] = (Tissue.AIR,)) -> None:
        np.copyto(self.tissues, np.uint8(tissue), where=where & self.mask(*over))

    def ellipsoid(self, centre: ArrayLike, radii: ArrayLike, degrees: ArrayLike = (0, 0, 0)) -> np.ndarray:
        mask = np.zeros(self.grid.shape, bool)
        self._stamp(mask, centre, radii, Rotation.from_euler("xyz", degrees, degrees=True).as_matrix())
        return mask

    def tube(self, points: ArrayLike, radii: ArrayLike) -> np.ndarray:
        """A tube through points, with one radius or one for each point."""
        knots = np.asarray(points, float)
        knots = np.column_stack([knots, np.broadcast_to(radii, len(knots))])
        along = np.r_[0, np.linalg.norm(np.diff(knots[:, :3], axis=0), axis=1).cumsum()]
        stops = np.linspace(0, along[-1], int(along[-1] / (0.4 * knots[:, 3].min())) + 2)
        path = np.column_stack([np.interp(stops, along, column) for column in knots.T])
        mask = np.zeros(self.grid.shape, bool)
        for *centre, radius in ndimage.gaussian_filter1d(path, 1.5, axis=0, mode="nearest"):
            self._stamp(mask, centre, [radius] * 3, np.eye(3))
        return mask

    def _stamp(self, mask: np.ndarray, centre: ArrayLike, radii: ArrayLike, rotation: np.ndarray) -> None:
        centre, radii = np.asarray(centre, float), np.asarray(radii, float)
        region = Box.from_world([centre - radii.max(), centre + radii.max()], self.grid).slices
        offsets = (
            self.x[region[0]] - centre[0],
            self.y[:, region[1]] - centre[1],
            self.z[:, :, region[2]] - centre[2],
        )
        axes = (rotation / radii).T
        mask[region] |= sum(sum(map(np.multiply, axis, offsets)) ** 2 for axis in axes) < 1

    def distance_mm(self, mask: np.ndarray) -> np.ndarray:
        """A smooth signed distance to the mask's surface, negative inside; computed at half resolution."""
        coarse = resized(mask, [count // 2 for count in mask.shape]) >= 0.5
        outside, inside = ndimage.distance_transform_edt(~coarse), ndimage.distance_transform_edt(coarse)
        signed = np.where(coarse, 0.5 - inside, outside - 0.5).astype(np.float32) * 2 * self.voxel_mm
        return resized(ndimage.gaussian_filter(signed, 1.0), mask.shape)

    def hull(self, mask: np.ndarray, bridge_mm: float) -> np.ndarray:
        """The convex hull of each axial slice, with gaps between slices up to `bridge_mm` closed."""
        slices = np.ascontiguousarray(mask.transpose(2, 0, 1)).view(np.uint8)
        for plane in slices:
            if (points := cv2.findNonZero(plane)) is not None:
                cv2.fillConvexPoly(plane, cv2.convexHull(points), (1,))
        bridge = np.ones((int(bridge_mm / self.voxel_mm) | 1, 1), np.uint8)
        closed = cv2.morphologyEx(slices.reshape(len(slices), -1), cv2.MORPH_CLOSE, bridge)
        return closed.reshape(slices.shape).transpose(1, 2, 0).astype(bool, order="C")
