"""Carrying one organ, or one correction, from the phase on screen into phases that are already drawn."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from PleuraLib.changes import Change
from PleuraLib.cycle import Cycle, listed
from PleuraLib.drawing import Drawing
from PleuraLib.history import Step
from PleuraLib.jobs import Proposal, run_job
from PleuraLib.phase import Origin, Phase, Work
from PleuraLib.problem import Problem
from PleuraLib.structures import spoken
from PleuraLib.tasks import Progress

# Ours: about as far as a place moves in a deep breath. Further away, a difference is not the correction's.
_REACH_MM = 30
# Ours: two tracings of one border differ by about this, and would otherwise leave a sliver behind.
_RIM_MM = 3


async def carry_organ(cycle: Cycle, organ: str, progress: Progress) -> str:
    """Replace the organ in the other phases. Every other organ keeps its voxels."""
    cycle.sync()
    source, targets = cycle.current, _targets(cycle)
    if organ not in source.drawing.known:
        raise Problem("Select an organ that is traced, absent or out of view in this phase.")
    with Step(f"carrying the {spoken(organ)}") as step:

        def take(phase: Phase, carried: Proposal) -> None:
            if cycle.is_still(phase, targets[phase]):
                _put(cycle, phase, phase.drawing.taking([organ], carried.drawing), [organ], carried, step)

        await _carry(cycle, source, source.drawing, targets, [organ], take, progress)
    return _outcome(step, f"the {spoken(organ)}")


async def carry_correction(cycle: Cycle, progress: Progress) -> str:
    """Repeat the last correction in the other phases, and leave the rest of their outlines as it is.

    The phase is carried as it was before the correction and as it is now; the correction lies where the two
    results differ. An organ that is still the model's proposal is replaced whole, and so stays a proposal.
    """
    cycle.sync()
    source, targets = cycle.current, _targets(cycle)
    correction = cycle.history.last_correction(source)
    organs = [organ for organ in cycle.structures.names if correction and organ in correction.differences]
    if correction is None or not organs:
        raise Problem("Correct an organ in this phase first.")
    if erased := correction.after.untraced(organs):
        raise Problem(f"The {spoken(erased[0])} is empty here. Trace it or mark it absent first.")
    earlier: dict[Phase, Proposal] = {}
    with Step("carrying the correction") as step:

        def take(phase: Phase, carried: Proposal) -> None:
            if cycle.is_still(phase, targets[phase]):
                mended = _mended(phase, correction, organs, earlier[phase].drawing, carried.drawing)
                whole = [organ for organ in organs if organ not in mended]
                drawing = phase.drawing.with_masks(mended).taking(whole, carried.drawing)
                _put(cycle, phase, drawing, whole, carried, step)

        first, second = (partial(_half, progress, half) for half in (0, 1))
        await _carry(cycle, source, correction.before, targets, organs, earlier.__setitem__, first)
        await _carry(cycle, source, correction.after, targets, organs, take, second)
    return _outcome(step, "the correction")


def _targets(cycle: Cycle) -> dict[Phase, Work]:
    """With their work as it is when the request is made."""
    targets = {p: p.work for p in cycle.phases if p is not cycle.current and not p.drawing.is_blank}
    if not targets:
        raise Problem("The other phases are empty. Press Propagate to fill them.")
    return targets


async def _carry(
    cycle: Cycle,
    source: Phase,
    drawing: Drawing,
    targets: Mapping[Phase, Work],
    organs: Sequence[str],
    take: Callable[[Phase, Proposal], None],
    progress: Progress,
) -> None:
    """The targets go to the server without the organs, so that it fills those from the source alone."""
    seeds = {p: work.drawing.taking(organs, Drawing.blank(p.grid.shape)) for p, work in targets.items()}
    await run_job(cycle, {source: drawing, **seeds}, list(targets), take, progress)


def _mended(
    phase: Phase, correction: Change, organs: Sequence[str], before: Drawing, after: Drawing
) -> dict[str, np.ndarray]:
    """The phase's masks with the correction, for those organs of which only a part is to be replaced."""
    grid, masks = phase.grid, {}
    for organ in organs:
        drawings = (phase.drawing, correction.before, correction.after)
        if organ in phase.work.confidence or not all(drawing.count(organ) for drawing in drawings):
            continue
        near = grid.box_around(correction.grid.corners(correction.differences[organ].slices), _REACH_MM)
        mask, corrected = phase.drawing.mask(organ), after.mask(organ)[near]
        where = _widened(before.mask(organ)[near] != corrected, np.rint(_RIM_MM / grid.spacing).astype(int))
        mask[near][where] = corrected[where]
        masks[organ] = mask
    return masks


def _widened(mask: np.ndarray, steps: Sequence[int]) -> np.ndarray:
    """Changes `mask`: it grows by so many voxels along each axis."""
    for axis, count in enumerate(steps):
        along = mask.swapaxes(0, axis)
        for _ in range(count):
            along[1:] |= along[:-1]
            along[:-1] |= along[1:]
    return mask


def _put(
    cycle: Cycle, phase: Phase, drawing: Drawing, whole: Collection[str], carried: Proposal, step: Step
) -> None:
    """An edited or approved phase becomes an edited one, and a proposed phase stays a proposal."""
    if drawing == phase.drawing:
        return
    work = phase.work.edited(drawing)
    confidence = {organ: value for organ, value in carried.confidence.items() if organ in whole}
    equivocal = work.equivocal.difference(whole) | carried.equivocal.intersection(whole)
    flags = {**work.flags, **{organ: carried.flags.get(organ, ()) for organ in whole}}
    work = replace(work, confidence={**work.confidence, **confidence}, equivocal=equivocal, flags=flags)
    is_proposal = not phase.work.is_annotators and not phase.checked
    cycle.put(phase, work.having(Origin.PROPAGATED) if is_proposal else work, step)


def _half(progress: Progress, half: int, done: int, total: int) -> None:
    progress(half * total + done, 2 * total)


def _outcome(step: Step, what: str) -> str:
    if not step.changes:
        return "No phase was changed."
    return step.told(f"Carried {what} to {listed(list(step.changes))}.")
