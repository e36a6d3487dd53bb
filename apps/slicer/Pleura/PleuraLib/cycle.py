"""The open subject. Every change to a phase passes through here, on to the scene and into a draft."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from PleuraLib.changes import Change
from PleuraLib.drafts import Drafts
from PleuraLib.drawing import Drawing
from PleuraLib.history import Entry, History, Step
from PleuraLib.organs import spoken
from PleuraLib.phase import Phase, Work
from PleuraLib.seen import Mark
from PleuraLib.segments import Scratch
from PleuraLib.sequences import Sequences
from PleuraLib.server import Server


class Cycle:
    """`last_action` is the latest step other than a stroke, whose changes the annotator can have shown."""

    def __init__(
        self, subject: str, phases: list[Phase], sequences: Sequences, server: Server, drafts: Drafts
    ) -> None:
        self.subject, self.phases, self.sequences, self.server = subject, phases, sequences, server
        self.history = History()
        self.last_action: Step | None = None
        self._drafts = drafts
        self._undrafted: dict[Phase, str] = {}
        self._seen_since_draft: set[Phase] = set()
        # The (phase index, organ) pairs that the jump to the most doubtful has been to.
        self.visited: set[tuple[int, str]] = set()
        for phase in phases:
            sequences.show(phase.index, phase.drawing, phase.scratch)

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
                    self._replace(phase, work, scratch, step, by_hand=True)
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

    def put(self, phase: Phase, work: Work, step: Step | None = None) -> None:
        """Replace a phase's work; with `step`, so that it can be undone."""
        self._show(phase, work, phase.scratch, step or Step(""))
        if step:
            self.history.add(step)
            self.last_action = step
        self.save_draft(phase)

    def edit(self, phase: Phase, drawing: Drawing, title: str) -> str:
        """A correction that is no stroke. Returns what it changed."""
        if drawing == phase.drawing:
            return "Nothing was changed."
        step = Step(title, is_correction=True)
        self.put(phase, phase.work.edited(drawing), step)
        return step.told("")

    def is_still(self, phase: Phase, work: Work) -> bool:
        """Whether the annotator has left the phase alone while the server worked on it."""
        self.sync()
        return phase.work is work

    def undo(self) -> str:
        return self._reverse(self.history.done, self.history.undone, "Undid") or "There is nothing to undo."

    def redo(self) -> str:
        return self._reverse(self.history.undone, self.history.done, "Redid") or "There is nothing to redo."

    def mark_absent(self, organ: str, absent: bool) -> str:
        """In the phase on screen; propagation carries it to the others."""
        self.sync()
        what = f"the {spoken(organ)} {'absent' if absent else 'present'}"
        changed = self.edit(self.current, self.current.drawing.with_absence(organ, absent), f"marking {what}")
        return f"Marked {what}. {changed}".strip()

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
            phase.seen = phase.seen.with_marks(entry.seen.marks)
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

    def _show(self, phase: Phase, work: Work, scratch: Scratch, step: Step) -> None:
        if work.drawing != phase.drawing or scratch != phase.scratch:
            self.sequences.show(phase.index, work.drawing, scratch)
            self.visited = {visit for visit in self.visited if visit[0] != phase.index}
        self._replace(phase, work, scratch, step, by_hand=False)

    def _replace(self, phase: Phase, work: Work, scratch: Scratch, step: Step, *, by_hand: bool) -> None:
        change = Change(phase.drawing, work.drawing, phase.grid)
        step.entries.append(Entry(phase, phase.work, work, change, phase.seen, phase.scratch, phase.version))
        phase.work, phase.scratch, phase.seen = work, scratch, phase.seen.after(change, by_hand=by_hand)


def listed(phases: Sequence[Phase]) -> str:
    numbers = ", ".join(str(index) for index in sorted(phase.index for phase in phases))
    return f"phase {numbers}" if len(phases) == 1 else f"phases {numbers}"
