"""Keeps two people from being handed the same work."""

import threading
import time
from collections.abc import Iterable

LEASE_SECONDS = 2 * 3600


class Leases:
    """A person holds one item at a time, until they take another or leave it alone for long."""

    def __init__(self, seconds: float = LEASE_SECONDS) -> None:
        self._seconds = seconds
        self._held: dict[str, tuple[str, float]] = {}
        self._lock = threading.Lock()

    def holders(self) -> dict[str, str]:
        """Item -> person."""
        with self._lock:
            return self._holders()

    def take_first(self, items: Iterable[str], person: str) -> str | None:
        """Take, or renew, the first of the items that nobody else holds."""
        with self._lock:
            holders = self._holders()
            item = next((item for item in items if holders.get(item, person) == person), None)
            if item is not None:
                self._held[person] = (item, time.monotonic() + self._seconds)
            return item

    def take(self, item: str, person: str) -> bool:
        return self.take_first([item], person) is not None

    def release(self, person: str, item: str | None = None) -> None:
        """Give back what the person holds; with `item`, only if it is that."""
        with self._lock:
            if person in self._held and item in (None, self._held[person][0]):
                del self._held[person]

    def _holders(self) -> dict[str, str]:
        now = time.monotonic()
        self._held = {person: lease for person, lease in self._held.items() if lease[1] > now}
        return {item: person for person, (item, _) in self._held.items()}
