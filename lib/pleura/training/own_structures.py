"""Learning one of a lab's own solid structures."""

import copy
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch

from pleura.imaging.boxes import Box
from pleura.imaging.structures import OwnStructure
from pleura.networks.abcnet import ABCNet
from pleura.segmentation.crops import Crop
from pleura.segmentation.model import Model
from pleura.segmentation.own_structures import STARTING_ORGAN, LearntStructure
from pleura.segmentation.place import Place, widened
from pleura.segmentation.segmenter import Segmenter
from pleura.training.cases import Case, NextCase
from pleura.training.examples import Example, real_cases
from pleura.training.optimisers import optimisers_for
from pleura.training.outlines import batch_losses
from pleura.training.pool import CASES_KEPT
from pleura.training.run import Run
from pleura.training.samples import Sample, deformed, imperfect, sample_in

FIRST_RATE = 6e-3
CONTINUED_RATE = 2e-3
CROPS_PER_BATCH = 3
# Ends a run that has no limit of time.
MOST_STEPS = 5000
SCANS_FOR_PLACE = 12
# The chances of a crop as wide as the first search, and of one beside the structure, to teach "not here".
SEARCH_CHANCE = 0.4
ASIDE_CHANCE = 0.08


def learn_structure(
    model: Model, structure: OwnStructure, examples: Sequence[Example], run: Run
) -> LearntStructure:
    """Goes on from what `model` knows of the structure, or else from its ABCNet. `model` is not changed."""
    known = model.structures.get(structure)
    network, rng = copy.deepcopy(known.network if known else model.abcnet), np.random.default_rng()
    segmenter = Segmenter(model)
    place = _place(segmenter, structure, examples, run)
    cases = real_cases(rng, examples, model.standard_median)
    loss = StructureLoss(network, structure, place, segmenter, cases, rng)
    rate = CONTINUED_RATE if known else FIRST_RATE
    run.stage(
        f"structure-{structure.key}",
        (0, 1),
        network,
        loss,
        optimisers_for(network, rate),
        steps=MOST_STEPS,
    )
    return LearntStructure(network, place)


def _place(segmenter: Segmenter, structure: OwnStructure, examples: Sequence[Example], run: Run) -> Place:
    traced, scans = [example for example in examples if structure in example.traced], []
    for example in traced[:: -(-len(traced) // SCANS_FOR_PLACE)]:
        run.pause()
        case = Case.of(*example.read(), segmenter.model.standard_median)
        if box := Box.around(case.mask(structure)):
            scans.append((box, segmenter.recognise(case.scan), case.scan.grid))
    return Place.fit(scans)


class StructureLoss:
    """Draws a batch and returns the loss of one structure's network on it."""

    def __init__(
        self,
        network: ABCNet,
        structure: OwnStructure,
        place: Place,
        segmenter: Segmenter,
        next_case: NextCase,
        rng: np.random.Generator,
    ) -> None:
        self._network, self._structure, self._place = network, structure, place
        self._next_case, self._rng = next_case, rng
        self._recognise = lru_cache(CASES_KEPT)(segmenter.recognise)

    def __call__(self) -> torch.Tensor:
        # The norms keep their statistics: those of a few crops of one object would undo what was learnt.
        return batch_losses(self._network.eval(), [self._draw() for _ in range(CROPS_PER_BATCH)])[0].mean()

    def _draw(self) -> Sample:
        case = self._next_case()
        crop = Crop.around(self._box(case) or Box.whole(case.scan.grid.shape), case.scan.grid)
        return deformed(
            self._rng, sample_in(self._rng, case, crop, STARTING_ORGAN, case.mask(self._structure))
        )

    def _box(self, case: Case) -> Box | None:
        grid, draw = case.scan.grid, self._rng.random()
        if (tight := Box.around(case.mask(self._structure))) is None:
            return self._place.search_box(self._recognise(case.scan), grid)
        if draw < ASIDE_CHANCE:
            shift = self._rng.normal(0, tight.size)
            return widened(Box(tight.lower + shift, tight.upper + shift), np.zeros((2, 3)), grid)
        if draw < ASIDE_CHANCE + SEARCH_CHANCE and self._place.corners:
            error_mm = self._place.error_mm(self._place.corners)
            below, above = self._rng.normal(0, error_mm) / grid.spacing
            return widened(Box(tight.lower + below, tight.upper + above), error_mm, grid)
        return imperfect(self._rng, tight, grid)
