"""Labels whose id no image has, as after an image was renamed. Each goes to the image with its voxels."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from pleura.errors import PleuraError
from pleura.imaging.formats import extension_of, read_header, stem_of
from pleura.imaging.volume import Grid
from pleura.notices import PassedOver
from pleura.studies.folder import signature_of
from pleura.studies.history import History, digest_of
from pleura.studies.subjects import Phase

if TYPE_CHECKING:
    from pleura.studies.store import Studies

logger = logging.getLogger(__name__)


class OrphanedLabels:
    def __init__(self, studies: "Studies") -> None:
        self._studies = studies
        self._images_wanted: dict[tuple[str, str], tuple[Grid, str] | None] = {}

    def ids(self) -> list[str]:
        names: list[str] = []
        with suppress(FileNotFoundError):
            names = os.listdir(self._studies.path / "labels" / "final")  # noqa: PTH208
        stems = {stem_of(name) for name in names if extension_of(name) and not name.startswith(".")}
        return sorted(stem for stem in stems if not self._studies.has_phase(stem))

    def problems(self, ids: Iterable[str] | None = None) -> list[str]:
        return [
            PassedOver(
                f"The label of {label_id} is not used: no image has that id, or the voxels that it was drawn "
                "on. It is kept. Put the image back, or rename the file in labels/final."
            )
            for label_id in (self.ids() if ids is None else ids)
        ]

    def reattach(self, phases: Iterable[Phase], ids: Iterable[str] | None = None) -> list[Phase]:
        """Give each of these phases that has no label the orphan that was drawn on it, with its history."""
        found = {label_id: self._image_wanted(label_id) for label_id in (self.ids() if ids is None else ids)}
        wanted = {label_id: image for label_id, image in found.items() if image}
        attached = []
        for phase in phases if wanted else ():
            for label_id, (grid, checksum) in wanted.items():
                # An unreadable image or a read-only folder leaves the label listed.
                with suppress(PleuraError, OSError):
                    if self._is_free_for(phase, grid, checksum) and self._move(label_id, phase):
                        attached.append(phase)
        return attached

    def _image_wanted(self, label_id: str) -> tuple[Grid, str] | None:
        history = History(self._studies.path, label_id)
        with suppress(PleuraError, OSError, ValueError):
            [file] = history.final_files()
            key = (label_id, signature_of(file))
            if key not in self._images_wanted:
                digest = digest_of(file)
                tied = [
                    v.image_checksum for v in history.versions() if v.digest == digest and v.image_checksum
                ]
                self._images_wanted[key] = (read_header(file).grid, tied[-1]) if tied else None
            return self._images_wanted[key]
        return None

    def _is_free_for(self, phase: Phase, grid: Grid, checksum: str) -> bool:
        return (
            sorted(phase.grid.shape) == sorted(grid.shape)
            and not History(self._studies.path, phase.id).final_files()
            and phase.grid.has_voxels_of(grid)
            and self._studies.checksum(phase) == checksum
        )

    def _move(self, label_id: str, phase: Phase) -> bool:
        old, new = (History(self._studies.path, name) for name in (label_id, phase.id))
        with self._studies.lock("labels"):
            self._studies.refresh()
            digests = {version.digest for version in old.versions()}
            is_free = not new.final_files() and all(version.digest in digests for version in new.versions())
            if self._studies.has_phase(label_id) or not is_free or len(old.final_files()) != 1:
                return False
            old.hand_over(new)
        logger.info("The label of %s now belongs to %s, which has the same voxels.", label_id, phase.id)
        return True
