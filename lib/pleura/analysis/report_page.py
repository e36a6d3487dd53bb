"""One subject's measurements as a single HTML file that needs no script and no network."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from pleura.analysis.measures import BOTH_LUNGS, TRACED_SHEET, Measures
from pleura.analysis.pages import data_url, render, svg_url
from pleura.imaging.label import Label
from pleura.imaging.organs import KIDNEYS, LUNGS, Organ
from pleura.imaging.overlay import overlay_picture
from pleura.imaging.structures import OwnStructure, Structure
from pleura.imaging.volume import Volume

_CURVES: dict[str, tuple[Structure, ...]] = {
    "Lungs": LUNGS,
    "Liver": (Organ.LIVER,),
    "Spleen and kidneys": (Organ.SPLEEN, *KIDNEYS),
}
# The same on every page, so that the maps of two visits can be compared.
_MAP_RANGE_MM = 20


def write_page(path: Path, title: str, measures: Measures, cycle: Sequence[tuple[Volume, Label]]) -> None:
    render(
        "report_page.html",
        path,
        title=title,
        measures=measures,
        both=BOTH_LUNGS,
        structures=sorted({*measures.volumes_ml, *measures.out_of_view}),
        own=[one.key for one in measures.volumes_ml if isinstance(one, OwnStructure)],
        traced_domes=[lung.key for lung, on in measures.dome_surfaces.items() if on == TRACED_SHEET],
        curves=_curves(measures),
        overlays=_overlays(cycle),
        domes={lung.key: places for lung, places in measures.regional.items() if places},
        map_colour=_map_colour,
        map_range_mm=_MAP_RANGE_MM,
    )


def _map_colour(excursion_mm: float) -> str:
    """Blue towards the feet and red towards the head, never too dark for the text on it."""
    return to_hex(colormaps["RdBu"](0.5 + 0.3 * float(np.clip(excursion_mm / _MAP_RANGE_MM, -1, 1))))


def _curves(measures: Measures) -> str | None:
    groups = {name: [o for o in organs if o in measures.volumes_ml] for name, organs in _CURVES.items()}
    groups["Own structures"] = [
        o for o in measures.volumes_ml if isinstance(o, OwnStructure) and not o.is_sheet
    ]
    groups = {name: organs for name, organs in groups.items() if organs}
    if not groups or measures.phase_count < 2:
        return None
    figure = Figure((3.7 * len(groups), 3.2))
    # Fixed margins: fitting them would take longer than measuring the subject.
    figure.subplots_adjust(0.22 / len(groups), 0.27, 0.98, 0.9, wspace=0.35)
    for panel, (name, organs) in zip(
        figure.subplots(1, len(groups), squeeze=False)[0], groups.items(), strict=True
    ):
        for organ in organs:
            phases, volumes = zip(*measures.volumes_ml[organ].items(), strict=True)
            values, colour = [volume.value for volume in volumes], np.array(organ.colour) / 300
            panel.plot(phases, values, color=colour, label=organ.key.replace("_", " "))
            fills = [np.ones(3) if volume.predicted else colour for volume in volumes]
            panel.scatter(phases, values, facecolors=fills, edgecolors=[colour], zorder=3)
        panel.set(title=name, xlabel="phase", ylabel="mL", xticks=range(measures.phase_count))
        # Never so close a view that the rounding of voxels looks like breathing.
        low, high = panel.get_ylim()
        panel.set_ylim(min(low, 0.95 * (low + high) / 2), max(high, 1.05 * (low + high) / 2))
        panel.ticklabel_format(axis="y", useOffset=False)
        panel.spines[["top", "right"]].set_visible(False)
        if len(organs) > 1 or name not in _CURVES:
            below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.2), "columnspacing": 0.8}
            panel.legend(ncols=min(len(organs), 3), frameon=False, fontsize="small", **below)
    return svg_url(figure)


def _overlays(cycle: Sequence[tuple[Volume, Label]]) -> list[str]:
    """The same planes of every phase."""
    fullest = max((label for _, label in cycle), key=lambda label: len(label.traced))
    pictures = (overlay_picture(image, label, fullest)[..., ::-1] for image, label in cycle)
    return [data_url("image/jpeg", cv2.imencode(".jpg", picture)[1].tobytes()) for picture in pictures]
