"""The model that the server answers with. A new version takes over at the next request."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pleura.segmentation.segmenter import Segmenter
from pleura.training.versions import PinnedModel


class Served(NamedTuple):
    version: str
    segmenter: Segmenter


class ServedModel:
    def __init__(self, current_folder: Callable[[], Path]) -> None:
        self._current_folder = current_folder
        self._served: Served | None = None
        self._loading = threading.Lock()

    def version(self) -> str:
        """Tells models apart, without loading one."""
        return _version_of(self._current_folder())

    def current(self) -> Served:
        with self._loading:
            folder = self._current_folder()
            version = _version_of(folder)
            if self._served is None or self._served.version != version:
                self._served = Served(version, Segmenter.load(folder))
            return self._served


def _version_of(folder: Path) -> str:
    return f"{folder.name}-{PinnedModel.at(folder).signature[:8]}"
