"""Going through the phases and looking at them: the strip, playback, the montage and the outlines."""

from __future__ import annotations

from functools import partial

import qt
import slicer

from PleuraLib.changes import describe
from PleuraLib.lung_volumes import lung_curves
from PleuraLib.phase import Phase
from PleuraLib.proposals import remarks
from PleuraLib.structures import in_words, spoken
from PleuraLib.ui import views
from PleuraLib.ui.controls import Controls
from PleuraLib.ui.editor import Editor
from PleuraLib.ui.montage_window import MontageWindow
from PleuraLib.ui.panel import Panel
from PleuraLib.ui.plot import LungPlot
from PleuraLib.ui.strip import Strip
from PleuraLib.ui.widgets import button, label, on, row
from PleuraLib.workbench import Workbench

# Each choice's name, and the one that follows it.
_GHOSTS = {0: ("Ghost", -1), -1: ("Ghost: previous", 1), 1: ("Ghost: next", 0)}


class PhaseControls(Controls):
    def __init__(self, panel: Panel, bench: Workbench, editor: Editor) -> None:
        super().__init__(panel, bench, editor)
        self.remarks, self.plot, self.montage = label(lines=2), LungPlot(), MontageWindow()
        self.strip = Strip(lambda index: self.cycle.sequences.go_to(index))
        self.slider = qt.QSlider()
        self.slider.orientation, self.slider.pageStep = qt.Qt.Horizontal, 1
        on(self.slider, "valueChanged(int)", lambda: self.cycle.sequences.go_to(self.slider.value))
        self._keys.bind("PgUp", partial(self._step, -1), repeats=True)
        self._keys.bind("PgDown", partial(self._step, 1), repeats=True)
        toggle = partial(self._keys.button, checkable=True)
        self.play_button = toggle("Play", "L", "Loop the cycle", self._play)
        self.montage_button = toggle("Montage", "Shift+L", "Play all slices side by side", self._montage)
        self.playing = row(self.play_button, self.montage_button, self.slider)
        self.hide_button = toggle("Hide", "H", "Hide the outlines", self._hide)
        self.alone_button = toggle("Alone", "Shift+H", "Show only the selected organ", self._alone)
        self.ghost_button = toggle("Ghost", "N", "Show a neighbouring phase's outlines faintly", self._ghost)
        self.changes_button = toggle(
            "Changes", "J", "Show where the last action changed things", self._changes
        )
        self.four_button = button(
            "4 views", "Add the coronal, axial and 3D views", self._four, checkable=True
        )
        self.looking = row(
            self.hide_button, self.alone_button, self.ghost_button, self.changes_button, self.four_button
        )

    def watch(self, *, is_entered: bool) -> None:
        """Count what is on screen as seen. The montage lies over the slice views."""
        subject = self.subject
        is_attended = is_entered and not slicer.util.mainWindow().minimized
        if subject.cycle.sequences.is_playing or self.montage.is_open:
            # These count by themselves, also while the annotator works in another program.
            is_attended = is_attended and qt.QApplication.activeWindow() is not None
        slices = self.montage.show(subject) if self.montage.is_open else ()
        if slices and is_attended:
            subject.watching.montage(slices, subject.display.outlined)
        else:
            subject.watching.slice_views(views.on_screen() if is_attended else {})

    def stop(self) -> None:
        self.montage.close()
        if cycle := self._bench.cycle:
            cycle.sequences.play(False)

    def refresh(self) -> None:
        cycle, choices = self.cycle, self._bench.choices
        phase, curves = cycle.current, lung_curves(cycle.phases)
        self.strip.show(cycle.phases, phase.index)
        self.plot.show(curves, phase.index)
        self.slider.blockSignals(True)
        self.slider.maximum, self.slider.value = len(cycle.phases) - 1, phase.index
        self.slider.blockSignals(False)
        self.play_button.checked, self.montage_button.checked = (
            cycle.sequences.is_playing,
            self.montage.is_open,
        )
        self.hide_button.checked, self.alone_button.checked = self.subject.display.is_hidden, choices.alone
        self.ghost_button.checked, self.ghost_button.text = bool(choices.ghost), _GHOSTS[choices.ghost][0]
        self.changes_button.checked, self.four_button.checked = choices.changes, views.shows_four()
        outliers = [
            f"The {spoken(c.lung)}'s volume is an outlier." for c in curves if c.outlier == phase.index
        ]
        sentences = [
            phase.conflict,
            cycle.draft_trouble,
            *_stale(phase),
            *remarks(phase, cycle.structures),
            *outliers,
            _still_to_see(phase),
        ]
        self.remarks.text = " ".join(filter(None, sentences))

    def _step(self, phases: int) -> None:
        if cycle := self._bench.cycle:
            cycle.sequences.go_to(cycle.sequences.index + phases)

    def _play(self) -> None:
        self.put_tools_down()
        self.cycle.sequences.play(not self.cycle.sequences.is_playing)

    def _montage(self) -> None:
        if self.montage.is_open:
            self.stop()
        else:
            self.put_tools_down()
            self.subject.display.hide(False)
            self.montage.open()
            self.cycle.sequences.play(True)

    def _hide(self) -> None:
        self.subject.display.hide(not self.subject.display.is_hidden)

    def _alone(self) -> None:
        self._bench.choices.alone = not self._bench.choices.alone

    def _ghost(self) -> None:
        self._bench.choices.ghost = _GHOSTS[self._bench.choices.ghost][1]

    def _changes(self) -> None:
        """Goes to a phase and a slice that the last action changed."""
        cycle, choices = self.cycle, self._bench.choices
        step = cycle.last_action
        choices.changes = not choices.changes
        if not choices.changes or step is None:
            return
        changed = [phase.index for phase, change in step.changes.items() if change.differences]
        cycle.sequences.go_to(
            min(changed) if changed and cycle.current.index not in changed else cycle.current.index
        )
        if found := self.subject.display.change_on_screen(self._editor.organ):
            change, segments = found
            views.jump_to(change.centre(segments).tolist())
            self._tasks.say(f"{cycle.current.name}: green was added, pink removed. {describe([change])}")

    def _four(self) -> None:
        four = not views.shows_four()
        views.show_four(four)
        self._bench.choices.surfaces = four
        if four:
            self.subject.display.tick(self._editor.organ)
            slicer.util.resetThreeDViews()


def _still_to_see(phase: Phase) -> str:
    counts = phase.seen_counts
    left = [f"{spoken(organ)} {counts[organ][0]}/{counts[organ][1]}" for organ in phase.unseen]
    return f"Too few slices seen: {', '.join(left)}." if left else ""


def _stale(phase: Phase) -> list[str]:
    stale = phase.stale
    return [
        f"Phase {seed} has changed since {in_words([o for o in stale if stale[o] == seed])} came from it. "
        "Use Carry organ there, or look at this phase and approve it again."
        for seed in sorted(set(stale.values()))
    ]
