"""Unsent work on the annotator's own disk. The server never sees a draft as a label."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from PleuraLib.drawing import Drawing, Missing
from PleuraLib.grid import Plane
from PleuraLib.masks import CroppedMask
from PleuraLib.phase import Origin, Phase, Work
from PleuraLib.problem import Problem
from PleuraLib.right_slices import RightSlices
from PleuraLib.seen import Seen


class Draft(NamedTuple):
    """`version` is the stored label's that the work began from."""

    work: Work
    version: int
    seen: Seen
    right: RightSlices


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def purpose_of(subject: Mapping[str, Any]) -> str:
    """What work on a subject is for, from the server's record of it."""
    return f"reading-{int(subject['reading']['id'])}" if subject.get("reading") else ""


class Drafts:
    """Filed by person, subject, phase and image; not by the server's address, which may change.

    Names are digests, so they are short and valid on every system. Work for a `purpose` other than the
    subject's label, such as an independent reading, is filed apart, so that neither ever shows in the other.
    """

    def __init__(self, folder: Path, user: str, purpose: str = "") -> None:
        self._folder = folder / digest(user.casefold().encode()) / purpose

    def exist_for(self, subject: str) -> bool:
        return any(self._subject_folder(subject).glob("*.json"))

    def update(self, subject: str, phase: Phase) -> None:
        """Save the phase's work, or drop its draft if nothing is unsaved."""
        path, work = self._path(subject, phase), phase.work
        if not work.is_unsaved:
            path.unlink(missing_ok=True)
            return
        record = {
            "origin": work.origin.value,
            "version": phase.version,
            "seen_slices": phase.seen.marks,
            "right_slices": [[name, *plane] for name, plane in phase.right.marks],
            **{
                why.value: [n for n, reason in work.drawing.missing.items() if reason is why]
                for why in Missing
            },
            "confidence": dict(work.confidence),
            "equivocal": sorted(work.equivocal),
            "flags": dict(work.flags),
            "voxels": _packed(work.drawing.voxels),
            "own": {
                name: {
                    "start": mask.start,
                    "shape": mask.array.shape,
                    "bits": _packed(np.packbits(mask.array)),
                }
                for name, mask in work.drawing.own.items()
            },
        }
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        with partial.open("w", encoding="utf-8") as file:
            json.dump(record, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)

    def load(self, subject: str, phase: Phase) -> Draft | None:
        """A draft that cannot be used is set aside, with a `Problem` that says where."""
        path = self._path(subject, phase)
        # The image may be back as it was, or the last one opened was a namesake on another server.
        if not path.exists() and path.with_suffix(".aside").exists():
            path.with_suffix(".aside").replace(path)
        if not path.exists():
            for other in path.parent.glob(f"{digest(phase.id.encode())}-*.json"):
                raise self._set_aside(
                    other, ".aside", f"{phase.name}: the image has changed since your draft"
                )
            return None
        try:
            record = json.loads(path.read_text(encoding="utf-8"))
            drawing = _drawing(record, phase.grid.shape)
            origin, equivocal = Origin(record["origin"]), frozenset(record["equivocal"])
            work = Work(drawing, origin, record["confidence"], equivocal, record.get("flags", {}))
            right = tuple((name, Plane(*plane)) for name, *plane in record.get("right_slices", ()))
            return Draft(work, record["version"], _seen(record, work), RightSlices(right))
        except (ValueError, KeyError, TypeError, zlib.error) as error:
            raise self._set_aside(path, ".damaged", f"{phase.name}: your draft is damaged") from error

    def _set_aside(self, path: Path, suffix: str, reason: str) -> Problem:
        return Problem(f"{reason}. The draft was set aside as {path.replace(path.with_suffix(suffix))}.")

    def _subject_folder(self, subject: str) -> Path:
        return self._folder / digest(subject.encode())

    def _path(self, subject: str, phase: Phase) -> Path:
        return self._subject_folder(subject) / f"{digest(phase.id.encode())}-{phase.image_digest}.json"


def _packed(array: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(array.tobytes(), 1)).decode()


def _unpacked(text: str) -> np.ndarray:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)


def _drawing(record: dict[str, Any], shape: tuple[int, ...]) -> Drawing:
    """A draft of version 0.1.0 has neither own structures nor any that are out of view."""
    own = {}
    for name, mask in record.get("own", {}).items():
        bits = np.unpackbits(_unpacked(mask["bits"]))[: math.prod(mask["shape"])]
        own[name] = CroppedMask.of(bits.reshape(mask["shape"]), mask["start"])
    missing = {name: why for why in Missing for name in record.get(why.value, ())}
    return Drawing(_unpacked(record["voxels"]).reshape(shape), missing, own)


def _seen(record: dict[str, Any], work: Work) -> Seen:
    """A draft of version 0.1.0 says only that its phase was on screen. A proposal needs more than that."""
    if "seen_slices" in record:
        return Seen().with_marks(record["seen_slices"])
    return Seen.all_of(work.drawing) if record["seen"] and work.is_annotators else Seen()
