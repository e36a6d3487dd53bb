"""Finding the DICOM images that a phase was made from, for a segmentation to refer to."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np

from pleura.errors import PleuraError
from pleura.exchange.dicomweb import Archive, is_url
from pleura.exchange.keys import KeyTable
from pleura.imaging.dicom.headers import Frame
from pleura.imaging.dicom.pixels import planes
from pleura.imaging.dicom.scans import Scan, files_under, find_scans
from pleura.imaging.dicom.stacks import Stack, grid_of
from pleura.imaging.placement import Placement, place
from pleura.imaging.volume import Volume
from pleura.studies.discovery import DicomPhase
from pleura.studies.store import Studies
from pleura.studies.subjects import Subject


class Sources:
    """Looks in a DICOM folder or on a DICOMweb server, by pixels: a constructed cycle is traced back too."""

    def __init__(self, studies: Studies, source: str | None = None, key: Path | None = None) -> None:
        self._studies, self._source, self._keys = studies, source, KeyTable(studies.path, key)
        self._local = _scans(files_under(Path(source))) if source and not is_url(source) else []

    @contextmanager
    def of(self, subject: Subject) -> Iterator[list[Stack]]:
        """The source of each phase. Its files may be gone after the block."""
        if own := [phase.stack for phase in subject.phases if isinstance(phase, DicomPhase)]:
            yield own
        elif not self._source:
            raise PleuraError(
                "Its images are not DICOM. Say where they came from with --source FOLDER or URL."
            )
        elif not is_url(self._source):
            yield self._matched(subject, self._local)
        elif origin := self._keys.origin(subject.id):
            with Archive(self._source).pulled(origin.study_uid) as files:
                yield self._matched(subject, _scans(files))
        else:
            raise PleuraError(f"The key table {self._keys.path} does not say which study it came from.")

    def _matched(self, subject: Subject, scans: Sequence[Scan]) -> list[Stack]:
        images = [self._studies.image(phase) for phase in subject.phases]
        found: dict[int, Stack] = {}
        # Pleura 0.1 imported the unused bits of pixels too, and of some scans only part of the slices.
        for unused_bits, scan in product((False, True), scans):
            places = {i: place(image.grid, scan.grid) for i, image in enumerate(images) if i not in found}
            if waiting := {i: at for i, at in places.items() if at and at.is_inside}:
                frames = _frames_by_pixels(scan, unused_bits)
                stacks = {i: _stack_of(images[i], at, i, scan, frames) for i, at in waiting.items()}
                found |= {i: stack for i, stack in stacks.items() if stack}
        if len(found) < len(images):
            raise PleuraError("No DICOM series in the source has its voxels.")
        return [found[index] for index in range(len(images))]


def _scans(files: Sequence[Path]) -> list[Scan]:
    return find_scans(files, keep_incomplete=lambda _: True)[0]


def _frames_by_pixels(scan: Scan, unused_bits: bool) -> dict[tuple[int, bytes], list[Frame]]:
    slices, frames = zip(
        *((k, f) for k, location in enumerate(scan.locations) for f in location), strict=True
    )
    found: dict[tuple[int, bytes], list[Frame]] = {}
    for index, plane in planes(frames, unused_bits=unused_bits):
        found.setdefault((slices[index], _digest(plane)), []).append(frames[index])
    return found


def _stack_of(
    image: Volume, placement: Placement, phase: int, scan: Scan, frames: dict[tuple[int, bytes], list[Frame]]
) -> Stack | None:
    array, chosen = placement.put(image.array), []
    for k, location in list(enumerate(scan.locations))[placement.region[2]]:
        if not (alike := frames.get((k, _digest(array[:, :, k])))):
            return None
        # A slice in which nothing moves is the same in every phase: take this phase's own.
        chosen.append(next((frame for frame in location[phase : phase + 1] if frame in alike), alike[0]))
    return Stack(tuple(chosen), grid_of([[frame] for frame in chosen]))


def _digest(plane: np.ndarray) -> bytes:
    return hashlib.sha256(plane.astype(np.float32).tobytes("F")).digest()
