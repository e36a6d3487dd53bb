"""Which tasks are done, so that a command can go on where it stopped."""

import hashlib
import json
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pleura.cli.tasks import Outcome, Task
from pleura.studies.folder import signature_of


class Journal:
    """A line for each finished task. It counts only while the task's inputs and outputs stay as they were."""

    def __init__(self, path: Path) -> None:
        self._path, self._release = path, version("pleura")
        self._results: dict[str, Any] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        for line in path.read_bytes().splitlines():
            # A crash may have cut a line short.
            with suppress(ValueError):
                key, self._results[key] = json.loads(line)

    def find(self, task: Task) -> Outcome | None:
        with suppress(KeyError, FileNotFoundError):
            return Outcome(self._results[self._key(task)])
        return None

    def record(self, task: Task, result: Any) -> None:
        # A network file system may not show a worker's file here yet. The task is then merely done again.
        with suppress(FileNotFoundError), self._path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps([self._key(task), result]))

    def _key(self, task: Task) -> str:
        marks = (
            self._release,
            task.inputs,
            [path.name for path in task.outputs],
            signature_of(*task.outputs),
        )
        return hashlib.sha256(repr(marks).encode()).hexdigest()[:24]
