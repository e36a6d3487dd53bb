"""Readers' reads on disk: `reads/<id>.json` holds every read of an image ever given."""

import os
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pleura.cxr.adjudication import Reads, Status, adjudicate
from pleura.cxr.collection import Collection, Image
from pleura.cxr.examples import Example, digest_of
from pleura.cxr.labels import Read
from pleura.cxr.preprocessing import read_film
from pleura.errors import PleuraError
from pleura.files import write_json
from pleura.studies.folder import ConflictError, StudiesFolder, read_json, signature_of

Entry = dict[str, Any]


class BlindedError(PleuraError):
    """The reader has not yet given a read of this image."""


class ReadLog:
    """A read belongs to the pixels that were read: if they change it is kept, and no longer counts."""

    def __init__(self, folder: StudiesFolder) -> None:
        self._folder = folder
        self._known: dict[str, tuple[str, dict[str, Read]]] = {}

    def of_each(self) -> Callable[[Image], dict[str, Read]]:
        """`reads` as they are now, for going through many images: only files that changed are opened."""
        signatures = {}
        with suppress(FileNotFoundError), os.scandir(self._folder.path / "reads") as entries:
            signatures = {entry.name: signature_of(entry.path) for entry in entries if entry.name[0] != "."}

        def reads(image: Image) -> dict[str, Read]:
            if (signature := signatures.get(f"{image.id}.json")) is None:
                return {}
            if self._known.get(image.key, ("",))[0] != signature:
                self._known[image.key] = signature, self.reads(image)
            return self._known[image.key][1]

        return reads

    def reads(self, image: Image) -> dict[str, Read]:
        """Each reader's latest read."""
        return {entry["reader"]: Read(entry["read"]) for entry in self._current(image)}

    def withheld(self, image: Image) -> int:
        """How many reads were of other pixels."""
        return len(self._entries(image)) - len(self._current(image))

    def record(self, image: Image, reader: str, read: Read) -> None:
        """A read can be changed until its reader has seen anybody else's answer."""
        digest = digest_of(read_film(image.path))

        def add(entries: list[Entry]) -> None:
            own = _own(entries, reader, digest)
            if own and own["unblinded"] and own["read"] != read:
                raise ConflictError(
                    f"Your read of {image.id}, '{own['read']}', is final: you have seen the other answers."
                )
            if not own or own["read"] != read:
                time = datetime.now(UTC).isoformat(timespec="seconds")
                mark = {"digest": digest, "signature": image.signature, "unblinded": False}
                entries.append({"reader": reader, "read": read.value, "time": time, **mark})

        self._change(image, add)

    def unblind(self, image: Image, reader: str) -> None:
        """Call before showing a reader any answer but their own."""
        digest = digest_of(read_film(image.path))

        def mark(entries: list[Entry]) -> None:
            if not (own := _own(entries, reader, digest)):
                raise BlindedError(f"Answers for {image.id} stay hidden until you have given your read.")
            own["unblinded"] = True

        self._change(image, mark)

    def _path(self, image: Image) -> Path:
        return self._folder.path / "reads" / f"{image.id}.json"

    def _entries(self, image: Image) -> list[Entry]:
        return list(read_json(self._path(image)).get("reads", []))

    def _current(self, image: Image) -> list[Entry]:
        entries = self._entries(image)
        if all(entry["signature"] == image.signature for entry in entries):
            return entries
        # The file was copied or touched, so its pixels decide. Reading them once is enough.
        note = self._folder.cache("cxr-digests") / f"{image.key}.json"
        if not note.exists():
            write_json(note, {"digest": digest_of(read_film(image.path))})
        digest = read_json(note)["digest"]
        return [entry for entry in entries if entry["digest"] == digest]

    def _change(self, image: Image, change: Callable[[list[Entry]], None]) -> None:
        with self._folder.lock("reads"):
            entries = self._entries(image)
            change(entries)
            write_json(self._path(image), {"reads": entries})


def _own(entries: list[Entry], reader: str, digest: str) -> Entry | None:
    return next((e for e in reversed(entries) if (e["reader"], e["digest"]) == (reader, digest)), None)


# An image with no label yet, and its reads.
ReadImage = tuple[Example, Reads]


def reads_in_folder(folder: StudiesFolder) -> tuple[list[ReadImage], list[str]]:
    """The images that have been read, and the problems met."""
    collection, log = Collection(folder), ReadLog(folder)
    found: list[ReadImage] = []
    problems = []
    for image in collection.images.values():
        try:
            if reads := log.reads(image):
                found.append((Example(image.path, image.patient or image.id, None), reads))
            elif withheld := log.withheld(image):
                problems.append(
                    f"{image.id}: its {withheld} reads are withheld, since the image has changed."
                )
        except (PleuraError, OSError) as error:
            problems.append(f"{image.id}: {error}")
    lost = {path.stem for path in (folder.path / "reads").glob("[!.]*.json")} - set(collection.images)
    return found, problems + [f"{name}: it has reads, but no usable image." for name in sorted(lost)]


def adjudicated(images: list[ReadImage]) -> list[Example]:
    """The images whose label is decided."""
    rulings = [(example, adjudicate(reads.values())) for example, reads in images]
    return [
        Example(example.path, example.patient, ruling.answer, ruling.read)
        for example, ruling in rulings
        if ruling.status is Status.DECIDED
    ]
