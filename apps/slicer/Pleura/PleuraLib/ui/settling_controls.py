"""Settling two readings on one label. These buttons take the place of those for approving."""

from __future__ import annotations

from functools import partial

import slicer

from PleuraLib import approval
from PleuraLib.comparison import Comparison
from PleuraLib.phase import Phase
from PleuraLib.problem import Problem
from PleuraLib.structures import in_words, spoken
from PleuraLib.ui import views
from PleuraLib.ui.controls import Controls
from PleuraLib.ui.editor import Editor
from PleuraLib.ui.panel import Panel
from PleuraLib.ui.widgets import button, column, label, row
from PleuraLib.workbench import Workbench


class SettlingControls(Controls):
    def __init__(self, panel: Panel, bench: Workbench, editor: Editor) -> None:
        super().__init__(panel, bench, editor)
        self.scores = label(lines=2)
        self.next_button = button(
            "Next difference", "Go to where the readers differ most", self._starting("Looking", self._jump)
        )
        self.take_buttons = {
            which: button(
                f"Take {which}",
                f"Use the {which} reading of the selected structure",
                self._starting("Taking it", partial(self._take, which)),
            )
            for which in ("first", "second")
        }
        self.settle_button = button("Settle phase", "Store this phase as the reviewed label", self._confirm)
        self.widget = column(
            row(self.next_button, *self.take_buttons.values(), self.settle_button), self.scores
        )

    @property
    def comparison(self) -> Comparison:
        assert self.cycle.comparison
        return self.cycle.comparison

    def refresh(self) -> None:
        self.widget.visible = self.cycle.comparison is not None
        if self.cycle.comparison:
            self.widget.enabled = self.is_free
            self.scores.text = self.comparison.describe(self.cycle.current, self._editor.organ)

    async def _jump(self) -> str:
        found = self.comparison.next_disagreement()
        self.cycle.sequences.go_to([phase.id for phase in self.cycle.phases].index(found.phase_id))
        self._editor.select(found.structure)
        if found.point:
            views.jump_to(found.point)
        return f"The readers differ in the {spoken(found.structure)}."

    async def _take(self, which: str) -> str:
        self.cycle.sync()
        phase, name = self.cycle.current, self._editor.organ
        readings = self.comparison.readings_of(phase)
        reading, what = readings.before if which == "first" else readings.after, f"the {which} reading"
        if name not in reading.known:
            raise Problem(f"The {spoken(name)} is untraced in {what}.")
        return self.cycle.edit(phase, phase.drawing.taking([name], reading), f"taking {what}")

    def _confirm(self) -> None:
        """Start settling, after a question if that replaces a reviewer's corrections."""
        cycle = self.cycle
        cycle.sequences.play(False)
        cycle.sync()
        phase = cycle.current
        replaced = self.comparison.replaced_corrections(phase)
        is_wanted = not replaced or slicer.util.confirmYesNoDisplay(
            f"A reviewer has already corrected {in_words(replaced)} in phase {phase.index}. "
            "Replace that correction with what is on screen?"
        )
        if is_wanted and self._bench.cycle is cycle:
            self._panel.start("Submitting", partial(self._settle, phase), cancellable=False)

    async def _settle(self, phase: Phase) -> str:
        outcome = await approval.settle(self.cycle, self.comparison, phase)
        await self._bench.refresh_quietly()
        return outcome
