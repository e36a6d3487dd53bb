"""The subjects of a folder and the state of every phase, kept in memory so that lists are instant."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pleura.concurrency import Activity
from pleura.errors import PleuraError
from pleura.imaging.formats import extension_of, stem_of
from pleura.imaging.structures import Structure
from pleura.imaging.volume import Volume
from pleura.studies.folder import NotFoundError, signature_of
from pleura.studies.history import History, Version
from pleura.studies.index import IndexTable
from pleura.studies.store import StoredLabel, Studies, WithheldError
from pleura.studies.subjects import Phase, Subject
from pleura.studies.watching import MOST_WAIT_SECONDS, FolderWatcher


@dataclass(frozen=True)
class LabelStatus:
    """`version` is the current label's; `withheld` says why there is none although a file exists."""

    version: Version | None = None
    history: tuple[Version, ...] = ()
    withheld: str | None = None

    @property
    def checked(self) -> frozenset[Structure]:
        return self.version.checked if self.version else frozenset()


UNLABELLED = LabelStatus()


class Catalogue:
    """Notices images and labels that other programs add, change or remove."""

    def __init__(self, studies: Studies) -> None:
        self._studies = studies
        self._label_files: dict[str, int] = {}
        self._originals: frozenset[str] = frozenset()
        self._orphan_ids: list[str] = []
        # Each with the mark of the files that it was read from.
        self._statuses: dict[str, tuple[str, LabelStatus]] = {}
        self._index = IndexTable(studies, "labels")
        self._read_since_start: dict[str, str] = {}
        self._unreadable: dict[str, tuple[str, str]] = {}
        self._sought: dict[str, tuple[str, list[str]]] = {}
        self._own_names = _own_names(studies)
        self._watcher = FolderWatcher(self._refresh, self.problems)

    def look(self) -> None:
        self._watcher.look()

    def watch(self, stopped: threading.Event, requests: Activity) -> None:
        """Until `stopped`: read each label that is new or changed, and tie it to its image."""
        self._watcher.watch(stopped, requests, lambda: self._read_labels(stopped, requests))

    def locate(self, phase_id: str) -> tuple[Subject, Phase]:
        """A phase as its subject's files are right now."""
        with suppress(NotFoundError):
            subject, phase = self._studies.locate(phase_id)
            if _is_unchanged(subject):
                return subject, phase
        self.look()
        return self._studies.locate(phase_id)

    def phase(self, phase_id: str) -> Phase:
        return self.locate(phase_id)[1]

    def subject(self, subject_id: str) -> Subject:
        with suppress(NotFoundError):
            if _is_unchanged(subject := self._studies.subject(subject_id)):
                return subject
        self.look()
        return self._studies.subject(subject_id)

    def subjects(self) -> list[Subject]:
        self._watcher.look_if_quick()
        return self._studies.subjects

    def phases(self) -> list[Phase]:
        return [phase for subject in self.subjects() for phase in subject.phases]

    def image(self, phase: Phase) -> Volume:
        """The voxels. A file whose header was sound but whose voxels are not is listed from now on."""
        try:
            image = self._studies.image(phase)
        except PleuraError as error:
            self._unreadable[phase.id] = (phase.signature, str(error))
            raise
        self._unreadable.pop(phase.id, None)
        return image

    def is_readable(self, phase: Phase) -> bool:
        return phase.id not in self._unreadable or self._unreadable[phase.id][0] != phase.signature

    def label(self, phase: Phase) -> StoredLabel | None:
        """The current label, unless it is withheld."""
        self._reattach(phase)
        try:
            return self._studies.read_label(phase)
        except WithheldError:
            return None

    def has_original(self, phase: Phase) -> bool:
        return phase.id in self._originals

    def note_original(self, phase: Phase) -> None:
        self._originals |= {phase.id}

    def known_status(self, phase: Phase) -> LabelStatus | None:
        """Without touching the disk. None while a label file has not been read yet."""
        if phase.id not in self._label_files:
            return UNLABELLED
        if phase.id not in self._statuses and phase.id in self._index:
            with suppress(ValueError, TypeError, LookupError):
                self._statuses[phase.id] = _from_entry(self._index[phase.id])
        mark, status = self._statuses.get(phase.id, (None, None))
        return status if mark == self._mark(phase) else None

    def status(self, phase: Phase) -> LabelStatus:
        """Read from the disk."""
        self._reattach(phase)
        with suppress(OSError):
            self._label_files[phase.id] = _changed_at(History(self._studies.path, phase.id).final.stat())
        mark = self._mark(phase)
        try:
            status = LabelStatus(self._studies.current(phase), tuple(self._studies.history(phase)))
        except PleuraError as error:
            status = LabelStatus(withheld=str(error))
        if self._statuses.get(phase.id) != (mark, status):
            self._statuses[phase.id] = (mark, status)
            self._index.set(
                phase.id, _entry(mark, status.version, status.history) if status.version else None
            )
        return status

    def is_done(self, status: LabelStatus) -> bool:
        """Whether every structure of the folder is checked."""
        return status.checked.issuperset(self._studies.structures)

    def is_labelled(self, phase: Phase) -> bool:
        status = self.known_status(phase)
        return status is None or bool(status.checked)

    def latest_by(self, person: str) -> str:
        """The id of the phase whose current label the person saved last; empty if there is none."""
        saved = [
            (self._label_files.get(phase.id, 0), phase.id)
            for phase in self._known_phases()
            if (status := self.known_status(phase)) and status.version and status.version.author == person
        ]
        return max(saved, default=(0, ""))[1]

    def problems(self) -> list[str]:
        """A sentence for everything in the folder that is not being used, or is in doubt."""
        studies = self._studies
        problems = [*studies.problems, *studies.people.problems, *studies.orphans.problems(self._orphan_ids)]
        problems += [subject.doubt for subject in studies.subjects if subject.doubt]
        troubled = [phase_id for phase_id, (_, status) in list(self._statuses.items()) if status.withheld]
        for phase_id in [*troubled, *self._unreadable]:
            with suppress(NotFoundError):
                phase = studies.phase(phase_id)
                if not self.is_readable(phase):
                    problems.append(self._unreadable[phase_id][1])
                elif (status := self.known_status(phase)) and status.withheld:
                    problems.append(status.withheld)
        return list(dict.fromkeys(problems))

    def _known_phases(self) -> Iterator[Phase]:
        return (phase for subject in self._studies.subjects for phase in subject.phases)

    def _mark(self, phase: Phase) -> str:
        """A new structure counts too, since a file that was put in the folder may have a segment for it."""
        return f"{phase.signature} {self._label_files.get(phase.id)} {self._own_names}"

    def _refresh(self) -> None:
        self._studies.refresh()
        with suppress(PleuraError):
            self._own_names = _own_names(self._studies)
        self._label_files = self._files_in("final")
        self._originals = frozenset(self._files_in("original"))
        self._orphan_ids = sorted(name for name in self._label_files if not self._studies.has_phase(name))

    def _files_in(self, tag: str) -> dict[str, int]:
        files = {}
        with suppress(FileNotFoundError), os.scandir(self._studies.path / "labels" / tag) as entries:
            for entry in entries:
                if extension_of(entry.name) and not entry.name.startswith("."):
                    with suppress(FileNotFoundError):
                        files[stem_of(entry.name)] = _changed_at(entry.stat())
        return files

    def _reattach(self, phase: Phase) -> None:
        """Look once for a label that was drawn on this image under another id."""
        orphans = self._orphan_ids
        if (
            orphans
            and phase.id not in self._label_files
            and self._sought.get(phase.id) != (phase.signature, orphans)
        ):
            if self._studies.orphans.reattach([phase], orphans):
                self.look()
            else:
                self._sought[phase.id] = (phase.signature, orphans)

    def _read_labels(self, stopped: threading.Event, requests: Activity) -> None:
        for phase in self._known_phases():
            if stopped.is_set():
                return
            self._reattach(phase)
            if phase.id in self._label_files and self._read_since_start.get(phase.id) != self._mark(phase):
                requests.give_way(MOST_WAIT_SECONDS)
                self._read_since_start[phase.id] = self._mark(phase)
                # On a read-only or full disk the label still works, unpinned.
                with suppress(PleuraError, OSError):
                    self._studies.pin(phase)
                self.status(phase)


def _own_names(studies: Studies) -> str:
    return ",".join(structure.key for structure in studies.structures.own)


def _entry(mark: str, version: Version, history: tuple[Version, ...]) -> dict[str, Any]:
    return {"mark": mark, "version": version.to_json(), "history": [old.to_json() for old in history]}


def _from_entry(entry: Any) -> tuple[str, LabelStatus]:
    history = tuple(map(Version.from_json, entry["history"]))
    return entry["mark"], LabelStatus(Version.from_json(entry["version"]), history)


def _changed_at(status: os.stat_result) -> int:
    return status.st_ctime_ns + status.st_mtime_ns + status.st_size


def _is_unchanged(subject: Subject) -> bool:
    try:
        return all(signature_of(*phase.files) == phase.signature for phase in subject.phases)
    except OSError:
        return False
