"""Each lung's volume over the cycle, with a ring round an outlier."""

from __future__ import annotations

from typing import Any

import qt

from PleuraLib.lung_volumes import Curve
from PleuraLib.structures import COLOURS, spoken

_WIDTH, _HEIGHT, _CAPTION_HEIGHT, _MARGIN = 360, 110, 20, 10
_BACKGROUND, _CURSOR, _ALARM = (32, 34, 38), (62, 66, 74), (255, 90, 80)
# Or a lung that hardly moves would fill the plot with noise.
_LEAST_SPAN_SHARE = 0.25


class LungPlot:
    def __init__(self) -> None:
        self.widget = qt.QLabel()
        self.widget.alignment = qt.Qt.AlignCenter
        self._shown: object = None

    def show(self, curves: list[Curve], current: int) -> None:
        if (curves, current) == self._shown:
            return
        self._shown = (curves, current)
        pixmap = qt.QPixmap(_WIDTH, _HEIGHT)
        pixmap.fill(qt.QColor(*_BACKGROUND))
        painter = qt.QPainter()
        painter.begin(pixmap)
        painter.setRenderHint(qt.QPainter.Antialiasing)
        step = _WIDTH // len(curves[0].volumes_ml)
        painter.fillRect(current * step, _CAPTION_HEIGHT, step, _HEIGHT, qt.QColor(*_CURSOR))
        for number, curve in enumerate(curves):
            painter.setPen(qt.QColor(*COLOURS[curve.lung]))
            caption = f"{spoken(curve.lung)} {curve.volumes_ml[current]:.0f} mL"
            painter.drawText(_MARGIN + number * _WIDTH // 2, _CAPTION_HEIGHT - 5, caption)
            _draw_curve(painter, _points(curve, step), curve.outlier)
        painter.end()
        self.widget.setPixmap(pixmap)


def _points(curve: Curve, step: int) -> dict[int, tuple[int, int]]:
    """Pixels of the traced phases. Each lung has its own scale: their sizes differ more than they change."""
    traced = {index: volume for index, volume in enumerate(curve.volumes_ml) if volume}
    least, most = min(traced.values(), default=1), max(traced.values(), default=1)
    scale = (_HEIGHT - _CAPTION_HEIGHT - 2 * _MARGIN) / max(most - least, _LEAST_SPAN_SHARE * most)
    return {
        index: (index * step + step // 2, round(_HEIGHT - _MARGIN - (volume - least) * scale))
        for index, volume in traced.items()
    }


def _draw_curve(painter: Any, points: dict[int, tuple[int, int]], outlier: int | None) -> None:
    for index, (x, y) in points.items():
        painter.drawEllipse(x - 2, y - 2, 4, 4)
        if index + 1 in points:
            painter.drawLine(x, y, *points[index + 1])
    if outlier is not None:
        x, y = points[outlier]
        painter.setPen(qt.QColor(*_ALARM))
        for radius in (7, 8):
            painter.drawEllipse(x - radius, y - radius, 2 * radius, 2 * radius)
