"""Respiratory measures of one breathing cycle, each with its interval and the labels that it rests on."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pleura.analysis import margins
from pleura.analysis.diaphragm import Hemidiaphragm, sheet_sweep
from pleura.analysis.lung_motion import LungMotion
from pleura.analysis.quantities import STORED, TRACED, Derivation, Quantity
from pleura.errors import PleuraError
from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import LUNGS, Organ
from pleura.imaging.structures import HEMIDIAPHRAGMS, OwnStructure, Structure
from pleura.imaging.volume import Volume
from pleura.motion.body_shift import SHIFTED, SHIFTED_MM, body_shift_mm
from pleura.motion.solid_organs import SOLID_ORGANS, VOLUME_CHANGES, changes_volume, is_cut
from pleura.motion.timing import CycleTiming
from pleura.segmentation.hemidiaphragms import LUNG_ABOVE

CUT = "cut by the field of view"
UNREADABLE = "touches an unreadable region"
ABSENT = "absent"
PARTIAL_CYCLE = "lungs not traced in every phase"
PARADOXICAL = "paradoxical motion"
UNCERTAIN_ENDS = "end phases uncertain"
DOUBTFUL_BODY = "the phases may not show one body"
# These concern a whole visit, and any other flag concerns one structure.
VISIT_FLAGS = frozenset([PARTIAL_CYCLE, UNCERTAIN_ENDS, DOUBTFUL_BODY, SHIFTED])
BOTH_LUNGS, RIGHT_TO_LEFT = "lungs", "right_to_left"
# What stands for a dome.
LUNG_BASE, TRACED_SHEET = "lung base", "hemidiaphragm"

# Ours: the chest wall tells inspiration if it accounts for this share of what the lungs gain and lose.
_CLEAR_WALL_SHARE = 0.04
# Ours: a breath alone seems to move the spine by a few tenths of a millimetre, so such shifts fade out.
_FADING_SHIFT_MM = (0.4, 0.8)

Figures = dict[tuple[str, str], Quantity]
Places = Mapping[str, tuple[Quantity, Quantity | None]]
Ends = tuple[int, int]


class LabelledPhase(NamedTuple):
    """`submitted` are the structures that a person vouches for; the label's others are predictions."""

    label: Label
    submitted: frozenset[Structure]


@dataclass(frozen=True)
class Measures:
    """`volumes_ml[structure][phase]` exists where it is traced or absent, not in the phases `out_of_view`.

    `figures` is keyed by (measure, organ); it is empty unless a lung or hemidiaphragm is traced twice.
    `regional[lung][place]` holds the excursion in mm, and the velocity in mm/s if the phases have times.
    `dome_surfaces[lung]` says what they were measured on.
    """

    phase_count: int
    volumes_ml: Mapping[Structure, Mapping[int, Quantity]]
    end_phases: Ends | None = None
    figures: Mapping[tuple[str, str], Quantity] = field(default_factory=dict)
    regional: Mapping[Organ, Places] = field(default_factory=dict)
    dome_surfaces: Mapping[Organ, str] = field(default_factory=dict)
    out_of_view: Mapping[Structure, Sequence[int]] = field(default_factory=dict)


def measure(
    cycle: Sequence[LabelledPhase],
    *,
    images: Sequence[Volume] | None = None,
    derivations: Mapping[tuple[int, Structure], Derivation] | None = None,
    timing: CycleTiming | None = None,
    end_phases: Ends | None = None,
) -> Measures:
    """Measure a cycle's labels.

    `images` let the body's own shift be found more exactly. `derivations`, by phase and organ, set the
    intervals. `timing` adds velocities and the rate. `end_phases` (EE, EI) are found unless they are given.
    """
    structures = sorted({structure for label, _ in cycle for structure in label.known})
    volumes = {o: found for o in structures if (found := dict(_volumes(cycle, o, derivations or {})))}
    for organ in SOLID_ORGANS:
        whole = [q.value for q in volumes.get(organ, {}).values() if not q.flags & {CUT, ABSENT}]
        if changes_volume(whole, cycle[0].label.grid):
            volumes[organ] = {phase: q.flagged(VOLUME_CHANGES) for phase, q in volumes[organ].items()}
    twice = [one for one, found in volumes.items() if sum(q.value > 0 for q in found.values()) > 1]
    leading: list[Structure] = [one for one in twice if one in LUNGS]
    if not leading:
        leading = [one for one in twice if one in HEMIDIAPHRAGMS and _is_checked(volumes, one)]
    usable = [p for p, (label, _) in enumerate(cycle) if leading and set(leading) <= set(label.traced)]
    if end_phases and len(set(end_phases) & set(usable)) < 2:
        raise PleuraError(
            f"Phases {end_phases[0]} and {end_phases[1]} cannot be its end phases. Give two different "
            f"ones in which the lungs are traced; its phases run from 0 to {len(cycle) - 1}."
        )
    measures = Measures(len(cycle), volumes)
    if len(usable) > 1:
        measures = _Breath(cycle, images, volumes, leading, usable).measures(end_phases, timing)
    hidden = {
        one: [p for p, (label, _) in enumerate(cycle) if one in label.out_of_view] for one in structures
    }
    return replace(measures, out_of_view={one: phases for one, phases in hidden.items() if phases})


def _is_checked(volumes: Mapping[Structure, Mapping[int, Quantity]], sheet: Structure) -> bool:
    """Whether a person vouches for it in some phase. A mere draft knows no more than the lung's base."""
    return any(volume.value > 0 and not volume.predicted for volume in volumes.get(sheet, {}).values())


def _volumes(
    cycle: Sequence[LabelledPhase], organ: Structure, derivations: Mapping[tuple[int, Structure], Derivation]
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
    """A cycle whose `leading` structures, lungs or else hemidiaphragms, are in all `usable` phases."""

    def __init__(
        self,
        cycle: Sequence[LabelledPhase],
        images: Sequence[Volume] | None,
        volumes: dict[Structure, dict[int, Quantity]],
        leading: Sequence[Structure],
        usable: Sequence[int],
    ) -> None:
        self._labels = [label.on(label.grid.canonical()) for label, _ in cycle]
        self._images, self._volumes, self._leading, self._usable = images, volumes, leading, usable
        self._lungs = [lung for lung in LUNGS if lung in leading]
        self._grid = self._labels[usable[0]].grid
        self._shift, self._moved = cache(self._find_shift), cache(self._find_lung_motion)

    def measures(self, given: Ends | None, timing: CycleTiming | None) -> Measures:
        find = self._find_ends if self._lungs else self._find_dome_ends
        ends, doubts = (given, set()) if given else find()
        if not given and len(self._usable) < len(self._labels):
            doubts.add(PARTIAL_CYCLE)
        self._flag_shifted_phases(ends[0])
        choice = Quantity(0, flags=frozenset(doubts))
        searched = [choice, *(self._volumes[one][p] for one in self._leading for p in given or self._usable)]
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
        regional, surfaces = {}, {}
        for sheet, lung in LUNG_ABOVE.items():
            found, places, surface = self._side(lung, sheet, ends, doubts, seconds)
            if found:
                regional[lung], surfaces[lung] = places, surface
            figures |= {(name, lung.key): quantity for name, quantity in found.items()}
        moving: list[Structure] = [*SOLID_ORGANS, *(o for o in self._volumes if isinstance(o, OwnStructure))]
        for structure in moving:
            if at_ends := self._at_ends(structure, ends, doubts):
                figures |= {
                    (name, structure.key): q for name, q in self._displacement(structure, ends, at_ends)
                }
        figures |= dict(_both_lungs(figures))
        return Measures(len(self._labels), self._volumes, ends, figures, regional, surfaces)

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
        walls = [moved.chest_wall_ml(o) for o in self._lungs if (moved := self._moved(o, ends)).sweep]
        wall, clear = sum(walls), _CLEAR_WALL_SHARE * sum(map(abs, changes(ends)))
        # Where each side's wall follows its own lung, the larger one is no evidence.
        if abs(wall) > clear and all(np.sign(wall) * side > -clear / 2 for side in walls):
            return ends if wall > 0 else (ends[1], ends[0]), set()
        return self._by_custom(ends), {UNCERTAIN_ENDS}

    def _find_dome_ends(self) -> tuple[Ends, set[str]]:
        """Without lungs, the two phases between which the hemidiaphragms descend most."""
        heights = {
            phase: np.array([_centre(self._labels[phase], sheet)[2] for sheet in self._leading])
            for phase in self._usable
        }
        ends = max(
            itertools.combinations(heights, 2), key=lambda p: np.abs(heights[p[0]] - heights[p[1]]).sum()
        )
        descents = heights[ends[0]] - heights[ends[1]]
        if descents.min() < 0 < descents.max():
            return self._by_custom(ends), {UNCERTAIN_ENDS}
        return ends if descents.sum() >= 0 else (ends[1], ends[0]), set()

    def _by_custom(self, ends: Ends) -> Ends:
        """Cycles start at end-expiration."""
        first, second = sorted(ends, key=lambda phase: (min(phase, len(self._labels) - phase), phase))
        return first, second

    def _find_shift(self, pair: Ends) -> np.ndarray:
        images = [self._images[phase] for phase in pair] if self._images else None
        shift = body_shift_mm([self._labels[phase] for phase in pair], images)
        return shift * np.interp(np.abs(shift), _FADING_SHIFT_MM, [0, 1])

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

    def _at_ends(self, structure: Structure, ends: Ends, doubts: set[str]) -> list[Quantity]:
        """Its two volumes; none unless it is traced in both phases."""
        if not all(structure in self._labels[phase].traced for phase in ends):
            return []
        return [self._volumes[structure][phase].flagged(*doubts) for phase in ends]

    def _side(
        self, lung: Organ, sheet: OwnStructure, ends: Ends, doubts: set[str], seconds: float | None
    ) -> tuple[dict[str, Quantity], Places, str]:
        """The figures of a lung and its dome, the dome's places, and the surface that stood for the dome."""
        figures, places, dome, surface = {}, {}, None, LUNG_BASE
        if at_ends := self._at_ends(lung, ends, doubts):
            figures = self._lung(lung, ends, at_ends)
            dome = Hemidiaphragm(sweep, lung) if (sweep := self._moved(lung, ends).sweep) else None
        if _is_checked(self._volumes, sheet) and (of_sheet := self._at_ends(sheet, ends, doubts)):
            masks = [self._labels[phase].mask(sheet) for phase in ends]
            sweep = sheet_sweep(masks, self._grid, self._shift(ends))
            if sweep and ((traced := Hemidiaphragm(sweep, lung)).is_wide or dome is None):
                dome, at_ends, surface = traced, of_sheet, TRACED_SHEET
        if dome and (summit_mm := dome.summit_excursion_mm(self._grid.spacing[2])) is not None:
            figures["dome_excursion_mm"] = self._motion(summit_mm, at_ends)
        if dome and dome.is_wide:
            figures["mean_excursion_mm"] = self._motion(dome.mean_excursion_mm(), at_ends)
            if seconds:
                figures["mean_velocity_mm_s"] = _velocity(figures["mean_excursion_mm"], seconds)
            figures |= dict(self._curvatures(dome, at_ends))
            places = {place: self._motion(mm, at_ends) for place, mm in dome.excursions_mm().items()}
        signs = (figures.get(name) for name in ("tidal_volume_ml", "dome_excursion_mm", "mean_excursion_mm"))
        if any(sign and sign.is_negative for sign in signs):
            figures = {name: quantity.flagged(PARADOXICAL) for name, quantity in figures.items()}
            places = {place: quantity.flagged(PARADOXICAL) for place, quantity in places.items()}
        return (
            figures,
            {p: (q, _velocity(q, seconds) if seconds else None) for p, q in places.items()},
            surface,
        )

    def _lung(self, lung: Organ, ends: Ends, at_ends: Sequence[Quantity]) -> dict[str, Quantity]:
        figures = dict(zip(("end_expiration_volume_ml", "end_inspiration_volume_ml"), at_ends, strict=True))
        figures["tidal_volume_ml"] = tidal = self._tidal(at_ends)
        if self._moved(lung, ends).sweep:
            wall_ml = self._moved(lung, ends).chest_wall_ml(lung)
            for name, part in (("diaphragm", tidal.value - wall_ml), ("chest_wall", wall_ml)):
                margin = margins.tidal_part_ml(tidal, part)
                figures[f"{name}_tidal_volume_ml"] = Quantity.resting_on(part, margin, at_ends)
        return figures

    def _curvatures(self, dome: Hemidiaphragm, at_ends: Sequence[Quantity]) -> Iterator[tuple[str, Quantity]]:
        for end, inspired in (("end_expiration", False), ("end_inspiration", True)):
            for plane, found in dome.curvatures(inspired=inspired).items():
                margin = margins.curvature_per_m(found.per_m, found.span_mm, at_ends, self._grid)
                yield f"{end}_{plane}_curvature_per_m", Quantity.resting_on(found.per_m, margin, at_ends)

    def _displacement(
        self, organ: Structure, ends: Ends, at_ends: Sequence[Quantity]
    ) -> Iterator[tuple[str, Quantity]]:
        before, after = (_centre(self._labels[phase], organ) for phase in ends)
        moved = after - before - self._shift(ends)
        yield "displacement_mm", self._motion(float(np.linalg.norm(moved)), at_ends)
        yield "descent_mm", self._motion(-moved[2], at_ends)


def _centre(label: Label, organ: Structure) -> np.ndarray:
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
            yield (f"{measure}_ratio", RIGHT_TO_LEFT), ratio
