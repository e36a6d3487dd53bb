"""The pages of a reader study: its statistics with plots, and pictures of where two readings differ."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pleura.analysis.agreement import LEAST_SUBJECTS
from pleura.analysis.differences import TwoLabels, differences
from pleura.analysis.pages import data_url, render, svg_url
from pleura.analysis.reader_study import VOLUME_MEASURES, OverlapSummary, VolumeSummary
from pleura.imaging.boxes import Box
from pleura.imaging.structures import Structure
from pleura.imaging.volume import Volume

# Okabe and Ito's sky blue and orange, which colour-blind readers tell apart.
READER_COLOURS = ((86, 180, 233), (255, 159, 0))

_PLOTS_A_ROW = 4
_PICTURE_PIXELS = 320
_PICTURE_MARGIN_MM = 15


class StudyGroup(NamedTuple):
    """Readings of one design. `kind` is `inter-reader` or `intra-reader`, `start` is `model` or `nothing`."""

    kind: str
    start: str
    overlap: Sequence[OverlapSummary]
    volumes: Sequence[VolumeSummary]


def write_agreement_page(
    path: Path, groups: Sequence[StudyGroup], readings: Sequence[Mapping[str, object]], notes: Sequence[str]
) -> None:
    """`readings` are the rows of the page's last table."""
    render(
        "agreement_page.html",
        path,
        groups=[(group, _plots(group.volumes)) for group in groups],
        readings=readings,
        notes=notes,
        measures=VOLUME_MEASURES,
        least=LEAST_SUBJECTS,
    )


def write_differences_page(
    path: Path, title: str, readers: Sequence[str], phases: Iterable[tuple[Volume, TwoLabels]]
) -> None:
    """A picture of each structure whose two masks differ, the lowest Dice first."""
    shown = []
    for image, read in phases:
        found = sorted(differences(read), key=lambda entry: entry[1].dice)
        pictures = [
            (one, apart, _picture(image, read, one, apart.point)) for one, apart in found if apart.point
        ]
        shown.append((read.phase, pictures, [one for one, apart in found if not apart.point]))
    render("differences_page.html", path, title=title, readers=readers, colours=READER_COLOURS, phases=shown)


def _plots(volumes: Sequence[VolumeSummary]) -> dict[str, str]:
    """Measure -> a Bland-Altman plot of each structure."""
    plots = {}
    for measure, group in groupby(volumes, lambda summary: summary.measure):
        summaries = list(group)
        rows = -(-len(summaries) // _PLOTS_A_ROW)
        figure = Figure((12, 2.7 * rows))
        figure.subplots_adjust(0.065, 0.2 / rows, 0.99, 1 - 0.11 / rows, wspace=0.36, hspace=0.5)
        for number, summary in enumerate(summaries, 1):
            _plot(figure.add_subplot(rows, _PLOTS_A_ROW, number), summary)
        plots[measure] = svg_url(figure)
    return plots


def _plot(panel: Axes, summary: VolumeSummary) -> None:
    first, second = np.transpose(summary.values)
    panel.axhline(0, color="#b5bbc2", linewidth=0.8)
    if limits := summary.limits:
        panel.axhline(limits.bias.value, color="#1c2024", linewidth=1)
        for limit in (limits.lower, limits.upper):
            panel.axhline(limit.value, color="#d55e00", linewidth=1, linestyle="--")
    panel.scatter((first + second) / 2, second - first, s=16, color="#0072b2", zorder=3)
    panel.set_title(summary.structure.replace("_", " "), fontsize="medium")
    panel.set(xlabel="mean of both, mL", ylabel="second \N{MINUS SIGN} first, mL")
    panel.ticklabel_format(useOffset=False)
    panel.locator_params(nbins=5)
    panel.margins(0.08, 0.12)
    panel.spines[["top", "right"]].set_visible(False)


def _picture(image: Volume, read: TwoLabels, structure: Structure, point: Sequence[float]) -> tuple[str, str]:
    """The scan's own slice through the largest difference, as radiologists view it, and its plane's name."""
    image = image.canonical()
    grid, axis = image.grid, int(image.grid.spacing.round(2).argmax())
    index = round(grid.to_index(point)[axis])
    planes = [image.array, *(label.on(grid).mask(structure) for label in (read.first, read.second))]
    planes = [plane.take([index], axis) for plane in planes]
    box = Box.around(planes[1] | planes[2]) or Box.whole(planes[0].shape)
    spacing = np.delete(grid.spacing, axis)
    side_mm = (np.delete(box.size, axis) * spacing).max() + 2 * _PICTURE_MARGIN_MM
    steps = side_mm / _PICTURE_PIXELS / spacing
    start = np.delete(box.centre, axis) - 0.5 + steps * (_PICTURE_PIXELS - 1) / 2
    # From a pixel's column and row to the slice's own two indices, the second of them first.
    mapping = np.array([[0, -steps[1], start[1]], [-steps[0], 0, start[0]]])

    def shown(plane: np.ndarray, interpolation: int) -> np.ndarray:
        pixels, size = np.nan_to_num(plane.squeeze(axis).astype(np.float32)), (_PICTURE_PIXELS,) * 2
        return cv2.warpAffine(pixels, mapping, size, flags=interpolation | cv2.WARP_INVERSE_MAP)

    grey = shown(planes[0], cv2.INTER_LINEAR)
    grey = 255 * np.clip(grey / (np.percentile(grey, 99.7) or 1), 0, 1) ** 0.8
    picture = cv2.cvtColor(grey.astype(np.uint8), cv2.COLOR_GRAY2BGR)
    # The first is drawn wider, so that both show where they coincide.
    for mask, colour, width in zip(planes[1:], READER_COLOURS, (2, 1), strict=True):
        outline = shown(mask, cv2.INTER_NEAREST).astype(np.uint8)
        contours, _ = cv2.findContours(outline, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(picture, contours, -1, colour[::-1], width)
    name = ("sagittal", "coronal", "axial")[axis]
    return data_url("image/png", cv2.imencode(".png", picture)[1].tobytes()), name
