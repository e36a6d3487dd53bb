"""Two independent readings of one subject, side by side, for a reviewer to settle on one label."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from PleuraLib.changes import Change
from PleuraLib.files import read_drawing
from PleuraLib.grid import Point
from PleuraLib.phase import Origin, Phase, Work
from PleuraLib.problem import Problem
from PleuraLib.server import Server, route
from PleuraLib.structures import UNREADABLE, spoken


class Disagreement(NamedTuple):
    """`point` lies in the largest difference."""

    dice: float
    phase_id: str
    structure: str
    point: Point | None


class Comparison:
    """`readings` holds, for each phase that both have read, the change from the first label to the second."""

    def __init__(self, record: Mapping[str, Any]) -> None:
        self.id, self.subject, self.second_reader = str(record["id"]), record["subject"], record["reader"]
        self.phases = {phase["id"]: phase for phase in record["phases"]}
        self.settled = {key for key, phase in self.phases.items() if phase["settled"]}
        self.readings: dict[str, Change] = {}
        self._visited: list[Disagreement] = []

    async def fetch(self, server: Server, phase: Phase) -> None:
        """Get the phase's two readings. Unless it is settled, it then holds what either reader has checked.

        That is the stored outline if the first reader has the structure, since a reviewer may have mended it.
        """
        if phase.id not in self.phases:
            return
        replies = [await server.request("GET", self.route(phase, which)) for which in ("first", "second")]
        first, second = (read_drawing(reply.file, phase.grid) for reply in replies)
        self.readings[phase.id] = Change(first, second, phase.grid)
        phase.version = self.phases[phase.id]["base_version"]
        if phase.id not in self.settled:
            stored = [name for name in first.known if name in phase.stored.known]
            drawing = second.taking([*first.known, UNREADABLE], first).taking(stored, phase.stored)
            phase.work = Work(drawing, Origin.STORED)

    def route(self, phase: Phase, action: str) -> str:
        return route("readings", self.id, "phases", phase.id, action)

    def readings_of(self, phase: Phase) -> Change:
        if phase.id not in self.readings:
            raise Problem(f"{phase.name} has only one reading, so there is nothing to settle.")
        return self.readings[phase.id]

    def replaced_corrections(self, phase: Phase) -> list[str]:
        """The structures that a reviewer has corrected since the readings, and that settling would change."""
        stored, drawing = phase.stored, phase.drawing
        return [
            name
            for name in self.phases.get(phase.id, {}).get("corrected", ())
            if (stored.cropped(name), stored.missing.get(name))
            != (drawing.cropped(name), drawing.missing.get(name))
        ]

    def next_disagreement(self) -> Disagreement:
        """In the phases that are not settled, from the lowest Dice up. Each call gives the next."""
        found = [
            Disagreement(scores["dice"], key, name, scores["point"])
            for key in self.readings.keys() - self.settled
            for name, scores in self.phases[key]["structures"].items()
            if scores["dice"] != 1
        ]
        if not found:
            raise Problem("The readers agree in every phase that is not settled.")
        if all(disagreement in self._visited for disagreement in found):
            self._visited.clear()
        self._visited.append(min(d for d in found if d not in self._visited))
        return self._visited[-1]

    def describe(self, phase: Phase, name: str) -> str:
        """How the two readings of a structure differ, and in which colours that is shown."""
        if phase.id not in self.phases:
            return "This phase has only one reading."
        record, title = self.phases[phase.id], spoken(name).capitalize()
        settled = "Settled. " * (phase.id in self.settled)
        if not (scores := record["structures"].get(name)):
            return f"{settled}{title}: not read by both."
        return (
            f"{settled}{title}: Dice {scores['dice']:.2f}, "
            f"{scores['first_ml']:.0f} and {scores['second_ml']:.0f} mL. "
            f"Pink is only in the first reading ({record['first_reader']}), "
            f"green only in the second ({self.second_reader})."
        )
