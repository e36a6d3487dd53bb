"""Labelled radiographs: reading a table of them, and their films."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from pleura.batch.tasks import TaskRunner
from pleura.cxr.labels import ANSWERS, Answer, Read, parse_answer, parse_read
from pleura.cxr.picture_check import UPRIGHT, PictureCheck
from pleura.cxr.preprocessing import to_film
from pleura.cxr.radiograph import read_radiograph
from pleura.errors import PleuraError
from pleura.table_reading import TableRow, read_table

BOXES, FINDINGS_COLUMN = "boxes_xywh_256", "nih_findings"


@dataclass(frozen=True)
class FilmExample:
    """An answer of None is a film that nobody has decided: it is neither trained on nor scored."""

    path: Path
    # Empty if unknown.
    patient: str
    answer: Answer | None
    read: Read | None = None
    # Left, top, width and height on the 256-pixel film.
    boxes: tuple[tuple[float, ...], ...] = ()
    view: str = ""
    report: str = ""
    # ChestX-ray14's, in lower case. They were mined from reports, and name no side.
    findings: tuple[str, ...] = ()

    @property
    def person(self) -> str:
        """What splits go by: the patient in any letter case or, if there is none, the film itself."""
        return self.patient.casefold() or f"\0{self.path}"


@dataclass(frozen=True, eq=False)
class FilmCase:
    """An example with its upright film in memory, and the digest of the film as it is stored."""

    example: FilmExample
    film: np.ndarray
    digest: str

    @classmethod
    def read(cls, example: FilmExample, check: PictureCheck | None = None) -> Self:
        radiograph = read_radiograph(example.path)
        film, pose = check.put_right(radiograph) if check else (to_film(radiograph), UPRIGHT)
        # Boxes were drawn on the picture as it is stored.
        example = replace(example, boxes=()) if pose.quarter_turns else example
        return cls(example, film, digest_of(film if pose == UPRIGHT else to_film(radiograph)))


@dataclass(frozen=True)
class Assumptions:
    """What the user vouches for, and Pleura would otherwise check."""

    # A film with no patient is the only one of its patient.
    own_patients: bool = False
    # Every picture is an upright frontal chest film.
    upright: bool = False


def digest_of(film: np.ndarray) -> str:
    """Lets models and reads name a film, and tell nothing of its patient."""
    return hashlib.sha256(film.tobytes()).hexdigest()[:12]


def classes_of(cases: Sequence[FilmCase]) -> np.ndarray:
    return np.array([ANSWERS.index(case.example.answer) for case in cases], int)


def read_cases(
    examples: Sequence[FilmExample],
    runner: TaskRunner,
    assumed: Assumptions,
    check: PictureCheck | None = None,
) -> list[FilmCase]:
    """The films that can be read and pass the `check`, by default the shipped one."""
    if not assumed.own_patients and (unknown := [example for example in examples if not example.patient]):
        raise PleuraError(
            f"The patient is missing for {len(unknown)} of {len(examples)} films, such as "
            f"{unknown[0].path.name}. Fill in the column 'patient', or give --each-film-own-patient if no "
            "patient has two films."
        )
    check = None if assumed.upright else check or PictureCheck.load()
    return runner.map(
        lambda example: FilmCase.read(example, check), examples, name=lambda one: str(one.path), unit="film"
    )


def read_examples(*tables: Path, labelled: bool = True) -> list[FilmExample]:
    """From the columns file and label, and if present patient, laterality, view, report, boxes and findings.

    Unless `labelled`, only the files and patients are read.
    """
    examples: dict[str, FilmExample] = {}
    for table in tables:
        if not (rows := read_table(table, ("file", "label") if labelled else ("file",))):
            raise PleuraError(f"{table} lists no images.")
        for row in rows:
            try:
                example = _example(row, table, labelled)
            except PleuraError as error:
                raise row.error(str(error)) from None
            first = examples.setdefault(os.path.realpath(example.path), example)
            if replace(first, path=example.path) != example:
                raise row.error(f"{row['file']} is listed again with other values.")
    return list(examples.values())


def image_path(row: TableRow, table: Path) -> Path:
    """The row's file, which is relative to the table."""
    return table.parent / row["file"].replace("\\", "/")


def report_text(row: TableRow) -> str:
    if row["report"]:
        return row["report"]
    return "\n\n".join(f"{part.upper()}: {row[part]}" for part in ("findings", "impression") if row[part])


def refuse_to_overwrite(output: Path, inputs: Iterable[Path]) -> None:
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise PleuraError(f"{output} is also an input. Name another file for the result.")


def _example(row: TableRow, table: Path, labelled: bool) -> FilmExample:
    if not row["file"]:
        raise PleuraError("the file is missing.")
    example = FilmExample(image_path(row, table), row["patient"], None)
    if not labelled:
        return example
    answer = parse_answer(row["label"]) if row["label"] else None
    read = parse_read(row["laterality"]) if row["laterality"] and answer else None
    if read and read.answer is not answer:
        raise PleuraError(f"the label '{answer}' contradicts the laterality '{read}'.")
    return replace(
        example,
        answer=answer,
        read=Read.BILATERAL if answer is Answer.PRESENT else read,
        boxes=_boxes(row[BOXES] or "[]"),
        view=row["view"].upper(),
        report=report_text(row),
        findings=tuple(filter(None, map(str.strip, row[FINDINGS_COLUMN].lower().split("|")))),
    )


def _boxes(text: str) -> tuple[tuple[float, ...], ...]:
    try:
        return tuple((float(x), float(y), float(w), float(h)) for x, y, w, h in json.loads(text))
    except (ValueError, TypeError):
        raise PleuraError(f"{BOXES} must look like [[left, top, width, height], ...].") from None
