"""The worklist: searching it, and opening or skipping a subject."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import qt

from PleuraLib.ui import widgets
from PleuraLib.ui.panel import Panel
from PleuraLib.ui.widgets import button, label, on, row
from PleuraLib.workbench import Workbench
from PleuraLib.worklist import Row

_LIST_HEIGHT = 260
_PROBLEMS_SHOWN = 3


class WorklistControls:
    """`may_leave` asks about the open subject's unsent work."""

    def __init__(self, panel: Panel, bench: Workbench, may_leave: Callable[[], bool]) -> None:
        self._panel, self._bench, self._may_leave = panel, bench, may_leave
        self._listed: list[Row] = []
        self.search, self.reason = qt.QLineEdit(), qt.QLineEdit()
        self.search.placeholderText, self.search.clearButtonEnabled = "Search", True
        self.reason.placeholderText = "Reason for skipping"
        self.list = qt.QListWidget()
        self.list.minimumHeight = _LIST_HEIGHT
        self.problems = label()
        self.open_button = button("Open", "Load the selected subject", self._open)
        self.refresh_button = button("Refresh", "Fetch the list again", self._fetch)
        self.close_button = button("Close", "Put the open subject away", self._leave)
        self.skip_button = button(
            "Skip", "Move the selected subject to the end of everyone's list", self._skip
        )
        self.put_back_button = button("Put back", "Take back the skipping of this subject", self._put_back)
        on(self.list, "itemDoubleClicked(QListWidgetItem*)", lambda: self.open_button.click())
        on(self.search, "textChanged(QString)", self.refresh)
        on(self.search, "returnPressed()", lambda: self.open_button.click())
        on(self.reason, "returnPressed()", lambda: self.skip_button.click())
        self._buttons = widgets.column(
            row(self.open_button, self.refresh_button, self.close_button),
            row(self.reason, self.skip_button, self.put_back_button),
        )
        self.widget = widgets.column(self.search, self.list, self.problems, self._buttons)

    @property
    def selected(self) -> Row | None:
        return self._listed[self.list.currentRow] if self.list.currentRow >= 0 else None

    def select(self, subject: str | None) -> None:
        """The first row, if the subject is not listed."""
        subjects = [listed.subject for listed in self._listed]
        self.list.setCurrentRow(subjects.index(subject) if subject in subjects else 0)

    def refresh(self) -> None:
        bench = self._bench
        bench.search = self.search.text
        if (rows := bench.worklist) != self._listed:
            selected = self.selected
            self._listed = rows
            self.list.clear()
            self.list.addItems([listed.line for listed in rows])
            self.select(selected.subject if selected else None)
        further = len(bench.problems) - _PROBLEMS_SHOWN
        more = [f"The server's log lists {further} more."] * (further > 0)
        self.problems.text = "\n".join(bench.problems[:_PROBLEMS_SHOWN] + more)
        self.problems.visible = bool(bench.problems)
        self.widget.visible = bench.is_connected
        self._buttons.enabled = not self._panel.tasks.is_busy
        self.close_button.enabled = bench.cycle is not None
        self.put_back_button.enabled = self.selected is not None and self.selected.is_skipped

    def _open(self) -> None:
        if (selected := self.selected) and self._may_leave():
            self._panel.start(f"Opening {selected.subject}", partial(self._bench.open, selected.subject))

    def _fetch(self) -> None:
        self._panel.start("Fetching the worklist", self._bench.refresh)

    def _leave(self) -> None:
        if self._may_leave():
            self._panel.start("Closing", self._bench.leave, cancellable=False)

    def _skip(self) -> None:
        selected, cycle, reason = self.selected, self._bench.cycle, self.reason.text
        if selected is None:
            return

        async def skip() -> str:
            outcome = await self._bench.skip(selected.subject, reason)
            self.reason.text = ""
            return outcome

        if not (reason.strip() and cycle and cycle.subject == selected.subject) or self._may_leave():
            self._panel.start("Skipping", skip, cancellable=False)

    def _put_back(self) -> None:
        if selected := self.selected:
            self._panel.start("Putting it back", partial(self._bench.put_back, selected.subject))
