"""What the organs' own nature adds to a registration that knows no labels."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage

from pleura.imaging.volume import Grid
from pleura.motion import lattice
from pleura.motion.displacement import Displacement
from pleura.motion.surface import Surface

# A solid organ bends only over this length.
BENDING_MM = 8.0
# The rest stays with the registration, which sees the outline itself.
SOLID_SHARE = 0.5
FEWEST_NODES = 30
# In sigmas: further from an organ, its smoothed motion is not worked out.
SMOOTHING_REACH = 3
# A lung's motion across thick slices is smoothed over this length.
WIDENING_MM = 6.0
LUNG_SMOOTHING_MM = 0.7
# A lung's outline is not moved by more pixels than this to fit its volume.
LEVEL_REACH = 0.6
# The rim of a lung's base: its width, and the heights above the base between which it fades out.
RIM_MM = 8.5
RIM_HEIGHTS_MM = (7.0, 15.0)


def held_solid(carried: Surface, origin: Surface, motion: Displacement) -> Surface:
    """A kidney, liver or spleen moves as a whole. Without this its edge lingers on the wall it slides by."""
    vectors = _own_motion(motion, carried, BENDING_MM)
    if vectors is None:
        return carried
    solid = origin.pulled(replace(motion, vectors=vectors), carried.box.slices)
    return replace(carried, depth=carried.depth + SOLID_SHARE * (solid - carried.depth))


def _own_motion(motion: Displacement, organ: Surface, bending_mm: float) -> torch.Tensor | None:
    """The vectors inside an organ, smoothed and continued beyond it; None if it holds too few nodes."""
    near = motion.nodes_around(organ.box.enlarged(SMOOTHING_REACH * bending_mm / organ.grid.spacing))
    part, everywhere = (slice(None), *near.slices), lattice.world_points(motion.nodes)
    points, vectors = everywhere[part], motion.vectors[part]
    inside = _depth_at(organ, points) > 1
    if inside.sum() < FEWEST_NODES:
        return None
    places = points[:, inside]
    centre = places.mean(dim=1, keepdim=True)
    terms = torch.cat([places - centre, torch.ones_like(places[:1])])
    # By singular values, since a single slice leaves one axis undetermined.
    fit = (torch.linalg.pinv(terms.T, rtol=1e-4) @ vectors[:, inside].T).T
    fit[:, 3:] -= fit[:, :3] @ centre
    own, reach = lattice.transformed(everywhere, fit.numpy()), bending_mm / motion.nodes.spacing
    bending = lattice.smoothed((vectors - own[part]) * inside, reach)
    own[part] += bending / (lattice.smoothed(inside.float(), reach) + 0.01)
    return own


def with_widening(motion: Displacement, lung: Surface, axis: int) -> Displacement:
    """The lung's wall moves across the slices as the lung inside it does. The lung is on the motion's grid.

    The outer slices mix lung and chest wall, and registration reads little more than half of their motion.
    """
    own = _own_motion(motion, lung, WIDENING_MM)
    if own is None:
        return motion
    across = torch.from_numpy(motion.grid.affine[:3, axis] / motion.grid.spacing[axis]).float()
    change = torch.tensordot(across, own - motion.vectors, dims=1)
    return replace(motion, vectors=motion.vectors + across.view(3, 1, 1, 1) * change)


def with_open_recesses(motion: Displacement, lungs: Iterable[Surface]) -> Displacement:
    """The rim of each lung's base descends as the base beside it does. The lungs are on the motion's grid.

    Registration blurs the slide along the chest wall over a few millimetres, which holds the rim back.
    """
    vectors, spacing, points = (
        motion.vectors.clone(),
        motion.nodes.spacing,
        lattice.world_points(motion.nodes),
    )
    rise = vectors[2].numpy()
    for lung in lungs:
        inside = (_depth_at(lung, points) > 0).numpy()
        columns = inside.any(axis=2)
        inner = ndimage.distance_transform_edt(columns, spacing[:2]) > RIM_MM
        if not inner.any():
            continue
        distance, nearest = ndimage.distance_transform_edt(~inner, spacing[:2], return_indices=True)
        rim = columns & ~inner & (distance < 2 * RIM_MM)
        beside = tuple(nearest[:, rim])
        height_mm = (np.arange(inside.shape[2]) - inside[beside].argmax(axis=1)[:, None]) * spacing[2]
        rise[rim] += np.interp(height_mm, RIM_HEIGHTS_MM, [1, 0]) * (rise[beside] - rise[rim])
    return replace(motion, vectors=vectors)


def _depth_at(surface: Surface, points: torch.Tensor) -> torch.Tensor:
    unit_points = lattice.transformed(points, lattice.world_to_unit(surface.window))
    return lattice.sampled(torch.from_numpy(surface.depth)[None], unit_points)[0]


def filled_ml(origin: Surface, carried: Surface, motion: Displacement) -> float:
    """A lung's volume after it has filled, counting the parts of voxels."""
    shares = replace(origin, depth=(origin.depth > 0).astype(np.float32)).pulled(motion, carried.box.slices)
    return float(shares.sum()) * carried.grid.voxel_ml


def volume_ratios(onward: Displacement, view: Grid) -> torch.Tensor:
    """The Jacobian determinant at each node of `onward`; 0 at a node that leaves the grid `view`."""
    ends = onward.destinations
    columns = [
        torch.gradient(ends, dim=axis + 1)[0] if count > 1 else torch.tensor(step).view(3, 1, 1, 1).float()
        for axis, (count, step) in enumerate(
            zip(onward.nodes.shape, onward.nodes.affine[:3, :3].T, strict=True)
        )
    ]
    first, second, third = (column.expand_as(ends) for column in columns)
    ratios = (first * torch.cross(second, third, dim=0)).sum(dim=0) / (1000 * onward.nodes.voxel_ml)
    edges = lattice.transformed(ends, np.linalg.inv(view.affine)).movedim(0, -1) + 0.5
    return ratios * ((edges >= 0) & (edges <= torch.tensor(view.shape))).all(dim=-1)


def emptied_ml(origin: Surface, ratios: torch.Tensor, onward: Displacement) -> float:
    """A lung's volume after it has emptied, from the `volume_ratios` of `onward`."""
    dense = onward.at_voxels(ratios, origin.box.slices).numpy()
    return float(dense[origin.depth > 0].sum()) * origin.grid.voxel_ml


def with_volume(surface: Surface, volume_ml: float) -> Surface:
    """Whole voxels lose what moves across a thick slice, so the outline takes it up within the slices."""
    count = round(volume_ml / surface.grid.voxel_ml)
    if count == np.count_nonzero(surface.depth > 0):
        return surface
    depth = lattice.smoothed(
        torch.from_numpy(surface.depth), LUNG_SMOOTHING_MM / surface.grid.spacing
    ).numpy()
    reach = LEVEL_REACH * surface.grid.spacing.min()
    near = depth[np.abs(depth) <= reach]
    wanted = count - np.count_nonzero(depth > reach)
    level = np.quantile(near, np.clip(1 - wanted / near.size, 0, 1)) if near.size else 0
    depth = depth - np.float32(level)
    # A flat face can lie at the level as a whole, and then only a part of it is wanted.
    depth.flat[np.flatnonzero(depth == 0)[: max(count - np.count_nonzero(depth > 0), 0)]] = 1e-6
    return replace(surface, depth=depth)
