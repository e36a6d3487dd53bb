from pathlib import Path
from typing import Annotated

import typer

from pleura.cli.cohort import Cohort
from pleura.cli.options import StudiesOption, Subjects

app = typer.Typer()


@app.command()
def agreement(
    studies: StudiesOption,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")],
    reader: Annotated[
        list[str] | None, typer.Option(help="Only this second reader; may be repeated.")
    ] = None,
    subject: Subjects = None,
) -> None:
    """Report how well independent readings agree: Dice, surface distance, ICC and Bland-Altman limits.

    Writes agreement.html with plots, and the tables overlap.csv, volumes.csv, overlap_cases.csv and
    volumes_cases.csv.

    Example: pleura agreement --studies scans -o agreement
    """
    from pleura.exchange.agreement_report import write_agreement
    from pleura.studies.double_readings import DoubleReadings
    from pleura.studies.store import Studies

    readings, problems = DoubleReadings(Studies(studies)), list[str]()
    groups, notes = write_agreement(readings, output, problems, readers=reader or (), subjects=subject or ())
    with Cohort(problems):
        for group in groups:
            print(f"{group.kind.capitalize()}, second reading from {group.start}:")
            for row in group.overlap:
                apart = row.means["mean_surface_mm"]
                surface = "" if apart is None else f", mean surface distance {apart:.2f} mm"
                line = f"  {row.structure}: Dice {row.means['dice']:.3f}{surface}, {row.subjects} subject(s)"
                unchanged = f"; both kept the model's outline in {row.both_unchanged} of {row.phases} phases"
                print(line + unchanged * bool(row.both_unchanged))
        print(*notes, f"Wrote {output / 'agreement.html'} and four tables.", sep="\n")
