"""Small builders, so that panels read as a list of their controls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ctk
import qt

Handler = Callable[[], object]

_SPACING = 3


def on(widget: Any, signal: str, handler: Handler) -> None:
    """Handlers take no arguments: they read the widget."""
    widget.connect(signal, lambda *_: handler())


def button(text: str, tip: str, handler: Handler, *, checkable: bool = False) -> Any:
    """A tool button, which is only as wide as its text needs and leaves the keyboard to the views."""
    widget = qt.QToolButton()
    widget.text, widget.toolTip, widget.checkable = text, tip, checkable
    widget.setSizePolicy(qt.QSizePolicy.Preferred, qt.QSizePolicy.Fixed)
    on(widget, "clicked()", handler)
    return widget


def label(*, lines: int = 0) -> Any:
    """Plain text, so that a name with angle brackets stays a name.

    It keeps room for `lines`, so that the controls below do not jump when the text changes.
    """
    widget = qt.QLabel()
    widget.minimumHeight = lines * widget.fontMetrics().lineSpacing()
    widget.textFormat, widget.wordWrap = qt.Qt.PlainText, True
    return widget


class Choice:
    """A drop-down list that keeps what is chosen when its entries change."""

    def __init__(self) -> None:
        self.widget = qt.QComboBox()
        # Or a long entry would widen the panel.
        self.widget.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        self._entries: list[str] = []

    @property
    def text(self) -> str:
        return str(self.widget.currentText)

    def offer(self, entries: list[str]) -> None:
        if entries != self._entries:
            chosen, self._entries = self.text, entries
            self.widget.clear()
            self.widget.addItems(entries)
            self.widget.currentIndex = entries.index(chosen) if chosen in entries else 0


def progress_bar() -> Any:
    widget = qt.QProgressBar()
    widget.textVisible = False
    return widget


def show_progress(bar: Any, fraction: float | None) -> None:
    """Without a fraction the bar only shows that something is going on."""
    bar.maximum = 0 if fraction is None else 100
    bar.value = round(100 * (fraction or 0))


def set_style(widget: Any, style: str) -> None:
    """Qt restyles a widget even if its style sheet is the same."""
    if widget.styleSheet != style:
        widget.styleSheet = style


def row(*widgets: Any) -> Any:
    return _box(qt.QHBoxLayout, widgets)


def column(*widgets: Any) -> Any:
    return _box(qt.QVBoxLayout, widgets)


def page(*widgets: Any) -> Any:
    """A column with a margin, whose spare room is at the bottom."""
    box = column(*widgets)
    box.layout().setContentsMargins(_SPACING, _SPACING, _SPACING, _SPACING)
    box.layout().addStretch(1)
    return box


def section(title: str, *widgets: Any) -> Any:
    box = ctk.ctkCollapsibleButton()
    box.text = title
    # In a column, since the button takes charge of its own children's visibility.
    qt.QVBoxLayout(box).addWidget(column(*widgets))
    return box


def _box(kind: Any, widgets: tuple[Any, ...]) -> Any:
    box = qt.QWidget()
    layout = kind(box)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(_SPACING)
    for widget in widgets:
        layout.addWidget(widget)
    return box
