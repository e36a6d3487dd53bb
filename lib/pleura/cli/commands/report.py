import re
from pathlib import Path
from typing import Annotated

import typer

from pleura.cli.cohort import Cohort
from pleura.cli.options import Output, Predict, StudiesOption, Subjects
from pleura.errors import PleuraError

app = typer.Typer()


@app.command()
def report(
    studies: StudiesOption,
    output: Output,
    subject: Subjects = None,
    predict: Predict = False,
    table: Annotated[
        Path | None,
        typer.Option(help="The lab's own CSV or .xlsx table: subject or person, age, sex, group."),
    ] = None,
    controls: Annotated[
        str | None, typer.Option(help="The table's group that z-scores refer to. Default: control.")
    ] = None,
    end_phases: Annotated[
        list[str] | None,
        typer.Option(metavar="SUBJECT=EE,EI", help="Set a subject's end phases, from 0; may be repeated."),
    ] = None,
) -> None:
    """Measure volumes, tidal volumes and motion.

    Writes an HTML page for each subject, cohort.html, and the tables measurements.csv, visits.csv,
    changes.csv and diaphragm.csv.

    Example: pleura report --studies studies -o report --predict --table children.xlsx
    """
    from pleura.exchange.cycles import Cycles
    from pleura.exchange.report import ReportSettings, write_report

    settings = ReportSettings(table, controls, dict(map(_end_phases, end_phases or [])))
    cycles = Cycles(studies, subject or [], predict=predict)
    with Cohort(cycles.problems) as cohort:
        count = write_report(cycles, output, cohort, settings)
        print(f"Measured {count} subject(s) into {output}. {cycles.note}")


def _end_phases(text: str) -> tuple[str, tuple[int, int]]:
    if not (found := re.fullmatch(r"(.+)=\s*(\d+)\s*,\s*(\d+)", text)):
        raise PleuraError(f"--end-phases is {text!r}. Give a subject and two phases, such as c017_v1=0,3.")
    return found[1], (int(found[2]), int(found[3]))
