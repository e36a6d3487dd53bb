"""Taking in labels, so that nothing a person did is lost and nothing a model did passes for a tracing."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from cachetools import LRUCache

from pleura.concurrency import KeyedLocks
from pleura.errors import PleuraError
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.server.dmri.judging import judge
from pleura.server.dmri.overview import Overview
from pleura.server.dmri.shown import Shown
from pleura.studies.folder import ConflictError
from pleura.studies.history import Version
from pleura.studies.states import State
from pleura.studies.store import StoredLabel
from pleura.studies.subjects import Phase

_REMEMBERED = 4096


class Submissions:
    def __init__(self, overview: Overview, shown: Shown, on_saved: Callable[[Phase, Version], None]) -> None:
        self._overview, self._shown, self._on_saved = overview, shown, on_saved
        self._studies = overview.studies
        self._saving = KeyedLocks()
        self._lock = threading.Lock()
        self._opened = LRUCache[tuple[str, str], int](_REMEMBERED)
        self._sent_images = LRUCache[str, str](_REMEMBERED)

    def note_image_sent(self, phase: Phase) -> None:
        checksum = self._studies.checksum(phase)
        with self._lock:
            self._sent_images[phase.id] = checksum

    def note_opened(self, person: str, phase: Phase, number: int) -> None:
        """The version that the person has on screen; 0 for none."""
        with self._lock:
            self._opened[person, phase.id] = number

    def opened(self, person: str, phase: Phase) -> int | None:
        with self._lock:
            return self._opened.get((person, phase.id))

    def submit(
        self,
        phase: Phase,
        label: Label,
        person: str,
        *,
        seen: bool = True,
        base: int | None = None,
        as_reviewer: bool = False,
        review: Mapping[str, Any] | None = None,
    ) -> Version:
        """Save a label. With `review` it counts as reviewed, unless the reviewer flagged it."""
        if not label.traced and not label.absent:
            raise PleuraError("The label is empty, so nothing was saved.")
        checksum = self._studies.checksum(phase)
        with self._lock:
            if self._sent_images.get(phase.id, checksum) != checksum:
                raise ConflictError(f"The image {phase.id} has changed on the server since it was opened.")
        with self._saving[phase.id]:
            stored = self._overview.label(phase)
            label = self._with_hidden_voxels(label, stored, checksum)
            if stored and base is None and self.opened(person, phase) != stored.version.number:
                label = _with_unshown_organs(label, stored.only())
            proposals = self._shown.newest_first(checksum, phase.grid)
            states, changes = judge(label, stored, proposals, seen=seen or review is not None)
            if review is not None and review.get("status") == "flagged":
                states = {organ: State.EDITED if s is State.REVIEWED else s for organ, s in states.items()}
            elif review is not None:
                states = dict.fromkeys(states, State.REVIEWED)
            version = self._studies.save_label(
                phase, label, states, author=person, source="submit" if review is None else "review",
                base=base, as_reviewer=as_reviewer or review is not None, changes=changes, review=review,
            )  # fmt: skip
        self.note_opened(person, phase, version.number)
        self._on_saved(phase, version)
        return version

    def _with_hidden_voxels(self, label: Label, stored: StoredLabel | None, checksum: str) -> Label:
        """Flattening hides the organs beneath an unreadable region; they are as they were last shown."""
        if label.unreadable is None or (label.flat.array[label.unreadable] > Organ.SKIN.value).any():
            return label
        earlier = stored.label if stored else next(self._shown.newest_first(checksum, label.grid), None)
        if earlier is None:
            return label
        flat = label.flat.array.copy()
        for organ in label.traced:
            flat[label.unreadable & (earlier.flat.array == organ.value)] = organ
        return Label(label.flat.with_array(flat), label.absent, label.unreadable)


def _with_unshown_organs(label: Label, stored: Label) -> Label:
    """Stock Slicer opens a labelled phase empty. Someone who never pressed Run has not erased its organs."""
    kept = {organ: stored.mask(organ) for organ in label.untraced if organ in stored.traced}
    absent = label.absent | stored.absent.difference(label.traced)
    unreadable = stored.unreadable if label.unreadable is None else label.unreadable
    return Label.from_masks(kept | label.masks(), label.grid, absent=absent, unreadable=unreadable)
