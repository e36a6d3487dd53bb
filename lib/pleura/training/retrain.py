"""Retraining the dMRI model on a studies folder's labels: what it learns from and is validated on."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pleura.errors import PleuraError
from pleura.segmentation.model import Model
from pleura.segmentation.segmenter import Segmenter
from pleura.studies.states import CHECKED, SCORABLE, organs_in
from pleura.studies.store import Studies
from pleura.studies.subjects import Subject
from pleura.training.driver import Plan, run_retraining
from pleura.training.examples import Example
from pleura.training.gate import judge
from pleura.training.loop import Progress
from pleura.training.recipes import DEFAULT_MINUTES, Recipe, recipe_named
from pleura.training.run import Run
from pleura.training.split import TrainingImages, image_checksum, people_of, validation_people
from pleura.training.versions import ModelVersions, Verdict

logger = logging.getLogger(__name__)


class _Labelled(NamedTuple):
    """A phase with checked organs. `scorable` holds the edited and reviewed ones, if there are any."""

    subject: Subject
    checksum: str
    label_mark: str
    checked: Example
    scorable: Example | None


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

    def plan(versions: ModelVersions) -> Plan[Model]:
        studies.people.check()
        labelled = _labelled(studies)
        set_aside = _validation_subjects(studies, versions, labelled)
        learnt = [phase for phase in labelled if phase.subject not in set_aside]
        if not learnt:
            raise PleuraError("Only validation subjects have labels. Label another subject first.")
        training = [phase.checked for phase in learnt]
        validation = [phase.scorable for phase in labelled if phase.subject in set_aside and phase.scorable]
        if in_slabs := not validation:
            training = [example.in_slabs(held_out=False) for example in training]
            validation = [phase.scorable.in_slabs(held_out=True) for phase in learnt if phase.scorable]
        data = {
            "recipe": recipe,
            "training": [example.id for example in training],
            "validation": [example.id for example in validation],
        }
        return Plan(
            f"{recipe}{reflections}{'-in-slabs' * in_slabs}",
            {phase.checksum: phase.label_mark for phase in learnt},
            partial(_train, train, training),
            partial(_judge, validation, data, in_slabs),
            TrainingImages.of([versions.folder()], studies).checksums,
        )

    minutes = DEFAULT_MINUTES[recipe] if minutes is None else minutes
    return run_retraining(
        studies, "dmri", plan, minutes=minutes, on_progress=on_progress, should_stop=should_stop
    )


def _train(recipe: Recipe, examples: Sequence[Example], start: Path, run: Run) -> Model:
    return recipe(Model.load(start), examples, run)


def _judge(
    validation: Sequence[Example], data: Mapping[str, Any], in_slabs: bool, served: Path, new: Model, run: Run
) -> Verdict:
    verdict = judge(Segmenter.load(served), Segmenter(new), validation, run.pause)
    note = " With nobody to set aside yet, it was validated on slices held out of the training scans."
    return replace(verdict, reason=verdict.reason + note * in_slabs, data=data)


def _labelled(studies: Studies) -> list[_Labelled]:
    problems: list[str] = []
    labelled = []
    for subject, phase, stored in studies.labelled(problems):
        if organs := organs_in(stored.states, CHECKED):
            mark = " ".join([stored.version.digest, *sorted(organ.key for organ in organs)])
            checked = Example.stored(studies, phase, stored, CHECKED)
            can_score = organs_in(stored.states, SCORABLE)
            scorable = Example.stored(studies, phase, stored, SCORABLE) if can_score else None
            labelled.append(_Labelled(subject, image_checksum(studies, phase), mark, checked, scorable))
    for problem in problems:
        logger.warning("Left out of training: %s", problem)
    if not any(phase.scorable for phase in labelled):
        raise PleuraError("There is nothing to learn yet: correct at least one organ and submit it first.")
    return labelled


def _validation_subjects(
    studies: Studies, versions: ModelVersions, labelled: Collection[_Labelled]
) -> set[Subject]:
    checksums = defaultdict(set)
    for phase in labelled:
        checksums[phase.subject].add(phase.checksum)
    people = people_of(studies, checksums)
    subjects_of = defaultdict(list)
    for subject, person in people.items():
        subjects_of[person].append(subject)
    # Of every version, since any of them can be served again.
    learnt = TrainingImages.of([versions.folder(verdict.version) for verdict in versions.all()], studies)

    def was_trained_on(person: str) -> bool:
        codes = {studies.person(subject) for subject in subjects_of[person]}
        return learnt.include(studies, (s for s in studies.subjects if studies.person(s) in codes))

    set_aside = validation_people(
        versions.path / "split.json",
        {person: [subject.id for subject in subjects] for person, subjects in subjects_of.items()},
        {people[phase.subject] for phase in labelled if phase.scorable},
        was_trained_on,
    )
    return {subject for subject, person in people.items() if person in set_aside}
