import typer

from pleura.cli.cohort import Cohort
from pleura.cli.options import Output, Predict, StudiesOption, Subjects

app = typer.Typer()


@app.command()
def report(
    studies: StudiesOption, output: Output, subject: Subjects = None, predict: Predict = False
) -> None:
    """Measure volumes, tidal volumes and motion.

    Writes measurements.csv for the cohort and an HTML page for each subject.

    Example: pleura report --studies studies -o report --predict
    """
    from pleura.exchange.cycles import Cycles
    from pleura.exchange.report import write_report

    cycles = Cycles(studies, subject or [], predict=predict)
    with Cohort(cycles.problems) as cohort:
        count = write_report(cycles, output, cohort)
        print(f"Measured {count} subject(s) into {output}. {cycles.note}")
