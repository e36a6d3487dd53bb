"""The labels of whole cycles, as reports and exports take them from a studies folder."""

from collections.abc import Sequence
from pathlib import Path

from pleura.analysis.measures import LabelledPhase
from pleura.errors import PleuraError
from pleura.imaging.label import Label
from pleura.studies.seeds import find_seeds, read_seeds
from pleura.studies.states import CHECKED, organs_in
from pleura.studies.store import Studies
from pleura.studies.subjects import Phase, Subject


class Cycles:
    """The named subjects; else all that have a label, or all of them if the model is to `predict`."""

    def __init__(self, folder: Path, ids: Sequence[str] = (), *, predict: bool = False) -> None:
        self.studies = studies = Studies(folder)
        self.problems = [] if ids else studies.problems
        self.subjects = [studies.subject(subject_id) for subject_id in dict.fromkeys(ids)] or [
            subject for subject in studies.subjects if predict or any(map(self._has_label, subject.phases))
        ]
        if not self.subjects:
            lacking = "labels. Submit some, or pass --predict" if studies.subjects else "usable images"
            raise PleuraError(" ".join([f"The studies folder has no {lacking}.", *self.problems]))
        self.asked_for = self.subjects if ids else studies.subjects
        unlabelled = len(self.asked_for) - len(self.subjects)
        self.note = f"{unlabelled} subject(s) without labels were left out." if unlabelled else ""
        self._segmenter = None
        if predict:
            from pleura.segmentation.segmenter import Segmenter
            from pleura.training.versions import ModelVersions

            self._segmenter = Segmenter.load(ModelVersions(studies).folder())

    def of(self, subject: Subject) -> list[LabelledPhase]:
        """The stored labels; when predicting, every organ that nobody has checked is predicted afresh."""
        cycle = []
        for phase in subject.phases:
            stored = self.studies.read_label(phase)
            label = stored.label if stored else Label.from_masks({}, phase.grid)
            cycle.append(LabelledPhase(label, organs_in(stored.states, CHECKED) if stored else frozenset()))
        if self._segmenter:
            from pleura.motion.propagation import propagate

            seeds = read_seeds(find_seeds(self.studies, subject))
            images = [self.studies.image(phase) for phase in subject.phases]
            for index, prediction in propagate(self._segmenter, images, seeds):
                cycle[index] = cycle[index]._replace(label=prediction.label)
        return cycle

    def _has_label(self, phase: Phase) -> bool:
        """A withheld label counts, so that its subject is listed as a failure."""
        try:
            return self.studies.current(phase) is not None
        except PleuraError:
            return True
