"""What the views show, and where the panel's controls are."""

import numpy as np
import slicer

from desktop_slicer import APPLICATION, QtCore
from extension_user import block
from pleura.imaging.organs import Organ
from toy_server import TRUTH

LIVER, FRONT = TRUTH.mask(Organ.LIVER), block((8, 11), (15, 16), (8, 13))


def test_the_layout_the_slices_and_the_surfaces_outlast_a_change_of_phase(user, app):
    def liver_surface():
        segmentation = user.cycle.sequences.segmentation.GetSegmentation()
        return segmentation.GetSegmentRepresentation("liver", "Closed surface")

    user.press("P")
    user.click(user.phases.four_button)
    user.scroll([7], "Green")
    offset = app.views["Green"].GetSliceOffset()
    for step in (
        lambda: user.go_to(1),
        lambda: user.paint("liver", FRONT, "Remove"),
        lambda: user.press("Z"),
    ):
        step()
        assert liver_surface().GetNumberOfPoints() and app.views["Green"].GetSliceOffset() == offset
    assert user.strip[1] == "predicted"
    user.open("loose")
    assert (
        app.layout == slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView and liver_surface().GetNumberOfPoints()
    )

    # As the editor's Show 3D does.
    user.cycle.sequences.segmentation.RemoveClosedSurfaceRepresentation()
    user.settle()
    user.click(user.absent_button)
    assert liver_surface() is None


def test_keys_hide_the_outlines_show_one_alone_and_show_a_neighbours(user):
    display = user.panel.bench.subject.display
    user.press("P")
    user.paint("liver", FRONT, "Remove")
    user.press("Shift+H")
    assert display.outlined == ("liver",)
    user.press("W")
    assert display.outlined == ("spleen",)

    user.press("Q", "PgDown", "N")
    ghost = display.ghost.display
    assert np.array_equal(user.mask("liver", display.ghost.node), LIVER & ~FRONT)
    assert (
        ghost.GetVisibility()
        and ghost.GetSegmentVisibility("liver")
        and not ghost.GetSegmentVisibility("skin")
    )
    user.press("N")
    assert np.array_equal(user.mask("liver", display.ghost.node), LIVER)
    user.press("H")
    assert display.outlined == () and not ghost.GetVisibility()
    user.press("H", "Shift+H", "N")
    assert len(display.outlined) == 8 and not ghost.GetVisibility()

    # On a screen of 1080 pixels, Slicer's own bars leave a module about 750.
    window = user.app.window
    window.resize(480, 100)
    APPLICATION.processEvents()
    corner = user.editor.real.mapTo(window, QtCore.QPoint(user.editor.width, user.editor.height))
    assert user.editor.visible and corner.x() <= 480 and corner.y() <= 700
