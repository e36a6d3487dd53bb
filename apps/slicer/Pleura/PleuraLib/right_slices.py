"""The slices on which a structure is right: the annotator has corrected them, or marked them so."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from PleuraLib.changes import Change
from PleuraLib.drawing import Drawing
from PleuraLib.grid import Plane
from PleuraLib.masks import slice_box
from PleuraLib.structures import UNREADABLE


@dataclass(frozen=True)
class RightSlices:
    """`marks` holds a structure's name and a plane for each; the latest comes last."""

    marks: tuple[tuple[str, Plane], ...] = ()

    def planes(self, name: str, axis: int | None = None) -> list[Plane]:
        """Along one axis: by default the one on which the annotator worked last."""
        planes = [plane for key, plane in self.marks if key == name]
        return [plane for plane in planes if plane.axis == (planes[-1].axis if axis is None else axis)]

    def has(self, name: str, plane: Plane) -> bool:
        return (name, plane) in self.marks

    def marking(self, name: str, plane: Plane, *, right: bool = True) -> RightSlices:
        others = tuple(mark for mark in self.marks if mark != (name, plane))
        return RightSlices((*others, (name, plane)) if right else others)

    def after_stroke(self, change: Change, pointed_at: Plane | None, *, by_hand: bool) -> RightSlices:
        """`pointed_at` is the slice under the mouse.

        The stroke corrected that slice if it changed it. Otherwise it corrected the one slice that holds the
        whole change, provided that it was made `by_hand` and not by a filter.
        """
        right = self.after(change, by_hand=True)
        for name in change.drawn:
            slices = change.differences[name].slices
            flat = [
                Plane(axis, min(along)) for axis, along in enumerate(slices) if by_hand and len(along) == 1
            ]
            flat.sort(key=lambda plane: plane.axis != change.grid.slice_axis)
            if pointed_at and pointed_at.position in slices[pointed_at.axis]:
                flat = [pointed_at]
            if flat and name != UNREADABLE and change.after.count(name):
                right = right.marking(name, flat[0])
        return right

    def after(self, change: Change, *, by_hand: bool) -> RightSlices:
        """A slice is no longer right if the model has changed it, or its structure has been emptied."""

        def stays(name: str, plane: Plane) -> bool:
            difference = change.differences.get(name)
            if difference and not change.after.count(name):
                return False
            return by_hand or not difference or plane.position not in difference.slices[plane.axis]

        return RightSlices(tuple(mark for mark in self.marks if stays(*mark)))

    def apart_from(self, planes: Iterable[Plane]) -> RightSlices:
        planes = set(planes)
        return RightSlices(tuple(mark for mark in self.marks if mark[1] not in planes))

    def restored_in(self, after: Drawing, before: Drawing) -> Drawing:
        """`after`, with each structure as `before` has it on its right slices."""
        changed = {name for name, _ in self.marks if after.differs_in(before, name)}
        masks = {name: after.mask(name) for name in changed}
        for name, plane in self.marks:
            if name in changed:
                box = slice_box(before.voxels.shape, *plane)
                masks[name][box] = before.mask(name, box)
        return after.with_masks(masks)
