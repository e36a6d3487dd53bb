"""Retraining a studies folder's model on its adjudicated labels."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pleura.cxr.classifier import KIND, Classifier
from pleura.cxr.evaluation import Scored
from pleura.cxr.examples import Assumptions, FilmCase, FilmExample
from pleura.cxr.labels import PRESENT, Answer
from pleura.cxr.metrics import ranking
from pleura.cxr.picture_check import PictureCheck
from pleura.cxr.reads import adjudicated, reads_in_folder
from pleura.cxr.settings import FINE_TUNING, Recipe
from pleura.cxr.splits import hold_out
from pleura.cxr.training import FilmRun, train_on
from pleura.errors import PleuraError
from pleura.notices import failures_among
from pleura.studies.folder import StudiesFolder
from pleura.training.driver import Plan, is_gain, run_retraining
from pleura.training.loop import Progress
from pleura.training.run import Run
from pleura.training.versions import ModelVersions, Verdict

MINUTES = 10
# Of present and of absent films. With fewer, one film would decide which model is served.
MIN_HELD_OUT = 3


def retrain(
    studies: Path,
    *,
    minutes: float = MINUTES,
    recipe: Recipe = FINE_TUNING,
    assumed: Assumptions | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    should_stop: Callable[[], bool] | None = None,
) -> Verdict:
    """Fine-tune the current model. The result replaces it only if it ranks held-out films better."""
    folder = StudiesFolder(studies)
    plan = partial(_plan, folder, recipe, assumed or Assumptions())
    return run_retraining(
        folder, KIND, plan, minutes=minutes, on_progress=on_progress, should_stop=should_stop
    )


def _plan(
    folder: StudiesFolder, recipe: Recipe, assumed: Assumptions, versions: ModelVersions
) -> Plan[Classifier]:
    """Readers see its errors, so they count no decided films: a count would show when two reads agree."""
    images, problems = reads_in_folder(folder)
    if not assumed.own_patients and not all(example.patient for example, _ in images):
        raise PleuraError(
            "Some films have no patient, so one patient could stand in both training and validation. "
            "List them in patients.csv (file,patient), or, if no patient has two films, train with "
            "--each-film-own-patient (`each_film_own_patient` on a server)."
        )
    current = Classifier.load(versions.folder())
    cases = _cases(adjudicated(images), None if assumed.upright else current.check, problems)
    training, held_out = hold_out(cases, recipe.calibration_share, 0, current.trained_on)
    counts = [Counter(case.example.answer for case in part) for part in (training, held_out)]
    if min(count[answer] for count in counts for answer in (Answer.PRESENT, Answer.ABSENT)) < MIN_HELD_OUT:
        raise PleuraError(
            f"Training, and validation on {recipe.calibration_share:.0%} of the adjudicated films, each "
            f"need at least {MIN_HELD_OUT} present and {MIN_HELD_OUT} absent. Label more patients' films."
        )
    return Plan(
        "fine-tuning",
        {case.digest: str(case.example.read or case.example.answer) for case in training},
        partial(_train, training, held_out, recipe),
        partial(_judge, len(training), held_out, failures_among(problems)),
        current.trained_on,
    )


def _cases(
    examples: Sequence[FilmExample], check: PictureCheck | None, problems: list[str]
) -> list[FilmCase]:
    cases = []
    for example in examples:
        try:
            cases.append(FilmCase.read(example, check))
        except PleuraError as error:
            problems.append(str(error))
    return cases


def _train(
    training: Sequence[FilmCase], held_out: Sequence[FilmCase], recipe: Recipe, start: Path, run: Run
) -> Classifier:
    current = Classifier.load(start)
    candidate = train_on(training, held_out, recipe, FilmRun(**vars(run), start=current))
    return replace(candidate, check=current.check)


def _judge(
    trained: int,
    held_out: Sequence[FilmCase],
    problems: Sequence[str],
    served: Path,
    candidate: Classifier,
    run: Run,
) -> tuple[Verdict, Classifier]:
    before, after = _auroc(Classifier.load(served), held_out), _auroc(candidate, held_out)
    outcome = "The new model is served" if is_gain(before, after) else "The current model stays"
    reason = f"{outcome}: AUROC on {len(held_out)} held-out films went from {before:.3f} to {after:.3f}."
    if problems:
        reason += f" There were {len(problems)} problems; the first: {problems[0]}"
    data = {"training_films": trained, "validation_films": len(held_out)}
    return Verdict(is_gain(before, after), reason, None, {"auroc": after}, {"auroc": before}, data), candidate


def _auroc(classifier: Classifier, cases: Sequence[FilmCase]) -> float:
    scored = Scored([case.example for case in cases], classifier.classify([case.film for case in cases]))
    return ranking(scored.truth == PRESENT, scored.risk, np.ones(len(cases)))["auroc"]
