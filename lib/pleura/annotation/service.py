"""What annotators can ask of a model, whichever client they use, and the parts behind that."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pleura.annotation.catalogue import Catalogue
from pleura.annotation.cycle_jobs import CycleJobs
from pleura.annotation.openings import Openings
from pleura.annotation.predictions import DEFAULT_METHOD, Predictor
from pleura.annotation.prefetching import Prefetcher
from pleura.annotation.proposals import Proposals
from pleura.annotation.review import Reviews
from pleura.annotation.submissions import Submissions
from pleura.annotation.uploads import Uploads
from pleura.annotation.worklist import Worklist
from pleura.errors import PleuraError
from pleura.imaging.boxes import Box
from pleura.imaging.formats import read_volume
from pleura.imaging.label import Label
from pleura.imaging.organs import INNER_ORGANS, Organ
from pleura.imaging.structures import HEMIDIAPHRAGMS, Structure
from pleura.imaging.volume import Volume
from pleura.motion.box_seeding import tight_boxes
from pleura.segmentation.clicks import Scope
from pleura.segmentation.corrections import Slices
from pleura.segmentation.hemidiaphragms import with_hemidiaphragms
from pleura.segmentation.prediction import Prediction
from pleura.studies.folder import ConflictError, NotFoundError
from pleura.studies.history import Version
from pleura.studies.originals import read_original
from pleura.studies.staleness import STALE, stale_organs
from pleura.studies.states import State, organs_in
from pleura.studies.store import StoredLabel, Studies
from pleura.studies.subjects import Phase, Subject, checksum_of


@dataclass(frozen=True)
class Target:
    """An image that a model is asked about. One that is not in the studies folder has no subject or phase."""

    image: Volume
    checksum: str
    subject: Subject | None = None
    phase: Phase | None = None


@dataclass(frozen=True)
class Proposal:
    """A label that may be handed out, because its `predicted` organs are on record as a model's."""

    label: Label
    predicted: frozenset[Structure]
    prediction: Prediction | None = None


class AnnotationService:
    """A `person` of None is batch inference, whose results are on nobody's screen."""

    def __init__(
        self,
        studies: Studies,
        on_saved: Callable[[str], None] = lambda phase_id: None,
        make_predictor: Callable[[Studies, Catalogue], Predictor] = Predictor,
    ) -> None:
        """`on_saved` is given the phase's id after each label that a person saves."""
        self.studies = studies
        self.catalogue = catalogue = Catalogue(studies)
        self.predictor = make_predictor(studies, catalogue)
        self.prefetcher = Prefetcher(catalogue, self.predictor)
        self.jobs = CycleJobs(self.predictor)
        self.worklist = Worklist(studies, catalogue, self.predictor)
        self.uploads = Uploads(studies, catalogue)
        self._proposals, self._openings = Proposals(studies), Openings(studies)
        self.submissions = Submissions(
            studies, catalogue, self._proposals, self._openings, self._after_saving, self._organs_if_any
        )
        self.reviews = Reviews(studies, catalogue, self._openings, self.submissions)
        self._on_saved = on_saved
        self._methods: dict[str, str] = {}
        self._told_withheld: set[tuple[str, str, str]] = set()

    def target(self, subject: Subject, phase: Phase) -> Target:
        return Target(self.catalogue.image(phase), self.studies.checksum(phase), subject, phase)

    def find_target(self, name: str, person: str, file: Path | None = None) -> Target:
        """By an id or alias; or the image in a `file`, which is that phase only if it has the same voxels."""
        if file is None:
            return self.target(*self.uploads.locate(name, person))
        image = read_volume(file)
        outside = Target(image, checksum_of(image))
        try:
            known = self.find_target(name, person)
        except PleuraError:
            return outside
        return (
            known
            if known.checksum == outside.checksum and known.image.grid.has_voxels_of(image.grid)
            else outside
        )

    def check_upload(self, name: str, person: str, phase: Phase, label: Label) -> None:
        """Raise if a label, sent under an alias of `phase`, was made for an earlier upload of that name."""
        for earlier in self.uploads.earlier(name, person):
            if earlier.grid.has_voxels_of(phase.grid) and len(
                self._proposals.model_output(earlier, label)
            ) > len(self._proposals.model_output(phase, label)):
                raise ConflictError(
                    "Another volume has been uploaded under this name since this label was proposed, so "
                    "nothing was saved. Give your volume a name of its own, upload it, and submit again."
                )

    def open(self, phase: Phase, person: str) -> None:
        """The person starts on this phase with its image and an empty screen."""
        self.uploads.forget(phase.id, person)
        self._openings.note_image(person, phase)
        self._openings.note_label(person, phase, None, self.catalogue.label(phase))
        self._prefetch([phase], person)
        self.prefetcher.prepare_motion(self.studies.locate(phase.id)[0], phase)

    def take(self, subject: Subject, person: str) -> None:
        """The person starts on this subject, or is still at it. Raises if someone else holds it."""
        self.worklist.take(subject, person)
        self.prefetcher.prepare_motion(subject)

    def send_image(self, phase: Phase, person: str) -> Volume:
        image = self.catalogue.image(phase)
        self._openings.note_image(person, phase)
        self.prefetcher.prepare_motion(self.studies.locate(phase.id)[0])
        return image

    def original(self, phase: Phase) -> Proposal:
        """The prediction that is stored under the tag `original`."""
        checksum = self.studies.checksum(phase)
        label = read_original(self.studies.path, phase, checksum)
        return self._proposed(checksum, label, label.traced, "labels/original")

    def segment(self, target: Target, person: str | None) -> Proposal:
        """DL-R and ABCNet alone."""
        with self.predictor.someone_waits:
            prediction = self.predictor.segment(target.image)
        replaced = prediction.label.known.union(Organ)
        return replace(self._offered(target, prediction.label, replaced, person), prediction=prediction)

    def run_model(
        self,
        target: Target,
        name: str,
        model: Callable[[], Label],
        organs: frozenset[Structure],
        person: str | None,
    ) -> Proposal:
        """Any other model, which outlines these `organs`."""
        with self.predictor.someone_waits:
            label = self.predictor.compute(model)
        stored = self.catalogue.label(target.phase) if target.phase else None
        latest = next(self._proposals.latest_first(target.checksum, label.grid), None)
        proposal = self._offered(target, label, organs, person, name)
        # Slicer lays these organs over those on screen, and what that trims is still a model's output.
        for beneath in filter(None, (stored.label if stored else None, latest)) if person is not None else ():
            masks = {
                organ: (label if organ in organs else beneath).flat.array == organ.value for organ in Organ
            }
            flattened = Label.from_masks(masks, label.grid, unreadable=beneath.unreadable)
            self._proposals.record(
                target.checksum, flattened, organs | self._model_output(target, beneath), name
            )
        return proposal

    def propagate(self, target: Target, person: str | None, method: str) -> Proposal:
        """The phase's stored label, with proposals for its untraced organs.

        An organ that is only predicted is proposed anew once a person has checked it in another phase.
        """
        subject, phase = target.subject, target.phase
        if subject is None or phase is None:
            return self.segment(target, person)
        stored = self.catalogue.label(phase)
        checked = stored.version.checked if stored else frozenset()
        kept = self._kept(subject, stored) if stored else None
        if kept and kept.known.issuperset(self.studies.structures):
            prediction = Prediction(kept, tight_boxes(kept), {})
        else:
            with self.predictor.someone_waits:
                prediction = self.predictor.propagated(subject, phase, method)
        label = prediction.label
        if kept and not checked.issuperset(kept.traced):
            label = kept.completed_with(label)
        score = self.predictor.scores().get(phase.id)
        confidence = {**(score.confidence if score else {}), **prediction.confidence}
        confidence = {
            organ: 1.0 if organ in checked else confidence.get(organ, 0.0) for organ in label.traced
        }
        scored = score.flags if score else {}
        flags = {one: tuple(scored[one]) for one in label.traced if one in scored and one not in checked}
        flags |= prediction.flags
        if kept:
            stale = stale_organs(self.studies, subject).get(subject.phases.index(phase), {})
            flags |= {organ: (*flags.get(organ, ()), STALE) for organ in stale if organ in kept.traced}
        prediction = replace(prediction, label=label, confidence=confidence, flags=flags)
        proposal = self._proposed(target.checksum, label, label.known - checked)
        if person is not None:
            self._methods[person] = method
            self.worklist.note_work(subject, phase, person)
            self._openings.note_label(person, phase, label, stored)
        return replace(proposal, prediction=prediction)

    def warn_if_withheld(self, phase: Phase, person: str) -> None:
        """Raises once for each person. The stock plugin shows no message but an error."""
        withheld = self.catalogue.status(phase).withheld
        if withheld and (person, phase.id, phase.signature) not in self._told_withheld:
            self._told_withheld.add((person, phase.id, phase.signature))
            raise ConflictError(f"{withheld} Press Run again for a new proposal.")

    def refine(
        self,
        target: Target,
        label: Label,
        organ: Structure,
        inside: np.ndarray,
        outside: np.ndarray,
        scope: Scope | None = None,
    ) -> Proposal:
        """The label with one organ changed near the marks, which makes that organ the person's.

        An organ that had no voxels is outlined by the model alone, and is a proposal.
        """
        with self.predictor.someone_waits:
            refined = self.predictor.refine(target.image, label, organ, inside, outside, scope)
        return self._derived(target, label, refined, organ, is_proposed=organ not in label.traced)

    def lasso(
        self, target: Target, label: Label, organ: Structure, loop: np.ndarray, scope: Scope, *, add: bool
    ) -> Proposal:
        """The label with what a loop of RAS points encloses added to one structure, or removed from it."""
        with self.predictor.someone_waits:
            mended = self.predictor.lasso(target.image, label, organ, loop, scope, add=add)
        return self._derived(target, label, mended, organ, is_proposed=False)

    def spread(
        self, target: Target, label: Label, organ: Structure, right: Slices
    ) -> tuple[Proposal, np.ndarray | None]:
        """One structure redrawn after its `right` slices, and a RAS point on the slice to do next.

        One that nobody has changed since it was proposed stays a model's output.
        """
        with self.predictor.someone_waits:
            result = self.predictor.spread(target.image, label, organ, right)
        is_proposed = organ in self._model_output(target, label)
        return self._derived(target, label, result.label, organ, is_proposed=is_proposed), result.next_slice

    def redo(self, target: Target, label: Label, organ: Structure, box: Box) -> Proposal:
        """One structure afresh: an organ from a box on the canonical grid. The others keep every voxel.

        A hemidiaphragm is drafted from the label's own lungs.
        """
        others = label.without({organ})
        with self.predictor.someone_waits:
            if isinstance(organ, Organ):
                found = self.predictor.segment(target.image, organs=[organ], boxes={organ: box})
            elif organ in HEMIDIAPHRAGMS:
                found = with_hemidiaphragms(Prediction(others, {}, {}), [organ])
            elif organ in self.predictor.segmenter().proposable:
                found = self.predictor.segment(target.image, organs=[organ])
            else:
                raise PleuraError(
                    f"The model has not learnt {organ.key}. Trace it in some phases and retrain."
                )
        if organ not in found.label.traced:
            raise PleuraError(f"No {organ.key} was found in that box, so nothing was changed.")
        redone = others.with_masks({organ: found.label.mask(organ)} | others.masks())
        confidence = dict.fromkeys(redone.traced, 1.0) | dict(found.confidence)
        proposal = self._derived(target, label, redone, organ, is_proposed=True)
        return replace(proposal, prediction=replace(found, label=redone, confidence=confidence))

    def doubtful_point(self, target: Target, label: Label, organ: Structure) -> np.ndarray:
        with self.predictor.someone_waits:
            return self.predictor.doubtful_point(target.image, label, organ)

    def job_result(self, job_id: str, phase_id: str) -> Proposal:
        job = self.jobs.get(job_id)
        if phase_id not in job.results:
            raise NotFoundError(f"This propagation has no result for {phase_id!r}.")
        prediction = job.results[phase_id].unpacked()
        checksum = self.studies.checksum(next(phase for phase in job.phases if phase.id == phase_id))
        proposed = prediction.label.known - job.seeded.get(phase_id, frozenset())
        return replace(self._proposed(checksum, prediction.label, proposed), prediction=prediction)

    def _proposed(
        self, checksum: str, label: Label, organs: Iterable[Structure], model: str = ""
    ) -> Proposal:
        """Every result leaves through here. By default it is the served model's."""
        self._proposals.record(checksum, label, organs, model or self.predictor.model_name())
        return Proposal(label, self._proposals.logged(checksum, label))

    def _offered(
        self, target: Target, label: Label, organs: frozenset[Structure], person: str | None, model: str = ""
    ) -> Proposal:
        proposal = self._proposed(target.checksum, label, organs, model)
        if target.phase and person is not None:
            self._openings.note_proposal(
                person, target.phase, label, organs, self.catalogue.label(target.phase)
            )
        return proposal

    def _derived(
        self, target: Target, before: Label, after: Label, organ: Structure, *, is_proposed: bool
    ) -> Proposal:
        """A proposed organ that a model's work on its neighbour has altered is still no tracing."""
        if target.subject:
            self.prefetcher.prepare_motion(target.subject, target.phase)
        altered = (
            self._model_output(target, before) - {organ} - self._proposals.logged(target.checksum, after)
        )
        return self._proposed(target.checksum, after, altered | {organ} if is_proposed else altered)

    def _model_output(self, target: Target, label: Label) -> frozenset[Structure]:
        if target.phase:
            return self._proposals.model_output(target.phase, label)
        return self._proposals.logged(target.checksum, label)

    def _kept(self, subject: Subject, stored: StoredLabel) -> Label:
        outdated = organs_in(stored.states, frozenset({State.PREDICTED}))
        if outdated:
            outdated &= {organ for phase in subject.phases for organ in self.catalogue.status(phase).checked}
        return stored.label.without(outdated) if outdated else stored.label

    def _organs_if_any(self, phase: Phase) -> Label | None:
        """The model's organs, for a question that can also go unanswered. They are shown to nobody."""
        with suppress(PleuraError), self.predictor.someone_waits:
            return self.predictor.segment(self.catalogue.image(phase), organs=INNER_ORGANS).label
        return None

    def _prefetch(self, phases: list[Phase], person: str) -> None:
        """With the method that the person last used."""
        self.prefetcher.prefetch(phases, self._methods.get(person, DEFAULT_METHOD))

    def _after_saving(self, phase: Phase, version: Version) -> None:
        subject, phase = self.studies.locate(phase.id)
        self.catalogue.status(phase)
        if version.source == "submit":
            self.worklist.note_submitted(subject, phase, version.author)
        self._prefetch(self.worklist.neighbours(subject, phase, version.author), version.author)
        self.prefetcher.prepare_motion(subject, phase)
        self._on_saved(phase.id)
