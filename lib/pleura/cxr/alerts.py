"""The alert list: classifying files, in this process or on Dask."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pleura.batch.tasks import Task, TaskRunner
from pleura.cxr.classifier import CLASS_COLUMNS, Classifier, answer_row
from pleura.cxr.examples import refuse_to_overwrite
from pleura.cxr.labels import Answer
from pleura.cxr.picture_check import UPRIGHT
from pleura.cxr.preprocessing import to_film
from pleura.cxr.radiograph import read_radiograph
from pleura.studies.folder import signature_of
from pleura.tables import write_table
from pleura.training.versions import PinnedModel

ALERT_ORDER = (Answer.PRESENT, Answer.EQUIVOCAL, Answer.ABSENT)


def write_alerts(
    files: Sequence[Path],
    model: PinnedModel,
    output: Path,
    runner: TaskRunner,
    *,
    scheduler: str | None = None,
    check: bool = True,
) -> Counter[str]:
    """Write the list, most urgent first, and count its labels. With no film to list, nothing is written."""
    refuse_to_overwrite(output, files)
    # A damaged model is one error, not one for each film.
    model.load(Classifier.load).require_trained()
    tasks = [_task(model, file, check) for file in files]
    journal = output.with_name(f".{output.name}.done.jsonl")
    answers = {task.name: dict(answer) for task, answer in runner.run(tasks, scheduler, journal, unit="film")}
    rows = [{"file": task.name, **answers[task.name]} for task in tasks if task.name in answers]
    for row in rows:
        if pose := row.pop("pose", None):
            runner.note(f"{row['file']} is {pose}, and was put right for its answer.")
    if rows:
        rows.sort(key=lambda row: (ALERT_ORDER.index(row["label"]), -row["p_present"]))
        write_table(output, ("file", "label", *CLASS_COLUMNS), rows)
    return Counter(row["label"] for row in rows)


def _task(model: PinnedModel, file: Path, check: bool) -> Task:
    signature = None
    # Reading it will say what is wrong.
    with suppress(OSError):
        signature = signature_of(file)
    inputs = (model, file.absolute(), check)
    return Task(str(file), partial(_classify, *inputs), (*inputs, signature))


def _classify(model: PinnedModel, file: Path, check: bool) -> dict[str, Any]:
    classifier, radiograph = model.load(Classifier.load), read_radiograph(file)
    film, pose = classifier.check.put_right(radiograph) if check else (to_film(radiograph), UPRIGHT)
    return answer_row(classifier.classify([film])[0]) | {"pose": None if pose == UPRIGHT else str(pose)}
