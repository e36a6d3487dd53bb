"""Commands that train and score models."""

import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pleura.cli.cohort import Cohort
from pleura.cli.cxr.options import Epochs, Minutes, Model, OutFolder, RecipeName, Start, Table
from pleura.cli.training_progress import among_ranks, training_progress
from pleura.cxr.labels import Answer
from pleura.cxr.settings import FINE_TUNING, PAPER, RECIPES, Loss, Recipe, Scheme, experiments
from pleura.errors import PleuraError

if TYPE_CHECKING:
    from pleura.cxr.classifier import Classifier
    from pleura.cxr.evaluation import Scored
    from pleura.cxr.examples import Case, Example
    from pleura.cxr.training import Run

app = typer.Typer()

_RETRAINING_MINUTES = 10
_SCRATCH = ".unfinished"


@app.command()
@among_ranks()
def train(
    table: Annotated[
        Path | None, typer.Argument(exists=True, dir_okay=False, help="file, patient, label.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A folder for the model.")] = None,
    studies: Annotated[
        Path | None, typer.Option(help="Instead of both: retrain this folder's model.")
    ] = None,
    recipe: RecipeName = RecipeName.DEFAULT,
    loss: Loss | None = None,
    scheme: Annotated[Scheme | None, typer.Option(help="What becomes of equivocal films.")] = None,
    start: Start = "imagenet",
    epochs: Epochs = None,
    minutes: Minutes = None,
    test_share: Annotated[
        float, typer.Option(min=0, max=0.9, help="Patients kept back for `evaluate`.")
    ] = 0.2,
    folds: Annotated[
        int | None, typer.Option(min=2, help="Calibrate by cross-validation, and train on every patient.")
    ] = None,
    seed: int = 0,
) -> None:
    """Train a model on a table of labels, or on a studies folder's adjudicated reads.

    An interrupted run on a table resumes when the same command is given again.

    Example: pleura cxr train labels.csv -o my_model
    """
    changes = {"loss": loss, "scheme": scheme, "epochs": epochs, "calibration_folds": folds}
    if studies:
        if table or output or folds or recipe is not RecipeName.DEFAULT or start != "imagenet":
            raise typer.BadParameter(
                "--studies continues its own model: it takes no table, -o, --folds, --recipe or --start."
            )
        return _retrain(studies, _changed(FINE_TUNING, **changes), minutes)
    if not (table and output):
        raise typer.BadParameter("Give a table and -o, or --studies.")

    from pleura.cxr import training
    from pleura.cxr.examples import read_examples
    from pleura.training.ranks import from_leader

    _refuse_existing_model(output)
    with Cohort() as cohort:
        cases = _cases(cohort, read_examples(table))
        with _run(output, start, minutes, seed) as run:
            rest, test = training.hold_out(cases, test_share, seed, run.seen)
            classifier = training.train(rest, _changed(RECIPES[recipe], **changes), run)
            from_leader(lambda: classifier.save(output))
        print(f"Wrote the model to {output}. {len(test)} films were kept back for `pleura cxr evaluate`.")
        if classifier.calibration.doubt_edge:
            print("It learnt no equivocal class: it answers equivocal when in doubt between the other two.")
    return None


@app.command()
@among_ranks()
def pretrain(
    table: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="CheXpert's train.csv.")],
    output: OutFolder,
    epochs: Annotated[float, typer.Option(min=0, help="Passes over the films.")] = 3,
    minutes: Minutes = None,
    start: Start = "imagenet",
) -> None:
    """Pretrain on CheXpert's eight findings, for `train --start` and `compare --start`.

    Example: pleura cxr pretrain CheXpert-v1.0-small/train.csv -o pretrained
    """
    from pleura.cxr import pretraining
    from pleura.training.ranks import from_leader

    _refuse_existing_model(output)
    films = pretraining.read_findings(table)
    with _run(output, start, minutes, 0) as run:
        classifier = pretraining.pretrain(films, replace(PAPER, epochs=epochs), run)
        from_leader(lambda: classifier.save(output))
    print(f"Wrote the pretrained model to {output}.")


@app.command()
@among_ranks()
def compare(
    table: Table,
    output: OutFolder,
    folds: Annotated[int, typer.Option(min=1, help="1 is the paper's split, 70 to 30 by patient.")] = 1,
    recipe: RecipeName = RecipeName.PAPER,
    only: Annotated[
        bool, typer.Option("--only-best", help="Just the recipe's own loss, without baselines.")
    ] = False,
    start: Start = "imagenet",
    epochs: Epochs = None,
    minutes: Minutes = None,
    seed: int = 0,
) -> None:
    """Train the paper's eight models on your labels, and write its Tables 2 and 3 with their plots.

    An interrupted run resumes when the same command is given again.

    Example: pleura cxr compare labels.csv -o comparison --folds 10
    """
    from pleura.cxr.comparison import cross_validate, write_comparison
    from pleura.cxr.examples import read_examples
    from pleura.training.ranks import from_leader

    base = _changed(RECIPES[recipe], epochs=epochs)
    with Cohort() as cohort:
        cases = _cases(cohort, [example for example in read_examples(table) if example.answer])
        with _run(output, start, minutes, seed) as run:
            results = {}
            for experiment in [base] if only else experiments(base):
                results[experiment] = cross_validate(cases, experiment, run, folds)
                print(f"Trained {experiment.name}.", flush=True)
            from_leader(lambda: write_comparison(results, output))
        print(f"Wrote table2.csv, table3.csv and the plots to {output}.")


@app.command()
def evaluate(
    table: Table,
    output: OutFolder,
    model: Model = None,
    reports: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="A CSV file of reports; id names the image."),
    ] = None,
) -> None:
    """Score a model, and the report labeller beside it, against readers' labels.

    Patients that the model was trained or calibrated on are left out.

    Example: pleura cxr evaluate labels.csv -o scores
    """
    from pleura.cxr import evaluation
    from pleura.cxr.classifier import Classifier
    from pleura.cxr.examples import read_examples, unseen
    from pleura.cxr.plots import draw_plots
    from pleura.cxr.reports import with_reports

    examples = with_reports(read_examples(table), reports) if reports else read_examples(table)
    classifier = Classifier.load(model)
    with Cohort() as cohort:
        cases = _cases(cohort, examples)
        new = unseen(cases, classifier.trained_on | classifier.calibrated_on)
        print(
            f"Scoring {len(new)} films. Left out {len(cases) - len(new)} whose patients the model has seen."
        )
        if not any(case.example.answer for case in new):
            raise PleuraError("There is no labelled film to score.")
        scored = _scored(classifier, new)
        results = evaluation.evaluate(scored, _report_answers(cohort, scored.examples))
        evaluation.write_results(results, output / "metrics.csv")
        draw_plots({"network": scored.where(scored.truth != evaluation.UNDECIDED)}, output)
        for result in results:
            print(f"\n{result.group} ({result.films} films)")
            print(*(f"  {name:<27}{estimate}" for name, estimate in result.measures.items()), sep="\n")


def _changed(recipe: Recipe, **options: Any) -> Recipe:
    return replace(recipe, **{name: value for name, value in options.items() if value is not None})


def _refuse_existing_model(folder: Path) -> None:
    from pleura.cxr.classifier import SETTINGS

    if (folder / SETTINGS).exists():
        raise PleuraError(f"{folder} already holds a model. Name another folder.")


def _cases(cohort: Cohort, examples: Sequence["Example"]) -> list["Case"]:
    from pleura.cxr.examples import Case

    return cohort.map(Case.read, examples, name=lambda example: str(example.path), unit="film")


def _scored(classifier: "Classifier", cases: Sequence["Case"]) -> "Scored":
    import numpy as np
    from tqdm import tqdm

    from pleura.cxr.evaluation import Scored

    rows = [classifier.classify([case.film]) for case in tqdm(cases, unit="film", leave=False)]
    return Scored([case.example for case in cases], np.concatenate(rows))


def _report_answers(cohort: Cohort, examples: Sequence["Example"]) -> dict[Path, Answer]:
    from pleura.cxr.reports import ReportLabeller

    if not (reported := [example for example in examples if example.report]):
        return {}
    labeller = ReportLabeller()
    return dict(
        cohort.map(
            lambda example: (example.path, labeller.label(example.report).answer),
            reported,
            name=lambda example: f"The report of {example.path}",
            unit="report",
        )
    )


@contextmanager
def _run(output: Path, start: str, minutes: float | None, seed: int) -> Iterator["Run"]:
    """What an interrupted run needs to resume stays in `output` until the block succeeds."""
    from pleura.cxr.classifier import Classifier
    from pleura.cxr.training import Run
    from pleura.training.ranks import from_leader

    first = None if start == "imagenet" else Classifier.load(None if start == "shipped" else Path(start))
    with training_progress() as show:
        yield Run(first, math.inf if minutes is None else minutes, seed, output / _SCRATCH, show)
    from_leader(lambda: shutil.rmtree(output / _SCRATCH, ignore_errors=True))


def _retrain(studies: Path, recipe: Recipe, minutes: float | None) -> None:
    from pleura.cxr.retraining import retrain

    with training_progress() as show:
        verdict = retrain(
            studies,
            minutes=_RETRAINING_MINUTES if minutes is None else minutes,
            recipe=recipe,
            on_progress=show,
        )
    print(verdict.reason)
