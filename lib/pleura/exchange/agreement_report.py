"""`pleura agreement`: the independent readings of a studies folder as tables and a page."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from pleura.analysis.agreement import IntervalEstimate
from pleura.analysis.agreement_pages import StudyGroup, write_agreement_page
from pleura.analysis.reader_study import (
    OVERLAP_MEASURES,
    SubjectAgreement,
    compare_subject,
    summarise_overlap,
    summarise_volumes,
)
from pleura.errors import PleuraError
from pleura.notices import PassedOver
from pleura.studies.double_readings import DoubleReading, DoubleReadings, ReadingState
from pleura.studies.folder import folded
from pleura.studies.reading_pairs import ReadingPair, first_readers, reading_pairs
from pleura.tables import write_table

_READING = ("reading", "subject", "kind", "start", "first_reader", "second_reader")
_ESTIMATES = ("icc", "bias_ml", "lower_limit_ml", "upper_limit_ml")
_COLUMNS = {
    "overlap": (
        *("kind", "start", "structure", "subjects", "phases", "both_unchanged"),
        *(f"{name}_{part}" for name in OVERLAP_MEASURES for part in ("mean", "sd")),
    ),
    "volumes": (
        *("kind", "start", "structure", "measure", "subjects", "mean_ml", "sd_of_differences_ml"),
        *(f"{name}{part}" for name in _ESTIMATES for part in ("", "_low", "_high")),
    ),
    "overlap_cases": (
        *_READING,
        *("phase", "structure", *OVERLAP_MEASURES, "first_ml", "second_ml", "both_unchanged"),
    ),
    "volumes_cases": (*_READING, "structure", "measure", "first_ml", "second_ml"),
}


class _Compared(NamedTuple):
    """The phases of one reading that are of one kind. `about` has the columns of `_READING`."""

    about: dict[str, Any]
    state: ReadingState
    found: SubjectAgreement


def write_agreement(
    readings: DoubleReadings,
    output: Path,
    problems: list[str],
    *,
    readers: Collection[str] = (),
    subjects: Collection[str] = (),
) -> tuple[list[StudyGroup], list[str]]:
    """Of all readings, or those by these second readers and of these subjects.

    Returns the figures, and notes on them. `problems` gets a sentence for each reading that is left out.
    """
    readings.studies.check_outside(output)
    compared = [
        one
        for reading in _chosen(readings, readers, subjects)
        for one in _compared(readings, reading, problems)
    ]
    if not compared:
        raise PleuraError(
            " ".join(
                [
                    *problems,
                    "Nothing has been read twice yet. `pleura readings assign` gives a reader subjects.",
                ]
            )
        )
    designs: dict[tuple[str, str], dict[str, SubjectAgreement]] = defaultdict(dict)
    notes, unfinished = [], []
    for about, state, found in compared:
        if designs[about["kind"], about["start"]].setdefault(about["subject"], found) is not found:
            notes.append(
                f"Reading {about['reading']} is only in the tables of cases, because an earlier one of "
                f"{about['subject']} is counted. Choose with --reader."
            )
        elif state is ReadingState.OPEN:
            unfinished.append(str(about["reading"]))
    if unfinished:
        notes.append(
            f"These readings are counted, but are not finished: {', '.join(dict.fromkeys(unfinished))}."
        )
    groups = [
        StudyGroup(*design, summarise_overlap(own.values()), summarise_volumes(own.values()))
        for design, own in sorted(designs.items())
    ]
    tables = {
        "overlap": _overlap_rows(groups),
        "volumes": _volume_rows(groups),
        "overlap_cases": _overlap_cases(compared),
        "volumes_cases": _volume_cases(compared),
    }
    for name, rows in tables.items():
        write_table(output / f"{name}.csv", _COLUMNS[name], map(_rounded, rows))
    write_agreement_page(output / "agreement.html", groups, list(map(_listed, compared)), [*notes, *problems])
    return groups, notes


def _chosen(
    readings: DoubleReadings, readers: Collection[str], subjects: Collection[str]
) -> list[DoubleReading]:
    chosen = readings.all()
    for name in readers:
        if all(folded(reading.reader) != folded(name) for reading in chosen):
            raise PleuraError(f"{name!r} is the second reader of no subject.")
    ids, names = {readings.studies.subject(key).id for key in subjects}, set(map(folded, readers))
    return [
        reading
        for reading in chosen
        if (not names or folded(reading.reader) in names) and (not ids or readings.subject_id(reading) in ids)
    ]


def _compared(readings: DoubleReadings, reading: DoubleReading, problems: list[str]) -> list[_Compared]:
    name, kinds = f"Reading {reading.id} of {reading.subject}", defaultdict[str, list[ReadingPair]](list)
    try:
        for pair in reading_pairs(readings, reading):
            kinds["intra-reader" if pair.is_repeat else "inter-reader"].append(pair)
        found = {kind: compare_subject([pair.labels() for pair in pairs]) for kind, pairs in kinds.items()}
    except PleuraError as error:
        problems.append(f"{name} is left out. {error}")
        return []
    compared = []
    for kind in (kind for kind in found if found[kind].phases):
        about = (
            reading.id,
            readings.subject_id(reading),
            kind,
            reading.start,
            first_readers(kinds[kind]),
            reading.reader,
        )
        compared.append(_Compared(dict(zip(_READING, about, strict=True)), reading.state, found[kind]))
    if not compared:
        problems.append(PassedOver(f"{name} is left out: no structure has been checked by both readers."))
    return compared


def _overlap_rows(groups: Sequence[StudyGroup]) -> Iterator[dict[str, Any]]:
    for group in groups:
        for summary in group.overlap:
            row: dict[str, Any] = {"kind": group.kind, "start": group.start} | asdict(summary)
            means, sds = row.pop("means"), row.pop("sds")
            yield row | {f"{key}_mean": means[key] for key in means} | {f"{key}_sd": sds[key] for key in sds}


def _volume_rows(groups: Sequence[StudyGroup]) -> Iterator[dict[str, Any]]:
    for group in groups:
        for summary in group.volumes:
            row: dict[str, Any] = {
                "kind": group.kind,
                "start": group.start,
                "structure": summary.structure,
                "measure": summary.measure,
                "subjects": len(summary.values),
                "mean_ml": summary.mean_ml,
            }
            estimates: list[IntervalEstimate | None] = [summary.icc]
            if limits := summary.limits:
                row["sd_of_differences_ml"] = limits.sd
                estimates += [limits.bias, limits.lower, limits.upper]
            for name, found in zip(_ESTIMATES, estimates, strict=False):
                if found:
                    row |= {name: found.value, f"{name}_low": found.low, f"{name}_high": found.high}
            yield row


def _overlap_cases(compared: Sequence[_Compared]) -> Iterator[dict[str, Any]]:
    for about, _, found in compared:
        for phase, structure, difference, unchanged in found.phases:
            measured = {key: value for key, value in asdict(difference).items() if key != "point"}
            yield about | {"phase": phase, "structure": structure, "both_unchanged": unchanged} | measured


def _volume_cases(compared: Sequence[_Compared]) -> Iterator[dict[str, Any]]:
    for about, _, found in compared:
        for (structure, measure), (first, second) in found.volumes.items():
            yield about | {"structure": structure, "measure": measure, "first_ml": first, "second_ml": second}


def _listed(compared: _Compared) -> dict[str, Any]:
    rows = compared.found.phases
    worst = min(rows, key=lambda row: row.difference.dice)
    return compared.about | {
        "state": compared.state,
        "phases": len({row.phase for row in rows}),
        "worst": worst,
    }


def _rounded(row: dict[str, Any]) -> dict[str, Any]:
    return {key: round(value, 4) if isinstance(value, float) else value for key, value in row.items()}
