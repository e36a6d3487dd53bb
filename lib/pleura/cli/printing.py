"""How commands print predictions and tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pleura.batch.summary import SummaryRow


def print_result(path: Path, rows: Sequence["SummaryRow"]) -> None:
    from tqdm import tqdm

    from pleura.batch.summary import remarks

    tqdm.write(f"{path}{remarks(rows)}")


def print_scores(scenario: str, summary: Sequence[Mapping[str, Any]]) -> None:
    cells = [_cells(row) for row in summary]
    print(f"\nScenario: {scenario} (mean, SD in brackets)")
    widths = [max(len(column), *(len(row[column]) for row in cells)) for column in cells[0]]
    for line in (cells[0], *(row.values() for row in cells)):
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def _cells(row: Mapping[str, Any]) -> dict[str, str]:
    """A measure's `_sd` goes in brackets after its `_mean`."""
    cells: dict[str, str] = {}
    for column, value in row.items():
        text = f"{value:.{1 if '_mm' in column else 3}f}" if isinstance(value, float) else str(value)
        if not column.endswith("_sd"):
            cells[column.removesuffix("_mean")] = "-" if value is None else text
        elif value is not None:
            cells[column.removesuffix("_sd")] += f" ({text})"
    return cells
