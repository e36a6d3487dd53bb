"""Small tools for threads that share work."""

import threading
import time
from collections.abc import Hashable
from weakref import WeakValueDictionary


class Activity:
    """Busy for as long as any `with` block on it lasts, so that background work can hold back."""

    def __init__(self) -> None:
        self._waiting = 0
        self._ended = time.monotonic()
        self._changed = threading.Condition()

    def __enter__(self) -> None:
        with self._changed:
            self._waiting += 1

    def __exit__(self, *error: object) -> None:
        with self._changed:
            self._waiting -= 1
            self._ended = time.monotonic()
            self._changed.notify_all()

    @property
    def idle_seconds(self) -> float:
        """0 while busy."""
        return 0 if self._waiting else time.monotonic() - self._ended

    def give_way(self, seconds: float) -> None:
        """Wait until nobody else does, for at most so long."""
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting, seconds)


class KeyedLocks:
    """A lock for each key, which lasts only while someone uses it."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()
        self._creating = threading.Lock()

    def __getitem__(self, key: Hashable) -> threading.Lock:
        with self._creating:
            return self._locks.setdefault(key, threading.Lock())
