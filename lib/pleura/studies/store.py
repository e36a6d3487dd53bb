"""A studies folder of subjects and their labels."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from pleura.errors import PleuraError
from pleura.files import write_json
from pleura.imaging.formats import extension_of, write_volume
from pleura.imaging.label import Label
from pleura.imaging.label_files import read_label, write_label, written_by_pleura
from pleura.imaging.organs import Organ
from pleura.imaging.volume import Volume
from pleura.studies.discovery import Finder
from pleura.studies.folder import ConflictError, NotFoundError, StudiesFolder, check_name, read_json
from pleura.studies.history import History, Version, copy_file, digest_of
from pleura.studies.people import PEOPLE_FILE, People
from pleura.studies.states import CHECKED, State, organs_in, states_of
from pleura.studies.subjects import Phase, Subject, checksum_of

_IMAGE_CACHE_BYTES = 400_000_000
# The source of a label that was in `labels/final` without Pleura having saved it.
FOUND = "found"


class WithheldError(PleuraError):
    """A label exists but cannot be trusted to belong to its image. It is kept, and not used."""


@dataclass(frozen=True)
class StoredLabel:
    label: Label
    version: Version

    @property
    def states(self) -> Mapping[Organ, State]:
        return self.version.states

    def only(self, states: frozenset[State] = CHECKED) -> Label:
        """The label with every organ in another state untraced."""
        wanted = organs_in(self.states, states)
        return (
            self.label
            if wanted.issuperset([*self.label.traced, *self.label.absent])
            else self.label.only(wanted)
        )


class Studies(StudiesFolder):
    """Safe to use from several threads and processes. Source images are never changed."""

    def __init__(self, path: Path | str) -> None:
        super().__init__(path)
        self._finder = Finder()
        self._refreshing = threading.Lock()
        self._caches = threading.Lock()
        self._images = LRUCache[tuple[str, str], Volume](_IMAGE_CACHE_BYTES, lambda image: image.array.nbytes)
        self._checksums: dict[str, tuple[str, str]] = {}
        self.refresh()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the folder itself, once."""
        return _opened_once, (self.path,)

    def refresh(self) -> None:
        """Look again for subjects. `problems` then has a sentence for each file or folder left out."""
        with self._refreshing:
            subjects, problems = self._finder.find([self.path])
            self.people = People(self, subjects)
            self._subjects = {subject.id: subject for subject in subjects}
            self._phases = {phase.id: (subject, phase) for subject in subjects for phase in subject.phases}
            self.subjects, self.problems = subjects, problems

    def subject(self, subject_id: str) -> Subject:
        if subject := self._subjects.get(subject_id):
            return subject
        raise NotFoundError(f"There is no subject {subject_id!r} in the studies folder.")

    def locate(self, phase_id: str) -> tuple[Subject, Phase]:
        if found := self._phases.get(phase_id):
            return found
        raise NotFoundError(f"There is no image {phase_id!r} in the studies folder.")

    def phase(self, phase_id: str) -> Phase:
        return self.locate(phase_id)[1]

    def person(self, subject: Subject) -> str:
        """Who was scanned: the lab's code, else a pseudonym of the DICOM patient ID, else the subject."""
        return self.people.of(subject)

    def set_person(self, subject_id: str, code: str) -> None:
        with self.lock("people"):
            write_json(self.path / PEOPLE_FILE, read_json(self.path / PEOPLE_FILE) | {subject_id: code})
            self.people = People(self, self.subjects)

    def image(self, phase: Phase) -> Volume:
        """The phase's voxels, shared with other callers: do not change them."""
        key = (phase.id, phase.signature)
        with self._caches:
            image = self._images.get(key)
        if image is None:
            image = phase.read()
            with self._caches, suppress(ValueError):  # larger than the whole cache
                self._images[key] = image
        return image

    def checksum(self, phase: Phase) -> str:
        signature, checksum = self._checksums.get(phase.id, ("", ""))
        if signature != phase.signature:
            checksum = checksum_of(self.image(phase))
            self._checksums[phase.id] = (phase.signature, checksum)
        return checksum

    def add_image(self, image_id: str, image: Volume) -> Phase:
        """Add a loose image. Sending one that is already there is harmless; replacing one is refused."""
        check_name(image_id, "an image id")
        with self.lock("images"):
            self.refresh()
            if image_id in self._phases and self.checksum(self.phase(image_id)) == checksum_of(image):
                return self.phase(image_id)
            names = {entry.name.casefold() for entry in self.path.iterdir()}
            taken = {known.casefold() for known in (*self._phases, *self._subjects)}
            taken |= {name.removesuffix(extension_of(name) or "") for name in names}
            if image_id.casefold() in taken or History(self.path, image_id).final_files():
                raise ConflictError(f"Another image already has the id {image_id}. Rename the volume first.")
            write_volume(image, self.path / f"{image_id}.nii.gz")
            self.refresh()
        return self.phase(image_id)

    def history(self, phase: Phase) -> list[Version]:
        """Every recorded version, oldest first."""
        return History(self.path, phase.id).versions()

    def current(self, phase: Phase) -> Version | None:
        """The record of the current label; None if there is none. Raises `WithheldError`."""
        found = self._current(phase)
        return found and self._belonging(phase, found[0])

    def read_label(self, phase: Phase, number: int | None = None) -> StoredLabel | None:
        """The current label, or an earlier version; None if there is none. Raises `WithheldError`."""
        found = self._current(phase) if number is None else self._numbered(phase, number)
        if found is None:
            return None
        version, file = found
        return StoredLabel(_read(phase, file, self._belonging(phase, version).names), version)

    def read_checked(self, phase: Phase, number: int, states: frozenset[State] = CHECKED) -> Label:
        """That version's organs in these states, whatever has been saved since."""
        stored = self.read_label(phase, number)
        assert stored is not None
        return stored.only(states)

    def labelled(self, problems: list[str]) -> Iterator[tuple[Subject, Phase, StoredLabel]]:
        """Every usable current label. A sentence for each withheld one is added to `problems`."""
        for subject in self.subjects:
            for phase in subject.phases:
                try:
                    stored = self.read_label(phase)
                except PleuraError as error:
                    problems.append(str(error))
                else:
                    if stored:
                        yield subject, phase, stored

    def save_label(
        self,
        phase: Phase,
        label: Label,
        states: State | Mapping[Organ, State],
        *,
        author: str,
        source: str = "submit",
        base: int | None = None,
        as_reviewer: bool = False,
        changes: Mapping[str, Mapping[str, float]] | None = None,
        review: Mapping[str, Any] | None = None,
    ) -> Version:
        """Make a label the current one, atomically. `states` are those of its traced organs.

        `base` is the version that the author started from, 0 for none; if another is current now, or the
        label is reviewed, or a prediction would replace a person's organ, this raises `ConflictError`.
        """
        if not label.grid.has_voxels_of(phase.grid):
            raise PleuraError(f"The label lies on another grid than the image {phase.id}.")
        new_states = states_of(label, states)
        checksum = self.checksum(phase)
        history = History(self.path, phase.id)
        with self.lock("labels"):
            self._keep_found_files(phase)
            try:
                current = self.current(phase)
            except WithheldError:
                current = None
            _check_replaceable(phase, current, new_states, base, as_reviewer)
            number = _next_number(history)
            file = history.folder / f"{number:04d}.nii.gz"
            write_label(label.on(phase.grid), file)
            version = Version(
                number, author, _timestamp(), source, new_states, checksum, phase.signature,
                file.name, digest_of(file), changes=changes or {}, review=review or {},
            )  # fmt: skip
            history.commit(version)
        return version

    def restore(self, phase: Phase, number: int, *, author: str, as_reviewer: bool = False) -> Version:
        """Make an earlier version current again, as a new version."""
        earlier = self.read_label(phase, number)
        assert earlier is not None
        return self.save_label(
            phase,
            earlier.label,
            earlier.states,
            author=author,
            source=f"restore {number}",
            as_reviewer=as_reviewer,
        )

    def reopen(self, phase: Phase, *, author: str, review: Mapping[str, Any] | None = None) -> Version:
        """Let annotators change a reviewed label again."""
        stored = self.read_label(phase)
        if stored is None or not stored.version.is_reviewed:
            raise PleuraError(f"The label of {phase.id} is not reviewed, so there is nothing to reopen.")
        # An approval leaves the bytes as they were, so the states from before it still hold.
        before = [v for v in self.history(phase) if v.digest == stored.version.digest and not v.is_reviewed]
        states = before[-1].states if before else State.EDITED
        return self.save_label(
            phase, stored.label, states, author=author, source="reopen", as_reviewer=True, review=review
        )

    def note_review(self, phase: Phase, number: int, review: Mapping[str, Any]) -> None:
        with self.lock("labels"):
            self._keep_found_files(phase)
            History(self.path, phase.id).record(replace(self._numbered(phase, number)[0], review=review))

    def pin(self, phase: Phase) -> None:
        """Record a label that was put in the folder, which ties it to the image as it is now.

        After a folder was copied this also notes the image's new signature, so it is not checked again.
        """
        history = History(self.path, phase.id)
        version = self.current(phase)
        if version is None or (version.image_signature == phase.signature and version in history.versions()):
            return
        self.checksum(phase)
        with self.lock("labels"):
            self._keep_found_files(phase)
            if version := self.current(phase):
                history.record(replace(version, image_signature=phase.signature))

    def _current(self, phase: Phase) -> tuple[Version, Path] | None:
        history = History(self.path, phase.id)
        files = history.final_files()
        if not files:
            return None
        # Digests first: a save writes its record before its file in `labels/final`.
        digests = {digest_of(file): file for file in files}
        versions = history.versions()
        unknown = [file for digest, file in digests.items() if all(v.digest != digest for v in versions)]
        if unknown and len(files) > 1:
            names = " and ".join(sorted(file.name for file in files))
            raise WithheldError(f"The label of {phase.id} is withheld: labels/final has both {names}.")
        if unknown:
            version = self._describe_found(phase, unknown[0], _next_number(history))
            label = _read(phase, unknown[0], version.names)
            return replace(version, states=states_of(label, State.EDITED)), unknown[0]
        version = next(version for version in reversed(versions) if version.digest in digests)
        return version, history.folder / version.file

    def _numbered(self, phase: Phase, number: int) -> tuple[Version, Path]:
        history = History(self.path, phase.id)
        for version in history.versions():
            if version.number == number:
                return version, history.folder / version.file
        if (found := self._current(phase)) and found[0].number == number:
            return found
        raise NotFoundError(f"The label of {phase.id} has no version {number}.")

    def _belonging(self, phase: Phase, version: Version) -> Version:
        if version.image_signature != phase.signature and version.image_checksum != self.checksum(phase):
            raise WithheldError(
                f"The label of {phase.id} is withheld: the image has changed since it was drawn. It is kept; "
                "put the earlier image back to use it, or submit a new label."
            )
        return version

    def _describe_found(self, phase: Phase, file: Path, number: int) -> Version:
        """What is known of a file in `labels/final` before it is read."""
        names: tuple[str, ...] = ()
        author = "unknown"
        # Stock MONAI Label's index speaks only of the file that was there before Pleura saved one.
        if all(version.source == FOUND for version in self.history(phase)):
            indexed = _in_stock_index(self._stock_index, phase.id)
            with suppress(PleuraError):
                names, author = (names, author) if written_by_pleura(file) else indexed
        name = f"{number:04d}{extension_of(file.name)}"
        states = dict.fromkeys(Organ, State.UNTRACED)
        time = _timestamp(file.stat().st_mtime)
        return Version(number, author, time, FOUND, states, "", phase.signature, name, digest_of(file), names)

    def _keep_found_files(self, phase: Phase) -> None:
        """Copy into the history whatever `labels/final` has that Pleura did not save, usable or not."""
        history = History(self.path, phase.id)
        for file in history.final_files():
            if digest_of(file) not in {version.digest for version in history.versions()}:
                version = self._describe_found(phase, file, _next_number(history))
                with suppress(WithheldError):
                    version = replace(
                        version, states=states_of(_read(phase, file, version.names), State.EDITED)
                    )
                copy_file(file, history.folder / version.file)
                history.record(replace(version, image_checksum=self.checksum(phase)))

    @cached_property
    def _stock_index(self) -> dict[str, Any]:
        return read_json(self.path / "datastore_v2.json")


@lru_cache(maxsize=1)
def _opened_once(path: Path) -> Studies:
    return Studies(path)


def _in_stock_index(index: Mapping[str, Any], image_id: str) -> tuple[tuple[str, ...], str]:
    """The segment names and the author. A value is 1 + the name's position: the index's `idx` can be off."""
    info = index.get("objects", {}).get(image_id, {}).get("labels", {}).get("final", {}).get("info", {})
    names = [segment["name"] for segment in info.get("label_info") or [] if segment["name"] != "background"]
    return tuple(names), str(info.get("client_id") or "unknown")


def _read(phase: Phase, file: Path, names: tuple[str, ...]) -> Label:
    try:
        return read_label(file, phase.grid, dict(enumerate(names, 1)), ignore_unknown=True)
    except PleuraError as error:
        raise WithheldError(f"The label of {phase.id} is withheld. {error}") from error


def _check_replaceable(
    phase: Phase, current: Version | None, states: Mapping[Organ, State], base: int | None, as_reviewer: bool
) -> None:
    if current is None:
        return
    if base is not None and base != current.number:
        raise ConflictError(
            f"{current.author} saved version {current.number} of {phase.id} at {current.time}, after you "
            "opened it. Nothing was saved: look at that version first."
        )
    if current.is_reviewed and not as_reviewer:
        raise ConflictError(
            f"The label of {phase.id} was reviewed by {current.author}. Ask a reviewer to reopen it."
        )
    if unchecked := current.checked & organs_in(states, frozenset({State.PREDICTED, State.UNSEEN})):
        raise ConflictError(
            f"{current.author} has labelled {min(unchecked).key} in {phase.id}, and a prediction that nobody "
            "has looked at cannot replace it."
        )


def _next_number(history: History) -> int:
    return max((version.number for version in history.versions()), default=0) + 1


def _timestamp(seconds: float | None = None) -> str:
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="seconds")
