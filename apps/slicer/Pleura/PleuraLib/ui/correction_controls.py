"""Asking the model, correcting what it proposed, and undoing either."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from PleuraLib import carrying, proposals
from PleuraLib.organs import INNER_ORGANS, UNREADABLE, spoken
from PleuraLib.ui import views
from PleuraLib.ui.controls import Controls
from PleuraLib.ui.editor import Editor
from PleuraLib.ui.panel import Panel
from PleuraLib.ui.widgets import button, row
from PleuraLib.workbench import Workbench


class CorrectionControls(Controls):
    def __init__(self, panel: Panel, bench: Workbench, editor: Editor) -> None:
        super().__init__(panel, bench, editor)
        self._add_model_buttons()
        self._add_tool_buttons()

    def refresh(self) -> None:
        cycle, pointing, organ = self.cycle, self.subject.pointing, self._editor.organ
        self.model.enabled = self.is_free
        for widget, steps, verb, key in (
            (self.undo_button, cycle.history.done, "Undo", "Z"),
            (self.redo_button, cycle.history.undone, "Redo", "Y"),
        ):
            widget.toolTip = f"{verb} {steps[-1].title} ({key})" if steps else f"{verb} ({key})"
        for side, widget in self.click_buttons.items():
            widget.checked = pointing.clicks.side == side
        self.boxes_button.checked = pointing.shows_boxes
        self.absent_button.enabled = organ in INNER_ORGANS
        self.absent_button.checked = organ in cycle.current.drawing.absent

    def _add_model_buttons(self) -> None:
        keyed, report = self._keys.button, self._tasks.report
        segment = self._starting("Segmenting", lambda: proposals.segment(self.cycle, report))
        propagate = self._starting("Propagating", lambda: proposals.propagate(self.cycle, report))
        organ = self._starting(
            "Carrying", lambda: carrying.carry_organ(self.cycle, self._editor.organ, report)
        )
        correction = self._starting("Carrying", lambda: carrying.carry_correction(self.cycle, report))
        doubt = self._starting("Looking for the most doubtful place", self._jump_to_doubt)
        self.segment_button = keyed("Segment", "M", "Let the model propose this phase", segment)
        self.propagate_button = keyed("Propagate", "P", "Carry this phase to the unedited ones", propagate)
        self.carry_organ_button = keyed(
            "Carry organ", "K", "Replace the selected organ in all other phases, edited ones too", organ
        )
        self.carry_correction_button = keyed(
            "Carry correction", "Shift+K", "Repeat your last correction in all other phases", correction
        )
        self.doubt_button = keyed("Next doubt", "D", "Go to the most doubtful organ and slice", doubt)
        self.model = row(
            self.segment_button,
            self.propagate_button,
            self.carry_organ_button,
            self.carry_correction_button,
            self.doubt_button,
        )

    def _add_tool_buttons(self) -> None:
        keyed, toggle = self._keys.button, partial(self._keys.button, checkable=True)
        self.click_buttons = {
            "inside": toggle(
                "Click +", "C", "Click where the organ is missing", partial(self._click, "inside")
            ),
            "outside": toggle(
                "Click -", "Shift+C", "Click where it is too much", partial(self._click, "outside")
            ),
        }
        self.boxes_button = toggle("Boxes", "O", "Show DL-R's boxes; drag one to redo its organ", self._boxes)
        self.absent_button = button("Absent", "The child lacks this organ", self._absent, checkable=True)
        self.unreadable_button = button("Unreadable", "Paint a region that cannot be read", self._unreadable)
        self.undo_button = keyed("Undo", "Z Ctrl+Z U", "", self._undo)
        self.redo_button = keyed(
            "Redo", "Y Ctrl+Y Ctrl+Shift+Z", "", lambda: self._go_through(self.cycle.redo)
        )
        self.tools = row(
            *self.click_buttons.values(),
            self.boxes_button,
            self.absent_button,
            self.unreadable_button,
            self.undo_button,
            self.redo_button,
        )

    def _undo(self) -> None:
        self.cycle.sync()
        done = self.cycle.history.done
        if done and done[-1].is_running:
            self._tasks.cancel()
        self._go_through(self.cycle.undo)

    def _go_through(self, undo_or_redo: Callable[[], str]) -> None:
        self.cycle.sequences.play(False)
        self._tasks.say(undo_or_redo())

    def _click(self, side: str) -> None:
        clicks = self.subject.pointing.clicks
        self._editor.put_tool_down()
        self.cycle.sequences.play(False)
        clicks.place(None if clicks.side == side else side)

    def _boxes(self) -> None:
        self.put_tools_down()
        self.subject.pointing.shows_boxes = not self.subject.pointing.shows_boxes

    def _absent(self) -> None:
        organ = self._editor.organ
        self._tasks.say(self.cycle.mark_absent(organ, organ not in self.cycle.current.drawing.absent))

    def _unreadable(self) -> None:
        self._editor.select(UNREADABLE)
        self._editor.widget.setActiveEffectByName("Paint")

    async def _jump_to_doubt(self) -> str:
        phase, organ, point = await proposals.most_doubtful(self.cycle)
        self.cycle.sequences.go_to(phase.index)
        self._editor.select(organ)
        views.jump_to(point)
        confidence = phase.work.confidence.get(organ)
        return f"Check the {spoken(organ)}" + (
            "." if confidence is None else f" (confidence {confidence:.2f})."
        )
