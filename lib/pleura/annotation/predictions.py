"""Everything that the served model computes, two things at a time.

A propagated phase is kept under all that it came from: the model, the images and the subject's checked
labels. So a new label or model version invalidates what was derived from the old one by itself.
"""

import hashlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from cachetools import LRUCache

from pleura.annotation.catalogue import Catalogue
from pleura.annotation.model_threads import Computed, ModelThreads
from pleura.annotation.motions import Motions
from pleura.annotation.packing import PackedPrediction
from pleura.annotation.scores import PhaseScore, PhaseScores
from pleura.concurrency import Activity, KeyedLocks
from pleura.errors import PleuraError
from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.structures import Structure
from pleura.imaging.volume import Volume
from pleura.motion.propagation import propagate
from pleura.segmentation.clicks import Scope, lasso, refine
from pleura.segmentation.corrections import Slices
from pleura.segmentation.prediction import Prediction
from pleura.segmentation.segmenter import Segmenter, check_extent
from pleura.segmentation.spread import Spread, spread
from pleura.studies.seeds import find_seeds, read_seeds
from pleura.studies.store import Studies
from pleura.studies.subjects import Phase, Subject
from pleura.training.model_names import model_name
from pleura.training.versions import ModelVersions

DEFAULT_METHOD = "carry"

_PREDICTIONS_KEPT_BYTES = 40_000_000


class Predictor:
    """`someone_waits` is busy while a person's request is being computed."""

    def __init__(self, studies: Studies, catalogue: Catalogue) -> None:
        self.someone_waits = Activity()
        self._studies, self._catalogue = studies, catalogue
        self._models, self._scores = ModelVersions(studies), PhaseScores(studies)
        self._predictions = LRUCache[tuple[str, ...], PackedPrediction](
            _PREDICTIONS_KEPT_BYTES, lambda packed: packed.size
        )
        self.motions = Motions(catalogue.image)
        self._lock = threading.Lock()
        self._computing = KeyedLocks()
        self._threads = ModelThreads()

    def compute(self, work: Callable[[], Computed]) -> Computed:
        """Run something heavy once it is its turn."""
        return self._threads.compute(work)

    def segmenter(self) -> Segmenter:
        """A new version takes over at the next call."""
        return self._models.pinned().load(Segmenter.load)

    def model_version(self) -> str:
        return self._models.pinned().version

    def model_name(self) -> str:
        return model_name(self._models.pinned())

    def scores(self) -> Mapping[str, PhaseScore]:
        return self._scores.of(self.model_version())

    def is_scored(self, subject: Subject, phase: Phase) -> bool:
        score = self.scores().get(phase.id)
        return score is not None and score.inputs == self._inputs(subject)

    def segment(self, image: Volume, **options: Any) -> Prediction:
        """By default, every structure of the folder that the model can propose."""
        options = {"organs": self._studies.structures} | options
        return self.compute(lambda: self.segmenter().segment(image, **options))

    def refine(
        self,
        image: Volume,
        label: Label,
        organ: Structure,
        inside: np.ndarray,
        outside: np.ndarray,
        scope: Scope | None,
    ) -> Label:
        return self.compute(lambda: refine(self.segmenter(), image, label, organ, inside, outside, scope))

    def lasso(
        self, image: Volume, label: Label, organ: Structure, loop: np.ndarray, scope: Scope, *, add: bool
    ) -> Label:
        return self.compute(lambda: lasso(self.segmenter(), image, label, organ, loop, scope, add=add))

    def spread(self, image: Volume, label: Label, organ: Structure, right: Slices) -> Spread:
        return self.compute(lambda: spread(self.segmenter(), image, label, organ, right))

    def doubtful_point(self, image: Volume, label: Label, organ: Structure) -> np.ndarray:
        """In RAS: the place, on the sagittal slice, where ABCNet agrees least with the organ's mask."""
        return self.compute(lambda: _doubtful_point(self.segmenter(), image, label, organ))

    def propagated(self, subject: Subject, phase: Phase, method: str = DEFAULT_METHOD) -> Prediction:
        """The phase's checked organs, and the others from the subject's checked labels or else from DL-R."""
        for other in subject.phases:
            self._catalogue.status(other)
        inputs, version = self._inputs(subject), self.model_version()
        key = (phase.id, method, version, inputs)
        with self._computing[key]:
            with self._lock:
                packed = self._predictions.get(key)
            if packed:
                return packed.unpacked()
            [(_, prediction)] = self.propagating(subject, self.seeds(subject), [phase], method)
            # A label or a model may have arrived since the key was made.
            if (inputs, version) == (self._inputs(subject), self.model_version()):
                packed = PackedPrediction(prediction)
                with self._lock:
                    self._predictions[key] = packed
                if method == DEFAULT_METHOD:
                    self._scores.record(version, subject, phase, inputs, prediction)
        return prediction

    def propagating(
        self,
        subject: Subject,
        seeds: Mapping[int, Label],
        phases: Sequence[Phase],
        method: str,
        should_stop: Callable[[], bool] = bool,
    ) -> Iterator[tuple[Phase, Prediction]]:
        """Phase by phase, so that other people's requests get their turn in between."""
        # Registration comes before the segmenter's own check, and its memory grows with the field of view.
        for phase in (*phases, *(subject.phases[index] for index in seeds)):
            check_extent(phase.grid)
        wanted = [subject.phases.index(phase) for phase in phases]
        # Boxes pass from phase to phase, so they cannot be shared out.
        lanes = min(self._threads.lanes if method == DEFAULT_METHOD else 1, len(wanted))
        options: dict[str, Any] = {"should_stop": should_stop, "structures": self._studies.structures}
        segmenter = self.segmenter()
        with self.motions.using(subject) as cycle:
            counts = {
                propagate(segmenter, cycle, seeds, method=method, wanted=share, **options): len(share)
                for share in (wanted[lane::lanes] for lane in range(lanes))
            }
            for index, prediction in self._threads.side_by_side(counts):
                yield subject.phases[index], prediction

    def seeds(self, subject: Subject) -> dict[int, Label]:
        return read_seeds(find_seeds(self._studies, subject, skip_withheld=True))

    def _inputs(self, subject: Subject) -> str:
        """A digest of the structures, and of the subject's images and checked labels in the catalogue."""
        marks: list[object] = [own.key for own in self._studies.structures.own]
        for phase in subject.phases:
            status = self._catalogue.known_status(phase) or self._catalogue.status(phase)
            label = status.version and status.checked and (status.version.digest, sorted(status.checked))
            marks.append((phase.signature, label or None))
        return hashlib.sha256(repr(marks).encode()).hexdigest()[:16]


def _doubtful_point(segmenter: Segmenter, image: Volume, label: Label, organ: Structure) -> np.ndarray:
    if not isinstance(organ, Organ):
        raise PleuraError(f"The model cannot say where {organ.key} is in doubt. It does so for organs only.")
    scan = segmenter.prepare(image)
    mask = label.on(scan.grid).mask(organ)
    if (box := Box.around(mask)) is None:
        raise PleuraError(f"There is no {organ.key} in this phase.")
    disagreement = mask.astype(np.float32)
    if outline := segmenter.delineate(scan, {organ: box}).get(organ):
        disagreement[outline.region] -= (1 + np.tanh(outline.logits / 2)) / 2
    sagittal = int(np.abs(disagreement).sum(axis=(1, 2)).argmax())
    within = np.unravel_index(np.abs(disagreement[sagittal]).argmax(), mask.shape[1:])
    return scan.grid.to_world([sagittal, *within])
