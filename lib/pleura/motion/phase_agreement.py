"""What phases that were segmented one by one say of each other's outlines, without registration."""

from collections.abc import Mapping, Sequence

import numpy as np

from pleura.imaging.label import Label
from pleura.imaging.structures import Structure
from pleura.motion.solid_organs import SOLID_ORGANS, whole_volume_ml

# None for a structure that is marked, or cut by the field of view, and so may rightly come and go.
Volumes = Mapping[Structure, float | None]


def comparable_volumes(label: Label) -> Volumes:
    volumes = {one: whole_volume_ml(label, one) for one in label.traced if not one.is_sheet}
    return {one: ml and round(ml, 2) for one, ml in volumes.items()} | dict.fromkeys(label.marked)


def agreement(phases: Sequence[Volumes]) -> list[dict[Structure, float]]:
    """For each phase, the highest Dice that each outline can have if the median phase is right.

    A solid organ keeps its volume through a breath. Of any other structure, only its being found is compared.
    """
    limits: list[dict[Structure, float]] = [{} for _ in phases]
    for structure in {one for phase in phases for one in phase}:
        volumes = [phase.get(structure, 0) for phase in phases]
        if None in volumes:
            continue
        sizes = np.array(volumes, float) if structure in SOLID_ORGANS else np.sign(np.array(volumes, float))
        usual = np.median(sizes)
        for limit, size in zip(limits, sizes, strict=True):
            if size != usual:
                limit[structure] = round(float(2 * min(size, usual) / (size + usual)), 4)
    return limits
