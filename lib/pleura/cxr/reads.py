"""Readers' reads on disk: `reads/<id>.json` holds every read of an image ever given."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from pleura.cxr.adjudication import Reads, RulingStatus, adjudicate
from pleura.cxr.collection import Collection, FilmFile
from pleura.cxr.examples import FilmExample, digest_of
from pleura.cxr.labels import Read
from pleura.cxr.preprocessing import read_film
from pleura.errors import NotAllowedError, PleuraError
from pleura.files import write_json
from pleura.studies.folder import ConflictError, StudiesFolder, read_side_file, signature_of


class BlindedError(NotAllowedError):
    """The reader has not yet given a read of this image."""


class ReadEntry(BaseModel, frozen=True):
    reader: str
    read: Read
    time: str
    # Of the film's pixels, and of its file.
    digest: str
    signature: str
    # Whether the reader has since seen other answers, which makes the read final.
    unblinded: bool


class _ReadsFile(BaseModel):
    reads: list[ReadEntry]


class ReadLog:
    """A read belongs to the pixels that were read, whatever becomes of the file's name.

    If an image's pixels change, its reads are kept and no longer count. If its id changes, as when a picture
    is renamed or the folder's key is lost, its reads are "detached" until an image has those pixels.
    """

    def __init__(self, collection: Collection) -> None:
        self._collection, self._folder = collection, collection.folder
        # Each file's signature and entries, by id.
        self._files: dict[str, tuple[str, list[ReadEntry]]] = {}
        # By the image's key. An empty one stands for a file that could not be decoded.
        self._digests: dict[str, str] = {}

    def reads(self, image: FilmFile) -> dict[str, Read]:
        """Each reader's latest read."""
        stored = self._stored()
        detached = self._detached(stored)
        if detached:
            self._digest(image)
        return _latest(self._current(image, stored, detached))

    def of_each(self) -> Callable[[FilmFile], dict[str, Read]]:
        """`reads` for going through many images. Detached reads count once `reattach` has run."""
        stored = self._stored()
        detached = self._detached(stored)
        return lambda image: (
            _latest(self._current(image, stored, detached)) if detached or image.id in stored else {}
        )

    def withheld(self, image: FilmFile) -> int:
        """How many reads under the image's id were of other pixels."""
        return len(self._entries(image.id)) - len(self._current(image, {image.id}, {}))

    def reattach(self, should_stop: Callable[[], bool] = lambda: False) -> None:
        """Look for the images of detached reads, by decoding those whose pixels are not yet known."""
        wanted = self._detached(self._stored()).keys() - self._known_digests()
        for image in self._collection.images.values():
            if not wanted or should_stop():
                return
            if image.key not in self._digests:
                try:
                    wanted.discard(self._digest(image))
                except PleuraError:
                    self._digests[image.key] = ""

    def problems(self) -> list[str]:
        """The files of reads that belong to no image so far."""
        known, problems = self._known_digests(), []
        for name in sorted(self._stored() - self._collection.images.keys()):
            try:
                if not any(entry.digest in known for entry in self._entries(name)):
                    problems.append(
                        f"{name}: it has reads, but no usable image with its pixels has been found."
                    )
            except PleuraError as error:
                problems.append(f"{name}: {error}")
        return problems

    def record(self, image: FilmFile, reader: str, read: Read) -> None:
        """A read can be changed until its reader has seen anybody else's answer."""

        def add(own: ReadEntry | None, digest: str) -> ReadEntry | None:
            if own and own.read is read:
                return None
            if own and own.unblinded:
                raise ConflictError(
                    f"Your read of {image.id}, '{own.read}', is final: you have seen the other answers."
                )
            time = datetime.now(UTC).isoformat(timespec="microseconds")
            return ReadEntry(
                reader=reader, read=read, time=time, digest=digest, signature=image.signature, unblinded=False
            )

        self._change(image, reader, add)

    def require_read(self, image: FilmFile, reader: str) -> None:
        if reader not in self.reads(image):
            raise _blinded(image)

    def unblind(self, image: FilmFile, reader: str) -> None:
        """Call before showing a reader any answer but their own."""

        def mark(own: ReadEntry | None, digest: str) -> ReadEntry | None:
            if not own:
                raise _blinded(image)
            return None if own.unblinded else own.model_copy(update={"unblinded": True})

        self._change(image, reader, mark)

    def _change(
        self, image: FilmFile, reader: str, change: Callable[[ReadEntry | None, str], ReadEntry | None]
    ) -> None:
        """Store what `change` makes of the reader's latest entry: a new read, or the same made final."""
        digest = self._digests[image.key] = digest_of(read_film(image.path))
        with self._folder.lock("reads"):
            # Another process may have written within the resolution of the file's times.
            self._files.pop(image.id, None)
            entries = _merged(self._detached(self._stored()).get(digest, []), self._entries(image.id))
            own = next((e for e in reversed(entries) if (e.reader, e.digest) == (reader, digest)), None)
            if not (new := change(own, digest)):
                return
            entries = (
                [new if entry is own else entry for entry in entries] if new.unblinded else [*entries, new]
            )
            write_json(self._path(image.id), _ReadsFile(reads=entries).model_dump(mode="json"))
            self._files.pop(image.id, None)

    def _path(self, image_id: str) -> Path:
        return self._folder.path / "reads" / f"{image_id}.json"

    def _stored(self) -> set[str]:
        """The ids that have a file of reads."""
        try:
            with os.scandir(self._folder.path / "reads") as files:
                return {
                    file.name[:-5] for file in files if file.name.endswith(".json") and file.name[0] != "."
                }
        except FileNotFoundError:
            return set()

    def _entries(self, image_id: str) -> list[ReadEntry]:
        """The entries under an id. A file is parsed again only when it has changed."""
        path = self._path(image_id)
        try:
            signature = signature_of(path)
            known = self._files.get(image_id)
            if not known or known[0] != signature:
                known = self._files[image_id] = (
                    signature,
                    _ReadsFile.model_validate_json(path.read_bytes()).reads,
                )
        except FileNotFoundError:
            return []
        except (ValidationError, OSError) as error:
            cause = getattr(error, "strerror", "it is damaged")
            raise PleuraError(
                f"reads/{path.name} cannot be read: {cause}. Restore it or move it away."
            ) from error
        return known[1]

    def _detached(self, stored: set[str]) -> dict[str, list[ReadEntry]]:
        """The entries under ids that no image has, by their digest."""
        found: dict[str, list[ReadEntry]] = {}
        for name in sorted(stored - self._collection.images.keys()):
            with suppress(PleuraError):
                entries = self._entries(name)
                for digest in {entry.digest for entry in entries}:
                    found[digest] = _merged(found.get(digest, []), [e for e in entries if e.digest == digest])
        return found

    def _current(
        self, image: FilmFile, stored: set[str], detached: dict[str, list[ReadEntry]]
    ) -> list[ReadEntry]:
        entries = self._entries(image.id) if image.id in stored else []
        if any(entry.signature != image.signature for entry in entries):
            # The file was copied or touched, so its pixels decide.
            digest = self._digest(image)
            entries = [entry for entry in entries if entry.digest == digest]
        return _merged(detached.get(self._digests.get(image.key, ""), []), entries)

    def _known_digests(self) -> set[str]:
        return {self._digests.get(image.key, "") for image in self._collection.images.values()}

    def _digest(self, image: FilmFile) -> str:
        if not self._digests.get(image.key):
            note = self._folder.private / "cache" / "cxr-digests" / f"{image.key}.json"
            digest = read_note(note).get("digest")
            if not (isinstance(digest, str) and re.fullmatch("[0-9a-f]{12}", digest)):
                digest = digest_of(read_film(image.path))
                write_note(note, {"digest": digest})
            self._digests[image.key] = digest
        return self._digests[image.key]


def read_note(path: Path) -> dict[str, Any]:
    """What a cache file holds, or nothing if it cannot be read."""
    try:
        return read_side_file(path)
    except OSError:
        return {}


def write_note(path: Path, content: object) -> None:
    """Write a cache file if the disk allows it."""
    with suppress(OSError):
        write_json(path, content)


def _blinded(image: FilmFile) -> BlindedError:
    return BlindedError(f"Answers for {image.id} stay hidden until you have given your read.")


def _latest(entries: Iterable[ReadEntry]) -> dict[str, Read]:
    return {entry.reader: entry.read for entry in entries}


def _merged(one: list[ReadEntry], other: list[ReadEntry]) -> list[ReadEntry]:
    """The entries of two files in order of time. A copy stands once, and is final if either is."""
    if not one:
        return other

    def identity(entry: ReadEntry) -> tuple[str, ...]:
        return entry.reader, entry.read, entry.time, entry.digest

    final, kept = {identity(entry) for entry in one if entry.unblinded}, set(map(identity, other))
    other = [e.model_copy(update={"unblinded": True}) if identity(e) in final else e for e in other]
    return sorted([*(entry for entry in one if identity(entry) not in kept), *other], key=lambda e: e.time)


# An image with no label yet, and its reads.
ReadImage = tuple[FilmExample, Reads]


def reads_in_folder(folder: StudiesFolder) -> tuple[list[ReadImage], list[str]]:
    """The images that have been read, and the problems met."""
    collection = Collection(folder)
    log = ReadLog(collection)
    log.reattach()
    reads_of, problems = log.of_each(), list(collection.table_problems)
    found: list[ReadImage] = []
    for image in collection.images.values():
        try:
            if reads := reads_of(image):
                found.append((FilmExample(image.path, image.patient, None), reads))
            elif withheld := log.withheld(image):
                problems.append(
                    f"{image.id}: its {withheld} reads are withheld, since the image has changed."
                )
        except PleuraError as error:
            problems.append(f"{image.id}: {error}")
    return found, problems + log.problems()


def adjudicated(images: list[ReadImage], *, provisional: bool = False) -> list[FilmExample]:
    """The images whose label is decided and, if asked for, those with a single read."""
    wanted = {RulingStatus.DECIDED, *[RulingStatus.PROVISIONAL] * provisional}
    rulings = [(example, adjudicate(reads.values())) for example, reads in images]
    return [
        FilmExample(example.path, example.patient, ruling.answer, ruling.read)
        for example, ruling in rulings
        if ruling.status in wanted
    ]
