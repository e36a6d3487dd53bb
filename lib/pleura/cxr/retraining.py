"""Retraining a studies folder's model on its adjudicated labels."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from pleura.cxr.classifier import KIND, Classifier
from pleura.cxr.evaluation import Scored
from pleura.cxr.examples import Case
from pleura.cxr.labels import PRESENT
from pleura.cxr.metrics import ranking
from pleura.cxr.reads import adjudicated, reads_in_folder
from pleura.cxr.settings import FINE_TUNING, Recipe
from pleura.cxr.training import Run, hold_out, require_both_answers, train_on
from pleura.errors import PleuraError
from pleura.studies.folder import StudiesFolder
from pleura.training.loop import Progress
from pleura.training.ranks import from_leader
from pleura.training.versions import ModelVersions, Verdict

# Of present and of absent films. With fewer, one film would decide which model is served.
MIN_HELD_OUT = 3


def retrain(
    studies: Path,
    *,
    minutes: float,
    recipe: Recipe = FINE_TUNING,
    on_progress: Callable[[Progress], None] | None = None,
    should_stop: Callable[[], bool] | None = None,
) -> Verdict:
    """Fine-tune the current model. The result replaces it only if it ranks held-out films better."""
    folder = StudiesFolder(studies)
    cases, problems = from_leader(lambda: _decided_cases(folder))
    versions = ModelVersions(folder, KIND)
    current = Classifier.load(from_leader(versions.folder))
    training, held_out = hold_out(cases, recipe.calibration_share, 0, current.trained_on)
    purpose = f"Validation, on {recipe.calibration_share:.0%} of {len(cases)} adjudicated films,"
    require_both_answers(held_out, purpose, MIN_HELD_OUT)
    run = Run(current, minutes, scratch=versions.unfinished, on_progress=on_progress, should_stop=should_stop)
    candidate = train_on(training, held_out, recipe, run)

    before, after = _auroc(current, held_out), _auroc(candidate, held_out)
    outcome = "The new model is served" if after > before else "The current model stays"
    reason = f"{outcome}: AUROC on {len(held_out)} held-out films went from {before:.3f} to {after:.3f}."
    if problems:
        reason += f" {len(problems)} films were left out; the first: {problems[0]}"
    data = {"training_films": len(training), "validation_films": len(held_out)}
    verdict = Verdict(after > before, reason, None, {"auroc": after}, {"auroc": before}, data)
    return from_leader(lambda: versions.add(candidate.save, verdict))


def _decided_cases(folder: StudiesFolder) -> tuple[list[Case], list[str]]:
    images, problems = reads_in_folder(folder)
    cases = []
    for example in adjudicated(images):
        try:
            cases.append(Case.read(example))
        except (PleuraError, OSError) as error:
            problems.append(f"{example.path.name}: {error}")
    return cases, problems


def _auroc(classifier: Classifier, cases: list[Case]) -> float:
    scored = Scored([case.example for case in cases], classifier.classify([case.film for case in cases]))
    return ranking(scored.truth == PRESENT, scored.risk, np.ones(len(cases)))["auroc"]
