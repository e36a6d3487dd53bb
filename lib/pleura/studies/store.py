"""A studies folder of subjects and their labels."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import LRUCache

from pleura.errors import PleuraError
from pleura.files import write_json
from pleura.imaging.formats import extension_of, read_header, segment_prefixes, write_volume
from pleura.imaging.label import AnyStructure, Label
from pleura.imaging.label_files import written_by_pleura
from pleura.imaging.organs import Organ
from pleura.imaging.structures import OwnStructure, Structure, StructureTable
from pleura.imaging.volume import Volume
from pleura.studies.discovery import Finder
from pleura.studies.folder import ConflictError, NotFoundError, StudiesFolder, check_name, read_json
from pleura.studies.former_readings import attach_former_labels, drawn_on_former_reading
from pleura.studies.history import (
    FOUND,
    History,
    Version,
    copy_file,
    digest_of,
    read_named,
    timestamp,
    unreadable_version,
)
from pleura.studies.originals import original_file, read_original
from pleura.studies.orphans import OrphanedLabels
from pleura.studies.people import PEOPLE_FILE, People
from pleura.studies.provenance import ProposalLog, fingerprints, noted_states
from pleura.studies.states import CHECKED, State, States, organs_in, states_of
from pleura.studies.structures_file import read_structures
from pleura.studies.subjects import Phase, Subject, checksum_of

_IMAGE_CACHE_BYTES = 400_000_000


class WithheldError(PleuraError):
    """A label exists but cannot be trusted to belong to its image. It is kept, and not used."""


@dataclass(frozen=True)
class StoredLabel:
    label: Label
    version: Version

    @property
    def states(self) -> Mapping[Structure, State]:
        return self.version.states

    def only(self, states: frozenset[State] = CHECKED) -> Label:
        """The label with every organ in another state untraced."""
        wanted = organs_in(self.states, states)
        return self.label if wanted >= self.label.known else self.label.only(wanted)


class Studies(StudiesFolder):
    """Safe to use from several threads and processes. Source images are never changed."""

    def __init__(self, path: Path | str) -> None:
        super().__init__(path)
        self._finder = Finder()
        self._refreshing = threading.Lock()
        self._caches = threading.Lock()
        self._images = LRUCache[tuple[str, str], Volume](_IMAGE_CACHE_BYTES, lambda image: image.array.nbytes)
        self._checksums: dict[str, tuple[str, str]] = {}
        self.proposed = ProposalLog(self)
        self.orphans = OrphanedLabels(self)
        self._unmigrated: list[str] = []
        self.refresh()
        self._unmigrated = attach_former_labels(self)
        self.problems += self._unmigrated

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
            self.subjects, self.problems = subjects, problems + self._unmigrated

    @property
    def structures(self) -> StructureTable:
        """The seven organs and the lab's own structures, as they are now."""
        return read_structures(self.path)

    def subject(self, subject_id: str) -> Subject:
        if subject := self._subjects.get(subject_id):
            return subject
        raise NotFoundError(f"There is no subject {subject_id!r} in the studies folder.")

    def locate(self, phase_id: str) -> tuple[Subject, Phase]:
        if found := self._phases.get(phase_id):
            return found
        raise NotFoundError(f"There is no image {phase_id!r} in the studies folder.")

    def has_phase(self, phase_id: str) -> bool:
        return phase_id in self._phases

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

    def free_images(self) -> None:
        """Give back their memory now. They are read again if they are needed."""
        with self._caches:
            self._images.clear()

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
        return StoredLabel(self._read(phase, file, self._belonging(phase, version)), version)

    def read_checked(self, phase: Phase, number: int, states: frozenset[State] = CHECKED) -> Label:
        """That version's organs in these states, whatever has been saved since."""
        stored = self.read_label(phase, number)
        assert stored is not None
        return stored.only(states)

    def labelled(self, problems: list[str]) -> Iterator[tuple[Subject, Phase, StoredLabel]]:
        """Every usable current label. `problems` gets a sentence for each withheld or orphaned one."""
        self.orphans.reattach(phase for subject in self.subjects for phase in subject.phases)
        problems += self.orphans.problems()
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
        states: State | Mapping[AnyStructure, State],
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
        new_states = States(dict.fromkeys(self.structures, State.UNTRACED) | states_of(label, states))
        checksum = self.checksum(phase)
        history = History(self.path, phase.id)
        with self.lock("labels"):
            self._keep_found_files(phase)
            try:
                current = self.current(phase)
            except WithheldError:
                current = None
            _check_base(phase, current, base)
            marks: tuple[str, ...] = ()
            if current and current.is_reviewed and not as_reviewer:
                self._check_review_stands(phase, label.on(phase.grid), new_states)
                marks = tuple(one.key for one in sorted(label.marked - current.reviewed))
            _check_no_prediction_over_tracing(phase, current, new_states)
            if label.out_of_view or label.known.difference(Organ):
                self.raise_format()
            version = Version(
                0, author, timestamp(), source, new_states, checksum, phase.signature, "", "",
                changes=changes or {}, review=review or {}, unreviewed_marks=marks,
            )  # fmt: skip
            return history.commit(label.on(phase.grid), version)

    def model_output(self, phase: Phase, label: Label) -> frozenset[Structure]:
        """The organs whose masks were once proposed for this image, or stored as a model's."""
        marks = self.proposed.marks(self.checksum(phase)) | History(self.path, phase.id).model_output()
        return frozenset(mark[0] for mark in fingerprints(label).items() if mark in marks)

    def restore(self, phase: Phase, number: int, *, author: str, as_reviewer: bool = False) -> Version:
        """Make an earlier version current again, as a new version."""
        earlier = self.read_label(phase, number)
        assert earlier is not None
        self.structures.check_has(earlier.label.known)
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
        unchanged = self.model_output(phase, stored.label)
        states = {
            organ: (State.ACCEPTED if organ in unchanged else State.EDITED)
            if state is State.REVIEWED
            else state
            for organ, state in stored.states.items()
        }
        return self.save_label(
            phase, stored.label, states, author=author, source="reopen", as_reviewer=True, review=review
        )

    def note_review(self, phase: Phase, number: int, review: Mapping[str, Any]) -> None:
        with self.lock("labels"):
            self._keep_found_files(phase)
            History(self.path, phase.id).record(replace(self._numbered(phase, number)[0], review=review))

    def pin(self, phase: Phase) -> None:
        """Record a label that was put in the folder, which ties it to the image as it is now.

        This also writes a lost record again and, after a folder was copied, notes the image's new signature.
        """
        history = History(self.path, phase.id)
        if history.lacks_spare_records():
            with self.lock("labels"):
                history.write_spare_records()
        version = self.current(phase)
        if version is None or (version.image_signature == phase.signature and version in history.recorded()):
            return
        checksum = self.checksum(phase)
        with self.lock("labels"):
            self._keep_found_files(phase)
            if version := self.current(phase):
                tied = version.image_checksum or checksum
                history.record(replace(version, image_checksum=tied, image_signature=phase.signature))

    def _check_review_stands(self, phase: Phase, label: Label, states: States) -> None:
        """An annotator may work on own structures that came after a review, and on nothing else."""
        stored = self.read_label(phase)
        assert stored is not None
        locked = stored.version.reviewed.union(Organ)
        before, after = fingerprints(stored.label), fingerprints(label)
        changed = {
            structure
            for structure in (*states, *stored.states)
            if (states[structure], after.get(structure)) != (stored.states[structure], before.get(structure))
        }
        if changed and not changed & locked and np.array_equal(label.unreadable, stored.label.unreadable):  # type: ignore[arg-type]
            return
        # Whoever has added a structure since is the author now.
        reviews = takewhile(lambda version: version.is_reviewed, reversed(self.history(phase)))
        review = next((version for version in reviews if version.is_approved), stored.version)
        raise ConflictError(
            f"The label of {phase.id} was reviewed by {review.author}. Ask a reviewer to reopen it."
        )

    def _read(self, phase: Phase, file: Path, version: Version) -> Label:
        try:
            label = read_named(file, phase.grid, version.names, self.structures)
            if version.own_from:
                holder, file = self._numbered(phase, version.own_from, may_be_current=False)
                label = label.joined_with(self._read(phase, file, holder))
        except PleuraError as error:
            raise WithheldError(f"The label of {phase.id} is withheld. {error}") from error
        return label

    def _with_later_structures(self, phase: Phase, version: Version, file: Path) -> Version:
        """A found file may have segments for structures that were added after it was recorded."""
        structures = self.structures
        if version.source != FOUND or all(own in version.states for own in structures.own):
            return version
        found = _own_states(file, version.digest, version.names, structures)
        return replace(version, states=dict(sorted({**found, **version.states}.items())))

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
            return self._describe_found(phase, unknown[0]), unknown[0]
        version = next(version for version in reversed(versions) if version.digest in digests)
        # The copy in the history, which no later save replaces; but the label does not depend on it.
        kept = history.folder / version.file
        file = kept if kept.is_file() and digest_of(kept) == version.digest else digests[version.digest]
        return self._with_later_structures(phase, version, file), file

    def _numbered(self, phase: Phase, number: int, *, may_be_current: bool = True) -> tuple[Version, Path]:
        history = History(self.path, phase.id)
        with suppress(WithheldError):
            if may_be_current and (found := self._current(phase)) and found[0].number == number:
                return found
        for version in history.versions():
            if version.number == number:
                file = history.folder / version.file
                return self._with_later_structures(phase, version, file), file
        raise NotFoundError(f"The label of {phase.id} has no version {number}.")

    def _belonging(self, phase: Phase, version: Version) -> Version:
        is_tied = version.image_checksum and version.image_signature != phase.signature
        if is_tied and version.image_checksum != self.checksum(phase):
            file = History(self.path, phase.id).folder / version.file
            if drawn_on_former_reading(phase, version.image_checksum, file):
                return version
            raise WithheldError(
                f"The label of {phase.id} is withheld: the image has changed since it was drawn. It is kept; "
                "put the earlier image back to use it, or submit a new label."
            )
        return version

    def _describe_found(self, phase: Phase, file: Path) -> Version:
        """A file in `labels/final` that Pleura did not save there. What a model made is no tracing."""
        history = History(self.path, phase.id)
        earlier = history.versions()
        try:
            is_first = all(version.source == FOUND for version in earlier)
            version = history.describe(file, history.next_number(), phase.grid, is_first=is_first)
        except PleuraError as error:
            raise WithheldError(f"The label of {phase.id} is withheld. {error}") from error
        if earlier:
            version = self._inheriting(phase, version, file, earlier[-1])
        if not self.proposed.path.exists() and not original_file(self.path, phase.id):
            return version
        checksum = self.checksum(phase)
        accepted, proposed = set(), self.proposed.marks(checksum)
        with suppress(PleuraError):
            # Stock MONAI Label stores in `labels/final` what a person submitted.
            accepted |= set(fingerprints(read_original(self.path, phase, checksum)).items()) - proposed
        with suppress(PleuraError):
            for last in earlier[-1:]:
                before = fingerprints(self._read(phase, history.folder / last.file, last)).items()
                accepted |= {mark for mark in before if mark in proposed and mark[0] in last.checked}
        states = dict(version.states)
        for mark in fingerprints(self._read(phase, file, replace(version, own_from=0))).items():
            if states[mark[0]] is State.EDITED and mark in accepted | proposed:
                states[mark[0]] = State.ACCEPTED if mark in accepted else State.PREDICTED
        return replace(version, states=states)

    def _inheriting(self, phase: Phase, version: Version, file: Path, last: Version) -> Version:
        """Most programs drop the header when they save a flat map, which deletes no own structure."""
        own: dict[Structure, State] = {
            one: state for one, state in last.states.items() if isinstance(one, OwnStructure)
        }
        is_bare = (
            not version.names
            and not written_by_pleura(file)
            and not segment_prefixes(read_header(file).notes)
        )
        if (
            not is_bare
            or set(own.values()) <= {State.UNTRACED}
            or last.image_checksum != self.checksum(phase)
        ):
            return version
        return replace(version, states={**version.states, **own}, own_from=last.own_from or last.number)

    def _keep_found_files(self, phase: Phase) -> None:
        """Copy into the history whatever `labels/final` has that Pleura did not save, usable or not."""
        history = History(self.path, phase.id)
        for file in history.final_files():
            known = {version.digest: history.folder / version.file for version in history.versions()}
            if kept := known.get(digest := digest_of(file)):
                if not kept.is_file() or digest_of(kept) != digest:
                    copy_file(file, kept)
                continue
            try:
                version = self._describe_found(phase, file)
            except WithheldError:
                version = unreadable_version(file, history.next_number())
            if not version.image_checksum:
                version = replace(
                    version, image_checksum=self.checksum(phase), image_signature=phase.signature
                )
            # The record first: without one, a reader would describe the copy from its header alone.
            history.record(version)
            copy_file(file, history.folder / version.file)


@lru_cache(maxsize=1)
def _opened_once(path: Path) -> Studies:
    return Studies(path)


@lru_cache(maxsize=4096)
def _own_states(file: Path, digest: str, names: tuple[str, ...], structures: StructureTable) -> States:
    with suppress(PleuraError):
        header = read_header(file)
        if names or segment_prefixes(header.notes):
            label = read_named(file, header.grid, names, structures)
            return states_of(label, dict.fromkeys(label.traced, State.EDITED) | noted_states(file, label))
    return States()


def _check_base(phase: Phase, current: Version | None, base: int | None) -> None:
    if current and base is not None and base != current.number:
        raise ConflictError(
            f"{current.author} saved version {current.number} of {phase.id} at {current.time}, after you "
            "opened it. Nothing was saved: look at that version first."
        )


def _check_no_prediction_over_tracing(
    phase: Phase, current: Version | None, states: Mapping[Structure, State]
) -> None:
    unseen = organs_in(states, frozenset({State.PREDICTED, State.UNSEEN}))
    if current and (unchecked := current.checked & unseen):
        raise ConflictError(
            f"{current.author} has labelled {min(unchecked).key} in {phase.id}, and a prediction that nobody "
            "has looked at cannot replace it."
        )
