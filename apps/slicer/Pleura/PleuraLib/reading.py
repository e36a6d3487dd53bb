"""Blinded reading of chest X-rays. The server gives no answer before the reader has given theirs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import vtk

from PleuraLib.files import read_volume
from PleuraLib.nodes import Nodes
from PleuraLib.problem import Problem
from PleuraLib.server import Server

READS = ("bilateral", "left", "right", "absent", "equivocal")
_WHITE = 4095
_FAINTEST_EVIDENCE = 0.15
_MARKER_INSET, _MARKER_COLOUR = 0.08, (1.0, 0.85, 0.2)


@dataclass(eq=False)
class Film:
    """`answers` is None until the reader has asked for them, which makes the read final."""

    id: str
    read: str | None = None
    answers: dict[str, Any] | None = None


class Reading:
    """`film` is on screen, as `volume`. `remaining` counts the films that this reader has not read."""

    def __init__(self, scene: Any) -> None:
        self._nodes = Nodes(scene)
        self._server: Server | None = None
        self._skipped: list[str] = []
        # The films shown since connecting, and the place in them of the one that was asked for last.
        self._shown: list[Film] = []
        self._place = -1
        self._overlays: dict[str, Any] = {}
        self.film: Film | None = None
        self.volume: Any = None
        self.remaining = 0

    @property
    def is_connected(self) -> bool:
        return self._server is not None

    @property
    def has_previous(self) -> bool:
        return self._place - (self.film is not None) >= 0

    @property
    def films_back(self) -> int:
        return len(self._shown) - 1 - self._place

    async def use(self, server: Server) -> str:
        """Another reader must not find the last one's answers on screen."""
        self._server, self._skipped, self._shown, self._place = server, [], [], -1
        self.close()
        return await self.next_film()

    async def next_film(self) -> str:
        """After going back, the same films come again. A film left unread comes after all others."""
        if self._server is None:
            raise Problem("Connect to a server first.")
        if self.film and self.film.read is None and self.film.id not in self._skipped:
            self._skipped.append(self.film.id)
        self.close()
        if self.films_back:
            return await self._go_to(self._place + 1)
        found = await self._server.ask("POST", "/activelearning/uncertainty", json={"skip": self._skipped})
        if not found and self._skipped:
            self._skipped = []
            return await self.next_film()
        if not found:
            return "You have read every film."
        self.remaining = found["remaining"]
        self._shown = [*(film for film in self._shown if film.id != found["id"]), Film(found["id"])]
        return await self._go_to(len(self._shown) - 1)

    async def previous_film(self) -> str:
        """If no film is open, the last one that was."""
        if not self.has_previous:
            raise Problem("There is no earlier film.")
        place = self._place - (self.film is not None)
        self.close()
        return await self._go_to(place)

    async def give(self, film: Film | None, read: str) -> str:
        server, film = self._open(film)
        if film.answers is not None:
            raise Problem(f"Your read, {film.read}, is final, since you have seen the answers.")
        await server.request("PUT", "/cxr/read", {"image": film.id}, json={"read": read})
        self.remaining -= film.read is None
        earlier, film.read = film.read, read
        return f"Recorded: {read}." if earlier in (None, read) else f"Changed from {earlier} to {read}."

    async def reveal(self, film: Film | None) -> None:
        server, film = self._open(film)
        if film.read is None:
            raise Problem("Give your own read first.")
        film.answers = await server.ask("POST", "/infer/bilateral_opacities", query={"image": film.id})

    async def overlay(self, film: Film | None, method: str) -> Any:
        """A volume with the evidence for bilateral opacities, by `gradcam` or `occlusion`."""
        server, film = self._open(film)
        if film.answers is None:
            raise Problem("Show the answers first.")
        if method not in self._overlays:
            evidence = await server.request("GET", "/cxr/saliency", {"image": film.id, "method": method})
            self._open(film)
            self._overlays[method] = self._add(evidence.file, f"Evidence ({method})")
            display = self._overlays[method].GetDisplayNode()
            display.SetAndObserveColorNodeID("vtkMRMLColorTableNodeFileInferno.txt")
            display.SetWindowLevelMinMax(0, 1)
            display.SetThreshold(_FAINTEST_EVIDENCE, 2)
            display.ApplyThresholdOn()
        return self._overlays[method]

    def tick(self) -> None:
        if not self._nodes.are_intact:
            self.close()

    def close(self) -> None:
        self.film, self.volume, self._overlays = None, None, {}
        self._nodes.remove()

    async def _go_to(self, place: int) -> str:
        assert self._server
        self._place, film = place, self._shown[place]
        try:
            image = await self._server.request("GET", "/datastore/image", {"image": film.id})
        except Problem as problem:
            if problem.status:
                # Or a damaged film would block the queue, and the way back.
                self._skipped.append(film.id)
                self._shown.remove(film)
                self._place -= 1
            raise
        self.volume = self._add(image.file, "Film")
        self.volume.GetDisplayNode().SetWindowLevelMinMax(0, _WHITE)
        self._mark_sides()
        self.film = film
        return f"You read this film as {film.read}." if film.read else ""

    def _open(self, film: Film | None) -> tuple[Server, Film]:
        """`film` was on screen when the key was pressed. A key must never count for another film."""
        if self._server is None or film is None or film is not self.film:
            raise Problem("That key did nothing, since the film was not on screen yet.")
        return self._server, film

    def _add(self, content: bytes, name: str) -> Any:
        """Under a neutral name: a file's may give the diagnosis away."""
        loaded = read_volume(content, ".nrrd")
        volume = self._nodes.add("vtkMRMLScalarVolumeNode", name)
        volume.CopyOrientation(loaded)
        volume.SetAndObserveImageData(loaded.GetImageData())
        self._nodes.display_of(volume).AutoWindowLevelOff()
        return volume

    def _mark_sides(self) -> None:
        """The letters lie in the patient's space, so they stay right however the view is turned."""
        bounds = [0.0] * 6
        self.volume.GetRASBounds(bounds)
        left, right, back, front, bottom, top = bounds
        inset = _MARKER_INSET * (right - left)
        markers = self._nodes.add("vtkMRMLMarkupsFiducialNode", "Sides")
        display = self._nodes.display_of(markers)
        display.SetSelectedColor(*_MARKER_COLOUR)
        display.SetGlyphScale(0.1)
        display.SetTextScale(5)
        for letter, x in (("R", right - inset), ("L", left + inset)):
            place = vtk.vtkVector3d(x, (back + front) / 2, top - _MARKER_INSET * (top - bottom))
            markers.AddControlPoint(place, letter)
        markers.SetLocked(True)
