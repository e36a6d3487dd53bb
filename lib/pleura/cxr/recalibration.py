"""Fitting a model's probabilities to a new hospital from a few dozen local reads. No weight changes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pleura.batch.tasks import TaskRunner
from pleura.cxr.calibration import if_decided, recalibrated
from pleura.cxr.classifier import KIND, Classifier, refuse_existing_model
from pleura.cxr.examples import Assumptions, FilmCase, FilmExample, classes_of, read_cases, read_examples
from pleura.cxr.labels import ANSWERS, EQUIVOCAL, PRESENT
from pleura.cxr.reads import adjudicated, reads_in_folder
from pleura.cxr.splits import unseen
from pleura.errors import PleuraError
from pleura.studies.folder import StudiesFolder
from pleura.training.driver import Plan, run_retraining
from pleura.training.versions import ModelVersions, Verdict

MIN_FILMS = 15


def recalibrate(classifier: Classifier, cases: Sequence[FilmCase]) -> tuple[Classifier, str]:
    """The model with a calibration for these films, and a sentence on what changed.

    Patients that it was trained on are left out, and so are equivocal films unless it has that class.
    """
    classifier.require_trained()
    known = ANSWERS[: classifier.network.architecture.classes]
    cases = [case for case in unseen(cases, classifier.trained_on) if case.example.answer in known]
    classes = classes_of(cases)
    decided = classes != EQUIVOCAL
    if decided.sum() < MIN_FILMS:
        raise PleuraError(
            f"Recalibration needs at least {MIN_FILMS} present or absent films of patients that the model "
            f"was not trained on, and has {decided.sum()}. About 30 are advised."
        )
    logits = classifier.logits([case.film for case in cases])
    calibration = recalibrated(classifier.calibration, logits, classes)
    before, after = (
        if_decided(one.probabilities(logits[decided])).mean() for one in (classifier.calibration, calibration)
    )
    found = (classes[decided] == PRESENT).mean()
    sentence = (
        f"Recalibrated on {len(cases)} films. Readers found {found:.0%} present; "
        f"the model expected {before:.0%}, and now expects {after:.0%}."
    )
    used = classifier.calibrated_on | {case.digest for case in cases}
    return replace(classifier, calibration=calibration, calibrated_on=used), sentence


def recalibrate_table(
    table: Path, model: Path | None, output: Path, runner: TaskRunner, *, check: bool = True
) -> str:
    """Write the model, recalibrated on a table's labelled films, to a new folder."""
    refuse_existing_model(output)
    labelled = [example for example in read_examples(table) if example.answer]
    classifier, sentence = recalibrate(Classifier.load(model), _read(labelled, runner, check))
    classifier.save(output)
    return sentence


def recalibrate_studies(studies: Path, runner: TaskRunner, *, check: bool = True) -> Verdict:
    """Serve the folder's model, recalibrated on its decided and singly read films, as a new version."""
    folder = StudiesFolder(studies)
    images, problems = reads_in_folder(folder)
    runner.failures += problems
    cases = _read(adjudicated(images, provisional=True), runner, check)

    def plan(versions: ModelVersions) -> Plan[Classifier]:
        classifier, sentence = recalibrate(Classifier.load(versions.folder()), cases)
        # The ranking of films is unchanged, so there is nothing to validate.
        judged = Verdict(True, sentence), classifier
        return Plan("recalibration", {}, lambda *_: classifier, lambda *_: judged, classifier.trained_on)

    return run_retraining(folder, KIND, plan, minutes=math.inf)


def _read(examples: Sequence[FilmExample], runner: TaskRunner, check: bool) -> list[FilmCase]:
    """Nothing is split, so the patients need not be known."""
    return read_cases(examples, runner, Assumptions(own_patients=True, upright=not check))
