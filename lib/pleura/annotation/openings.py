"""What each person was last given of a phase: which image, and which label.

The stock modules do not say what a label was drawn on, so the server remembers, across restarts too.
One name may have a phase open in several windows, and the server is never told that one was closed.
"""

import hashlib
import threading
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from pleura.imaging.label import Label
from pleura.imaging.segments import ABSENT, OUT_OF_VIEW, UNREADABLE
from pleura.imaging.structures import Structure
from pleura.studies.folder import ConflictError
from pleura.studies.index import IndexTable
from pleura.studies.provenance import fingerprint, fingerprints
from pleura.studies.store import StoredLabel, Studies
from pleura.studies.subjects import Phase
from pleura.studies.users import NAMELESS

# The name of a structure or of the unreadable region -> its fingerprint, or one of `MARKS`.
Parts = dict[str, str]
MARKS = (ABSENT, OUT_OF_VIEW)
# The stock plugin's Client/User-ID until it is changed, so it may stand for any number of people.
SHARED_NAME = "user-xyz"

_WINDOWS_KEPT = 12


def parts_of(label: Label | None) -> Parts:
    if label is None:
        return {}
    parts = {organ.key: mask for organ, mask in fingerprints(label).items()}
    if label.unreadable is not None:
        parts[UNREADABLE] = fingerprint(label.flat.with_array(label.unreadable).canonical().array)
    return parts | {one.key: ABSENT if one in label.absent else OUT_OF_VIEW for one in label.marked}


def checked_parts(stored: StoredLabel | None) -> Parts:
    names = {UNREADABLE, *(organ.key for organ in stored.version.checked)} if stored else set()
    return {name: mask for name, mask in parts_of(stored.label if stored else None).items() if name in names}


class Window(BaseModel, frozen=True):
    """One phase, open in one Slicer.

    `screen` is the label that it last got or sent. `known` is the stored label's checked parts when it was
    opened; None for a script that saves without opening. `version` is that label's number. `refused` names
    its last submission if that was refused, and `saved_by` is the author of its last save.
    """

    image: str = ""
    screen: Parts = {}
    known: Parts | None = None
    version: int = 0
    refused: str = ""
    saved_by: str = ""

    @property
    def masks(self) -> set[tuple[str, str]]:
        return {part for part in self.screen.items() if part[1] not in MARKS}


class _Windows(BaseModel, frozen=True):
    latest_last: list[Window]


class _Download(BaseModel, frozen=True):
    """The checksum of the image that was last sent under an id, and those of any others before it."""

    image: str
    earlier: list[str] = []


class Openings:
    """Slicer's downloader gives no name, so whoever has no record of their own is judged by nameless ones."""

    def __init__(self, studies: Studies) -> None:
        self._studies = studies
        self._labels, self._images = IndexTable(studies, "openings"), IndexTable(studies, "downloads")
        self._changing = threading.Lock()

    def windows(self, person: str, phase: Phase) -> list[Window]:
        """Those that this name may have open, the latest last. There is at least one."""
        return self._own(person, phase) or self._own(NAMELESS, phase) or [Window()]

    def replace(self, person: str, phase: Phase, old: Window | None, new: Window) -> None:
        """`new` becomes the latest window, and `old` is no longer open."""
        with self._changing:
            windows = self._own(person, phase)
            if old in windows:
                windows.remove(old)
            kept = _Windows(latest_last=[*windows, new][-_WINDOWS_KEPT:])
            self._labels.set(_key(person, phase), kept.model_dump())

    def note_image(self, person: str, phase: Phase) -> None:
        """The person was sent the image as it is now."""
        checksum, earlier = self._studies.checksum(phase), self._download(person, phase)
        others = sorted({earlier.image, *earlier.earlier} - {checksum}) if earlier else []
        self._images.set(_key(person, phase), _Download(image=checksum, earlier=others).model_dump())
        if (windows := self._own(person, phase)) and windows[-1].image != checksum:
            self.replace(person, phase, None, Window(image=checksum))

    def note_label(self, person: str, phase: Phase, label: Label | None, stored: StoredLabel | None) -> None:
        """The person has opened the phase, and was given `label` while the folder held `stored`."""
        window = Window(
            image=self._studies.checksum(phase),
            screen=parts_of(label),
            known=checked_parts(stored),
            version=stored.version.number if stored else 0,
        )
        empty = self._empty(person, phase)
        # Under the shared name, a further Next Sample may be someone else's.
        is_further = person == SHARED_NAME and label is None and empty and empty.known is not None
        self.replace(person, phase, None if is_further else empty, window)

    def note_proposal(
        self,
        person: str,
        phase: Phase,
        label: Label,
        organs: frozenset[Structure],
        stored: StoredLabel | None,
    ) -> None:
        """These organs were replaced on the person's screen by a result that knows nothing of `stored`."""
        empty = self._empty(person, phase)
        window = (self._own(person, phase) or [Window()])[-1]
        if window.known is None or window.image != self._studies.checksum(phase):
            self.note_label(person, phase, label, stored)
            return
        if person == SHARED_NAME and empty and empty.known is not None:
            window = empty
        replaced = {organ.key for organ in organs}
        screen = {name: mask for name, mask in window.screen.items() if name not in replaced}
        changed = window.model_copy(update={"screen": screen | parts_of(label)})
        self.replace(person, phase, empty if person == SHARED_NAME else window, changed)

    def refuse_once(self, person: str, phase: Phase, label: Label, version: int, message: str) -> None:
        """Raise, unless this label was just refused over this version: whoever repeats it has decided."""
        submission = f"{version} {_digest(label)}"
        if self.windows(person, phase)[-1].refused != submission:
            self._note_refusal(person, phase, submission)
            raise ConflictError(message)

    def check_image(self, person: str, phase: Phase, label: Label) -> None:
        """Raise unless the image that the label was drawn on can be taken for the current one."""
        windows, own = self._own(person, phase), self._download(person, phase)
        sent, checksum = own or self._download(NAMELESS, phase), self._studies.checksum(phase)
        given = {found.image for found in (*windows[-1:], sent) if found}
        is_unknown = not own and not windows and sent is not None and bool(sent.earlier)
        changed = (
            f"The image {phase.id} has changed on the server since it was opened, so nothing was saved. "
            "Open it again, by Next Sample or by a download that gives your client_id."
        )
        if is_unknown or given - {checksum}:
            if windows:
                self._note_refusal(person, phase, "image")
            raise ConflictError(changed)
        if person != SHARED_NAME:
            return
        # Someone else may have opened the new image, so the masks have to tell which one was on screen.
        masks, outdated = set(parts_of(label).items()), [w for w in windows if w.image != checksum]
        of_current = masks & {mask for w in windows if w.image == checksum for mask in w.masks}
        matching = [w for w in outdated if w.masks & masks - of_current]
        if any(not w.saved_by for w in matching):
            raise ConflictError(changed)
        is_of_current = bool(of_current.difference(*(w.masks for w in outdated)))
        is_doubtful = matching or (not is_of_current and any(not (w.saved_by or w.refused) for w in outdated))
        if is_doubtful and not windows[-1].refused.endswith(_digest(label)):
            self._note_refusal(person, phase, _digest(label))
            raise ConflictError(
                f"The image {phase.id} has changed on the server since someone opened it as {person}, so "
                "nothing was saved. Open it again by Next Sample or, if you have done so, submit again."
            )

    def earlier_images(self, person: str, phase: Phase) -> list[str]:
        """The checksums of replaced images that were sent under this name."""
        sent = self._download(person, phase) or self._download(NAMELESS, phase)
        return sent.earlier if sent else []

    def _note_refusal(self, person: str, phase: Phase, submission: str) -> None:
        window = self.windows(person, phase)[-1]
        self.replace(person, phase, window, window.model_copy(update={"refused": submission}))

    def _own(self, person: str, phase: Phase) -> list[Window]:
        with suppress(KeyError, ValidationError):
            return _Windows.model_validate(self._labels[_key(person, phase)]).latest_last
        return []

    def _empty(self, person: str, phase: Phase) -> Window | None:
        """The latest window that has the current image and no label yet."""
        checksum, windows = self._studies.checksum(phase), reversed(self._own(person, phase))
        return next((window for window in windows if window.image == checksum and not window.screen), None)

    def _download(self, person: str, phase: Phase) -> _Download | None:
        with suppress(KeyError, ValidationError):
            return _Download.model_validate(self._images[_key(person, phase)])
        return None


def _digest(label: Label) -> str:
    return hashlib.sha256(repr(sorted(parts_of(label).items())).encode()).hexdigest()[:16]


def _key(person: str, phase: Phase) -> str:
    return f"{phase.id}/{person}"
