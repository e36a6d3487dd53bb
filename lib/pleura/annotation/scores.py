"""How sure each model version is of each organ in each phase. Kept in the index, so a restart loses none."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from pleura.imaging.structures import Structure, structure_keyed
from pleura.studies.folder import StudiesFolder
from pleura.studies.index import IndexTable
from pleura.studies.subjects import Phase


class PhaseScore(NamedTuple):
    """`inputs` tells which images and labels it was computed from."""

    inputs: str
    confidence: Mapping[Structure, float]

    @property
    def need(self) -> float:
        """The Dice error to expect, summed over organs. A scan in which nothing was found needs a person."""
        return len(self.confidence) - sum(self.confidence.values()) if self.confidence else 1.0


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
                self._table = IndexTable(self._folder, f"scores {model_version}")
                with suppress(ValueError, TypeError, LookupError, AttributeError):
                    for phase_id, (inputs, by_name) in self._table.items():
                        confidence = {structure_keyed(name): value for name, value in by_name.items()}
                        self._scores[phase_id] = PhaseScore(inputs, confidence)
            return self._scores

    def record(
        self, model_version: str, phase: Phase, inputs: str, confidence: Mapping[Structure, float]
    ) -> None:
        rounded = {organ: round(float(value), 4) for organ, value in confidence.items()}
        with self._lock:
            self.of(model_version)
            self._scores[phase.id] = PhaseScore(inputs, rounded)
            self._table.set(phase.id, [inputs, {organ.key: value for organ, value in rounded.items()}])
