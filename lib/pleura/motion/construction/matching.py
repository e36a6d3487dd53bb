"""The subject's typical breath, and the frames of one location that follow it best."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import linear_sum_assignment

from pleura.motion.construction.breaths import Breath, usual_levels
from pleura.motion.construction.signal import Signal

# Ours, as shares of the depth of a breath: what it costs to show one frame in two phases, and to be a whole
# limb of the breath early or late. The second only breaks ties, as in a pause after breathing out.
_REPEAT_COST = 0.08
_TIMING_COST = 0.05
# Tidal volume rests on the two end phases alone.
_END_PHASE_WEIGHT = 3.0


@dataclass(frozen=True, eq=False)
class Template:
    """The depth of each phase, from 0 at end-expiration (phase 0) to 1 at end-inspiration.

    `times` are the phases' moments as shares of the breath.
    """

    depths: np.ndarray
    inspiration: int
    times: np.ndarray


def typical_breath(breaths: Sequence[tuple[np.ndarray, Breath]], phases: int) -> Template:
    """The median shape of breaths, each given with its signal. Each limb is cut into equal times."""
    inhaling = np.mean([(breath.peak - breath.start) / breath.length for _, breath in breaths])
    inspiration = int(np.clip(round(phases * inhaling), 1, phases - 1))
    shapes = []
    for depth_mm, breath in breaths:
        ends = [breath.start, breath.peak, breath.end]
        times = np.interp(np.arange(phases), [0, inspiration, phases], ends)
        rest = np.where(np.arange(phases) <= inspiration, depth_mm[breath.start], depth_mm[breath.end])
        curve = CubicSpline(np.arange(len(depth_mm)), depth_mm)
        shapes.append((curve(times) - rest) / (depth_mm[breath.peak] - rest))
    moments = np.interp(np.arange(phases), [0, inspiration, phases], [0, float(inhaling), 1])
    return Template(np.median(shapes, axis=0).clip(0, 1), inspiration, moments)


def best_cycle(signal: Signal, breaths: Sequence[Breath], template: Template) -> tuple[int, ...]:
    """A frame for each phase, all from the one breath that comes nearest to the template."""
    rest, full = usual_levels(signal.depth_mm, breaths)
    swing_mm = max(full - rest, 1e-6)
    depths = (signal.depth_mm - rest) / swing_mm
    inspiration = template.inspiration
    weights = np.ones(len(template.depths))
    weights[[0, inspiration]] = _END_PHASE_WEIGHT

    def cycle(breath: Breath) -> list[int]:
        breathing_in = _limb(depths, breath.start, breath.peak, template.depths[1:inspiration])
        breathing_out = _limb(depths, breath.peak, breath.end, template.depths[inspiration + 1 :])
        return [breath.start, *breathing_in, breath.peak, *breathing_out]

    def cost(frames: list[int]) -> float:
        misfit = np.abs(depths[frames] - template.depths) + signal.other_motion_mm[frames] / swing_mm
        return float(weights @ misfit) + _REPEAT_COST * (len(frames) - len(set(frames)))

    best = min(map(cycle, breaths), key=cost)
    return tuple(best)


def _limb(depths: np.ndarray, first: int, last: int, wanted: np.ndarray) -> list[int]:
    """Frames from `first` to `last`, in time order, for the phases that lie between those two."""
    frames = np.concatenate([np.arange(first + 1, last), np.tile(np.arange(first, last + 1), len(wanted))])
    repeated = np.arange(len(frames)) >= last - first - 1
    due = np.linspace(0, 1, len(wanted) + 2)[1:-1]
    lateness = np.abs((frames - first) / (last - first) - due[:, None])
    costs = np.abs(depths[frames] - wanted[:, None]) + _TIMING_COST * lateness + _REPEAT_COST * repeated
    return sorted(frames[linear_sum_assignment(costs)[1]].tolist())
