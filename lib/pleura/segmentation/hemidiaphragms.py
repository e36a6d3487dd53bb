"""Drafts of the hemidiaphragms, from the lungs' bases and the organs below them.

MRI hardly shows the muscle itself, so a draft is a sheet under the lung. It goes on over the liver and spleen
where they continue that surface, as under the heart. The part that lies against the chest wall is left out.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy import ndimage

from pleura.imaging import height_maps
from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import LUNGS, Organ
from pleura.imaging.structures import HEMIDIAPHRAGMS, OwnStructure, Structure
from pleura.imaging.volume import Volume
from pleura.segmentation.prediction import Prediction

LUNG_ABOVE: dict[OwnStructure, Organ] = dict(zip(HEMIDIAPHRAGMS, LUNGS, strict=True))
DRAFTED_FROM = (*LUNGS, Organ.LIVER, Organ.SPLEEN)
# All ours.
THICKNESS_MM = 3.0
# Steeper than this, a lung's underside is its chest wall or the heart's flank.
_STEEPEST_SLOPE = 2.0
_LEAP_MM, _LEAP_WIDTH_MM = 6.0, 5.0
# A lung rests on an organ that begins within this distance below it.
_RESTING_MM = 12.0
# No part of a dome lies further than this above the top of the liver and spleen.
_ABOVE_ORGANS_MM = 30.0
_THICK_SLICE_MM = 3.0
# Loose pieces are dropped if this share of the sheet remains.
_WHOLE_SHARE = 0.95
# A draft is made by a rule and has seen no image, so it always counts as one to check.
DRAFT_CONFIDENCE = 0.7


def with_hemidiaphragms(prediction: Prediction, structures: Collection[Structure]) -> Prediction:
    """With a draft of each hemidiaphragm among `structures` that the prediction neither traces nor marks."""
    label = prediction.label
    wanted = [sheet for sheet in HEMIDIAPHRAGMS if sheet in structures and sheet not in label.known]
    if not wanted:
        return prediction
    drafts = {sheet: mask for sheet, mask in draft_hemidiaphragms(label).items() if sheet in wanted}
    boxes, confidence, flags = dict(prediction.boxes), dict(prediction.confidence), dict(prediction.flags)
    for sheet, mask in drafts.items():
        lung = LUNG_ABOVE[sheet]
        confidence[sheet] = min(DRAFT_CONFIDENCE, confidence.get(lung, 1))
        if lung in flags:
            flags[sheet] = flags[lung]
        if box := Box.around(label.flat.with_array(mask).canonical().array):
            boxes[sheet] = box
    return Prediction(replace(label, own={**label.own, **drafts}), boxes, confidence, flags)


def draft_hemidiaphragms(label: Label) -> dict[OwnStructure, np.ndarray]:
    """One piece on the label's grid for each side whose lung is traced with its base in view."""
    flat = label.flat.canonical()
    spacing = flat.grid.spacing
    below = (flat.array == Organ.LIVER.value) | (flat.array == Organ.SPLEEN.value)
    organs_top = np.where(below.any(axis=2), below.shape[2] - below[..., ::-1].argmax(axis=2), np.nan)
    organs_top[organs_top == below.shape[2]] = np.nan
    bases = {
        sheet: base
        for sheet, lung in LUNG_ABOVE.items()
        if np.isfinite(base := _base(flat.array == lung.value, organs_top, spacing)).any()
    }
    drafts = {}
    for sheet, base in bases.items():
        beside = np.where(_own_columns(sheet, bases, spacing), organs_top + THICKNESS_MM / spacing[2], np.nan)
        mask = _sheet(base, beside, spacing, flat.grid.shape[2])
        drafts[sheet] = Volume(mask, flat.affine).on(label.grid).array
    return drafts


def _base(lung: np.ndarray, organs_top: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The index of the lung's lowest voxel in each column where it lies on the diaphragm, else NaN."""
    floor = lung.argmax(axis=2)
    # Where the chest wall overhangs the rim, the floor leaps up it in the last few columns.
    without_leaps = ndimage.grey_opening(floor, np.round(_LEAP_WIDTH_MM / spacing[:2]).clip(1).astype(int))
    seen = (floor > 0) & ((floor - without_leaps) * spacing[2] <= _LEAP_MM)
    if not seen.any():
        return np.full(floor.shape, np.nan)
    dome = seen & (height_maps.slope(floor * spacing[2], seen, spacing[:2]) < _STEEPEST_SLOPE)
    resting = seen & ((floor - organs_top) * spacing[2] < _RESTING_MM)
    if resting.any():
        dome &= (floor - np.nanmax(organs_top)) * spacing[2] < _ABOVE_ORGANS_MM
    patch = ndimage.binary_fill_holes(height_maps.largest_patch(dome | resting))
    return np.where(patch & seen, floor, np.nan)


def _own_columns(
    sheet: OwnStructure, bases: dict[OwnStructure, np.ndarray], spacing: np.ndarray
) -> np.ndarray:
    """The columns within the depth of this side's base, from its outer edge to midway between the bases."""
    own = np.isfinite(bases[sheet])
    rows, depth = np.flatnonzero(own.any(axis=1)), np.flatnonzero(own.any(axis=0))
    first, last = rows[0], rows[-1]
    for other in bases.keys() - {sheet}:
        others = np.flatnonzero(np.isfinite(bases[other]).any(axis=1))
        if others.mean() > rows.mean():
            last = (last + others[0] - 1) // 2
        else:
            first = (first + others[-1] + 1) // 2
    columns = np.zeros(own.shape, bool)
    columns[first : last + 1, depth[0] : depth[-1] + 1] = True
    return columns


def _sheet(base: np.ndarray, beside: np.ndarray, spacing: np.ndarray, height: int) -> np.ndarray:
    """The voxels under `base`, and under the heights `beside` it as far as they continue it gently."""
    on_lung = np.isfinite(base)
    top = np.nan_to_num(np.where(on_lung, base, beside).round())
    known = on_lung | np.isfinite(beside)
    gentle = known & (height_maps.slope(top * spacing[2], known, spacing[:2]) < _STEEPEST_SLOPE / 2)
    columns = ndimage.binary_fill_holes(ndimage.binary_propagation(on_lung, mask=on_lung | gentle))
    top = height_maps.extended(top, columns & known, spacing[:2])
    slope = height_maps.slope(top * spacing[2], columns, spacing[:2]).clip(0, _STEEPEST_SLOPE)
    bottom = top - (THICKNESS_MM * np.hypot(1, slope) / spacing[2]).round().clip(1)
    levels = np.arange(height)
    # Each column reaches down to its neighbours: only within the slices, if that leaves one piece.
    for joined in (spacing[:2] < _THICK_SLICE_MM, (True, True)):
        lowest = ndimage.minimum_filter(np.where(columns, top, np.inf), np.where(joined, 3, 1))
        mask = (levels >= np.minimum(bottom, lowest)[..., None]) & (levels < top[..., None])
        mask &= columns[..., None]
        piece = _largest_piece(mask)
        if piece.sum() >= _WHOLE_SHARE * mask.sum():
            break
    return piece


def _largest_piece(mask: np.ndarray) -> np.ndarray:
    piece = np.zeros_like(mask)
    if box := Box.around(mask):
        pieces, _ = ndimage.label(mask[box.slices], np.ones((3, 3, 3)))
        piece[box.slices] = pieces == np.bincount(pieces[pieces > 0]).argmax()
    return piece
