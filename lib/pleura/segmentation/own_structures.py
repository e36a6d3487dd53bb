"""Outlining a lab's own solid structures, each with a copy of ABCNet that has learnt only that one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch

from pleura.imaging.boxes import Box
from pleura.imaging.organs import Organ
from pleura.imaging.volume import Volume
from pleura.networks.abcnet import ABCNet
from pleura.segmentation.crops import Crop
from pleura.segmentation.delineation import Outline, delineate, run_abcnet
from pleura.segmentation.place import Place

# ABCNet must be told an organ. A copy starts from what it knows of the one with the most varied shapes.
STARTING_ORGAN = Organ.LIVER


@dataclass(frozen=True)
class LearntStructure:
    """`dice` is its mean on the lab's validation labels, and no outline is given a higher confidence."""

    network: ABCNet
    place: Place
    dice: float = 1.0

    def outline(self, scan: Volume, organs: Mapping[Organ, Box]) -> Outline | None:
        """Looked for where the organs' boxes put it. None if it is not found."""

        def look(box: Box) -> tuple[Crop, torch.Tensor]:
            crop = Crop.around(box, scan.grid)
            return crop, run_abcnet(self.network, crop.intensities(scan), STARTING_ORGAN)[0]

        box = self.place.search_box(organs, scan.grid)
        found = delineate(look, box, scan.grid, recentre=True, hollow=True) if box else None
        return replace(found, confidence=min(found.confidence, self.dice)) if found else None
