"""Taking in labels, so that nothing a person did is lost and nothing a model did passes for a tracing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from pleura.annotation.catalogue import Catalogue
from pleura.annotation.merging import Merged, merge, reverted_edits, undone_edits, with_unshown
from pleura.annotation.openings import SHARED_NAME, Openings, Window, checked_parts, parts_of
from pleura.annotation.proposals import UNCHANGED, Proposals
from pleura.annotation.screens import label_on_screen
from pleura.concurrency import KeyedLocks
from pleura.errors import PleuraError
from pleura.imaging.flattening import unflattened
from pleura.imaging.label import Label
from pleura.imaging.label_files import Unflatten, read_label
from pleura.imaging.organs import Organ
from pleura.imaging.structures import ONLY_ORGANS, Structure, StructureTable
from pleura.imaging.volume import Grid
from pleura.studies.folder import ConflictError
from pleura.studies.history import Version
from pleura.studies.originals import write_original
from pleura.studies.provenance import fingerprints, model_output_in
from pleura.studies.states import CHECKED, State, organs_in
from pleura.studies.store import StoredLabel, Studies, WithheldError
from pleura.studies.subjects import Phase

# The source of a version that batch inference saved.
BATCH = "batch"


@dataclass(frozen=True)
class SentLabel:
    """A label from a client. `model_output` is what its file's header shows to be a model's."""

    label: Label
    model_output: frozenset[Structure] = frozenset()

    @classmethod
    def read(
        cls,
        path: Path,
        grid: Grid,
        names: tuple[str, ...] = (),
        structures: StructureTable = ONLY_ORGANS,
        unflatten: Unflatten = unflattened,
    ) -> Self:
        """`names` are those of a flat map's values 1, 2, ... The rest is as for `read_label`."""
        label = read_label(path, grid, dict(enumerate(names, 1)), structures=structures, unflatten=unflatten)
        structures.check_has(label.known)
        return cls(label, model_output_in(path, label))


class Submissions:
    def __init__(
        self,
        studies: Studies,
        catalogue: Catalogue,
        proposals: Proposals,
        openings: Openings,
        on_saved: Callable[[Phase, Version], None],
        predict: Callable[[Phase], Label | None],
    ) -> None:
        """`predict` gives the model's organs, which tell a lobe from the heart if nothing else does."""
        self._studies, self._catalogue, self._proposals, self._openings = (
            studies,
            catalogue,
            proposals,
            openings,
        )
        self._on_saved, self._predict = on_saved, predict
        self._saving = KeyedLocks()

    def read(self, phase: Phase, path: Path, names: tuple[str, ...], person: str) -> SentLabel:
        """A client's label, with what a flat map hides as the person last had it."""
        unflatten = partial(self.unflattened, phase, person)
        return SentLabel.read(path, phase.grid, names, self._studies.structures, unflatten)

    def unflattened(
        self, phase: Phase, person: str, visible: Label, order: Sequence[Structure], is_layered: bool
    ) -> Label:
        window, checksum = self._openings.windows(person, phase)[-1], self._studies.checksum(phase)

        def candidates() -> Iterator[Label]:
            if stored := self._catalogue.label(phase):
                yield stored.label
            yield from self._labels_given(phase, window.model_copy(update={"image": checksum}))

        earlier = label_on_screen(window, candidates())
        return unflattened(visible, order, is_layered, earlier=earlier, predict=partial(self._predict, phase))

    def submit(
        self,
        phase: Phase,
        sent: SentLabel,
        person: str,
        *,
        seen: frozenset[Structure] | None = None,
        base: int | None = None,
        shown: frozenset[Structure] | None = None,
        as_reviewer: bool = False,
        review: Mapping[str, Any] | None = None,
    ) -> Version:
        """Save a label. Its voxels decide each organ's state, not what the client says.

        With `base`, the version that the person started from, any later one is a conflict; without, the
        label is merged with what others have saved since. `seen` are the structures that were on screen, by
        default all. With `review` they count as reviewed, unless the reviewer flagged the label. With
        `base`, `shown` limits the own structures that the label can delete; by default it can delete any.
        """
        seen = frozenset(self._studies.structures) if seen is None else seen
        if not sent.label.known:
            raise PleuraError("The label is empty, so nothing was saved.")
        self._openings.check_image(person, phase, sent.label)
        checksum, author = self._studies.checksum(phase), (review or {}).get("approvedBy", person)
        with self._saving[phase.id]:
            stored, windows = self._catalogue.label(phase), self._openings.windows(person, phase)
            label = self._with_hidden_voxels(sent.label, stored, checksum)
            model_output = self._model_output(phase, sent, label, person)
            merged, window = Merged(label), windows[-1]
            if stored and base is None:
                others = [other for other in windows[:-1] if other.image == checksum]
                if review is not None:
                    window = _reviewers_window([*others, window], label, stored, author)
                merged = merge(label, model_output, stored, window)
                self._refuse_conflicts(phase, person, label, merged, stored.version, is_review=bool(review))
                if review is None:
                    window = self._undoing_window(phase, person, label, merged, stored, others) or window
                kept = frozenset(organ for organ in stored.states if organ.key in merged.kept)
                model_output = model_output - kept | {o for o in kept if stored.states[o] is State.ACCEPTED}
            elif stored and shown is not None:
                merged = with_unshown(label, stored.label, shown)
                seen = frozenset(one for one in seen if one.key not in merged.kept)
            states = _states(merged, stored, model_output, seen, review)
            version = self._studies.save_label(
                phase, merged.label, states,
                author=author,
                source="submit" if review is None else "review",
                base=self._base(phase, stored, base), as_reviewer=as_reviewer or review is not None,
                changes=self._changes(checksum, merged.label, stored, model_output, seen), review=review,
            )  # fmt: skip
            self._openings.replace(person, phase, window, _after_saving(window, label, merged, version))
        self._on_saved(phase, version)
        return version

    def store_prediction(self, phase: Phase, prediction: Label, model: str) -> None:
        """Fill the organs that are untraced or merely predicted, as `predicted`. No other organ changes."""
        with self._saving[phase.id]:
            status, stored = self._catalogue.status(phase), self._catalogue.label(phase)
            if status.withheld:
                raise WithheldError(status.withheld)
            if stored and stored.version.is_reviewed:
                return
            label = Label(prediction.flat, own=prediction.own)
            states = dict.fromkeys(label.traced, State.PREDICTED)
            if stored:
                replaced = organs_in(stored.states, frozenset({State.PREDICTED})).intersection(label.traced)
                kept = stored.label.without(replaced)
                label = kept.completed_with(label)
                states |= {organ: stored.states[organ] for organ in kept.traced}
            if label.traced and parts_of(label) != parts_of(stored.label if stored else None):
                base = stored.version.number if stored else 0
                self._studies.save_label(
                    phase, label, states, author=f"model {model}", source=BATCH, base=base
                )
                self._catalogue.status(phase)

    def store_original(self, phase: Phase, prediction: Label, model: str) -> None:
        """Keep a prediction under MONAI Label's tag `original`, beside the phase's label."""
        checksum = self._studies.checksum(phase)
        self._proposals.record(checksum, prediction, prediction.traced, model)
        with self._studies.lock("labels"):
            write_original(self._studies.path, phase, checksum, prediction, model)
        self._catalogue.note_original(phase)

    def _model_output(self, phase: Phase, sent: SentLabel, label: Label, person: str) -> frozenset[Structure]:
        """`label` is the sent one with its hidden voxels back."""
        organs = sent.model_output
        for form in {label, sent.label}:
            organs |= self._proposals.model_output(phase, form)
        for checksum in self._openings.earlier_images(person, phase):
            organs |= self._proposals.logged(checksum, label)
        return organs

    def _base(self, phase: Phase, stored: StoredLabel | None, base: int | None) -> int:
        """What batch inference has saved since the person started is nobody's work."""
        current = stored.version.number if stored else 0
        if base is None or base >= current:
            return current if base is None else base
        later = [version for version in self._studies.history(phase) if base < version.number <= current]
        return current if later and all(version.source == BATCH for version in later) else base

    def _refuse_conflicts(
        self, phase: Phase, person: str, label: Label, merged: Merged, current: Version, *, is_review: bool
    ) -> None:
        if not merged.conflicts:
            return
        cause = (
            f"{current.author} saved version {current.number} of {phase.id} after you opened it, and you "
            f"have both changed {', '.join(sorted(merged.conflicts))}. Nothing was saved."
        )
        if is_review:
            # The stock Reviewer shows no refusal, so a second try is no decision.
            raise ConflictError(f"{cause} Open it again.")
        remedy = "Run propagation to load it, or submit again to replace it."
        self._openings.refuse_once(person, phase, label, current.number, f"{cause} {remedy}")

    def _undoing_window(
        self,
        phase: Phase,
        person: str,
        label: Label,
        merged: Merged,
        stored: StoredLabel,
        others: list[Window],
    ) -> Window | None:
        """Refuse once a label that seems to come from one of these earlier windows, and so undoes an edit.

        It cannot be merged, because the person may just as well be taking back an edit of their own.
        """
        number = stored.version.number
        for window in reversed(others):
            if person == SHARED_NAME:
                undone = undone_edits(label, stored, window, self._labels_given(phase, window))
            else:
                undone = set() if window.saved_by else reverted_edits(label, stored, window)
            if undone := undone - merged.kept:
                self._openings.refuse_once(
                    person, phase, label, number,
                    f"This would undo changes to {', '.join(sorted(undone))} that are in version {number} of "
                    f"{phase.id}, which may have been saved from another Slicer. Nothing was saved. If the "
                    "changes were yours, submit again. If not, Run propagation to load them, and give each "
                    "annotator a Client/User-ID of their own in the plugin's settings.",
                )  # fmt: skip
                return window
        return None

    def _labels_given(self, phase: Phase, window: Window) -> Iterator[Label]:
        """The labels from which the window's masks may have come."""
        with suppress(PleuraError):
            if window.version and (opened := self._studies.read_label(phase, window.version)):
                yield opened.label
        yield from self._proposals.latest_first(window.image, phase.grid)

    def _changes(
        self,
        checksum: str,
        label: Label,
        stored: StoredLabel | None,
        model_output: frozenset[Structure],
        seen: frozenset[Structure],
    ) -> dict[str, dict[str, float]]:
        """How far each newly checked organ is from its proposal."""
        new = seen.intersection(label.traced) - (stored.version.checked if stored else frozenset())
        unchecked = stored.only(frozenset(State) - CHECKED) if stored and new - model_output else None
        changes = self._proposals.changes(checksum, label, new - model_output, unchecked)
        return changes | {organ.key: UNCHANGED for organ in sorted(new & model_output)}

    def _with_hidden_voxels(self, label: Label, stored: StoredLabel | None, checksum: str) -> Label:
        """Flattening hides the organs beneath an unreadable region; they are as they were last shown."""
        if label.unreadable is None or (label.flat.array[label.unreadable] > Organ.SKIN.value).any():
            return label
        earlier = stored.label if stored else next(self._proposals.latest_first(checksum, label.grid), None)
        if earlier is None:
            return label
        flat = label.flat.array.copy()
        for organ in label.traced_organs:
            flat[label.unreadable & (earlier.flat.array == organ.value)] = organ
        return replace(label, flat=label.flat.with_array(flat))


def _states(
    merged: Merged,
    stored: StoredLabel | None,
    model_output: frozenset[Structure],
    seen: frozenset[Structure],
    review: Mapping[str, Any] | None,
) -> dict[Structure, State]:
    states, theirs = {}, checked_parts(stored)
    for organ, mask in fingerprints(merged.label).items():
        drawn = State.ACCEPTED if organ in model_output else State.EDITED
        is_unshown = organ.key in merged.kept and organ.key not in theirs
        if stored and (theirs.get(organ.key) == mask or is_unshown):
            states[organ] = stored.states[organ]
        else:
            states[organ] = drawn if organ in seen else State.UNSEEN
        if review is not None and review.get("status") == "flagged":
            states[organ] = drawn if states[organ] is State.REVIEWED else states[organ]
        elif review is not None and organ in seen and organ.key not in merged.kept:
            states[organ] = State.REVIEWED
    return states


def _reviewers_window(windows: list[Window], label: Label, stored: StoredLabel, reviewer: str) -> Window:
    """The stock Reviewer gives no name when it opens a label, so the masks tell which window is saving."""
    *earlier, latest = [window for window in windows if window.saved_by in ("", reviewer)] or windows[-1:]
    sent = parts_of(label)
    for window in reversed(earlier) if not latest.saved_by else ():
        if any(sent.get(name) != latest.screen.get(name) for name in reverted_edits(label, stored, window)):
            return window
    return latest


def _after_saving(window: Window, sent: Label, merged: Merged, version: Version) -> Window:
    """The person still has on screen what they sent, and has not seen the parts that were kept."""
    known = None
    if window.known is not None:
        saved = checked_parts(StoredLabel(merged.label, version))
        known = {name: mask for name, mask in saved.items() if name not in merged.kept}
        known |= {name: mask for name, mask in window.known.items() if name in merged.kept}
    return Window(
        image=version.image_checksum,
        screen=parts_of(sent),
        known=known,
        version=window.version if merged.kept else version.number,
        saved_by=version.author,
    )
