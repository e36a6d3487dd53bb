"""A window with every slice of the phase on screen, for checking a whole cycle quickly."""

from __future__ import annotations

from typing import Any

import numpy as np
import qt
import slicer

from PleuraLib.cycle import Cycle, listed
from PleuraLib.montage import Montage, lay_out
from PleuraLib.phase import Phase
from PleuraLib.ui import views, widgets
from PleuraLib.ui.event_filter import EventFilter
from PleuraLib.workbench import OpenSubject

# Of the main window's size; the panel stays in sight beside it.
_WIDTH_SHARE, _HEIGHT_SHARE = 0.68, 0.88
_LEAST_SIZE = (560, 420)


class MontageWindow:
    def __init__(self) -> None:
        self._page = 0
        self._laid_out_for: object = None
        self._montages: dict[tuple[int, ...], Montage] = {}
        self._pixmaps: dict[Phase, tuple[object, Any]] = {}
        self._shown: tuple[Cycle, Montage, Any] | None = None
        self.widget = qt.QWidget(slicer.util.mainWindow())
        # The main window's keys go on working in a tool window.
        self.widget.setWindowFlags(qt.Qt.Tool)
        self.widget.windowTitle = "Montage"
        self.caption, self.picture = widgets.label(), qt.QLabel()
        self.caption.wordWrap = False
        self.picture.alignment = qt.Qt.AlignTop
        self.picture.styleSheet = "background: black"
        self.picture.setMinimumSize(*_LEAST_SIZE)
        for label, height in ((self.caption, qt.QSizePolicy.Fixed), (self.picture, qt.QSizePolicy.Ignored)):
            label.setSizePolicy(qt.QSizePolicy.Ignored, height)
        self._clicks = EventFilter(qt.QEvent.MouseButtonPress, self._go_to_click)
        self.picture.installEventFilter(self._clicks)
        self.page_button = widgets.button("More slices", "Show the next page of slices", self._turn_page)
        layout = qt.QVBoxLayout(self.widget)
        for widget in (self.caption, self.picture, self.page_button):
            layout.addWidget(widget)

    @property
    def is_open(self) -> bool:
        return bool(self.widget.visible)

    def open(self) -> None:
        window = slicer.util.mainWindow()
        width, height = round(_WIDTH_SHARE * window.width), round(_HEIGHT_SHARE * window.height)
        self.widget.setGeometry(
            window.x + window.width - width, window.y + window.height - height, width, height
        )
        self.widget.show()
        self._page = 0

    def close(self) -> None:
        self.widget.hide()
        self.picture.clear()
        self._laid_out_for = self._shown = None
        self._pixmaps.clear()

    def show(self, subject: OpenSubject) -> tuple[int, ...]:
        """Draw the phase on screen, and return its slices that the picture holds."""
        cycle, outlined = subject.cycle, subject.display.outlined
        phase, display = cycle.current, cycle.sequences.volume.GetDisplayNode()
        montage = self._lay_out(cycle, outlined)
        window = (display.GetWindowLevelMin(), display.GetWindowLevelMax())
        content = (montage, phase.work, outlined, window)
        if self._pixmaps.get(phase, (None,))[0] != content:
            voxels = cycle.sequences.voxels(phase.index)
            picture = montage.picture(voxels, window, phase.drawing, outlined, cycle.structures)
            self._pixmaps[phase] = (content, _pixmap(picture))
        pixmap = self._pixmaps[phase][1]
        if self._shown is None or self._shown[2] is not pixmap:
            self.picture.setPixmap(pixmap)
        self._shown = (cycle, montage, pixmap)
        unseen = [other for other in cycle.phases if set(other.unseen).intersection(outlined)]
        left = (
            f"Still to see: {listed(unseen)}." if unseen else "You have seen these outlines in every phase."
        )
        page = f" Page {self._page % montage.pages + 1} of {montage.pages}." * (montage.pages > 1)
        self.caption.text = f"{phase.name}.{page} {left * bool(outlined)} Click a slice to go to it."
        self.page_button.visible = montage.pages > 1
        return montage.slices

    def _lay_out(self, cycle: Cycle, outlined: tuple[str, ...]) -> Montage:
        """One box for the whole cycle, so that only the breathing moves."""
        size, grid = (self.picture.width, self.picture.height), cycle.current.grid
        wanted = ([phase.work for phase in cycle.phases], outlined, size, self._page)
        if wanted != self._laid_out_for:
            self._laid_out_for, self._montages = wanted, {}
        if grid.shape not in self._montages:
            drawings = [phase.drawing for phase in cycle.phases if phase.grid.shape == grid.shape]
            self._montages[grid.shape] = lay_out(grid, drawings, outlined, size, self._page)
        return self._montages[grid.shape]

    def _turn_page(self) -> None:
        self._page += 1

    def _go_to_click(self, event: Any) -> bool:
        if self._shown:
            cycle, montage, _ = self._shown
            # Qt 5 and Qt 6 name an event's position differently.
            place = self.picture.mapFromGlobal(qt.QCursor.pos())
            if (voxel := montage.voxel_at(place.x(), place.y())) is not None:
                cycle.sequences.play(False)
                views.jump_to(cycle.current.grid.to_ras(voxel).tolist())
                self.close()
        return False


def _pixmap(picture: np.ndarray) -> Any:
    """By way of the PPM format, since PythonQt cannot make an image from an array."""
    pixmap = qt.QPixmap()
    pixmap.loadFromData(b"P6 %d %d 255\n" % picture.shape[1::-1] + picture.tobytes())
    return pixmap
