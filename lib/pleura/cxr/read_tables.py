"""Reads that were collected in a spreadsheet, and the tables that adjudication writes."""

import os
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path

from pleura.batch.tasks import TaskRunner
from pleura.cxr.adjudication import Agreement, Ruling, RulingStatus, adjudicate, agreements
from pleura.cxr.collection import patient_tables
from pleura.cxr.examples import FilmExample, image_path, refuse_to_overwrite
from pleura.cxr.labels import Read, parse_read
from pleura.cxr.reads import ReadImage, reads_in_folder
from pleura.errors import PleuraError
from pleura.studies.folder import StudiesFolder
from pleura.table_reading import read_table
from pleura.tables import write_table


def adjudicate_reads(source: Path, output: Path, runner: TaskRunner) -> tuple[list[Ruling], list[Agreement]]:
    """Write the labels of a studies folder's or a table's reads, and beside them the readers' agreement."""
    statistics = output.with_name(f"{output.stem}_agreement.csv")
    for path in (output, statistics):
        refuse_to_overwrite(path, patient_tables(source) if source.is_dir() else [source])
    images, problems = (
        reads_in_folder(StudiesFolder(source)) if source.is_dir() else (reads_in_table(source), [])
    )
    runner.failures += problems
    if not images:
        raise PleuraError(f"{source} holds no reads.")
    if unknown := sum(not example.patient for example, _ in images):
        runner.note(f"{unknown} films have no patient, which training and evaluation will ask for.")
    return write_rulings(images, output), write_agreement(images, statistics)


def reads_in_table(table: Path) -> list[ReadImage]:
    """From a row a read (file, reader, read) or a row an image (file, read_<name>...), with `patient`."""
    images: dict[Path, tuple[FilmExample, dict[str, Read]]] = {}
    for row in read_table(table, ("file",)):
        if not row["file"]:
            raise row.error("the file is missing.")
        cells = {name[5:]: text for name, text in row.cells.items() if name.startswith("read_")}
        if "read" in row.cells and row["reader"]:
            cells = {row["reader"].casefold(): row["read"]}
        elif not cells:
            raise row.error("it needs a 'reader' and a 'read', or a column 'read_<name>' for each reader.")
        path = image_path(row, table)
        reads = images.setdefault(path, (FilmExample(path, "", None), {}))[1]
        if patient := row["patient"]:
            if images[path][0].patient.casefold() not in {"", patient.casefold()}:
                raise row.error(f"{row['file']} is listed with two patients.")
            images[path] = FilmExample(path, patient, None), reads
        for reader, text in cells.items():
            try:
                if text and reads.setdefault(reader, parse_read(text)) is not parse_read(text):
                    raise PleuraError(f"{reader} has two different reads of {row['file']}.")
            except PleuraError as error:
                raise row.error(str(error)) from None
    return list(images.values())


def _as_seen_from(folder: Path, file: Path) -> str:
    folder, file = folder.resolve(), file.parent.resolve() / file.name
    # Windows has no relative path from one drive to another.
    return (Path(os.path.relpath(file, folder)) if file.drive == folder.drive else file).as_posix()


def write_rulings(images: Sequence[ReadImage], path: Path) -> list[Ruling]:
    """Only a decided film gets a `label`, so that nothing trains on a single read by accident."""
    rulings = [adjudicate(reads.values()) for _, reads in images]
    rows = []
    for (example, reads), ruling in zip(images, rulings, strict=True):
        is_decided = ruling.status is RulingStatus.DECIDED
        rows.append(
            {
                "file": _as_seen_from(path.parent, example.path),
                "patient": example.patient,
                "label" if is_decided else "provisional": ruling.answer,
                "laterality": ruling.read if is_decided else None,
                "status": ruling.status,
                **{f"read_{reader}": read for reader, read in reads.items()},
            }
        )
    readers = sorted({f"read_{reader}" for _, reads in images for reader in reads})
    write_table(path, ("file", "patient", "label", "laterality", "status", "provisional", *readers), rows)
    return rulings


def write_agreement(images: Sequence[ReadImage], path: Path) -> list[Agreement]:
    found = agreements([reads for _, reads in images])
    write_table(path, [field.name for field in fields(Agreement)], map(asdict, found))
    return found
