"""The independent readings that reviewers have assigned."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from PleuraLib.server import Server, route


class Assignments:
    """`readings` are the server's records, and `readers` the logins that can be given one."""

    def __init__(self) -> None:
        self.readings: list[Mapping[str, Any]] = []
        self.readers: list[str] = []

    async def refresh(self, server: Server) -> None:
        listing = await server.ask("GET", route("readings"))
        self.readings = sorted(listing["readings"], key=lambda reading: reading["state"] == "closed")
        self.readers = listing["readers"]

    async def assign(self, server: Server, request: Mapping[str, Any]) -> str:
        """`request` names the `reader`, and either `subjects` or a random `share`."""
        assigned = (await server.ask("POST", route("readings"), json=request))["readings"]
        await self.refresh(server)
        subjects = assigned[0]["subject"] if len(assigned) == 1 else f"{len(assigned)} subjects"
        return f"Assigned {subjects} to {request['reader']}."

    async def close(self, server: Server, reading: Mapping[str, Any]) -> str:
        await server.ask("POST", route("readings", str(reading["id"]), "close"))
        await self.refresh(server)
        return f"Closed the reading of {reading['subject']}. Both labels are kept."


def line_of(reading: Mapping[str, Any]) -> str:
    read = f"{reading['labelled']} of {reading['phases']} phases read, {reading['settled']} settled"
    return f"{reading['subject']}: {reading['reader']}, {reading['state']}, {read}"
