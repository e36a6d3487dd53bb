"""What the groups of controls for the open subject share."""

from __future__ import annotations

from PleuraLib.cycle import Cycle
from PleuraLib.tasks import Action
from PleuraLib.ui.editor import Editor
from PleuraLib.ui.panel import Panel
from PleuraLib.ui.widgets import Handler
from PleuraLib.workbench import OpenSubject, Workbench


class Controls:
    """They are disabled while no subject is open."""

    def __init__(self, panel: Panel, bench: Workbench, editor: Editor) -> None:
        self._panel, self._bench, self._editor = panel, bench, editor
        self._tasks, self._keys = panel.tasks, panel.keys

    @property
    def subject(self) -> OpenSubject:
        assert self._bench.subject
        return self._bench.subject

    @property
    def cycle(self) -> Cycle:
        return self.subject.cycle

    @property
    def is_free(self) -> bool:
        return not self._tasks.is_busy and self.subject.pointing.is_idle

    def put_tools_down(self) -> None:
        self._editor.put_tool_down()
        if self._bench.subject:
            self.subject.pointing.pick(None)

    def _starting(self, title: str, action: Action, *, cancellable: bool = True) -> Handler:
        def start() -> None:
            # So that "the phase on screen" stands still.
            self.cycle.sequences.play(False)
            self._panel.start(title, action, cancellable=cancellable)

        return start
