"""Building one breathing cycle from a raw series."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from pleura.errors import PleuraError
from pleura.imaging.dicom.scans import MAX_PHASES
from pleura.imaging.volume import Volume
from pleura.motion.construction.breaths import (
    Breath,
    find_breaths,
    regular_breaths,
    usual_levels,
    without_sighs,
)
from pleura.motion.construction.matching import Template, best_cycle, typical_breath
from pleura.motion.construction.paradox import paradoxical_locations
from pleura.motion.construction.raw import RawSeries
from pleura.motion.construction.signal import Signal, breathing_signal
from pleura.motion.timing import CycleTiming

# The paper's cycles have 175 to 320 slices at 35 locations.
USUAL_PHASES = (5, 9)
# Ours: locations that move by this share of the median one show the rhythm; the flanks do not.
_CLEAR_SWING = 0.5
_NEARBY = 5
_MAX_THREADS = 4


@dataclass(frozen=True, eq=False)
class Location:
    """What was seen at one slice location, and the frame chosen for each phase."""

    signal: Signal
    breaths: Sequence[Breath]
    regular: Sequence[Breath]
    frames: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Construction:
    """Phase 0 is end-expiration. At the `paradoxical` locations the diaphragm rises on inspiration."""

    phases: Sequence[Volume]
    locations: Sequence[Location]
    template: Template
    paradoxical: Sequence[int]
    timing: CycleTiming | None

    @property
    def doubtful(self) -> list[int]:
        """The locations without a regular breath."""
        return [index for index, location in enumerate(self.locations) if not location.regular]

    @property
    def advice(self) -> str:
        findings = {"No regular breath": self.doubtful, "Paradoxical motion": self.paradoxical}
        return " ".join(
            f"{finding} at location {', '.join(map(str, places))}: check signal.png."
            for finding, places in findings.items()
            if places
        )


def construct(
    raw: RawSeries, *, phases: int | None = None, on_location: Callable[[], object] = lambda: None
) -> Construction:
    """By default there are as many phases as the usual breath has frames, within the paper's 5 to 9."""
    if phases is not None and not 2 <= phases <= MAX_PHASES:
        raise PleuraError(f"A cycle has 2 to {MAX_PHASES} phases, not {phases}.")
    signals = []
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
        for signal in pool.map(lambda frames: breathing_signal(frames, raw.pixel_steps), raw.locations):
            signals.append(signal)
            on_location()
    is_sagittal = np.abs(raw.grid.affine[:3, raw.slice_axis]).argmax() == 0
    paradoxical = paradoxical_locations(signals) if is_sagittal else []
    for index in paradoxical:
        signals[index] = replace(signals[index], depth_mm=-signals[index].depth_mm)
    depths = [signal.depth_mm for signal in signals]
    breaths = [find_breaths(depth) for depth in depths]
    swings = {i: float(np.ptp(usual_levels(depths[i], found))) for i, found in enumerate(breaths) if found}
    clear = [
        index for index, swing in swings.items() if swing >= _CLEAR_SWING * np.median([*swings.values()])
    ]
    if not clear:
        raise PleuraError(f"{raw.id} shows no whole breath at any location. Is it a free-breathing series?")
    length = float(np.median([breath.length for index in clear for breath in breaths[index]]))
    regular = [
        regular_breaths(depth, without_sighs(depth, breaths[index], _swing_near(index, swings)), length)
        for index, depth in enumerate(depths)
    ]
    examples = [(depths[index], breath) for index in clear for breath in regular[index] or breaths[index]]
    template = typical_breath(examples, phases or int(np.clip(round(length), *USUAL_PHASES)))
    locations = [
        Location(signal, found, kept, _frames(signal, kept or found, template))
        for signal, found, kept in zip(signals, breaths, regular, strict=True)
    ]
    by_phase = zip(*(location.frames for location in locations), strict=True)
    timing = None
    if raw.frame_s:
        breath_s = raw.frame_s * float(np.mean([breath.length for _, breath in examples]))
        timing = CycleTiming(
            times_s=(breath_s * template.times).round(4).tolist(), breath_s=round(breath_s, 4)
        )
    return Construction([raw.volume(frames) for frames in by_phase], locations, template, paradoxical, timing)


def _swing_near(location: int, swings: Mapping[int, float]) -> float:
    nearest = sorted(swings, key=lambda other: abs(other - location))[:_NEARBY]
    return float(np.median([swings[other] for other in nearest]))


def _frames(signal: Signal, breaths: Sequence[Breath], template: Template) -> tuple[int, ...]:
    if breaths:
        return best_cycle(signal, breaths, template)
    # No whole breath, as beside the body: go by depth alone.
    wanted = np.interp(template.depths, [0, 1], np.percentile(signal.depth_mm, [5, 95]))
    return tuple(np.abs(signal.depth_mm - wanted[:, None]).argmin(axis=1).tolist())
