"""Asking the model, marking what cannot be traced, and undoing."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from PleuraLib import carrying, proposals
from PleuraLib.drawing import Missing
from PleuraLib.structures import SKIN, UNREADABLE, spoken
from PleuraLib.ui import views
from PleuraLib.ui.controls import Controls
from PleuraLib.ui.editor import Editor
from PleuraLib.ui.panel import Panel
from PleuraLib.ui.widgets import button, row
from PleuraLib.workbench import Workbench

_MISSING_TIPS = {
    Missing.ABSENT: "The child lacks the selected organ",
    Missing.OUT_OF_VIEW: "The selected organ lies outside this scan",
}


class CorrectionControls(Controls):
    def __init__(self, panel: Panel, bench: Workbench, editor: Editor) -> None:
        super().__init__(panel, bench, editor)
        self._add_model_buttons()
        self._add_tool_buttons()

    def refresh(self) -> None:
        cycle, organ = self.cycle, self._editor.organ
        self.model.enabled = self.is_free
        for widget, steps, verb, key in (
            (self.undo_button, cycle.history.done, "Undo", "Z"),
            (self.redo_button, cycle.history.undone, "Redo", "Y"),
        ):
            widget.toolTip = f"{verb} {steps[-1].title} ({key})" if steps else f"{verb} ({key})"
        for why, widget in self.missing_buttons.items():
            widget.enabled = organ in cycle.structures.names and organ != SKIN
            widget.checked = cycle.current.drawing.missing.get(organ) is why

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
        keyed = self._keys.button
        self.missing_buttons = {
            why: button(spoken(why.value).capitalize(), tip, partial(self._mark_missing, why), checkable=True)
            for why, tip in _MISSING_TIPS.items()
        }
        self.unreadable_button = button("Unreadable", "Paint a region that cannot be read", self._unreadable)
        self.undo_button = keyed("Undo", "Z Ctrl+Z U", "", self._undo)
        self.redo_button = keyed(
            "Redo", "Y Ctrl+Y Ctrl+Shift+Z", "", lambda: self._go_through(self.cycle.redo)
        )
        self.marks = (*self.missing_buttons.values(), self.unreadable_button)

    def _undo(self) -> None:
        self.cycle.sync()
        done = self.cycle.history.done
        if done and done[-1].is_running:
            self._tasks.cancel()
        self._go_through(self.cycle.undo)

    def _go_through(self, undo_or_redo: Callable[[], str]) -> None:
        self.cycle.sequences.play(False)
        self._tasks.say(undo_or_redo())

    def _mark_missing(self, why: Missing) -> None:
        self.cycle.sequences.play(False)
        self._tasks.say(self.cycle.mark_missing(self._editor.organ, why))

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
