"""The panel for dynamic MRI: the worklist, the open subject's controls, and a reviewer's readings."""

from __future__ import annotations

from pathlib import Path

import qt
import slicer

from PleuraLib.cycle import Cycle, listed
from PleuraLib.server import Server
from PleuraLib.ui import widgets
from PleuraLib.ui.assignment_controls import AssignmentControls
from PleuraLib.ui.panel import Panel
from PleuraLib.ui.structure_controls import StructureControls
from PleuraLib.ui.subject_controls import SubjectControls
from PleuraLib.ui.worklist_controls import WorklistControls
from PleuraLib.workbench import Workbench

_WORKLIST_TAB, _SUBJECT_TAB, _READINGS_TAB = 0, 1, 2


def default_drafts_folder() -> Path:
    """Not beside Slicer, nor in its cache: drafts must outlive an update and a clean-up."""
    local_data = qt.QStandardPaths.writableLocation(qt.QStandardPaths.GenericDataLocation)
    return Path(local_data, "Pleura", "drafts")


class CyclePanel(Panel):
    model = "propagation"

    def __init__(self, drafts_folder: Path) -> None:
        super().__init__()
        self.bench = Workbench(slicer.mrmlScene, self.tasks, drafts_folder)
        self._shown: Cycle | None = None
        self.worklist = WorklistControls(self, self.bench, self.may_leave)
        self.subject = SubjectControls(self, self.bench)
        self.structures = StructureControls(self, self.bench)
        self.assignments = AssignmentControls(self, self.bench, self.may_leave)
        self.tabs = qt.QTabWidget()
        self.tabs.addTab(
            widgets.page(
                self.login_section, self.worklist.widget, self.structures.widget, self.training_section
            ),
            "Worklist",
        )
        self.tabs.addTab(self.subject.widget, "")
        self.tabs.addTab(self.assignments.widget, "Double reading")
        self.widget = widgets.column(self.status, self.tabs)
        scene = slicer.mrmlScene
        self._observation = scene.AddObserver(scene.StartCloseEvent, lambda *_: self.clear_scene())

    async def use(self, server: Server) -> None:
        await self.bench.use(server)

    def may_leave(self) -> bool:
        cycle = self.bench.cycle
        if cycle is None:
            return True
        cycle.sync()
        if not cycle.unsaved:
            return True
        fate = (
            "It will be lost, since no draft could be saved." if cycle.draft_trouble else "A draft is kept."
        )
        question = f"Your work on {listed(cycle.unsaved)} is not submitted. {fate} Leave the subject?"
        return bool(slicer.util.confirmYesNoDisplay(question))

    def clear_scene(self) -> None:
        self.bench.abandon()
        self.refresh()

    def follow_scene(self) -> None:
        self.bench.check_scene()
        self.subject.follow_scene()

    def refresh(self) -> None:
        cycle = self.bench.cycle
        self.worklist.refresh()
        self.subject.refresh()
        self.structures.refresh()
        if is_reviewer := self.bench.is_connected and self.bench.server.is_reviewer:
            self.assignments.refresh()
        self.tabs.setTabEnabled(_READINGS_TAB, is_reviewer)
        self.tabs.setTabEnabled(_SUBJECT_TAB, cycle is not None)
        if cycle is not self._shown:
            self._shown = cycle
            self.tabs.currentIndex = _SUBJECT_TAB if cycle else _WORKLIST_TAB
            if cycle:
                self.worklist.select(cycle.subject)
        title = (
            f"{cycle.subject}, phase {cycle.current.index}: {cycle.current.status.value}"
            if cycle
            else "Subject"
        )
        # A single ampersand would make the next letter a key.
        if self.tabs.tabText(_SUBJECT_TAB) != (title := title.replace("&", "&&")):
            self.tabs.setTabText(_SUBJECT_TAB, title)

    def enter(self) -> None:
        super().enter()
        self.subject.enter()

    def exit(self) -> None:
        super().exit()
        self.subject.exit()

    def close(self) -> None:
        super().close()
        self.subject.close()
        slicer.mrmlScene.RemoveObserver(self._observation)
