"""Pointing at the image: clicks inside and outside an organ, a lasso, and boxes to drag."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import vtk

from PleuraLib.grid import Grid, Point, matrix_array, vtk_matrix
from PleuraLib.nodes import Nodes
from PleuraLib.structures import ONLY_ORGANS, ORGANS

_CLICK_COLOURS = {"inside": (0.2, 0.9, 0.3), "outside": (1.0, 0.25, 0.25)}
_POINT_LIST = "vtkMRMLMarkupsFiducialNode"
# For an organ that DL-R did not find.
_NEW_BOX_MM = 60.0
# A click this near to a loop's first corner closes it. A drag that stays this small is a click.
_CLOSING_MM = 3.0
_LEAST_CORNERS = 3


class Clicks:
    """Slicer's own mode for placing points. A side is `inside` or `outside`."""

    def __init__(self, nodes: Nodes) -> None:
        self._interaction = nodes.scene.GetNodeByID("vtkMRMLInteractionNodeSingleton")
        self._selection = nodes.scene.GetNodeByID("vtkMRMLSelectionNodeSingleton")
        self.lists = {side: nodes.add(_POINT_LIST, f"Pleura {side}") for side in _CLICK_COLOURS}
        for side, points in self.lists.items():
            display = nodes.display_of(points)
            display.SetSelectedColor(*_CLICK_COLOURS[side])
            display.SetPointLabelsVisibility(False)

    @property
    def side(self) -> str | None:
        """None unless a click in a view would be ours."""
        if self._interaction.GetCurrentInteractionMode() != self._interaction.Place:
            return None
        active = self._selection.GetActivePlaceNodeID()
        return next((side for side, points in self.lists.items() if points.GetID() == active), None)

    def place(self, side: str | None) -> None:
        if self.side:
            self._interaction.SwitchToViewTransformMode()
        if side:
            self._selection.SetReferenceActivePlaceNodeClassName(_POINT_LIST)
            self._selection.SetActivePlaceNodeID(self.lists[side].GetID())
            self._interaction.SwitchToPersistentPlaceMode()

    def take(self, side: str) -> list[list[float]]:
        """The RAS points placed since the last call."""
        points, taken = self.lists[side], []
        for index in range(points.GetNumberOfControlPoints()):
            placed = points.GetNthControlPointPositionStatus(index) == points.PositionDefined
            if placed and points.GetNthControlPointVisibility(index):
                taken.append([0.0, 0.0, 0.0])
                points.GetNthControlPointPositionWorld(index, taken[-1])
                # Only hidden for now: the views know the point under the mouse by its index.
                points.SetNthControlPointVisibility(index, False)
        if side != self.side and points.GetNumberOfControlPoints():
            points.RemoveAllControlPoints()
        return taken


class Lasso:
    """A loop that is dragged in one go, or clicked corner by corner until a click meets the first one."""

    def __init__(self, nodes: Nodes) -> None:
        self.curve = nodes.add("vtkMRMLMarkupsClosedCurveNode", "Pleura lasso")
        self.curve.SetCurveTypeToLinear()
        self.curve.SetLocked(True)
        self._display = nodes.display_of(self.curve)
        self._display.SetPropertiesLabelVisibility(False)
        self._display.SetFillVisibility(False)
        self._display.SetGlyphScale(1)
        self._corners: list[Point] = []
        self._dragged: list[Point] = []

    def drag_to(self, point: Point, side: str) -> None:
        """While the mouse's button is held."""
        if point not in self._dragged[-1:]:
            self._dragged.append(point)
            self._show(point, side)

    def release_at(self, point: Point, side: str) -> list[Point] | None:
        """Returns the loop if this closes it."""
        dragged, self._dragged = [*self._dragged, point], []
        if np.ptp(dragged, axis=0).max() > _CLOSING_MM and len(self._corners + dragged) > _LEAST_CORNERS:
            loop = self._corners + dragged
        elif len(self._corners) >= _LEAST_CORNERS and math.dist(point, self._corners[0]) <= _CLOSING_MM:
            loop = self._corners
        else:
            self._corners.append(point)
            self._show(point, side)
            return None
        self.clear()
        return loop

    def drop_drag(self) -> None:
        """If the button was let go and no point was placed, the drag was not meant for the lasso."""
        if self._dragged:
            self.clear()

    def clear(self) -> None:
        self._corners, self._dragged = [], []
        if self.curve.GetNumberOfControlPoints():
            self.curve.RemoveAllControlPoints()

    def _show(self, point: Point, side: str) -> None:
        self._display.SetSelectedColor(*_CLICK_COLOURS[side])
        self.curve.AddControlPoint(vtk.vtkVector3d(*point))


class Boxes:
    """One ROI an organ, along the image's axes. Only the selected organ's has handles."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self.rois: dict[str, Any] = {}

    def show(self, boxes: Mapping[str, Sequence[Sequence[float]]], grid: Grid, selected: str) -> None:
        """`boxes` holds two opposite corners in RAS."""
        for organ in ORGANS:
            if organ in boxes:
                first, last = np.array(boxes[organ])
                self._place(organ, grid, (first + last) / 2, np.abs((last - first) @ grid.axes))
            elif organ == selected:
                self._place(organ, grid, grid.centre, np.full(3, _NEW_BOX_MM))
        for organ, roi in self.rois.items():
            roi.SetLocked(organ != selected)
            roi.GetDisplayNode().SetHandlesInteractive(organ == selected)
            roi.GetDisplayNode().SetVisibility(organ in boxes or organ == selected)

    def hide(self) -> None:
        for roi in self.rois.values():
            roi.GetDisplayNode().SetVisibility(False)

    def corners(self, organ: str) -> list[list[float]]:
        """All eight in RAS; the first and the last are opposite."""
        roi = self.rois[organ]
        offsets = np.array(list(product((-0.5, 0.5), repeat=3))) * roi.GetSize()
        to_world = matrix_array(roi.GetObjectToWorldMatrix())
        return list((offsets @ to_world[:3, :3].T + to_world[:3, 3]).tolist())

    def _place(self, organ: str, grid: Grid, centre: np.ndarray, size: np.ndarray) -> None:
        if organ not in self.rois:
            self.rois[organ] = self._new_roi(organ)
        to_world = np.eye(4)
        to_world[:3, :3], to_world[:3, 3] = grid.axes, centre
        self.rois[organ].SetAndObserveObjectToNodeMatrix(vtk_matrix(to_world))
        self.rois[organ].SetSize(*size)

    def _new_roi(self, organ: str) -> Any:
        roi = self._nodes.add("vtkMRMLMarkupsROINode", organ)
        display = self._nodes.display_of(roi)
        display.SetSelectedColor(*ONLY_ORGANS.colour_fractions(organ))
        display.SetFillVisibility(False)
        display.SetPropertiesLabelVisibility(False)
        display.SetRotationHandleVisibility(False)
        return roi
