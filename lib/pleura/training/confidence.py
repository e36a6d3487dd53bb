"""Training the confidence head on the model's own failures in simulated scans."""

import numpy as np
import torch

from pleura.imaging.overlap import dice
from pleura.networks.confidence_head import ConfidenceHead
from pleura.networks.runtime import device
from pleura.segmentation.confidence import log_error, signs_of_error
from pleura.segmentation.segmenter import Segmenter
from pleura.simulation.scans import simulate_scan
from pleura.training.simulated import Simulator

STEPS_PER_SCAN = 150
# A missed blunder costs more than a needless look, so the head aims at this quantile of the error.
CAUTION = 0.75
WEIGHT_PENALTY = 0.004


class ConfidenceLoss:
    """Segments a new scan now and then, and returns the head's loss on all the outlines so far."""

    def __init__(
        self, head: ConfidenceHead, segmenter: Segmenter, simulator: Simulator, rng: np.random.Generator
    ) -> None:
        self._head, self._segmenter, self._simulator, self._rng = head, segmenter, simulator, rng
        self._rows, self._steps = torch.zeros(0), 0

    def __call__(self) -> torch.Tensor:
        while not len(self._rows) or self._steps >= STEPS_PER_SCAN:
            self._rows, self._steps = torch.cat([self._rows, self._new_rows()]), 0
        self._steps += 1
        rows = self._rows.to(device())
        excess = rows[:, -1] - self._head(rows[:, :-1])
        pinball = torch.maximum(CAUTION * excess, (CAUTION - 1) * excess).mean()
        return pinball + WEIGHT_PENALTY * self._head.linear.weight.square().sum()

    def _new_rows(self) -> torch.Tensor:
        """For each outline in a scan, its signs and its true error."""
        image, truth = simulate_scan(self._rng, self._simulator.body(), self._rng.uniform(1.3, 1.8))
        scan = self._segmenter.prepare(image)
        boxes = self._segmenter.recognise(scan)
        rows = [
            [
                *signs_of_error(scan, organ, outline, boxes),
                log_error(dice(outline.mask(scan.grid.shape), truth.mask(organ))),
            ]
            for organ, outline in self._segmenter.delineate(scan, boxes).items()
            if outline.draft
        ]
        return torch.tensor(rows, dtype=torch.float32)
