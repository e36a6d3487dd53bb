"""The labels of whole cycles, as reports and exports take them from a studies folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pleura.analysis.measures import LabelledPhase
from pleura.analysis.quantities import (
    ACCEPTED,
    DRAFTED,
    PROPAGATED,
    PROPAGATED_FROM_MODEL,
    SEGMENTED,
    STORED,
    TRACED,
    Derivation,
)
from pleura.errors import PleuraError
from pleura.imaging.label import Label
from pleura.imaging.structures import Structure
from pleura.studies.history import History
from pleura.studies.seeds import find_seeds, read_seeds
from pleura.studies.staleness import STALE, stale_organs
from pleura.studies.states import MODEL_OUTPUT, State
from pleura.studies.store import Studies
from pleura.studies.subjects import Phase, Subject
from pleura.training.model_names import model_name
from pleura.training.versions import ModelVersions, PinnedModel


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
        self.model = ModelVersions(studies).pinned() if predict else None

    def of(self, subject: Subject) -> list[LabelledPhase]:
        """The stored labels; when predicting, every organ that nobody has checked is predicted afresh."""
        return read_cycle(self.studies, subject, self.model).phases

    def _has_label(self, phase: Phase) -> bool:
        """A withheld label counts, so that its subject is listed as a failure."""
        return bool(History(self.studies.path, phase.id).final_files())


class LabelledCycle(NamedTuple):
    """`derivations` says, by phase and structure, how each traced or absent one came about."""

    phases: list[LabelledPhase]
    derivations: dict[tuple[int, Structure], Derivation]


def read_cycle(studies: Studies, subject: Subject, model: PinnedModel | None = None) -> LabelledCycle:
    """The stored labels. A `model` predicts every organ that nobody has checked, all by propagation."""
    cycle, stale = LabelledCycle([], {}), stale_organs(studies, subject)
    for index, phase in enumerate(subject.phases):
        stored = studies.read_label(phase)
        label = stored.label if stored else Label.from_masks({}, phase.grid)
        cycle.phases.append(LabelledPhase(label, stored.version.checked if stored else frozenset()))
        # A review does not make a model's unchanged output a tracing.
        accepted = studies.model_output(phase, label) if stored and stored.version.is_reviewed else ()
        for organ, state in stored.states.items() if stored else ():
            assert stored is not None
            is_accepted = state is State.ACCEPTED or (state is State.REVIEWED and organ in accepted)
            method = ACCEPTED if is_accepted else STORED if state in MODEL_OUTPUT else TRACED
            flags = frozenset([STALE] if organ in stale.get(index, ()) else [])
            annotator = "" if state is State.PREDICTED else stored.version.author
            cycle.derivations[index, organ] = Derivation(method, state.value, annotator, flags=flags)
    return _predicted(cycle, studies, subject, model) if model else cycle


def _predicted(
    stored: LabelledCycle, studies: Studies, subject: Subject, model: PinnedModel
) -> LabelledCycle:
    from pleura.motion.whole_cycle import predict_cycle
    from pleura.segmentation.segmenter import Segmenter

    seeds = read_seeds(find_seeds(studies, subject))
    images = [studies.image(phase) for phase in subject.phases]
    found = predict_cycle(model.load(Segmenter.load), images, seeds, tuple(studies.structures))
    cycle, name = LabelledCycle([], dict(stored.derivations)), model_name(model)
    for index, ((_, checked), prediction) in enumerate(zip(stored.phases, found.phases, strict=True)):
        cycle.phases.append(LabelledPhase(prediction.label, checked))
        for organ in prediction.label.known - checked:
            method = PROPAGATED_FROM_MODEL if organ in found.segmented else PROPAGATED
            if organ in found.segmented and index == found.start:
                method = SEGMENTED
            elif not any(organ in seed.known for seed in seeds.values()) and organ not in found.segmented:
                method = DRAFTED
            inherited = (stored.derivations[i, organ].flags for i in seeds if organ in seeds[i].traced)
            flags = frozenset(prediction.flags.get(organ, ())).union(*inherited)
            cycle.derivations[index, organ] = Derivation(
                method, State.PREDICTED.value, "", name, prediction.confidence.get(organ), flags
            )
    return cycle
