"""Local correction of one structure from clicks, strokes or a lasso."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import ndimage

from pleura.errors import PleuraError
from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.structures import Structure
from pleura.imaging.volume import Grid, Volume
from pleura.networks.click_head import ClickHead
from pleura.networks.runtime import device
from pleura.segmentation.click_features import REACH_MM, Candidates, candidates
from pleura.segmentation.corrections import Slices, lumps, with_mask
from pleura.segmentation.crops import Crop, guidance
from pleura.segmentation.evidence import ScanWindow, abcnet_draft
from pleura.segmentation.segmenter import Segmenter
from pleura.segmentation.shape_interpolation import signed_distances

# The logit above which a voxel is added (True) or removed: on a marked slice, and on the others, where the
# annotator does not see a mistake.
LEAST_LOGITS = {True: (-0.1, 0.2), False: (-0.2, 0.1)}
# The most that a second opinion adds to the click head's logit, or takes from it.
SECOND_SAY = {True: 1.5, False: 3.0}
ABCNET_SURE_LOGIT = 5.0
# Without ABCNet, the second opinion is the outline smoothed by this much.
ROUNDING_MM = 10.0
SMOOTHING_MM = 1.5
# A lump is followed beyond the head's reach if the head takes this much of it within reach.
WHOLE_LUMP_SHARE = 0.7
SHEET_RADIUS_MM = 8.0
MOST_LASSO_POINTS = 5000


@dataclass(frozen=True)
class Scope:
    """What a correction may change: the slices that it is made on, and others unless they are `right`."""

    right: Slices
    this_slice_only: bool = False

    def frozen(self, marks: np.ndarray) -> np.ndarray:
        """The voxels that must stay, for marks on the canonical grid."""
        marked = Slices.holding(marks, self.right.axis).mask(marks.shape)
        return ~marked if self.this_slice_only else self.right.mask(marks.shape) & ~marked


def refine(
    segmenter: Segmenter,
    image: Volume,
    label: Label,
    organ: Structure,
    inside: np.ndarray,
    outside: np.ndarray,
    scope: Scope | None = None,
) -> Label:
    """The label with `organ` grown near the `inside` marks and shrunk near the `outside` ones.

    Marks are boolean arrays on the image's grid. Only changes connected to a mark are made, and another
    organ gives way only where an inside mark lies in it.
    """
    if not (inside.any() or outside.any()):
        raise PleuraError(f"Mark a place inside or outside the {organ.key} first.")
    scan = segmenter.prepare(image)
    current = label.on(scan.grid)
    inside, outside = (image.with_array(marks).on(scan.grid).array for marks in (inside, outside))
    outside = outside & ~inside
    frozen = scope.frozen(inside | outside) if scope else np.zeros_like(inside)
    mask = current.mask(organ)
    if not mask.any() and isinstance(organ, Organ):
        # With nothing to correct, a mark asks for the whole organ.
        mask = _outline_at(segmenter, scan, organ, inside) & ~frozen
    mask = _mended(segmenter, scan, organ, mask, {False: outside, True: inside}, frozen)
    return with_mask(current, organ, mask & ~outside | inside, inside).on(label.grid)


def lasso(
    segmenter: Segmenter,
    image: Volume,
    label: Label,
    organ: Structure,
    loop: ArrayLike,
    scope: Scope,
    *,
    add: bool,
) -> Label:
    """Add or remove what a closed `loop` of RAS points encloses on its slice, and the same error beside it.

    The scope's axis is that of the slice. Another organ gives way only if the loop lies mostly in it.
    """
    scan = segmenter.prepare(image)
    current, axis = label.on(scan.grid), scope.right.axis
    enclosed, mask = _enclosed(loop, axis, scan.grid), current.mask(organ)
    wrong = enclosed & (mask != add)
    if not wrong.any():
        return label
    mended = mask
    if not (scope.this_slice_only or organ.is_sheet):
        planes, spacing = np.moveaxis(wrong, axis, 0), scan.grid.spacing[[axis, *np.delete(range(3), axis)]]
        [index] = Slices.holding(wrong, axis).indices
        depth = signed_distances(planes[index : index + 1], spacing, np.inf)[0].clip(max=REACH_MM)
        marks, frozen = np.zeros_like(wrong), scope.frozen(wrong).copy()
        np.moveaxis(marks, axis, 0)[index] = depth >= 0.7 * depth.max()
        # The error may widen from slice to slice, but only so fast.
        widening = np.abs(np.arange(len(planes)) - index)[:, None, None] * spacing[0]
        np.moveaxis(frozen, axis, 0)[depth + widening / 2 < 0] = True
        mended = _mended(segmenter, scan, organ, mask, {add: marks}, frozen)
    values = current.flat.array
    claimed = wrong & (values == np.bincount(values[wrong]).argmax()) if add else None
    return with_mask(current, organ, np.where(enclosed, add, mended), claimed).on(label.grid)


def _enclosed(loop: ArrayLike, axis: int, grid: Grid) -> np.ndarray:
    """The voxels whose centres lie in the loop, which may run outside the image."""
    points = grid.to_index(np.reshape(loop, (-1, 3)))
    if not 3 <= len(points) <= MOST_LASSO_POINTS:
        raise PleuraError(f"A lasso needs from 3 to {MOST_LASSO_POINTS} points.")
    index = np.rint(np.median(points[:, axis]))
    if not 0 <= index < grid.shape[axis]:
        raise PleuraError("The lasso lies outside the image.")
    if np.abs(points[:, axis] - index).max() > 1:
        raise PleuraError("The lasso must lie on one slice. Rotate the view to the volume's plane.")
    enclosed = np.zeros(grid.shape, bool)
    plane, corners = np.moveaxis(enclosed, axis, 0)[int(index)], np.delete(points, axis, axis=1)
    # Along each row, inside and outside swap wherever a side of the loop crosses it.
    starts, ends, every_row = corners, np.roll(corners, 1, axis=0), np.arange(len(plane))
    sides, rows = np.nonzero((starts[:, :1] <= every_row) != (ends[:, :1] <= every_row))
    run = (ends - starts)[sides]
    columns = starts[sides, 1] + (rows - starts[sides, 0]) / run[:, 0] * run[:, 1]
    crossings = np.zeros((len(plane), plane.shape[1] + 1), int)
    np.add.at(crossings, (rows, np.ceil(columns).clip(0, plane.shape[1]).astype(int)), 1)
    plane[:] = crossings.cumsum(axis=1)[:, :-1] % 2
    return enclosed


def _mended(
    segmenter: Segmenter,
    scan: Volume,
    organ: Structure,
    mask: np.ndarray,
    marks: dict[bool, np.ndarray],
    frozen: np.ndarray,
) -> np.ndarray:
    """`marks` are those that add and those that remove. One on the side that it asks for changes nothing."""
    marks = {adding: wrong for adding, some in marks.items() if (wrong := some & (mask != adding)).any()}
    if (marked := Box.around(np.logical_or.reduce([*marks.values(), np.zeros_like(mask)]))) is None:
        return mask
    window, mended = ScanWindow.around(marked, REACH_MM, scan.grid), mask.copy()
    if organ.is_sheet:
        # A sheet has no inside to judge by: an outside mark erases its surroundings.
        if False in marks:
            away = ndimage.distance_transform_edt(~window.of(marks[False]), window.spacing)
            window.of(mended)[(away <= SHEET_RADIUS_MM) & ~window.of(frozen)] = False
        return mended

    def guide(crop: Crop) -> torch.Tensor:
        return guidance(
            crop.of(mask), *(crop.marks(marks[side]) if side in marks else None for side in (True, False))
        )

    model, brightness = segmenter.model, window.brightness(scan)
    draft = abcnet_draft(model, scan, organ, marked.union(Box.around(mask) or marked), guide=guide)
    for adding, some in marks.items():
        changed = np.zeros_like(mask)
        near = candidates(window, brightness, window.of(mask), window.of(some), adding=adding)
        part = partial(_part, window, near)
        if draft is None:
            opinion = np.tanh(3 * (window.blurred(part(mask) == adding, ROUNDING_MM) - 0.5))
        else:
            opinion = np.tanh(part(draft) / ABCNET_SURE_LOGIT) * (1 if adding else -1)
        logits = _logits(model.click_head, window, near, SECOND_SAY[adding] * opinion)
        least = np.where(part(some).any(axis=(1, 2), keepdims=True), *LEAST_LOGITS[adding])
        part(changed)[:] = _connected(near.where & (logits > least) & ~part(frozen), part(some))
        if draft is not None and _comes_to_the_end_of_reach(changed, marked, scan.grid):
            changed |= _rest_of_lump(
                (mask != adding) & ((draft > 0) == adding) & ~frozen, changed, some, window
            )
        mended[changed] = adding
    return mended


def _part(window: ScanWindow, near: Candidates, array: np.ndarray) -> np.ndarray:
    return window.of(array)[near.region]


@torch.inference_mode()
def _logits(head: ClickHead, window: ScanWindow, near: Candidates, opinion: np.ndarray) -> np.ndarray:
    """Over the candidates' region: the head's logits plus a second `opinion`, smoothed."""
    logits = np.zeros(near.where.shape, np.float32)
    logits[near.where] = head(near.features.to(device())).cpu().numpy().clip(-6, 6) + opinion[near.where]
    return window.blurred(logits, SMOOTHING_MM) / window.blurred(near.where, SMOOTHING_MM).clip(1e-3)


def _connected(wanted: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """The marks, and the wanted voxels that are connected to them."""
    parts, _ = ndimage.label(wanted | marks, ndimage.generate_binary_structure(3, 2))
    return np.isin(parts, np.unique(parts[marks]))


def _comes_to_the_end_of_reach(changed: np.ndarray, marked: Box, grid: Grid) -> bool:
    box = Box.around(changed) or marked
    return bool(
        (np.maximum(marked.lower - box.lower, box.upper - marked.upper) * grid.spacing).max() > REACH_MM / 2
    )


def _rest_of_lump(
    disputed: np.ndarray, changed: np.ndarray, marks: np.ndarray, window: ScanWindow
) -> np.ndarray:
    """The whole of each marked lump that ABCNet disputes too, where the head has taken what it could see."""
    whole = ScanWindow(Box.whole(marks.shape), window.grid)
    numbers = np.zeros(marks.shape, np.int32)
    whole.of(numbers)[:] = lumps(whole.of(disputed), whole.spacing)
    close = ndimage.distance_transform_edt(~window.of(marks), window.spacing) < 0.6 * REACH_MM
    seen, taken = window.of(numbers)[close], window.of(changed)[close]
    marked = np.setdiff1d(numbers[marks], 0)
    return np.isin(numbers, [number for number in marked if taken[seen == number].mean() > WHOLE_LUMP_SHARE])


def _outline_at(segmenter: Segmenter, scan: Volume, organ: Organ, inside: np.ndarray) -> np.ndarray:
    if (marked := Box.around(inside)) is None:
        return inside
    outline = segmenter.delineate(scan, {organ: marked.enlarged(REACH_MM / scan.grid.spacing)}).get(organ)
    return outline.mask(inside.shape) if outline else inside
