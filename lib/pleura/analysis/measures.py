"""Respiratory measures of one breathing cycle, each with its interval and the labels that it rests on."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pleura.analysis import margins
from pleura.analysis.diaphragm import Hemidiaphragm
from pleura.analysis.lung_motion import LungMotion
from pleura.analysis.quantities import STORED, TRACED, Derivation, Quantity
from pleura.errors import PleuraError
from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import LUNGS, Organ
from pleura.imaging.volume import Volume
from pleura.motion.body_shift import SHIFTED, SHIFTED_MM, body_shift_mm
from pleura.motion.solid_organs import SOLID_ORGANS, VOLUME_CHANGES, changes_volume, is_cut
from pleura.motion.timing import CycleTiming

CUT = "cut by the field of view"
UNREADABLE = "touches an unreadable region"
ABSENT = "absent"
PARTIAL_CYCLE = "lungs not traced in every phase"
PARADOXICAL = "paradoxical motion"
UNCERTAIN_ENDS = "end phases uncertain"
BOTH_LUNGS = "lungs"

# Ours: the chest wall tells inspiration if it accounts for this share of what the lungs gain and lose.
_CLEAR_WALL_SHARE = 0.04

Figures = dict[tuple[str, str], Quantity]
Ends = tuple[int, int]


class LabelledPhase(NamedTuple):
    """`submitted` are the organs that a person vouches for; the label's other organs are predictions."""

    label: Label
    submitted: frozenset[Organ]


@dataclass(frozen=True)
class Measures:
    """`volumes_ml[organ][phase]` exists where the organ is traced or absent.

    `figures` is keyed by (measure, organ); it is empty unless lungs are traced in two phases.
    `regional[lung][place]` holds the excursion in mm, and the velocity in mm/s if the phases have times.
    """

    phase_count: int
    volumes_ml: Mapping[Organ, Mapping[int, Quantity]]
    end_phases: Ends | None = None
    figures: Mapping[tuple[str, str], Quantity] = field(default_factory=dict)
    regional: Mapping[Organ, Mapping[str, tuple[Quantity, Quantity | None]]] = field(default_factory=dict)


def measure(
    cycle: Sequence[LabelledPhase],
    *,
    images: Sequence[Volume] | None = None,
    derivations: Mapping[tuple[int, Organ], Derivation] | None = None,
    timing: CycleTiming | None = None,
    end_phases: Ends | None = None,
) -> Measures:
    """Measure a cycle's labels.

    `images` let the body's own shift be found more exactly. `derivations`, by phase and organ, set the
    intervals. `timing` adds velocities and the rate. `end_phases` (EE, EI) are found unless they are given.
    """
    volumes = {o: found for o in Organ if (found := dict(_volumes(cycle, o, derivations or {})))}
    for organ in SOLID_ORGANS:
        whole = [q.value for q in volumes.get(organ, {}).values() if not q.flags & {CUT, ABSENT}]
        if changes_volume(whole, cycle[0].label.grid):
            volumes[organ] = {phase: q.flagged(VOLUME_CHANGES) for phase, q in volumes[organ].items()}
    lungs = [lung for lung in LUNGS if sum(q.value > 0 for q in volumes.get(lung, {}).values()) > 1]
    usable = [p for p in range(len(cycle)) if lungs and all(lung in cycle[p].label.traced for lung in lungs)]
    if end_phases and len(set(end_phases) & set(usable)) < 2:
        raise PleuraError(
            f"Phases {end_phases[0]} and {end_phases[1]} cannot be its end phases. Give two different "
            f"ones in which the lungs are traced; its phases run from 0 to {len(cycle) - 1}."
        )
    if len(usable) < 2:
        return Measures(len(cycle), volumes)
    return _Breath(cycle, images, volumes, lungs, usable).measures(end_phases, timing)


def _volumes(
    cycle: Sequence[LabelledPhase], organ: Organ, derivations: Mapping[tuple[int, Organ], Derivation]
) -> Iterator[tuple[int, Quantity]]:
    for phase, (label, submitted) in enumerate(cycle):
        derivation = derivations.get((phase, organ), Derivation(TRACED if organ in submitted else STORED))
        if organ in label.absent:
            value, flags = 0.0, {ABSENT}
        elif organ in label.traced:
            mask = label.mask(organ)
            value, flags = np.count_nonzero(mask) * label.grid.voxel_ml, set(_flags(mask, label))
        else:
            continue
        margin = margins.volume_ml(value, label.grid, derivation)
        yield (
            phase,
            Quantity(
                value, margin, organ not in submitted, derivation.flags | flags, frozenset([derivation])
            ),
        )


def _flags(mask: np.ndarray, label: Label) -> Iterator[str]:
    if is_cut(mask):
        yield CUT
    if label.unreadable is not None and (box := Box.around(label.unreadable)):
        near = box.enlarged(1).slices
        if (ndimage.binary_dilation(label.unreadable[near]) & mask[near]).any():
            yield UNREADABLE


class _Breath:
    """A cycle whose `lungs` are all traced in each of its `usable` phases."""

    def __init__(
        self,
        cycle: Sequence[LabelledPhase],
        images: Sequence[Volume] | None,
        volumes: dict[Organ, dict[int, Quantity]],
        lungs: Sequence[Organ],
        usable: Sequence[int],
    ) -> None:
        self._labels = [Label(label.flat.canonical()) for label, _ in cycle]
        self._images, self._volumes, self._lungs, self._usable = images, volumes, lungs, usable
        self._grid = self._labels[usable[0]].grid
        self._shift, self._moved = cache(self._find_shift), cache(self._find_lung_motion)

    def measures(self, given: Ends | None, timing: CycleTiming | None) -> Measures:
        ends, doubts = (given, set()) if given else self._find_ends()
        if not given and len(self._usable) < len(self._labels):
            doubts.add(PARTIAL_CYCLE)
        self._flag_shifted_phases(ends[0])
        choice = Quantity(0, flags=frozenset(doubts))
        searched = [choice, *(self._volumes[lung][p] for lung in self._lungs for p in given or self._usable)]
        figures = {
            (name, BOTH_LUNGS): Quantity.resting_on(phase, 0, searched)
            for name, phase in zip(("end_expiration_phase", "end_inspiration_phase"), ends, strict=True)
        }
        seconds = timing.between(*ends) if timing else None
        if timing and seconds:
            for name, value in (("breathing_rate_per_min", 60 / timing.breath_s), ("inspiration_s", seconds)):
                figures[name, BOTH_LUNGS] = Quantity.resting_on(
                    value, margins.DURATION_SHARE * value, searched
                )
        regional = {}
        for organ in (*LUNGS, *SOLID_ORGANS):
            if all(organ in self._labels[phase].traced for phase in ends):
                at_ends = [self._volumes[organ][phase].flagged(*doubts) for phase in ends]
                if organ in LUNGS:
                    found, regional[organ] = self._lung(organ, ends, at_ends, seconds)
                else:
                    found = dict(self._displacement(organ, ends, at_ends))
                figures |= {(name, organ.key): quantity for name, quantity in found.items()}
        return Measures(
            len(self._labels), self._volumes, ends, figures | dict(_both_lungs(figures)), regional
        )

    def _find_ends(self) -> tuple[Ends, set[str]]:
        """The two phases between which the lungs change most, each lung counted whichever way it goes.

        If one lung fills while the other empties, inspiration is when the chest wall expands.
        """

        def changes(pair: Sequence[int]) -> list[float]:
            return [self._volumes[o][pair[1]].value - self._volumes[o][pair[0]].value for o in self._lungs]

        ends = max(itertools.combinations(self._usable, 2), key=lambda pair: sum(map(abs, changes(pair))))
        ends = ends if sum(changes(ends)) >= 0 else (ends[1], ends[0])
        tidal = [self._tidal([self._volumes[lung][phase] for phase in ends]) for lung in self._lungs]
        if not any(quantity.is_negative for quantity in tidal):
            return ends, set()
        wall = sum(moved.chest_wall_ml(o) for o in self._lungs if (moved := self._moved(o, ends)).sweep)
        if abs(wall) > _CLEAR_WALL_SHARE * sum(map(abs, changes(ends))):
            return ends if wall > 0 else (ends[1], ends[0]), set()
        # Cycles start at end-expiration by custom.
        first, second = sorted(ends, key=lambda phase: (min(phase, len(self._labels) - phase), phase))
        return (first, second), {UNCERTAIN_ENDS}

    def _find_shift(self, pair: Ends) -> np.ndarray:
        images = [self._images[phase] for phase in pair] if self._images else None
        return body_shift_mm([self._labels[phase] for phase in pair], images)

    def _find_lung_motion(self, lung: Organ, ends: Ends) -> LungMotion:
        expired, inspired = (self._labels[p].flat.with_array(self._labels[p].mask(lung)) for p in ends)
        return LungMotion(expired, inspired, self._shift(ends))

    def _flag_shifted_phases(self, expiration: int) -> None:
        for phase in self._usable:
            if phase != expiration and np.linalg.norm(self._shift((expiration, phase))) > SHIFTED_MM:
                for by_phase in self._volumes.values():
                    if phase in by_phase:
                        by_phase[phase] = by_phase[phase].flagged(SHIFTED)

    def _tidal(self, at_ends: Sequence[Quantity]) -> Quantity:
        change = at_ends[1].value - at_ends[0].value
        return Quantity.resting_on(change, margins.tidal_ml(at_ends, self._grid), at_ends)

    def _motion(self, value_mm: float, at_ends: Sequence[Quantity]) -> Quantity:
        return Quantity.resting_on(value_mm, margins.motion_mm(value_mm, at_ends, self._grid), at_ends)

    def _lung(
        self, lung: Organ, ends: Ends, at_ends: Sequence[Quantity], seconds: float | None
    ) -> tuple[dict[str, Quantity], dict[str, tuple[Quantity, Quantity | None]]]:
        tidal = self._tidal(at_ends)
        motion, places = {"tidal_volume_ml": tidal}, {}
        shape: dict[str, Quantity] = {}
        if sweep := self._moved(lung, ends).sweep:
            wall_ml = self._moved(lung, ends).chest_wall_ml(lung)
            for name, part in (("diaphragm", tidal.value - wall_ml), ("chest_wall", wall_ml)):
                margin = margins.tidal_part_ml(tidal, part)
                motion[f"{name}_tidal_volume_ml"] = Quantity.resting_on(part, margin, at_ends)
            dome = Hemidiaphragm(sweep, lung)
            if (summit_mm := dome.summit_excursion_mm(self._grid.spacing[2])) is not None:
                motion["dome_excursion_mm"] = self._motion(summit_mm, at_ends)
            if dome.is_wide:
                motion["mean_excursion_mm"] = self._motion(dome.mean_excursion_mm(), at_ends)
                places = {place: self._motion(mm, at_ends) for place, mm in dome.excursions_mm().items()}
                shape = dict(self._curvatures(dome, at_ends))
        signs = (motion.get(name) for name in ("tidal_volume_ml", "dome_excursion_mm", "mean_excursion_mm"))
        flags = [PARADOXICAL] if any(sign and sign.is_negative for sign in signs) else []
        if seconds and "mean_excursion_mm" in motion:
            motion["mean_velocity_mm_s"] = _velocity(motion["mean_excursion_mm"], seconds)
        volumes = dict(zip(("end_expiration_volume_ml", "end_inspiration_volume_ml"), at_ends, strict=True))
        figures = {
            name: Quantity.resting_on(q.value, q.margin, at_ends).flagged(*flags)
            for name, q in (volumes | motion | shape).items()
        }
        places = {place: quantity.flagged(*flags) for place, quantity in places.items()}
        return figures, {
            place: (q, _velocity(q, seconds) if seconds else None) for place, q in places.items()
        }

    def _curvatures(self, dome: Hemidiaphragm, at_ends: Sequence[Quantity]) -> Iterator[tuple[str, Quantity]]:
        for end, inspired in (("end_expiration", False), ("end_inspiration", True)):
            for plane, found in dome.curvatures(inspired=inspired).items():
                margin = margins.curvature_per_m(found.per_m, found.span_mm, at_ends, self._grid)
                yield f"{end}_{plane}_curvature_per_m", Quantity(found.per_m, margin)

    def _displacement(
        self, organ: Organ, ends: Ends, at_ends: Sequence[Quantity]
    ) -> Iterator[tuple[str, Quantity]]:
        before, after = (_centre(self._labels[phase], organ) for phase in ends)
        moved = after - before - self._shift(ends)
        yield "displacement_mm", self._motion(float(np.linalg.norm(moved)), at_ends)
        yield "descent_mm", self._motion(-moved[2], at_ends)


def _centre(label: Label, organ: Organ) -> np.ndarray:
    indices = np.unravel_index(np.flatnonzero(label.mask(organ)), label.grid.shape)
    return label.grid.to_world(np.mean(indices, axis=1))


def _velocity(excursion: Quantity, seconds: float) -> Quantity:
    margin = math.hypot(excursion.margin, margins.DURATION_SHARE * excursion.value)
    return Quantity.resting_on(excursion.value / seconds, margin / seconds, [excursion])


def _both_lungs(figures: Figures) -> Iterator[tuple[tuple[str, str], Quantity]]:
    for (name, organ), left in figures.items():
        right = figures.get((name, Organ.RIGHT_LUNG.key))
        measure, _, unit = name.rpartition("_")
        if organ != Organ.LEFT_LUNG.key or right is None or unit not in ("ml", "mm"):
            continue
        both = left, right
        if unit == "ml":
            # The two lungs' errors may well be alike, so they add.
            yield (
                (name, BOTH_LUNGS),
                Quantity.resting_on(left.value + right.value, left.margin + right.margin, both),
            )
        if abs(left.value) > 1e-6:
            ratio = Quantity.resting_on(right.value / left.value, margins.ratio(right, left), both)
            yield (f"{measure}_ratio", "right_to_left"), ratio
