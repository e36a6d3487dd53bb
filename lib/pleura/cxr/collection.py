"""The radiographs of a studies folder: their ids and patients.

A DICOM file's path often names its patient, so no problem that is listed here gives one.
"""

import hashlib
import os
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pydicom.misc import is_dicom

from pleura.cxr.examples import image_path
from pleura.cxr.radiograph import is_dicom_file, read_dicom_header, read_radiograph
from pleura.errors import PleuraError
from pleura.notices import PassedOver
from pleura.studies.folder import RESERVED_FOLDERS, NotFoundError, StudiesFolder, natural_key, signature_of
from pleura.table_reading import WORKBOOK_SUFFIXES, TableRow, read_table

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")
SUFFIXES = (*PICTURE_SUFFIXES, ".dcm", ".dicom")
PATIENT_TABLES = tuple(f"patients{suffix}" for suffix in (".csv", *WORKBOOK_SUFFIXES))
_LISTED_ROWS = 20


def find_radiographs(paths: Sequence[Path]) -> list[Path]:
    """The files named, and the images at any depth under the folders named, each once."""
    found: dict[str, Path] = {}
    for path in paths:
        # Only in a studies folder are the reserved names ours.
        reserved = RESERVED_FOLDERS if (path / "pleura.json").exists() else frozenset()
        for file in _under(path, reserved) if path.is_dir() else [path]:
            found.setdefault(os.path.realpath(file), file)
    if not found:
        raise PleuraError(f"There is no DICOM, PNG or JPEG file in {', '.join(map(str, paths))}.")
    return list(found.values())


def patient_tables(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[Pp]*.*") if path.name.lower() in PATIENT_TABLES)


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
class FilmFile:
    id: str
    path: Path
    # Empty if neither a table of patients nor a DICOM header names one.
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
        self.images: dict[str, FilmFile] = {}
        self.problems: list[str] = []
        # Those of the problems that concern the table of patients.
        self.table_problems: list[str] = []
        self._known: dict[Path, FilmFile] = {}
        self._lock = threading.Lock()
        self.refresh()

    def refresh(self) -> None:
        """Look again, reading only the headers of files that changed."""
        with self._lock:
            problems = []
            paths = _under(self.folder.path, RESERVED_FOLDERS)
            by_id = defaultdict(list)
            for path in paths:
                try:
                    image = self._describe(path)
                    by_id[image.id.casefold()].append(image)
                except (PleuraError, OSError) as error:
                    problems.append(f"{self._public_name(path)}: {getattr(error, 'strerror', error)}")
            for same in by_id.values():
                if len(same) > 1:
                    names = " and ".join(self._public_name(image.path) for image in same)
                    problems.append(f"{names} are left out: they have one id, {same[0].id}.")
            patients, table_problems = self._patients(paths)
            images = _with_patients([same[0] for same in by_id.values() if len(same) == 1], patients)
            self.images, self.table_problems = {image.id: image for image in images}, table_problems
            self.problems = problems + table_problems

    def get(self, image_id: str) -> FilmFile:
        """The image as its file is now."""
        image = self.images.get(image_id)
        if not (image and image.path.exists() and signature_of(image.path) == image.signature):
            self.refresh()
        try:
            return self.images[image_id]
        except KeyError:
            raise NotFoundError(f"There is no radiograph with the id {image_id!r}.") from None

    def _public_name(self, path: Path) -> str:
        known = self._known.get(path)
        try:
            is_picture = not known.id.startswith("xr-") if known else not is_dicom(path)
        except OSError:
            is_picture = False
        if is_picture and path.suffix.lower() in PICTURE_SUFFIXES:
            return str(path.relative_to(self.folder.path))
        return "A DICOM file (`pleura cxr classify` gives its path)"

    def _patients(self, paths: Sequence[Path]) -> tuple[dict[Path, str], list[str]]:
        """What the tables say of these files, and the problems met. A file with two patients gets none."""
        named: dict[Path, dict[str, str]] = defaultdict(dict)
        problems: list[str] = []
        for table in patient_tables(self.folder.path):
            try:
                rows = read_table(table, ("file", "patient"))
            except (PleuraError, OSError) as error:
                problems.append(f"{table.name} is not used: {error}")
                continue
            files = {os.path.normpath(path): path for path in paths}
            any_case = {name.casefold(): path for name, path in files.items()}
            unmatched = []
            for row in rows:
                name = os.path.normpath(image_path(row, table))
                if not (path := files.get(name) or any_case.get(name.casefold())):
                    unmatched.append(row)
                elif row["patient"]:
                    named[path].setdefault(row["patient"].casefold(), row["patient"])
                    if len(named[path]) > 1:
                        problems.append(f"{self._place(row)}: another row gives this file another patient.")
            problems += [
                PassedOver(f"{self._place(row)}: no image has this path.") for row in unmatched[:_LISTED_ROWS]
            ]
            if more := len(unmatched[_LISTED_ROWS:]):
                problems.append(PassedOver(f"{table.name}: {more} more rows have the path of no image."))
        return {
            path: next(iter(names.values())) for path, names in named.items() if len(names) == 1
        }, problems

    def _place(self, row: TableRow) -> str:
        return row.place.removeprefix(f"{self.folder.path}{os.sep}")

    def _describe(self, path: Path) -> FilmFile:
        signature = signature_of(path)
        if path not in self._known or self._known[path].signature != signature:
            self._known.pop(path, None)
            self._known[path] = FilmFile(path=path, signature=signature, **self._identify(path))
        return self._known[path]

    def _identify(self, path: Path) -> dict[str, str]:
        name = "_".join(path.relative_to(self.folder.path).with_suffix("").parts)
        if not is_dicom_file(path):
            if path.suffix.lower() not in PICTURE_SUFFIXES:
                # A damaged DICOM file is refused here, before its path becomes an id.
                read_radiograph(path)
            return {"id": name, "patient": ""}
        header = read_dicom_header(path)
        pseudonym = self.folder.pseudonym(str(header.get("SOPInstanceUID") or name)).removeprefix("p-")
        patient = str(header.get("PatientID") or "")
        return {"id": f"xr-{pseudonym}", "patient": patient and self.folder.pseudonym(patient)}


def _with_patients(images: Sequence[FilmFile], listed: dict[Path, str]) -> list[FilmFile]:
    """A table's code for one DICOM file also holds for the unlisted files with the same patient ID."""
    codes = {image.patient: listed[image.path] for image in images if image.patient and image.path in listed}
    patients = (listed.get(image.path) or codes.get(image.patient) for image in images)
    return [
        replace(image, patient=patient) if patient else image
        for image, patient in zip(images, patients, strict=True)
    ]
