"""From labelled phases to the whole breathing cycle."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pleura.errors import PleuraError
from pleura.imaging.label import Label
from pleura.imaging.organs import ORGANS, Organ
from pleura.imaging.volume import Volume
from pleura.motion import neighbours
from pleura.motion.body_shift import SHIFTED, SHIFTED_MM, body_shift_mm
from pleura.motion.box_seeding import BoxSeeding, tight_boxes
from pleura.motion.carrying import Carrying
from pleura.motion.cycle import Cycle
from pleura.motion.likeness import Likeness
from pleura.motion.solid_organs import SOLID_ORGANS, VOLUME_CHANGES, changes_volume, whole_volume_ml
from pleura.segmentation.prediction import Prediction
from pleura.segmentation.segmenter import Segmenter

_METHODS: dict[str, type[Carrying | BoxSeeding]] = {"carry": Carrying, "boxes": BoxSeeding}
METHODS = tuple(_METHODS)
DOUBTFUL_FLAG = "its seed may show another body"
DOUBTFUL_CONFIDENCE = 0.5


def propagate(
    segmenter: Segmenter,
    images: Sequence[Volume] | Cycle,
    seeds: Mapping[int, Label],
    *,
    method: str = "carry",
    wanted: Iterable[int] | None = None,
    should_stop: Callable[[], bool] | None = None,
    segment_unknown: bool = True,
) -> Iterator[tuple[int, Prediction]]:
    """Yield the `wanted` phases (default: all) with their predictions, lazily, those nearest to a seed first.

    Seeds go by organ: what a phase's own seed traces or marks absent is kept, with confidence 1; other organs
    come from the seeds that know them, and those that no seed knows are segmented afresh if
    `segment_unknown`. A phase's result does not depend on which others are wanted. The iteration ends early
    once `should_stop` returns true.
    """
    cycle = images if isinstance(images, Cycle) else Cycle(images)
    phases = set(range(cycle.count) if wanted is None else wanted)
    check_method(method)
    for phase in phases | set(seeds):
        if not 0 <= phase < cycle.count:
            raise PleuraError(f"There is no phase {phase}: the phases run from 0 to {cycle.count - 1}.")

    def remoteness(phase: int) -> tuple[int, int]:
        return min((neighbours.distance(phase, seed, cycle.count) for seed in seeds), default=0), phase

    def results() -> Iterator[tuple[int, Prediction]]:
        propagation = Propagation(segmenter, cycle, seeds, method)
        for phase in sorted(phases, key=remoteness):
            if should_stop and should_stop():
                return
            yield phase, propagation.predict(phase, segment_unknown=segment_unknown)

    return results()


def check_method(method: str) -> None:
    if method not in METHODS:
        raise PleuraError(f"Unknown propagation method '{method}'. Choose {' or '.join(METHODS)}.")


class Propagation:
    """Decides where each organ of a phase comes from, and puts the parts together."""

    def __init__(self, segmenter: Segmenter, cycle: Cycle, seeds: Mapping[int, Label], method: str) -> None:
        self._segmenter, self.cycle = segmenter, cycle
        self._seeds = {phase: label.on(cycle.image(phase).grid) for phase, label in seeds.items()}
        self._method = _METHODS[method](segmenter, cycle, self._seeds)

    def predict(self, phase: int, *, segment_unknown: bool = True) -> Prediction:
        image = self.cycle.image(phase)
        own = self._seeds.get(phase) or Label.from_masks({}, image.grid)
        absent = frozenset(organ for organ in own.untraced if self._is_absent(organ, phase))
        tracings = {organ: self._tracing(organ) for organ in own.untraced if organ not in absent}

        proposals = []
        if origins := {organ: seeds for organ, seeds in tracings.items() if seeds}:
            proposals.append(self._propagated(phase, origins))
        if segment_unknown and (unknown := tuple(organ for organ in tracings if organ not in origins)):
            proposals.append(self._segmenter.segment(image, organs=unknown))

        label, confidence = own, dict.fromkeys(ORGANS, 1.0)
        for proposal in proposals:
            label = label.completed_with(proposal.label) if label.traced else proposal.label
            confidence.update(proposal.confidence)
        label = replace(label, absent=own.absent | absent, unreadable=own.unreadable)
        if phase not in self._seeds and (marked := self._marking_unreadable()):
            seed = neighbours.nearest(phase, marked, self.cycle.count)
            label = replace(label, unreadable=self._method.unreadable(phase, seed))
        flags = {organ: reasons for proposal in proposals for organ, reasons in proposal.flags.items()}
        return Prediction(
            label, tight_boxes(label), {organ: confidence[organ] for organ in label.traced}, flags
        )

    def _propagated(self, phase: int, origins: Mapping[Organ, Sequence[int]]) -> Prediction:
        """Refuses seeds that show another body, and flags the organs from those that may."""
        used = {organ: neighbours.weights(phase, seeds, self.cycle.count) for organ, seeds in origins.items()}
        likeness = {seed: self.cycle.likeness(phase, seed) for seed in sorted(set().union(*used.values()))}
        for seed, found in likeness.items():
            if found is Likeness.DIFFERENT:
                raise PleuraError(
                    f"Phases {phase} and {seed} do not show the same body, so no label is propagated between "
                    "them. Make scans of different people separate subjects, or segment each phase afresh."
                )
        prediction = self._method.predict(phase, origins)
        confidence, flags = dict(prediction.confidence), dict(prediction.flags)
        for organ in prediction.label.traced:
            if any(likeness[seed] is Likeness.DOUBTFUL for seed in used[organ]):
                confidence[organ] = min(confidence[organ], DOUBTFUL_CONFIDENCE)
                flags[organ] = (*flags.get(organ, ()), DOUBTFUL_FLAG)
        for organ, flag in self._implausible(phase, prediction.label, used):
            flags[organ] = tuple(dict.fromkeys((*flags.get(organ, ()), flag)))
        return replace(prediction, confidence=confidence, flags=flags)

    def _implausible(
        self, phase: int, label: Label, used: Mapping[Organ, Collection[int]]
    ) -> Iterator[tuple[Organ, str]]:
        """Flags for what a breath alone does not explain."""
        for seed in sorted(set().union(*used.values())):
            pair, images = (self._seeds[seed], label), [self.cycle.image(seed), self.cycle.image(phase)]
            organs = [organ for organ in label.traced if seed in used[organ]]
            if np.linalg.norm(body_shift_mm(pair, images)) > SHIFTED_MM:
                yield from ((organ, SHIFTED) for organ in organs)
            for organ in set(SOLID_ORGANS).intersection(organs):
                if changes_volume([ml for one in pair if (ml := whole_volume_ml(one, organ))], label.grid):
                    yield organ, VOLUME_CHANGES

    def _tracing(self, organ: Organ) -> list[int]:
        return [seed for seed, label in self._seeds.items() if organ in label.traced]

    def _marking_unreadable(self) -> list[int]:
        return [
            seed
            for seed, label in self._seeds.items()
            if label.unreadable is not None and label.unreadable.any()
        ]

    def _is_absent(self, organ: Organ, phase: int) -> bool:
        """Where seeds disagree, the nearest decides."""
        knowing = [seed for seed, label in self._seeds.items() if organ not in label.untraced]
        return (
            bool(knowing)
            and organ in self._seeds[neighbours.nearest(phase, knowing, self.cycle.count)].absent
        )
