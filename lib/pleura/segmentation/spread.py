"""Spread: from a few slices on which a structure is right to all its other slices."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from pleura.errors import PleuraError
from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.overlap import dice
from pleura.imaging.structures import Structure
from pleura.imaging.volume import Volume
from pleura.segmentation.corrections import Slices, with_mask
from pleura.segmentation.crops import CLICK_STRENGTH, Crop
from pleura.segmentation.delineation import SMALLEST_PART, run_abcnet
from pleura.segmentation.evidence import FAR_OUTSIDE, ScanWindow, abcnet_draft, gather_evidence
from pleura.segmentation.model import Model
from pleura.segmentation.segmenter import Segmenter
from pleura.segmentation.shape_interpolation import interpolate_sheet
from pleura.segmentation.spread_scores import SpreadStack, score_voxels

MARGIN_MM = 14.0
# Where nothing is drafted, the structure may go on this far beyond the outermost drawn slice.
OVERHANG_MM = 30.0
# A model whose outline has a lower Dice on the drawn slices is after something else.
LEAST_AGREEMENT = 0.4
# Correcting a slice also helps those within about this distance.
HELPED_MM = 8.0
_IN_PLANE = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))


@dataclass(frozen=True)
class Spread:
    """The new label, and a RAS point on the slice that is most worth correcting next, if one is left."""

    label: Label
    next_slice: np.ndarray | None


def spread(segmenter: Segmenter, image: Volume, label: Label, structure: Structure, right: Slices) -> Spread:
    """Redraw a structure's other slices after those on which it is `right`.

    Those slices never change, and an empty one means that the structure is not there. The other slices may
    hold a draft or nothing. No other organ or structure loses a voxel.
    """
    if not right.indices:
        raise PleuraError(f"Spread needs at least one slice on which the {structure.key} is right.")
    scan = segmenter.prepare(image)
    current = label.on(scan.grid)
    mask = current.mask(structure)
    if not mask.any():
        raise PleuraError(f"Draw the {structure.key} on at least one slice first.")
    if structure.is_sheet:
        result, doubt = _spread_sheet(mask, right, scan.grid.spacing)
    else:
        result, doubt = _spread_solid(segmenter.model, scan, current, structure, right)
    fixed = right.mask(mask.shape)
    if current.unreadable is not None:
        fixed = fixed | current.unreadable
    corrected = with_mask(current, structure, np.where(fixed, mask, result))
    voxel = _most_doubtful(doubt * ~fixed, right, scan.grid.spacing)
    return Spread(corrected.on(label.grid), None if voxel is None else scan.grid.to_world(voxel))


def _spread_sheet(mask: np.ndarray, right: Slices, spacing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A sheet has no inside to learn from, so it is redrawn between the right slices from their lines."""
    drawn, indices = np.moveaxis(mask, right.axis, 0), np.array(right.indices)
    sheet = interpolate_sheet(drawn, indices, spacing[[right.axis, *np.delete(range(3), right.axis)]])
    traced = drawn[indices].any(axis=(1, 2))
    kept = np.ones(len(drawn), bool)
    for gap in np.flatnonzero(traced[:-1] == traced[1:]):
        kept[indices[gap] : indices[gap + 1]] = False
    sheet[kept] = drawn[kept]
    result = np.moveaxis(sheet, 0, right.axis)
    return result, result.astype(np.float32)


def _spread_solid(
    model: Model, scan: Volume, label: Label, structure: Structure, right: Slices
) -> tuple[np.ndarray, np.ndarray]:
    """The new mask, and each voxel's chance of being wrong in it."""
    mask, grid = label.mask(structure), scan.grid
    result, doubt = mask.copy(), np.zeros(grid.shape, np.float32)
    stack = _stack(model, scan, label, structure, right)
    if stack is None:
        return result, doubt
    scores = score_voxels(stack)
    window = stack.evidence.window
    stack.of(window.of(result))[:] = _tidied(stack, scores > 0)
    stack.of(window.of(doubt))[:] = special.expit(-np.abs(scores))
    if structure is Organ.SKIN:
        # The body goes on beyond the skin's levels, and the label alone says where those are.
        levels = Slices.holding(mask, 2).indices
        for array in (result, doubt):
            array[..., : levels[0]] = array[..., levels[-1] + 1 :] = 0
    return result, doubt


def _stack(
    model: Model, scan: Volume, label: Label, structure: Structure, right: Slices
) -> SpreadStack | None:
    """None if no right slice comes near the structure."""
    mask, grid = label.mask(structure), scan.grid
    on_right, box = right.mask(grid.shape), Box.around(mask)
    assert box is not None
    is_blank = not (mask & ~on_right).any()
    overhang = np.eye(3)[right.axis] * np.ceil(OVERHANG_MM / grid.spacing)
    first_box = box.enlarged(is_blank * overhang / 2).clipped(grid.shape)
    draft = abcnet_draft(model, scan, structure, first_box, recentre=is_blank)
    drawn = mask & on_right
    if draft is not None and drawn.any():
        holding = Slices.holding(drawn, right.axis).mask(grid.shape)
        draft = draft if dice(drawn, (draft > 0) & holding) >= LEAST_AGREEMENT else None
    drafted = None if draft is None else Box.around(draft > 0)
    window = ScanWindow.around(
        box.union(drafted) if drafted else box.enlarged(overhang // 2), MARGIN_MM, grid
    )
    indices = np.array(right.indices) - int(window.box.lower[right.axis])
    indices = indices[(indices >= 0) & (indices < window.box.size[right.axis])]
    if not len(indices):
        return None
    evidence = gather_evidence(model, scan, label, structure, draft, window)
    flat = window.of(label.flat.array)
    taken = np.zeros(flat.shape, bool)
    if isinstance(structure, Organ) and structure is not Organ.SKIN:
        taken = (flat > Organ.SKIN.value) & (flat != structure.value)
    stack = SpreadStack(evidence, window.axes.index(right.axis), indices, window.of(mask), taken)
    if draft is None or not isinstance(structure, Organ):
        return stack
    guide = np.full(grid.shape, -1, np.float32)
    stack.of(window.of(guide))[stack.best_draft] = 1
    crop = Crop.around(Box.around(guide > 0) or box, grid)
    guide[on_right] *= 1 + CLICK_STRENGTH
    logits = run_abcnet(model.abcnet, crop.intensities(scan), structure, crop.of(guide))[0].numpy()
    region, logits = crop.back_on_scan(logits, grid)
    guided = np.full(grid.shape, FAR_OUTSIDE, np.float32)
    guided[region] = logits
    stack.guided_logits = stack.of(window.of(guided))
    return stack


def _tidied(stack: SpreadStack, mask: np.ndarray) -> np.ndarray:
    """With the annotator's own lumps, and without new holes, new islands, or ends that were cut off."""
    shown, right = stack.shown, stack.right
    mask = np.where(stack.kept_lumps, shown, mask) & ~stack.taken
    mask[right] = shown[right]
    if _holes(shown[right]).sum() <= 0.002 * shown[right].sum():
        mask |= _holes(mask) & ~_holes(shown) & ~stack.taken
    mask[right] = shown[right]
    if shown[right].any():
        empty = ~shown[right].any(axis=(1, 2))
        for gap in np.flatnonzero(empty[:-1] & empty[1:]):
            mask[right[gap] : right[gap + 1]] = False
    parts, count = ndimage.label(mask)
    sizes = np.bincount(parts.ravel(), minlength=count + 1)
    beside = np.clip([*(right - 1), *(right + 1)], 0, len(mask) - 1)
    kept = np.bincount(parts[shown], minlength=count + 1) > sizes / 2
    kept[parts[beside]] = False
    kept |= sizes >= SMALLEST_PART * sizes[1:].max(initial=0)
    kept[parts[right]] = True
    return mask & kept[parts]


def _holes(masks: np.ndarray) -> np.ndarray:
    """What each slice's mask encloses."""
    gaps, count = ndimage.label(np.pad(~masks, ((0, 0), (1, 1), (1, 1)), constant_values=True), _IN_PLANE)
    enclosed = np.arange(count + 1) > 0
    enclosed[gaps[:, 0, 0]] = False
    return enclosed[gaps[:, 1:-1, 1:-1]]


def _most_doubtful(doubt: np.ndarray, right: Slices, spacing: np.ndarray) -> np.ndarray | None:
    """A voxel of the slice where, with its neighbours, most error is expected. Slices far from help lead."""
    planes, step_mm = np.moveaxis(doubt, right.axis, 0), spacing[right.axis]
    away_mm = np.abs(np.arange(len(planes))[:, None] - right.indices).min(axis=1) * step_mm
    expected = planes.sum(axis=(1, 2)) * np.sqrt(away_mm.clip(0, OVERHANG_MM))
    if expected.max() < 1:
        return None
    index = int(
        ((expected + ndimage.gaussian_filter1d(expected, HELPED_MM / step_mm)) * (expected > 0)).argmax()
    )
    within = ndimage.uniform_filter(planes[index], 5) * (planes[index] > 0)
    return np.insert(np.unravel_index(within.argmax(), within.shape), right.axis, index)
