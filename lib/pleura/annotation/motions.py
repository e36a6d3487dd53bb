"""The motion between the phases of open subjects, found while annotators draw and kept until they propagate.

Registration needs no label, so its results hold through every correction, and for every reader.
"""

import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from cachetools import LRUCache

from pleura.concurrency import KeyedLocks
from pleura.imaging.volume import Volume
from pleura.motion import neighbours
from pleura.motion.cycle import Cycle, OfTwoPhases
from pleura.motion.displacement import Displacement
from pleura.studies.subjects import Phase, Subject

# One seed of a cycle of eight phases of 320x320x35 takes about 50 MB.
KEPT_BYTES = 600_000_000
# So that a very long cycle does not push out everyone else's motion, or its own first results.
_MOST_SHARE_A_SUBJECT = 0.25
# These also hold their images in the form that registration needs.
_CYCLES_KEPT = 2
_SUBJECTS_WAITING = 16

# The subject's images, the name of a result of `Cycle`, and two phases.
_Key = tuple[tuple[str, ...], str, int, int]


class Motions:
    """One thread calls `prepare_next`; any may be `using` a cycle."""

    def __init__(self, read: Callable[[Phase], Volume]) -> None:
        self._read = read
        self._results = LRUCache[_Key, Any](KEPT_BYTES, _size)
        self._cycles = LRUCache[tuple[str, ...], Cycle](_CYCLES_KEPT)
        self._plans: dict[str, Iterator[Callable[[], object]]] = {}
        self._lock, self._computing = threading.Lock(), KeyedLocks()
        self._asked_for = Counter[_Key]()
        self._preparing = threading.local()

    def cycle(self, subject: Subject) -> Cycle:
        images = _images_of(subject)
        with self._lock:
            if images not in self._cycles:
                if len(self._cycles) == _CYCLES_KEPT:
                    self._cycles.popitem()[1].free_images()
                self._cycles[images] = Cycle(
                    subject.phases, self._read, partial(self._kept_results, images), self._pause
                )
            return self._cycles[images]

    @contextmanager
    def using(self, subject: Subject) -> Iterator[Cycle]:
        """The subject's `cycle`, whose images are freed afterwards if it has been dropped meanwhile.

        A cycle refers to itself, so it would hold them until Python's next full collection, which is rare.
        """
        cycle = self.cycle(subject)
        try:
            yield cycle
        finally:
            with self._lock:
                if self._cycles.get(_images_of(subject)) is not cycle:
                    cycle.free_images()

    def plan(self, subject: Subject, edited: int, labelled: Collection[int]) -> None:
        """Prepare for propagation from the `edited` and the `labelled` phases, before any other subject."""
        with self._lock:
            self._plans.pop(subject.id, None)
            self._plans[subject.id] = self._steps(subject, edited, {edited, *labelled})
            if len(self._plans) > _SUBJECTS_WAITING:
                del self._plans[next(iter(self._plans))]

    def has_plans(self) -> bool:
        return bool(self._plans)

    def is_planned(self, subject: Subject) -> bool:
        return subject.id in self._plans

    def prepare_next(self, give_way: Callable[[Callable[[], bool]], None]) -> None:
        """Do the next registration of the latest plan. One that fails ends its plan.

        `give_way(is_needed)` is called between its steps. It should wait while requests are
        being answered, unless `is_needed()` says that one of them waits for this very result.
        """
        with self._lock:
            if not self._plans:
                return
            subject_id, steps = next(reversed(self._plans.items()))
        self._preparing.give_way, is_over = give_way, True
        try:
            if step := next(steps, None):
                step()
                is_over = False
        finally:
            self._preparing.give_way = None
            with self._lock:
                if is_over and self._plans.get(subject_id) is steps:
                    del self._plans[subject_id]

    def _steps(self, subject: Subject, edited: int, seeds: set[int]) -> Iterator[Callable[[], object]]:
        """The nearest phases first. The exact way back is last, since only a lung that empties needs it."""
        count, images = len(subject.phases), _images_of(subject)
        others = sorted(set(range(count)) - seeds, key=lambda p: (neighbours.distance(p, edited, count), p))
        pairs = [(phase, seed) for phase in others for seed in neighbours.weights(phase, seeds, count)]
        wanted = [
            step
            for phase, seed in pairs
            for step in (("likeness", phase, seed), ("motion", phase, seed), ("rough_motion", seed, phase))
        ]
        used = 0
        for name, first, second in (*wanted, *(("motion", seed, phase) for phase, seed in pairs)):
            key = (images, name, first, second)
            if self._kept(key) is None:
                yield partial(self._prepare, subject, name, first, second)
            if (used := used + _size(self._kept(key))) > _MOST_SHARE_A_SUBJECT * self._results.maxsize:
                return

    def _prepare(self, subject: Subject, name: str, first: int, second: int) -> None:
        with self.using(subject) as cycle:
            getattr(cycle, name)(first, second)

    def _kept_results(self, images: tuple[str, ...], find: OfTwoPhases) -> OfTwoPhases:
        name = find.__name__.lstrip("_")
        return lambda one, other: self._result((images, name, one, other), partial(find, one, other))

    def _result(self, key: _Key, compute: Callable[[], object]) -> object:
        """Computed once, however many ask."""
        self._preparing.key = key
        with self._lock:
            self._asked_for[key] += 1
        try:
            with self._computing[key]:
                if (result := self._kept(key)) is None:
                    result = compute()
                    with self._lock:
                        if _size(result) <= self._results.maxsize:
                            self._results[key] = result
                return result
        finally:
            with self._lock:
                self._asked_for -= Counter([key])

    def _kept(self, key: _Key) -> object:
        with self._lock:
            return self._results.get(key)

    def _pause(self) -> None:
        if give_way := getattr(self._preparing, "give_way", None):
            key = self._preparing.key
            give_way(lambda: self._asked_for[key] > 1)


def _images_of(subject: Subject) -> tuple[str, ...]:
    return subject.id, *(phase.signature for phase in subject.phases)


def _size(result: object) -> int:
    return result.vectors.nbytes if isinstance(result, Displacement) else 1000
