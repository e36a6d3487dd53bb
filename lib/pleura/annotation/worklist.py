"""What to label next, and who is working on what."""

import random
from collections.abc import Callable, Collection, Iterator
from typing import Any

from pleura.annotation.catalogue import Catalogue, LabelStatus
from pleura.annotation.leases import Leases
from pleura.annotation.predictions import Predictor
from pleura.errors import PleuraError
from pleura.files import write_json
from pleura.imaging.structures import StructureTable
from pleura.studies.folder import ConflictError, NotFoundError, read_side_file
from pleura.studies.history import timestamp
from pleura.studies.states import State
from pleura.studies.store import Studies
from pleura.studies.subjects import Phase, Subject
from pleura.studies.users import NAMELESS

MAX_REASON_LENGTH = 500

Located = tuple[Subject, Phase]
# From the subjects, the first of which the person last worked on at `focus`, to groups of phases by rank.
Ranking = Callable[[list[Subject], Located | None], list[list[Located]]]


class Worklist:
    """Unlabelled phases come first, then those with untraced or unseen organs. A subject has one holder."""

    def __init__(self, studies: Studies, catalogue: Catalogue, predictor: Predictor) -> None:
        self._studies, self._catalogue, self._predictor = studies, catalogue, predictor
        self._leases = Leases()
        self._focus: dict[str, str] = {}
        self._skips = studies.path / "labels" / "skipped.json"

    def next(
        self, ranking: Ranking, person: str, *, skip_subject: bool = False, without: Collection[str] = ()
    ) -> Located | None:
        """The first phase by `ranking` that needs this person, whose subject they then hold.

        `without` are the ids of subjects to pass over.
        """
        subjects, focus = self._catalogue.subjects(), self._focus_of(person)
        skipped = {*self.skipped(), *without}
        subjects = _rotated(subjects, focus and focus[0])
        if focus and (skip_subject or focus[0].id in skipped):
            subjects, focus = subjects[1:], None
        for group in ranking([subject for subject in subjects if subject.id not in skipped], focus):
            for subject, phase in self._wanted(group, person):
                if self._leases.take(subject.id, person) and self._opens(phase):
                    self._focus[person] = phase.id
                    return subject, phase
        return None

    def by_phase(self, subjects: list[Subject], focus: Located | None) -> list[list[Located]]:
        return [_by_distance(*focus) if focus else [], _phases_of(subjects)]

    def by_uncertainty(self, subjects: list[Subject], focus: Located | None) -> list[list[Located]]:
        scores = self._predictor.scores()
        return [sorted(_phases_of(subjects), key=lambda at: -s.need if (s := scores.get(at[1].id)) else 1)]

    def at_random(self, subjects: list[Subject], focus: Located | None) -> list[list[Located]]:
        phases = _phases_of(subjects)
        return [random.sample(phases, len(phases))]

    def rows(self) -> list[dict[str, Any]]:
        """Unfinished subjects first: the scored ones by their neediest phase, then the rest in order."""
        scores, holders, skipped, rows = self._predictor.scores(), self._leases.holders(), self.skipped(), []
        structures = frozenset(self._studies.structures)
        for subject in self._catalogue.subjects():
            statuses = [self._catalogue.known_status(phase) for phase in subject.phases]
            done = [status is not None and status.checked >= structures for status in statuses]
            open_ids = [phase.id for phase, is_done in zip(subject.phases, done, strict=True) if not is_done]
            flags = [why for key in open_ids if key in scores for why in scores[key].flags.values()]
            rows.append(
                {
                    "id": subject.id,
                    "phases": len(statuses),
                    "labelled": sum(status is None or bool(status.checked) for status in statuses),
                    "done": len(statuses) - len(open_ids),
                    "need": max((scores[key].need for key in open_ids if key in scores), default=None),
                    "flags": list(dict.fromkeys(reason for why in flags for reason in why)),
                    "held_by": holders.get(subject.id),
                    "skipped": skipped.get(subject.id),
                    "reading": None,
                }
            )
        return sorted(rows, key=_urgency)

    def holder(self, subject: Subject) -> str | None:
        return self._leases.holders().get(subject.id)

    def take(self, subject: Subject, person: str) -> None:
        if not self.take_if_free(subject, person):
            raise ConflictError(f"{self.holder(subject) or 'Someone else'} is working on {subject.id}.")

    def take_if_free(self, subject: Subject, person: str) -> bool:
        return self._leases.take(subject.id, person)

    def release(self, person: str) -> None:
        self._leases.release(person)

    def skipped(self) -> dict[str, Any]:
        """Subject id -> the `author`, `reason` and `time` of its being set aside."""
        return read_side_file(self._skips)

    def skip(self, subject: Subject, person: str, reason: str) -> dict[str, str]:
        """Set a subject aside for everyone."""
        if not 0 < len(reason.strip()) <= MAX_REASON_LENGTH:
            raise PleuraError(f"Give a reason for skipping, of at most {MAX_REASON_LENGTH} characters.")
        note = {"author": person, "reason": reason.strip(), "time": timestamp()}
        with self._studies.lock("skipped"):
            write_json(self._skips, self.skipped() | {subject.id: note})
        self._leases.release(person, subject.id)
        return note

    def take_back_skip(self, subject: Subject) -> None:
        with self._studies.lock("skipped"):
            write_json(self._skips, {key: note for key, note in self.skipped().items() if key != subject.id})

    def note_work(self, subject: Subject, phase: Phase, person: str) -> None:
        """Renews the person's lease. A script that gives no name takes none."""
        self._focus[person] = phase.id
        if person != NAMELESS:
            self._leases.take(subject.id, person)

    def note_submitted(self, subject: Subject, phase: Phase, person: str) -> None:
        self.note_work(subject, phase, person)
        if all(map(self._catalogue.is_labelled, subject.phases)):
            self._leases.release(person, subject.id)

    def neighbours(self, subject: Subject, phase: Phase, person: str) -> list[Phase]:
        """The phases that `by_phase` would hand out next."""
        return [other for _, other in self._wanted(_by_distance(subject, phase)[1:], person)][:2]

    def _wanted(self, phases: list[Located], person: str) -> Iterator[Located]:
        catalogue, structures = self._catalogue, self._studies.structures
        readable = [located for located in phases if catalogue.is_readable(located[1])]
        yield from (located for located in readable if not catalogue.is_labelled(located[1]))
        for subject, phase in readable:
            if _is_unfinished(catalogue.known_status(phase) or catalogue.status(phase), person, structures):
                yield subject, phase

    def _opens(self, phase: Phase) -> bool:
        try:
            self._catalogue.image(phase)
        except PleuraError:
            return False
        return True

    def _focus_of(self, person: str) -> Located | None:
        """Where the person last worked; after a restart, their latest label."""
        if not self._focus.get(person):
            self._focus[person] = self._catalogue.latest_by(person)
        try:
            return self._studies.locate(self._focus[person])
        except NotFoundError:
            return None


def _is_unfinished(status: LabelStatus, person: str, structures: StructureTable) -> bool:
    version = status.version
    if version is None or not version.checked or State.UNSEEN in version.states.values():
        return True
    missing = set(structures) - version.checked
    # Whoever left a structure untraced is not asked for it again. One that was added since is new to them.
    turns = [saved for saved in status.history if saved.author == person and saved.source == "submit"]
    turns += [saved for saved in (*status.history, version) if version.is_reviewed and saved.is_approved]
    return bool(missing.difference(*(saved.states for saved in turns)))


def _urgency(row: dict[str, Any]) -> tuple[bool, bool, bool, float]:
    need = 1 if row["need"] is None else -row["need"]
    return row["skipped"] is not None, row["done"] == row["phases"], row["labelled"] == row["phases"], need


def _phases_of(subjects: list[Subject]) -> list[Located]:
    return [(subject, phase) for subject in subjects for phase in subject.phases]


def _rotated(subjects: list[Subject], first: Subject | None) -> list[Subject]:
    start = subjects.index(first) if first in subjects else 0
    return subjects[start:] + subjects[:start]


def _by_distance(subject: Subject, phase: Phase) -> list[Located]:
    """Round the cycle by the shorter way; forwards before backwards."""
    start, count = subject.phases.index(phase), len(subject.phases)
    steps = sorted(range(count), key=lambda step: min(step, count - step))
    return [(subject, subject.phases[(start + step) % count]) for step in steps]
