"""Approving phases, settling a conflict, and finishing an independent reading."""

from __future__ import annotations

from functools import partial

import qt
import slicer

from PleuraLib import approval
from PleuraLib.cycle import listed
from PleuraLib.phase import Phase
from PleuraLib.ui.controls import Controls
from PleuraLib.ui.editor import Editor
from PleuraLib.ui.panel import Panel
from PleuraLib.ui.widgets import button, row
from PleuraLib.workbench import Workbench


class ApprovalControls(Controls):
    def __init__(self, panel: Panel, bench: Workbench, editor: Editor) -> None:
        super().__init__(panel, bench, editor)
        keyed = self._keys.button
        keep = self._starting("Submitting", self._keep_mine, cancellable=False)
        revert = self._starting("Reverting", lambda: approval.revert(self.cycle, self.cycle.current))
        self.approve_button = keyed(
            "Approve phase", "Ctrl+Return", "Submit this phase", lambda: self._approve([self.cycle.current])
        )
        self.approve_all_button = keyed(
            "Approve all", "Ctrl+Shift+Return", "Submit every phase", lambda: self._approve(self.cycle.phases)
        )
        self.approve_next_button = keyed(
            "Approve all, next",
            "Ctrl+Alt+Return",
            "Submit every phase, and open the next subject",
            lambda: self._approve(self.cycle.phases, go_on=True),
        )
        self.keep_button = button(
            "Keep mine", "Submit over the other label, which stays in the history", keep
        )
        self.revert_button = button("Revert", "Go back to the server's label of this phase", revert)
        self.review = qt.QCheckBox("Approve as reviewed")
        self.finish_button = button(
            "Finish independent reading",
            "Hand your reading to the reviewers. Press it again to take that back",
            self._starting("Telling the server", self._finish, cancellable=False),
            checkable=True,
        )
        self.options = row(self.review, self.finish_button)
        self.buttons = row(
            self.approve_button,
            self.approve_all_button,
            self.approve_next_button,
            self.keep_button,
            self.revert_button,
        )

    def refresh(self) -> None:
        cycle = self.cycle
        self.buttons.enabled = self.options.enabled = self.is_free
        self.keep_button.visible = bool(cycle.current.conflict) and not cycle.comparison
        for widget in (self.approve_button, self.approve_all_button, self.approve_next_button):
            widget.visible = widget.enabled = not cycle.comparison
        self.buttons.visible = not cycle.comparison or bool(cycle.current.conflict)
        self.review.visible = self._may_review
        self.finish_button.visible = cycle.reading is not None
        self.finish_button.checked = cycle.reading is not None and cycle.reading["state"] != "open"
        self.options.visible = self._may_review or cycle.reading is not None

    @property
    def _may_review(self) -> bool:
        return self.cycle.server.is_reviewer and not (self.cycle.reading or self.cycle.comparison)

    def _approve(self, phases: list[Phase], *, go_on: bool = False) -> None:
        """Asks first if the annotator's own work would be stored unseen, or a subject left unfinished."""
        cycle = self.cycle
        cycle.sequences.play(False)
        cycle.sync()
        doubts = []
        if unseen := [phase for phase in phases if phase.unseen and (go_on or phase.work.is_annotators)]:
            doubts.append(
                f"You have not seen enough slices of every organ in {listed(unseen)}. Those organs will be "
                "stored as unseen, and not trained on. The montage shows all slices at once."
            )
        if go_on and (empty := [phase for phase in phases if phase.drawing.is_blank]):
            doubts.append(f"Nothing is in {listed(empty)}.")
        is_wanted = not doubts or slicer.util.confirmYesNoDisplay(" ".join([*doubts, "Approve anyway?"]))
        if is_wanted and self._bench.cycle is cycle:
            self._panel.start("Submitting", partial(self._submit, phases, go_on), cancellable=False)

    async def _submit(self, phases: list[Phase], go_on: bool) -> str:
        cycle = self.cycle
        review = self._may_review and self.review.checked
        outcome = await approval.approve(cycle, phases, self._tasks.report, review=review)
        if go_on and not any(phase.work.is_annotators for phase in cycle.phases):
            return await self._bench.open_next(f"{cycle.subject}: {outcome}")
        await self._bench.refresh_quietly()
        return outcome

    async def _finish(self) -> str:
        assert self.cycle.reading
        outcome = await approval.finish_reading(self.cycle, finished=self.cycle.reading["state"] == "open")
        await self._bench.refresh_quietly()
        return outcome

    async def _keep_mine(self) -> str:
        outcome = await approval.keep_mine(self.cycle, self.cycle.current, self._tasks.report)
        await self._bench.refresh_quietly()
        return outcome
