"""The open subject. Every change to a phase passes through here, on to the scene and into a draft."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from PleuraLib.changes import Change
from PleuraLib.comparison import Comparison
from PleuraLib.drafts import Drafts
from PleuraLib.drawing import Drawing, Missing
from PleuraLib.grid import Plane
from PleuraLib.history import Entry, History, Step
from PleuraLib.phase import Origin, Phase, Work
from PleuraLib.pointer import Pointer, plane_in
from PleuraLib.right_slices import RightSlices
from PleuraLib.seen import Mark
from PleuraLib.segments import Scratch
from PleuraLib.sequences import Sequences
from PleuraLib.server import Server
from PleuraLib.structures import Structures, spoken


class Cycle:
    """`last_action` is the latest step other than a stroke, whose changes the annotator can have shown.

    `reading` is the server's record of the independent reading that this work is part of, if any.
    `comparison` is set if a reviewer has opened the subject to settle two readings.
    """

    def __init__(
        self, subject: str, phases: list[Phase], sequences: Sequences, server: Server, drafts: Drafts
    ) -> None:
        self.subject, self.phases, self.sequences, self.server = subject, phases, sequences, server
        self.history = History()
        self.last_action: Step | None = None
        self.reading: Mapping[str, Any] | None = None
        self.comparison: Comparison | None = None
        self.pointer = Pointer(sequences.nodes.scene)
        self._drafts = drafts
        self._undrafted: dict[Phase, str] = {}
        self._seen_since_draft: set[Phase] = set()
        # The (phase index, organ) pairs that the jump to the most doubtful has been to.
        self.visited: set[tuple[int, str]] = set()
        self._show_all(sequences.structures.including(n for phase in phases for n in phase.drawing.known))

    @property
    def structures(self) -> Structures:
        return self.sequences.structures

    @property
    def current(self) -> Phase:
        return self.phases[self.sequences.index]

    @property
    def unsaved(self) -> list[Phase]:
        return [phase for phase in self.phases if phase.work.is_unsaved]

    @property
    def draft_trouble(self) -> str:
        """Why some work is in memory only; empty if all is on disk."""
        return next(iter(self._undrafted.values()), "")

    def sync(self) -> None:
        """Take in what the annotator has painted, as one step."""
        for phase in self.phases:
            if edits := self.sequences.edits(phase.index, phase.drawing):
                drawing, scratch = edits
                if drawing != phase.drawing or scratch != phase.scratch:
                    step = Step("the stroke", is_correction=True)
                    work = phase.work if drawing == phase.drawing else phase.work.edited(drawing)
                    by_hand, pointed_at = (
                        not self.sequences.is_filtering,
                        plane_in(self.pointer.view, phase.grid),
                    )
                    change = self._replace(phase, work, scratch, step, by_hand=by_hand)
                    phase.right = phase.right.after_stroke(change, pointed_at, by_hand=by_hand)
                    self.history.add(step)
                    self.save_draft(phase)

    def use_structures(self, structures: Structures) -> None:
        """A segment that the annotator has added under the name of a new structure becomes that one."""
        self.sync()
        self._show_all(structures.including(self.structures.own))
        step = Step("taking over the segment", is_correction=True)
        for phase in self.phases:
            names = {segment.id: "_".join(segment.name.casefold().split()) for segment in phase.scratch}
            wanted = phase.drawing.untraced(list(structures.own))
            if masks := {
                names[segment.id]: segment.mask for segment in phase.scratch if names[segment.id] in wanted
            }:
                scratch = tuple(segment for segment in phase.scratch if names[segment.id] not in masks)
                self._show(phase, phase.work.edited(phase.drawing.with_masks(masks)), scratch, step)
                self.history.add(step)
                self.save_draft(phase)

    def note_seen(self, phase: Phase, marks: Sequence[Mark]) -> None:
        """The draft is saved when an organ becomes seen, and by `save_seen`; not at every slice."""
        before = phase.seen_organs
        phase.seen = phase.seen.with_marks(marks)
        if phase.seen_organs != before:
            self.save_draft(phase)
        elif marks:
            self._seen_since_draft.add(phase)

    def save_seen(self) -> None:
        for phase in list(self._seen_since_draft):
            self.save_draft(phase)

    def put(
        self, phase: Phase, work: Work, step: Step | None = None, right: RightSlices | None = None
    ) -> None:
        """Replace a phase's work; with `step`, so that it can be undone. `right` is its right slices."""
        self._show(phase, work, phase.scratch, step or Step(""))
        phase.right = right or phase.right
        if step:
            self.history.add(step)
            self.last_action = step
        self.save_draft(phase)

    def edit(self, phase: Phase, drawing: Drawing, title: str, right: RightSlices | None = None) -> str:
        """A correction that is no stroke. Returns what it changed."""
        if drawing == phase.drawing:
            return "Nothing was changed."
        step = Step(title, is_correction=True)
        self.put(phase, phase.work.edited(drawing), step, right)
        return step.told("")

    def is_still(self, phase: Phase, work: Work) -> bool:
        """Whether the annotator has left the phase alone while the server worked on it."""
        self.sync()
        return phase.work is work

    def undo(self) -> str:
        return self._reverse(self.history.done, self.history.undone, "Undid") or "There is nothing to undo."

    def redo(self) -> str:
        return self._reverse(self.history.undone, self.history.done, "Redid") or "There is nothing to redo."

    def mark_missing(self, name: str, why: Missing) -> str:
        """Mark the structure in the phase on screen, or take that mark back. Propagation carries it on."""
        self.sync()
        drawing = self.current.drawing
        mark = None if drawing.missing.get(name) is why else why
        what = f"the {spoken(name)} {spoken(mark.value) if mark else 'present'}"
        changed = self.edit(self.current, drawing.marking(name, mark), f"marking {what}")
        return f"Marked {what}. {changed}".strip()

    def mark_right(self, name: str, plane: Plane) -> str:
        """Mark a slice of the phase on screen as right for the structure, or take that mark back."""
        self.sync()
        phase = self.current
        is_right = not phase.right.has(name, plane)
        # A first proposal is not worth a draft until the annotator has put work into it.
        work = phase.work.having(Origin.PROPAGATED) if phase.work.origin is Origin.SEGMENTED else phase.work
        self.put(phase, work, Step("marking the slice"), phase.right.marking(name, plane, right=is_right))
        if is_right:
            return f"The {spoken(name)} is right on this slice. Spread will leave it as it is."
        return f"Spread may change the {spoken(name)} on this slice again."

    def save_draft(self, phase: Phase) -> None:
        self._seen_since_draft.discard(phase)
        try:
            self._drafts.update(self.subject, phase)
        except OSError as error:
            self._undrafted[phase] = f"Drafts cannot be saved ({error}). Approve your work soon."
        else:
            self._undrafted.pop(phase, None)

    def _reverse(self, source: deque[Step], target: deque[Step], verb: str) -> str | None:
        """Take back the last step of `source`, and add the step that would restore it to `target`."""
        self.sync()
        if not source:
            return None
        step, kept = source.pop(), []
        inverse = Step(step.title, step.is_correction)
        for entry in reversed(step.entries):
            phase, work = entry.phase, entry.work_to_restore()
            if work is None:
                kept.append(phase)
                continue
            self._show(phase, work, entry.scratch, inverse)
            phase.seen, phase.right = phase.seen.with_marks(entry.seen.marks), entry.right
            self.save_draft(phase)
        if not inverse.entries:
            return f"Kept {listed(kept)}, approved since {step.title}."
        target.append(inverse)
        self.last_action = inverse
        phases = list(inverse.changes) or [inverse.entries[0].phase]
        # Or the annotator would not see what happened.
        if self.current not in phases:
            self.sequences.go_to(min(phase.index for phase in phases))
        told = inverse.told(f"{verb} {step.title} in {listed(phases)}.")
        return f"{told} Kept {listed(kept)}, approved since." if kept else told

    def _show_all(self, structures: Structures) -> None:
        self.sequences.structures = structures
        for phase in self.phases:
            phase.note_structures(structures.names)
            self.sequences.show(phase.index, phase.drawing, phase.scratch)

    def _show(self, phase: Phase, work: Work, scratch: Scratch, step: Step) -> None:
        if (structures := self.structures.including(work.drawing.known)) is not self.structures:
            self.sync()
            self._show_all(structures)
        if work.drawing != phase.drawing or scratch != phase.scratch:
            self.sequences.show(phase.index, work.drawing, scratch)
            self.visited = {visit for visit in self.visited if visit[0] != phase.index}
        change = self._replace(phase, work, scratch, step, by_hand=False)
        phase.right = phase.right.after(change, by_hand=False)

    def _replace(self, phase: Phase, work: Work, scratch: Scratch, step: Step, *, by_hand: bool) -> Change:
        change = Change(phase.drawing, work.drawing, phase.grid)
        before = (phase.seen, phase.right, phase.scratch, phase.version)
        step.entries.append(Entry(phase, phase.work, work, change, *before))
        phase.work, phase.scratch, phase.seen = work, scratch, phase.seen.after(change, by_hand=by_hand)
        return change


def listed(phases: Sequence[Phase]) -> str:
    numbers = ", ".join(str(index) for index in sorted(phase.index for phase in phases))
    return f"phase {numbers}" if len(phases) == 1 else f"phases {numbers}"
