"""The panel for chest X-rays: one key for each read, and the answers only after it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import qt
import slicer

from PleuraLib.reading import READS, Film, Reading
from PleuraLib.server import Server
from PleuraLib.ui import views, widgets
from PleuraLib.ui.panel import Panel
from PleuraLib.ui.widgets import label, row

_ANSWERS = ("present", "absent", "equivocal")
_OVERLAYS = {"gradcam": ("Grad-CAM", "C"), "occlusion": ("Occlusion", "O")}
_MEANINGS = {
    "bilateral": "Opacities in both lungs",
    "left": "In the patient's left lung only",
    "right": "In the patient's right lung only",
    "absent": "No opacities",
    "equivocal": "Cannot tell",
}

_FilmAction = Callable[["Film | None"], Awaitable["str | None"]]


class XrayPanel(Panel):
    model = "bilateral_opacities"

    def __init__(self) -> None:
        super().__init__()
        self.reading = Reading(slicer.mrmlScene)
        self._volume: Any = None
        self._overlay: str | None = None
        self.title, self.verdicts = label(), label()
        self.read_buttons = {read: self._read_button(read, str(n)) for n, read in enumerate(READS, 1)}
        self.reveal_button = self._button(
            "Show answers", "S", "This makes your read final", "Asking the model", self.reading.reveal
        )
        self.previous_button = self._button(
            "Previous film", "P", "Go back", "Fetching the film", lambda _: self.reading.previous_film()
        )
        self.next_button = self._button(
            "Next film",
            "N",
            "Without a read, this skips it",
            "Fetching a film",
            lambda _: self.reading.next_film(),
        )
        self.bars = {answer: qt.QProgressBar() for answer in _ANSWERS}
        self.overlay_buttons = {
            method: self._button(
                text,
                key,
                "Evidence for present",
                "Computing the overlay",
                partial(self._switch_overlay, method),
            )
            for method, (text, key) in _OVERLAYS.items()
        }
        for toggle in (*self.read_buttons.values(), *self.overlay_buttons.values()):
            toggle.checkable = True
        self._reads = row(*self.read_buttons.values())
        self.answers = widgets.column(*self.bars.values(), self.verdicts, row(*self.overlay_buttons.values()))
        moves = row(self.previous_button, self.reveal_button, self.next_button)
        self._film_section = widgets.section("Film", self.title, self._reads, moves, self.answers)
        self.widget = widgets.column(
            self.login_section, self.status, self._film_section, self.training_section
        )

    async def use(self, server: Server) -> str:
        return await self.reading.use(server)

    def clear_scene(self) -> None:
        self.tasks.cancel()
        self.reading.close()

    def follow_scene(self) -> None:
        self.reading.tick()

    def refresh(self) -> None:
        reading, film = self.reading, self.reading.film
        if reading.volume is not self._volume:
            self._volume = reading.volume
            self._show_film()
        answers = film.answers if film else None
        self._film_section.visible = reading.is_connected
        back = f" You have gone back by {reading.films_back}." * bool(reading.films_back)
        self.title.text = f"Films left to read: {reading.remaining}.{back}" if film else " "
        self.previous_button.enabled = reading.has_previous
        self._reads.enabled = film is not None and answers is None
        for read, button in self.read_buttons.items():
            button.checked = film is not None and film.read == read
        self.reveal_button.enabled = film is not None and film.read is not None and answers is None
        self.answers.visible = self.answers.enabled = answers is not None
        for method, button in self.overlay_buttons.items():
            button.checked = method == self._overlay
        if film and answers:
            self._show_answers(film, answers)

    def enter(self) -> None:
        super().enter()
        if self._volume and not views.is_shown(self._volume):
            self._show_film()

    def _read_button(self, read: str, key: str) -> Any:
        give = partial(self.reading.give, read=read)
        return self._button(
            f"{key} {read.capitalize()}", key, _MEANINGS[read], "Recording", give, cancellable=False
        )

    def _button(
        self, text: str, key: str, tip: str, title: str, action: _FilmAction, *, cancellable: bool = True
    ) -> Any:
        """The action waits its turn, and gets the film that was on screen when the reader asked."""

        def ask() -> None:
            if self.reading.is_connected:
                self.tasks.enqueue(title, partial(action, self.reading.film), cancellable=cancellable)

        # Not through the button, which may be disabled until an earlier key has had its turn.
        self.keys.bind(key, ask)
        return widgets.button(text, f"{tip} ({key})", ask)

    def _show_film(self) -> None:
        self._overlay = None
        if self._volume:
            views.show_film(self._volume)

    def _show_answers(self, film: Film, answers: dict[str, Any]) -> None:
        for answer, bar in self.bars.items():
            bar.format, bar.value = f"{answer} %p%", round(100 * float(answers[f"p_{answer}"]))
        reads = ", ".join(f"{reader}: {read}" for reader, read in answers["reads"].items())
        ruling = ", ".join(filter(None, (answers["ruling"]["label"], answers["ruling"]["status"])))
        self.verdicts.text = f"Model: {answers['label']}\nReads: {reads}\nLabel of {film.id}: {ruling}"

    async def _switch_overlay(self, method: str, film: Film | None) -> None:
        volume = None if method == self._overlay else await self.reading.overlay(film, method)
        self._overlay = None if volume is None else method
        views.show_overlay(volume)
