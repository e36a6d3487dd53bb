"""Commands that take radiographs."""

from typing import Annotated

import typer

from pleura.cli.cohort import Cohort
from pleura.cli.cxr.options import Images, Model, OutFile, OutFolder, Unchecked
from pleura.cli.options import Scheduler
from pleura.cxr.labels import Answer
from pleura.cxr.settings import Method

app = typer.Typer()


@app.command()
def classify(
    images: Images,
    output: OutFile,
    model: Model = None,
    scheduler: Scheduler = None,
    unchecked: Unchecked = False,
) -> None:
    """Write the alert list: present first, then equivocal, then absent.

    Example: pleura cxr classify icu_films -o alerts.csv
    """
    from pleura.cxr.alerts import ALERT_ORDER, write_alerts
    from pleura.cxr.classifier import KIND
    from pleura.cxr.collection import find_radiographs
    from pleura.training.versions import PinnedModel

    files, pinned = find_radiographs(images), PinnedModel.of(model, KIND)
    with Cohort() as cohort:
        if counts := write_alerts(files, pinned, output, cohort, scheduler=scheduler, check=not unchecked):
            print(f"Wrote {output}:", ", ".join(f"{counts[answer]} {answer}" for answer in ALERT_ORDER))


@app.command()
def explain(
    images: Images,
    output: OutFolder,
    method: Annotated[list[Method] | None, typer.Option(help="[default: both]")] = None,
    answer: Annotated[Answer, typer.Option(help="The answer whose evidence is shown.")] = Answer.PRESENT,
    model: Model = None,
    unchecked: Unchecked = False,
) -> None:
    """Draw Grad-CAM and occlusion maps, as PNG pictures and as NRRD overlays for Slicer.

    Example: pleura cxr explain film.dcm -o maps
    """
    from pleura.cxr.classifier import Classifier
    from pleura.cxr.collection import find_radiographs
    from pleura.cxr.saliency import explain_files

    files, classifier = find_radiographs(images), Classifier.load(model)
    with Cohort() as cohort:
        done = explain_files(
            files, classifier, method or list(Method), answer, output, cohort, check=not unchecked
        )
        print(f"Wrote the maps of {done} films to {output}.")
