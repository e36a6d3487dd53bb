"""What both panels have: the login, the status line, training, keys, and the timer that drives them."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from typing import Any

import qt
import slicer

from PleuraLib.files import remove_leftovers
from PleuraLib.server import Server
from PleuraLib.tasks import Action, Tasks
from PleuraLib.training import Training
from PleuraLib.ui import widgets
from PleuraLib.ui.event_filter import EventFilter
from PleuraLib.ui.keys import Keys
from PleuraLib.ui.widgets import button, label, on, row

_DEFAULT_ADDRESS = "http://127.0.0.1:8000"
_BUSY_TICK_MS, _IDLE_TICK_MS = 15, 50
_WAITING_WIDTH = 170
_PROBLEM_STYLE = "background: #b3261e; color: white; padding: 4px"


class Panel(ABC):
    """State lives in the logic; at each tick `refresh` copies it to the controls."""

    # The model that a fitting server lists, and the group of the panel's settings.
    model: str

    def __init__(self) -> None:
        self.tasks = Tasks()
        self.training: Training | None = None
        self._following: asyncio.Task[None] | None = None
        self.keys, self.is_entered = Keys(), False
        self.login_section = self._login_section()
        self.status = self._status_line()
        self.training_section = self._training_section()
        self.widget: Any = None
        self._timer = qt.QTimer()
        on(self._timer, "timeout()", self.tick)
        self._timer.start(_IDLE_TICK_MS)
        self._quit_guard = EventFilter(qt.QEvent.Close, lambda _: self._may_quit())
        if window := slicer.util.mainWindow():
            window.installEventFilter(self._quit_guard)

    @abstractmethod
    async def use(self, server: Server) -> str | None:
        """Start work at a server that has taken the login."""

    @abstractmethod
    def follow_scene(self) -> None:
        """Take in what the annotator has done in Slicer's views."""

    @abstractmethod
    def refresh(self) -> None: ...

    @abstractmethod
    def clear_scene(self) -> None:
        """Take the module's nodes out of the scene."""

    def may_leave(self) -> bool:
        """Asks the user if anything is unsent."""
        return True

    def enter(self) -> None:
        self.is_entered = True
        self.keys.install()

    def exit(self) -> None:
        self.is_entered = False
        self.keys.uninstall()

    def close(self) -> None:
        self.exit()
        self._timer.stop()
        self.clear_scene()
        self.tasks.close()
        remove_leftovers()
        if window := slicer.util.mainWindow():
            window.removeEventFilter(self._quit_guard)

    def start(self, title: str, action: Action, *, cancellable: bool = True) -> None:
        self.tasks.start(title, action, cancellable=cancellable)
        self._refresh_all()

    def tick(self) -> None:
        self.follow_scene()
        self.tasks.tick()
        self._refresh_all()
        if self._timer.interval != (interval := _BUSY_TICK_MS if self.tasks.is_busy else _IDLE_TICK_MS):
            self._timer.interval = interval

    def _may_quit(self) -> bool:
        """With our nodes in the scene, Slicer would go on to ask whether to save them."""
        if not self.may_leave():
            return False
        self.clear_scene()
        return True

    def _refresh_all(self) -> None:
        tasks, training = self.tasks, self.training
        self.message.text = tasks.message
        widgets.set_style(self.message, _PROBLEM_STYLE if tasks.is_problem else "")
        widgets.show_progress(self.progress, tasks.progress if tasks.is_busy else 0)
        self._waiting.visible = tasks.is_busy
        self.cancel_button.enabled = tasks.can_cancel
        self.connect_button.enabled = not tasks.is_busy
        self.training_section.visible = training is not None
        if training:
            self.train_button.enabled = not tasks.is_busy and not training.is_running
            self.stop_button.enabled = not tasks.is_busy and training.is_running
            widgets.show_progress(self.training_progress, training.progress)
            self.verdict.text = training.text
        self.refresh()

    def _login_section(self) -> Any:
        settings = qt.QSettings()
        self.address = qt.QLineEdit(settings.value(f"Pleura/{self.model}/address", _DEFAULT_ADDRESS))
        self.user, self.password = qt.QLineEdit(settings.value("Pleura/user", "")), qt.QLineEdit()
        self.user.placeholderText, self.password.placeholderText = "Your name", "Password, if needed"
        self.password.echoMode = qt.QLineEdit.Password
        self.connect_button = button("Connect", "Log in", lambda: self.start("Connecting", self._connect))
        for edit in (self.address, self.user, self.password):
            on(edit, "returnPressed()", lambda: self.connect_button.click())
        return widgets.section("Server", self.address, row(self.user, self.password, self.connect_button))

    def _status_line(self) -> Any:
        self.message, self.progress = label(lines=3), widgets.progress_bar()
        self.cancel_button = button("Cancel", "Stop waiting for the server", self.tasks.cancel)
        self._waiting = row(self.progress, self.cancel_button)
        self._waiting.maximumWidth = _WAITING_WIDTH
        return row(self.message, self._waiting)

    def _training_section(self) -> Any:
        self.train_button = button("Train", "Fine-tune the model on the checked labels", self._train)
        self.stop_button = button("Stop", "End the run early", self._stop_training)
        self.training_progress, self.verdict = widgets.progress_bar(), label()
        controls = row(self.train_button, self.training_progress, self.stop_button)
        return widgets.section("Training", controls, self.verdict)

    async def _connect(self) -> str | None:
        server = Server(self.address.text, self.user.text)
        await server.log_in(self.password.text, self.model)
        self.password.text = ""
        settings = qt.QSettings()
        settings.setValue(f"Pleura/{self.model}/address", server.address)
        settings.setValue("Pleura/user", server.user)
        message = await self.use(server)
        if self._following:
            self._following.cancel()
        self.training = Training(server)
        self._following = self.tasks.in_background(self.training.follow)
        await self.training.refresh()
        self.login_section.collapsed = True
        return message

    def _train(self) -> None:
        if self.training:
            self.start("Starting the training", self.training.start, cancellable=False)

    def _stop_training(self) -> None:
        if self.training:
            self.start("Stopping the training", self.training.stop, cancellable=False)
