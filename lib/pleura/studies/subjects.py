"""A subject is one scan of one person: a breathing cycle, or a single image."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pleura.imaging.volume import Grid, Volume
from pleura.studies.results import ResultSource


@dataclass(frozen=True, eq=False)
class Phase:
    """One 3D image. `signature` changes whenever its files do; `read()` gives the voxels."""

    id: str
    grid: Grid
    files: tuple[Path, ...] = field(repr=False)
    signature: str
    read: Callable[[], Volume] = field(repr=False)


@dataclass(frozen=True, eq=False)
class Subject:
    """`patient_id` is DICOM's, kept only to make a pseudonym; `visit_of` is a folder of several cycles.

    `doubt` is a sentence that says why its phases may not show one body.
    """

    id: str
    phases: tuple[Phase, ...]
    patient_id: str = field(default="", repr=False)
    visit_of: str = ""
    doubt: str = ""


def checksum_of(image: Volume) -> str:
    """Of the voxels alone: the same in any file format, data type and axis order."""
    voxels = image.canonical().array.astype(np.float32)
    digest = hashlib.sha256(repr(voxels.shape).encode())
    digest.update(voxels.data)
    return digest.hexdigest()[:32]


def source_of(*phases: Phase, checksum: Callable[[Phase], str] | None = None) -> ResultSource:
    """These phases as the origin of a result. Pass `Studies.checksum` to spare reading them again."""
    find = checksum or (lambda phase: checksum_of(phase.read()))
    return ResultSource.of(
        (file for phase in phases for file in phase.files), lambda: " ".join(map(find, phases))
    )
