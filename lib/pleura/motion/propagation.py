"""From labelled phases to the whole breathing cycle."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pleura.errors import PleuraError
from pleura.imaging.label import Label
from pleura.imaging.organs import ORGANS, Organ
from pleura.imaging.structures import HEMIDIAPHRAGMS, Structure
from pleura.imaging.volume import Volume
from pleura.motion import neighbours
from pleura.motion.body_shift import SHIFTED, SHIFTED_MM, body_shift_mm
from pleura.motion.box_seeding import BoxSeeding, tight_boxes
from pleura.motion.carrying import Carrying
from pleura.motion.cycle import Cycle
from pleura.motion.likeness import Likeness
from pleura.motion.solid_organs import SOLID_ORGANS, VOLUME_CHANGES, changes_volume, whole_volume_ml
from pleura.segmentation.hemidiaphragms import with_hemidiaphragms
from pleura.segmentation.prediction import Prediction
from pleura.segmentation.segmenter import Segmenter

METHODS = ("carry", "boxes")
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
    structures: Collection[Structure] = ORGANS,
) -> Iterator[tuple[int, Prediction]]:
    """Yield the `wanted` phases (default: all) with their predictions, lazily, those nearest to a seed first.

    Seeds go by structure. What a phase's own seed traces or marks is kept, with confidence 1, and the others
    come from the seeds that know them. Organs that no seed knows are segmented afresh if `segment_unknown`,
    as are such own `structures` if the model has learnt them; such hemidiaphragms are drafted. A phase's
    result does not depend on which others are wanted. The iteration ends once `should_stop` returns true.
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
        propagation = Propagation(segmenter, cycle, seeds, method, structures=structures)
        for phase in sorted(phases, key=remoteness):
            if should_stop and should_stop():
                return
            yield phase, propagation.predict(phase, segment_unknown=segment_unknown)

    return results()


def to_segment(
    segmenter: Segmenter, structures: Collection[Structure], known: Collection[Structure]
) -> tuple[Structure, ...]:
    """The organs that are not `known`, and likewise those own `structures` that the model has learnt."""
    own = (one for one in structures if one not in (*ORGANS, *HEMIDIAPHRAGMS) and one in segmenter.proposable)
    return tuple(one for one in (*ORGANS, *own) if one not in known)


def check_method(method: str) -> None:
    if method not in METHODS:
        raise PleuraError(f"Unknown propagation method '{method}'. Choose {' or '.join(METHODS)}.")


class Propagation:
    """Decides where each structure of a phase comes from, and puts the parts together."""

    def __init__(
        self,
        segmenter: Segmenter,
        cycle: Cycle,
        seeds: Mapping[int, Label],
        method: str,
        *,
        structures: Collection[Structure] = ORGANS,
    ) -> None:
        self._segmenter, self.cycle, self._structures = segmenter, cycle, structures
        self._seeds = {phase: label.on(cycle.image(phase).grid) for phase, label in seeds.items()}
        self._carrying = Carrying(segmenter, cycle, self._seeds)
        self._boxes = BoxSeeding(segmenter, cycle, self._seeds) if method == "boxes" else None

    def predict(self, phase: int, *, segment_unknown: bool = True) -> Prediction:
        image = self.cycle.image(phase)
        own = self._seeds.get(phase) or Label.from_masks({}, image.grid)
        absent, out_of_view, origins = set(own.absent), set(own.out_of_view), {}
        known = frozenset[Structure]().union(*(label.known for label in self._seeds.values()))
        for structure in sorted(known - own.known):
            nearest = self._nearest_knowing(structure, phase)
            if structure in nearest.marked:
                (absent if structure in nearest.absent else out_of_view).add(structure)
            else:
                origins[structure] = self._tracing(structure)

        proposals = [self._propagated(phase, origins)] if origins else []
        if segment_unknown and (unknown := to_segment(self._segmenter, self._structures, known)):
            proposals.append(self._segmenter.segment(image, organs=unknown))

        label, confidence = own, dict.fromkeys(own.traced, 1.0)
        for proposal in proposals:
            label = label.completed_with(proposal.label) if label.traced else proposal.label
            confidence = {**proposal.confidence, **confidence}
        label = replace(
            label, absent=frozenset(absent), out_of_view=frozenset(out_of_view), unreadable=own.unreadable
        )
        if phase not in self._seeds and (marked := self._marking_unreadable()):
            seed = neighbours.nearest(phase, marked, self.cycle.count)
            label = replace(label, unreadable=(self._boxes or self._carrying).unreadable(phase, seed))
        flags = {organ: reasons for proposal in proposals for organ, reasons in proposal.flags.items()}
        found = Prediction(label, tight_boxes(label), {one: confidence[one] for one in label.traced}, flags)
        return with_hemidiaphragms(found, [one for one in self._structures if one not in known])

    def _by_method(self, phase: int, origins: Mapping[Structure, Sequence[int]]) -> Prediction:
        """Own structures are carried by either method, since no network delineates them from a box."""
        if self._boxes is None:
            return self._carrying.predict(phase, origins)
        organs = {one: seeds for one, seeds in origins.items() if isinstance(one, Organ)}
        found = self._boxes.predict(phase, organs)
        if own := {one: seeds for one, seeds in origins.items() if one not in organs}:
            carried = self._carrying.predict(phase, own)
            label = replace(found.label, own=carried.label.own)
            return replace(found, label=label, confidence={**found.confidence, **carried.confidence})
        return found

    def _propagated(self, phase: int, origins: Mapping[Structure, Sequence[int]]) -> Prediction:
        """Refuses seeds that show another body, and flags the organs from those that may."""
        used = {organ: neighbours.weights(phase, seeds, self.cycle.count) for organ, seeds in origins.items()}
        likeness = {seed: self.cycle.likeness(phase, seed) for seed in sorted(set().union(*used.values()))}
        for seed, found in likeness.items():
            if found is Likeness.DIFFERENT:
                raise PleuraError(
                    f"Phases {phase} and {seed} do not show the same body, so no label is propagated between "
                    "them. Make scans of different people separate subjects, or segment each phase afresh."
                )
        prediction = self._by_method(phase, origins)
        confidence, flags = dict(prediction.confidence), dict(prediction.flags)
        for organ in prediction.label.traced:
            if any(likeness[seed] is Likeness.DOUBTFUL for seed in used[organ]):
                confidence[organ] = min(confidence[organ], DOUBTFUL_CONFIDENCE)
                flags[organ] = (*flags.get(organ, ()), DOUBTFUL_FLAG)
        for organ, flag in self._implausible(phase, prediction.label, used):
            flags[organ] = tuple(dict.fromkeys((*flags.get(organ, ()), flag)))
        return replace(prediction, confidence=confidence, flags=flags)

    def _implausible(
        self, phase: int, label: Label, used: Mapping[Structure, Collection[int]]
    ) -> Iterator[tuple[Structure, str]]:
        """Flags for what a breath alone does not explain."""
        for seed in sorted(set().union(*used.values())):
            pair, images = (self._seeds[seed], label), [self.cycle.image(seed), self.cycle.image(phase)]
            organs = [organ for organ in label.traced if seed in used[organ]]
            if np.linalg.norm(body_shift_mm(pair, images)) > SHIFTED_MM:
                yield from ((organ, SHIFTED) for organ in organs)
            for organ in set(SOLID_ORGANS).intersection(organs):
                if changes_volume([ml for one in pair if (ml := whole_volume_ml(one, organ))], label.grid):
                    yield organ, VOLUME_CHANGES

    def _tracing(self, structure: Structure) -> list[int]:
        return [seed for seed, label in self._seeds.items() if structure in label.traced]

    def _marking_unreadable(self) -> list[int]:
        return [
            seed
            for seed, label in self._seeds.items()
            if label.unreadable is not None and label.unreadable.any()
        ]

    def _nearest_knowing(self, structure: Structure, phase: int) -> Label:
        """Where seeds disagree on whether a structure is there, the nearest decides."""
        knowing = [seed for seed, label in self._seeds.items() if structure in label.known]
        return self._seeds[neighbours.nearest(phase, knowing, self.cycle.count)]
