"""Predictions for phases, each computed once.

A prediction is filed under everything that it came from: the model, the images and the subject's checked
labels. So a new label or model version invalidates what was derived from the old one by itself.
"""

import hashlib
import threading
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from cachetools import LRUCache

from pleura.concurrency import Activity, KeyedLocks
from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.volume import Grid, Volume
from pleura.motion.cycle import Cycle
from pleura.motion.propagation import propagate
from pleura.segmentation.prediction import Prediction
from pleura.server.dmri.overview import Overview
from pleura.server.dmri.scores import Scores
from pleura.server.dmri.served_model import ServedModel
from pleura.studies.subjects import Phase, Subject

DEFAULT_METHOD = "carry"

_PREDICTIONS_KEPT_BYTES = 40_000_000
_CYCLES_KEPT = 2
# More at once would only share the same cores, and each needs memory.
_MOST_AT_ONCE = 2


@dataclass(frozen=True)
class Packed:
    """A prediction at about a fiftieth of its size."""

    grid: Grid
    flat: bytes
    unreadable: bytes
    absent: frozenset[Organ]
    boxes: Mapping[Organ, Box]
    confidence: Mapping[Organ, float]

    @classmethod
    def of(cls, prediction: Prediction) -> Self:
        label = prediction.label
        flat = zlib.compress(label.flat.array.astype(np.uint8, copy=False).tobytes(), 1)
        unreadable = b"" if label.unreadable is None else zlib.compress(label.unreadable.tobytes(), 1)
        return cls(label.grid, flat, unreadable, label.absent, prediction.boxes, prediction.confidence)

    def unpacked(self) -> Prediction:
        def array(content: bytes, kind: type) -> np.ndarray:
            return np.frombuffer(zlib.decompress(content), kind).reshape(self.grid.shape)

        unreadable = array(self.unreadable, bool) if self.unreadable else None
        label = Label(Volume(array(self.flat, np.uint8), self.grid.affine), self.absent, unreadable)
        return Prediction(label, self.boxes, self.confidence)


class Proposer:
    def __init__(self, overview: Overview, model: ServedModel) -> None:
        self.model = model
        self.scores = Scores(overview.studies)
        self._overview = overview
        self._predictions = LRUCache[tuple[str, ...], Packed](
            _PREDICTIONS_KEPT_BYTES, lambda packed: 4000 + len(packed.flat) + len(packed.unreadable)
        )
        self._cycles = LRUCache[tuple[str, ...], Cycle](_CYCLES_KEPT)
        self._lock = threading.Lock()
        self._computing = KeyedLocks()
        self.slots = threading.Semaphore(_MOST_AT_ONCE)
        self.someone_waits = Activity()

    def segment(self, image: Volume, **options: Any) -> Prediction:
        with self.slots:
            return self.model.current().segmenter.segment(image, **options)

    def propagated(self, subject: Subject, phase: Phase, method: str = DEFAULT_METHOD) -> Prediction:
        """The phase's checked organs, and the others from the subject's checked labels or else from DL-R."""
        for other in subject.phases:
            self._overview.status(other)
        index = subject.phases.index(phase)
        inputs = self.inputs(subject)
        model = self.model.current()
        key = (phase.id, method, model.version, inputs)
        with self._computing[key]:
            with self._lock:
                packed = self._predictions.get(key)
            if packed:
                return packed.unpacked()
            with self.slots:
                seeds = self.seeds(subject)
                [(_, prediction)] = propagate(
                    model.segmenter, self.cycle(subject), seeds, method=method, wanted=[index]
                )
            # A label may have arrived between making the key and reading the seeds.
            if inputs == self.inputs(subject):
                packed = Packed.of(prediction)
                with self._lock:
                    self._predictions[key] = packed
                if method == DEFAULT_METHOD:
                    self.scores.record(model.version, phase, inputs, prediction.confidence)
        return prediction

    def inputs(self, subject: Subject) -> str:
        """A digest of the subject's images and checked labels, as the overview knows them."""
        marks = []
        for phase in subject.phases:
            status = self._overview.known_status(phase) or self._overview.status(phase)
            label = status.version and status.checked and (status.version.digest, sorted(status.checked))
            marks.append((phase.signature, label or None))
        return hashlib.sha256(repr(marks).encode()).hexdigest()[:16]

    def seeds(self, subject: Subject) -> dict[int, Label]:
        stored = {index: self._overview.label(phase) for index, phase in enumerate(subject.phases)}
        return {index: label.only() for index, label in stored.items() if label and label.version.checked}

    def cycle(self, subject: Subject) -> Cycle:
        """Kept, because registrations do not depend on labels."""
        key = (subject.id, *(phase.signature for phase in subject.phases))
        with self._lock:
            if key not in self._cycles:
                self._cycles[key] = Cycle(subject.phases, self._overview.image)
            return self._cycles[key]
