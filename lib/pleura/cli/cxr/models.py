"""Commands that train, recalibrate and score models."""

from pathlib import Path
from typing import Annotated

import typer

from pleura.cli.cohort import Cohort
from pleura.cli.cxr.options import (
    Epochs,
    Minutes,
    Model,
    OutFolder,
    OwnPatients,
    RecipeName,
    Start,
    Table,
    TestShare,
    Unchecked,
)
from pleura.cli.training_progress import among_ranks, training_progress
from pleura.cxr.settings import FINE_TUNING, FULL, PAPER, RECIPES, Loss, Scheme, experiments

app = typer.Typer()

OptionalTable = Annotated[
    Path | None, typer.Argument(exists=True, dir_okay=False, help="file, patient, label.")
]
OptionalOutput = Annotated[Path | None, typer.Option("--output", "-o", help="A folder for the model.")]
Tables = Annotated[list[Path], typer.Argument(exists=True, dir_okay=False, help="Tables of labels.")]


@app.command()
@among_ranks()
def train(
    table: OptionalTable = None,
    output: OptionalOutput = None,
    studies: Annotated[
        Path | None, typer.Option(help="Instead of both: retrain this folder's model.")
    ] = None,
    recipe: RecipeName = RecipeName.DEFAULT,
    loss: Loss | None = None,
    scheme: Annotated[Scheme | None, typer.Option(help="What becomes of equivocal films.")] = None,
    start: Start = "imagenet",
    epochs: Epochs = None,
    minutes: Minutes = None,
    test_share: TestShare = 0.2,
    folds: Annotated[
        int | None, typer.Option(min=2, help="Calibrate by cross-validation, and train on every patient.")
    ] = None,
    seed: int = 0,
    own_patients: OwnPatients = False,
    unchecked: Unchecked = False,
) -> None:
    """Train a model on a table of labels, or on a studies folder's adjudicated reads.

    An interrupted run resumes when the same command is given again.

    Example: pleura cxr train labels.csv -o my_model
    """
    if studies and (table or output or folds or recipe is not RecipeName.DEFAULT or start != "imagenet"):
        raise typer.BadParameter(
            "--studies continues its own model: it takes no table, -o, --folds, --recipe or --start."
        )
    from pleura.cxr import retraining, training
    from pleura.cxr.examples import Assumptions, read_cases, read_examples
    from pleura.cxr.splits import hold_out

    assumed = Assumptions(own_patients, unchecked)
    chosen = FINE_TUNING if studies else RECIPES[recipe]
    chosen = chosen.changed(loss=loss, scheme=scheme, epochs=epochs, calibration_folds=folds)
    if studies:
        limit = retraining.MINUTES if minutes is None else minutes
        with training_progress() as show:
            verdict = retraining.retrain(
                studies, minutes=limit, recipe=chosen, assumed=assumed, on_progress=show
            )
        print(verdict.reason)
        return
    if not (table and output):
        raise typer.BadParameter("Give a table and -o, or --studies.")
    with Cohort() as cohort:
        with training_progress() as show, training.resumable_run(output, start, minutes, seed, show) as run:
            rest, test = hold_out(
                read_cases(read_examples(table), cohort, assumed), test_share, seed, run.seen
            )
            classifier = training.train(rest, chosen, run)
            training.save_model(classifier, output)
        print(f"Wrote the model to {output}. {len(test)} films were kept back for `pleura cxr evaluate`.")
        if classifier.calibration.doubt_edge:
            print("It learnt no equivocal class: it answers equivocal when in doubt between the other two.")


@app.command()
@among_ranks()
def train_full(
    tables: Tables,
    output: OutFolder,
    unlabelled: Annotated[
        list[Path] | None,
        typer.Option(exists=True, dir_okay=False, help="A table of which only file and patient are read."),
    ] = None,
    minutes: Annotated[float, typer.Option(min=0, help="Training time of all stages together.")] = 120,
    teachers: Annotated[int, typer.Option(min=1, help="Models in the ensemble that teaches the last.")] = 1,
    start: Start = "imagenet",
    test_share: TestShare = 0.2,
    seed: int = 0,
    own_patients: OwnPatients = False,
    unchecked: Unchecked = False,
) -> None:
    """Train a model for other hospitals: pretraining, teachers, self-training and an operating point.

    An interrupted run resumes when the same command is given again.

    Example: pleura cxr train-full rsna/labels.csv nih/labels.csv --unlabelled hannover/labels.csv -o my_model
    """
    from pleura.cxr import full_training
    from pleura.cxr.examples import Assumptions
    from pleura.cxr.training import resumable_run, save_model

    with Cohort() as cohort:
        with training_progress() as show, resumable_run(output, start, minutes, seed, show) as run:
            cases = full_training.read_all(
                tables, unlabelled or [], cohort, Assumptions(own_patients, unchecked)
            )
            split = full_training.FullSplit.of(cases, test_share, FULL, run)
            save_model(full_training.train_full(split, FULL, run, teachers, cohort.note), output)
        print(
            f"Wrote the model to {output}. {len(split.test)} films were kept back for `pleura cxr evaluate`."
        )


@app.command()
@among_ranks()
def train_picture_check(
    table: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="Lists frontal films under `file`.")
    ],
    cts: Annotated[
        list[Path], typer.Argument(exists=True, dir_okay=False, help="CTs; one or more of a chest.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", file_okay=False, help="A model's folder.")],
    steps: Annotated[int, typer.Option(min=1, help="Batches of 64 pictures.")] = 2400,
) -> None:
    """Train the check that tells lateral, turned, inverted and other pictures, for a model's folder.

    Example: pleura cxr train-picture-check nih/labels.csv chest_ct.nii.gz abdomen_ct.nii.gz -o my_model
    """
    from pleura.cxr.picture_check_training import write_picture_check

    with Cohort() as cohort:
        with training_progress() as show:
            written = write_picture_check(table, cts, output, steps, cohort, show)
        print(f"Wrote {written}.")


@app.command()
def recalibrate(
    table: Annotated[Path | None, typer.Argument(exists=True, dir_okay=False, help="file, label.")] = None,
    output: OptionalOutput = None,
    studies: Annotated[
        Path | None, typer.Option(help="Instead of both: recalibrate this folder's model on its reads.")
    ] = None,
    model: Model = None,
    unchecked: Unchecked = False,
) -> None:
    """Fit a model's probabilities to your hospital from about 30 read films. It takes seconds.

    Example: pleura cxr recalibrate local_labels.csv -o local_model
    """
    from pleura.cxr.recalibration import recalibrate_studies, recalibrate_table

    with Cohort() as cohort:
        if studies and not (table or output or model):
            verdict = recalibrate_studies(studies, cohort, check=not unchecked)
            print(f"{verdict.reason} Version {verdict.version} is served.")
        elif table and output and not studies:
            print(recalibrate_table(table, model, output, cohort, check=not unchecked), f"Wrote {output}.")
        else:
            raise typer.BadParameter("Give a table and -o, or --studies alone.")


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
    from pleura.cxr.training import resumable_run, save_model

    with training_progress() as show, resumable_run(output, start, minutes, 0, show) as run:
        save_model(
            pretraining.pretrain(pretraining.read_findings(table), PAPER.changed(epochs=epochs), run), output
        )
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
    own_patients: OwnPatients = False,
    unchecked: Unchecked = False,
) -> None:
    """Train the paper's eight models on your labels, and write its Tables 2 and 3 with their plots.

    An interrupted run resumes when the same command is given again.

    Example: pleura cxr compare labels.csv -o comparison --folds 10
    """
    from pleura.cxr import comparison
    from pleura.cxr.examples import Assumptions, read_cases, read_examples
    from pleura.cxr.training import resumable_run

    base = RECIPES[recipe].changed(epochs=epochs)
    with Cohort() as cohort:
        labelled = [example for example in read_examples(table) if example.answer]
        cases = read_cases(labelled, cohort, Assumptions(own_patients, unchecked))
        with (
            training_progress() as show,
            resumable_run(output, start, minutes, seed, show, of_model=False) as run,
        ):
            comparison.compare(cases, [base] if only else experiments(base), run, folds, output, cohort)
        print(f"Wrote table2.csv, table3.csv and the plots to {output}.")


@app.command()
def evaluate(
    table: Table,
    output: OutFolder,
    model: Model = None,
    reports: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A table of reports; id names the image.")
    ] = None,
    own_patients: OwnPatients = False,
    unchecked: Unchecked = False,
) -> None:
    """Score a model, and the report labeller beside it, against readers' labels.

    Patients that the model was trained or calibrated on are left out.

    Example: pleura cxr evaluate labels.csv -o scores
    """
    from pleura.cxr.classifier import Classifier
    from pleura.cxr.evaluation import evaluate_model
    from pleura.cxr.examples import Assumptions, read_cases, read_examples
    from pleura.cxr.reports import with_reports

    examples = with_reports(read_examples(table), reports) if reports else read_examples(table)
    classifier = Classifier.load(model)
    with Cohort() as cohort:
        cases = read_cases(examples, cohort, Assumptions(own_patients, unchecked), classifier.check)
        print(*evaluate_model(classifier, cases, output, cohort), sep="\n\n")
