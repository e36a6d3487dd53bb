"""A SQLite index of what a server has learnt about a studies folder. No label depends on it."""

import json
import logging
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

from pleura.studies.folder import StudiesFolder

logger = logging.getLogger(__name__)

_SCHEMA = "CREATE TABLE IF NOT EXISTS entries (name TEXT, key TEXT, value TEXT, PRIMARY KEY (name, key))"
_writing = threading.Lock()


class IndexTable(Mapping[str, Any]):
    """JSON values by key, read once and written through.

    A damaged index starts afresh, and one that cannot be written works from memory.
    """

    def __init__(self, folder: StudiesFolder, name: str) -> None:
        self._path, self._name = folder.private / "index.sqlite", name
        rows = self._execute("SELECT key, value FROM entries WHERE name = ?") if self._path.exists() else []
        try:
            self._values = {key: json.loads(value) for key, value in rows}
        except (ValueError, TypeError):
            self._values = {}

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._values))

    def __len__(self) -> int:
        return len(self._values)

    def set(self, key: str, value: Any) -> None:
        """None removes the key."""
        text = json.dumps(value)
        with _writing:
            if self._values.get(key) == (value := json.loads(text)):
                return
            if value is None:
                del self._values[key]
                self._execute("DELETE FROM entries WHERE name = ? AND key = ?", key)
            else:
                self._values[key] = value
                self._execute("REPLACE INTO entries VALUES (?, ?, ?)", key, text)

    def _execute(self, statement: str, *values: str) -> list[tuple[str, str]]:
        try:
            self._path.parent.mkdir(exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=1, isolation_level=None)) as connection:
                connection.execute("PRAGMA synchronous = OFF")
                connection.execute(_SCHEMA)
                return connection.execute(statement, (self._name, *values)).fetchall()
        except (sqlite3.OperationalError, OSError, UnicodeError) as error:
            logger.debug("The index is not being kept: %s", error)
        except sqlite3.DatabaseError:
            logger.warning("%s is damaged, and is being rebuilt.", self._path.name)
            with suppress(OSError):
                self._path.unlink()
        return []
