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
    from pleura.exchange.report import report_subject, update_measurements

    cycles = Cycles(studies, subject or [], predict=predict)
    with Cohort(cycles.problems) as cohort:
        reports = cohort.map(
            lambda subject: report_subject(cycles.studies, subject, cycles.of(subject), output),
            cycles.subjects,
            name=lambda subject: subject.id,
        )
        asked_for = cycles.subjects if subject else cycles.studies.subjects
        update_measurements(output, cycles.studies, asked_for, [row for rows in reports for row in rows])
        print(f"Measured {len(reports)} subject(s) into {output}. {cycles.note}")
