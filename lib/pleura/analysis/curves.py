"""Volumes over the phases as an SVG picture.

It is drawn from a template, because a Matplotlib figure takes as long as measuring the subject.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from pleura.analysis.measures import ABSENT
from pleura.analysis.pages import data_url, filled
from pleura.analysis.quantities import Quantity
from pleura.imaging.organs import KIDNEYS, LUNGS, Organ
from pleura.imaging.structures import OwnStructure, Structure

Volumes = Mapping[Structure, Mapping[int, Quantity]]

_GROUPS: dict[str, Sequence[Structure]] = {
    "Lungs": LUNGS,
    "Liver": (Organ.LIVER,),
    "Spleen and kidneys": (Organ.SPLEEN, *KIDNEYS),
}
# Never a closer view than this share of the volume, or the rounding to voxels would look like breathing.
_LEAST_SPAN = 0.1


class _Panel(NamedTuple):
    title: str
    ticks_ml: list[float]
    curves: Volumes


def curves_url(volumes_ml: Volumes, phase_count: int) -> str | None:
    """A panel for each group of organs and each solid own structure; None if there is nothing to draw."""
    volumes_ml = {one: v for one, v in volumes_ml.items() if not all(ABSENT in q.flags for q in v.values())}
    own = (one for one in volumes_ml if isinstance(one, OwnStructure) and not one.is_sheet)
    groups = [*_GROUPS.items(), *((one.key.replace("_", " "), [one]) for one in own)]
    panels = [
        _Panel(title, _ticks_ml(curves), curves)
        for title, structures in groups
        if (curves := {one: volumes_ml[one] for one in structures if one in volumes_ml})
    ]
    if not panels or phase_count < 2:
        return None
    return data_url("image/svg+xml", filled("curves_svg.html", panels=panels, count=phase_count).encode())


def _ticks_ml(curves: Volumes) -> list[float]:
    values = [volume.value for by_phase in curves.values() for volume in by_phase.values()]
    middle = (min(values) + max(values)) / 2
    reach = max(np.ptp(values), _LEAST_SPAN * middle, 1e-3) / 2
    return [float(tick) for tick in MaxNLocator(5).tick_values(max(middle - reach, 0), middle + reach)]
