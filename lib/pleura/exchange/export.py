"""Writing labels in the formats that other programs read."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from pleura.analysis.measures import LabelledPhase
from pleura.batch.tasks import TaskRunner
from pleura.errors import PleuraError
from pleura.exchange.cycles import Cycles
from pleura.exchange.dicom_seg import make_segmentation
from pleura.exchange.dicomweb import Archive
from pleura.exchange.nnunet import Dataset
from pleura.exchange.sources import Sources
from pleura.files import replacing
from pleura.imaging.formats import write_phases, write_volume
from pleura.imaging.label import Label
from pleura.imaging.label_files import write_label
from pleura.imaging.organs import ORGANS, Organ, organ_named
from pleura.imaging.segments import UNREADABLE
from pleura.studies.provenance import STATES_NOTE, state_notes
from pleura.studies.results import ResultFolder
from pleura.studies.states import State
from pleura.studies.subjects import Phase, Subject, source_of

# The labels to export, by the index of their phase.
Labels = Mapping[int, LabelledPhase]

_SUFFIXES = {"nifti": ".nii.gz", "seg-nrrd": ".seg.nrrd", "masks": ""}


@dataclass(frozen=True)
class ExportSettings:
    """`source`, `store` and `key` are for DICOM SEG: where the images came from, and a server to store to."""

    format: str = "nifti"
    organs: frozenset[Organ] = frozenset(ORGANS)
    unchecked: bool = False
    images: bool = False
    source: str | None = None
    store: str | None = None
    key: Path | None = None

    def __post_init__(self) -> None:
        if self.format != "dicom-seg" and (self.source or self.store):
            raise PleuraError("--source and --store go with --format dicom-seg.")


def organs_named(names: Iterable[str] | None) -> frozenset[Organ]:
    """All organs, if none is named."""
    organs = {name: organ_named(name) for name in names or []}
    if unknown := [name for name, organ in organs.items() if organ is None]:
        raise PleuraError(f"The organ {unknown[0]!r} is unknown. Use {', '.join(o.key for o in ORGANS)}.")
    return frozenset(filter(None, organs.values())) or frozenset(ORGANS)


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
        self._dataset = (
            Dataset(self._studies, folder, settings.organs) if settings.format == "nnunet" else None
        )
        self._sources = Sources(self._studies, settings.source, settings.key)
        self._archive = Archive(settings.store) if settings.store else None
        self._results, self._count = ResultFolder(folder), 0

    def add(self, subject: Subject) -> int:
        """Returns how many of its phases had something to export."""
        settings, labels = self._settings, {}
        for index, (label, submitted) in enumerate(self._cycles.of(subject)):
            label = label.only(settings.organs if settings.unchecked else settings.organs & submitted)
            if label.traced or label.absent:
                labels[index] = LabelledPhase(label, submitted)
        if labels:
            self._write(subject, labels)
        for phase in subject.phases if labels and settings.images else ():
            with self._writing([phase], path := self._folder / "images" / f"{phase.id}.nii.gz"):
                write_volume(self._studies.image(phase), path)
        self._count += len(labels)
        return len(labels)

    def finish(self) -> None:
        if not self._count:
            raise PleuraError(
                "No organ to export has been checked. Submit some, or pass --include-predicted."
            )
        if self._dataset:
            self._dataset.finish()

    def _writing(self, phases: Sequence[Phase], path: Path) -> AbstractContextManager[None]:
        """Refuses to replace what was exported from another image."""
        return self._results.writing(source_of(*phases, checksum=self._studies.checksum), path)

    def _notes(self, subject: Subject, index: int, labelled: LabelledPhase) -> dict[str, str]:
        """Each organ's state, so that a model's output is still known for one if it is imported again."""
        version = self._studies.current(subject.phases[index])
        checked = {organ: version.states[organ] for organ in labelled.submitted} if version else {}
        return state_notes(labelled.label, dict.fromkeys(labelled.label.traced, State.PREDICTED) | checked)

    def _write(self, subject: Subject, labels: Labels) -> None:
        match self._settings.format:
            case "nifti" | "seg-nrrd" | "masks" as kind:
                write = _write_organ_masks if kind == "masks" else write_label
                for index, labelled in labels.items():
                    phase = subject.phases[index]
                    with self._writing([phase], path := self._folder / f"{phase.id}{_SUFFIXES[kind]}"):
                        write(labelled.label, path, notes=self._notes(subject, index, labelled))
            case "seq-nrrd":
                self._write_sequences(subject, labels)
            case "dicom-seg":
                self._write_dicom_segmentations(subject, labels)
            case "nnunet" if self._dataset:
                self._dataset.add(subject, {subject.phases[i]: label for i, (label, _) in labels.items()})
            case unknown:
                raise PleuraError(f"The format {unknown!r} is unknown.")

    def _write_sequences(self, subject: Subject, labels: Labels) -> None:
        """The images, and the flat labels, as two Slicer sequences. An unlabelled phase is blank."""
        grid, count = subject.phases[0].grid, len(subject.phases)
        if not all(phase.grid.has_voxels_of(grid) for phase in subject.phases):
            raise PleuraError("Its phases lie on different grids, which one sequence file cannot hold.")
        images = [self._studies.image(phase).on(grid) for phase in subject.phases]
        blank = Label.from_masks({}, grid)
        flats = [(labels[index].label if index in labels else blank).flat.on(grid) for index in range(count)]
        index = {"axis 0 index type": "numeric", "axis 0 index values": " ".join(map(str, range(count)))}
        states = " ".join(self._notes(subject, *item)[STATES_NOTE] for item in labels.items())
        for suffix, node, volumes in (("", "Scalar", images), ("_labels", "LabelMap", flats)):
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


def _write_organ_masks(label: Label, folder: Path, *, notes: Mapping[str, str]) -> None:
    """An absent organ has an empty mask and an untraced one no file, not even from an earlier export."""
    masks = {organ.key: None if organ in label.untraced else label.mask(organ) for organ in ORGANS}
    for name, mask in (masks | {UNREADABLE: label.unreadable}).items():
        if mask is None:
            (folder / f"{name}.nii.gz").unlink(missing_ok=True)
        else:
            write_volume(label.flat.with_array(mask), folder / f"{name}.nii.gz", notes=notes)
