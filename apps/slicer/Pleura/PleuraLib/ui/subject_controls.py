"""The open subject's page of the panel. The Segment Editor must fit below the buttons without scrolling."""

from __future__ import annotations

from PleuraLib.ui import views, widgets
from PleuraLib.ui.approval_controls import ApprovalControls
from PleuraLib.ui.correction_controls import CorrectionControls
from PleuraLib.ui.editor import Editor
from PleuraLib.ui.panel import Panel
from PleuraLib.ui.phase_controls import PhaseControls
from PleuraLib.ui.settling_controls import SettlingControls
from PleuraLib.ui.slice_controls import SliceControls
from PleuraLib.workbench import OpenSubject, Workbench


class SubjectControls:
    def __init__(self, panel: Panel, bench: Workbench) -> None:
        self._panel, self._bench = panel, bench
        self._shown: OpenSubject | None = None
        self._has_shown_any = False
        self.editor = editor = Editor()
        self.phases = phases = PhaseControls(panel, bench, editor)
        self.corrections = corrections = CorrectionControls(panel, bench, editor)
        self.approval = ApprovalControls(panel, bench, editor)
        self.slices, self.settling = (
            SliceControls(panel, bench, editor),
            SettlingControls(panel, bench, editor),
        )
        self.widget = widgets.page(
            phases.strip.widget,
            phases.remarks,
            widgets.row(phases.playing, corrections.undo_button, corrections.redo_button),
            phases.looking,
            corrections.model,
            self.slices.tools,
            widgets.row(self.slices.spread_button, self.slices.right_button, *corrections.marks),
            self.approval.buttons,
            self.approval.options,
            self.settling.widget,
            editor.widget,
            phases.plot.widget,
        )

    def enter(self) -> None:
        """The slice and the zoom stay, unless another module has taken the views."""
        self.editor.enter()
        if self._shown and not views.is_shown(self._shown.cycle.sequences.volume):
            views.show_scan(self._shown.cycle.sequences.volume, keep_layout=True)

    def exit(self) -> None:
        self.phases.stop()
        self.phases.put_tools_down()
        self.editor.exit()

    def close(self) -> None:
        self.editor.close()
        self.phases.montage.widget.deleteLater()

    def follow_scene(self) -> None:
        if self._shown and self._shown is self._bench.subject:
            self.editor.tick()
            self._shown.cycle.sync()
            self._shown.pointing.tick(self.editor.organ, is_pressed=views.is_mouse_pressed())
            self._shown.display.tick(self.editor.organ)
            self.phases.watch(is_entered=self._panel.is_entered)

    def refresh(self) -> None:
        subject = self._bench.subject
        if subject is not self._shown:
            self._shown = subject
            self.phases.montage.close()
            self.editor.attach(subject.cycle.sequences if subject else None)
            if subject:
                views.show_scan(subject.cycle.sequences.volume, keep_layout=self._has_shown_any)
                self._has_shown_any = True
        self.widget.enabled = subject is not None
        if subject:
            for controls in (self.phases, self.corrections, self.slices, self.approval, self.settling):
                controls.refresh()
