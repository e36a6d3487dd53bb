"""An organ becomes training data only once most of its slices were on screen, with its outline."""

from types import SimpleNamespace

import numpy as np
import pytest
import slicer

from desktop_slicer import QtCore, QtGui, QtTest, qt
from extension_user import block
from pleura.imaging.organs import Organ
from pleura.studies.states import State
from toy_body import CANONICAL

# Sagittal slices of the toy body. The liver lies on 8 to 13, and the right lung on 9 to 13.
LIVER, EVERY = range(8, 14), range(16)


def test_organs_are_seen_slice_by_slice_and_stored_so(user, stored):
    phase = user.cycle.current
    user.scroll(EVERY, seconds=0.05)
    user.scroll([10], seconds=5)
    assert not phase.seen_organs and "liver 1/6, spleen 0/3" in user.phases.remarks.text
    user.scroll(LIVER[:4])
    assert phase.seen_organs == []
    user.scroll(LIVER[:5])
    assert phase.seen_organs == ["right_lung", "right_kidney", "liver"]
    assert "liver" not in user.phases.remarks.text and user.phases.strip.buttons[0].text == "0 ~\n49%"

    told = "Submitted phase 0 with the skin, left lung, left kidney and spleen unseen."
    assert user.press("Ctrl+Return") == told and user.strip[0] == "unseen"
    accepted = {organ for organ, state in stored("cycle_ph00").states.items() if state is State.ACCEPTED}
    assert accepted == {Organ.RIGHT_LUNG, Organ.RIGHT_KIDNEY, Organ.LIVER}

    user.open()
    assert user.cycle.current.unseen == ["skin", "left_lung", "left_kidney", "spleen"]
    user.click(user.phases.four_button)
    user.scroll(range(2, 16), "Green")
    assert user.press("Ctrl+Return") == "Submitted phase 0."
    assert set(stored("cycle_ph00").states.values()) == {State.ACCEPTED}


def test_nothing_is_seen_unless_the_image_and_the_outline_are_in_front_of_the_annotator(user, app):
    sequences, view = user.cycle.sequences, app.views["Yellow"]
    layers, display, node = (
        view.GetSliceCompositeNode(),
        sequences.segmentation.GetDisplayNode(),
        view.GetSliceNode(),
    )
    other = app.scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode").GetID()
    layouts, field = slicer.vtkMRMLLayoutNode, node.GetFieldOfView()
    layers.SetForegroundOpacity(1)
    # Each way to hide the liver: a setter, the value that hides, and the value that shows.
    for change, hiding, showing in [
        (layers.SetBackgroundVolumeID, None, sequences.volume.GetID()),
        (layers.SetForegroundVolumeID, other, None),
        (app.setLayout, layouts.SlicerLayoutOneUp3DView, app.layout),
        (display.SetVisibility, False, True),
        (display.SetOpacity, 0, 1),
        (lambda shown: display.SetSegmentVisibility("liver", shown), False, True),
        (
            lambda shown: display.RemoveAllViewNodeIDs() if shown else display.AddViewNodeID("other"),
            False,
            True,
        ),
        (lambda size: node.SetFieldOfView(*size), (10, 10, field[2]), field),
        (lambda shown: user.module.enter() if shown else user.module.exit(), False, True),
        (app.window.setWindowState, QtCore.Qt.WindowMinimized, QtCore.Qt.WindowNoState),
    ]:
        change(hiding)
        user.scroll([10])
        assert user.cycle.current.seen_counts["liver"] == (0, 6), change
        change(showing)
    user.scroll([10])
    assert user.cycle.current.seen_counts["liver"] == (1, 6)

    app.activate()
    user.press("Shift+L")
    assert sequences.is_playing and user.phases.montage.is_open
    sequences.go_to(0)
    with pytest.MonkeyPatch.context() as other_program:
        inactive = SimpleNamespace(activeWindow=lambda: None, mouseButtons=qt.QApplication.mouseButtons)
        other_program.setattr(qt, "QApplication", inactive, raising=False)
        user.linger(2)
    assert user.cycle.current.seen_counts["liver"] == (1, 6)
    sequences.play(True)
    user.module.exit()
    assert not sequences.is_playing and not user.phases.montage.is_open


def test_what_changes_out_of_sight_must_be_seen_again(user, app):
    phase = user.cycle.current
    user.see()
    user.paint("liver", block((8, 14), (15, 16), (8, 13)), "Remove")
    assert not phase.unseen
    user.paint("liver", block((8, 11), (13, 15), (8, 13)), "Remove")
    assert phase.unseen == ["liver"] and phase.seen_counts["liver"] == (3, 6)

    app.answer = False
    user.press("Ctrl+Return")
    assert "stored as unseen" in app.questions[0] and user.strip[0] == "edited"
    app.answer = True
    user.scroll([8])
    user.open()
    assert user.cycle.current.seen_counts["liver"] == (4, 6)


def test_the_montage_shows_every_slice_and_a_click_goes_to_one(user, app):
    montage, phase = user.phases.montage, user.cycle.current
    user.editor.setCurrentSegmentID("liver")
    user.press("Shift+H", "Shift+L")
    user.cycle.sequences.go_to(0)
    user.linger(0.5)
    assert not phase.seen_organs and "Still to see: phase 0." in montage.caption.text
    user.linger(0.5)
    assert phase.seen_organs == ["liver"]

    image = montage.picture.real.pixmap().toImage()
    pixels = np.frombuffer(image.constBits(), np.uint8).reshape(image.height(), image.width(), 4)[..., 2::-1]
    assert (pixels == Organ.LIVER.colour).all(axis=2).any() and not (pixels == Organ.SKIN.colour).all(
        axis=2
    ).any()
    QtGui.QCursor.setPos(montage.picture.mapToGlobal(QtCore.QPoint(9, 9)))
    QtTest.QTest.mouseClick(montage.picture.real, QtCore.Qt.LeftButton, pos=QtCore.QPoint(9, 9))
    # The first tile is the patient's rightmost: the margin of 15 mm reaches two slices beyond the liver.
    assert (
        app.views["Yellow"].GetSliceNode().GetSliceToRAS().GetElement(0, 3)
        == CANONICAL.to_world([15, 0, 0])[0]
    )
    assert not montage.is_open
