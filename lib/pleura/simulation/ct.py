"""Real texture from CT: chest walls and bowel, to be set into simulated bodies. No labels are needed."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage

from pleura.imaging.volume import Volume
from pleura.simulation.canvas import canvas_grid
from pleura.simulation.noise import resized
from pleura.simulation.tissues import CT_BOWEL, CT_WALL, GREY_LEVELS, GUT, WALL, Detail, Tissue, among

ANGLES = 720
WALL_STEP_MM = 0.7
THICKEST_WALL_MM = 70.0
# A slice shows a chest wall if its lungs span this much of the trunk.
LUNG_SPAN = 0.42
BLOCK_MM = 70.0
BLOCKS_PER_CT = 16
GAS_HU, FAT_HU, BONE_HU = -400, -35, 300


def grey_level(hounsfield: np.ndarray | list[int]) -> np.ndarray:
    """From 0 to `GREY_LEVELS` - 1, with most levels spent on fat and soft tissue."""
    return np.interp(hounsfield, (-1000, -150, 250, 700), (0, 8, 56, GREY_LEVELS - 1))


@dataclass(frozen=True)
class ChestWall:
    """A wall unrolled: grey levels by slice, angle and depth from the lungs, and its thickness."""

    levels: np.ndarray
    thickness_mm: np.ndarray
    slice_mm: float


@dataclass(frozen=True)
class CtTextures:
    """`bowel` holds cubes of grey levels, `BLOCK_MM` a side."""

    walls: tuple[ChestWall, ...] = ()
    bowel: tuple[np.ndarray, ...] = ()


def read_textures(cases: list[Path]) -> CtTextures:
    """From the `ct.nii.gz` of each case folder that has one."""
    from pleura.imaging.formats import read_volume

    walls, bowel = [], []
    for path in (case / "ct.nii.gz" for case in cases):
        if path.exists():
            ct = read_volume(path).canonical()
            trunk = _trunk(ct.array)
            bowel += _bowel_blocks(ct, trunk)
            if wall := _chest_wall(ct, trunk):
                walls.append(wall)
    return CtTextures(tuple(walls), tuple(bowel))


def _trunk(hounsfield: np.ndarray) -> np.ndarray:
    """The largest filled outline of each axial slice, which leaves out the table."""
    planes = np.ascontiguousarray((hounsfield > GAS_HU).transpose(2, 0, 1), np.uint8)
    for plane in planes:
        contours, _ = cv2.findContours(plane, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        plane[:] = 0
        cv2.drawContours(plane, sorted(contours, key=cv2.contourArea)[-1:], -1, (1,), cv2.FILLED)
    return planes.transpose(1, 2, 0) > 0


def _bowel_blocks(ct: Volume, trunk: np.ndarray) -> list[np.ndarray]:
    """The cubes, free of bone and lung, where fat and soft tissue alternate most."""
    size = np.rint(BLOCK_MM / ct.grid.spacing).astype(int)

    def share(mask: np.ndarray, outside: float = 0) -> np.ndarray:
        return ndimage.uniform_filter(mask.astype(np.float32), size, mode="constant", cval=outside)

    fat = ndimage.uniform_filter(ct.array.astype(np.float32), 2) < FAT_HU
    suitable = (
        (share(~trunk, 1) < 1e-4) & (share(ct.array > BONE_HU) < 0.004) & (share(ct.array < GAS_HU) < 0.1)
    )
    merit = share(fat != np.roll(fat, 1, axis=0)) * (suitable & (share(fat) < 0.7))
    blocks: list[np.ndarray] = []
    while len(blocks) < BLOCKS_PER_CT and merit.max() > 0:
        middle = np.array(np.unravel_index(merit.argmax(), merit.shape))
        block = ct.array[tuple(map(slice, middle - size // 2, middle - size // 2 + size))]
        blocks.append(grey_level(block).astype(np.float32))
        merit[tuple(map(slice, (middle - size // 3).clip(0), middle + size // 3))] = 0
    return blocks


def _along_rays(plane: np.ndarray, middle: np.ndarray, radii: np.ndarray, interpolation: int) -> np.ndarray:
    """An axial plane at `radii` (angles or 1, steps) from `middle`, all in pixels."""
    angles = np.linspace(0, 2 * np.pi, ANGLES, endpoint=False)[:, None]
    rows, columns = middle[0] + radii * np.cos(angles), middle[1] + radii * np.sin(angles)
    return cv2.remap(plane, columns.astype(np.float32), rows.astype(np.float32), interpolation)


def _wall_radii(cavity: np.ndarray, body: np.ndarray, middle: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each angle, the pixels from `middle` to the cavity's convex hull, and to the first air beyond."""
    hull, steps = np.zeros(cavity.shape, np.uint8), np.arange(max(cavity.shape) // 2)[None]
    cv2.fillConvexPoly(hull, cv2.convexHull(cv2.findNonZero(cavity.view(np.uint8))), (1,))
    inner, outer = (
        _along_rays(mask, middle, steps, cv2.INTER_NEAREST).argmin(axis=1) for mask in (hull, hull | body)
    )
    inner, outer = ndimage.gaussian_filter1d(np.array([inner, outer], np.float32) - 0.5, 3, mode="wrap")
    return inner, outer


def _chest_wall(ct: Volume, trunk: np.ndarray) -> ChestWall | None:
    pixel_mm, depths_mm = ct.grid.spacing[0], np.arange(0, THICKEST_WALL_MM, WALL_STEP_MM)
    lungs = ndimage.binary_opening(trunk & (ct.array < GAS_HU), iterations=2)
    levels, thickness = [], []
    for plane, body, lung in zip(
        *(array.transpose(2, 0, 1) for array in (ct.array, trunk, lungs)), strict=True
    ):
        if lung.sum() < 0.55 * LUNG_SPAN * body.sum() or not body.any():
            continue
        middle = np.argwhere(body).mean(axis=0)
        inner, outer = _wall_radii(np.ascontiguousarray(lung), np.ascontiguousarray(body), middle)
        if np.mean(inner**2) < LUNG_SPAN * np.mean(outer**2):
            continue
        # The first and last millimetres are part air.
        radii = np.minimum(inner[:, None] + (2 + depths_mm) / pixel_mm, outer[:, None] - 1)
        unrolled = _along_rays(np.ascontiguousarray(plane, np.float32), middle, radii, cv2.INTER_CUBIC)
        levels.append(grey_level(unrolled.clip(min=-120)).round().astype(np.uint8))
        thickness.append(((outer - inner) * pixel_mm - 3).clip(5, THICKEST_WALL_MM - 1))
    return ChestWall(np.array(levels), np.array(thickness), ct.grid.spacing[2]) if len(levels) > 20 else None


def set_in_wall(rng: np.random.Generator, tissues: np.ndarray, wall: ChestWall) -> None:
    """Wrap a real chest wall round the cavity of a fine tissue map, repeating it along the trunk."""
    grid = canvas_grid(tissues.shape)
    pixel_mm, middle = grid.spacing[0], grid.to_index((0, 0, 0))[:2]
    offsets = np.indices(tissues.shape[:2]) - middle[:, None, None]
    radius = np.hypot(*offsets).astype(np.float32)
    angle = (np.arctan2(offsets[1], offsets[0]) * ANGLES / (2 * np.pi)).astype(int) % ANGLES
    in_wall, in_cavity = np.zeros((2, 256), np.uint8)
    in_wall[[*WALL[1:]]], in_cavity[Tissue.HEART :], in_cavity[Tissue.INNER_FAT] = 1, 1, 1
    planes, last = np.ascontiguousarray(tissues.transpose(2, 0, 1)), len(wall.levels) - 1
    stops = (
        rng.uniform(0, last)
        + np.arange(len(planes)) * rng.uniform(0.85, 1.3) * grid.spacing[2] / wall.slice_mm
    )
    for plane, stop in zip(planes, np.abs(stops % (2 * last) - last).round().astype(int), strict=True):
        cavity = cv2.LUT(plane, in_cavity) > 0
        if cavity.mean() < 0.1:
            continue
        inner, outer = _wall_radii(cavity, plane > 0, middle)
        where = (cv2.LUT(plane, in_wall) > 0) & (radius > inner[angle]) & (radius < outer[angle])
        angles = angle[where]
        ours = (outer - inner)[angles] * pixel_mm
        part, theirs = (radius[where] - inner[angles]) * pixel_mm / ours, wall.thickness_mm[stop, angles]
        # Ribs and the muscles between them keep their size; the outer layers are stretched to fit.
        depth_mm = part * np.minimum(ours, 1.4 * theirs) * (1 - part**2) + part**3 * theirs
        steps = (depth_mm / WALL_STEP_MM).astype(int).clip(0, wall.levels.shape[2] - 1)
        plane[where] = CT_WALL + wall.levels[stop, angles, steps]
    tissues[:] = planes.transpose(1, 2, 0)


def set_in_bowel(rng: np.random.Generator, tissues: np.ndarray, blocks: tuple[np.ndarray, ...]) -> None:
    """Replace the bowel and mesentery of a fine tissue map with cubes of real ones, turned at random."""
    grid = canvas_grid(tissues.shape)
    side = round(BLOCK_MM * rng.uniform(0.9, 1.5) / grid.spacing[0])
    belly = tissues[..., : int(grid.to_index((0, 0, -30))[2])]
    for corner in np.ndindex(*(count // side + 1 for count in belly.shape)):
        part = belly[tuple(slice(side * at, side * (at + 1)) for at in corner)]
        where = among(part, Tissue.INNER_FAT, Tissue.GUT_WALL, Detail.GUT_GAS, *GUT[1:])
        if where.any():
            block = np.flip(blocks[rng.integers(len(blocks))], tuple(np.flatnonzero(rng.random(3) < 0.5)))
            levels = resized(block.transpose(rng.permutation(3)), (side,) * 3)[tuple(map(slice, part.shape))]
            np.copyto(part, CT_BOWEL + levels.round().astype(np.uint8), where=where)
