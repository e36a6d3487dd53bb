"""Measurements of the subjects in a studies folder: rows for a cohort's table, and a page each."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pleura.analysis.measures import LabelledPhase, Measures, Quantity, measure
from pleura.analysis.report_page import write_page
from pleura.batch.tasks import TaskRunner
from pleura.errors import PleuraError
from pleura.exchange.cycles import Cycles
from pleura.studies.results import ResultFolder, ResultSource
from pleura.studies.store import Studies
from pleura.studies.subjects import Subject, source_of

MEASUREMENTS_FILE = "measurements.csv"
COLUMNS = ("subject", "person", "measure", "organ", "phase", "value", "basis", "flags")
DOUBTFUL_BODY = "the phases may not show one body"


def write_report(cycles: Cycles, folder: Path, runner: TaskRunner) -> int:
    """Write each subject's page and the cohort's table. Returns how many subjects were measured."""
    reports = runner.map(
        lambda subject: _report_subject(cycles.studies, subject, cycles.of(subject), folder),
        cycles.subjects,
        name=lambda subject: subject.id,
    )
    _update_measurements(folder, cycles.studies, cycles.asked_for, [row for rows in reports for row in rows])
    return len(reports)


def _update_measurements(
    folder: Path, studies: Studies, subjects: Sequence[Subject], rows: Sequence[Sequence[object]]
) -> None:
    """Make `rows` the only ones of `subjects` in `measurements.csv`. The rows of other images stay."""
    results, own = ResultFolder(folder), []
    for subject in subjects:
        with suppress(PleuraError):
            results.check(*_source_and_page(studies, subject, folder))
            own.append(subject.id)
    if rows or (folder / MEASUREMENTS_FILE).exists():
        named = [dict(zip(COLUMNS, row, strict=True)) for row in rows]
        results.update_table(MEASUREMENTS_FILE, COLUMNS, named, numbers=("phase", "value"), outdated=own)


def _report_subject(
    studies: Studies, subject: Subject, cycle: Sequence[LabelledPhase], folder: Path
) -> list[tuple[object, ...]]:
    """Write `<subject>.html` and return the subject's rows."""
    measures = measure(cycle)
    if not measures.volumes_ml:
        raise PleuraError("It has no labels. Submit some, or pass --predict.")
    person, doubt = studies.person(subject), [DOUBTFUL_BODY] if subject.doubt else []
    pairs = [(studies.image(phase), label) for phase, (label, _) in zip(subject.phases, cycle, strict=True)]
    source, page = _source_and_page(studies, subject, folder)
    with ResultFolder(folder).writing(source, page):
        write_page(page, subject.id, measures, pairs)
    return [
        (
            subject.id,
            person,
            name,
            organ,
            phase,
            round(q.value, 3),
            q.basis,
            "; ".join(sorted({*q.flags, *doubt})),
        )
        for name, organ, phase, q in _quantities(measures)
    ]


def _source_and_page(studies: Studies, subject: Subject, folder: Path) -> tuple[ResultSource, Path]:
    return source_of(*subject.phases, checksum=studies.checksum), folder / f"{subject.id}.html"


def _quantities(measures: Measures) -> Iterator[tuple[str, str, int | None, Quantity]]:
    for (name, organ_key), quantity in measures.figures.items():
        yield name, organ_key, None, quantity
    for organ, by_phase in measures.volumes_ml.items():
        for phase, quantity in by_phase.items():
            yield "volume_ml", organ.key, phase, quantity
