"""Correcting one structure with the model's help: clicks, the lasso, a box, and Spread."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from PleuraLib.cycle import Cycle
from PleuraLib.drawing import Drawing
from PleuraLib.files import drawing_file, read_drawing
from PleuraLib.grid import Plane, Point
from PleuraLib.phase import Phase
from PleuraLib.problem import Problem
from PleuraLib.server import route
from PleuraLib.structures import spoken


async def click(
    cycle: Cycle,
    phase: Phase,
    name: str,
    axis: int,
    inside: Sequence[Point],
    outside: Sequence[Point],
    *,
    this_slice_only: bool,
) -> str:
    """`axis` is that of the view in which the annotator clicked."""
    planes = [phase.grid.plane_through(point, axis) for point in (*inside, *outside)]
    params = {"inside": inside, "outside": outside, "this_slice_only": this_slice_only}
    return await _correct_on(planes, cycle, phase, name, "clicks", "the click", params)


async def lasso(
    cycle: Cycle,
    phase: Phase,
    name: str,
    axis: int,
    loop: Sequence[Point],
    *,
    add: bool,
    this_slice_only: bool,
) -> str:
    params = {"points": loop, "add": add, "this_slice_only": this_slice_only}
    return await _correct_on(
        [phase.grid.plane_through(loop[0], axis)], cycle, phase, name, "lasso", "the lasso", params
    )


async def redo(cycle: Cycle, phase: Phase, organ: str, box: Sequence[Point]) -> str:
    drawing, _ = await _ask(cycle, phase, organ, "redo", {"box": box})
    return cycle.edit(phase, drawing, f"the box around the {spoken(organ)}")


async def spread(cycle: Cycle, phase: Phase, name: str) -> tuple[str, Point | None]:
    """Let the other slices follow the right ones. Also returns a point on the slice most worth doing next."""
    _check_selected(cycle, name)
    cycle.sync()
    if not (planes := phase.right.planes(name)):
        raise Problem(f"Correct the {spoken(name)} on a slice first, or mark one as right.")
    drawing, result = await _ask(cycle, phase, name, "spread", _right_slices(phase, name, planes[0].axis))
    changed = cycle.edit(
        phase, phase.right.restored_in(drawing, phase.drawing), f"spreading the {spoken(name)}"
    )
    return f"Spread from {len(planes)} slice{'s' * (len(planes) != 1)}. {changed}", result["next_slice"]


async def _correct_on(
    planes: Sequence[Plane],
    cycle: Cycle,
    phase: Phase,
    name: str,
    action: str,
    title: str,
    params: dict[str, Any],
) -> str:
    """The slices that the annotator pointed at become right ones. No other right slice changes."""
    cycle.sync()
    drawing, _ = await _ask(cycle, phase, name, action, params | _right_slices(phase, name, planes[0].axis))
    drawing = phase.right.apart_from(planes).restored_in(drawing, phase.drawing)
    right = phase.right
    for plane in planes:
        right = right.marking(name, plane)
    return cycle.edit(phase, drawing, title, right)


def _right_slices(phase: Phase, name: str, axis: int) -> dict[str, Any]:
    points = [phase.grid.point_on(plane) for plane in phase.right.planes(name, axis)]
    return {"normal": phase.grid.normal(axis), "slices": points}


def _check_selected(cycle: Cycle, name: str) -> None:
    if name not in cycle.structures.names:
        raise Problem("Select an organ in the list of segments first.")


async def _ask(
    cycle: Cycle, phase: Phase, name: str, action: str, params: dict[str, Any]
) -> tuple[Drawing, Any]:
    """The phase's drawing with that structure as the server has corrected it, and the reply's result."""
    _check_selected(cycle, name)
    cycle.sync()
    work, label = phase.work, drawing_file(phase.drawing, phase.grid)
    reply = await cycle.server.upload(
        "POST", route("phases", phase.id, action), [label], organ=name, **params
    )
    if not cycle.is_still(phase, work):
        raise Problem(f"You edited phase {phase.index} meanwhile, so the model's correction was dropped.")
    return phase.drawing.taking([name], read_drawing(reply.file, phase.grid)), reply.result
