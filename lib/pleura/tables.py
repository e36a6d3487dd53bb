"""Writing tables that are safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from pleura.files import replacing

Row = Mapping[str, object] | Sequence[object]

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Row], *, private: bool = False) -> None:
    """Write a CSV file whole or not at all. Only its owner can read a private one.

    A row is a sequence in the columns' order, or a mapping that may leave columns out. None is an empty
    cell. Pass numbers as numbers: the text "-1" is guarded like any other that starts as a formula does.
    """
    with replacing(path, private=private) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\r\n")
        writer.writerow({column: as_cell(column) for column in columns})
        for row in rows:
            cells = row.items() if isinstance(row, Mapping) else zip(columns, row, strict=True)
            writer.writerow({column: as_cell(value) for column, value in cells})


def as_cell(value: object) -> object:
    """The value, with an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, Path):
        value = str(value)
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
