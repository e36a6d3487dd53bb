"""The state of every phase, kept in memory so that lists are instant however large the folder is."""

import logging
import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from pleura.concurrency import Activity
from pleura.errors import PleuraError
from pleura.imaging.formats import stem_of
from pleura.imaging.organs import Organ
from pleura.imaging.volume import Volume
from pleura.studies.folder import NotFoundError, signature_of
from pleura.studies.history import History, Version
from pleura.studies.store import StoredLabel, Studies, WithheldError
from pleura.studies.subjects import Phase, Subject

logger = logging.getLogger(__name__)

# A request looks at the folder itself if that is this quick; otherwise the watcher's last look serves.
_QUICK_LOOK_SECONDS = 0.03
_LEAST_PAUSE_SECONDS = 2
_PAUSE_PER_LOOK = 50
_MOST_WAIT_SECONDS = 0.3


@dataclass(frozen=True)
class Status:
    """`version` is the current label's; `withheld` says why there is none although a file exists."""

    version: Version | None = None
    history: tuple[Version, ...] = ()
    withheld: str | None = None

    @property
    def checked(self) -> frozenset[Organ]:
        return self.version.checked if self.version else frozenset()

    @property
    def is_done(self) -> bool:
        return len(self.checked) == len(Organ)


UNLABELLED = Status()


class Overview:
    """Notices images and labels that other programs add, change or remove."""

    def __init__(self, studies: Studies) -> None:
        self.studies = studies
        self._label_files: dict[str, tuple[int, int]] = {}
        self._statuses: dict[str, tuple[object, Status]] = {}
        self._unreadable: dict[str, tuple[str, str]] = {}
        self._look_seconds = 0.0
        self._looking = threading.Lock()
        self.look()

    def locate(self, phase_id: str) -> tuple[Subject, Phase]:
        """A phase as its subject's files are right now."""
        with suppress(NotFoundError):
            subject, phase = self.studies.locate(phase_id)
            if _is_unchanged(subject):
                return subject, phase
        self.look()
        return self.studies.locate(phase_id)

    def subject(self, subject_id: str) -> Subject:
        with suppress(NotFoundError):
            if _is_unchanged(subject := self.studies.subject(subject_id)):
                return subject
        self.look()
        return self.studies.subject(subject_id)

    def subjects(self) -> list[Subject]:
        if self._look_seconds < _QUICK_LOOK_SECONDS:
            self.look()
        return self.studies.subjects

    def image(self, phase: Phase) -> Volume:
        """The voxels. A file whose header was sound but whose voxels are not is listed from now on."""
        try:
            image = self.studies.image(phase)
        except PleuraError as error:
            self._unreadable[phase.id] = (phase.signature, str(error))
            raise
        self._unreadable.pop(phase.id, None)
        return image

    def is_readable(self, phase: Phase) -> bool:
        return phase.id not in self._unreadable or self._unreadable[phase.id][0] != phase.signature

    def label(self, phase: Phase) -> StoredLabel | None:
        """The current label, unless it is withheld."""
        try:
            return self.studies.read_label(phase)
        except WithheldError:
            return None

    def known_status(self, phase: Phase) -> Status | None:
        """Without touching the disk. None while a label file has not been read yet."""
        if phase.id not in self._label_files:
            return UNLABELLED
        mark, status = self._statuses.get(phase.id, (None, None))
        return status if mark == (phase.signature, self._label_files.get(phase.id)) else None

    def status(self, phase: Phase) -> Status:
        """Read from the disk."""
        with suppress(OSError):
            self._label_files[phase.id] = _mark(History(self.studies.path, phase.id).final.stat())
        mark = (phase.signature, self._label_files.get(phase.id))
        try:
            status = Status(self.studies.current(phase), tuple(self.studies.history(phase)))
        except PleuraError as error:
            status = Status(withheld=str(error))
        self._statuses[phase.id] = (mark, status)
        return status

    def is_labelled(self, phase: Phase) -> bool:
        status = self.known_status(phase)
        return status is None or bool(status.checked)

    def latest_by(self, person: str) -> str:
        """The id of the phase whose current label the person saved last; empty if there is none."""
        saved = [
            (self._label_files.get(phase_id, (0, 0))[1], phase_id)
            for phase_id, (_, status) in list(self._statuses.items())
            if status.version and status.version.author == person
        ]
        return max(saved, default=(0, ""))[1]

    def problems(self) -> list[str]:
        """A sentence for everything in the folder that is not being used."""
        problems = list(self.studies.problems)
        troubled = [phase_id for phase_id, (_, status) in list(self._statuses.items()) if status.withheld]
        for phase_id in [*troubled, *self._unreadable]:
            with suppress(NotFoundError):
                phase = self.studies.phase(phase_id)
                if not self.is_readable(phase):
                    problems.append(self._unreadable[phase_id][1])
                elif (status := self.known_status(phase)) and status.withheld:
                    problems.append(status.withheld)
        return list(dict.fromkeys(problems))

    def look(self) -> None:
        with self._looking:
            started = time.thread_time()
            self.studies.refresh()
            label_files = {}
            with suppress(FileNotFoundError), os.scandir(self.studies.path / "labels" / "final") as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        label_files[stem_of(entry.name)] = _mark(entry.stat())
            self._label_files = label_files
            self._look_seconds = time.thread_time() - started

    def watch(self, stopped: threading.Event, requests: Activity) -> None:
        """Read each label that is new or changed, tie it to its image, and log new problems."""
        logged: set[str] = set()
        while True:
            try:
                self._read_unknown_labels(stopped, requests)
                for problem in self.problems():
                    if problem not in logged:
                        logged.add(problem)
                        logger.warning("%s", problem)
                if stopped.wait(max(_LEAST_PAUSE_SECONDS, _PAUSE_PER_LOOK * self._look_seconds)):
                    return
                requests.give_way(_MOST_WAIT_SECONDS)
                self.look()
            except (PleuraError, OSError) as error:
                logger.warning("Cannot look through the studies folder: %s", error)
                if stopped.wait(_PAUSE_PER_LOOK):
                    return

    def _read_unknown_labels(self, stopped: threading.Event, requests: Activity) -> None:
        for phase in [phase for subject in self.studies.subjects for phase in subject.phases]:
            status = self.known_status(phase)
            if (status is None or _needs_pinning(status, phase)) and not stopped.is_set():
                requests.give_way(_MOST_WAIT_SECONDS)
                # A read-only or full disk: the label still works, unpinned.
                with suppress(PleuraError, OSError):
                    self.studies.pin(phase)
                self.status(phase)


def _needs_pinning(status: Status, phase: Phase) -> bool:
    version = status.version
    return version is not None and (not version.image_checksum or version.image_signature != phase.signature)


def _mark(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_ctime_ns + status.st_mtime_ns


def _is_unchanged(subject: Subject) -> bool:
    try:
        return all(signature_of(*phase.files) == phase.signature for phase in subject.phases)
    except OSError:
        return False
