"""Commands that take radiographs."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from pleura.cli.cohort import Cohort
from pleura.cli.cxr.options import Images, Model, OutFile, OutFolder, refuse_to_overwrite
from pleura.cli.options import Scheduler
from pleura.cxr.labels import Answer
from pleura.cxr.settings import Method
from pleura.errors import PleuraError

app = typer.Typer()

_ALERT_ORDER = (Answer.PRESENT, Answer.EQUIVOCAL, Answer.ABSENT)


@app.command()
def classify(images: Images, output: OutFile, model: Model = None, scheduler: Scheduler = None) -> None:
    """Write the alert list: present first, then equivocal, then absent.

    Example: pleura cxr classify icu_films -o alerts.csv
    """
    from pleura.cli.cxr.classifying import classifier_of, classifying
    from pleura.cxr.classifier import CLASS_COLUMNS, KIND
    from pleura.tables import write_table
    from pleura.training.versions import PinnedModel

    files = _files(images)
    refuse_to_overwrite(output, *files)
    pinned = PinnedModel.of(model, KIND)
    # A damaged model is one error, not one for each film.
    classifier_of(pinned)
    tasks, journal = (
        [classifying(pinned, file) for file in files],
        output.with_name(f".{output.name}.done.jsonl"),
    )
    with Cohort() as cohort:
        answers = {task.name: answer for task, answer in cohort.run(tasks, scheduler, journal, unit="film")}
        if rows := [{"file": task.name, **answers[task.name]} for task in tasks if task.name in answers]:
            rows.sort(key=lambda row: (_ALERT_ORDER.index(row["label"]), -row["p_present"]))
            write_table(output, ("file", "label", *CLASS_COLUMNS), rows)
            counts = Counter(row["label"] for row in rows)
            print(f"Wrote {output}:", ", ".join(f"{counts[answer]} {answer}" for answer in _ALERT_ORDER))


@app.command()
def explain(
    images: Images,
    output: OutFolder,
    method: Annotated[list[Method] | None, typer.Option(help="[default: both]")] = None,
    answer: Annotated[Answer, typer.Option(help="The answer whose evidence is shown.")] = Answer.PRESENT,
    model: Model = None,
) -> None:
    """Draw Grad-CAM and occlusion maps, as PNG pictures and as NRRD overlays for Slicer.

    Example: pleura cxr explain film.dcm -o maps
    """
    from pleura.cxr.classifier import Classifier
    from pleura.cxr.radiograph import read_radiograph
    from pleura.cxr.saliency import write_explanation

    files = _files(images)
    classifier = Classifier.load(model)
    names = Counter(file.stem.casefold() for file in files)

    def draw(file: Path) -> None:
        if names[file.stem.casefold()] > 1:
            raise PleuraError("Another image has the same name, so their maps would overwrite each other.")
        write_explanation(
            classifier, read_radiograph(file), method or list(Method), answer, output / file.stem
        )

    with Cohort() as cohort:
        print(f"Wrote the maps of {len(cohort.map(draw, files, unit='film'))} films to {output}.")


def _files(paths: list[Path]) -> list[Path]:
    from pleura.cxr.collection import find_radiographs

    if files := find_radiographs(paths):
        return files
    raise PleuraError(f"There is no DICOM, PNG or JPEG file in {', '.join(map(str, paths))}.")
