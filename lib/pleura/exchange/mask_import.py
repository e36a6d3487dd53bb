"""Which masks belong to which phase: from a table, or from the options of one command."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pleura.batch.tasks import TaskRunner
from pleura.errors import PleuraError
from pleura.exchange.importer import Importer
from pleura.exchange.mask_parts import IGNORE, OTHERS, WHOLE_MASK, Targets
from pleura.exchange.masks import MaskFile, noted_model_output, read_masks
from pleura.imaging.label import Label
from pleura.imaging.segments import UNREADABLE, known_name
from pleura.imaging.structures import HOW_TO_ADD, ONLY_ORGANS, OwnStructure, StructureTable
from pleura.studies.structures_file import read_structures
from pleura.studies.subjects import Subject
from pleura.table_reading import TABLE_SUFFIXES, read_table

_Pairs = dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class PhaseMasks:
    """The masks of one phase, which is given by its number from 0 or by the end of its id, such as `EE`."""

    subject: str
    phase: str
    files: Sequence[MaskFile]

    def __str__(self) -> str:
        return f"{self.subject} phase {self.phase}" if self.phase else self.subject


def masks_to_import(
    studies: Path, file: Path, subject: str, phase: str, pairs: Sequence[str]
) -> list[PhaseMasks]:
    """One mask of a `subject`, with texts such as `2=left_lung`; or, without a subject, a table of masks."""
    if not studies.is_dir():
        raise PleuraError(f"The studies folder {studies} does not exist. Import the images first.")
    structures = read_structures(studies)
    if subject:
        return [PhaseMasks(subject, phase, [MaskFile(file, parse_pairs(pairs, structures))])]
    if phase or pairs or file.suffix.lower() not in TABLE_SUFFIXES:
        raise PleuraError("Give a mask with --subject, or a .csv or .xlsx table of masks alone.")
    return read_mapping(file, structures)


def read_mapping(table: Path, structures: StructureTable = ONLY_ORGANS) -> list[PhaseMasks]:
    """From the columns file, subject, phase, organ and value. Files are found from the table's folder."""
    pairs: dict[tuple[str, str], dict[Path, _Pairs]] = defaultdict(lambda: defaultdict(dict))
    for row in read_table(table, ("file", "subject")):
        if not row["file"] or not row["subject"]:
            raise row.error("every row needs a file and a subject.")
        file = table.parent / row["file"].replace("\\", "/")
        organs = pairs[row["subject"], _whole_number(row["phase"])][file]
        try:
            if row["organ"] or row["value"]:
                _add_pair(organs, row["value"], row["organ"], structures)
        except PleuraError as error:
            raise row.error(str(error)) from None
    if not pairs:
        raise PleuraError(f"{table} lists no masks.")
    return [PhaseMasks(*place, [MaskFile(*file) for file in files.items()]) for place, files in pairs.items()]


def parse_pairs(pairs: Iterable[str], structures: StructureTable = ONLY_ORGANS) -> Targets:
    """From texts such as `2=left_lung`, or `left_lung` for a one-organ mask."""
    organs: _Pairs = {}
    for pair in pairs:
        value, _, organ = pair.rpartition("=")
        _add_pair(organs, value.strip(), organ.strip(), structures)
    return organs


def import_masks(phases: Sequence[PhaseMasks], importer: Importer, runner: TaskRunner) -> list[str]:
    """A line for each phase that says what was imported."""

    def add(masks: PhaseMasks) -> str:
        subject = importer.studies.subject(masks.subject)
        index = _phase_index(subject, masks.phase)
        phase = subject.phases[index]
        label, ignored = read_masks(masks.files, phase.grid, index, len(subject.phases), importer.structures)
        predicted = importer.add_label(phase, label, noted_model_output(masks.files, label))
        remarks = {
            "ignored": ignored,
            "a model's output, not a tracing": [organ.key for organ in sorted(predicted)],
        }
        return f"{phase.id}: {describe(label)}" + "".join(
            f"; {remark}: {', '.join(names)}" for remark, names in remarks.items() if names
        )

    return runner.map(add, phases, unit="phase")


def describe(label: Label) -> str:
    volumes = {organ: np.count_nonzero(mask) * label.grid.voxel_ml for organ, mask in label.masks().items()}
    traced = [f"{organ.key} {volume_ml:.0f} mL" for organ, volume_ml in volumes.items()]
    marked = [
        f"{one.key} {'absent' if one in label.absent else 'out of view'}" for one in sorted(label.marked)
    ]
    return ", ".join(traced + marked)


def _add_pair(organs: _Pairs, value: str, name: str, structures: StructureTable) -> None:
    target = IGNORE if name.lower() == IGNORE else known_name(name, structures)
    if target is None:
        known = ", ".join([*structures.names, UNREADABLE])
        fault = f"The organ {name!r} is unknown" if name else f"No organ is given for {value!r}"
        raise PleuraError(f"{fault}. Use {known} or {IGNORE}. {HOW_TO_ADD}")
    if value == OTHERS and target != IGNORE:
        raise PleuraError(
            f"'{OTHERS}' stands for all unknown segments, which can only be mapped to '{IGNORE}'."
        )
    key = _whole_number(value)
    organs[key] = tuple(dict.fromkeys([*organs.get(key, ()), target]))
    if not _may_overlap(organs[key], structures) or (WHOLE_MASK in organs and len(organs) > 1):
        raise PleuraError("The same voxels are mapped twice. Give each organ of a file its own value.")


def _may_overlap(targets: Sequence[str], structures: StructureTable) -> bool:
    """Voxels can belong to one organ, and to any own structures."""
    found = list(map(structures.named, targets))
    return len(found) == 1 or (None not in found and sum(not isinstance(s, OwnStructure) for s in found) < 2)


def _whole_number(text: str) -> str:
    """A spreadsheet may write 2 as 2.0 or 2,00."""
    number = re.fullmatch(r"(\d+)(?:[.,]0{1,2})?", text)
    return str(int(number[1])) if number else text


def _phase_index(subject: Subject, phase: str) -> int:
    names = [p.id.removeprefix(subject.id).lstrip("_") for p in subject.phases]
    by_name = [index for index, name in enumerate(names) if name.casefold() == phase.casefold()]
    by_number = [int(phase)] if phase.isdecimal() and int(phase) < len(names) else []
    found = {*by_name, *by_number} or ({0} if not phase and len(names) == 1 else set())
    if len(found) != 1:
        listed = ", ".join(f"{index} ({name})" for index, name in enumerate(names))
        problem = "could mean two of its phases" if found else "is not one of its phases"
        raise PleuraError(f"The phase {phase!r} {problem}: {listed}.")
    return found.pop()
