"""Noticing the files that other programs add to a studies folder, change or remove."""

import logging
import threading
import time
from collections.abc import Callable, Iterable

from pleura.concurrency import Activity
from pleura.errors import PleuraError

logger = logging.getLogger(__name__)

# A request looks at the folder itself if that is this quick; otherwise the last look serves.
_QUICK_LOOK_SECONDS = 0.03
LEAST_PAUSE_SECONDS = 2.0
# Looking takes at most a fiftieth of one core.
_PAUSE_PER_LOOK = 50
_PAUSE_AFTER_FAILURE_SECONDS = 30
MOST_WAIT_SECONDS = 0.3


class FolderWatcher:
    """Calls `refresh` now, on request and at intervals, and logs each of `problems` once."""

    def __init__(self, refresh: Callable[[], object], problems: Callable[[], Iterable[str]]) -> None:
        self._refresh, self._problems = refresh, problems
        self._look_seconds = 0.0
        self._looking = threading.Lock()
        self.look()

    def look(self) -> None:
        with self._looking:
            started = time.thread_time()
            self._refresh()
            self._look_seconds = time.thread_time() - started

    def look_if_quick(self) -> None:
        if self._look_seconds < _QUICK_LOOK_SECONDS:
            self.look()

    def watch(
        self, stopped: threading.Event, requests: Activity, after_look: Callable[[], object] = lambda: None
    ) -> None:
        """Run until `stopped` is set, holding back while `requests` are being answered."""
        logged: set[str] = set()
        while not stopped.is_set():
            try:
                after_look()
                for problem in self._problems():
                    if problem not in logged:
                        logged.add(problem)
                        logger.warning("%s", problem)
                if not stopped.wait(max(LEAST_PAUSE_SECONDS, _PAUSE_PER_LOOK * self._look_seconds)):
                    requests.give_way(MOST_WAIT_SECONDS)
                    self.look()
            except (PleuraError, OSError) as error:
                logger.warning("Cannot look through the studies folder: %s", error)
                stopped.wait(_PAUSE_AFTER_FAILURE_SECONDS)
