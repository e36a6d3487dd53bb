"""Reading tables as people save them from spreadsheets: CSV text or an Excel workbook."""

import csv
import io
import logging
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from pleura.errors import PleuraError
from pleura.tables import as_cell

logger = logging.getLogger(__name__)

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
SEPARATORS = ",;\t"
# How far down the header may stand, below titles and empty rows.
HEADER_ROWS = 20

# Not `Total collapse`, with which a report may start.
_TOTAL = re.compile(
    r"((grand |sub[- ]?)?totals?|sum)\b"
    r"([ :(=)\d]|\b(n|of|number|patients|children|subjects|cases|films|images|files)\b)*+",
    re.I,
)
_FIGURE = re.compile(r"((n ?= ?)?[-+\d.,%'/ ]++[a-z ]*+)++", re.I)
# Where a row stands, and its cells.
_Record = tuple[str, list[str]]


@dataclass(frozen=True)
class TableRow:
    """Cells by column, without outer spaces. A column that the table lacks reads as empty."""

    place: str
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def error(self, problem: str) -> PleuraError:
        return PleuraError(f"{self.place}: {problem}")


def read_table(path: Path, *layouts: Collection[str]) -> list[TableRow]:
    """The rows below the first row that names all the columns of one of `layouts`.

    Column names are compared and returned as `column_key` spells them. Empty rows are left out, and so is a
    row of totals, with a warning. In a workbook, exactly one visible sheet must have such a header.
    """
    if path.suffix.lower() in {".xls", ".xlsb", ".ods", ".numbers"}:
        raise PleuraError(f"{path} is not in a format that Pleura reads. Save it as .xlsx or 'CSV UTF-8'.")
    find = _table_in_workbook if path.suffix.lower() in WORKBOOK_SUFFIXES else _table_in_text
    if table := find(path, layouts):
        return list(_rows(path, *table))
    wanted = ", or ".join(" and ".join(f"'{column}'" for column in layout) for layout in layouts)
    raise PleuraError(f"{path} has no header row with the columns {wanted}.")


def column_key(name: str) -> str:
    """Lower case, with an underscore between words: 'Patient ID' gives 'patient_id'."""
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def _is_header(names: Iterable[str], layouts: Sequence[Collection[str]]) -> bool:
    columns = set(map(column_key, names))
    return any(columns.issuperset(layout) for layout in layouts)


def _rows(path: Path, names: list[str], records: Iterable[_Record]) -> Iterator[TableRow]:
    columns = list(map(column_key, names))
    if repeated := sorted({column for column in columns if column and columns.count(column) > 1}):
        raise PleuraError(f"{path} has more than one column named '{repeated[0]}'.")
    for place, record in records:
        cells = [_unguarded(cell.strip()) for cell in record]
        filled = [cell for cell in cells if cell]
        if not filled or [column_key(cell) for cell in cells] == columns:
            continue
        if _TOTAL.fullmatch(filled[0]) and all(map(_FIGURE.fullmatch, filled[1:])):
            logger.warning("%s is left out: it is a row of totals.", place)
        else:
            yield TableRow(place, dict(zip(columns, cells + [""] * len(columns), strict=False)))


def _unguarded(cell: str) -> str:
    """Without the apostrophe that `write_table` puts before a formula."""
    return cell[1:] if as_cell(cell[1:]) == cell else cell


def _table_in_text(
    path: Path, layouts: Sequence[Collection[str]]
) -> tuple[list[str], Iterable[_Record]] | None:
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError as error:
        raise PleuraError(f"{path} is not UTF-8 text. Save it as .xlsx or 'CSV UTF-8'.") from error
    for number, line in enumerate(lines[:HEADER_ROWS], 1):
        for separator in SEPARATORS:
            names = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if _is_header(names, layouts):
                return names, _text_records(path, lines, number, separator, len(names))
    return None


def _text_records(path: Path, lines: list[str], first: int, separator: str, width: int) -> Iterator[_Record]:
    # Strict, because a stray quotation mark would otherwise swallow the rows after it.
    reader = csv.reader(lines[first:], delimiter=separator, skipinitialspace=True, strict=True)
    place = f"{path}, line {first + 1}"
    try:
        for record in reader:
            if any(cell.strip() for cell in record[width:]):
                raise PleuraError(f"{place}: more cells than columns. Quote text that holds {separator!r}.")
            yield place, record
            place = f"{path}, line {first + reader.line_num + 1}"
    except csv.Error as error:
        raise PleuraError(f"{place}: the row is not valid CSV ({error}).") from error


def _table_in_workbook(
    path: Path, layouts: Sequence[Collection[str]]
) -> tuple[list[str], Iterable[_Record]] | None:
    import openpyxl

    try:
        # It warns of every Excel feature that it could not write back.
        with warnings.catch_warnings(action="ignore"):
            sheets = openpyxl.load_workbook(path, data_only=True).worksheets
    except OSError:
        raise
    except Exception as error:
        raise PleuraError(f"{path} is damaged, locked by a password, or no .xlsx workbook.") from error
    tables = {}
    for sheet in (sheet for sheet in sheets if sheet.sheet_state == "visible"):
        records = _sheet_records(path, sheet)
        for number, (_, names) in enumerate(records[:HEADER_ROWS], 1):
            if _is_header(names, layouts):
                tables[sheet.title] = names, records[number:]
                break
    if len(tables) > 1:
        titles = " and ".join(map(repr, tables))
        raise PleuraError(f"{path} has such a table on the sheets {titles}. Keep one, or hide the others.")
    return next(iter(tables.values()), None)


def _sheet_records(path: Path, sheet: Any) -> list[_Record]:
    rows = [list(map(_cell_text, row)) for row in sheet.iter_rows()]
    # A cell that is merged down several rows speaks for each of them.
    for merged in sheet.merged_cells.ranges:
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return [(f"{path}, row {number}", row) for number, row in enumerate(rows, 1)]


def _cell_text(cell: Any) -> str:
    """Dates with the year first, and whole numbers with the leading zeros that the sheet shows."""
    from openpyxl.utils.escape import unescape

    value = cell.value
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value) in (int, float) and value == int(value):
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if value is None else unescape(str(value))
