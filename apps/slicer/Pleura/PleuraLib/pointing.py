"""Turns the annotator's clicks, loops and dragged boxes into requests, in the order they were made."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from PleuraLib import corrections, proposals
from PleuraLib.cycle import Cycle
from PleuraLib.grid import Plane, Point
from PleuraLib.markups import Boxes, Clicks, Lasso
from PleuraLib.phase import Phase
from PleuraLib.pointer import plane_in
from PleuraLib.structures import ORGANS, spoken
from PleuraLib.tasks import Action, Tasks

# Not every Slicer 5 announces that a box's handle was let go, so a drag ends when the box comes to rest.
_REST_SECONDS = 0.6


@dataclass
class _SelectedBox:
    phase: Phase
    organ: str
    corners: list[list[float]]
    moved_at: float | None = None


class Pointing:
    """`view` is the slice node that the mouse was over last."""

    def __init__(self, cycle: Cycle, tasks: Tasks) -> None:
        self._cycle, self._tasks = cycle, tasks
        self.clicks, self.boxes = Clicks(cycle.sequences.nodes), Boxes(cycle.sequences.nodes)
        self.lasso = Lasso(cycle.sequences.nodes)
        self.shows_boxes = self.uses_lasso = self.this_slice_only = False
        self.view: Any = None
        self._loop_place: tuple[Phase, Plane | None, str | None] | None = None
        self._box: _SelectedBox | None = None
        self._waiting: deque[tuple[str, Action]] = deque()

    @property
    def is_idle(self) -> bool:
        return not self._waiting and not (self._box and self._box.moved_at)

    def enqueue(self, title: str, action: Action) -> None:
        """It starts after the corrections that were asked for before it."""
        self._waiting.append((title, action))

    def pick(self, side: str | None, *, lasso: bool = False) -> None:
        """Let the mouse add to the organ (`inside`) or take from it (`outside`). None ends that."""
        self.uses_lasso = lasso
        self.lasso.clear()
        self.clicks.place(side)

    def tick(self, organ: str, *, is_pressed: bool) -> None:
        """`organ` is the selected segment, and `is_pressed` whether the mouse's left button is held."""
        phase = self._cycle.current
        self.view = self._cycle.pointer.view or self.view
        if self.uses_lasso:
            self._follow_lasso(phase, organ, is_pressed)
        else:
            self._follow_clicks(phase, organ)
        self._follow_boxes(phase, organ)
        if self._tasks.is_busy:
            return
        if self._waiting:
            self._tasks.start(*self._waiting.popleft())
        elif self.shows_boxes and phase.boxes is None and not self._cycle.sequences.is_playing:
            self._tasks.start("Finding DL-R's boxes", partial(self._fetch_boxes, phase))

    def _follow_clicks(self, phase: Phase, organ: str) -> None:
        inside, outside = self.clicks.take("inside"), self.clicks.take("outside")
        if inside or outside:
            axis = self._axis_of(phase, inside + outside)
            correct = partial(corrections.click, self._cycle, phase, organ, axis, inside, outside)
            self.enqueue(
                f"Correcting the {spoken(organ)}", partial(correct, this_slice_only=self.this_slice_only)
            )

    def _follow_lasso(self, phase: Phase, organ: str, is_pressed: bool) -> None:
        """Slicer places a point when the button is released. Until then the mouse itself is followed."""
        side, pointer = self.clicks.side, self._cycle.pointer
        place = (phase, plane_in(self.view, phase.grid), side)
        if place != self._loop_place:
            self._loop_place = place
            self.lasso.clear()
        released = self.clicks.take("inside") + self.clicks.take("outside")
        if side is None:
            return
        for point in released:
            if loop := self.lasso.release_at(point, side):
                correct = partial(
                    corrections.lasso, self._cycle, phase, organ, self._axis_of(phase, loop), loop
                )
                options = {"add": side == "inside", "this_slice_only": self.this_slice_only}
                self.enqueue(f"Correcting the {spoken(organ)}", partial(correct, **options))
        if not is_pressed:
            self.lasso.drop_drag()
        elif pointer.view and (position := pointer.position):
            self.lasso.drag_to(position, side)

    def _axis_of(self, phase: Phase, points: Sequence[Point]) -> int:
        """That of the view in which the points were placed; the scan's own for the 3D view."""
        plane = plane_in(self.view, phase.grid)
        is_on_it = plane and phase.grid.plane_through(points[0], plane.axis) == plane
        return plane.axis if plane and is_on_it else phase.grid.slice_axis

    def _follow_boxes(self, phase: Phase, organ: str) -> None:
        wanted = self.shows_boxes and phase.boxes is not None and organ in ORGANS
        if box := self._box:
            stays = wanted and (box.phase, box.organ) == (phase, organ)
            if (corners := self.boxes.corners(box.organ)) != box.corners:
                box.corners, box.moved_at = corners, time.monotonic()
            if box.moved_at and (not stays or time.monotonic() - box.moved_at > _REST_SECONDS):
                self._redo(box)
            if not stays:
                self._box = None
                self.boxes.hide()
        if wanted and self._box is None:
            self.boxes.show(phase.boxes or {}, phase.grid, organ)
            self._box = _SelectedBox(phase, organ, self.boxes.corners(organ))

    def _redo(self, box: _SelectedBox) -> None:
        box.moved_at = None
        box.phase.boxes = {**(box.phase.boxes or {}), box.organ: [box.corners[0], box.corners[-1]]}
        redo = partial(corrections.redo, self._cycle, box.phase, box.organ, box.corners)
        self.enqueue(f"Redoing the {spoken(box.organ)}", redo)

    async def _fetch_boxes(self, phase: Phase) -> str:
        try:
            await proposals.fetch_boxes(self._cycle, phase)
        finally:
            # After a failure or a cancel, do not ask again at every tick.
            self.shows_boxes &= phase.boxes is not None
        return "Drag the selected organ's box to redo it."
