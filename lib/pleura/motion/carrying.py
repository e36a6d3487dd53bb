"""Propagation that carries the annotator's own masks along the motion.

Each phase is registered straight to its seeds, not through the phases between, so errors cannot add up.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from pleura.imaging.label import Label
from pleura.imaging.organs import INNER_ORGANS, LUNGS, Organ
from pleura.imaging.overlap import dice
from pleura.imaging.structures import OwnStructure, Structure
from pleura.imaging.volume import Volume
from pleura.motion import neighbours, tissue
from pleura.motion.cycle import Cycle
from pleura.motion.displacement import Displacement
from pleura.motion.lungs import emptied_lung, filled_lung
from pleura.motion.network_correction import SeedOutput, agreement, corrected
from pleura.motion.solid_organs import SOLID_ORGANS
from pleura.motion.surface import Surface, flattened
from pleura.motion.tracing import Tracing
from pleura.segmentation.delineation import Outline
from pleura.segmentation.prediction import Prediction
from pleura.segmentation.segmenter import Segmenter

# The field that starts from the fuller lung measures a breath better than the opposite one. So a lung that
# shrinks to this part of its volume is pushed from the seed's grid instead of pulled.
EMPTIED_TO = 0.95
ROUND_TRIP_MARGIN_MM = 10.0
ROUND_TRIP_SAMPLE_MM = 2.5


@dataclass(frozen=True)
class _Side:
    """What one seed gives a phase. `pulled` owes nothing to `back`, which can therefore check it."""

    tracing: Tracing
    outputs: Mapping[Structure, SeedOutput]
    motion: Displacement
    back: Displacement
    pulled: Mapping[Structure, Surface]
    moved: Mapping[Structure, Surface]
    lung_ml: Mapping[Structure, float]


class Carrying:
    def __init__(self, segmenter: Segmenter, cycle: Cycle, seeds: Mapping[int, Label]) -> None:
        self._segmenter, self._cycle, self._seeds = segmenter, cycle, seeds
        self._studied: dict[int, tuple[Tracing, dict[Structure, SeedOutput]]] = {}

    def predict(self, phase: int, origins: Mapping[Structure, Collection[int]]) -> Prediction:
        """The structures of `origins`, which gives the seeds that trace each."""
        image = self._cycle.image(phase)
        weights = {
            organ: neighbours.weights(phase, seeds, self._cycle.count) for organ, seeds in origins.items()
        }
        sides = {seed: self._side(phase, seed) for seed in set().union(*weights.values())}
        scan = self._segmenter.prepare(image)
        surfaces, sheets, confidence = {}, {}, dict[Structure, float]()
        for organ, shares in weights.items():
            nearest = sides[neighbours.nearest(phase, shares, self._cycle.count)]
            # Two sheets that miss each other by a voxel have no blend, so the nearest seed alone gives one.
            if isinstance(organ, OwnStructure) and (sheet := nearest.tracing.sheets.get(organ)):
                sheets[organ], confidence[organ] = sheet.carried(nearest.motion, nearest.back)
            elif parts := [
                (sides[seed], share) for seed, share in shares.items() if organ in sides[seed].moved
            ]:
                surfaces[organ], confidence[organ] = self._combine(scan, organ, parts)
        label = flattened(surfaces, scan.grid)
        return Prediction(replace(label, own={**label.own, **sheets}).on(image.grid), {}, confidence)

    def unreadable(self, phase: int, seed: int) -> np.ndarray | None:
        label = self._seeds[seed].on(self._cycle.grid(seed))
        assert label.unreadable is not None
        moved = Surface.of(label.unreadable, label.grid).carried(self._cycle.motion(phase, seed))
        return (
            Volume(moved.mask(), moved.grid.affine).on(self._cycle.image(phase).grid).array if moved else None
        )

    def _combine(
        self, scan: Volume, organ: Structure, parts: list[tuple[_Side, float]]
    ) -> tuple[Surface, float]:
        surface = Surface.blend([(side.tracing.finished(organ, side.moved), share) for side, share in parts])
        total, part_count = sum(share for _, share in parts), 1
        outline = self._outline(scan, organ, surface)
        agreed, confidence = agreement(outline, surface), 0.0
        for side, share in parts:
            traced = side.tracing.surfaces[organ]
            lost = side.outputs[organ].dice - agreed if organ in side.outputs else 0
            confidence += share * _expected_dice(organ, traced, side.pulled[organ], side.back, lost)
            part_count = max(part_count, traced.part_count)
        if outline:
            outputs = [(side.outputs[organ], side.motion, share / total) for side, share in parts]
            surface = corrected(surface, outline, outputs)
        if organ in LUNGS:
            volume_ml = sum(share * side.lung_ml[organ] for side, share in parts) / total
            surface = tissue.with_volume(surface, volume_ml)
        return surface.without_specks(part_count), confidence

    def _side(self, phase: int, seed: int) -> _Side:
        motion = self._cycle.motion(phase, seed)
        tracing, outputs = self._study(seed)
        pulled, traced = tracing.carried(motion), tracing.surfaces
        lungs = [lung for lung in LUNGS if lung in pulled]
        emptied = [lung for lung in lungs if pulled[lung].volume_ml < EMPTIED_TO * traced[lung].volume_ml]
        back = self._cycle.motion(seed, phase) if emptied else self._cycle.rough_motion(seed, phase)
        emptying = tissue.with_open_recesses(back, [traced[lung] for lung in emptied])
        filling = tissue.with_open_recesses(motion, [pulled[lung] for lung in lungs if lung not in emptied])
        ratios = tissue.volume_ratios(emptying, motion.grid) if emptied else None
        moved, lung_ml = dict(pulled), dict[Structure, float]()
        for organ, carried in pulled.items():
            if ratios is not None and organ in emptied:
                moved[organ], lung_ml[organ] = emptied_lung(traced[organ], carried, emptying, ratios)
            elif organ in LUNGS:
                moved[organ], lung_ml[organ] = filled_lung(traced[organ], carried, filling)
            elif organ is not Organ.SKIN:
                moved[organ] = tissue.held_solid(carried, traced[organ], motion)
        return _Side(tracing, outputs, motion, back, pulled, moved, lung_ml)

    def _study(self, seed: int) -> tuple[Tracing, dict[Structure, SeedOutput]]:
        if seed not in self._studied:
            scan = self._segmenter.prepare(self._cycle.image(seed))
            tracing = Tracing(self._seeds[seed].on(scan.grid))
            outputs: dict[Structure, SeedOutput] = {
                organ: SeedOutput.of(self._outline(scan, organ, traced), traced)
                for organ, traced in tracing.surfaces.items()
                if organ in INNER_ORGANS
            }
            self._studied[seed] = tracing, outputs
        return self._studied[seed]

    def _outline(self, scan: Volume, organ: Structure, guide: Surface) -> Outline | None:
        # The network sees the skin at some 5 mm, far coarser than it is carried.
        if isinstance(organ, OwnStructure) or organ is Organ.SKIN or not guide.tight_box:
            return None
        return self._segmenter.delineate(scan, {organ: guide.tight_box}, {organ: guide.mask()}).get(organ)


def _expected_dice(
    organ: Structure, seed: Surface, carried: Surface, back: Displacement, lost: float
) -> float:
    """1 less three signs of error. `lost` is ABCNet's Dice with the seed less that with the carried mask."""
    return max(1 - _round_trip(seed, carried, back) - max(lost, 0) - _volume_drift(organ, seed, carried), 0)


def _round_trip(seed: Surface, carried: Surface, back: Displacement) -> float:
    """The mask is carried back by a registration of its own, which makes other mistakes."""
    spacing = seed.grid.spacing
    box = seed.box.enlarged(np.ceil(ROUND_TRIP_MARGIN_MM / spacing)).clipped(seed.grid.shape)
    strides = (ROUND_TRIP_SAMPLE_MM // spacing).clip(1).astype(int)
    region = tuple(
        slice(part.start, part.stop, stride) for part, stride in zip(box.slices, strides, strict=True)
    )
    began = seed.over(box)[:: strides[0], :: strides[1], :: strides[2]]
    return 1 - dice(began > 0, carried.pulled(back, region) > 0)


def _volume_drift(organ: Structure, seed: Surface, carried: Surface) -> float:
    """The least error that explains a change in volume, for a solid organ that is wholly in view."""
    if organ not in SOLID_ORGANS or seed.leaves_view or carried.leaves_view:
        return 0.0
    return abs(seed.volume_ml - carried.volume_ml) / (seed.volume_ml + carried.volume_ml)
