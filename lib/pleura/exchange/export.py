"""Writing labels in the formats that other programs read."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pleura.analysis.measures import LabelledPhase
from pleura.batch.own_masks import write_own_masks
from pleura.batch.tasks import TaskRunner
from pleura.errors import PleuraError
from pleura.exchange.cycles import Cycles
from pleura.exchange.dicom_seg import make_segmentation
from pleura.exchange.dicomweb import Archive
from pleura.exchange.manifest import ManifestRow, add_to_manifest, manifest_rows
from pleura.exchange.nnunet import datasets
from pleura.exchange.sources import Sources
from pleura.files import replacing
from pleura.imaging.formats import write_phases, write_volume
from pleura.imaging.label import Label
from pleura.imaging.label_files import write_label
from pleura.imaging.label_notes import label_notes
from pleura.imaging.segments import OUT_OF_VIEW, UNREADABLE
from pleura.imaging.structures import ONLY_ORGANS, Structure, StructureTable
from pleura.studies.provenance import STATES_NOTE, state_notes
from pleura.studies.results import ResultFolder, ResultSource
from pleura.studies.states import State
from pleura.studies.subjects import Phase, Subject, source_of
from pleura.training.model_names import model_name

# The labels to export, by the index of their phase.
Labels = Mapping[int, LabelledPhase]

_SUFFIXES = {"nifti": ".nii.gz", "seg-nrrd": ".seg.nrrd", "masks": ""}


@dataclass(frozen=True)
class ExportSettings:
    """No `organs` stands for all structures.

    `source`, `store` and `key` are for DICOM SEG: where the images came from, and a server to store to.
    """

    format: str = "nifti"
    organs: frozenset[Structure] = frozenset()
    unchecked: bool = False
    images: bool = False
    source: str | None = None
    store: str | None = None
    key: Path | None = None

    def __post_init__(self) -> None:
        if self.format != "dicom-seg" and (self.source or self.store):
            raise PleuraError("--source and --store go with --format dicom-seg.")


def organs_named(
    names: Iterable[str] | None, structures: StructureTable = ONLY_ORGANS
) -> frozenset[Structure]:
    organs = {name: structures.named(name) for name in names or []}
    if unknown := [name for name, organ in organs.items() if organ is None]:
        raise PleuraError(f"The organ {unknown[0]!r} is unknown. Use {', '.join(structures.names)}.")
    return frozenset(filter(None, organs.values()))


def export_labels(cycles: Cycles, folder: Path, settings: ExportSettings, runner: TaskRunner) -> int:
    """Write the labels of these cycles into a folder. Returns how many phases had something to export."""
    cycles.studies.check_outside(folder)
    export = Export(cycles, folder, settings)
    counts = runner.map(export.add, cycles.subjects, name=lambda subject: subject.id)
    if counts:
        export.finish()
    return sum(counts)


class Export:
    """Takes subjects one at a time, so that a bad one spoils no other."""

    def __init__(self, cycles: Cycles, folder: Path, settings: ExportSettings) -> None:
        self._cycles, self._studies, self._folder, self._settings = cycles, cycles.studies, folder, settings
        wanted = settings.organs or frozenset(self._studies.structures)
        self._datasets = datasets(self._studies, folder, wanted) if settings.format == "nnunet" else []
        self._wanted = (
            frozenset(one for dataset in self._datasets for one in dataset.structures) or settings.organs
        )
        self._sources = Sources(self._studies, settings.source, settings.key)
        self._archive = Archive(settings.store) if settings.store else None
        self._results = ResultFolder(folder)
        self._manifest: list[ManifestRow] = []

    def add(self, subject: Subject) -> int:
        """Returns how many of its phases had something to export."""
        settings, labels = self._settings, {}
        for index, (label, submitted) in enumerate(self._cycles.of(subject)):
            wanted = self._wanted or label.known
            label = label.only(wanted if settings.unchecked else wanted & submitted)
            if label.known:
                labels[index] = LabelledPhase(label, submitted)
        if labels:
            self._write(subject, labels)
        model = model_name(self._cycles.model) if self._cycles.model else None
        for index, labelled in labels.items():
            self._manifest += manifest_rows(self._studies, subject, subject.phases[index], labelled, model)
        for phase in subject.phases if labels and settings.images else ():
            with self._writing([phase], path := self._folder / "images" / f"{phase.id}.nii.gz"):
                write_volume(self._studies.image(phase), path)
        return len(labels)

    def finish(self) -> None:
        if not self._manifest:
            raise PleuraError(
                "No organ to export has been checked. Submit some, or pass --include-predicted."
            )
        for dataset in self._datasets:
            dataset.finish()
        add_to_manifest(self._results, self._manifest)

    def _writing(self, phases: Sequence[Phase], path: Path) -> AbstractContextManager[None]:
        """Refuses to replace what was exported from another image."""
        return self._results.writing(self._source(phases), path)

    def _source(self, phases: Sequence[Phase]) -> ResultSource:
        return source_of(*phases, checksum=self._studies.checksum)

    def _notes(self, subject: Subject, index: int, labelled: LabelledPhase) -> dict[str, str]:
        """Each organ's state, so that a model's output is still known for one if it is imported again."""
        version = self._studies.current(subject.phases[index])
        checked = {organ: version.states[organ] for organ in labelled.submitted} if version else {}
        return state_notes(labelled.label, dict.fromkeys(labelled.label.traced, State.PREDICTED) | checked)

    def _write(self, subject: Subject, labels: Labels) -> None:
        match self._settings.format:
            case "nifti" | "seg-nrrd" | "masks" as kind:
                for index, labelled in labels.items():
                    self._write_phase(
                        kind, subject.phases[index], labelled.label, self._notes(subject, index, labelled)
                    )
            case "seq-nrrd":
                self._write_sequences(subject, labels)
            case "dicom-seg":
                self._write_dicom_segmentations(subject, labels)
            case "nnunet":
                for dataset in self._datasets:
                    dataset.add(subject, {subject.phases[i]: label for i, (label, _) in labels.items()})
            case unknown:
                raise PleuraError(f"The format {unknown!r} is unknown.")

    def _write_phase(self, kind: str, phase: Phase, label: Label, notes: Mapping[str, str]) -> None:
        with self._writing([phase], path := self._folder / f"{phase.id}{_SUFFIXES[kind]}"):
            if kind == "masks":
                _write_organ_masks(label, self._studies.structures, path, notes)
            else:
                write_label(label, path, notes=notes)
        if kind == "nifti":
            write_own_masks(self._results, self._source([phase]), phase.id, label, notes)

    def _write_sequences(self, subject: Subject, labels: Labels) -> None:
        """The images, the flat labels and each own structure as sequences. An unlabelled phase is blank."""
        grid, count = subject.phases[0].grid, len(subject.phases)
        if not all(phase.grid.has_voxels_of(grid) for phase in subject.phases):
            raise PleuraError("Its phases lie on different grids, which one sequence file cannot hold.")
        images = [self._studies.image(phase).on(grid) for phase in subject.phases]
        blank = Label.from_masks({}, grid)
        cycle = [labels[index].label.on(grid) if index in labels else blank for index in range(count)]
        sequences = {"": images, "_labels": [label.flat for label in cycle]}
        for own in sorted({own for label in cycle for own in label.traced_own}):
            sequences[f"_labels_{own.key}"] = [label.flat.with_array(label.mask(own)) for label in cycle]
        index = {"axis 0 index type": "numeric", "axis 0 index values": " ".join(map(str, range(count)))}
        states = " ".join(self._notes(subject, *item)[STATES_NOTE] for item in labels.items())
        for suffix, volumes in sequences.items():
            node = "LabelMap" if suffix else "Scalar"
            notes = (
                index
                | {"DataNodeClassName": f"vtkMRML{node}VolumeNode"}
                | ({STATES_NOTE: states} if suffix else {})
            )
            with self._writing(subject.phases, path := self._folder / f"{subject.id}{suffix}.seq.nrrd"):
                write_phases(volumes, path, notes=notes)

    def _write_dicom_segmentations(self, subject: Subject, labels: Labels) -> None:
        with self._sources.of(subject) as stacks:
            for index, labelled in labels.items():
                states = self._notes(subject, index, labelled)[STATES_NOTE]
                # The libraries' warnings of an odd name or ID would quote it.
                with warnings.catch_warnings(action="ignore"):
                    segmentation = make_segmentation(*labelled, stacks[index], index, states)
                path = self._folder / f"{subject.phases[index].id}.dcm"
                with self._writing([subject.phases[index]], path), replacing(path) as partial:
                    segmentation.save_as(partial)
                if self._archive:
                    self._archive.store(segmentation)


def _write_organ_masks(
    label: Label, structures: StructureTable, folder: Path, notes: Mapping[str, str]
) -> None:
    """An absent organ has an empty mask and an untraced one no file, not even from an earlier export.

    One that is out of view has an empty file under another name, so that nobody measures it as 0 mL.
    The header of an absent one says so, since other programs write empty masks for what they did not find.
    """
    absent = {one.key: label_notes(label.only({one})) for one in label.absent}
    masks: dict[str, np.ndarray | None] = {}
    for one in structures.including(label.known):
        masks[one.key] = label.mask(one) if one in label.known - label.out_of_view else None
        masks[f"{one.key}_{OUT_OF_VIEW}"] = label.mask(one) if one in label.out_of_view else None
    for name, mask in (masks | {UNREADABLE: label.unreadable}).items():
        if mask is None:
            (folder / f"{name}.nii.gz").unlink(missing_ok=True)
        else:
            write_volume(
                label.flat.with_array(mask),
                folder / f"{name}.nii.gz",
                notes={**notes, **absent.get(name, {})},
            )
