"""Training, batch inference and scoring while the server goes on answering."""

import logging
import threading
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pleura.errors import describe_failure
from pleura.files import write_json
from pleura.studies.folder import ConflictError

logger = logging.getLogger(__name__)

_SECONDS_TO_STOP = 30

# An app's `train`, `batch_infer` or `scoring`.
Work = Callable[[dict[str, Any]], Any]


class _LastRun(BaseModel, extra="allow"):
    status: str
    details: list[str]
    progress: float = 0
    score: float | None = None


class BackgroundWork:
    """One run at a time, in a thread. The status has the fields that the stock plugin reads.

    The request that a run is given also holds `on_progress(fraction, text)` and `should_stop()`.
    """

    def __init__(self, name: str, work: Work, record: Path | None = None) -> None:
        """`record` is a file in which the last status outlives a restart."""
        self.name, self._work, self._record = name, work, record
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._status: dict[str, Any] = {"status": "NONE", "details": [f"No {name.lower()} has run yet."]}
        if record:
            with suppress(OSError, ValueError):
                self._status = _LastRun.model_validate_json(record.read_bytes()).model_dump()

    @property
    def is_running(self) -> bool:
        return self._thread is not None and self._status["status"] == "RUNNING"

    def status(self) -> dict[str, Any]:
        return dict(self._status)

    def start(self, request: Mapping[str, Any], author: str) -> dict[str, Any]:
        # The plugin's auto-update presses Stop and then Train at once.
        if self._status.get("stopping"):
            self.wait(_SECONDS_TO_STOP)
        with self._lock:
            if self.is_running:
                raise ConflictError(f"{self.name} is already running, started by {self._status['author']}.")
            self._status = {
                "id": uuid.uuid4().hex,
                "status": "RUNNING",
                "author": author,
                "start_ts": _now(),
                "progress": 0.0,
                "details": ["Starting."],
                "score": self._status.get("score"),
            }
            self._thread = threading.Thread(target=self._run, args=[request], daemon=True)
            self._thread.start()
            return self.status()

    def stop(self) -> dict[str, Any]:
        """Ask the run to end. It keeps what it has done."""
        with self._lock:
            if self.is_running:
                self._status = self._status | {"stopping": True, "details": ["Stopping."]}
            return self.status()

    def wait(self, seconds: float | None = None) -> dict[str, Any]:
        if self._thread:
            self._thread.join(seconds)
        return self.status()

    def _run(self, request: Mapping[str, Any]) -> None:
        # Plain functions, because MONAI Label copies a request deeply.
        def on_progress(fraction: float, text: str) -> None:
            with self._lock:
                self._status = self._status | {"progress": float(fraction), "details": [text]}

        def should_stop() -> bool:
            return bool(self._status.get("stopping"))

        try:
            result = self._work({**request, "on_progress": on_progress, "should_stop": should_stop})
            fields = result if isinstance(result, dict) and "result" in result else {"result": "Finished."}
            ending = fields | {"status": "DONE", "progress": 1.0}
        except Exception as error:
            ending = {"status": "ERROR", "result": describe_failure(error)}
        logger.info("%s: %s", self.name, ending["result"])
        with self._lock:
            status = self._status | ending | {"details": [str(ending["result"])], "end_ts": _now()}
            if self._record:
                with suppress(OSError, TypeError):
                    write_json(self._record, status)
            self._status = status


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
