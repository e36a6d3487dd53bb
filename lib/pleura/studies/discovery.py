"""Finding subjects and their phases in files and studies folders, from headers."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pleura.errors import PleuraError
from pleura.imaging.dicom.headers import is_dicom
from pleura.imaging.dicom.scans import MAX_PHASES, Scan, find_scans
from pleura.imaging.dicom.stacks import Stack
from pleura.imaging.formats import EXTENSIONS, extension_of, read_header, stem_of
from pleura.notices import PassedOver
from pleura.studies.cycle_check import check_sub_folder
from pleura.studies.folder import RESERVED_FOLDERS, natural_key, signature_of
from pleura.studies.phase_reading import read_phase
from pleura.studies.subjects import Phase, Subject
from pleura.table_reading import TABLE_SUFFIXES

# Notes, tables and Pleura's own files, which nobody expects to be used as images.
_SIDE_FILES = (".json", ".md", ".log", ".lock", ".safetensors", f"{os.sep}signal.png", *TABLE_SUFFIXES)
_DETACHED_HEADERS = (".mhd", ".nhdr", ".hdr")


class Found(NamedTuple):
    """The subjects that can be used, and a sentence for each file or folder that cannot."""

    subjects: list[Subject]
    problems: list[str]


@dataclass(frozen=True, eq=False)
class DicomPhase(Phase):
    """A phase that is read from DICOM files where they lie."""

    stack: Stack = field(repr=False)


def find_subjects(paths: Iterable[Path | str]) -> Found:
    """The subjects in image files and studies folders, in the order given."""
    return Finder().find(paths)


class Finder:
    """Looks for subjects again and again, reading only the headers of files that changed."""

    def __init__(self) -> None:
        self._earlier: dict[tuple[str, ...], Found] = {}
        self._current: dict[tuple[str, ...], Found] = {}

    def find(self, paths: Iterable[Path | str]) -> Found:
        self._current = {}
        parts: list[Found] = []
        others: list[str] = []
        for path in dict.fromkeys(map(os.path.abspath, paths)):
            if Path(path).is_dir():
                parts += self._in_studies_folder(path, others)
            elif not Path(path).exists():
                parts.append(Found([], [f"{path} does not exist."]))
            elif extension_of(path):
                parts.append(self._remembered([path], _in_file))
            elif is_dicom(Path(path)):
                others.append(path)
            else:
                parts.append(
                    Found([], [f"{Path(path).name} is not DICOM or one of {', '.join(EXTENSIONS)}."])
                )
        if others:
            parts.append(self._remembered(others, _in_dicom_files))
        self._earlier = self._current
        subjects, clashes = _without_clashes([subject for part in parts for subject in part.subjects])
        return Found(subjects, [problem for part in parts for problem in part.problems] + clashes)

    def _in_studies_folder(self, folder: str, others: list[str]) -> Iterator[Found]:
        """Also adds the files that may be DICOM to `others`: a scan can be spread over several folders."""
        for entry in _entries(folder):
            if not entry.is_dir():
                if _is_image(entry.name):
                    yield self._remembered([entry.path], _in_file)
                elif entry.name.lower().endswith(_DETACHED_HEADERS):
                    yield Found(
                        [], [f"{entry.name} is left out: save it as one .nii.gz, .nrrd or .mha file."]
                    )
                else:
                    yield from _set_aside(entry.path, others)
            elif entry.name.lower() not in RESERVED_FOLDERS:
                try:
                    yield from self._in_sub_folder(entry, others)
                except OSError as error:
                    # Unnamed: a folder of DICOM files is often called after the patient.
                    yield Found([], [f"A sub-folder cannot be read: {error.strerror}."])

    def _in_sub_folder(self, folder: os.DirEntry[str], others: list[str]) -> Iterator[Found]:
        images, deeper, detached, linked = [], False, False, False
        for entry in _entries(folder.path):
            for path in _files_under(entry):
                if path.endswith(os.sep):
                    linked = True
                elif path.lower().endswith(_DETACHED_HEADERS):
                    detached = True
                elif not _is_image(path):
                    yield from _set_aside(path, others)
                elif path == entry.path:
                    images.append(path)
                else:
                    deeper = True
        if linked:
            yield Found(
                [],
                [PassedOver("A link to a folder is left out: put it directly in the studies folder.")],
            )
        if detached:
            advice = "save each as one .nii.gz, .nrrd or .mha file"
            yield Found(
                [], [PassedOver(f"Images in {folder.name} with a separate header are left out: {advice}.")]
            )
        if images:
            yield self._remembered(images, _in_files_of_one_folder)
            if deeper:
                yield Found([], [PassedOver(f"Images in the sub-folders of {folder.name} are left out.")])
        elif deeper:
            yield Found(
                [], [f"The folder {folder.name} is left out: its images lie more than one level down."]
            )

    def _remembered(self, files: Sequence[str], look: Callable[[Sequence[Path]], Found]) -> Found:
        key = (*files, *map(_signature_if_present, files))
        self._current[key] = self._earlier.get(key) or look([Path(file) for file in files])
        return self._current[key]


def _set_aside(path: str, others: list[str]) -> Iterator[Found]:
    """List a segmentation, and add to `others` what may be DICOM."""
    if extension_of(path):
        advice = "it is a segmentation. Bring it in with `pleura import masks`"
        yield Found([], [PassedOver(f"{Path(path).name} is left out: {advice}.")])
    elif not path.lower().endswith(_SIDE_FILES):
        others.append(path)


def _signature_if_present(file: str) -> str:
    try:
        return signature_of(file)
    except OSError:
        return ""


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted((e for e in entries if e.name[0] != "."), key=lambda e: natural_key(stem_of(e.name)))


def _files_under(entry: os.DirEntry[str]) -> Iterator[str]:
    """A link to a folder, which could lead in a circle, is given with a separator at its end."""
    if entry.is_dir(follow_symlinks=False):
        for inner in _entries(entry.path):
            yield from _files_under(inner)
    else:
        yield entry.path + os.sep * entry.is_dir()


def _is_image(name: str) -> bool:
    return extension_of(name) not in (None, ".seg.nrrd")


def _in_file(files: Sequence[Path], prefix: str = "") -> Found:
    [path] = files
    name = prefix + stem_of(path.name)
    try:
        header, signature = read_header(path), signature_of(path)
    except (PleuraError, OSError) as error:
        return Found([], [str(error)])
    count = header.phase_count
    if count > MAX_PHASES or (count > 1 and min(header.grid.shape) == 1):
        raw = f"{path.name} is a raw series of {count} frames, not one breathing cycle."
        return Found([], [f"{raw} Build a cycle with `pleura construct`."])
    ids = [name] if count == 1 else [f"{name}_ph{index:02d}" for index in range(count)]
    phases = tuple(
        Phase(phase_id, header.grid, (path,), signature, partial(read_phase, path, index))
        for index, phase_id in enumerate(ids)
    )
    return Found([Subject(name, phases, visit_of=prefix[:-1])], [])


def _in_files_of_one_folder(files: Sequence[Path]) -> Found:
    folder = files[0].parent.name
    parts = [_in_file([file], f"{folder}_") for file in files]
    subjects = [subject for part in parts for subject in part.subjects]
    problems = [f"{folder}: {problem}" for part in parts for problem in part.problems]
    if all(len(subject.phases) > 1 for subject in subjects):
        return Found(subjects, problems)
    phases = tuple(phase for subject in subjects for phase in subject.phases)
    try:
        if len(phases) > len(subjects):
            raise PleuraError(f"The folder {folder} is left out: it mixes 3D and 4D files.")
        if len(phases) > MAX_PHASES:
            raise PleuraError(
                f"The folder {folder} is left out: {len(phases)} files are too many for a cycle."
            )
        doubt = check_sub_folder(files[0].parent, phases)
    except PleuraError as error:
        return Found([], [*problems, str(error)])
    return Found([Subject(folder, phases, doubt=doubt)], problems)


def _in_dicom_files(files: Sequence[Path]) -> Found:
    scans, problems = find_scans(files, keep_incomplete=_is_labelled)
    subjects = []
    for scan in scans:
        try:
            stacks = scan.phases
        except PleuraError as error:
            problems.append(str(error))
            continue
        ids = [scan.id] if len(stacks) == 1 else [f"{scan.id}_ph{index:02d}" for index in range(len(stacks))]
        phases = tuple(
            DicomPhase(phase_id, stack.grid, stack.files, signature_of(*stack.files), stack.read, stack)
            for phase_id, stack in zip(ids, stacks, strict=True)
        )
        subjects.append(Subject(scan.id, phases, patient_id=scan.patient_id))
    return Found(subjects, problems)


def _is_labelled(scan: Scan) -> bool:
    """Whether a studies folder around the scan's files has a label for it."""
    folders = scan.locations[0][0].header.path.parents
    return any(any((folder / "labels" / "final").glob(f"{scan.id}*")) for folder in folders)


def _without_clashes(subjects: list[Subject]) -> Found:
    """Ids name label files, so they must differ in more than letter case."""
    claims: dict[str, list[tuple[Subject, Phase]]] = defaultdict(list)
    for subject in subjects:
        claims[f"subject {subject.id.casefold()}"].append((subject, subject.phases[0]))
        for phase in subject.phases:
            claims[phase.id.casefold()].append((subject, phase))
    clashing: set[Subject] = set()
    problems = []
    for claim, owners in claims.items():
        if len(owners) > 1 and not clashing.issuperset(subject for subject, _ in owners):
            clashing.update(subject for subject, _ in owners)
            files = " and ".join(str(Path(*phase.files[0].parts[-2:])) for _, phase in owners)
            shared = claim.removeprefix("subject ")
            problems.append(f"{files} have the same id, {shared}, and are left out. Rename or remove one.")
    return Found([subject for subject in subjects if subject not in clashing], problems)
