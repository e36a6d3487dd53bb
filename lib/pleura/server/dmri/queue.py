"""What to label next."""

import random
from collections.abc import Iterator

from pleura.annotation.leases import Leases
from pleura.errors import PleuraError
from pleura.server.dmri.overview import Overview, Status
from pleura.server.dmri.proposer import Proposer
from pleura.studies.folder import ConflictError, NotFoundError
from pleura.studies.states import State
from pleura.studies.subjects import Phase, Subject
from pleura.studies.users import NAMELESS

STRATEGIES = {
    "next_phase": "The nearest unlabelled phase to the one just submitted, then the next subject.",
    "uncertainty": "The phase that the model expects to need the most correction.",
    "random": "Any unlabelled phase.",
}

_Candidates = Iterator[tuple[Subject, Phase]]


class Queue:
    """Unlabelled phases come first, then those with untraced or unseen organs. A subject has one holder."""

    def __init__(self, overview: Overview, proposer: Proposer) -> None:
        self.leases = Leases()
        self._overview, self._proposer = overview, proposer
        self._focus: dict[str, str] = {}

    def next(self, strategy: str, person: str, *, skip_subject: bool = False) -> tuple[Subject, Phase] | None:
        if strategy not in STRATEGIES:
            raise NotFoundError(f"There is no strategy {strategy!r}. Choose from {', '.join(STRATEGIES)}.")
        subjects = self._overview.subjects()
        focus = self._focus_of(person)
        subjects = _rotated(subjects, focus and focus[0])
        if skip_subject and focus:
            subjects = subjects[1:]
        if strategy == "next_phase":
            candidates = self._in_order(subjects, None if skip_subject else focus, person)
        else:
            candidates = self._wanted(self._ranked(subjects, strategy), person)
        for subject, phase in candidates:
            if self.leases.take(subject.id, person) and self._opens(phase):
                self._focus[person] = phase.id
                return subject, phase
        return None

    def take(self, subject: Subject, person: str) -> None:
        if not self.leases.take(subject.id, person):
            holder = self.leases.holders().get(subject.id, "Someone else")
            raise ConflictError(f"{holder} is working on {subject.id}.")

    def note_work(self, subject: Subject, phase: Phase, person: str) -> None:
        """Renews the person's lease. A script that gives no name takes none."""
        self._focus[person] = phase.id
        if person != NAMELESS:
            self.leases.take(subject.id, person)

    def note_submitted(self, subject: Subject, phase: Phase, person: str) -> None:
        self.note_work(subject, phase, person)
        if all(map(self._overview.is_labelled, subject.phases)):
            self.leases.release(person, subject.id)

    def neighbours(self, subject: Subject, phase: Phase, person: str) -> list[Phase]:
        """The phases that `next_phase` would hand out next."""
        pairs = [(subject, other) for other in _by_distance(subject, phase)[1:]]
        return [other for _, other in self._wanted(pairs, person)][:2]

    def _in_order(
        self, subjects: list[Subject], focus: tuple[Subject, Phase] | None, person: str
    ) -> _Candidates:
        if focus:
            yield from self._wanted([(focus[0], phase) for phase in _by_distance(*focus)], person)
        yield from self._wanted(
            [(subject, phase) for subject in subjects for phase in subject.phases], person
        )

    def _ranked(self, subjects: list[Subject], strategy: str) -> list[tuple[Subject, Phase]]:
        pairs = [(subject, phase) for subject in subjects for phase in subject.phases]
        if strategy == "random":
            return random.sample(pairs, len(pairs))
        scores = self._proposer.scores.of(self._proposer.model.version())
        return sorted(pairs, key=lambda pair: -score.need if (score := scores.get(pair[1].id)) else 1)

    def _wanted(self, pairs: list[tuple[Subject, Phase]], person: str) -> _Candidates:
        overview = self._overview
        readable = [pair for pair in pairs if overview.is_readable(pair[1])]
        yield from (pair for pair in readable if not overview.is_labelled(pair[1]))
        for subject, phase in readable:
            if _is_unfinished(overview.known_status(phase) or overview.status(phase), person):
                yield subject, phase

    def _opens(self, phase: Phase) -> bool:
        try:
            self._overview.image(phase)
        except PleuraError:
            return False
        return True

    def _focus_of(self, person: str) -> tuple[Subject, Phase] | None:
        """Where the person last worked; after a restart, their latest label."""
        if not self._focus.get(person):
            self._focus[person] = self._overview.latest_by(person)
        try:
            return self._overview.studies.locate(self._focus[person])
        except NotFoundError:
            return None


def _is_unfinished(status: Status, person: str) -> bool:
    version = status.version
    if version is None or not version.checked or State.UNSEEN in version.states.values():
        return True
    # Whoever left an organ untraced, out of view perhaps, is not asked again.
    had_a_turn = any(saved.author == person and saved.source == "submit" for saved in status.history)
    return not (status.is_done or version.is_reviewed or had_a_turn)


def _rotated(subjects: list[Subject], first: Subject | None) -> list[Subject]:
    start = subjects.index(first) if first in subjects else 0
    return subjects[start:] + subjects[:start]


def _by_distance(subject: Subject, phase: Phase) -> list[Phase]:
    """Round the cycle by the shorter way; forwards before backwards."""
    start, count = subject.phases.index(phase), len(subject.phases)
    steps = sorted(range(count), key=lambda step: min(step, count - step))
    return [subject.phases[(start + step) % count] for step in steps]
