"""The paper's propagation: only boxes pass from phase to phase."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.structures import Structure
from pleura.motion import neighbours
from pleura.motion.cycle import Cycle
from pleura.segmentation.prediction import Prediction
from pleura.segmentation.segmenter import Segmenter


class BoxSeeding:
    """Delineates each organ around its box in the previous phase, on the way from the nearest seed."""

    def __init__(self, segmenter: Segmenter, cycle: Cycle, seeds: Mapping[int, Label]) -> None:
        self._segmenter, self._cycle, self._seeds = segmenter, cycle, seeds
        self._corners: dict[tuple[int, Structure], np.ndarray] = {}

    def predict(self, phase: int, origins: Mapping[Organ, Collection[int]]) -> Prediction:
        """The organs of `origins`, which gives the seeds that trace each."""
        count, grid = self._cycle.count, self._cycle.grid(phase)
        behind = {
            organ: neighbours.previous(phase, neighbours.nearest(phase, seeds, count), count)
            for organ, seeds in origins.items()
        }
        for neighbour in set(behind.values()):
            self._reach(neighbour, {organ: origins[organ] for organ in origins if behind[organ] == neighbour})
        corners: dict[Structure, np.ndarray] = {o: self._corners[behind[o], o] for o in origins}
        boxes = {organ: Box.from_world(corners[organ], grid).clipped(grid.shape) for organ in origins}
        boxes = {organ: box for organ, box in boxes.items() if box.size.all()}
        prediction = self._segmenter.segment(self._cycle.image(phase), organs=tuple(boxes), boxes=boxes)
        # An organ lost in one phase is looked for again in the next, in its last box.
        corners |= {organ: box.to_world(grid) for organ, box in tight_boxes(prediction.label).items()}
        self._corners |= {(phase, organ): corners[organ] for organ in origins}
        return prediction

    def unreadable(self, phase: int, seed: int) -> np.ndarray | None:
        return self._seeds[seed].on(self._cycle.image(phase).grid).unreadable

    def _reach(self, phase: int, origins: Mapping[Organ, Collection[int]]) -> None:
        """Find these organs' boxes in a phase, unless they are known."""
        unknown = {organ: seeds for organ, seeds in origins.items() if (phase, organ) not in self._corners}
        if any(phase in seeds for seeds in unknown.values()):
            grid = self._seeds[phase].grid.canonical()
            for organ, box in tight_boxes(self._seeds[phase]).items():
                self._corners[phase, organ] = box.to_world(grid)
        if unlabelled := {organ: seeds for organ, seeds in unknown.items() if phase not in seeds}:
            self.predict(phase, unlabelled)


def tight_boxes(label: Label) -> dict[Structure, Box]:
    """On the label's canonical grid."""
    masks = label.on(label.grid.canonical()).masks()
    return {organ: box for organ, mask in masks.items() if (box := Box.around(mask))}
