"""Work done ahead: the phases that annotators will open next, then their subjects' motion, then scores."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from pleura.annotation.catalogue import Catalogue
from pleura.annotation.predictions import DEFAULT_METHOD, Predictor
from pleura.concurrency import Activity
from pleura.errors import PleuraError
from pleura.studies.subjects import Phase, Subject

logger = logging.getLogger(__name__)

# Scoring shares the cores with the next Run, so it waits for a lull.
IDLE_SECONDS_BEFORE_SCORING = 10.0
_MOST_QUEUED = 32
_POLL_SECONDS = 0.05
_POLLS_BETWEEN_ROUNDS = 200


class Prefetcher:
    def __init__(self, catalogue: Catalogue, predictor: Predictor) -> None:
        self._catalogue, self._predictor = catalogue, predictor
        self._wanted: deque[tuple[str, str]] = deque(maxlen=_MOST_QUEUED)
        self._failed: set[tuple[str, str]] = set()

    def prefetch(self, phases: Iterable[Phase], method: str) -> None:
        """Compute these next, in this order."""
        self._wanted.extendleft(reversed([(phase.id, method) for phase in phases]))

    def prepare_motion(self, subject: Subject, edited: Phase | None = None) -> None:
        """For propagation from the edited phase or, unless that is planned, from the first unfinished one."""
        catalogue, motions = self._catalogue, self._predictor.motions
        if edited is None and motions.is_planned(subject):
            return
        statuses = [catalogue.known_status(phase) or catalogue.status(phase) for phase in subject.phases]
        starts = (
            index
            for index, (phase, status) in enumerate(zip(subject.phases, statuses, strict=True))
            if (phase.id == edited.id if edited else not catalogue.is_done(status))
        )
        if (start := next(starts, None)) is not None:
            motions.plan(subject, start, [index for index, status in enumerate(statuses) if status.checked])

    def work_ahead(self) -> bool:
        """Compute the next phase that is wanted, unless someone waits. Returns whether it did."""
        if not (self._wanted and self._predictor.someone_waits.idle_seconds):
            return False
        self._predict(*self._wanted.popleft())
        return True

    def run(self, stopped: threading.Event, requests: Activity, may_score: Callable[[], bool]) -> None:
        motions, waiting = self._predictor.motions, self._predictor.someone_waits

        def is_busy() -> bool:
            return not (requests.idle_seconds and waiting.idle_seconds)

        def give_way(is_needed: Callable[[], bool]) -> None:
            while is_busy() and not is_needed() and not stopped.wait(_POLL_SECONDS):
                pass

        _attempt(lambda: self._predictor.segmenter().warm_up())
        unscored = self._unscored_for_ever()
        while not stopped.wait(_POLL_SECONDS):
            if self.work_ahead():
                continue
            if motions.has_plans():
                if not is_busy():
                    _attempt(lambda: motions.prepare_next(give_way))
            elif (
                waiting.idle_seconds > IDLE_SECONDS_BEFORE_SCORING
                and may_score()
                and (phase := next(unscored))
            ):
                self.score(phase)

    def unscored(self) -> Iterator[Phase]:
        """The unfinished phases with no current score. Every subject's first comes before anyone's second."""
        subjects = self._catalogue.subjects()
        for index in range(max((len(subject.phases) for subject in subjects), default=0)):
            for subject in subjects:
                if index < len(subject.phases) and self._is_unscored(subject, subject.phases[index]):
                    yield subject.phases[index]

    def score(self, phase: Phase) -> bool:
        """Whether it could be scored. One that could not is not tried again until its image changes."""
        if not (is_scored := self._predict(phase.id, DEFAULT_METHOD)):
            self._failed.add((phase.id, phase.signature))
        return is_scored

    def _predict(self, phase_id: str, method: str) -> bool:
        return _attempt(lambda: self._predictor.propagated(*self._catalogue.locate(phase_id), method))

    def _unscored_for_ever(self) -> Iterator[Phase | None]:
        """With None for a pause."""
        while True:
            try:
                yield from self.unscored()
            except (PleuraError, OSError) as error:
                logger.debug("Cannot look for phases to score: %s", error)
            yield from [None] * _POLLS_BETWEEN_ROUNDS

    def _is_unscored(self, subject: Subject, phase: Phase) -> bool:
        status = self._catalogue.known_status(phase) or self._catalogue.status(phase)
        if self._catalogue.is_done(status) or (phase.id, phase.signature) in self._failed:
            return False
        return not self._predictor.is_scored(subject, phase)


def _attempt(work: Callable[[], object]) -> bool:
    """Whoever asks for the same thing later gets the error itself."""
    try:
        work()
    except (PleuraError, OSError) as error:
        logger.debug("Background work failed: %s", error)
        return False
    except Exception:
        logger.exception("Background work failed")
        return False
    return True
