"""Predicting every phase of a cycle by one method, so that its phases can be compared.

Phases that are segmented one by one err independently, which swamps a tidal volume. So an organ that nobody
has traced is segmented in one phase only, and carried from there like a traced one.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pleura.imaging.label import Label
from pleura.imaging.organs import LUNGS, ORGANS
from pleura.imaging.structures import Structure
from pleura.imaging.volume import Volume
from pleura.motion.propagation import propagate, to_segment
from pleura.segmentation.prediction import Prediction
from pleura.segmentation.segmenter import Segmenter


@dataclass(frozen=True)
class CyclePrediction:
    """The structures in `segmented` were segmented in the phase `start` and carried to the others."""

    phases: Sequence[Prediction]
    segmented: frozenset[Structure]
    start: int


def predict_cycle(
    segmenter: Segmenter,
    images: Sequence[Volume],
    seeds: Mapping[int, Label],
    structures: Collection[Structure] = ORGANS,
) -> CyclePrediction:
    """What the seeds trace or mark is kept. An organ that the model does not find stays untraced.

    Own `structures` that no seed knows are segmented if the model has learnt them, or else drafted in
    each phase if they are hemidiaphragms.
    """
    unknown = to_segment(segmenter, structures, [one for seed in seeds.values() for one in seed.known])
    start, first, seeds = 0, None, dict(seeds)
    if unknown:
        start = _starting_phase(segmenter, images, seeds)
        first = segmenter.segment(images[start], organs=unknown)
        seeds[start] = seeds[start].completed_with(first.label) if start in seeds else first.label
    segmented = frozenset(unknown).intersection(seeds[start].traced if first else ())
    results = dict(propagate(segmenter, images, seeds, segment_unknown=False, structures=structures))
    phases = [results[phase] for phase in range(len(images))]
    phases = [_inheriting(p, first, segmented) if first else p for p in phases]
    return CyclePrediction(phases, segmented, start)


def _starting_phase(segmenter: Segmenter, images: Sequence[Volume], seeds: Mapping[int, Label]) -> int:
    """The phase with the fullest lungs: their recesses are open there, and closing them is the easier way."""

    def ranks() -> Iterator[tuple[int, float, int]]:
        for phase, seed in seeds.items():
            if lungs := set(LUNGS).intersection(seed.traced):
                yield len(lungs), _lungs_ml(seed), phase

    def segmented_rank(phase: int) -> tuple[int, float]:
        found = segmenter.segment(images[phase], organs=LUNGS)
        return len(set(found.label.traced).difference(found.flags)), _lungs_ml(found.label)

    if traced := max(ranks(), default=None):
        return traced[-1]
    return max(range(len(images)), key=segmented_rank) if len(images) > 1 else 0


def _lungs_ml(label: Label) -> float:
    return sum(np.count_nonzero(label.mask(lung)) for lung in LUNGS) * label.grid.voxel_ml


def _inheriting(carried: Prediction, first: Prediction, organs: frozenset[Structure]) -> Prediction:
    """Carrying takes its seed as right, so the model's doubts about that seed are added."""
    confidence, flags = dict(carried.confidence), dict(carried.flags)
    for organ in organs.intersection(confidence):
        confidence[organ] = min(confidence[organ], first.confidence[organ])
        if reasons := (*first.flags.get(organ, ()), *flags.get(organ, ())):
            flags[organ] = reasons
    return replace(carried, confidence=confidence, flags=flags)
