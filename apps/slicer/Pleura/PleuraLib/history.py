"""The steps that Undo and Redo go through: strokes and model actions alike, in every phase."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from PleuraLib.changes import Change, describe
from PleuraLib.phase import Origin, Phase, Work
from PleuraLib.right_slices import RightSlices
from PleuraLib.seen import Seen
from PleuraLib.segments import Scratch

# A step keeps a little more than one byte a voxel for each phase that it changed.
_STEPS_KEPT = 50


class Entry(NamedTuple):
    """What a step did to one phase. `seen`, `right`, `scratch` and `version` are the phase's before it."""

    phase: Phase
    before: Work
    after: Work
    change: Change
    seen: Seen
    right: RightSlices
    scratch: Scratch
    version: int

    def work_to_restore(self) -> Work | None:
        """None if the phase has to stay: a proposal that was approved since is not taken back."""
        phase = self.phase
        if phase.work is self.after and phase.version == self.version:
            return self.before
        is_edit = Origin.EDITED in (self.before.origin, self.after.origin) or not self.change.differences
        if is_edit and phase.drawing == self.after.drawing:
            return phase.work.edited(self.before.drawing)
        return None


@dataclass(eq=False)
class Step:
    """A correction is the annotator's own: a stroke, a click, a lasso, a box or Spread.

    Within `with`, a step is running.
    """

    title: str
    is_correction: bool = False
    is_running: bool = False
    entries: list[Entry] = field(default_factory=list)

    def __enter__(self) -> Step:
        self.is_running = True
        return self

    def __exit__(self, *_: object) -> None:
        self.is_running = False

    @property
    def changes(self) -> dict[Phase, Change]:
        return {e.phase: e.change for e in self.entries if e.change.before != e.change.after}

    @property
    def segments(self) -> set[str]:
        return {segment for entry in self.entries for segment in entry.change.differences}

    def told(self, sentence: str) -> str:
        """The sentence, followed by what the step changed."""
        return f"{sentence} {describe(list(self.changes.values()))}".strip()


class History:
    def __init__(self) -> None:
        self.done: deque[Step] = deque(maxlen=_STEPS_KEPT)
        self.undone: deque[Step] = deque()

    def add(self, step: Step) -> None:
        if step not in self.done:
            self.done.append(step)
        self.undone.clear()

    def last_correction(self, phase: Phase) -> Change | None:
        """The phase's latest unbroken run of corrections to one organ, with what it took from others."""
        run: list[Step] = []
        for step in reversed(self.done):
            entry = next((entry for entry in step.entries if entry.phase is phase), None)
            if entry and step.is_correction and not step.segments:
                continue
            if entry and step.is_correction:
                if run and not (
                    step.segments & run[0].segments and entry.version == run[0].entries[0].version
                ):
                    break
                run.append(step)
            elif run or (entry and entry.change.differences):
                break
        if not run:
            return None
        change = Change(run[-1].entries[0].before.drawing, run[0].entries[0].after.drawing, phase.grid)
        return change if change.differences else None
