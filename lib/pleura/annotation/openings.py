"""What each person was last given of a phase: which image, and which label.

The stock modules do not say what a label was drawn on, so the server remembers, across restarts too.
"""

from contextlib import suppress

from pydantic import BaseModel, ValidationError

from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.segments import UNREADABLE
from pleura.studies.folder import ConflictError
from pleura.studies.index import IndexTable
from pleura.studies.provenance import fingerprint, fingerprints
from pleura.studies.store import StoredLabel, Studies
from pleura.studies.subjects import Phase
from pleura.studies.users import NAMELESS

# The name of an organ or of the unreadable region -> its fingerprint, or "absent".
Parts = dict[str, str]


def parts_of(label: Label | None) -> Parts:
    if label is None:
        return {}
    parts = {organ.key: mask for organ, mask in fingerprints(label).items()}
    if label.unreadable is not None:
        parts[UNREADABLE] = fingerprint(label.flat.with_array(label.unreadable).canonical().array)
    return parts | {organ.key: "absent" for organ in label.absent}


def checked_parts(stored: StoredLabel | None) -> Parts:
    names = {UNREADABLE, *(organ.key for organ in stored.version.checked)} if stored else set()
    return {name: mask for name, mask in parts_of(stored.label if stored else None).items() if name in names}


class Opening(BaseModel, frozen=True):
    """One person's view of one phase.

    `screen` is the label that they last got or sent. `known` is the stored label's checked parts when they
    opened it; None for a script that saves without opening. `version` is that label's number, and `warned`
    the version over which their last submission was refused. `other_screen` is a label that this name was
    given earlier and did not save: someone who shares the name may still have it open.
    """

    image: str = ""
    screen: Parts = {}
    known: Parts | None = None
    version: int = 0
    warned: int = 0
    is_saved: bool = False
    other_screen: Parts = {}


class _Download(BaseModel, frozen=True):
    """The checksum of the image that was last sent under an id, and those of any others before it."""

    image: str
    earlier: list[str] = []


class Openings:
    """Slicer's downloader gives no name, so whoever has no record of their own is judged by nameless ones."""

    def __init__(self, studies: Studies) -> None:
        self._studies = studies
        self._labels, self._images = IndexTable(studies, "openings"), IndexTable(studies, "downloads")

    def of(self, person: str, phase: Phase) -> Opening:
        return self._opening(person, phase) or self._opening(NAMELESS, phase) or Opening()

    def set(self, person: str, phase: Phase, opening: Opening) -> None:
        self._labels.set(_key(person, phase), opening.model_dump())

    def note_image(self, person: str, phase: Phase) -> None:
        """The person was sent the image as it is now."""
        checksum, earlier = self._studies.checksum(phase), self._download(person, phase)
        others = sorted({earlier.image, *earlier.earlier} - {checksum}) if earlier else []
        self._images.set(_key(person, phase), _Download(image=checksum, earlier=others).model_dump())
        if (opening := self._opening(person, phase)) and opening.image != checksum:
            self._labels.set(_key(person, phase), None)

    def note_label(self, person: str, phase: Phase, shown: Label | None, stored: StoredLabel | None) -> None:
        """The person has opened the phase, and was `shown` this while the folder held `stored`."""
        earlier = self._opening(person, phase) or Opening()
        opening = Opening(
            other_screen=earlier.other_screen if earlier.is_saved or not earlier.screen else earlier.screen,
            image=self._studies.checksum(phase),
            screen=parts_of(shown),
            known=checked_parts(stored),
            version=stored.version.number if stored else 0,
        )
        self.set(person, phase, opening)

    def note_proposal(
        self, person: str, phase: Phase, label: Label, organs: frozenset[Organ], stored: StoredLabel | None
    ) -> None:
        """These organs were replaced on the person's screen by a result that knows nothing of `stored`."""
        opening = self._opening(person, phase)
        if opening is None or opening.known is None or opening.image != self._studies.checksum(phase):
            self.note_label(person, phase, label, stored)
            return
        replaced = {organ.key for organ in organs}
        screen = {name: mask for name, mask in opening.screen.items() if name not in replaced} | parts_of(
            label
        )
        self.set(person, phase, opening.model_copy(update={"screen": screen}))

    def check_image(self, person: str, phase: Phase) -> None:
        """Raise unless the image that the person drew on can be taken for the current one."""
        opening, own = self._opening(person, phase), self._download(person, phase)
        sent = own or self._download(NAMELESS, phase)
        given = {found.image for found in (opening, sent) if found}
        is_unknown = not own and not opening and sent is not None and bool(sent.earlier)
        if is_unknown or given - {self._studies.checksum(phase)}:
            raise ConflictError(
                f"The image {phase.id} has changed on the server since it was opened, so nothing was saved. "
                "Open it again, by Next Sample or by a download that gives your client_id."
            )

    def earlier_images(self, person: str, phase: Phase) -> list[str]:
        """The checksums of replaced images that were sent under this name."""
        sent = self._download(person, phase) or self._download(NAMELESS, phase)
        return sent.earlier if sent else []

    def _opening(self, person: str, phase: Phase) -> Opening | None:
        with suppress(KeyError, ValidationError):
            return Opening.model_validate(self._labels[_key(person, phase)])
        return None

    def _download(self, person: str, phase: Phase) -> _Download | None:
        with suppress(KeyError, ValidationError):
            return _Download.model_validate(self._images[_key(person, phase)])
        return None


def _key(person: str, phase: Phase) -> str:
    return f"{phase.id}/{person}"
