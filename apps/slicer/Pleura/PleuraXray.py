"""The Slicer module for blinded reading of chest X-rays."""

from __future__ import annotations

from typing import Any

from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleTest

from PleuraLib.ui.module_widget import PanelWidget
from PleuraLib.ui.xray_panel import XrayPanel


class PleuraXray(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "Pleura Chest X-ray"
        parent.categories = ["Pleura"]
        parent.dependencies = ["Volumes"]
        parent.contributors = ["The Pleura project"]
        parent.helpText = (
            "Read each film with one key: 1 bilateral, 2 left, 3 right, 4 absent, 5 equivocal. "
            "Then N fetches the next film, P goes back, and S shows the model's and other readers' answers."
        )
        parent.acknowledgementText = "A research tool, not a medical device."


class PleuraXrayWidget(PanelWidget):
    def create_panel(self) -> XrayPanel:
        return XrayPanel()


class PleuraXrayTest(ScriptedLoadableModuleTest):
    def runTest(self) -> None:
        from PleuraLib.ui.self_test import check_xray_panel

        check_xray_panel()
        self.delayDisplay("Pleura's self-test passed.")
