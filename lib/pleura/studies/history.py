"""The versions of one phase's label on disk.

A save adds a file and a record to `labels/history/<id>/`, and then replaces `labels/final/<id>.nii.gz`.
The current version is the newest whose bytes are those in `labels/final`. So that last, atomic step is the
commit: a crash before it changes nothing, readers need no lock, and a file put there by hand is noticed.

Each file also holds its own record in its header, from which a lost `versions.json` is rebuilt. The first
release's files hold none, so their records are kept a second time.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from pleura.errors import PleuraError
from pleura.files import delete, move, replacing, scratch_folder, write_json
from pleura.imaging.formats import EXTENSIONS, extension_of, read_header
from pleura.imaging.label import Label
from pleura.imaging.label_files import read_label, write_label, written_by_pleura
from pleura.imaging.organs import Organ
from pleura.imaging.structures import ONLY_ORGANS, Structure, StructureTable, structure_keyed
from pleura.imaging.volume import Grid
from pleura.studies.folder import read_side_file, signature_of
from pleura.studies.provenance import Mark, fingerprints, noted_marks, noted_states, state_notes
from pleura.studies.states import CHECKED, MODEL_OUTPUT, UNTRACED_ORGANS, State, States, organs_in, states_of
from pleura.studies.stock_index import indexed_label
from pleura.studies.structures_file import read_structures

# The source of a label that was in `labels/final` without Pleura having saved it there.
FOUND = "found"
# The source of a version whose record was lost, from before files held their own.
RECOVERED = "recovered"
# The names of a flat map's values, where they are not Pleura's numbering.
NAMES_NOTE = "pleura_names"

_RECORD_NOTE = "pleura_version"


@dataclass(frozen=True)
class Version:
    """One saved label, without its voxels.

    `image_checksum` ties it to the image's voxels; an unchanged `image_signature` spares checking that.
    `names` maps the values of a file that was found in the folder. `changes` holds, for each organ, how far
    it differs from what a model proposed. `review` is what a reviewer noted. `states` also lists the own
    structures that the folder had at the time. `own_from` is the number of the version that holds the own
    structures of a found flat map, which has no room for them. `unreviewed_marks` names the own structures
    that an annotator has marked absent or out of view since the label was reviewed.
    """

    number: int
    author: str
    time: str
    source: str
    states: Mapping[Structure, State]
    image_checksum: str
    image_signature: str
    file: str
    digest: str
    names: tuple[str, ...] = ()
    changes: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    review: Mapping[str, Any] = field(default_factory=dict)
    own_from: int = 0
    unreviewed_marks: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "states", States(self.states))

    @property
    def checked(self) -> frozenset[Structure]:
        return organs_in(self.states, CHECKED)

    @property
    def is_reviewed(self) -> bool:
        return State.REVIEWED in self.states.values()

    @property
    def reviewed(self) -> frozenset[Structure]:
        """What a review covers. A mark keeps its own state when it is reviewed."""
        covered = organs_in(self.states, frozenset({State.REVIEWED, State.ABSENT, State.OUT_OF_VIEW}))
        return frozenset(one for one in covered if self.is_reviewed and one.key not in self.unreviewed_marks)

    @property
    def is_approved(self) -> bool:
        """Whether it is reviewed, and no annotator has added an own structure since."""
        added = organs_in(self.states, frozenset({State.ACCEPTED, State.EDITED})).difference(Organ)
        return self.is_reviewed and not added and not self.unreviewed_marks

    def to_json(self) -> dict[str, Any]:
        record = {field.name: deepcopy(getattr(self, field.name)) for field in fields(self)}
        for name in ("own_from", "unreviewed_marks"):
            if not record[name]:
                del record[name]
        return record | {"states": {structure.key: state.value for structure, state in self.states.items()}}

    @staticmethod
    def from_json(record: Mapping[str, Any]) -> "Version":
        """Raises `ValueError` if the record is damaged."""
        try:
            listed = {structure_keyed(key): State(state) for key, state in record["states"].items()}
            datetime.fromisoformat(record["time"])
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError("The record is damaged.") from error
        version = _VERSION.validate_python({**record, "states": {}})
        return replace(version, states=UNTRACED_ORGANS | listed)


_VERSION = TypeAdapter(Version)


class _NotedRecord(BaseModel):
    """A reviewer's comments stay out of it, because label files get passed on."""

    author: str
    time: str
    source: str
    image_checksum: str


class History:
    def __init__(self, studies: Path, phase_id: str) -> None:
        self.folder = studies / "labels" / "history" / phase_id
        self.final = studies / "labels" / "final" / f"{phase_id}.nii.gz"
        self.records = self.folder / "versions.json"
        self._spare_records = self.folder / "versions.spare.json"
        self._studies, self._phase_id = studies, phase_id

    def versions(self) -> list[Version]:
        """Oldest first. A file that has no usable record is described from itself."""
        versions = {version.number: version for version in self.recorded()}
        lost = {number: file for number, file in self._files().items() if number not in versions}
        spare = {version.number: version for version in _records_in(self._spare_records)} if lost else {}
        for number, file in lost.items():
            with suppress(FileNotFoundError):
                if number in spare and spare[number].digest == digest_of(file):
                    versions[number] = spare[number]
                else:
                    versions[number] = _recovered(self._studies, file, number, signature_of(file))
        return [versions[number] for number in sorted(versions)]

    def recorded(self) -> list[Version]:
        return _records_in(self.records)

    def lacks_spare_records(self) -> bool:
        """Whether some records are in `versions.json` alone, as the first release left them."""
        if self._spare_records.exists() or not (recorded := self.recorded()):
            return False
        with suppress(PleuraError):
            saved = next((version for version in recorded if version.source != FOUND), None)
            return saved is not None and _RECORD_NOTE not in read_header(self.folder / saved.file).notes
        return False

    def write_spare_records(self) -> None:
        write_json(self._spare_records, {"versions": [version.to_json() for version in self.recorded()]})

    def next_number(self) -> int:
        return max([0, *self._files(), *(version.number for version in self.recorded())]) + 1

    def final_files(self) -> list[Path]:
        """The files in `labels/final` with this id. Other programs save labels in other formats."""
        names = [self._phase_id + case for extension in EXTENSIONS for case in (extension, extension.upper())]
        found = [path for path in map(self.final.with_name, names) if path.is_file()]
        return list({path.stat().st_ino or path.name.lower(): path for path in reversed(found)}.values())

    def describe(self, file: Path, number: int, grid: Grid | None, *, is_first: bool) -> Version:
        """What a label file says of itself. Organs of which its header says nothing count as edited.

        Stock MONAI Label's index speaks only of the first file, which was there before Pleura saved one.
        Raises `PleuraError` if the file cannot be used.
        """
        header, version = read_header(file), unreadable_version(file, number)
        if NAMES_NOTE in header.notes:
            version = replace(version, names=tuple(header.notes[NAMES_NOTE].split()))
        elif is_first and not written_by_pleura(file):
            names, author = indexed_label(self._studies, self._phase_id, "final")
            version = replace(version, names=names, author=author)
        label = read_named(file, grid or header.grid, version.names, read_structures(self._studies))
        noted = noted_states(file, label)
        if len(noted) == len(label.traced):
            with suppress(KeyError, ValueError):
                version = replace(
                    version, **dict(_NotedRecord.model_validate_json(header.notes[_RECORD_NOTE]))
                )
        if not version.image_checksum:
            # A review is of one label on one image.
            noted = {organ: state for organ, state in noted.items() if state is not State.REVIEWED}
        return replace(version, states=states_of(label, dict.fromkeys(label.traced, State.EDITED) | noted))

    def model_output(self) -> set[Mark]:
        """The masks that any version holds as a model's output."""
        marks: set[Mark] = set()
        structures = read_structures(self._studies)
        for version in self.versions():
            if organs := organs_in(version.states, MODEL_OUTPUT):
                with suppress(PleuraError):
                    found = _marks_in(self.folder / version.file, version.digest, version.names, structures)
                    marks.update(mark for mark in found if mark[0] in organs)
        return marks

    def record(self, version: Version) -> None:
        """Add or update the record of a version whose file is in the history folder."""
        others = [other for other in self.versions() if other.number != version.number]
        self._write_records(sorted([*others, version], key=lambda version: version.number))

    def commit(self, label: Label, version: Version) -> Version:
        """Write a new version and make it the current one; if that fails, it never existed.

        Returns the version with its number, file and digest filled in.
        """
        earlier, number = self.versions(), self.next_number()
        file = self.folder / f"{number:04d}.nii.gz"
        record = json.dumps({name: getattr(version, name) for name in _NotedRecord.model_fields})
        write_label(label, file, notes=state_notes(label, version.states) | {_RECORD_NOTE: record})
        version = replace(version, number=number, file=file.name, digest=digest_of(file))
        try:
            self._write_records([*earlier, version])
            copy_file(file, self.final)
        except OSError:
            # In this order, so that a full disk has room for the records.
            delete(file)
            if version in self.recorded():
                self._write_records(earlier)
            raise
        for superseded in self.final_files():
            if not superseded.samefile(self.final):
                delete(superseded)
        return version

    def hand_over(self, target: "History") -> None:
        """Give the label and its history to another id.

        Renaming the file in `labels/final` is the commit, so a crash leaves the label with its history.
        """
        with scratch_folder(self.folder.parent) as scratch:
            for folder in filter(Path.exists, (target.folder, self.folder)):
                shutil.copytree(folder, scratch / "new", dirs_exist_ok=True)
            with suppress(FileNotFoundError):
                move(target.folder, scratch / "former")
            move(scratch / "new", target.folder)
            for file in self.final_files():
                move(file, file.with_name(f"{target._phase_id}{extension_of(file.name)}"))
            move(self.folder, scratch / "old")

    def _files(self) -> dict[int, Path]:
        found = (re.fullmatch(r"(\d{4,})\..+", file.name) for file in self.folder.glob("[0-9]*"))
        return {int(name[1]): self.folder / name[0] for name in found if name and extension_of(name[0])}

    def _write_records(self, versions: list[Version]) -> None:
        if self.records.is_file() and self.records.stat().st_size and not read_side_file(self.records):
            move(self.records, self.folder / "versions.damaged.json")
        write_json(self.records, {"versions": [version.to_json() for version in versions]})


def _records_in(path: Path) -> list[Version]:
    records, versions = read_side_file(path).get("versions"), []
    for record in records if isinstance(records, list) else []:
        with suppress(ValueError):
            versions.append(Version.from_json(record))
    return versions


def unreadable_version(file: Path, number: int) -> Version:
    """What is known of a label file without reading it."""
    name, states = f"{number:04d}{extension_of(file.name)}", UNTRACED_ORGANS
    return Version(
        number, "unknown", timestamp(file.stat().st_mtime), FOUND, states, "", "", name, digest_of(file)
    )


def read_named(
    file: Path, grid: Grid, names: tuple[str, ...], structures: StructureTable = ONLY_ORGANS
) -> Label:
    return read_label(file, grid, dict(enumerate(names, 1)), structures=structures, ignore_unknown=True)


@lru_cache(maxsize=256)
def _recovered(studies: Path, file: Path, number: int, signature: str) -> Version:
    try:
        version = History(studies, file.parent.name).describe(file, number, None, is_first=number == 1)
        if not written_by_pleura(file) or noted_marks(read_header(file).notes):
            return version
    except PleuraError:
        return unreadable_version(file, number)
    # Nothing tells a tracing from a proposal any more, so a person has to look again.
    states = {organ: State.UNSEEN if old is State.EDITED else old for organ, old in version.states.items()}
    return replace(version, source=RECOVERED, states=states)


@lru_cache(maxsize=4096)
def _marks_in(file: Path, digest: str, names: tuple[str, ...], structures: StructureTable) -> frozenset[Mark]:
    header = read_header(file)
    if _RECORD_NOTE in header.notes:
        return frozenset(noted_marks(header.notes))
    return frozenset(fingerprints(read_named(file, header.grid, names, structures)).items())


def copy_file(source: Path, target: Path) -> None:
    with replacing(target) as partial:
        shutil.copyfile(source, partial)


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="seconds")
