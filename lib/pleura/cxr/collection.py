"""The radiographs of a studies folder: their ids, patients and checksums."""

import hashlib
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pydicom
from pydicom.misc import is_dicom

from pleura.cxr.examples import image_path
from pleura.cxr.radiograph import check_header
from pleura.errors import PleuraError
from pleura.studies.folder import RESERVED_FOLDERS, NotFoundError, StudiesFolder, natural_key, signature_of
from pleura.table_reading import read_table

SUFFIXES = (".png", ".jpg", ".jpeg", ".dcm", ".dicom")
PATIENTS = "patients.csv"


def find_radiographs(paths: Iterable[Path]) -> list[Path]:
    """The files named, and the images at any depth under the folders named, each once."""
    found: dict[str, Path] = {}
    for path in paths:
        # Only in a studies folder are the reserved names ours.
        reserved = RESERVED_FOLDERS if (path / "pleura.json").exists() else frozenset()
        for file in _under(path, reserved) if path.is_dir() else [path]:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def _under(folder: Path, reserved: frozenset[str]) -> list[Path]:
    found: list[Path] = []
    for parent, folders, names in os.walk(folder):
        is_top = Path(parent) == folder
        folders[:] = [name for name in folders if not (name.startswith(".") or (is_top and name in reserved))]
        files = (Path(parent, name) for name in names if not name.startswith(".") and name != "DICOMDIR")
        found += filter(_is_image, files)
    return sorted(found, key=lambda path: natural_key(str(path)))


def _is_image(path: Path) -> bool:
    try:
        return path.suffix.lower() in SUFFIXES or (path.is_file() and is_dicom(path))
    except OSError:
        # Kept, so that reading it reports the cause.
        return True


@dataclass(frozen=True)
class Image:
    id: str
    path: Path
    # Empty if neither patients.csv nor a DICOM header names one.
    patient: str
    signature: str

    @cached_property
    def key(self) -> str:
        """Changes whenever the file does."""
        return hashlib.sha256(f"{self.id}:{self.signature}".encode()).hexdigest()[:20]


class Collection:
    """A picture's id is its path with underscores and no extension. A DICOM file's is a pseudonym."""

    def __init__(self, folder: StudiesFolder) -> None:
        self.folder = folder
        self.images: dict[str, Image] = {}
        self.problems: list[str] = []
        self._known: dict[Path, Image] = {}
        self._lock = threading.Lock()
        self.look_seconds = 0.0
        self.refresh()

    def refresh(self) -> None:
        """Look again, reading only the headers of files that changed."""
        with self._lock:
            started, problems = time.thread_time(), []
            by_id = defaultdict(list)
            patients = self._patients()
            for path in _under(self.folder.path, RESERVED_FOLDERS):
                try:
                    image = self._describe(path)
                except (PleuraError, OSError) as error:
                    problems.append(f"{path.relative_to(self.folder.path)}: {error}")
                    continue
                by_id[image.id.casefold()].append(
                    replace(image, patient=patients[path]) if path in patients else image
                )
            for same in by_id.values():
                if len(same) > 1:
                    names = " and ".join(str(image.path.relative_to(self.folder.path)) for image in same)
                    problems.append(f"{names} are left out: they have one id, {same[0].id}.")
            self.images = {same[0].id: same[0] for same in by_id.values() if len(same) == 1}
            self.problems, self.look_seconds = problems, time.thread_time() - started

    def get(self, image_id: str) -> Image:
        """The image as its file is now."""
        image = self.images.get(image_id)
        if not (image and image.path.exists() and signature_of(image.path) == image.signature):
            self.refresh()
        try:
            return self.images[image_id]
        except KeyError:
            raise NotFoundError(f"There is no radiograph with the id {image_id!r}.") from None

    def _patients(self) -> dict[Path, str]:
        table = self.folder.path / PATIENTS
        rows = read_table(table, ("file", "patient")) if table.exists() else []
        return {image_path(row, table): row["patient"] for row in rows if row["patient"]}

    def _describe(self, path: Path) -> Image:
        signature = signature_of(path)
        if path not in self._known or self._known[path].signature != signature:
            image_id, patient = self._identify(path)
            self._known[path] = Image(image_id, path, patient, signature)
        return self._known[path]

    def _identify(self, path: Path) -> tuple[str, str]:
        name = "_".join(path.relative_to(self.folder.path).with_suffix("").parts)
        if not is_dicom(path):
            return name, ""
        try:
            header = pydicom.dcmread(path, stop_before_pixels=True)
            check_header(header)
        except PleuraError:
            raise
        except Exception as error:
            raise PleuraError(f"The DICOM header cannot be read: {error}") from error
        pseudonym = self.folder.pseudonym(str(header.get("SOPInstanceUID") or name)).removeprefix("p-")
        patient = str(header.get("PatientID") or "")
        return f"xr-{pseudonym}", patient and self.folder.pseudonym(patient)
