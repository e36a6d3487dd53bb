"""One phase of a 4D file. A compressed file can only be read from its start, so the latest is kept open."""

import threading
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path

from pleura.errors import PleuraError
from pleura.files import IS_WINDOWS
from pleura.imaging.formats import phases_in_turn, read_header, read_phases
from pleura.imaging.volume import Volume
from pleura.studies.folder import signature_of

_reading = threading.Lock()


def read_phase(path: Path, index: int) -> Volume:
    if index == 0:
        return read_phases(path, first=1)[0]
    count = read_header(path).phase_count
    if index >= count:
        raise PleuraError(f"{path.name} changed while it was in use: it now holds {count} phases.")
    with _reading:
        read, rest = _latest(path, signature_of(path))
        try:
            # Reading to the very end closes the file. Windows lets nobody rename or replace an open one.
            to_end = index == count - 1 or IS_WINDOWS
            read += islice(rest, None if to_end else max(index + 1 - len(read), 0))
        except PleuraError:
            _latest.cache_clear()
            raise
        return read[index].with_array(read[index].array.copy())


@lru_cache(maxsize=1)
def _latest(path: Path, signature: str) -> tuple[list[Volume], Iterator[Volume]]:
    return [], phases_in_turn(path)
