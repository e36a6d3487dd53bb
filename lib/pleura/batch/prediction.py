"""Segmenting and propagating many phases into an output folder, as `segment` and `propagate` do.

A task is one phase. A process keeps its model and its latest cycle between tasks.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Self

from pleura.batch.own_masks import write_own_masks
from pleura.batch.summary import COLUMNS, SummaryRow, add_to_summary, summary_rows
from pleura.batch.tasks import Task, TaskRunner
from pleura.errors import PleuraError
from pleura.imaging.formats import read_header
from pleura.imaging.label import Label
from pleura.imaging.label_files import read_label, write_label
from pleura.imaging.overlay import draw_overlay
from pleura.imaging.structures import HEMIDIAPHRAGMS, ONLY_ORGANS, Structure, StructureTable
from pleura.imaging.volume import Grid, Volume
from pleura.motion.cycle import Cycle
from pleura.motion.displacement import write_field
from pleura.motion.propagation import Propagation, check_method
from pleura.notices import failures_among
from pleura.segmentation.segmenter import Segmenter
from pleura.studies.cycle_check import check_cycle
from pleura.studies.discovery import find_subjects
from pleura.studies.folder import signature_of, studies_folder_of
from pleura.studies.provenance import log_beside_image, model_output_in, proposal_notes
from pleura.studies.results import ResultFolder, ResultSource, another_images_result
from pleura.studies.seeds import Seed, find_seeds, read_seeds
from pleura.studies.store import Studies
from pleura.studies.structures_file import read_structures
from pleura.studies.subjects import Phase, checksum_of, source_of
from pleura.training.model_names import model_name
from pleura.training.versions import PinnedModel

JOURNAL = ".done.jsonl"


@dataclass(frozen=True)
class BatchPrediction:
    """Writes `output/<id>.nii.gz` for each phase, and adds its organs to `output/summary.csv`.

    What cannot be done is listed in the runner's `failures`. `on_result` gets each label's path and rows.
    The own structures are the `structures`, the model's, and those of the studies folder that an image is in.
    """

    output: Path
    model: PinnedModel
    runner: TaskRunner
    scheduler: str | None = None
    on_result: Callable[[Path, Sequence[SummaryRow]], None] = lambda path, rows: None
    structures: StructureTable = ONLY_ORGANS

    @classmethod
    def with_model(
        cls,
        output: Path,
        model: Path | None,
        runner: TaskRunner,
        scheduler: str | None,
        on_result: Callable[[Path, Sequence[SummaryRow]], None],
    ) -> Self:
        """With what `--model` stands for. A studies folder also brings its structures."""
        structures = read_structures(model) if model else ONLY_ORGANS
        return cls(output, PinnedModel.of(model), runner, scheduler, on_result, structures)

    def segment(self, images: Sequence[Path], *, overlays: bool = False) -> None:
        """Segment each phase of these files and folders."""
        subjects, problems = find_subjects(images)
        self.runner.failures += problems
        phases = [phase for subject in subjects for phase in subject.phases]
        if not phases and not failures_among(problems):
            raise _no_images(images)
        check_output(self.output, phases)
        tasks = []
        for phase in phases:
            files = self._files(phase, extra=f"overlays/{phase.id}.png" if overlays else None)
            try:
                files.check()
            except PleuraError as error:
                self.runner.failures.append(f"{phase.id}: {error}")
            else:
                tasks.append(files.task(partial(_segment, files), "segment", self.model))
        self._run(tasks)

    def propagate(
        self, images: Sequence[Path], label: Path, seed: int, *, method: str = "carry", fields: bool = False
    ) -> None:
        """Label one cycle from the label of its phase `seed`. The label's own file is never rewritten."""
        check_method(method)
        phases, notes = find_cycle(images)
        self.runner.failures += notes
        if not 0 <= seed < len(phases):
            raise PleuraError(f"--from is {seed}, but the phases run from 0 to {len(phases) - 1}.")
        for folder in [self.output, *[self.output / "fields"] * fields]:
            check_output(folder, phases)
        seeds = {seed: _seed_in_file(label, phases[seed].grid, self._structures(phases[seed]))}
        files = []
        for index, phase in enumerate(phases):
            path = self._label_path(phase.id)
            is_seed_file = path.exists() and path.samefile(label)
            if is_seed_file and index != seed:
                raise PleuraError(
                    f"{label} would be replaced: it is named after phase {index}, but --from is {seed}."
                )
            extra = f"fields/{phase.id}.nii.gz" if fields else None
            files.append(self._files(phase, label=not is_seed_file, extra=extra))
        self._run(list(self._propagating(files, seeds, method)))

    def propagate_studies(self, folder: Path, *, method: str = "carry") -> None:
        """Label every subject of a studies folder that has a checked label, from all of those."""
        check_method(method)
        studies = Studies(folder)
        studies.check_outside(self.output)
        self.runner.failures += studies.problems
        tasks: list[Task] = []
        for subject in studies.subjects:
            check_output(self.output, subject.phases)
            try:
                if seeds := find_seeds(studies, subject):
                    tasks += self._propagating(
                        [self._files(phase) for phase in subject.phases], seeds, method
                    )
            except PleuraError as error:
                self.runner.failures.append(str(error))
        if not tasks and not failures_among(self.runner.failures):
            raise PleuraError(
                f"No subject in {folder} has a checked label. Submit one, or give --label and --from."
            )
        self._run(tasks)

    def _propagating(
        self, cycle: Sequence["_PhaseFiles"], seeds: Mapping[int, Seed], method: str
    ) -> Iterator[Task]:
        for files in cycle:
            files.check()
        marks = (*(files.marks for files in cycle), *seeds.items())
        seeded = _SeededCycle(
            marks, self.model, method, [files.phase for files in cycle], seeds, cycle[0].wanted
        )
        for index, files in enumerate(cycle):
            yield files.task(partial(_propagate, seeded, index, files), seeded)

    def _files(self, phase: Phase, *, label: bool = True, extra: str | None = None) -> "_PhaseFiles":
        results = ResultFolder(self.output)
        label_path = self._label_path(phase.id).absolute() if label else None
        extra_path = results.path / extra if extra else None
        return _PhaseFiles(phase, self.model, self._structures(phase), results, label_path, extra_path)

    def _structures(self, phase: Phase) -> StructureTable:
        folder = studies_folder_of(phase.files[0])
        return (read_structures(folder) if folder else ONLY_ORGANS).including(self.structures)

    def _label_path(self, phase_id: str) -> Path:
        return self.output / f"{phase_id}.nii.gz"

    def _run(self, tasks: Sequence[Task]) -> None:
        # A damaged model is one error, not one for each phase.
        self.model.load(Segmenter.load)
        done: dict[str, Sequence[SummaryRow]] = {}
        try:
            for task, rows in self.runner.run(tasks, self.scheduler, self.output / JOURNAL, unit="phase"):
                done[task.name] = rows
                self.on_result(self._label_path(task.name), rows)
        finally:
            if done:
                add_to_summary(self.output, [row for task in tasks for row in done.get(task.name, ())])


@dataclass(frozen=True)
class _PhaseFiles:
    """Where one phase's results go: its label, and an overlay or a field as `extra`."""

    phase: Phase
    model: PinnedModel
    structures: StructureTable
    results: ResultFolder
    label: Path | None
    extra: Path | None

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(path for path in (self.label, self.extra) if path)

    @property
    def marks(self) -> tuple[object, ...]:
        return self.phase.id, self.phase.files[0], self.phase.signature, *self.structures.own

    def wanted(self) -> StructureTable:
        """The structures to propose. Hemidiaphragms are drafted only where a folder has them."""
        learnt = self.model.load(Segmenter.load).proposable.difference(HEMIDIAPHRAGMS)
        return self.structures.including(sorted(learnt))

    def check(self) -> None:
        """Raise if another image's result is in the way."""
        self.results.check(source_of(self.phase), *self.paths)
        # With no record of a label's image, its grid may still tell.
        if (
            self.label
            and self.results.is_unknown(self.label)
            and _on_another_grid(self.label, self.phase.grid)
        ):
            raise another_images_result(self.label)

    def task(self, work: Callable[[], list[SummaryRow]], *inputs: object) -> Task:
        return Task(self.phase.id, work, (*inputs, *self.marks, COLUMNS), self.paths)

    def write(
        self, image: Volume, label: Label, extra: Callable[[Path], None], given: Collection[Structure] = ()
    ) -> None:
        """`given` are the label's organs that a person drew."""
        checksum = checksum_of(image)
        source = ResultSource.of(self.phase.files, lambda: checksum)
        with self.results.writing(source, *self.paths):
            if self.label:
                log_beside_image(self.phase.files[0], checksum, label, given, model_name(self.model))
                write_label(label, self.label, notes=(notes := proposal_notes(label, given)))
                write_own_masks(self.results, source, self.phase.id, label, notes)
            if self.extra:
                extra(self.extra)


@dataclass(frozen=True)
class _SeededCycle:
    """A subject's phases and seeds. Equal if their `marks` are."""

    marks: tuple[object, ...]
    model: PinnedModel
    method: str
    phases: Sequence[Phase] = field(compare=False, repr=False)
    seeds: Mapping[int, Seed] = field(compare=False, repr=False)
    wanted: Callable[[], StructureTable] = field(compare=False, repr=False)


def _segment(files: _PhaseFiles) -> list[SummaryRow]:
    image = files.phase.read()
    prediction = files.model.load(Segmenter.load).segment(image, organs=files.wanted())
    files.write(image, prediction.label, partial(draw_overlay, image, prediction.label))
    return summary_rows(files.phase.id, prediction)


def _propagate(seeded: _SeededCycle, index: int, files: _PhaseFiles) -> list[SummaryRow]:
    propagation = _propagation(seeded)
    prediction, cycle = propagation.predict(index), propagation.cycle

    def write_motion(path: Path) -> None:
        [seed] = seeded.seeds
        write_field(cycle.motion(index, seed), files.phase.grid, path)

    drawn = seeded.seeds[index].drawn if index in seeded.seeds else ()
    files.write(cycle.image(index), prediction.label, write_motion, drawn)
    return summary_rows(files.phase.id, prediction)


@lru_cache(maxsize=1)
def _propagation(seeded: _SeededCycle) -> Propagation:
    cycle = Cycle(seeded.phases, lambda phase: phase.read())
    return Propagation(
        seeded.model.load(Segmenter.load),
        cycle,
        read_seeds(seeded.seeds),
        seeded.method,
        structures=seeded.wanted(),
    )


def _seed_in_file(path: Path, grid: Grid, structures: StructureTable) -> Seed:
    if not path.is_file():
        raise PleuraError(f"The label {path} does not exist.")
    mark = (path.absolute(), signature_of(path))
    read = partial(_read_label_once, *mark, grid, structures)
    if not (label := read()).known:
        raise PleuraError(f"{path.name} is empty. To segment without a label, use `pleura segment`.")
    return Seed(mark, read, frozenset(label.traced) - model_output_in(path, label))


@lru_cache(maxsize=1)
def _read_label_once(path: Path, signature: str, grid: Grid, structures: StructureTable) -> Label:
    return read_label(path, grid, structures=structures)


def _on_another_grid(label: Path, grid: Grid) -> bool:
    try:
        return not read_header(label).grid.has_voxels_of(grid)
    except PleuraError:
        return False


def find_cycle(images: Sequence[Path]) -> tuple[list[Phase], list[str]]:
    """The phases of the one subject in these files and folders, and notes on what was passed over."""
    subjects, problems = find_subjects(images)
    if failed := failures_among(problems):
        # Without one of its phases the others would be numbered wrongly.
        raise PleuraError("\n".join(failed))
    phases = [phase for subject in subjects for phase in subject.phases]
    if not phases:
        raise _no_images(images)
    if 1 < len(subjects) < len(phases):
        names = ", ".join(subject.id for subject in subjects)
        raise PleuraError(f"Give the phases of one subject, not of several: {names}.")
    if len(subjects) > 1 and images[0].is_dir():
        check_cycle(images[0], phases)
    return phases, problems


def check_output(folder: Path, phases: Sequence[Phase]) -> None:
    """Refuse a folder where a prediction would harm images or tracings."""
    parts = [part.casefold() for part in folder.resolve().parts]
    if {("labels", "final"), ("labels", "history")} & set(pairwise(parts)):
        raise PleuraError(
            f"{folder} is for people's tracings, and a prediction there would count as one. "
            "Choose another output folder."
        )
    # Beside the images a label could replace one, and would otherwise be taken for one.
    image_folders = {
        path.parent for phase in phases for file in phase.files for path in (file, file.resolve())
    }
    if folder.exists() and any(folder.samefile(image_folder) for image_folder in image_folders):
        raise PleuraError(f"{folder} holds the images themselves. Choose another output folder.")


def _no_images(paths: Sequence[Path]) -> PleuraError:
    return PleuraError(f"There are no images in {', '.join(map(str, paths))}.")
