"""The tasks and routes of each independent reading, and finding those that answer a person."""

import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from starlette.types import ASGIApp

from pleura.annotation.reading_service import reading_service
from pleura.annotation.service import AnnotationService
from pleura.errors import NotAllowedError, PleuraError
from pleura.imaging.formats import read_volume
from pleura.server.dmri.datastore import StudiesDatastore
from pleura.server.dmri.infers import ProposalTask
from pleura.server.dmri.parts import built_in_tasks
from pleura.server.dmri.strategies import worklist_strategies
from pleura.server.http.callers import Identity
from pleura.studies.double_readings import DoubleReading, DoubleReadings, ReadingState
from pleura.studies.folder import ConflictError
from pleura.studies.index import IndexTable
from pleura.studies.subjects import checksum_of
from pleura.studies.users import NAMELESS

_POLL_SECONDS = 0.05


class ReadingApp:
    """The dMRI app's parts over one reading's store. It has no way to the subject's ordinary label."""

    def __init__(self, annotation: AnnotationService, reading: DoubleReading) -> None:
        self.annotation, self.reading = annotation, reading
        self.datastore = StudiesDatastore(annotation)
        self.strategies = worklist_strategies(annotation)
        self.web: ASGIApp | None = None
        self._tasks = built_in_tasks(annotation)

    def task(self, name: str) -> ProposalTask:
        if name not in self._tasks:
            raise NotAllowedError(
                f"The model {name} may have learnt from the first reader's label, so an independent reading "
                f"cannot use it. Choose from {', '.join(self._tasks)}."
            )
        return self._tasks[name]


class ReadingApps:
    """Only people with a login can be readers, so everyone else is answered by the main app."""

    def __init__(self, main: AnnotationService) -> None:
        self._main, self.readings = main, DoubleReadings(main.studies)
        self._apps: dict[int, ReadingApp] = {}
        self._opened_in = IndexTable(main.studies, "opened in reading")
        self._skipped: dict[str, set[int]] = {}
        self._lock = threading.Lock()

    def hidden_from(self, caller: Identity | None) -> dict[str, DoubleReading]:
        """Subject id -> the reading that answers this person in place of the ordinary label."""
        return self.readings.of_reader(caller.user.name) if caller and caller.user else {}

    def app(self, reading: DoubleReading) -> ReadingApp:
        with self._lock:
            app = self._apps.get(reading.id)
            # An id comes back if its folder was moved away.
            if app is None or app.reading.assigned != reading.assigned:
                app = ReadingApp(reading_service(self._main, self.readings, reading), reading)
                unclosed = {one.id for one in self.readings.all() if one.state is not ReadingState.CLOSED}
                self._apps = {key: kept for key, kept in self._apps.items() if key in unclosed}
                self._apps[reading.id] = app
            app.reading = reading
        app.annotation.catalogue.look()
        return app

    def subjects_named(self, names: Iterable[str], person: str) -> list[str]:
        """The ids of all subjects that these ids or aliases of phases could mean to the person."""
        found = []
        for name in filter(None, names):
            for own_first in (True, False):
                with suppress(PleuraError):
                    found.append(self._main.uploads.locate(name, person, own_first=own_first)[0].id)
        return list(dict.fromkeys(found))

    def subjects_at(self, key: str, *, is_phase: bool) -> list[str]:
        """The id of the subject that the id of a phase or subject stands for, if there is one."""
        catalogue = self._main.catalogue
        with suppress(PleuraError):
            return [(catalogue.locate(key)[0] if is_phase else catalogue.subject(key)).id]
        return []

    def for_subjects(self, caller: Identity | None, subject_ids: Iterable[str]) -> ReadingApp | None:
        hidden = self.hidden_from(caller)
        return next((self.app(hidden[key]) for key in subject_ids if key in hidden), None)

    def for_inference(self, request: Mapping[str, Any]) -> ReadingApp | None:
        """By the image's name or, for a volume that was loaded by hand, by its voxels."""
        if not (hidden := self.hidden_from(caller := request.get("caller"))):
            return None
        subject_ids = self.subjects_named([request["image"]], request["client_id"])
        if request.get("file"):
            image = read_volume(Path(request["file"]))
            checksum, studies = checksum_of(image), self._main.studies
            for subject in studies.subjects:
                if subject.id in hidden:
                    alike = (p for p in subject.phases if sorted(p.grid.shape) == sorted(image.grid.shape))
                    if any(studies.checksum(phase) == checksum for phase in alike):
                        subject_ids.insert(0, subject.id)
        return self.for_subjects(caller, subject_ids)

    def for_job(self, caller: Identity, job_id: str) -> ReadingApp | None:
        """The main app's job on a reader's subject is sought in the reading, which has no such job."""
        hidden = self.hidden_from(caller)
        own = [app.annotation for one in hidden.values() if (app := self._apps.get(one.id))]
        for annotation in (self._main, *own):
            with suppress(PleuraError):
                return self.for_subjects(caller, [annotation.jobs.get(job_id).subject.id])
        return None

    def next_sample(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """A phase from the person's open readings. One that they skip waits until `forget_skips`."""
        person, hidden = request["client_id"], self.hidden_from(request.get("caller"))
        if hidden and (name := str(request.get("image") or "").strip()):
            app = self.for_subjects(request["caller"], self.subjects_named([name], person))
            return _sample(app, request) if app else {}
        skipped = self._skipped.setdefault(person, set()) if hidden else set()
        for reading in hidden.values():
            if reading.state is ReadingState.OPEN and reading.id not in skipped:
                app = self.app(reading)
                if sample := _sample(app, request):
                    return sample
                if request.get("skip_subject") is True:
                    skipped.add(reading.id)
        return {}

    def forget_skips(self, person: str) -> bool:
        """Returns whether the person had skipped any."""
        return bool(self._skipped.pop(person, None))

    def note_opened(self, person: str, subject_id: str, app: ReadingApp | None) -> None:
        self._opened_in.set(f"{subject_id}/{person}", app.reading.id if app else 0)

    def check_opened(self, person: str, subject_id: str, app: ReadingApp | None) -> None:
        """Raise if what the person saves was opened in another store, which it must not be copied out of."""
        store = app.reading.id if app else 0
        # A window may have been opened before the folder had logins.
        before_logins = self._opened_in.get(f"{subject_id}/{NAMELESS}", store)
        if self._opened_in.get(f"{subject_id}/{person}", before_logins) != store:
            raise ConflictError(
                f"Your independent reading of {subject_id} has {'begun' if app else 'ended'} since you "
                "opened it, so nothing was saved. Open it again, in the stock plugin with Next Sample."
            )

    def prefetch(self, stopped: threading.Event) -> None:
        """Until `stopped`: compute the phases that readers will open next."""
        while not stopped.wait(_POLL_SECONDS):
            for app in list(self._apps.values()):
                app.annotation.prefetcher.work_ahead()

    def cancel_jobs(self) -> None:
        for app in list(self._apps.values()):
            app.annotation.jobs.cancel_all()


def _sample(app: ReadingApp, request: Mapping[str, Any]) -> dict[str, Any]:
    """A lab's own strategy may rank by ordinary labels, so the first of ours stands in for it."""
    strategy = app.strategies.get(request.get("strategy") or "") or next(iter(app.strategies.values()))
    return strategy({**request, "without": ()}, app.datastore)
