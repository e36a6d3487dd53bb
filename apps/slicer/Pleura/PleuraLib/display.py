"""How the open subject is drawn in the views: outlines, surfaces, the ghost and the last action's changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from PleuraLib.changes import Change
from PleuraLib.cycle import Cycle
from PleuraLib.grid import Grid
from PleuraLib.masks import CroppedMask
from PleuraLib.nodes import Nodes
from PleuraLib.segments import CLOSED_SURFACE, ScratchSegment, scratch_segmentation, segmentation_of
from PleuraLib.structures import SKIN

_FILL_OPACITY, _GHOST_OPACITY, _CHANGE_OPACITY = 0.2, 0.45, 0.6
# Or it would hide the organs.
_SKIN_SURFACE_OPACITY = 0.15
_ADDED, _REMOVED = (0.2, 1.0, 0.2), (1.0, 0.1, 0.9)
# Fainter than this, an outline does not count as shown.
_LEAST_OPACITY = 0.1


class Choices:
    """What the annotator has switched on, kept from subject to subject.

    `ghost` is -1 for the previous phase's outlines, 1 for the next one's, and 0 for none.
    """

    def __init__(self) -> None:
        self.alone = self.surfaces = self.changes = False
        self.ghost = 0


class Overlay:
    """A segmentation that is only looked at. It is built again when what it stands for changes."""

    def __init__(self, nodes: Nodes, name: str) -> None:
        self.node = nodes.add("vtkMRMLSegmentationNode", name)
        self.display = nodes.display_of(self.node)
        self.display.SetVisibility3D(False)
        self.display.SetVisibility(False)
        self._source: object = None

    def show(self, source: object, build: Callable[[], Any]) -> None:
        if source != self._source:
            self._source = source
            self.node.SetAndObserveSegmentation(build())
        self.display.SetVisibility(True)


class Display:
    def __init__(self, cycle: Cycle, choices: Choices) -> None:
        self._cycle, self._choices, nodes = cycle, choices, cycle.sequences.nodes
        self._node = cycle.sequences.segmentation
        self._display = self._node.GetDisplayNode()
        self._display.SetOpacity2DFill(_FILL_OPACITY)
        self._display.SetSegmentOpacity3D(SKIN, _SKIN_SURFACE_OPACITY)
        self.ghost, self.changes = Overlay(nodes, "Pleura ghost"), Overlay(nodes, "Pleura changes")
        self.ghost.display.SetVisibility2DFill(False)
        self.ghost.display.SetOpacity2DOutline(_GHOST_OPACITY)
        self.changes.display.SetOpacity2DFill(_CHANGE_OPACITY)
        self.changes.display.SetVisibility2DOutline(False)
        self._shown: object = None
        self._surfaced: tuple[Any, bool] = (None, False)

    @property
    def is_hidden(self) -> bool:
        return not self._display.GetVisibility()

    def hide(self, hidden: bool) -> None:
        self._display.SetVisibility(not hidden)

    @property
    def outlined(self) -> tuple[str, ...]:
        """The segments that slice views draw, whichever of Slicer's controls has hidden the others."""
        display = self._display
        if self.is_hidden or not display.GetVisibility2D():
            return ()
        line = display.GetOpacity() * display.GetVisibility2DOutline() * display.GetOpacity2DOutline()
        return tuple(
            segment
            for segment in self._cycle.structures.segments
            if display.GetSegmentVisibility(segment)
            and display.GetSegmentVisibility2DOutline(segment)
            and line * display.GetSegmentOpacity2DOutline(segment) >= _LEAST_OPACITY
        )

    def is_drawn_in(self, view: Any) -> bool:
        return bool(self._display.IsDisplayableInView(view.GetID()))

    def change_on_screen(self, selected: str) -> tuple[Change, list[str]] | None:
        """The last action's change to the phase on screen: to the selected organ if any, else to all."""
        step, phase = self._cycle.last_action, self._cycle.current
        change = next((e.change for e in step.entries if e.phase is phase), None) if step else None
        if change is None or not change.differences:
            return None
        return change, [selected] if selected in change.differences else list(change.differences)

    def tick(self, selected: str) -> None:
        self._show_segments((selected,) if self._choices.alone else self._cycle.structures.segments)
        self._keep_surfaces()
        self._show_ghost()
        found = self.change_on_screen(selected) if self._choices.changes else self._disagreement(selected)
        if found:
            change, segments = found
            self.changes.show(found, lambda: _added_and_removed(*change.masks(segments), change.grid))
        else:
            self.changes.display.SetVisibility(False)

    def _disagreement(self, selected: str) -> tuple[Change, list[str]] | None:
        """Between the two readings that a reviewer compares, as a change from the first to the second."""
        comparison = self._cycle.comparison
        change = comparison.readings.get(self._cycle.current.id) if comparison else None
        if (
            change is None
            or self.is_hidden
            or selected not in change.before.known
            or selected not in change.after.known
        ):
            return None
        return change, [selected]

    def _show_segments(self, shown: tuple[str, ...]) -> None:
        """Not by a segment's own visibility, since the editor's Q and W would then pass over it."""
        structures = self._cycle.structures
        if (shown, structures) != self._shown:
            self._shown = (shown, structures)
            for segment in structures.segments:
                self._display.SetSegmentVisibility2DOutline(segment, segment in shown)
                self._display.SetSegmentVisibility2DFill(segment, segment in shown and segment != SKIN)
                self._display.SetSegmentVisibility3D(segment, segment in shown)

    def _keep_surfaces(self) -> None:
        """Each phase has its own segmentation, and the editor's Show 3D reaches only the one on screen."""
        segmentation = self._node.GetSegmentation()
        has_surfaces = bool(segmentation.ContainsRepresentation(CLOSED_SURFACE))
        if segmentation is self._surfaced[0] and has_surfaces != self._surfaced[1]:
            self._choices.surfaces = has_surfaces
        elif self._choices.surfaces and (segmentation is not self._surfaced[0] or not has_surfaces):
            self._node.CreateClosedSurfaceRepresentation()
        elif has_surfaces and not self._choices.surfaces:
            self._node.RemoveClosedSurfaceRepresentation()
        self._surfaced = (segmentation, bool(segmentation.ContainsRepresentation(CLOSED_SURFACE)))

    def _show_ghost(self) -> None:
        phases, current = self._cycle.phases, self._cycle.current
        other = phases[(current.index + self._choices.ghost) % len(phases)]
        if other is current or self.is_hidden:
            self.ghost.display.SetVisibility(False)
            return
        structures, outlined = self._cycle.structures, self.outlined
        self.ghost.show(
            (other, other.work, structures), lambda: segmentation_of(other.drawing, other.grid, structures)
        )
        for segment in structures.segments:
            if self.ghost.display.GetSegmentVisibility(segment) != (segment in outlined):
                self.ghost.display.SetSegmentVisibility(segment, segment in outlined)


def _added_and_removed(added: np.ndarray, removed: np.ndarray, grid: Grid) -> Any:
    segments = (
        ScratchSegment("added", "added", _ADDED, CroppedMask.of(added)),
        ScratchSegment("removed", "removed", _REMOVED, CroppedMask.of(removed)),
    )
    return scratch_segmentation(segments, grid)
