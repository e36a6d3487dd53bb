"""Naming imported subjects without naming children: by the lab's codes, or by keyed pseudonyms."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

from filelock import FileLock

from pleura.errors import PleuraError
from pleura.files import SCRATCH_PREFIX
from pleura.studies.store import Studies
from pleura.studies.subjects import Subject
from pleura.table_reading import WORKBOOK_SUFFIXES, TableRow, read_table
from pleura.tables import write_table

logger = logging.getLogger(__name__)

_CODE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")
_CODE_RULE = "A child or visit code may hold up to 40 letters from A to Z, digits, '-' and '_'."
# Shorter IDs, such as 7, turn up in harmless codes.
_TELLING_ID_LENGTH = 4


@dataclass(frozen=True, repr=False)
class Origin:
    """Where a subject came from. All but `scan` may identify a child."""

    scan: str
    patient_id: str
    study_uid: str = ""
    study_date: str = ""


@dataclass(frozen=True)
class Name:
    subject: str
    child: str
    visit: str


_ORIGIN_COLUMNS, _NAME_COLUMNS = ([field.name for field in fields(kind)] for kind in (Origin, Name))


class Codes:
    """The lab's own child and visit codes: a table, or one pair for one study."""

    def __init__(self, table: Path | None = None, child: str = "", visit: str = "") -> None:
        if table and (child or visit):
            raise PleuraError("Give either --codes, or --child and --visit.")
        self._rows = read_table(table, ("patient_id", "child")) if table else None
        self._pair = (child, visit)
        self._first: Origin | None = None

    def of(self, origin: Origin) -> tuple[str, str]:
        """The child and the visit; empty where the lab gave none."""
        codes = self._for_one_study(origin) if self._rows is None else _listed(self._rows, origin)
        for code in filter(None, codes):
            if len(origin.patient_id) >= _TELLING_ID_LENGTH and origin.patient_id.lower() in code.lower():
                raise PleuraError(
                    "Its code contains its patient ID, which would then show in ids and reports."
                )
            if not _CODE.fullmatch(code):
                raise PleuraError(_CODE_RULE)
        return codes

    def lists(self, patient_id: str, child: str) -> bool:
        """Whether a row of the table gives this patient this code."""
        wanted = (patient_id, child.casefold())
        return any((row["patient_id"], row["child"].casefold()) == wanted for row in self._rows or ())

    def _for_one_study(self, origin: Origin) -> tuple[str, str]:
        child, visit = self._pair
        first = self._first = self._first or origin
        if (child and origin.patient_id != first.patient_id) or (
            visit and origin.study_uid != first.study_uid
        ):
            raise PleuraError("It is of another patient or visit than --child and --visit were used for.")
        return child, visit


def _listed(rows: Sequence[TableRow], origin: Origin) -> tuple[str, str]:
    matches = set()
    for row in rows:
        if row["patient_id"] != origin.patient_id:
            continue
        if row["study_date"] and not re.fullmatch(r"(19|20)\d\d([-/.]?)[01]\d\2[0-3]\d", row["study_date"]):
            raise row.error("write study_date with the year first, as in 2024-05-06.")
        if not row["child"]:
            raise row.error("the child's code is empty.")
        if re.sub(r"\D", "", row["study_date"]) in ("", origin.study_date):
            if not all(_CODE.fullmatch(code) for code in (row["child"], row["visit"]) if code):
                raise row.error(_CODE_RULE)
            matches.add((row["child"], row["visit"]))
    if not matches:
        raise PleuraError(
            "No row of the codes table has its patient_id (leading zeros count) and study_date."
        )
    if len(matches) > 1:
        raise PleuraError("Several rows of the codes table fit it. Tell its visits apart with study_date.")
    return matches.pop()


class KeyTable:
    """The one file that links subjects to patients. It lies outside the studies folder, which may travel."""

    def __init__(self, studies: Path, path: Path | None = None) -> None:
        studies = studies.resolve()
        self.path, self._is_chosen = path or studies.with_name(f"{studies.name}-key.csv"), path is not None
        if self.path.resolve().is_relative_to(studies):
            raise PleuraError("The key table holds patient IDs. Keep it outside the studies folder.")

    def origin(self, subject_id: str) -> Origin | None:
        return next((origin for origin, name in self._read() if name.subject == subject_id), None)

    def check_belongs_to(self, studies: Studies | None) -> None:
        """Refuse to start another table unasked for a folder whose imported subjects are in one already."""
        if self.path.suffix.lower() in WORKBOOK_SUFFIXES:
            raise PleuraError("Pleura writes the key table as CSV. Give --key a name that ends in .csv.")
        imported = _imported_subjects(studies) if studies else set()
        if not imported or imported & {name.subject for _, name in self._read()}:
            return
        unlisted = (
            f"The key table {self.path} lists none of the folder's {len(imported)} imported subject(s)."
        )
        if not self._is_chosen:
            others = " or ".join(sorted(file.name for file in self.path.parent.glob("*-key.csv")))
            raise PleuraError(
                f"{unlisted} If the folder was renamed or moved, do the same with its key table"
                f"{f' (perhaps {others})' if others else ''}, or give it with --key. To start a new table, "
                "give its name with --key."
            )
        logger.warning("%s New scans cannot be checked against their patients.", unlisted)

    def name(
        self, origin: Origin, studies: Studies, codes: Codes | None = None, *, again: bool = False
    ) -> Name:
        """The name that the scan already has, else the one that it would get. `again` asks for a second."""
        child, visit = self.checked_codes(origin, studies, codes)
        entries = self._read()
        for known, name in reversed(entries):
            if (known.scan, known.patient_id) == (origin.scan, origin.patient_id):
                if child in ("", name.child) and visit in ("", name.visit):
                    return _unused_name(origin, name.child, name.visit, entries) if again else name
                if any(subject.id == name.subject for subject in studies.subjects):
                    raise PleuraError(f"The key table already has it under other codes, as {name.subject}.")
        earlier = [
            name for known, name in entries if origin.patient_id and known.patient_id == origin.patient_id
        ]
        child = child or (
            earlier[0].child if earlier else studies.pseudonym(origin.patient_id or origin.scan)
        )
        return _unused_name(origin, child, visit, entries)

    def checked_codes(self, origin: Origin, studies: Studies | None, codes: Codes | None) -> tuple[str, str]:
        """The lab's child and visit, unless the child's code is another patient's already."""
        child, visit = codes.of(origin) if codes else ("", "")
        present = {subject.id for subject in studies.subjects} if studies else set()
        for known, name in self._read() if codes and child and origin.patient_id else ():
            is_other = known.patient_id not in ("", origin.patient_id) and name.subject in present
            if (
                is_other
                and name.child.casefold() == child.casefold()
                and not (codes and codes.lists(known.patient_id, child))
            ):
                raise PleuraError(
                    f"The code {child} is that of another patient ID, in {name.subject}. Choose another; or, "
                    "if one child has two IDs, list both under that code in a --codes table."
                )
        return child, visit

    @contextmanager
    def recording(
        self, origin: Origin, studies: Studies, codes: Codes | None = None, *, again: bool = False
    ) -> Iterator[Name]:
        """Yield the scan's name. Its row is written first, and taken back if the block fails."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_name(f".{self.path.name}.lock")):
            studies.refresh()
            entries, name = self._read(), self.name(origin, studies, codes, again=again)
            self._hide_from_git()
            if any(listed.subject == name.subject for _, listed in entries):
                yield name
                return
            self._write([*entries, (origin, name)])
            try:
                yield name
            except Exception:
                self._write(entries)
                raise
        _warn_of_shared_identity(origin, name, entries)

    def _write(self, entries: Sequence[tuple[Origin, Name]]) -> None:
        if not entries:
            self.path.unlink()
            return
        rows = [asdict(name) | asdict(known) for known, name in entries]
        write_table(self.path, _NAME_COLUMNS + _ORIGIN_COLUMNS, rows, private=True)

    def _hide_from_git(self) -> None:
        """Also where there is no repository yet: one may be made around the folder later."""
        ignore = self.path.with_name(".gitignore")
        name = re.sub(r"([][*?\\ ])", r"\\\1", self.path.name)
        present = ignore.read_bytes() if ignore.exists() else b""
        patterns = map(os.fsencode, (f"/{name}", f"/.{name}.lock", f"/{SCRATCH_PREFIX}*"))
        if missing := [pattern for pattern in patterns if pattern not in present.splitlines()]:
            with ignore.open("ab") as file:
                comment = b"\n" * bool(present) + b"# Pleura's key table holds patient IDs."
                file.write(b"\n".join([comment, *missing, b""]))

    def _read(self) -> list[tuple[Origin, Name]]:
        rows = read_table(self.path, _NAME_COLUMNS + _ORIGIN_COLUMNS) if self.path.exists() else []
        return [
            (Origin(*(r[c] for c in _ORIGIN_COLUMNS)), Name(*(r[c] for c in _NAME_COLUMNS))) for r in rows
        ]


def _imported_subjects(studies: Studies) -> set[str]:
    """The subjects that are named and stored as `import dicom` and `import dmri-vgc` do it."""
    return {
        subject.id
        for subject in studies.subjects
        if re.fullmatch(rf"{re.escape(subject.id)}(_ph\d\d|_E[EI])?\.nii\.gz", _stored_as(subject, studies))
        and subject.id.startswith(f"{studies.person(subject)}_")
        and not subject.visit_of
    }


def _stored_as(subject: Subject, studies: Studies) -> str:
    return "_".join(subject.phases[0].files[0].relative_to(studies.path).parts)


def _warn_of_shared_identity(origin: Origin, name: Name, earlier: Sequence[tuple[Origin, Name]]) -> None:
    """Neither is refused: an anonymiser may give all patients one ID, and a codes table may join two."""
    known = [(other.patient_id, its) for other, its in earlier if other.patient_id and origin.patient_id]
    for patient_id, other in known:
        is_same_patient = patient_id == origin.patient_id
        if is_same_patient != (other.child.casefold() == name.child.casefold()):
            message = (
                "%s and %s have one patient ID, but count as two children unless people.json joins them."
                if is_same_patient
                else "%s and %s have different patient IDs, and count as one child."
            )
            logger.warning(message, other.subject, name.subject)
            return


def _unused_name(origin: Origin, child: str, visit: str, entries: Sequence[tuple[Origin, Name]]) -> Name:
    visits = {known.study_uid: name.visit for known, name in entries if name.child == child}
    visit = visit or visits.get(origin.study_uid) or f"v{len(visits) + 1}"
    taken = {name.subject.casefold() for _, name in entries}
    name, repeat = Name(f"{child}_{visit}", child, visit), 1
    while name.subject.casefold() in taken:
        repeat += 1
        name = replace(name, subject=f"{child}_{visit}_scan{repeat}")
    return name
