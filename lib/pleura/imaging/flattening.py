"""Overlapping structures in one flat map, as the stock plugin shows and submits them, and the way back.

When Slicer flattens segments, a voxel goes to the last one in the list that holds it. What the map shows
is taken as it is. Only what it can have hidden is put back, from the label that the person was given.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, reduce

import numpy as np

from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import INNER_ORGANS, Organ
from pleura.imaging.structures import OwnStructure, Structure

# Ours, in voxels: a sheet is one or two thick, and a little more along an axis that crosses it at a slant.
_WIDEST_GAP = 3
# Ours: a lesion has most of its surface against its organ, and the heart a third against either lung.
_LEAST_ENCLOSED = 0.7
_HIDDEN = 255


def listing_order(structures: Iterable[Structure]) -> list[Structure]:
    """For a list of segments: sheets last, so that none is ever hidden and they hide little themselves."""
    return sorted(structures, key=lambda structure: structure.is_sheet)


def flattened(label: Label, structures: Sequence[Structure]) -> np.ndarray:
    """A map in which value k is the k-th structure, and the unreadable region follows the last one.

    Own structures lie over the organs, smaller ones over larger ones, so that each shows as far as it can.
    """
    values = np.zeros(len(Organ) + 1, np.uint8)
    for value, structure in enumerate(structures, 1):
        if isinstance(structure, Organ):
            values[structure] = value
    is_our_order = np.array_equal(values, range(len(values)))
    flat = label.flat.array.astype(np.uint8) if is_our_order else values[label.flat.array]
    for own in _lowest_first(label):
        if own in structures:
            np.copyto(flat, np.uint8(structures.index(own) + 1), where=label.own[own])
    if label.unreadable is not None:
        flat[label.unreadable] = len(structures) + 1
    return flat


def unflattened(
    visible: Label,
    order: Sequence[Structure],
    is_layered: bool = False,
    *,
    earlier: Label | None = None,
    predict: Callable[[], Label | None] = lambda: None,
) -> Label:
    """The label that a flat map was made from, as far as that can be known.

    `visible` is what the map shows, with no holes filled, and `order` lists its segments. `earlier` is the
    label that was edited. An organ that is not in it is continued beneath a structure that it encloses, or
    that `predict`, a model's label, puts inside it.

    With its setting for overlap the plugin submits layers, which hide nothing. It is still given a flat map,
    so a label that `is_layered` gets back only what was hidden on the way there.
    """
    earlier = earlier or Label.from_masks({}, visible.grid)
    boxes: dict[OwnStructure, Box] = {}
    for structure, mask in (*visible.own.items(), *earlier.own.items()):
        if box := Box.around(mask):
            boxes[structure] = box.union(boxes.get(structure, box))
    if not boxes:
        return visible
    flat_map = _FlatMap(visible, order, earlier, boxes)
    own = {
        one: flat_map.own_mask(one, is_layered) for one in boxes if one in order and one not in visible.marked
    }
    return replace(
        visible,
        flat=visible.flat.with_array(flat_map.organs(predict)),
        own={structure: mask for structure, mask in own.items() if mask.any()},
    )


class _FlatMap:
    """The part of a submitted map, and of the earlier label, in which there are own structures."""

    def __init__(
        self, visible: Label, order: Sequence[Structure], earlier: Label, boxes: Mapping[OwnStructure, Box]
    ) -> None:
        """`boxes` hold each own structure as it is and as it was."""
        self._boxes, region = boxes, reduce(Box.union, boxes.values()).enlarged(_WIDEST_GAP).slices
        self._visible, self._order, self._earlier, self._region = visible, order, earlier, region
        self._flat, self._before = visible.flat.array[region], earlier.flat.array[region]
        # Each voxel's place in the list of segments, from 1.
        self._places = flattened(_cropped(visible, region), order)
        self._shown = flattened(_cropped(earlier, region), order)
        self._covered = np.zeros(self._flat.shape, bool)
        for mask in visible.own.values():
            self._covered |= mask[region]
        # Erasing an own structure leaves nothing on screen where there were organs beneath it.
        for structure, mask in earlier.own.items():
            if structure in order:
                self._covered |= mask[region] & (self._shown <= len(order))
        self._covered &= (self._flat == 0) & (self._places <= len(order))

    def own_mask(self, structure: OwnStructure, is_layered: bool) -> np.ndarray:
        """On the whole grid."""
        mask, place = self._visible.mask(structure), self._order.index(structure) + 1
        region = self._boxes[structure].enlarged(1).slices
        inner = tuple(
            slice(part.start - outer.start, part.stop - outer.start)
            for part, outer in zip(region, self._region, strict=True)
        )
        seen, before = mask[region], self._earlier.mask(structure)[region]
        was_shown = before & (self._shown[inner] == place)
        hidden = before & ~was_shown & ~seen
        if not is_layered:
            hidden |= self._places[inner] > place
        if not hidden.any() or (not seen.any() and (was_shown & ~hidden).any()):
            return mask
        mask = mask.copy()
        mask[region] |= before & hidden
        _bridge_gaps(mask[region].view(np.uint8), before.view(np.uint8), hidden, hidden)
        return mask

    def organs(self, predict: Callable[[], Label | None]) -> np.ndarray:
        """The whole flat map."""
        kept = [organ for organ in self._earlier.traced_organs if self._goes_on(organ)]
        lookup = np.zeros(len(Organ) + 1, np.uint8)
        if Organ.SKIN in kept:
            lookup[1:] = Organ.SKIN
        lookup[kept] = kept
        whole = self._visible.flat.array.copy()
        flat = whole[self._region]
        flat[self._covered] = lookup[self._before[self._covered]]
        is_unreadable = self._places > len(self._order)
        _bridge_gaps(flat, self._before, self._covered, self._covered | is_unreadable)
        if new := [
            organ for organ in self._visible.traced_organs if organ in INNER_ORGANS and organ not in kept
        ]:
            self._continue_beneath_solids(flat, new, cache(predict))
        return whole

    def _goes_on(self, organ: Organ) -> bool:
        """Whether an earlier organ is still there: in sight, or wholly covered, as a lung by its lobes."""
        if organ not in self._order or organ in self._visible.marked:
            return False
        if organ in self._visible.traced_organs:
            return True
        covered = np.count_nonzero((self._before == organ.value) & self._covered)
        return covered == np.count_nonzero(self._earlier.flat.array == organ.value)

    def _continue_beneath_solids(
        self, flat: np.ndarray, new: Sequence[Organ], predict: Callable[[], Label | None]
    ) -> None:
        from scipy import ndimage

        for structure, mask in self._visible.own.items():
            if structure.is_sheet:
                continue
            pieces = ndimage.label(mask[self._region])[0]
            for number, slices in enumerate(ndimage.find_objects(pieces), 1):
                around = tuple(slice(max(part.start - 1, 0), part.stop + 1) for part in slices)
                piece = pieces[around] == number
                rim = self._flat[around][ndimage.binary_dilation(piece) & ~self._covered[around]]
                touching = np.bincount(rim, minlength=len(Organ) + 1)
                host = next((o for o in new if touching[o] > _LEAST_ENCLOSED * len(rim)), None)
                if host is None and touching[new].any() and (predicted := predict()):
                    beneath = predicted.flat.array[self._region][around][piece]
                    host = next((o for o in new if touching[o] and (beneath == o.value).mean() > 0.5), None)
                if host:
                    flat[around][piece & (flat[around] <= Organ.SKIN.value)] = host


def _bridge_gaps(values: np.ndarray, before: np.ndarray, covered: np.ndarray, hidden: np.ndarray) -> None:
    """Where an outline was moved across a thin cover, the `covered` voxels follow those on both sides.

    `values` are changed in place. Those that are not `hidden` were seen, and may differ from `before`.
    """
    changed = (values != before) & ~hidden
    if (box := Box.around(changed)) is None:
        return
    region = box.enlarged(_WIDEST_GAP + 1).slices
    seen = np.pad(
        np.where(hidden[region], np.uint8(_HIDDEN), values[region]), _WIDEST_GAP, constant_values=_HIDDEN
    )
    shape, seen, changed = seen.shape, seen.ravel(), np.pad(changed[region], _WIDEST_GAP).ravel()
    voxels = np.flatnonzero(np.pad(covered[region], _WIDEST_GAP))
    bridged = np.full(len(voxels), -1)
    for step in (shape[1] * shape[2], shape[2], 1):
        first, last = voxels - step, voxels + step
        for _ in range(_WIDEST_GAP - 1):
            first -= step * (seen[first] == _HIDDEN)
            last += step * (seen[last] == _HIDDEN)
        agree = (seen[first] == seen[last]) & (seen[first] != _HIDDEN) & (changed[first] | changed[last])
        agree &= last - first <= (_WIDEST_GAP + 1) * step
        # A structure on both sides outweighs the skin, or nothing, along another axis.
        bridged[agree] = np.maximum(bridged[agree], seen[first[agree]])
    found = bridged >= 0
    indices = np.unravel_index(voxels[found], shape)
    values[region][tuple(axis - _WIDEST_GAP for axis in indices)] = bridged[found]


def _cropped(label: Label, region: tuple[slice, ...]) -> Label:
    """Only its arrays are of use: the affine is not moved."""
    return Label(
        label.flat.with_array(label.flat.array[region]),
        unreadable=None if label.unreadable is None else label.unreadable[region],
        own={structure: mask[region] for structure, mask in label.own.items()},
    )


def _lowest_first(label: Label) -> list[OwnStructure]:
    return sorted(label.own, key=lambda own: (own.is_sheet, -np.count_nonzero(label.own[own]), own.key))
