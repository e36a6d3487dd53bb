"""Propagation that carries the annotator's own masks along the motion.

Each phase is registered straight to its seeds, not through the phases between, so errors cannot add up.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from pleura.imaging.label import Label
from pleura.imaging.organs import LUNGS, Organ
from pleura.imaging.volume import Volume
from pleura.motion import sources, tissue
from pleura.motion.confidence import Signs
from pleura.motion.cycle import Cycle
from pleura.motion.displacement import Displacement
from pleura.motion.second_opinion import Record, agreement, revised
from pleura.motion.surface import Surface, flattened
from pleura.motion.tracing import Tracing
from pleura.segmentation.delineation import Outline
from pleura.segmentation.segmenter import Segmenter

# The field that starts from the fuller lung measures a breath better than the opposite one. So a lung that
# shrinks to this part of its volume is pushed from the seed's grid instead of pulled.
EMPTIED_TO = 0.95


@dataclass(frozen=True)
class _Side:
    """What one seed gives a phase. `pulled` owes nothing to `back`, which can therefore check it."""

    tracing: Tracing
    records: Mapping[Organ, Record]
    motion: Displacement
    back: Displacement
    pulled: Mapping[Organ, Surface]
    moved: Mapping[Organ, Surface]
    lung_ml: Mapping[Organ, float]


class Carrying:
    def __init__(self, segmenter: Segmenter, cycle: Cycle, seeds: Mapping[int, Label]) -> None:
        self._segmenter, self._cycle, self._seeds = segmenter, cycle, seeds
        self._studied: dict[int, tuple[Tracing, dict[Organ, Record]]] = {}

    def predict(
        self, phase: int, origins: Mapping[Organ, Collection[int]]
    ) -> tuple[Label, Mapping[Organ, float]]:
        """The organs of `origins`, which gives the seeds that trace each, and their confidences."""
        image = self._cycle.image(phase)
        weights = {
            organ: sources.weights(phase, seeds, self._cycle.count) for organ, seeds in origins.items()
        }
        sides = {seed: self._side(phase, seed) for seed in set().union(*weights.values())}
        scan = self._segmenter.prepare(image)
        surfaces, confidence = {}, {}
        for organ, shares in weights.items():
            if parts := [
                (sides[seed], share) for seed, share in shares.items() if organ in sides[seed].moved
            ]:
                surfaces[organ], confidence[organ] = self._combine(scan, organ, parts)
        return flattened(surfaces, scan.grid).on(image.grid), confidence

    def unreadable(self, phase: int, seed: int) -> np.ndarray | None:
        label = self._seeds[seed].on(self._cycle.grid(seed))
        assert label.unreadable is not None
        moved = Surface.of(label.unreadable, label.grid).carried(self._cycle.motion(phase, seed))
        return (
            Volume(moved.mask(), moved.grid.affine).on(self._cycle.image(phase).grid).array if moved else None
        )

    def _combine(self, scan: Volume, organ: Organ, parts: list[tuple[_Side, float]]) -> tuple[Surface, float]:
        surface = Surface.blend([(side.tracing.finished(organ, side.moved), share) for side, share in parts])
        total, part_count = sum(share for _, share in parts), 1
        outline = self._outline(scan, organ, surface)
        agreed, confidence = agreement(outline, surface), 0.0
        for side, share in parts:
            traced = side.tracing.surfaces[organ]
            lost = side.records[organ].dice - agreed if organ in side.records else 0
            confidence += share * Signs.of(organ, traced, side.pulled[organ], side.back, lost).expected_dice
            part_count = max(part_count, traced.part_count)
        if outline:
            records = [(side.records[organ], side.motion, share / total) for side, share in parts]
            surface = revised(surface, outline, records)
        if organ in LUNGS:
            volume_ml = sum(share * side.lung_ml[organ] for side, share in parts) / total
            # The count of voxels and the field's own measure err in different ways.
            surface = tissue.with_volume(surface, (surface.volume_ml + volume_ml) / 2)
        return surface.without_specks(part_count), confidence

    def _side(self, phase: int, seed: int) -> _Side:
        motion = self._cycle.motion(phase, seed)
        tracing, records = self._study(seed)
        pulled, traced = tracing.carried(motion), tracing.surfaces
        lungs = [lung for lung in LUNGS if lung in pulled]
        emptied = [lung for lung in lungs if pulled[lung].volume_ml < EMPTIED_TO * traced[lung].volume_ml]
        back = self._cycle.motion(seed, phase) if emptied else self._cycle.rough_motion(seed, phase)
        moved, lung_ml = dict(pulled), {}
        for organ, carried in pulled.items():
            if organ in emptied:
                moved[organ] = carried.redrawn_from(traced[organ], back)
                lung_ml[organ] = tissue.emptied_ml(traced[organ], carried, back)
            elif organ in LUNGS:
                lung_ml[organ] = tissue.filled_ml(traced[organ], carried, motion)
            elif organ is not Organ.SKIN:
                moved[organ] = tissue.held_solid(carried, traced[organ], motion)
        return _Side(tracing, records, motion, back, pulled, moved, lung_ml)

    def _study(self, seed: int) -> tuple[Tracing, dict[Organ, Record]]:
        if seed not in self._studied:
            scan = self._segmenter.prepare(self._cycle.image(seed))
            tracing = Tracing(self._seeds[seed].on(scan.grid))
            records: dict[Organ, Record] = {
                organ: Record.of(self._outline(scan, organ, traced), traced)
                for organ, traced in tracing.surfaces.items()
                if organ is not Organ.SKIN
            }
            self._studied[seed] = tracing, records
        return self._studied[seed]

    def _outline(self, scan: Volume, organ: Organ, guide: Surface) -> Outline | None:
        # The network sees the skin at some 5 mm, far coarser than it is carried.
        if organ is Organ.SKIN or not guide.tight_box:
            return None
        return self._segmenter.delineate(scan, {organ: guide.tight_box}, {organ: guide.mask()}).get(organ)
