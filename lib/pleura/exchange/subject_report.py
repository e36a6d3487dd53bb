"""Measuring one subject into a report folder, and the record that spares doing it again."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel, ValidationError

from pleura.analysis import measures as measures_module
from pleura.analysis.measures import DOUBTFUL_BODY, Ends, Measures, measure
from pleura.analysis.report_page import write_page
from pleura.analysis.visits import Reading, readings_of
from pleura.errors import PleuraError
from pleura.exchange.cycles import LabelledCycle, read_cycle
from pleura.files import replacing
from pleura.imaging.label_files import write_label
from pleura.motion.timing import TIMING_FILE, CycleTiming, dicom_timing, stored_timing
from pleura.studies.discovery import DicomPhase
from pleura.studies.folder import signature_of
from pleura.studies.history import History
from pleura.studies.provenance import state_notes
from pleura.studies.results import ResultFolder
from pleura.studies.states import State
from pleura.studies.store import Studies
from pleura.studies.subjects import Subject, source_of
from pleura.training.versions import PinnedModel

MASKS_FOLDER = "masks"
_RECORDS_FOLDER = ".measured"

# A lung, a place on its dome, the excursion and the velocity each with its margin, the basis, the flags and
# the surface that was measured.
RegionalRow = tuple[str, str, float, float, float | None, float | None, str, str, str]


class SubjectRecord(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    """What was measured. `inputs` is a digest of its sources, and `outputs` has each file's signature."""

    subject: str
    person: str
    inputs: str
    outputs: dict[str, str]
    readings: list[Reading]
    regional: list[RegionalRow]


def read_records(folder: Path) -> dict[str, SubjectRecord]:
    """By subject. A damaged record is left out, so that its subject is measured again."""
    records = {}
    for path in sorted((folder / _RECORDS_FOLDER).glob("*.json")):
        with suppress(ValidationError, FileNotFoundError):
            record = SubjectRecord.model_validate_json(path.read_bytes())
            records[record.subject] = record
    return records


@dataclass(frozen=True)
class SubjectReport:
    """The work on one subject. It can be sent to another process. `breath_s` outranks the images' timing."""

    studies: Studies
    subject_id: str
    folder: Path
    model: PinnedModel | None
    end_phases: Ends | None
    breath_s: float | None

    def is_done(self, record: SubjectRecord) -> bool:
        """Whether nothing has changed since the record was made. It reads no image and no label."""
        return record.inputs == self._inputs() and len(list(self._unchanged(record))) == len(record.outputs)

    def is_own(self) -> bool:
        """False if the folder holds the page of another image with this id."""
        try:
            source = source_of(*self._subject.phases, checksum=self.studies.checksum)
            ResultFolder(self.folder).check(source, self._page)
        except PleuraError:
            return False
        return True

    def forget(self, record: SubjectRecord) -> None:
        """Remove an outdated record, and the masks that it measured unless someone has edited them."""
        self._record_file.unlink(missing_ok=True)
        for file in self._unchanged(record):
            if file != self._page:
                file.unlink()

    def write(self) -> SubjectRecord:
        """Write `<subject>.html`, the masks if a model made some, and the record."""
        try:
            return self._write()
        finally:
            # Joblib restarts a process that has grown by 300 MB, and it would then open the folder again.
            self.studies.free_images()

    def _write(self) -> SubjectRecord:
        studies, subject, inputs = self.studies, self._subject, self._inputs()
        cycle = read_cycle(studies, subject, self.model)
        doubt = {DOUBTFUL_BODY} if subject.doubt else set()
        derivations = {
            key: made._replace(flags=made.flags | doubt) for key, made in cycle.derivations.items()
        }
        # Turned once here, since every step below works on the canonical grid.
        images = [studies.image(phase).canonical() for phase in subject.phases]
        phases = [one._replace(label=one.label.on(one.label.grid.canonical())) for one in cycle.phases]
        measures = measure(
            phases,
            images=images,
            derivations=derivations,
            timing=self._timing(),
            end_phases=self.end_phases,
        )
        if not (measures.volumes_ml or measures.out_of_view):
            raise PleuraError("It has no labels. Submit some, or pass --predict.")
        with ResultFolder(self.folder).writing(
            source_of(*subject.phases, checksum=studies.checksum), self._page
        ):
            pairs = [(image, label) for image, (label, _) in zip(images, phases, strict=True)]
            write_page(self._page, subject.id, measures, pairs)
        files = [self._page, *self._write_masks(cycle)]
        record = SubjectRecord(
            subject=subject.id,
            person=studies.person(subject),
            inputs=inputs,
            outputs={file.relative_to(self.folder).as_posix(): signature_of(file) for file in files},
            readings=list(readings_of(measures)),
            regional=list(_regional_rows(measures)),
        )
        with replacing(self._record_file) as partial:
            partial.write_text(record.model_dump_json(), encoding="utf-8")
        return record

    @property
    def saves_masks(self) -> bool:
        """Not inside the studies folder, where they would be taken for images."""
        return self.model is not None and not self.folder.resolve().is_relative_to(self.studies.path)

    @property
    def _subject(self) -> Subject:
        return self.studies.subject(self.subject_id)

    @property
    def _page(self) -> Path:
        return self.folder / f"{self.subject_id}.html"

    @property
    def _record_file(self) -> Path:
        return self.folder / _RECORDS_FOLDER / f"{self.subject_id}.json"

    def _unchanged(self, record: SubjectRecord) -> Iterator[Path]:
        for name, signature in record.outputs.items():
            if (file := self.folder / name).is_file() and signature_of(file) == signature:
                yield file

    def _inputs(self) -> str:
        subject = self._subject
        files = [subject.phases[0].files[0].with_name(TIMING_FILE)]
        for phase in subject.phases:
            history = History(self.studies.path, phase.id)
            files += [history.records, *history.final_files()]
        marks = (
            _rules(),
            [(phase.id, phase.signature) for phase in subject.phases],
            [(str(file), signature_of(file)) for file in files if file.exists()],
            (subject.doubt, self.model, self.end_phases, self.breath_s),
            self.model and self.studies.structures,
        )
        return hashlib.sha256(repr(marks).encode()).hexdigest()[:32]

    def _timing(self) -> CycleTiming | None:
        phases = self._subject.phases
        if self.breath_s and len(phases) > 1:
            return CycleTiming.even(len(phases), self.breath_s)
        if stacks := [phase.stack for phase in phases if isinstance(phase, DicomPhase)]:
            return dicom_timing(stacks)
        return stored_timing([phase.files[0] for phase in phases], len(phases))

    def _write_masks(self, cycle: LabelledCycle) -> Iterator[Path]:
        for index, phase in enumerate(self._subject.phases if self.saves_masks else ()):
            label, path = cycle.phases[index].label, self.folder / MASKS_FOLDER / f"{phase.id}.nii.gz"
            states = {organ: State(cycle.derivations[index, organ].state) for organ in label.traced}
            with ResultFolder(self.folder).writing(source_of(phase, checksum=self.studies.checksum), path):
                write_label(label, path, notes=state_notes(label, states))
            yield path


def _regional_rows(measures: Measures) -> Iterator[RegionalRow]:
    for lung, places in measures.regional.items():
        for place, (excursion, velocity) in places.items():
            moved = Reading.of(place, lung.key, None, excursion)
            speed, margin = (
                (round(velocity.value, 3), round(velocity.margin, 3)) if velocity else (None, None)
            )
            notes = moved.basis, moved.flags, measures.dome_surfaces[lung]
            yield lung.key, place, moved.value, moved.margin, speed, margin, *notes


@cache
def _rules() -> tuple[str, str]:
    """Changes with the release and, in a checkout, with the code that measures."""
    package = Path(measures_module.__file__).parents[1]
    return version("pleura"), signature_of(
        *sorted([*package.glob("analysis/*.*"), *package.glob("motion/*.py")])
    )
