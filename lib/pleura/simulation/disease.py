"""Disease and anomalies, drawn into a body's tissue map."""

import numpy as np
from scipy import ndimage

from pleura.imaging.boxes import Box
from pleura.imaging.organs import KIDNEYS
from pleura.simulation.canvas import Canvas
from pleura.simulation.tissues import (
    ATELECTASES,
    EFFUSIONS,
    GUT,
    KIDNEY_CYSTS,
    KIDNEY_TISSUES,
    LUNG_TISSUES,
    PARTS,
    Detail,
    Tissue,
    among,
)

KIDNEY_ANOMALY_CHANCE = 0.1
RIB_FUSION_CHANCE = 0.15
_YIELDING = (*GUT[1:], Tissue.GUT_WALL, Tissue.INNER_FAT, Detail.GUT_GAS)


def add_disease(canvas: Canvas) -> None:
    """Anomalies for some bodies; and for all, the regions where a scan may show a disease."""
    rng = canvas.rng
    if rng.random() < KIDNEY_ANOMALY_CHANCE:
        _displace_kidney(canvas, int(rng.integers(2)), missing=rng.random() < 0.5)
    if rng.random() < RIB_FUSION_CHANCE:
        _fuse_ribs(canvas)
    for lung, atelectasis, effusion in zip(LUNG_TISSUES, ATELECTASES, EFFUSIONS, strict=True):
        _mark_dependent_lung(canvas, lung, atelectasis, effusion)
    for kidney, cyst in zip(KIDNEY_TISSUES, KIDNEY_CYSTS, strict=True):
        _mark_lesions(canvas, kidney, cyst, largest_mm=17)
    _mark_lesions(canvas, Tissue.LIVER, Detail.LIVER_LESION, largest_mm=24)


def _displace_kidney(canvas: Canvas, side: int, *, missing: bool) -> None:
    """Bowel and fat take a kidney's place. Unless it is missing, it lies in the pelvis."""
    rng, tissues = canvas.rng, canvas.tissues
    kidney = canvas.mask(*PARTS[KIDNEYS[side]])
    shift_mm = np.array([(30, -30)[side], 35, -rng.uniform(70, 110)])
    here = np.argwhere(kidney)
    there = (here + np.rint(shift_mm / canvas.voxel_mm).astype(int)).clip(0, np.subtract(tissues.shape, 1))
    moved, displaced = tissues[kidney], tissues[tuple(there.T)]
    tissues[kidney] = np.where(among(displaced, *_YIELDING), displaced, Tissue.INNER_FAT)
    if not missing:
        tissues[tuple(there.T)] = np.where(among(displaced, *_YIELDING, Tissue.MUSCLE), moved, displaced)


def _fuse_ribs(canvas: Canvas) -> None:
    rng = canvas.rng
    beside_lung = ndimage.maximum_filter(canvas.mask(*LUNG_TISSUES), round(14 / canvas.voxel_mm) | 1)
    centre = rng.normal((rng.choice([-100, 100]), -50, 40), 20)
    canvas.fill(
        canvas.ellipsoid(centre, rng.uniform(35, 80, 3)) & beside_lung, Tissue.MARROW, (Tissue.MUSCLE,)
    )


def _mark_dependent_lung(canvas: Canvas, lung: Tissue, atelectasis: Detail, effusion: Detail) -> None:
    """Lying down, a lung collapses from its back and base, and fluid gathers in a crescent behind it."""
    rng, box = canvas.rng, Box.around(canvas.mask(lung))
    assert box is not None
    region = box.enlarged(1).slices
    tissues = canvas.tissues[region]
    inside = tissues == lung
    depth = ndimage.distance_transform_edt(inside) * canvas.voxel_mm
    y, z = canvas.y[:, region[1]], canvas.z[:, :, region[2]]
    collapsed = -y - rng.uniform(0, 1.2) * z + rng.uniform(1, 12) * canvas.noise(22, inside.shape)
    flooded = -y - 0.2 * z - 2 * depth
    for value, merit, share in (
        (atelectasis, collapsed, rng.uniform(0.08, 0.45)),
        (effusion, flooded, rng.uniform(0.03, 0.12)),
    ):
        tissues[inside & (merit > np.quantile(merit[inside], 1 - share))] = value


def _mark_lesions(canvas: Canvas, organ: Tissue, lesion: Detail, largest_mm: float) -> None:
    rng, voxels = canvas.rng, np.argwhere(canvas.mask(organ))
    host = next(parts for parts in PARTS.values() if organ in parts)
    for voxel in rng.permutation(voxels)[: rng.integers(1, 6)]:
        radii = rng.uniform(4, largest_mm) * rng.lognormal(0, 0.1, 3)
        canvas.tissues[canvas.ellipsoid(canvas.grid.to_world(voxel), radii) & canvas.mask(*host)] = lesion
