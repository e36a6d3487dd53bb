"""Volumes that a client sends for inference without adding them to the studies folder."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cachetools import TTLCache
from monailabel.utils.sessions import SessionInfo, Sessions

from pleura.errors import PleuraError
from pleura.files import scratch_folder
from pleura.imaging.formats import extension_of
from pleura.studies.folder import NotFoundError

_MOST_BYTES = 600_000_000
_SECONDS = 12 * 3600
# So that tiny files cannot pile up without limit.
_BYTES_AN_ENTRY = 100_000


class _Upload(NamedTuple):
    info: SessionInfo
    extension: str
    content: bytes


class MemorySessions(Sessions):
    """Held in memory: MONAI Label's own sessions leave patients' scans in the home folder."""

    def __init__(self) -> None:
        self.expiry = _SECONDS
        self._uploads = TTLCache[str, _Upload](
            _MOST_BYTES, _SECONDS, getsizeof=lambda upload: max(len(upload.content), _BYTES_AN_ENTRY)
        )
        self._lock = threading.Lock()

    def add_session(
        self, data_file: str, expiry: int = 0, uncompress: bool = False, session_id: str | None = None
    ) -> tuple[str, SessionInfo]:
        path, now = Path(data_file), int(time.time())
        if path.stat().st_size > _MOST_BYTES:
            raise PleuraError(f"A session holds at most {_MOST_BYTES:,} bytes.")
        session_id = session_id or uuid.uuid4().hex
        info = SessionInfo({"name": session_id, "create_ts": now, "last_access_ts": now, "expiry": _SECONDS})
        upload = _Upload(info, extension_of(path.name) or path.suffix, path.read_bytes())
        with self._lock:
            self._uploads[session_id] = upload
        return session_id, info

    def get_session(
        self, session_id: str, update_ts: bool = True, fetch_cache: bool = True
    ) -> SessionInfo | None:
        with self._lock:
            upload = self._uploads.get(session_id)
        return upload.info if upload else None

    def remove_session(self, session_id: str) -> None:
        with self._lock:
            self._uploads.pop(session_id, None)

    def remove_expired(self) -> int:
        with self._lock:
            count = len(self._uploads)
            self._uploads.expire()
            return count - len(self._uploads)

    @contextmanager
    def file(self, session_id: str) -> Iterator[Path]:
        """The session's image as a temporary file."""
        with self._lock:
            upload = self._uploads.get(session_id)
        if upload is None:
            raise NotFoundError("The server no longer holds the uploaded volume. Press Run again.")
        with scratch_folder() as folder:
            path = Path(folder, f"image{upload.extension}")
            path.write_bytes(upload.content)
            yield path
