"""How sure each model version is of each organ in each phase. Kept in the index, so a restart loses none."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from pleura.imaging.structures import Structure, structure_keyed
from pleura.motion.phase_agreement import Volumes, agreement, comparable_volumes
from pleura.segmentation.prediction import Prediction
from pleura.studies.folder import StudiesFolder
from pleura.studies.index import IndexTable
from pleura.studies.subjects import Phase, Subject

Value = TypeVar("Value")


class PhaseScore(NamedTuple):
    """`inputs` tells which images and labels it was computed from.

    `alone` is the model's confidence from this phase only, and `agreement` the most that the subject's other
    scored phases allow. `flags` are the reasons not to trust a structure.
    """

    inputs: str
    alone: Mapping[Structure, float]
    volumes_ml: Volumes
    agreement: Mapping[Structure, float]
    flags: Mapping[Structure, Sequence[str]]

    @property
    def confidence(self) -> dict[Structure, float]:
        """A structure that only the other phases show has 0."""
        lower = {one: most for one, most in self.agreement.items() if most < self.alone.get(one, 1)}
        return {**self.alone, **lower}

    @property
    def need(self) -> float:
        """The Dice error to expect, summed over organs. A scan in which nothing was found needs a person."""
        confidence = self.confidence
        return len(confidence) - sum(confidence.values()) if confidence else 1.0


class PhaseScores:
    def __init__(self, folder: StudiesFolder) -> None:
        self._folder = folder
        self._version = ""
        self._scores: dict[str, PhaseScore] = {}
        self._lock = threading.RLock()

    def of(self, model_version: str) -> Mapping[str, PhaseScore]:
        """Phase id -> its latest score."""
        with self._lock:
            if model_version != self._version:
                self._version, self._scores = model_version, {}
                self._table = IndexTable(self._folder, f"phase scores {model_version}")
                with suppress(ValueError, TypeError, LookupError, AttributeError):
                    for phase_id, (inputs, *by_name) in self._table.items():
                        self._scores[phase_id] = PhaseScore(inputs, *map(_by_structure, by_name))
            return self._scores

    def record(
        self, model_version: str, subject: Subject, phase: Phase, inputs: str, prediction: Prediction
    ) -> None:
        """Score a phase, and compare it with those of the subject that were scored from the same inputs."""
        rounded = {one: round(float(value), 4) for one, value in prediction.confidence.items()}
        flags = {one: list(reasons) for one, reasons in prediction.flags.items()}
        new = PhaseScore(inputs, rounded, comparable_volumes(prediction.label), {}, flags)
        with self._lock:
            known = self.of(model_version)
            cycle = {one.id: known[one.id] for one in subject.phases if one.id in known} | {phase.id: new}
            cycle = {key: score for key, score in cycle.items() if score.inputs == inputs}
            limits = agreement([score.volumes_ml for score in cycle.values()])
            for (key, score), most in zip(cycle.items(), limits, strict=True):
                # A person's own tracing has a confidence of 1, whatever the model finds in other phases.
                score = score._replace(agreement={s: v for s, v in most.items() if score.alone.get(s) != 1})
                if score != known.get(key):
                    self._scores[key] = score
                    self._table.set(key, [inputs, *({s.key: v for s, v in by.items()} for by in score[1:])])


def _by_structure(by_name: Mapping[str, Value]) -> dict[Structure, Value]:
    return {structure_keyed(name): value for name, value in by_name.items()}
