"""A module's keys. They work anywhere in the window, but only while the module is shown.

A key here is taken from Slicer. So none may be one that its views or the Segment Editor's tools use, or
someone who means to reset the view would change their work; a test holds the list.
"""

from __future__ import annotations

from typing import Any

import qt
import slicer

from PleuraLib.ui.widgets import Handler, button, on


class Keys:
    def __init__(self) -> None:
        self.handlers: dict[str, Handler] = {}
        self._repeating: set[str] = set()
        self._shortcuts: list[Any] = []

    def button(self, text: str, keys: str, tip: str, handler: Handler, *, checkable: bool = False) -> Any:
        """A button that keys press too. `keys` is a list with spaces; the tooltip names the first."""
        widget = button(
            text, f"{tip} ({keys.split()[0].replace('Return', 'Enter')})", handler, checkable=checkable
        )
        for key in keys.split():
            self.bind(key, lambda: widget.click())
        return widget

    def bind(self, key: str, handler: Handler, *, repeats: bool = False) -> None:
        """Unless it `repeats`, a key that is held down acts once."""
        # Qt calls the main key Return, and the keypad's Enter.
        for name in {key, key.replace("Return", "Enter")}:
            self.handlers[name] = handler
            if repeats:
                self._repeating.add(name)

    def install(self) -> None:
        self.uninstall()
        for key, handler in self.handlers.items():
            shortcut = qt.QShortcut(slicer.util.mainWindow())
            shortcut.setKey(qt.QKeySequence(key))
            shortcut.autoRepeat = key in self._repeating
            on(shortcut, "activated()", handler)
            self._shortcuts.append(shortcut)

    def uninstall(self) -> None:
        while self._shortcuts:
            shortcut = self._shortcuts.pop()
            shortcut.enabled = False
            shortcut.deleteLater()
