"""Retraining on a studies folder's labels, and serving the result only if it is better."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from filelock import Timeout

from pleura.errors import PleuraError
from pleura.segmentation.model import Model
from pleura.segmentation.segmenter import Segmenter
from pleura.studies.folder import ConflictError
from pleura.studies.states import CHECKED, SCORABLE, organs_in
from pleura.studies.store import Studies
from pleura.training import ranks
from pleura.training.examples import Example
from pleura.training.gate import judge
from pleura.training.loop import Progress
from pleura.training.recipes import DEFAULT_MINUTES, recipe_named
from pleura.training.run import Run, Stopped
from pleura.training.split import validation_people
from pleura.training.versions import ModelVersions, Verdict

logger = logging.getLogger(__name__)

_STOPPED = Verdict(False, "Training was stopped. The next run goes on from here.")


def retrain(
    studies: Studies,
    *,
    minutes: float | None = None,
    recipe: str = "default",
    reflections: str = "",
    on_progress: Callable[[Progress], None] = lambda progress: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Verdict:
    """Train for `minutes` from the served model, then validate. A stopped run resumes at the next call."""
    train = recipe_named(recipe, reflections)
    minutes = DEFAULT_MINUTES[recipe] if minutes is None else minutes
    if not minutes > 0:
        raise PleuraError(f"Training needs more than 0 minutes, not {minutes}.")
    versions = ModelVersions(studies)
    with ExitStack() as held:

        def begin() -> tuple[int, list[Example], list[Example]]:
            try:
                held.enter_context(studies.lock("retrain").acquire(blocking=False))
            except Timeout:
                raise ConflictError("This studies folder is already being trained on.") from None
            return versions.current(), *_split_examples(studies, versions)

        base, training, validation = ranks.from_leader(begin)
        run = Run(
            minutes, versions.unfinished / f"{recipe}{reflections}-from-{base}", on_progress, should_stop
        )
        data = {
            "recipe": recipe,
            "from_version": base,
            "training": [example.id for example in training],
            "validation": [example.id for example in validation],
        }
        old = Model.load(versions.folder(base))
        try:
            new = train(old, training, run)
            return ranks.from_leader(lambda: _judged(versions, new, validation, run, data))
        except Stopped:
            return _STOPPED
        except PleuraError:
            shutil.rmtree(versions.unfinished, ignore_errors=True)
            raise


def _judged(
    versions: ModelVersions, new: Model, validation: list[Example], run: Run, data: dict[str, Any]
) -> Verdict:
    try:
        # The served model may have been rolled back meanwhile.
        verdict = judge(Segmenter.load(versions.folder()), Segmenter(new), validation, run.pause)
    except Stopped:
        return _STOPPED
    if validation[0].id in data["training"]:
        note = "With nobody to set aside yet, it was validated on slices held out of the training scans."
        verdict = replace(verdict, reason=f"{verdict.reason} {note}")
    return versions.add(new.save, replace(verdict, data=data))


def _split_examples(studies: Studies, versions: ModelVersions) -> tuple[list[Example], list[Example]]:
    checked: dict[str, list[Example]] = defaultdict(list)
    scorable: dict[str, list[Example]] = defaultdict(list)
    subjects_of = defaultdict(set)
    problems: list[str] = []
    for subject, phase, stored in studies.labelled(problems):
        person = studies.person(subject)
        for examples, states in ((checked, CHECKED), (scorable, SCORABLE)):
            if organs_in(stored.states, states):
                examples[person].append(Example.stored(studies, phase, stored, states))
                subjects_of[person].add(subject.id)
    for problem in problems:
        logger.warning("Left out of training: %s", problem)
    if not scorable:
        raise PleuraError("There is nothing to learn yet: correct at least one organ and submit it first.")
    set_aside = validation_people(versions.path / "split.json", subjects_of, scorable)
    training = [example for person in checked if person not in set_aside for example in checked[person]]
    validation = [example for person in scorable if person in set_aside for example in scorable[person]]
    if not training:
        raise PleuraError("Only validation subjects have labels. Label another subject first.")
    if validation:
        return training, validation
    return (
        [example.in_slabs(held_out=False) for example in training],
        [example.in_slabs(held_out=True) for examples in scorable.values() for example in examples],
    )
