"""Where the mouse is in Slicer's slice views."""

from __future__ import annotations

from typing import Any

from PleuraLib.grid import Grid, Plane, matrix_array


def plane_in(view: Any, grid: Grid) -> Plane | None:
    """The slice of the image that a slice node shows, if any."""
    return grid.plane_at(matrix_array(view.GetSliceToRAS())) if view else None


class Pointer:
    """Slicer keeps the mouse's place in the crosshair node, whichever tool is in use."""

    def __init__(self, scene: Any) -> None:
        self._crosshair = scene.GetFirstNodeByClass("vtkMRMLCrosshairNode")

    @property
    def view(self) -> Any:
        """The slice node under the mouse, or None."""
        return self._crosshair.GetCursorPositionXYZ([0.0] * 3) if self.position else None

    @property
    def position(self) -> list[float] | None:
        """In RAS; None outside the views."""
        position = [0.0] * 3
        return position if self._crosshair and self._crosshair.GetCursorPositionRAS(position) else None
