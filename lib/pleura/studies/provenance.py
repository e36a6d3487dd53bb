"""Which masks are a model's output, so that none ever passes for a person's tracing.

A mask is known by its fingerprint. A label file carries each organ's fingerprint and state in its header,
which stays true however the file is copied: an organ that is changed later no longer matches. A studies
folder also logs the fingerprint of every mask that its server has proposed.
"""

import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote
from weakref import WeakKeyDictionary

import numpy as np

from pleura.errors import PleuraError, is_full_disk
from pleura.files import is_writable
from pleura.imaging.formats import read_header
from pleura.imaging.label import Label
from pleura.imaging.label_files import write_label
from pleura.imaging.segments import with_holes_filled
from pleura.imaging.structures import Structure, structure_keyed
from pleura.studies.folder import StudiesFolder, studies_folder_of
from pleura.studies.states import MODEL_OUTPUT, State

STATES_NOTE = "pleura_states"

# A structure and the fingerprint of a mask of it.
Mark = tuple[Structure, str]

_LOG_LINE = re.compile(r"(\w+) (\w{16})(?:,(\d+),([^\s,]*)(?:,(\d+))?)?")
_fingerprints: WeakKeyDictionary[Label, dict[Structure, str]] = WeakKeyDictionary()


def fingerprint(canonical_mask: np.ndarray) -> str:
    digest = hashlib.sha256(repr(canonical_mask.shape).encode())
    digest.update(np.packbits(canonical_mask).data)
    return digest.hexdigest()[:16]


def fingerprints(label: Label) -> Mapping[Structure, str]:
    """Of each traced structure: the same in any file format and axis order."""
    if label not in _fingerprints:
        canonical = Label(label.flat.canonical())
        found = {organ: fingerprint(canonical.mask(organ)) for organ in canonical.traced}
        for own, packed in label.packed_own.items():
            found[own] = hashlib.sha256(packed).hexdigest()[:16]
        _fingerprints[label] = found
    return _fingerprints[label]


def marks_of(label: Label, organs: Iterable[Structure], filled: Label | None = None) -> set[Mark]:
    """The marks of these organs in every form in which they come back from an editor unchanged.

    Reading a label fills the holes in its skin, and flattening it hides what lies under `unreadable`.
    `filled` spares filling the holes again.
    """
    forms, organs = [label, filled or with_holes_filled(label)], set(organs)
    if label.unreadable is not None:
        forms.append(with_holes_filled(Label(label.flat.with_array(label.flat.array * ~label.unreadable))))
    return {mark for form in forms for mark in fingerprints(form).items() if mark[0] in organs}


def state_notes(label: Label, states: Mapping[Structure, State]) -> dict[str, str]:
    """Notes for `write_label` that give the states of these organs."""
    return _notes((mark, states[mark[0]]) for mark in fingerprints(label).items() if mark[0] in states)


def proposal_notes(label: Label, given: Iterable[Structure] = ()) -> dict[str, str]:
    """Notes for a model's result. All but the `given` structures, which a person drew, count as predicted."""
    marks = marks_of(label, set(label.traced).difference(given))
    return _notes((mark, State.PREDICTED) for mark in sorted(marks))


def write_proposal(label: Label, path: Path, given: Iterable[Structure] = ()) -> None:
    """Write a model's result, with its `proposal_notes`."""
    write_label(label, path, notes=proposal_notes(label, given))


def log_beside_image(
    image: Path, checksum: str, label: Label, given: Iterable[Structure] = (), model: str = ""
) -> None:
    """If the image's file lies in a studies folder, log a model's result there too.

    The result is then known even after a program that drops headers, such as Slicer, has saved it.
    """
    if folder := studies_folder_of(image):
        # The result's own header still tells.
        with suppress(OSError, PleuraError):
            marks = marks_of(label, set(label.traced).difference(given))
            ProposalLog(StudiesFolder(folder)).add(checksum, marks, model)


def noted_marks(notes: Mapping[str, object]) -> dict[Mark, State]:
    entries = re.findall(r"(\w+):(\w+):(\w+)", str(notes.get(STATES_NOTE, "")))
    return {
        (structure_keyed(name), mask): State(state) for name, state, mask in entries if state in tuple(State)
    }


def noted_states(path: Path, label: Label) -> dict[Structure, State]:
    """The states that a file's header gives for those organs of its label that are still as it says."""
    noted = noted_marks(read_header(path).notes)
    return {mark[0]: noted[mark] for mark in (fingerprints(label).items() if noted else ()) if mark in noted}


def model_output_in(path: Path, label: Label) -> frozenset[Structure]:
    """The organs of a file's label that its header shows to be a model's unchanged output."""
    return frozenset(organ for organ, state in noted_states(path, label).items() if state in MODEL_OUTPUT)


def _notes(entries: Iterable[tuple[Mark, State]]) -> dict[str, str]:
    return {
        STATES_NOTE: " ".join(f"{organ.key}:{state}:{mask}" for (organ, mask), state in entries) or "none"
    }


class LoggedProposal(NamedTuple):
    """`seconds` count from 1970. They and `model` are 0 and empty where an earlier release kept no record.

    `reading` is the independent reading in which it was proposed, or 0 in ordinary work.
    """

    mark: Mark
    seconds: int
    model: str
    reading: int


class ProposalLog:
    """Every mask that was ever proposed for an image, filed by the image's checksum. It is no cache."""

    def __init__(self, folder: StudiesFolder, reading: int = 0) -> None:
        """What is added is noted as proposed in that independent `reading`."""
        self._folder, self._reading = folder, reading
        self.path = folder.private / "proposed"
        self._unwritten: dict[str, set[Mark]] = {}

    def marks(self, checksum: str) -> set[Mark]:
        return {entry.mark for entry in self.entries(checksum)} | self._unwritten.get(checksum, set())

    def add(self, checksum: str, marks: set[Mark], model: str = "") -> None:
        """Raises if they cannot be kept, so that they are not handed out either.

        A known mask is logged again, under the model that made it, if another model's was proposed last.
        """
        entries = list(self.entries(checksum))
        makers = {entry.mark: entry.model for entry in reversed(entries)}
        last = {entry.mark[0]: entry.model for entry in entries if entry.reading == self._reading}
        new = {
            mark
            for mark in marks | self._unwritten.get(checksum, set())
            if mark not in makers or makers[mark] != last.get(mark[0])
        }
        if not new:
            return
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with (self.path / checksum).open("a", encoding="ascii") as file:
                # The line break comes first, in case an earlier write was cut short.
                for mark in sorted(new):
                    maker = quote(makers.get(mark, model), safe="")
                    file.write(f"\n{mark[0].key} {mark[1]},{int(time.time())},{maker},{self._reading}")
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            # A read-only folder takes no label either, so it can still be looked at.
            if is_full_disk(error) or is_writable(self._folder.path):
                raise
            self._unwritten[checksum] = new

    def entries(self, checksum: str) -> Iterator[LoggedProposal]:
        """Those on disk, oldest first."""
        with suppress(FileNotFoundError):
            text = (self.path / checksum).read_text("ascii", errors="replace")
            for name, mask, seconds, model, reading in _LOG_LINE.findall(text):
                mark = (structure_keyed(name), mask)
                yield LoggedProposal(mark, int(seconds or 0), unquote(model), int(reading or 0))
