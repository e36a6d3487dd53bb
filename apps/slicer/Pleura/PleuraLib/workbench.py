"""The annotator's place at a dMRI server: the worklist and the one open subject."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

from PleuraLib import proposals
from PleuraLib.assignments import Assignments
from PleuraLib.comparison import Comparison
from PleuraLib.cycle import Cycle
from PleuraLib.display import Choices, Display
from PleuraLib.opening import open_subject
from PleuraLib.pointing import Pointing
from PleuraLib.problem import Problem
from PleuraLib.server import Server, route
from PleuraLib.structures import ONLY_ORGANS, Structures, spoken
from PleuraLib.tasks import Tasks
from PleuraLib.watching import Watching
from PleuraLib.worklist import Row, matching

_LEASE_RENEWAL_SECONDS = 1800


class OpenSubject(NamedTuple):
    cycle: Cycle
    pointing: Pointing
    display: Display
    watching: Watching


class Workbench:
    """`search` narrows the worklist, also for the choice of the next subject."""

    def __init__(self, scene: Any, tasks: Tasks, drafts_folder: Path) -> None:
        self._scene, self._tasks, self._drafts_folder = scene, tasks, drafts_folder
        self._server: Server | None = None
        self._rows: list[Row] = []
        self._passed: set[str] = set()
        self.search = ""
        self.problems: list[str] = []
        self.structures, self.assignments = ONLY_ORGANS, Assignments()
        self.choices = Choices()
        self.subject: OpenSubject | None = None
        tasks.in_background(self._renew_lease)

    @property
    def cycle(self) -> Cycle | None:
        return self.subject.cycle if self.subject else None

    @property
    def worklist(self) -> list[Row]:
        return matching(self._rows, self.search)

    @property
    def subjects(self) -> list[str]:
        return sorted(row.subject for row in self._rows)

    @property
    def is_connected(self) -> bool:
        return self._server is not None

    @property
    def server(self) -> Server:
        if self._server is None:
            raise Problem("Connect to a server first.")
        return self._server

    async def use(self, server: Server) -> None:
        """The open subject stays open if this is only a new login."""
        if self.cycle and (server.address, server.user) != (self.server.address, self.server.user):
            raise Problem("Close the subject before you change the server or your name.")
        self._server, self.assignments = server, Assignments()
        if self.cycle:
            self.cycle.server = server
        await self.refresh()

    async def refresh(self) -> None:
        listing = await self.server.ask("GET", route("worklist"))
        self._rows = [Row.of(record, self.server.user, self._drafts_folder) for record in listing["subjects"]]
        self.problems = listing["problems"]
        try:
            self._use_structures(await self.server.ask("GET", route("structures")))
        except Problem as problem:
            if problem.status == HTTPStatus.NOT_FOUND:
                raise Problem("The server's Pleura is older than this extension. Upgrade it.") from problem
            raise
        if self.server.is_reviewer:
            await self.assignments.refresh(self.server)

    async def add_structure(self, name: str, *, is_sheet: bool) -> str:
        """Unless it `is_sheet`, the server decides that by the name."""
        reply = await self.server.ask(
            "POST", route("structures"), json={"name": name, "sheet": is_sheet or None}
        )
        self._use_structures(reply)
        await self.refresh_quietly()
        return f"Added the {spoken(reply['added'])}. It is in the Segment Editor's list of every subject."

    async def refresh_quietly(self) -> None:
        """After an action that has succeeded, and must not look as if it had failed."""
        with suppress(Problem):
            await self.refresh()

    async def open(self, subject: str, comparison: Comparison | None = None) -> str:
        """If the first phase to work on is empty, it is segmented straight away."""
        server, notes = self.server, []
        try:
            await server.ask("POST", route("subjects", subject, "lease"))
        except Problem as problem:
            # A lease only warns: the holder may have gone home, and no label can be overwritten unasked.
            if problem.status != HTTPStatus.CONFLICT:
                raise
            notes.append(str(problem))
        self.close()
        cycle, opening_notes = await open_subject(
            self._scene, server, self._drafts_folder, subject, self._tasks.report, comparison
        )
        display = Display(cycle, self.choices)
        self.subject = OpenSubject(cycle, Pointing(cycle, self._tasks), display, Watching(cycle, display))
        notes += opening_notes
        if cycle.current.drawing.is_blank and not comparison:
            self._tasks.say("Segmenting…")
            self._tasks.progress = None
            try:
                notes.append(await proposals.segment(cycle, self._tasks.report))
            except Problem as problem:
                raise Problem(" ".join([*notes, str(problem)])) from problem
        return " ".join(notes)

    async def compare(self, reading: int) -> str:
        """Open a subject with both its readings."""
        comparison = Comparison(await self.server.ask("GET", route("readings", str(reading))))
        # The two overlays have the same colours.
        self.choices.changes = False
        notes = await self.open(comparison.subject, comparison)
        return f"{notes} Press Next difference to see where the readers differ.".strip()

    async def open_next(self, done: str) -> str:
        """Open the first free subject that was not left in this way before. `done` starts the message."""
        self._tasks.allow_cancel()
        if self.cycle:
            self._passed.add(self.cycle.subject)
        try:
            await self.refresh()
            free = [row.subject for row in self.worklist if row.is_free and row.subject not in self._passed]
            if not free:
                await self.leave()
                return f"{done} No other subject is waiting."
            self._tasks.say(f"{done} Opening {free[0]}…")
            return f"{done} Opened {free[0]}. {await self.open(free[0])}".strip()
        except Problem as problem:
            raise Problem(f"{done} {problem}") from problem

    async def skip(self, subject: str, reason: str) -> str:
        """Everyone's worklist then lists it last, with the reason. If it is open, the next one opens."""
        if not reason.strip():
            raise Problem("Enter the reason for skipping first: the others will read it in their worklist.")
        await self.server.ask("PUT", route("subjects", subject, "skip"), json={"reason": reason.strip()})
        if self.cycle and self.cycle.subject == subject:
            return await self.open_next(f"Skipped {subject}.")
        await self.refresh_quietly()
        return f"Skipped {subject}."

    async def put_back(self, subject: str) -> str:
        await self.server.ask("DELETE", route("subjects", subject, "skip"))
        self._passed.discard(subject)
        await self.refresh_quietly()
        return f"{subject} is back in its place."

    def close(self) -> None:
        """Unsent work stays in the drafts."""
        subject, self.subject = self.subject, None
        if subject:
            cycle = subject.cycle
            if cycle.sequences.is_intact:
                cycle.sync()
            cycle.save_seen()
            subject.pointing.pick(None)
            cycle.sequences.nodes.remove()

    async def leave(self) -> None:
        self.close()
        await self.server.ask("DELETE", route("lease"))
        await self.refresh()

    def abandon(self) -> None:
        """Close the subject at once, whatever is under way: its nodes are gone, or Slicer is ending."""
        if self.subject:
            self._tasks.cancel()
            self.close()
            self._tasks.say("The subject was closed. Open it again to go on from your drafts.")

    def check_scene(self) -> None:
        if self.cycle and not self.cycle.sequences.is_intact:
            self.abandon()

    def _use_structures(self, reply: dict[str, Any]) -> None:
        self.structures = Structures.of(reply)
        if self.cycle and self.cycle.structures != self.structures.including(self.cycle.structures.own):
            self.cycle.use_structures(self.structures)

    async def _renew_lease(self) -> None:
        while True:
            await asyncio.sleep(_LEASE_RENEWAL_SECONDS)
            if self.cycle:
                with suppress(Problem):
                    await self.server.ask("POST", route("subjects", self.cycle.subject, "lease"))
