"""Commands that make labels, from readers' reads or from reports."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from pleura.cli.cohort import Cohort
from pleura.cli.cxr.options import OutFile

app = typer.Typer()


@app.command()
def adjudicate(
    reads: Annotated[
        Path, typer.Argument(exists=True, help="A studies folder, or a .csv or .xlsx table of reads.")
    ],
    output: OutFile,
) -> None:
    """Turn several readers' reads into labels, and measure how far the readers agree.

    The result is a table for `train` and `evaluate`. The statistics go beside it, in NAME_agreement.csv.

    Example: pleura cxr adjudicate films -o labels.csv
    """
    from pleura.cxr.read_tables import adjudicate_reads

    with Cohort() as cohort:
        rulings, agreements = adjudicate_reads(reads, output, cohort)
        _print_counts(output, Counter(ruling.status for ruling in rulings))
        for agreement in agreements:
            print(agreement)


@app.command()
def label_reports(
    reports: Annotated[
        Path,
        typer.Argument(
            exists=True,
            dir_okay=False,
            help="A .csv or .xlsx table: id and report, or findings and impression.",
        ),
    ],
    output: OutFile,
) -> None:
    """Label radiology reports for bilateral opacities, by rules.

    Example: pleura cxr label-reports reports.csv -o labels.csv
    """
    from pleura.cxr.reports import write_report_labels

    with Cohort() as cohort:
        _print_counts(output, write_report_labels(reports, output, cohort))


def _print_counts(output: Path, counts: Counter[str]) -> None:
    print(f"Wrote {output}:", ", ".join(f"{count} {name}" for name, count in sorted(counts.items())))
