"""One button a phase, coloured and marked by its status, with how much of it has been seen."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import qt

from PleuraLib.phase import Phase, Status
from PleuraLib.seen import SHARE_TO_SEE
from PleuraLib.ui import widgets

_COLUMNS = 10
# The mark tells the status without the colour.
_LOOKS = {
    Status.EMPTY: ("", "#e4e4e4"),
    Status.PREDICTED: ("~", "#bcd9f2"),
    Status.EQUIVOCAL: ("?", "#ffc95c"),
    Status.EDITED: ("*", "#d3b8f0"),
    Status.UNSENT: ("↑", "#d3b8f0"),
    Status.CONFLICT: ("!", "#f59a90"),
    Status.UNSEEN: ("(✓)", "#dcebd0"),
    Status.PARTIAL: ("½", "#dcebd0"),
    Status.APPROVED: ("✓", "#8fd694"),
}


class Strip:
    def __init__(self, go_to: Callable[[int], None]) -> None:
        self._go_to = go_to
        self.buttons: list[Any] = []
        self._shown: object = None
        self.widget = qt.QWidget()
        self._layout = qt.QGridLayout(self.widget)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._layout.setSpacing(2)

    def show(self, phases: Sequence[Phase], current: int) -> None:
        shown = (
            current,
            [(phase.work, phase.seen, phase.states, phase.conflict, phase.stale) for phase in phases],
        )
        if shown == self._shown:
            return
        self._shown = shown
        for index in range(len(self.buttons), len(phases)):
            self.buttons.append(widgets.button("", "", partial(self._go_to, index)))
            self._layout.addWidget(self.buttons[-1], *divmod(index, _COLUMNS))
        for index, button in enumerate(self.buttons):
            button.visible = index < len(phases)
        for phase, button in zip(phases, self.buttons):
            status = phase.status
            mark, colour = _LOOKS[status]
            if phase.stale:
                mark, colour = f"{mark} old", _LOOKS[Status.EQUIVOCAL][1]
            button.text, button.toolTip = f"{phase.index} {mark}\n{_seen(phase)}", status.value
            border = "palette(highlight)" if phase.index == current else colour
            style = f"background: {colour}; color: black; border: 3px solid {border}"
            widgets.set_style(button, f"QToolButton {{ {style} }}")


def _seen(phase: Phase) -> str:
    """How far the looking has come, as a mean over the traced organs."""
    counts, unseen = phase.seen_counts, phase.unseen
    if not unseen:
        return "seen" if counts else " "
    missing = sum(1 - counts[organ][0] / counts[organ][1] / SHARE_TO_SEE for organ in unseen)
    return f"{int(100 * (1 - missing / len(counts)))}%"
