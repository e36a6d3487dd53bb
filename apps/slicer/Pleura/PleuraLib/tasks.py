"""Waiting for the server without freezing the window.

Coroutines run on Slicer's main thread, a little at each tick of a timer, so they may touch the scene.
"""

from __future__ import annotations

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar
from weakref import WeakSet

from PleuraLib.problem import Problem

# Slicer keeps Python's lock while Qt idles, so requests in threads advance only while a tick waits.
_BUSY_WAIT_SECONDS = 0.01
_BACKGROUND_WAIT_SECONDS = 0.002

# An action may return a sentence for the annotator.
Action = Callable[[], Awaitable["str | None"]]
# Is told how many parts of an action are done, of how many.
Progress = Callable[[int, int], None]
_Result = TypeVar("_Result")

_awaited: WeakSet[asyncio.Future[Any]] = WeakSet()


async def in_thread(function: Callable[..., _Result], *arguments: Any, **options: Any) -> _Result:
    """Unlike `asyncio.to_thread`, in a daemon thread: a stalled request must not keep Slicer from ending."""
    future: Future[_Result] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments, **options))
            except Exception as error:
                future.set_exception(error)

    awaited = asyncio.wrap_future(future)
    _awaited.add(awaited)
    threading.Thread(target=run, daemon=True).start()
    return await awaited


async def let_window_breathe() -> None:
    """Outlasts the present tick, so that Qt has a turn between two long steps."""
    await asyncio.sleep(_BUSY_WAIT_SECONDS)


class Tasks:
    """One of the annotator's actions at a time, and what there is to say about it."""

    def __init__(self) -> None:
        self.message = ""
        self.is_problem = False
        self.progress: float | None = None
        self._loop = asyncio.SelectorEventLoop()
        self._action: asyncio.Task[None] | None = None
        self._cancellable = False
        self._queue: deque[tuple[str, Action, bool]] = deque()
        self._background: set[asyncio.Task[None]] = set()

    @property
    def is_busy(self) -> bool:
        return self._is_acting or bool(self._queue)

    @property
    def can_cancel(self) -> bool:
        return self._is_acting and self._cancellable

    def say(self, message: str, *, is_problem: bool = False) -> None:
        self.message, self.is_problem = message, is_problem

    def report(self, done: int, total: int) -> None:
        self.progress = done / total

    def start(self, title: str, action: Action, *, cancellable: bool = True) -> None:
        """Does nothing while another action is under way."""
        if not self.is_busy:
            self.enqueue(title, action, cancellable=cancellable)

    def enqueue(self, title: str, action: Action, *, cancellable: bool = True) -> None:
        """Start the action after those before it, unless one of them fails or is cancelled."""
        self._queue.append((title, action, cancellable))
        self._start_next()

    def allow_cancel(self) -> None:
        """For an action whose part that must not be interrupted is over."""
        self._cancellable = True

    def in_background(self, action: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        """For an action that handles its own problems."""

        async def perform() -> None:
            await action()

        task = self._loop.create_task(perform())
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    def cancel(self) -> None:
        self._queue.clear()
        if self._action and self._action.cancel():
            self.say("Cancelled.")

    def tick(self) -> None:
        """Waits only if an action or a request is under way."""
        if self._loop.is_running() or self._loop.is_closed():
            return
        self._start_next()
        if self._action and self._is_acting:
            self._loop.run_until_complete(asyncio.wait([self._action], timeout=_BUSY_WAIT_SECONDS))
        else:
            is_idle = all(future.done() for future in _awaited)
            self._loop.run_until_complete(asyncio.sleep(0 if is_idle else _BACKGROUND_WAIT_SECONDS))

    def close(self) -> None:
        for task in asyncio.all_tasks(self._loop):
            task.cancel()
        self._loop.run_until_complete(asyncio.sleep(_BUSY_WAIT_SECONDS))
        self._loop.close()

    @property
    def _is_acting(self) -> bool:
        return self._action is not None and not self._action.done()

    def _start_next(self) -> None:
        if self._queue and not self._is_acting:
            title, action, self._cancellable = self._queue.popleft()
            self.say(f"{title}…")
            self.progress = None
            self._action = self._loop.create_task(self._perform(action))

    async def _perform(self, action: Action) -> None:
        try:
            self.say(await action() or "")
        except Problem as problem:
            self._fail(str(problem))
        except Exception as error:
            logging.exception("Pleura failed")
            self._fail(f"Unexpected failure: {error!r}. Slicer's error log has the details.")

    def _fail(self, sentence: str) -> None:
        self.say(
            sentence + " The keys that you pressed after that did nothing." * bool(self._queue),
            is_problem=True,
        )
        self._queue.clear()
