"""Files as replies."""

from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from fastapi import Response

from pleura.files import scratch_folder


def file_content(write: Callable[[Path], None], extension: str) -> bytes:
    """What `write` puts in a file of that format."""
    with scratch_folder() as folder:
        path = Path(folder, f"file{extension}")
        write(path)
        return path.read_bytes()


def file_reply(content: bytes, name: str, headers: dict[str, str] | None = None) -> Response:
    disposition = f"attachment; filename*=utf-8''{quote(name, safe='')}"
    return Response(
        content, 200, {"Content-Disposition": disposition, **(headers or {})}, "application/octet-stream"
    )
