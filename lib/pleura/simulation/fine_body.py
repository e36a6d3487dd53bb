"""A body at the resolution of a real scan: smooth surfaces, vessel trees, disease and texture from CT."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from pleura.imaging.boxes import Box
from pleura.imaging.organs import INNER_ORGANS, LUNGS, Organ
from pleura.simulation.body import VOXEL_MM, build_body
from pleura.simulation.canvas import Canvas
from pleura.simulation.ct import CtTextures, set_in_bowel, set_in_wall
from pleura.simulation.disease import add_disease
from pleura.simulation.sources import Source
from pleura.simulation.tissues import (
    ATELECTASES,
    EFFUSIONS,
    KIDNEY_CYSTS,
    LABEL_OF_TISSUE,
    PARTS,
    Detail,
    Tissue,
    among,
)
from pleura.simulation.vessels import add_tree

CT_WALL_CHANCE = 0.55
CT_BOWEL_CHANCE = 0.4
SURFACE_POINTS = 300
# In voxels of the coarse map. Other tissues, many of them thin, are only interpolated.
ORGAN_SMOOTHING = 1.1
# Each organ's values, its main tissue first.
FINE_PARTS: dict[Organ, tuple[int, ...]] = {
    **{lung: (*PARTS[lung], ATELECTASES[side], EFFUSIONS[side]) for side, lung in enumerate(LUNGS)},
    Organ.LEFT_KIDNEY: (*PARTS[Organ.LEFT_KIDNEY], KIDNEY_CYSTS[0]),
    Organ.RIGHT_KIDNEY: (*PARTS[Organ.RIGHT_KIDNEY], KIDNEY_CYSTS[1]),
    Organ.LIVER: (*PARTS[Organ.LIVER], Detail.LIVER_LESION),
    Organ.SPLEEN: (*PARTS[Organ.SPLEEN], Detail.SPLEEN_VESSEL),
}
# Of each tree: the organ, the root in millimetres, the radius there, and the twigs in a litre.
_TREES = (
    (Organ.LEFT_LUNG, (-38, -22, 55), 6.5, 330),
    (Organ.LEFT_LUNG, (-30, -12, 25), 6.0, 230),
    (Organ.RIGHT_LUNG, (38, -15, 55), 6.5, 330),
    (Organ.RIGHT_LUNG, (30, -12, 25), 6.0, 230),
    (Organ.LIVER, (42, 8, -82), 6.5, 420),
    (Organ.LIVER, (28, -14, -14), 6.5, 300),
    (Organ.SPLEEN, (-70, -25, -80), 3.0, 260),
)


@dataclass(frozen=True)
class FineBody:
    """Tissues that span the canvas. `bounds` and points of each organ's `surfaces` are in millimetres."""

    tissues: np.ndarray
    bounds: dict[Organ, np.ndarray]
    surfaces: dict[Organ, np.ndarray]


def build_fine_body(
    rng: np.random.Generator,
    source: Source | None = None,
    textures: CtTextures | None = None,
    *,
    voxel_mm: float = VOXEL_MM / 2,
) -> FineBody:
    body, canvas = build_body(rng, source, voxel_mm=2 * voxel_mm, varied=True), Canvas(rng, 2 * voxel_mm)
    canvas.tissues = body.tissues
    for organ in (*LUNGS, Organ.LIVER):
        canvas.fill(canvas.mask(PARTS[organ][1]), PARTS[organ][0], over=PARTS[organ][1:])
    canvas.tissues[canvas.mask(Tissue.GAS) & (canvas.z < 0)] = Detail.GUT_GAS
    organs = LABEL_OF_TISSUE[canvas.tissues]
    add_disease(canvas)
    tissues = _doubled(canvas.tissues)
    for organ, root_mm, radius_mm, twigs in _TREES:
        inside = np.argwhere(organs == organ)
        count = int(len(inside) * canvas.grid.voxel_ml / 1000 * twigs * rng.uniform(0.4, 1.5)) + 5
        ends = canvas.grid.to_world(rng.choice(inside, count))
        radius_mm *= rng.uniform(0.7, 1.25)
        add_tree(
            rng,
            tissues,
            ends,
            rng.normal(root_mm, 5),
            radius_mm,
            FINE_PARTS[organ][1],
            _open_to_vessels(organ),
        )
    _add_mesenteric_vessels(canvas, tissues)
    if textures and textures.walls and rng.random() < CT_WALL_CHANCE:
        set_in_wall(rng, tissues, textures.walls[rng.integers(len(textures.walls))])
    if textures and textures.bowel and rng.random() < CT_BOWEL_CHANCE:
        set_in_bowel(rng, tissues, textures.bowel)
    return FineBody(tissues, body.bounds, _surfaces(canvas))


def _add_mesenteric_vessels(canvas: Canvas, fine: np.ndarray) -> None:
    """Without them, any smooth tissue with branching vessels below the diaphragm would be liver."""
    rng, fat = canvas.rng, np.argwhere(canvas.mask(Tissue.INNER_FAT) & (canvas.z < -40) & (canvas.z > -260))
    ends = canvas.grid.to_world(rng.permutation(fat)[: rng.integers(40, 450)])
    root_mm, radius_mm = rng.normal((5, 25, -140), 10), rng.uniform(3, 6)
    add_tree(rng, fine, ends, root_mm, radius_mm, Detail.MESENTERIC_VESSEL, (Tissue.INNER_FAT,))


def _open_to_vessels(organ: Organ) -> tuple[int, ...]:
    return tuple(value for value in FINE_PARTS[organ] if value not in EFFUSIONS)


def _surfaces(canvas: Canvas) -> dict[Organ, np.ndarray]:
    surfaces = {}
    for organ in INNER_ORGANS:
        mask = among(canvas.tissues, *FINE_PARTS[organ])[::2, ::2, ::2]
        if mask.any():
            voxels = np.argwhere(mask & ~ndimage.binary_erosion(mask))
            surfaces[organ] = canvas.grid.to_world(2 * canvas.rng.choice(voxels, SURFACE_POINTS))
    return surfaces


def _doubled(tissues: np.ndarray) -> np.ndarray:
    """At twice the resolution: each voxel takes the tissue whose interpolated share of it is greatest."""
    fine, best = np.zeros((2, *(2 * count for count in tissues.shape)), np.uint8)
    in_organs = {value for parts in FINE_PARTS.values() for value in parts}
    for value in set(np.flatnonzero(np.bincount(tissues.ravel())).tolist()) - in_organs:
        if found := _share(tissues == value):
            region, share = found
            np.copyto(fine[region], np.uint8(value), where=share > best[region])
            np.maximum(best[region], share, out=best[region])
    for main, *parts in FINE_PARTS.values():
        if found := _share(among(tissues, main, *parts), ORGAN_SMOOTHING):
            region, share = found
            # A voxel deep in an organ that smoothing cut off has no other tissue to fall back on.
            np.copyto(fine[region], np.uint8(Tissue.INNER_FAT), where=(best[region] == 0) & (share > 0))
            np.copyto(fine[region], np.uint8(main), where=share > 122)
            best[region] |= share > 0
        for part in parts:
            if found := _share(tissues == part, 0.5):
                region, share = found
                np.copyto(fine[region], np.uint8(part), where=(share > 110) & (fine[region] == main))
    return fine


def _share(mask: np.ndarray, smoothing: float = 0) -> tuple[tuple[slice, ...], np.ndarray] | None:
    """A region of the doubled map around the mask, and the mask's share of each voxel there, up to 255."""
    if (box := Box.around(mask)) is None:
        return None
    box = box.enlarged(3).clipped(mask.shape)
    share = mask[box.slices] * np.uint8(255)
    if smoothing:
        share = ndimage.gaussian_filter(share.astype(np.float32), smoothing, truncate=2.5).astype(np.uint8)
    x, y, z = share.shape
    # Two 2D passes in bytes are many times faster than one 3D pass in floats.
    share = cv2.resize(share.reshape(x * y, z), (2 * z, 2 * x * y)).reshape(x, -1)
    share = cv2.resize(share, (4 * y * z, 2 * x)).reshape(2 * x, 2 * y, 2 * z)
    return Box(2 * box.lower, 2 * box.upper).slices, share
