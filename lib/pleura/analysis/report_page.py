"""One subject's measurements as a single HTML file that needs no script and no network."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from pleura.analysis.curves import curves_url
from pleura.analysis.measures import BOTH_LUNGS, TRACED_SHEET, Measures
from pleura.analysis.pages import data_url, render
from pleura.imaging.label import Label
from pleura.imaging.overlay import overlay_picture
from pleura.imaging.structures import OwnStructure
from pleura.imaging.volume import Volume

# The same on every page, so that the maps of two visits can be compared.
_MAP_RANGE_MM = 20
_MAP_COLOURS = colormaps["RdBu"]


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
        curves=curves_url(measures.volumes_ml, measures.phase_count),
        overlays=_overlays(cycle),
        domes={lung.key: places for lung, places in measures.regional.items() if places},
        map_colour=_map_colour,
        map_range_mm=_MAP_RANGE_MM,
    )


def _map_colour(excursion_mm: float) -> str:
    """Blue towards the feet and red towards the head, never too dark for the text on it."""
    return to_hex(_MAP_COLOURS(0.5 + 0.3 * float(np.clip(excursion_mm / _MAP_RANGE_MM, -1, 1))))


def _overlays(cycle: Sequence[tuple[Volume, Label]]) -> list[str]:
    """The same planes of every phase."""
    fullest = max((label for _, label in cycle), key=lambda label: len(label.traced_organs))
    pictures = (overlay_picture(image, label, fullest)[..., ::-1] for image, label in cycle)
    return [data_url("image/jpeg", cv2.imencode(".jpg", picture)[1].tobytes()) for picture in pictures]
