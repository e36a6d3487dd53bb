"""The lab's own table of ages, groups and anything else, joined to the subjects."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any
from unicodedata import normalize

from pleura.errors import PleuraError
from pleura.motion.timing import BREATH_LIMITS_S
from pleura.studies.folder import folded, natural_key
from pleura.table_reading import TableRow, column_key, read_table

# The columns that may name a subject or a person; the first that a row fills is used.
KEY_COLUMNS = ("subject", "subject_id", "person", "person_id", "patient", "patient_id", "code", "id")
END_PHASE_COLUMNS = ("end_expiration_phase", "end_inspiration_phase")
_YEARS_PER_UNIT = {"age": 1, "age_years": 1, "age_yrs": 1, "age_y": 1, "age_months": 1 / 12, "age_mo": 1 / 12}
_OLDEST_YEARS = 120
_SEXES = dict.fromkeys(("f", "female", "girl"), "F") | dict.fromkeys(("m", "male", "boy"), "M")
_MISSING = {
    "",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "null",
    "none",
    "-",
    "\N{EN DASH}",
    "\N{EM DASH}",
    "?",
    ".",
    "unknown",
}
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_FIRST_VISIT = re.compile(r"(?<![a-z])(pre|before|baseline)")


@dataclass(frozen=True)
class Facts:
    """What the table says of one subject: all its `cells`, and those that Pleura understands."""

    cells: Mapping[str, str] = field(default_factory=dict)
    age_years: float | None = None
    sex: str = ""
    end_phases: tuple[int, int] | None = None
    breath_s: float | None = None

    @property
    def group(self) -> str:
        return normalize("NFKC", self.cells.get("group", ""))


class LabTable:
    """A row names a subject, or a person and one `visit`, or a person and so all of their visits.

    `people` gives each subject's person. `notes` has a sentence for everything that matched nothing.
    """

    def __init__(self, path: Path | None, people: Mapping[str, str]) -> None:
        self.notes: list[str] = []
        self.people = dict(people)
        self._uncoded = {subject for subject, person in people.items() if person == subject}
        self._named: dict[str, list[str]] = defaultdict(list)
        for subject, person in people.items():
            self._named[_folded(person)].append(subject)
        self._named |= {
            _folded(subject): [subject] for subject in people if _folded(subject) not in self._named
        }
        self._rows: dict[str, list[TableRow]] = defaultdict(list)
        if path and not path.is_file():
            raise PleuraError(f"The table {path} does not exist.")
        rows = _with_decimal_points(read_table(path, *([key] for key in KEY_COLUMNS))) if path else []
        for row in rows:
            self._match(row)
        self.columns = [name for name in rows[0].cells if name and name not in KEY_COLUMNS] if rows else []
        self._facts = {subject: _facts(found) for subject, found in self._rows.items()}
        if unread := [s for s, facts in self._facts.items() if _date_cell(facts) and not _date(facts)]:
            self.notes.append(
                f"The date {_date_cell(self.of(unread[0]))!r} of {unread[0]} does not order its visits. "
                "Write dates with the year first, as 2024-03-01."
            )
        if path and (lacking := [subject for subject in people if subject not in self._rows]):
            self.notes.append(f"{path.name} has no row for {', '.join(lacking)}.")

    def of(self, subject: str) -> Facts:
        return self._facts.get(subject, Facts())

    def visit_name(self, subject: str) -> str:
        """The table's `visit`; else the subject's id, less the person's code that it starts with."""
        return self.of(subject).cells.get("visit") or _without_person(subject, self.people[subject])

    def visit_numbers(self) -> dict[str, int]:
        """From 1 for each person: in order of date, else of age, else of name, with `pre` first."""
        by_person = defaultdict(list)
        for subject, person in self.people.items():
            by_person[person].append(subject)
        numbers: dict[str, int] = {}
        for subjects in by_person.values():
            names = [self.visit_name(subject).casefold() for subject in subjects]
            facts = [self.of(subject) for subject in subjects]
            keys: list[Sequence[Any]] = [list(map(_date, facts)), [one.age_years for one in facts]]
            keys = [key for key in keys if None not in key]
            keys += [[not _FIRST_VISIT.search(name) for name in names], list(map(natural_key, names))]
            ordered = sorted(zip(*keys, subjects, strict=True))
            numbers |= {entry[-1]: number for number, entry in enumerate(ordered, 1)}
        return numbers

    def _match(self, row: TableRow) -> None:
        key = next(filter(None, (row[column] for column in KEY_COLUMNS)), "")
        subjects = self._named.get(_folded(key), [])
        if key in self.people and key in (row["subject"], row["subject_id"]):
            subjects = [key]
        if row["visit"] and not (len(subjects) == 1 and _folded(subjects[0]) == _folded(key)):
            # Visits may be told apart by their names alone, as in c017_v1 and c017_v2.
            by_name = [s for s in self.people if _without_person(s, key) != s]
            uncoded = [s for s in by_name if s in self._uncoded and s not in subjects]
            subjects = [*subjects, *uncoded] if subjects else by_name
            subjects = [s for s in subjects if _is_visit(_without_person(s, key), row["visit"])]
        elif len(subjects) > 1 and any(row[column] for column in _YEARS_PER_UNIT):
            self.notes.append(f"{row.place}: one age is given for all {len(subjects)} visits of {key}.")
        for subject in subjects:
            self._rows[subject].append(row)
            named = next(filter(None, (row[column] for column in KEY_COLUMNS[2:6])), "")
            if self.people[subject] == subject and (person := named or (row["visit"] and key)):
                self.people[subject] = next(
                    (p for p in self.people.values() if _folded(p) == _folded(person)), person
                )
        if not subjects:
            visit = f", visit {row['visit']!r}," if row["visit"] else ""
            self.notes.append(f"{row.place}: {key!r}{visit} matches no subject.")


def number_in(text: str) -> float | None:
    """The number that a cell spells with a decimal point or comma; None for any other text."""
    text = normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    return (
        float(text.replace(",", "."))
        if re.fullmatch(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", text)
        else None
    )


def _with_decimal_points(rows: Sequence[TableRow]) -> list[TableRow]:
    """A column keeps its commas if they may part thousands or the items of a list."""
    decimal = set()
    for column in rows[0].cells.keys() - {*KEY_COLUMNS, "visit"} if rows else ():
        cells = [row[column] for row in rows if "," in row[column]]
        if None not in map(number_in, cells) and not all(map(_THOUSANDS.fullmatch, cells)):
            decimal.add(column)
    return [
        TableRow(row.place, row.cells | {column: row[column].replace(",", ".") for column in decimal})
        for row in rows
    ]


def _facts(rows: Iterable[TableRow]) -> Facts:
    cells: dict[str, str] = {}
    origins: dict[str, TableRow] = {}
    for row in rows:
        for column, cell in row.cells.items():
            if column and cell and column not in KEY_COLUMNS:
                if _folded(cells.setdefault(column, cell)) != _folded(cell):
                    earlier = f"{origins[column].place} says {cells[column]!r}"
                    raise row.error(f"{column} is {cell!r}, but {earlier} of the same subject. Keep one.")
                origins.setdefault(column, row)
    filled = {column for column, cell in cells.items() if cell.casefold() not in _MISSING}

    def number(column: str, lowest: float, highest: float, *, whole: bool = False) -> float | None:
        if column not in filled:
            return None
        value = number_in(cells[column])
        if value is None or not lowest <= value <= highest or (whole and value % 1):
            wanted = f"{'a whole' if whole else 'a plain'} number from {lowest:g} to {highest:g}"
            raise origins[column].error(f"{column} is {cells[column]!r}. Give {wanted}, or leave it empty.")
        return value

    ages = [
        age * unit
        for c, unit in _YEARS_PER_UNIT.items()
        if (age := number(c, 0, _OLDEST_YEARS / unit)) is not None
    ]
    sex = next((column for column in ("sex", "gender") if column in filled), "")
    if sex and cells[sex].casefold() not in _SEXES:
        raise origins[sex].error(f"{sex} is {cells[sex]!r}. Write F or M, or leave it empty.")
    first, second = (number(column, 0, 99, whole=True) for column in END_PHASE_COLUMNS)
    if (first is None) != (second is None):
        raise origins[END_PHASE_COLUMNS[first is None]].error(f"give both {' and '.join(END_PHASE_COLUMNS)}.")
    return Facts(
        cells,
        ages[0] if ages else None,
        _SEXES[cells[sex].casefold()] if sex else "",
        None if first is None or second is None else (int(first), int(second)),
        number("breath_s", *BREATH_LIMITS_S),
    )


def _date(facts: Facts) -> datetime | None:
    """Only one with its year first, which cannot be misread."""
    with suppress(ValueError):
        return datetime.fromisoformat(_date_cell(facts).replace("/", "-")).replace(tzinfo=None)
    return None


def _date_cell(facts: Facts) -> str:
    return next(filter(None, map(facts.cells.get, ("date", "visit_date", "scan_date"))), "")


def _without_person(subject: str, person: str) -> str:
    return re.sub(rf"^{re.escape(person)}[-_ .]+(?=.)", "", subject, flags=re.I)


def _is_visit(name: str, cell: str) -> bool:
    """`v1`, `Visit 01` and `1` are one visit."""
    one, other = (re.sub(r"^(v|visit)?_?0*(\d+)(_0)?$", r"\2", column_key(text)) for text in (name, cell))
    return one.replace("_", "") == other.replace("_", "")


def _folded(name: str) -> str:
    """Spreadsheets drop the leading zeros of a code that is all digits."""
    return re.sub(r"^0+(?=\d+$)", "", folded(name))
