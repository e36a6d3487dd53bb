"""A report of a studies folder: a page for each subject, and the cohort's tables and page."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import joblib
from joblib.externals.loky import get_reusable_executor

from pleura.analysis.cohort import FEWEST_CONTROLS, Change, ZScores, changes, z_scores
from pleura.analysis.cohort_page import write_cohort_page
from pleura.analysis.measures import Ends
from pleura.analysis.visits import Visit
from pleura.batch.tasks import TaskRunner, attempt
from pleura.errors import PleuraError
from pleura.exchange.cycles import Cycles
from pleura.exchange.lab_table import LabTable, number_in
from pleura.exchange.subject_report import SubjectRecord, SubjectReport, read_records
from pleura.studies.folder import natural_key
from pleura.studies.results import ResultFolder, ResultSource
from pleura.tables import write_table

MEASUREMENTS_FILE, VISITS_FILE, CHANGES_FILE = "measurements.csv", "visits.csv", "changes.csv"
DIAPHRAGM_FILE = "diaphragm.csv"
FIRST_COLUMNS = ("subject", "person", "measure", "organ", "phase", "value", "basis", "flags")
COLUMNS = (*FIRST_COLUMNS, "low", "high", "visit", "method", "model", "confidence", "state", "annotator")
_CHANGE_COLUMNS = (
    *("person", "group", "first_subject", "later_subject", "figure"),
    *("before", "after", "change", "low", "high", "flags"),
)
_DIAPHRAGM_COLUMNS = (
    *("subject", "person", "visit", "organ", "place"),
    *("excursion_mm", "excursion_low", "excursion_high", "velocity_mm_s", "velocity_low", "velocity_high"),
    *("basis", "flags", "surface"),
)
CONTROL_GROUPS = ("control", "controls")
# Fewer subjects are measured sooner than further processes start.
_FEWEST_FOR_PROCESSES = 12
_MOST_PROCESSES = 8
# The cohort's files come from no one image, but one that was edited or is the lab's own is still set aside.
_COHORT = ResultSource("cohort", lambda: "cohort")


@dataclass(frozen=True)
class ReportSettings:
    """`table` is the lab's own, and `controls` a value of its `group`. `end_phases` are by subject."""

    table: Path | None = None
    controls: str | None = None
    end_phases: Mapping[str, Ends] = field(default_factory=dict)


def write_report(
    cycles: Cycles, folder: Path, runner: TaskRunner, settings: ReportSettings | None = None
) -> int:
    """Write each subject's page and the cohort's files. Returns how many of the subjects have figures.

    Subjects that have not changed since the folder's last report are not measured again.
    """
    settings, studies, records = settings or ReportSettings(), cycles.studies, read_records(folder)
    people = {record.subject: record.person for record in records.values()}
    people |= {subject.id: studies.person(subject) for subject in studies.subjects}
    lab = LabTable(settings.table, people)
    _check(settings, cycles, lab, folder)
    reports = {}
    for subject in cycles.asked_for:
        facts = lab.of(subject.id)
        ends = settings.end_phases.get(subject.id, facts.end_phases)
        reports[subject.id] = SubjectReport(studies, subject.id, folder, cycles.model, ends, facts.breath_s)
    own = {subject: report for subject, report in reports.items() if report.is_own()}
    for name, report in own.items():
        if name in records and not report.is_done(records[name]):
            report.forget(records.pop(name))
    left = [reports[s.id] for s in cycles.subjects if s.id not in own or s.id not in records]
    if cycles.model and not all(report.saves_masks for report in left):
        runner.note("The masks are not saved, because the output folder is inside the studies folder.")
    records |= {record.subject: record for record in _measured(left, runner)}

    visits = _visits(records, lab)
    rows = [row for visit in visits if visit.subject in own for row in _long_rows(visit)]
    if rows or (folder / MEASUREMENTS_FILE).exists():
        numbers = ("phase", "value", "low", "high", "confidence")
        ResultFolder(folder).update_table(MEASUREMENTS_FILE, COLUMNS, rows, numbers, list(own), FIRST_COLUMNS)
        notes = _write_cohort(folder, visits, records, lab, settings, runner.failures)
    else:
        notes = lab.notes
    for note in notes:
        runner.note(note)
    return len(own.keys() & records.keys())


def _check(settings: ReportSettings, cycles: Cycles, lab: LabTable, folder: Path) -> None:
    for subject in settings.end_phases:
        cycles.studies.subject(subject)
    groups = {lab.of(subject).group for subject in lab.people} - {""}
    if settings.controls and settings.controls.casefold() not in map(str.casefold, groups):
        found = (
            f"Its groups are {', '.join(sorted(groups))}."
            if groups
            else "Give --table with a column 'group'."
        )
        raise PleuraError(f"No subject in the lab's table is in the group {settings.controls!r}. {found}")
    names = (MEASUREMENTS_FILE, VISITS_FILE, CHANGES_FILE, DIAPHRAGM_FILE)
    if settings.table and settings.table.resolve() in [(folder / name).resolve() for name in names]:
        raise PleuraError(f"The report writes its own {settings.table.name} there. Move or rename the table.")


def _measured(reports: Sequence[SubjectReport], runner: TaskRunner) -> list[SubjectRecord]:
    """On every core, unless a model predicts: that uses them all already."""
    alone = len(reports) < _FEWEST_FOR_PROCESSES or any(report.model for report in reports)
    parallel = joblib.Parallel(
        1 if alone else min(joblib.cpu_count(), _MOST_PROCESSES), return_as="generator"
    )
    outcomes = parallel(joblib.delayed(attempt)(report.write) for report in reports)

    def next_record(report: SubjectReport) -> SubjectRecord:
        record, failure = next(outcomes)
        if failure is not None:
            raise PleuraError(failure)
        return record

    records = runner.map(next_record, reports, name=lambda report: report.subject_id)
    # To its very end, or it warns of unused results.
    next(outcomes, None)
    if not alone:
        # Kept processes would serve the next report with the studies folder as it is now.
        get_reusable_executor(reuse=True).shutdown()
    return records


def _visits(records: Mapping[str, SubjectRecord], lab: LabTable) -> list[Visit]:
    numbers, visits = lab.visit_numbers(), []
    groups: dict[str, str] = {}
    for subject, record in records.items():
        facts, place = lab.of(subject), (lab.people[subject], lab.visit_name(subject), numbers[subject])
        group = groups.setdefault(facts.group.casefold(), facts.group)
        # One spelling each, or a statistics program would find more groups and sexes than there are.
        spelt = {"group": group, "sex": facts.sex, "gender": facts.sex}
        cells = {column: spelt.get(column) or cell for column, cell in facts.cells.items()}
        visits.append(Visit(subject, *place, record.readings, cells, facts.age_years, facts.sex, group))
    return sorted(visits, key=lambda visit: (natural_key(visit.person), visit.number))


def _write_cohort(
    folder: Path,
    visits: Sequence[Visit],
    records: Mapping[str, SubjectRecord],
    lab: LabTable,
    settings: ReportSettings,
    failures: Sequence[str],
) -> list[str]:
    """Returns what the reader should know of the lab's table and the controls."""
    groups = [settings.controls.casefold()] if settings.controls else CONTROL_GROUPS
    scores = z_scores(visits, [visit for visit in visits if visit.group.casefold() in groups])
    found, notes = list(changes(visits)), list(lab.notes)
    if settings.table and not scores:
        notes.append(
            f"There are no z-scores: they need {FEWEST_CONTROLS} people in the group {groups[0]!r} who have "
            "an age, a sex and figures without flags."
        )
    page = "cohort"
    while page in map(str.casefold, lab.people):
        page += "_"
    wide = [_wide_row(visit, lab.columns, scores) for visit in visits]
    # The fullest row first, so that the columns keep their usual order.
    columns = dict.fromkeys(
        ["subject", *(name for row in sorted(wide, key=len, reverse=True) for name in row)]
    )
    regional = (row for visit in visits for row in _diaphragm_rows(visit, records[visit.subject]))
    writers = {
        VISITS_FILE: partial(write_table, columns=list(columns), rows=wide),
        CHANGES_FILE: partial(write_table, columns=_CHANGE_COLUMNS, rows=map(_change_row, found)),
        DIAPHRAGM_FILE: partial(write_table, columns=_DIAPHRAGM_COLUMNS, rows=regional),
        f"{page}.html": partial(
            write_cohort_page,
            visits=visits,
            changes=found,
            scores=scores,
            columns=lab.columns,
            notes=notes,
            failures=failures,
        ),
    }
    for name, write in writers.items():
        with ResultFolder(folder).writing(_COHORT, folder / name):
            write(folder / name)
    return notes


def _long_rows(visit: Visit) -> Iterator[dict[str, object]]:
    for reading in visit.readings:
        row = reading._asdict()
        row["low"], row["high"] = _limits(reading.value, row.pop("margin"))
        yield row | {"subject": visit.subject, "person": visit.person, "visit": visit.name}


def _wide_row(visit: Visit, lab_columns: Sequence[str], scores: ZScores) -> dict[str, object]:
    row: dict[str, object] = {
        "subject": visit.subject,
        "person": visit.person,
        "visit": visit.name,
        "visit_number": visit.number,
    }
    own: dict[str, object] = {"basis": visit.summary("basis"), "flags": visit.flags}
    own |= {name: visit.summary(name) for name in ("method", "model", "state", "annotator")}
    own["confidence"] = min((r.confidence for r in visit.readings if r.confidence is not None), default=None)
    for name, reading in visit.figures.items():
        own[name] = reading.value
        if not name.endswith("_phase"):
            own[f"{name}_low"], own[f"{name}_high"] = _limits(reading.value, reading.margin)
        if (z := scores.get((visit.subject, name))) is not None:
            own[f"{name}_z"] = round(z, 3)
    for column in (column for column in lab_columns if column != "visit"):
        cell = visit.facts.get(column, "")
        # As a number, or it would be guarded like a formula.
        value = number_in(cell) if cell.startswith(("-", "+")) and "," not in cell else None
        row[f"lab_{column}" if column in row or column in own else column] = cell if value is None else value
    return row | own


def _change_row(change: Change) -> tuple[object, ...]:
    first, later = change.first, change.later
    names = (first.person, first.group, first.subject, later.subject, change.figure)
    values = (change.before.value, change.after.value, round(change.value, 3))
    return (*names, *values, *_limits(change.value, change.margin), change.flags)


def _diaphragm_rows(visit: Visit, record: SubjectRecord) -> Iterator[tuple[object, ...]]:
    for lung, place, excursion, margin, velocity, velocity_margin, *notes in record.regional:
        moved = (excursion, *_limits(excursion, margin), velocity, *_limits(velocity, velocity_margin))
        yield (visit.subject, visit.person, visit.name, lung, place, *moved, *notes)


def _limits(value: float | None, margin: float | None) -> tuple[float | None, float | None]:
    """Empty for an interval without ends."""
    if value is None or margin is None or math.isinf(margin):
        return None, None
    return round(value - margin, 3), round(value + margin, 3)
