"""Correcting a structure on one slice, by clicks, a lasso or a box, and spreading that to the others."""

from __future__ import annotations

from functools import partial

from PleuraLib import corrections
from PleuraLib.grid import Plane
from PleuraLib.phase import Phase
from PleuraLib.pointer import plane_in
from PleuraLib.structures import spoken
from PleuraLib.ui import views
from PleuraLib.ui.controls import Controls
from PleuraLib.ui.editor import Editor
from PleuraLib.ui.panel import Panel
from PleuraLib.ui.widgets import row
from PleuraLib.workbench import Workbench


class SliceControls(Controls):
    def __init__(self, panel: Panel, bench: Workbench, editor: Editor) -> None:
        super().__init__(panel, bench, editor)
        toggle = partial(self._keys.button, checkable=True)
        self.click_buttons = {
            side: toggle(text, key, tip, partial(self._pick, side, lasso=False))
            for side, text, key, tip in (
                ("inside", "Click +", "C", "Click where the organ is missing"),
                ("outside", "Click -", "Shift+C", "Click where it is too much"),
            )
        }
        self.lasso_buttons = {
            side: toggle(text, key, tip, partial(self._pick, side, lasso=True))
            for side, text, key, tip in (
                ("inside", "Lasso +", "E", "Drag a loop around what is missing"),
                ("outside", "Lasso -", "Shift+E", "Drag a loop around what is too much"),
            )
        }
        self.only_button = toggle(
            "This slice only", "Shift+O", "Clicks and the lasso change no other slice", self._this_slice_only
        )
        self.boxes_button = toggle("Boxes", "O", "Show DL-R's boxes; drag one to redo its organ", self._boxes)
        self.tools = row(
            *self.click_buttons.values(), *self.lasso_buttons.values(), self.only_button, self.boxes_button
        )
        self.spread_button = self._keys.button(
            "Spread", "S", "Let the selected organ's other slices follow the right ones", self._ask_to_spread
        )
        self.right_button = toggle(
            "Slice is right", "Shift+S", "Spread learns from this slice, and keeps it", self._mark_right
        )

    def refresh(self) -> None:
        pointing, phase, name = self.subject.pointing, self.cycle.current, self._editor.organ
        for buttons, lasso in ((self.click_buttons, False), (self.lasso_buttons, True)):
            for side, widget in buttons.items():
                widget.checked = (pointing.clicks.side, pointing.uses_lasso) == (side, lasso)
        self.only_button.checked, self.boxes_button.checked = pointing.this_slice_only, pointing.shows_boxes
        self.spread_button.text = f"Spread ({len(phase.right.planes(name))})"
        plane = self._plane_in_hand()
        self.right_button.enabled = plane is not None and name in self.cycle.structures.names
        self.right_button.checked = plane is not None and phase.right.has(name, plane)

    def _plane_in_hand(self) -> Plane | None:
        """In the view that the mouse was over last, or else in one that shows the scan's own slices."""
        grid, last = self.cycle.current.grid, self.subject.pointing.view
        shown = [logic.GetSliceNode() for logic in views.on_screen().values()]
        if last in shown:
            return plane_in(last, grid)
        planes = filter(None, (plane_in(view, grid) for view in shown))
        return min(planes, key=lambda plane: plane.axis != grid.slice_axis, default=None)

    def _pick(self, side: str, *, lasso: bool) -> None:
        pointing = self.subject.pointing
        self._editor.put_tool_down()
        self.cycle.sequences.play(False)
        is_picked = (pointing.clicks.side, pointing.uses_lasso) == (side, lasso)
        pointing.pick(None if is_picked else side, lasso=lasso)

    def _this_slice_only(self) -> None:
        self.subject.pointing.this_slice_only = not self.subject.pointing.this_slice_only

    def _boxes(self) -> None:
        self.put_tools_down()
        self.subject.pointing.shows_boxes = not self.subject.pointing.shows_boxes

    def _mark_right(self) -> None:
        self.cycle.sequences.play(False)
        if plane := self._plane_in_hand():
            self._tasks.say(self.cycle.mark_right(self._editor.organ, plane))

    def _ask_to_spread(self) -> None:
        """It waits for a click that is still under way."""
        self.cycle.sequences.play(False)
        name = self._editor.organ
        self.subject.pointing.enqueue(
            f"Spreading the {spoken(name)}", partial(self._spread, self.cycle.current, name)
        )

    async def _spread(self, phase: Phase, name: str) -> str:
        shown = self._plane_in_hand()
        told, next_slice = await corrections.spread(self.cycle, phase, name)
        if next_slice is None:
            return f"{told} No other slice is left to do."
        # The view is not taken from someone who has moved on, and may be in the middle of a stroke.
        if (phase, name, shown) != (
            self.cycle.current,
            self._editor.organ,
            self._plane_in_hand(),
        ) or views.is_mouse_pressed():
            return told
        views.jump_to(next_slice)
        return f"{told} This slice is most worth doing next."
