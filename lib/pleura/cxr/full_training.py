"""The long recipe, for a model that is to work at hospitals that it has not seen.

Its stages are pretraining on NIH's findings, an ensemble of teachers, a student that also learns what the
teachers say of unlabelled films, and an operating point. All see other hospitals' simulated processing.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch

from pleura.batch.tasks import TaskRunner
from pleura.cxr.calibration import Calibration, fit_calibration, with_operating_point
from pleura.cxr.classifier import Classifier
from pleura.cxr.examples import Assumptions, FilmCase, classes_of, read_cases, read_examples
from pleura.cxr.labels import Read
from pleura.cxr.pretraining import pretrain_on_nih
from pleura.cxr.sampling import SoftLabel
from pleura.cxr.settings import Recipe
from pleura.cxr.simulated_processing import as_from_elsewhere
from pleura.cxr.splits import hold_out
from pleura.cxr.training import FilmRun, fitted, identities, relabelled, require_both_answers

# Shares of the run's minutes. The teachers divide theirs.
PRETRAINING_SHARE, TEACHING_SHARE, STUDENT_SHARE = 0.15, 0.45, 0.4
# How many simulated hospitals each calibration film is seen at.
CALIBRATION_COPIES = 3
# NIH's findings that put no opacity in a lung.
_CLEAR_FINDINGS = {"no finding", "cardiomegaly", "emphysema", "hernia", "pneumothorax"}
_READ_OF_LUNGS = {read.lungs: read for read in Read}


@dataclass(frozen=True)
class FullSplit:
    """One division by patient, which holds for every stage."""

    training: list[FilmCase]
    calibration: list[FilmCase]
    test: list[FilmCase]

    @classmethod
    def of(cls, cases: Sequence[FilmCase], test_share: float, recipe: Recipe, run: FilmRun) -> "FullSplit":
        rest, test = hold_out(cases, test_share, run.seed, run.seen)
        training, calibration = hold_out(rest, recipe.calibration_share, run.seed + 1, run.seen)
        calibration = relabelled(calibration, recipe.scheme)
        require_both_answers(training, "Training")
        require_both_answers(calibration, f"Calibration, on {recipe.calibration_share:.0%} of the patients,")
        return cls(training, calibration, test)


def read_all(
    labelled: Sequence[Path], unlabelled: Sequence[Path], runner: TaskRunner, assumed: Assumptions
) -> list[FilmCase]:
    """The films of both kinds of table, each picture once. A patient's code means the same in every table."""
    examples = [*read_examples(*labelled), *read_examples(*unlabelled, labelled=False)]
    cases: dict[str, FilmCase] = {}
    for case in read_cases(examples, runner, assumed):
        cases.setdefault(case.digest, case)
    return list(cases.values())


def train_full(
    split: FullSplit, recipe: Recipe, run: FilmRun, teachers: int, note: Callable[[str], None]
) -> Classifier:
    """Run every stage. A stage that an interrupted run finished is loaded from its checkpoint."""
    spent = 0.0

    def stage(name: str, share: float, start: Classifier | None, seed: int = 0) -> FilmRun:
        nonlocal spent
        note(name)
        before, spent = spent, spent + share
        return replace(
            run,
            minutes=run.minutes * share,
            start=start,
            seed=run.seed + seed,
            on_progress=lambda done: run.on_progress(replace(done, fraction=before + share * done.fraction)),
        )

    start = run.start
    if with_findings := [case for case in split.training if case.example.findings]:
        name = f"Pretraining on the findings of {len(with_findings)} films."
        start = pretrain_on_nih(with_findings, recipe, stage(name, PRETRAINING_SHARE, start))
    weighed = [with_weak_label(case) for case in split.training]
    labelled = relabelled(weighed, recipe.scheme)
    ensemble = [
        fitted(
            labelled,
            recipe,
            stage(f"Teacher {n} on {len(labelled)} films.", TEACHING_SHARE / teachers, start, n),
        )
        for n in range(1, teachers + 1)
    ]
    unlabelled = [case for case in weighed if not case.example.answer]
    student_run = stage(f"Student, with {len(unlabelled)} more films.", STUDENT_SHARE, ensemble[0])
    soft = soft_labels(ensemble, unlabelled, student_run)
    taught = [_with_read(case, _READ_OF_LUNGS[tuple(soft[case.digest].lungs > 0.5)]) for case in unlabelled]
    student = fitted(
        [*labelled, *taught], replace(recipe, learning_rate=recipe.learning_rate / 2), student_run, soft
    )
    note(f"Choosing the operating point on {len(split.calibration)} films.")
    student = replace(student, mirrors=True)
    return replace(
        student,
        calibration=calibration_elsewhere(student, split.calibration, run.seed),
        calibrated_on=frozenset(case.digest for case in split.calibration),
    )


def with_weak_label(case: FilmCase) -> FilmCase:
    """An unlabelled film is taken as bilateral if NIH found oedema, and as clear if no opacity."""
    findings = set(case.example.findings)
    if case.example.answer or not findings:
        return case
    if "edema" in findings:
        return _with_read(case, Read.BILATERAL)
    return _with_read(case, Read.ABSENT) if findings <= _CLEAR_FINDINGS else case


def soft_labels(
    teachers: Sequence[Classifier], cases: Sequence[FilmCase], run: FilmRun
) -> Mapping[str, SoftLabel]:
    """The teachers' mean probabilities, by the film's digest."""

    @torch.no_grad()
    def of(teacher: Classifier, film: np.ndarray) -> np.ndarray:
        output = teacher.network.decide(teacher.features([film]))
        return torch.cat([output.lungs[0], output.opacity.flatten()]).sigmoid().cpu().numpy()

    def compute(run: FilmRun) -> np.ndarray:
        return np.array([np.mean([of(teacher, case.film) for teacher in teachers], axis=0) for case in cases])

    rows = run.remembered(compute, len(teachers), identities(cases))
    return {
        case.digest: SoftLabel(row[:2], row[2:].reshape(8, 8)) for case, row in zip(cases, rows, strict=True)
    }


def calibration_elsewhere(classifier: Classifier, cases: Sequence[FilmCase], seed: int = 0) -> Calibration:
    """A temperature and an operating point for the labelled cases as other hospitals would give them."""
    random = np.random.default_rng(seed)
    copies = list(cases) * CALIBRATION_COPIES
    logits = classifier.logits([cv2.equalizeHist(as_from_elsewhere(case.film, random)) for case in copies])
    classes = classes_of(copies)
    return with_operating_point(fit_calibration(logits, classes), logits, classes)


def _with_read(case: FilmCase, read: Read) -> FilmCase:
    return replace(case, example=replace(case.example, answer=read.answer, read=read))
