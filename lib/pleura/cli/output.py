"""Where commands put predicted labels."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from pleura.cli.cohort import Cohort
from pleura.errors import PleuraError

if TYPE_CHECKING:
    from pleura.batch.tasks import Task
    from pleura.segmentation.prediction import Prediction
    from pleura.studies.subjects import Phase


def prediction_paths(folder: Path, phases: Sequence[Phase]) -> dict[str, Path]:
    """`folder/<id>.nii.gz` for each phase's id. Refuses a folder where that would harm images or tracings."""
    parts = [part.casefold() for part in folder.resolve().parts]
    if {("labels", "final"), ("labels", "history")} & set(pairwise(parts)):
        raise PleuraError(
            f"{folder} is for people's tracings, and a prediction there would count as one. "
            "Choose another output folder."
        )
    # Beside the images a label could replace one, and would otherwise be taken for one.
    image_folders = {file.parent for phase in phases for file in phase.files}
    image_folders |= {file.resolve().parent for phase in phases for file in phase.files}
    if folder.exists() and any(folder.samefile(image_folder) for image_folder in image_folders):
        raise PleuraError(f"{folder} holds the images themselves. Choose another output folder.")
    return {phase.id: folder / f"{phase.id}.nii.gz" for phase in phases}


def write_predictions(
    tasks: Sequence[Task], scheduler: str | None, folder: Path, problems: Sequence[str] = ()
) -> None:
    """Run tasks that are named by a phase's id and return its remarks."""
    from tqdm import tqdm

    with Cohort(problems) as cohort:
        for task, remark in cohort.run(tasks, scheduler, folder / ".done.jsonl", unit="phase"):
            tqdm.write(f"{folder / task.name}.nii.gz{remark}")


def remarks(prediction: Prediction) -> str:
    doubtful = [f"{organ.key} ({prediction.confidence[organ]:.2f})" for organ in prediction.equivocal]
    missing = [organ.key for organ in prediction.not_found]
    parts = {"check": doubtful, "not found": missing}
    return "".join(f"  {heading}: {', '.join(names)}" for heading, names in parts.items() if names)
