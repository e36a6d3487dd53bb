"""Counts a slice as seen once a view has shown it, with the image and the organ's outline, for a moment."""

from __future__ import annotations

import time
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from PleuraLib.cycle import Cycle
from PleuraLib.display import Display
from PleuraLib.grid import matrix_array
from PleuraLib.masks import slice_box
from PleuraLib.phase import Phase
from PleuraLib.seen import Mark

# Ours. Steady scrolling counts, and a spin of the wheel does not.
_SLICE_SECONDS = 0.1
# Ours. A montage has many slices to take in. While it plays, a phase collects this over several breaths.
_MONTAGE_SECONDS = 1.0
# A longer time between two ticks means that the window stood still, and showed nothing new.
_LONGEST_TICK_SECONDS = 0.25
# Of an organ's area on a slice. A view that is zoomed in on less does not show the organ.
_LEAST_SHARE_IN_VIEW = 0.5
_MOST_FOREGROUND_OPACITY = 0.5


class Watching:
    """Is told at each tick what is in front of the annotator."""

    def __init__(self, cycle: Cycle, display: Display) -> None:
        self._cycle, self._display = cycle, display
        self._ticked = time.monotonic()
        # What each slice view, and each phase of the montage, has been showing, and for how long.
        self._showing: dict[Hashable, tuple[Hashable, float]] = {}

    def slice_views(self, logics: Mapping[str, Any]) -> None:
        """`logics` holds the slice logic of each view on screen, by its name."""
        seconds, phase = self._elapsed(), self._cycle.current
        outlined = self._display.outlined if logics else ()
        showing = {name: logic for name, logic in logics.items() if self._shows_subject(logic)}
        self._showing = {name: self._showing[name] for name in showing if name in self._showing}
        for name, logic in showing.items():
            view = logic.GetSliceNode()
            to_ras, size = matrix_array(view.GetXYToRAS()), view.GetDimensions()[:2]
            if self._has_just_lasted(
                name, (phase.work, outlined, to_ras.tobytes(), size), seconds, _SLICE_SECONDS
            ):
                self._cycle.note_seen(phase, _marks_in_view(phase, outlined, to_ras, size))

    def montage(self, slices: tuple[int, ...], outlined: tuple[str, ...]) -> None:
        """The montage shows these slices of the phase on screen."""
        phase = self._cycle.current
        if self._has_just_lasted(phase, (phase.work, outlined, slices), self._elapsed(), _MONTAGE_SECONDS):
            axis, drawn = phase.grid.slice_axis, phase.drawing.slices
            marks = [(s, axis, index) for s in outlined for index in drawn(s)[axis].intersection(slices)]
            self._cycle.note_seen(phase, marks)

    def _elapsed(self) -> float:
        before, self._ticked = self._ticked, time.monotonic()
        return min(self._ticked - before, _LONGEST_TICK_SECONDS)

    def _has_just_lasted(self, place: Hashable, content: Hashable, seconds: float, least: float) -> bool:
        """True once for each content. Its time starts at the first tick that finds it."""
        known, so_far = self._showing.get(place, (None, 0.0))
        so_far = so_far + seconds if known == content else 0.0
        self._showing[place] = (content, -np.inf if so_far >= least else so_far)
        return so_far >= least

    def _shows_subject(self, logic: Any) -> bool:
        layers, volume = logic.GetSliceCompositeNode(), self._cycle.sequences.volume.GetID()
        is_covered = (
            layers.GetForegroundVolumeID() not in (None, "", volume)
            and layers.GetForegroundOpacity() > _MOST_FOREGROUND_OPACITY
        )
        is_shown = layers.GetBackgroundVolumeID() == volume and not is_covered
        return is_shown and self._display.is_drawn_in(logic.GetSliceNode())


def _marks_in_view(
    phase: Phase, outlined: Sequence[str], to_ras: np.ndarray, size: Sequence[int]
) -> list[Mark]:
    """`to_ras` is from the view's pixels, of which it has `size`. A view across the slices shows none."""
    grid, drawing = phase.grid, phase.drawing
    if (plane := grid.plane_at(to_ras)) is None:
        return []
    axis, index = plane
    due = [s for s in outlined if index in drawing.slices(s)[axis] and not phase.seen.has((s, axis, index))]
    if not due:
        return []
    to_view = (np.linalg.inv(to_ras) @ grid.ijk_to_ras)[:2, [2, 1, 0, 3]]
    others = [other for other in range(3) if other != axis]
    lengths = np.array(grid.shape)[others]
    rows, columns = np.ogrid[: lengths[0], : lengths[1]]
    in_view = np.ones(lengths, bool)
    for line, pixels in zip(to_view, size):
        position = line[others[0]] * rows + line[others[1]] * columns + line[axis] * index + line[3]
        in_view &= (position >= 0) & (position < pixels)
    masks = {s: drawing.mask(s, slice_box(grid.shape, axis, index)).squeeze(axis) for s in due}
    return [(s, axis, index) for s in due if in_view[masks[s]].mean() >= _LEAST_SHARE_IN_VIEW]
