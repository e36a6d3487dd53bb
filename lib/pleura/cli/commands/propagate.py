from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pleura.cli.options import ModelOption, Output, Scheduler
from pleura.cli.output import prediction_paths, write_predictions
from pleura.errors import PleuraError

if TYPE_CHECKING:
    from pleura.batch.tasks import Task
    from pleura.studies.subjects import Phase

    # Takes the phases, the seeds, and the paths of the labels and of the fields.
    Tasks = Callable[..., Iterator[Task]]

app = typer.Typer()


@app.command()
def propagate(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="PHASE...",
            help="The phases in order, or a 4D file or folder of them. Without --label: a studies folder.",
        ),
    ],
    output: Output,
    label: Annotated[Path | None, typer.Option(help="The label of one phase.")] = None,
    seed: Annotated[int | None, typer.Option("--from", help="The labelled phase, counting from 0.")] = None,
    method: Annotated[
        str, typer.Option(help="carry: move the label with the body. boxes: pass on only its boxes.")
    ] = "carry",
    fields: Annotated[
        bool, typer.Option("--fields", help="Also write each phase's displacement to the labelled one.")
    ] = False,
    model: ModelOption = None,
    scheduler: Scheduler = None,
) -> None:
    """Label a whole breathing cycle from one labelled phase, or every labelled subject of a studies folder.

    Example: pleura propagate child.nii.gz --label corrected.seg.nrrd --from 0 -o cycle
    """
    from pleura.cli.predicting import propagating, segmenter_of
    from pleura.motion.propagation import check_method
    from pleura.training.versions import PinnedModel

    check_method(method)
    pinned = PinnedModel.of(model)
    tasks_of = partial(propagating, pinned, method)
    problems: list[str] = []
    if label is not None and seed is not None:
        tasks = _from_label(tasks_of, _one_cycle(files), label, seed, output, fields)
    elif label is None and seed is None and not fields and len(files) == 1 and files[0].is_dir():
        tasks, problems = _from_studies(tasks_of, files[0], output)
    else:
        raise typer.BadParameter("Give --label and --from, or else one studies folder and no --fields.")
    # A damaged model is one error, not one for each phase.
    segmenter_of(pinned)
    write_predictions(tasks, scheduler, output, problems)


def _from_label(
    tasks_of: Tasks, phases: list[Phase], label: Path, seed: int, output: Path, fields: bool
) -> list[Task]:
    from pleura.imaging.label_files import read_label
    from pleura.studies.folder import signature_of

    if not 0 <= seed < len(phases):
        raise PleuraError(f"--from is {seed}, but the phases run from 0 to {len(phases) - 1}.")
    paths = prediction_paths(output, phases)
    field_paths = prediction_paths(output / "fields", phases) if fields else {}
    read = partial(read_label, label.absolute(), phases[seed].grid)
    if not (traced := read()).traced and not traced.absent:
        raise PleuraError(f"{label.name} is empty. To segment without a label, use `pleura segment`.")
    for number, phase in enumerate(phases):
        if _same_file(paths[phase.id], label):
            if number != seed:
                raise PleuraError(
                    f"{label} would be replaced: it is named after phase {number}, but --from is {seed}."
                )
            del paths[phase.id]
    return list(tasks_of(phases, {seed: ((label.absolute(), signature_of(label)), read)}, paths, field_paths))


def _from_studies(tasks_of: Tasks, folder: Path, output: Path) -> tuple[list[Task], list[str]]:
    from pleura.exchange.cycles import check_outside
    from pleura.studies.store import Studies

    studies = Studies(folder)
    check_outside(output, studies)
    tasks: list[Task] = []
    problems = list(studies.problems)
    for subject in studies.subjects:
        try:
            versions = [studies.current(phase) for phase in subject.phases]
        except PleuraError as error:
            problems.append(str(error))
            continue
        seeds = {
            number: (
                (version.digest, *sorted(version.checked)),
                partial(studies.read_checked, phase, version.number),
            )
            for number, (phase, version) in enumerate(zip(subject.phases, versions, strict=True))
            if version and version.checked
        }
        if seeds:
            tasks += tasks_of(subject.phases, seeds, prediction_paths(output, subject.phases), {})
    if not tasks and not problems:
        raise PleuraError(
            f"No subject in {folder} has a checked label. Submit one, or give --label and --from."
        )
    return tasks, problems


def _one_cycle(files: list[Path]) -> list[Phase]:
    from pleura.studies.cycle_check import check_cycle
    from pleura.studies.discovery import find_subjects

    subjects, problems = find_subjects(files)
    if problems:
        # Without one of its phases the others would be numbered wrongly.
        raise PleuraError("\n".join(problems))
    phases = [phase for subject in subjects for phase in subject.phases]
    if not phases:
        raise PleuraError(f"There are no images in {', '.join(map(str, files))}.")
    if 1 < len(subjects) < len(phases):
        names = ", ".join(subject.id for subject in subjects)
        raise PleuraError(f"Give the phases of one subject, not of several: {names}.")
    if len(subjects) > 1 and files[0].is_dir():
        check_cycle(files[0], phases)
    return phases


def _same_file(path: Path, other: Path) -> bool:
    return path.exists() and path.samefile(other)
