"""Catches one kind of event before its widget does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import qt


class EventFilter(qt.QObject):
    """The event is ignored, and the widget never gets it, unless `lets_pass` returns true."""

    def __init__(self, kind: Any, lets_pass: Callable[[Any], bool]) -> None:
        super().__init__()
        self._kind, self._lets_pass = kind, lets_pass

    def eventFilter(self, watched: Any, event: Any) -> bool:
        if event.type() == self._kind and not self._lets_pass(event):
            event.ignore()
            return True
        return False
