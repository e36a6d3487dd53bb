"""Slicer's slice views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import qt
import slicer

from PleuraLib.grid import vtk_matrix

_SAGITTAL_VIEW, _CORONAL_VIEW = "Yellow", "Green"
_ORIENTATIONS = {_SAGITTAL_VIEW: "Sagittal", _CORONAL_VIEW: "Coronal", "Red": "Axial"}
_OVERLAY_OPACITY = 0.4
# The screen's right, its top and the view's normal, as columns in RAS. Slicer's own coronal preset is
# mirrored under the setting "patient right is screen right".
_FACING_THE_PATIENT = np.array([[-1.0, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])


def show_scan(volume: Any, *, keep_layout: bool) -> None:
    """Turned to the scan's own slices, or a stroke on an oblique scan would cut through several.

    A layout is kept only if it has the sagittal view.
    """
    if not keep_layout or _SAGITTAL_VIEW not in on_screen():
        show_four(False)
    manager = slicer.app.layoutManager()
    views = {name: manager.sliceWidget(name) for name in manager.sliceViewNames() if name in _ORIENTATIONS}
    for name, view in views.items():
        view.mrmlSliceNode().SetOrientation(_ORIENTATIONS[name])
    slicer.util.setSliceViewerLayers(
        background=volume, foreground=None, label=None, fit=True, rotateToVolumePlane=True
    )
    for view in views.values():
        view.sliceLogic().SnapSliceOffsetToIJK()


def show_four(four: bool) -> None:
    """The three slice views and the 3D view, or else the sagittal view alone."""
    layouts = slicer.vtkMRMLLayoutNode
    layout = layouts.SlicerLayoutFourUpView if four else layouts.SlicerLayoutOneUpYellowSliceView
    slicer.app.layoutManager().setLayout(layout)


def shows_four() -> bool:
    return bool(slicer.app.layoutManager().layout == slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)


def show_film(volume: Any) -> None:
    """With the patient's right on the left of the screen, whatever Slicer's settings."""
    manager = slicer.app.layoutManager()
    manager.setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpGreenSliceView)
    view = manager.sliceWidget(_CORONAL_VIEW)
    view.mrmlSliceNode().GetSliceToRAS().DeepCopy(vtk_matrix(_FACING_THE_PATIENT))
    view.mrmlSliceNode().UpdateMatrices()
    slicer.util.setSliceViewerLayers(background=volume, foreground=None, label=None, fit=True)
    view.sliceLogic().SnapSliceOffsetToIJK()


def on_screen() -> dict[str, Any]:
    """The logic of each slice view that the layout shows, by the view's name."""
    manager = slicer.app.layoutManager()
    views = {name: manager.sliceWidget(name) for name in manager.sliceViewNames()}
    return {name: view.sliceLogic() for name, view in views.items() if view.visible}


def is_shown(volume: Any) -> bool:
    layers = (logic.GetSliceCompositeNode() for logic in on_screen().values())
    return any(layer.GetBackgroundVolumeID() == volume.GetID() for layer in layers)


def show_overlay(volume: Any) -> None:
    """None hides it."""
    slicer.util.setSliceViewerLayers(foreground=volume, foregroundOpacity=_OVERLAY_OPACITY)


def is_mouse_pressed() -> bool:
    return bool(qt.QApplication.mouseButtons() & qt.Qt.LeftButton)


def jump_to(point: Sequence[float]) -> None:
    for view in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        view.JumpSliceByOffsetting(*point)
