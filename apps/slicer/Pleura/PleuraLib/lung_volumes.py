"""Lung volumes over the cycle, and the phase that does not fit a breath."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from PleuraLib.phase import Phase
from PleuraLib.structures import LUNGS

# Ours. A smaller step is within the error of tracing.
_LEAST_SHARE_OF_LUNG = 0.05
# Ours. With six phases, a sharp peak of inspiration may stand out by as much as all other phases span.
_PHASES_AT_FULL_SPAN = 6
_LEAST_PHASES = 4


class Curve(NamedTuple):
    """A volume is 0 where the lung is untraced."""

    lung: str
    volumes_ml: tuple[float, ...]
    outlier: int | None


def lung_curves(phases: Sequence[Phase]) -> list[Curve]:
    volumes = {lung: tuple(p.drawing.count(lung) * p.grid.voxel_ml for p in phases) for lung in LUNGS}
    return [Curve(lung, volumes[lung], worst_outlier(volumes[lung])) for lung in LUNGS]


def worst_outlier(volumes: Sequence[float]) -> int | None:
    """The phase furthest from the mean of its neighbours, if breathing cannot explain the step."""
    count = len(volumes)
    if count < _LEAST_PHASES or not all(volumes):
        return None
    steps = [abs(v - (volumes[i - 1] + volumes[(i + 1) % count]) / 2) for i, v in enumerate(volumes)]
    worst = steps.index(max(steps))
    others = [*volumes[:worst], *volumes[worst + 1 :]]
    # On a smooth curve such steps fall with the square of the number of phases.
    explained = (max(others) - min(others)) * (_PHASES_AT_FULL_SPAN / count) ** 2
    return worst if steps[worst] > max(explained, _LEAST_SHARE_OF_LUNG * median(volumes)) else None
