"""A propagation job on the server, whose phases arrive one by one."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from PleuraLib.cycle import Cycle
from PleuraLib.drawing import Drawing
from PleuraLib.files import drawing_file, read_drawing
from PleuraLib.phase import Phase
from PleuraLib.problem import Problem
from PleuraLib.server import Reply, route
from PleuraLib.tasks import Progress, let_window_breathe

# The first look comes early, since the server may have the result ready.
_FIRST_POLL_SECONDS, _POLL_SECONDS = 0.01, 0.1


class Proposal(NamedTuple):
    drawing: Drawing
    confidence: Mapping[str, float]
    equivocal: frozenset[str]
    flags: Mapping[str, Sequence[str]]

    @classmethod
    def of(cls, reply: Reply, phase: Phase) -> Proposal:
        drawing, result = read_drawing(reply.file, phase.grid), reply.result
        return cls(drawing, result["confidence"], frozenset(result["equivocal"]), result["flags"])


async def run_job(
    cycle: Cycle,
    seeds: Mapping[Phase, Drawing],
    wanted: Sequence[Phase],
    take: Callable[[Phase, Proposal], None],
    progress: Progress,
) -> None:
    """A seed replaces its phase's stored label. In a wanted seed, only the untraced organs are filled."""
    server, labels = cycle.server, []
    for phase, drawing in seeds.items():
        labels.append(drawing_file(drawing, phase.grid))
        await let_window_breathe()
    waiting = {phase.id: phase for phase in wanted}
    started = await server.upload(
        "POST",
        route("subjects", cycle.subject, "propagate"),
        labels,
        field="labels",
        seeds=[seed.id for seed in seeds],
        phases=list(waiting),
    )
    job, pause = started.result, _FIRST_POLL_SECONDS
    try:
        while waiting:
            progress(len(wanted) - len(waiting), len(wanted))
            if ready := next((phase_id for phase_id in job["ready"] if phase_id in waiting), None):
                reply = await server.request("GET", route("jobs", job["id"], "phases", ready))
                phase = waiting.pop(ready)
                take(phase, Proposal.of(reply, phase))
            elif job["state"] == "running":
                await asyncio.sleep(pause)
                job, pause = await server.ask("GET", route("jobs", job["id"])), min(2 * pause, _POLL_SECONDS)
            else:
                raise Problem(job["error"] or "The server stopped the propagation.")
    except asyncio.CancelledError:
        with suppress(Problem):
            await server.ask("DELETE", route("jobs", job["id"]))
        raise
