"""A reviewer's page for double reading: assigning subjects, and opening two readings to compare them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import qt
import slicer

from PleuraLib.assignments import line_of
from PleuraLib.ui import widgets
from PleuraLib.ui.panel import Panel
from PleuraLib.ui.widgets import Choice, button, on, row
from PleuraLib.workbench import Workbench

# What the list of subjects begins with, and whether that is a repeat by the same reader.
_SHARES = {"A random share of the others' subjects": False, "A random share of their own subjects": True}
_STARTS = {"From the model": "model", "From nothing": "nothing"}
_USUAL_PERCENT = 20


class AssignmentControls:
    """`may_leave` asks about the open subject's unsent work."""

    def __init__(self, panel: Panel, bench: Workbench, may_leave: Callable[[], bool]) -> None:
        self._panel, self._bench, self._may_leave = panel, bench, may_leave
        self._listed: list[Mapping[str, Any]] = []
        self.reader, self.subject, self.start = Choice(), Choice(), Choice()
        self.start.offer(list(_STARTS))
        self.percent = qt.QSpinBox()
        self.percent.minimum, self.percent.maximum = 1, 100
        self.percent.value, self.percent.suffix = _USUAL_PERCENT, "%"
        self.list = qt.QListWidget()
        self.assign_button = button("Assign", "Ask the reader for an independent reading", self._assign)
        self.compare_button = button("Compare", "Open both readings, to settle on one label", self._compare)
        self.close_button = button(
            "Close unsettled", "End the reading, and keep the first label", self._close
        )
        self.refresh_button = button(
            "Refresh", "Fetch the list again", lambda: panel.start("Fetching the readings", bench.refresh)
        )
        on(self.list, "itemDoubleClicked(QListWidgetItem*)", lambda: self.compare_button.click())
        self.widget = widgets.page(
            widgets.section(
                "Assign",
                row(self.subject.widget, self.percent),
                row(self.reader.widget, self.start.widget, self.assign_button),
            ),
            widgets.section(
                "Readings", self.list, row(self.compare_button, self.close_button, self.refresh_button)
            ),
        )

    @property
    def selected(self) -> Mapping[str, Any] | None:
        return self._listed[self.list.currentRow] if self.list.currentRow >= 0 else None

    def refresh(self) -> None:
        assignments = self._bench.assignments
        if assignments.readings != self._listed:
            ids, selected = [reading["id"] for reading in assignments.readings], self.selected
            self._listed = assignments.readings
            self.list.clear()
            self.list.addItems([line_of(reading) for reading in self._listed])
            self.list.setCurrentRow(ids.index(selected["id"]) if selected and selected["id"] in ids else 0)
        self.reader.offer(assignments.readers)
        self.subject.offer([*_SHARES, *self._bench.subjects])
        self.percent.visible = self.subject.text in _SHARES
        self.widget.enabled = not self._panel.tasks.is_busy
        self.compare_button.enabled = self.selected is not None
        self.close_button.enabled = self.selected is not None and self.selected["state"] != "closed"

    def _assign(self) -> None:
        subject, bench = self.subject.text, self._bench
        request: dict[str, Any] = {"reader": self.reader.text, "start": _STARTS[self.start.text]}
        if subject in _SHARES:
            request |= {"share": self.percent.value / 100, "repeat": _SHARES[subject]}
        else:
            request["subjects"] = [subject]

        async def assign() -> str:
            outcome = await bench.assignments.assign(bench.server, request)
            await bench.refresh_quietly()
            return outcome

        self._panel.start("Assigning", assign, cancellable=False)

    def _compare(self) -> None:
        if (reading := self.selected) and self._may_leave():
            self._panel.start(f"Opening {reading['subject']}", partial(self._bench.compare, reading["id"]))

    def _close(self) -> None:
        if (reading := self.selected) and slicer.util.confirmYesNoDisplay(
            "Close this reading without settling it? That cannot be taken back."
        ):
            close = partial(self._bench.assignments.close, self._bench.server, reading)
            self._panel.start("Closing the reading", close, cancellable=False)
