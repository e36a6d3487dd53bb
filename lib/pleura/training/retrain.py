"""Retraining the dMRI model on a studies folder's labels: what it learns from and is validated on."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from pleura.errors import PleuraError
from pleura.imaging.organs import ORGANS
from pleura.imaging.structures import OwnStructure, Structure
from pleura.segmentation.model import Model
from pleura.segmentation.segmenter import Segmenter
from pleura.studies.states import CHECKED, SCORABLE, organs_in
from pleura.studies.store import Studies
from pleura.studies.subjects import Subject
from pleura.training.driver import Plan, run_retraining
from pleura.training.examples import Example, with_structures
from pleura.training.gate import judge, judge_structure
from pleura.training.loop import Progress, time_spans
from pleura.training.own_structures import learn_structure
from pleura.training.recipes import DEFAULT_MINUTES, Recipe, recipe_named
from pleura.training.run import Run
from pleura.training.split import TrainingImages, image_checksum, people_of, validation_people
from pleura.training.versions import ModelVersions, Verdict

logger = logging.getLogger(__name__)

_IN_SLABS = " With nobody to set aside yet, it was validated on slices held out of the training scans."


class _Labelled(NamedTuple):
    """A phase with checked organs. `scorable` holds the edited and reviewed ones, if there are any."""

    subject: Subject
    checksum: str
    label_mark: str
    checked: Example
    scorable: Example | None


class _Part(NamedTuple):
    """What is learnt and judged as one: an own structure or, where `structure` is None, the organs."""

    structure: OwnStructure | None
    training: Sequence[Example]
    validation: Sequence[Example]
    in_slabs: bool

    @property
    def name(self) -> str:
        return self.structure.key if self.structure else "the organs"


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
        if not any(phase.scorable for phase in labelled):
            raise PleuraError(
                "There is nothing to learn yet: correct at least one organ and submit it first."
            )
        set_aside = _validation_subjects(studies, versions, labelled)
        learnt = [phase for phase in labelled if phase.subject not in set_aside]
        if not learnt:
            raise PleuraError("Only validation subjects have labels. Label another subject first.")
        parts = _parts(learnt, [phase for phase in labelled if phase.subject in set_aside])
        # Slices that one run trained on must not validate the run that resumes it.
        in_slabs = [part.name for part in parts if part.in_slabs]
        held_out = f"-in-slabs-{sha256(repr(in_slabs).encode()).hexdigest()[:6]}" if in_slabs else ""
        return Plan(
            f"{recipe}{reflections}{held_out}",
            {phase.checksum: phase.label_mark for phase in learnt},
            partial(_train, train, parts),
            partial(_judge, recipe, parts),
            TrainingImages.of([versions.folder()], studies).checksums,
        )

    minutes = DEFAULT_MINUTES[recipe] if minutes is None else minutes
    return run_retraining(
        studies, "dmri", plan, minutes=minutes, on_progress=on_progress, should_stop=should_stop
    )


def validation_examples(studies: Studies, learnt: TrainingImages) -> list[Example]:
    """The labels that can score a model from elsewhere, which has `learnt` from these images here.

    They are those of the people set aside; while there are none, of the people whom the served model has not
    learnt from; and else of anyone, which favours the served model.
    """
    studies.people.check()
    versions, labelled = ModelVersions(studies), _labelled(studies)
    set_aside = _validation_subjects(studies, versions, labelled) if labelled else set()

    def unseen_by(images: TrainingImages, phases: Sequence[_Labelled]) -> list[_Labelled]:
        seen = {studies.person(s) for s in studies.subjects if images.include(studies, [s])}
        return [phase for phase in phases if studies.person(phase.subject) not in seen]

    usable = unseen_by(learnt, [phase for phase in labelled if phase.scorable])
    chosen = (
        [phase for phase in usable if phase.subject in set_aside]
        or unseen_by(TrainingImages.of([versions.folder()], studies), usable)
        or usable
    )
    return [phase.scorable for phase in chosen if phase.scorable]


def _parts(learnt: Sequence[_Labelled], set_aside: Sequence[_Labelled]) -> list[_Part]:
    """The organs, then each solid own structure, so far as there are labels to learn from and to judge by."""
    checked = [phase.checked for phase in learnt]
    traced = {one for example in checked for one in example.traced}
    solid = sorted(one for one in traced if isinstance(one, OwnStructure) and not one.is_sheet)
    parts = []
    for structure in (None, *solid):
        wanted = frozenset[Structure]([structure] if structure else ORGANS)
        training = with_structures(checked, wanted)
        validation, in_training = (
            with_structures((phase.scorable for phase in phases if phase.scorable), wanted)
            for phases in (set_aside, learnt)
        )
        if in_slabs := not validation:
            training = [example.in_slabs(held_out=False) for example in training]
            validation = [example.in_slabs(held_out=True) for example in in_training]
        if training and validation:
            parts.append(_Part(structure, training, validation, in_slabs))
    if not parts:
        raise PleuraError(
            "There is nothing to learn yet: correct an organ or a solid structure in a subject that is not "
            "set aside for validation. Sheets are not learnt."
        )
    return parts


def _train(recipe: Recipe, parts: Sequence[_Part], start: Path, run: Run) -> Model:
    model = Model.load(start)
    own = sum(part.structure is not None for part in parts)
    # The own structures together get as much time as the organs.
    shares = {part.name: 1 / own if part.structure else 1 for part in parts}
    for part, (_, span) in zip(parts, time_spans(shares), strict=True):
        if part.structure is None:
            model = recipe(model, part.training, run.part(span))
        else:
            learnt = learn_structure(model, part.structure, part.training, run.part(span))
            model = replace(model, structures=model.structures | {part.structure: learnt})
    return model


def _judge(recipe: str, parts: Sequence[_Part], folder: Path, new: Model, run: Run) -> tuple[Verdict, Model]:
    """Each part is judged alone, and only those that pass change the served model."""
    served = kept = Model.load(folder)
    verdicts = []
    for part in parts:
        if (structure := part.structure) is None:
            tried = replace(new, structures=served.structures)
            verdict = judge(Segmenter(served), Segmenter(tried), part.validation, run.pause)
        else:
            learnt = new.structures[structure]
            tried = replace(kept, structures=kept.structures | {structure: learnt})
            verdict = judge_structure(
                Segmenter(kept), Segmenter(tried), structure, part.validation, run.pause
            )
            # `new` is stored if nothing passes, and can still be served by hand.
            learnt = replace(learnt, dice=verdict.scores.get(structure.key, 0))
            tried.structures[structure] = new.structures[structure] = learnt
        kept = tried if verdict.served else kept
        verdicts.append(replace(verdict, reason=verdict.reason + _IN_SLABS * part.in_slabs))
    whole = Verdict(
        kept is not served,
        " ".join(verdict.reason for verdict in verdicts),
        scores={name: score for verdict in verdicts for name, score in verdict.scores.items()},
        previous_scores={
            name: score for verdict in verdicts for name, score in verdict.previous_scores.items()
        },
        data={
            "recipe": recipe,
            "training": list(dict.fromkeys(one.id for part in parts for one in part.training)),
            "validation": list(dict.fromkeys(one.id for part in parts for one in part.validation)),
        },
    )
    return whole, kept if whole.served else new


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
