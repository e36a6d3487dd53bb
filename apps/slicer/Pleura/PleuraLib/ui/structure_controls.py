"""Listing the lab's own structures, and adding one."""

from __future__ import annotations

import qt
import slicer

from PleuraLib.structures import spoken
from PleuraLib.ui import widgets
from PleuraLib.ui.panel import Panel
from PleuraLib.ui.widgets import button, label, on, row
from PleuraLib.workbench import Workbench


class StructureControls:
    def __init__(self, panel: Panel, bench: Workbench) -> None:
        self._panel, self._bench = panel, bench
        self.listed, self.name, self.sheet = label(), qt.QLineEdit(), qt.QCheckBox("Thin sheet")
        self.name.placeholderText = "Name, such as heart"
        self.sheet.toolTip = "One or two voxels thick. The hemidiaphragms always are."
        self.add_button = button("Add", "Give every subject this structure", self._add)
        on(self.name, "returnPressed()", lambda: self.add_button.click())
        self.widget = widgets.section(
            "The lab's own structures", self.listed, row(self.name, self.sheet, self.add_button)
        )

    def refresh(self) -> None:
        self.widget.visible = self._bench.is_connected
        self.listed.text = ", ".join(map(spoken, self._bench.structures.own)) or "None yet."
        self.add_button.enabled = bool(self.name.text.strip()) and not self._panel.tasks.is_busy

    def _add(self) -> None:
        name, is_sheet = self.name.text, self.sheet.checked

        async def add() -> str:
            outcome = await self._bench.add_structure(name, is_sheet=is_sheet)
            self.name.text, self.sheet.checked = "", False
            return outcome

        question = (
            "Add this structure for the whole lab? It cannot be renamed or removed, "
            "and no phase counts as done until it is traced or marked there."
        )
        if slicer.util.confirmYesNoDisplay(question):
            self._panel.start("Adding the structure", add, cancellable=False)
