"""Propagating a whole subject in the background, from stored labels and unsaved ones."""

import threading
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pleura.annotation.model_threads import MOST_AT_ONCE
from pleura.annotation.packing import PackedLabel, PackedPrediction
from pleura.annotation.predictions import Predictor
from pleura.errors import BusyError, describe_failure
from pleura.imaging.structures import Structure
from pleura.studies.folder import NotFoundError
from pleura.studies.subjects import Phase, Subject

MOST_UNFINISHED = 12
_FINISHED_KEPT = 32
_POLL_SECONDS = 0.05


@dataclass(eq=False)
class CycleJob:
    """`state` is `running`, `done`, `cancelled` or `failed`. `seeded` holds each phase's given organs."""

    subject: Subject
    person: str
    phases: Sequence[Phase]
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    state: str = "running"
    error: str | None = None
    seeded: Mapping[str, frozenset[Structure]] = field(default_factory=dict)
    results: dict[str, PackedPrediction] = field(default_factory=dict)
    cancelled: threading.Event = field(default_factory=threading.Event)


class CycleJobs:
    """Two jobs are under way at a time. The others wait with their labels packed."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._jobs: dict[str, CycleJob] = {}
        self._under_way = threading.Semaphore(MOST_AT_ONCE)
        self._lock = threading.Lock()

    def start(
        self,
        subject: Subject,
        person: str,
        drafts: Mapping[int, PackedLabel],
        phases: Sequence[Phase],
        method: str,
    ) -> CycleJob:
        """A draft takes the place of its phase's stored label. The person's earlier job is cancelled."""
        job = CycleJob(subject, person, phases)
        with self._lock:
            for earlier in self._jobs.values():
                if (earlier.person, earlier.subject.id) == (person, subject.id):
                    earlier.cancelled.set()
            finished = [earlier.id for earlier in self._jobs.values() if earlier.state != "running"]
            if (
                sum(j.state == "running" and not j.cancelled.is_set() for j in self._jobs.values())
                >= MOST_UNFINISHED
            ):
                raise BusyError(f"The server is propagating {MOST_UNFINISHED} cycles. Try again in a minute.")
            for job_id in finished[:-_FINISHED_KEPT]:
                del self._jobs[job_id]
            self._jobs[job.id] = job
        threading.Thread(target=self._run, args=[job, drafts, method], daemon=True).start()
        return job

    def get(self, job_id: str) -> CycleJob:
        if job := self._jobs.get(job_id):
            return job
        raise NotFoundError("That propagation is no longer known to the server. Start it again.")

    def cancel_all(self) -> None:
        with self._lock:
            for job in self._jobs.values():
                job.cancelled.set()

    def _run(self, job: CycleJob, drafts: Mapping[int, PackedLabel], method: str) -> None:
        while not self._under_way.acquire(timeout=_POLL_SECONDS):
            if job.cancelled.is_set():
                job.state = "cancelled"
                return
        try:
            with self._predictor.someone_waits:
                self._propagate(job, drafts, method)
            job.state = "done" if len(job.results) == len(job.phases) else "cancelled"
        except Exception as error:
            job.error = describe_failure(error)
            job.state = "failed"
        finally:
            self._under_way.release()

    def _propagate(self, job: CycleJob, drafts: Mapping[int, PackedLabel], method: str) -> None:
        subject = job.subject
        seeds = self._predictor.seeds(subject) | {index: draft.unpacked() for index, draft in drafts.items()}
        job.seeded = {subject.phases[index].id: frozenset(label.traced) for index, label in seeds.items()}
        results = self._predictor.propagating(subject, seeds, job.phases, method, job.cancelled.is_set)
        for phase, prediction in results:
            job.results[phase.id] = PackedPrediction(prediction)
