"""The 3D context: ABCNet's coarse view of the whole trunk, which tells left from right."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from pleura.imaging.boxes import Box
from pleura.imaging.organs import KIDNEYS, LUNGS, Organ
from pleura.imaging.volume import Volume
from pleura.networks.abcnet import ABCNet
from pleura.segmentation.crops import Crop
from pleura.segmentation.delineation import largest_part, run_abcnet
from pleura.segmentation.recognition import SliceBoxes, merge

CONTEXT_WEIGHT = 0.55
GLIMPSED_ABOVE = 0.4


@dataclass(frozen=True)
class Context:
    crop: Crop
    probabilities: np.ndarray  # of each label value
    # The same pass outlines the skin in this box.
    trunk: Box
    skin_logits: torch.Tensor

    @classmethod
    def of(cls, network: ABCNet, scan: Volume, trunk: Box) -> "Context":
        crop = Crop.around(trunk, scan.grid)
        skin_logits, classes = run_abcnet(network, crop.intensities(scan), Organ.SKIN)
        probabilities = classes.softmax(dim=0)
        coarse = Crop(crop.box, tuple(probabilities.shape[1:]))
        return cls(coarse, (probabilities * coarse.in_view(scan.grid)).numpy(), trunk, skin_logits)

    def locate(self, organ: Organ, pair: tuple[Organ, ...], found: SliceBoxes) -> Box | None:
        """The box that DL-R and the context agree on; failing that, the box of whichever is sure."""
        box = merge(replace(found, scores=self._belief(organ, pair, found)))
        if box is None and found.scores.max() > GLIMPSED_ABOVE:
            box = self._box(organ)
        if box is None and len(pair) == 2:
            box = merge(replace(found, scores=found.scores * self._on_side(pair.index(organ), found)))
        return box

    def _on_side(self, side: int, found: SliceBoxes) -> np.ndarray:
        """Whether each whole slice holds more lung and kidney of this side, 0 for left, than of the other."""
        masses = self.probabilities[np.array([LUNGS, KIDNEYS])].sum(axis=(0, 3, 4))
        slabs = (region[0] for region in self._regions(found))
        return np.array([masses[side, slab].sum() > masses[1 - side, slab].sum() for slab in slabs])

    def _belief(self, organ: Organ, pair: tuple[Organ, ...], found: SliceBoxes) -> np.ndarray:
        """For each slice, from 0 to 1, how sure DL-R and the context together are that its box holds `organ`.

        A slice through a curved spine can hold both of a pair, so half of the pair's mass is a full share.
        """
        regions = self._regions(found)
        masses = np.array(
            [[self.probabilities[side.value][region].sum() for side in pair] for region in regions]
        )
        share = np.minimum(2 * masses[:, pair.index(organ)] / (masses.sum(axis=1) + 1e-12), 1)
        support = np.array([self.probabilities[organ.value][region].max(initial=0) for region in regions])
        return share * (found.scores * (1 - CONTEXT_WEIGHT) + support * CONTEXT_WEIGHT)

    def _regions(self, found: SliceBoxes) -> list[tuple[slice, ...]]:
        """The cells that each slice's box touches."""
        cells = self.crop.from_scan(found.box(np.arange(len(found.scores))))
        starts, stops = (
            ends.clip(0).astype(int).tolist() for ends in (np.floor(cells.lower), np.ceil(cells.upper))
        )
        return [tuple(map(slice, *ends)) for ends in zip(starts, stops, strict=True)]

    def _box(self, organ: Organ) -> Box | None:
        box = Box.around(largest_part(self.probabilities[organ] > 0.4))
        return self.crop.to_scan(box) if box else None
