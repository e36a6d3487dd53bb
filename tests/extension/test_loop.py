"""The annotator's loop, by mouse and keys, against a live server."""

import threading

import numpy as np
import pytest
import slicer

from pleura.imaging.formats import write_phases
from pleura.imaging.label import Label
from pleura.imaging.organs import LUNGS, Organ
from pleura.imaging.volume import Volume
from pleura.studies.states import State
from stock_plugin import Annotator as StockAnnotator
from stock_plugin import volume_of
from toy_body import CANONICAL, SAGITTAL, tilted, toy_image
from toy_server import TRUTH, edited, same

LIVER_ROW = TRUTH.mask(Organ.LIVER) & ~edited().mask(Organ.LIVER)
LIVER_ROWS = TRUTH.mask(Organ.LIVER) & ~edited(rows=3).mask(Organ.LIVER)


def states(label):
    return set(label.states.values())


def test_correct_one_phase_and_get_the_cycle(user, server, stored):
    assert user.strip == ["predicted", *["empty"] * 4] and user.shows(TRUTH)
    user.paint("liver", LIVER_ROW, "Remove")
    added = "Skin: +1892 mL on 56 slices. 6 organs: +444 mL on 44 slices."
    assert user.press("P") == f"Propagated to phases 1, 2, 3, 4. {added}"
    assert user.strip == ["edited", *["predicted"] * 4]
    assert stored("cycle_ph00") is None

    user.press("PgDown")
    assert user.shows(edited())
    user.see(0, 1)
    assert user.press("Ctrl+Shift+Return") == "Submitted phases 0, 1. Accepted phases 2, 3, 4 unseen."
    labels = [stored(f"cycle_ph{index:02}") for index in range(5)]
    assert all(same(label.label, edited()) and label.version.author == "first" for label in labels)
    assert labels[0].states == dict.fromkeys(Organ, State.ACCEPTED) | {Organ.LIVER: State.EDITED}
    assert [states(label) for label in labels[1:]] == [{State.ACCEPTED}, *[{State.UNSEEN}] * 3]
    assert user.strip == ["approved"] * 2 + ["unseen"] * 3
    assert "cycle: 2 of 5 phases done" in user.worklist

    assert "none was changed" in user.press("P")
    user.go_to(3)
    assert "Look at those first" in user.press("Ctrl+Return")
    user.see()
    assert user.press("Ctrl+Return") == "Submitted phase 3."
    assert states(stored("cycle_ph03")) == {State.ACCEPTED}
    user.open()
    assert user.cycle.current.index == 2 and user.shows(edited()) and not user.app.questions

    user.go_to(0)
    user.paint("liver", LIVER_ROWS, "Remove")
    user.see()
    user.press("Ctrl+Return")
    user.press("PgDown")
    assert user.phases.strip.buttons[1].text.startswith("1 ✓ old")
    assert "Phase 0 has changed since the liver came from it." in user.phases.remarks.text
    user.see()
    assert user.press("Ctrl+Return") == "Submitted phase 1." and "changed" not in user.phases.remarks.text


def test_a_subject_is_two_sequences_in_the_sagittal_view(user, app):
    sequences = user.cycle.sequences
    for index in (3, 0, 4):
        user.phases.slider.value = index
        assert np.array_equal(volume_of(sequences.volume).on(SAGITTAL).array, toy_image(index).array)
    counts = [node.GetNumberOfDataNodes() for node in slicer.util.getNodesByClass("vtkMRMLSequenceNode")]
    assert counts == [5, 5]
    assert app.layout == slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpYellowSliceView
    view = app.views["Yellow"]
    assert view.GetSliceCompositeNode().GetBackgroundVolumeID() == sequences.volume.GetID()
    normal, origin = slicer.util.arrayFromVTKMatrix(view.GetSliceNode().GetSliceToRAS())[:3, 2:].T
    assert abs(normal[0]) == pytest.approx(1)
    assert SAGITTAL.to_index(origin)[2] == pytest.approx(round(SAGITTAL.to_index(origin)[2]))
    assert 700 < sequences.volume.GetDisplayNode().GetWindowLevelMax() < 940
    display = sequences.segmentation.GetDisplayNode()
    assert not display.GetSegmentVisibility2DFill("skin") and display.GetSegmentVisibility2DFill("liver")

    user.click(user.panel.worklist.close_button)
    kinds = ("Sequence", "SequenceBrowser", "Volume", "Segmentation", "Markups")
    assert not [node for kind in kinds for node in slicer.util.getNodesByClass(f"vtkMRML{kind}Node")]


@pytest.mark.parametrize("mirrored", [False, True])
def test_oblique_scans_of_either_handedness_come_back_voxel_for_voxel(
    mirrored, studies, server, newcomer, stored
):
    def placed(volume):
        return tilted(Volume(volume.array, volume.affine @ np.diag([1, 1, -1 if mirrored else 1, 1])))

    write_phases([placed(toy_image(seed)) for seed in (7, 8)], studies / "oblique.nrrd")
    newcomer.grid = grid = placed(toy_image()).grid
    newcomer.connect(server.address)
    newcomer.open("oblique")
    newcomer.paint("liver", LIVER_ROW, "Remove")
    newcomer.press("P")
    newcomer.press("Ctrl+Shift+Return")
    assert same(stored("oblique_ph00").label, edited()) and same(stored("oblique_ph01").label, edited())

    newcomer.press("O")
    corners = grid.to_index(newcomer.panel.bench.subject.pointing.boxes.corners("liver"))
    liver = np.argwhere(TRUTH.mask(Organ.LIVER))
    assert np.allclose([corners.min(0), corners.max(0)], [liver.min(0) - 0.5, liver.max(0) + 0.5], atol=0.01)


def test_a_stroke_spares_the_skin_and_takes_voxels_from_a_neighbour(user):
    for painted, other in ((Organ.LEFT_LUNG, Organ.LIVER), (Organ.LIVER, Organ.LEFT_LUNG)):
        stroke = TRUTH.mask(other) & (np.indices(SAGITTAL.shape)[0] < 9)
        user.paint(painted.key, stroke)
        assert np.array_equal(user.mask("skin"), TRUTH.mask(Organ.SKIN))
        assert np.array_equal(user.mask(painted.key), TRUTH.mask(painted) | stroke)
        assert np.array_equal(user.mask(other.key), TRUTH.mask(other) & ~stroke)
        assert user.strip[0] == "edited"
        user.press("Z")
        assert user.shows(TRUTH) and user.strip[0] == "predicted"


def test_propagation_spares_edited_and_approved_phases_and_can_be_undone(user, server):
    user.press("P")
    user.go_to(1)
    user.see()
    user.press("Ctrl+Return")
    user.go_to(2)
    user.paint("liver", LIVER_ROW, "Remove")
    user.go_to(3)
    user.paint("liver", LIVER_ROWS, "Remove")
    assert user.press("P") == "Propagated to phases 0, 4. Liver: -8.6 mL on 6 slices."
    for phase, label in ((1, TRUTH), (2, edited()), (3, edited(rows=3)), (4, edited(rows=3))):
        user.go_to(phase)
        assert user.shows(label)
    assert "stays" in (user.go_to(2), user.press("M"))[1]

    assert user.press("U") == "Undid the propagation in phase 4. Liver: +8.6 mL on 6 slices."
    assert user.cycle.current.index == 4 and user.shows(TRUTH)
    user.press("Y")
    user.see()
    user.press("Ctrl+Return")
    assert user.press("U").endswith("Kept phase 4, approved since.")
    user.go_to(4)
    assert user.shows(edited(rows=3)) and user.strip[4] == "approved"


def test_the_window_lives_during_propagation_and_a_stroke_made_meanwhile_stays(user, server):
    gate = threading.Semaphore(1)
    server.model.hold = gate.acquire
    user.click(user.corrections.propagate_button, wait=False)
    user.wait_until(lambda: user.strip[1] == "predicted" and user.panel.progress.value == 25)
    user.cycle.sequences.go_to(2)
    user.paint("liver", LIVER_ROW, wait=False)
    gate.release(2)
    user.wait_until(lambda: user.strip[3] == "predicted")
    assert user.click(user.panel.cancel_button) == "Cancelled."
    assert all(job.cancelled.is_set() for job in server.service.annotation.jobs._jobs.values())
    gate.release(9)
    assert user.strip == ["predicted", "predicted", "edited", "predicted", "empty"]
    assert np.array_equal(user.label().flat.array > 0, LIVER_ROW)


def test_stored_tracings_are_completed_not_replaced(server, newcomer, stored):
    flat = TRUTH.only(frozenset(LUNGS)).flat.array.copy()
    flat[:8] = 0
    lungs = Label(TRUTH.flat.with_array(flat))
    server.client.submit("cycle_ph00", lungs, person="second")
    newcomer.connect(server.address)
    newcomer.open()
    assert newcomer.strip[0] == "partial" and "Untraced: skin, left kidney" in newcomer.phases.remarks.text
    newcomer.press("M")
    newcomer.see()
    newcomer.press("Ctrl+Return")
    label = stored("cycle_ph00")
    assert same(label.label.only(frozenset(LUNGS)), lungs) and not label.label.untraced
    assert (label.states[Organ.LEFT_LUNG], label.states[Organ.LIVER]) == (State.EDITED, State.ACCEPTED)


def test_clicks_and_a_dragged_box(user):
    pointing, voxel = user.panel.bench.subject.pointing, np.argwhere(LIVER_ROW)[3]
    user.editor.setCurrentSegmentID("liver")
    for key, side, is_liver in (
        ("Shift+C", "outside", False),
        ("C", "inside", True),
        ("Shift+C", "outside", False),
    ):
        user.press(key)
        assert user.slices.click_buttons[side].checked
        pointing.clicks.lists[side].AddControlPointWorld(SAGITTAL.to_world(voxel))
        assert user.settle() == f"Liver: {'+' if is_liver else '-'}0.096 mL on 1 slice."
        assert user.mask("liver")[tuple(voxel)] == is_liver
        assert user.mask("liver").sum() == TRUTH.mask(Organ.LIVER).sum() - (not is_liver)
    pointing.clicks.lists["outside"].AddControlPointWorld(999, 0, 0)
    assert user.settle() == "A click lies outside the image."

    user.press("O")
    roi = pointing.boxes.rois["liver"]
    assert pointing.clicks.side is None and len(pointing.boxes.rois) == 7 and not roi.GetLocked()
    assert not user.shows(TRUTH)
    roi.SetSize(*np.multiply(roi.GetSize(), 1.2))
    user.wait_until(lambda: user.corrections.undo_button.toolTip == "Undo the box around the liver (Z)")
    assert user.shows(TRUTH)
    user.press("U")
    assert not user.mask("liver")[tuple(voxel)]
    user.press("O")
    assert not roi.GetDisplayNode().GetVisibility()


def test_an_absent_organ_and_an_unreadable_region_reach_the_server(user, stored):
    user.editor.setCurrentSegmentID("spleen")
    user.click(user.absent_button)
    assert user.absent_button.checked and not user.mask("spleen_absent").any()
    user.click(user.corrections.unreadable_button)
    assert user.panel.subject.editor.organ == "unreadable" and user.editor.activeEffect()
    user.paint("unreadable", LIVER_ROWS)
    user.press("P")
    user.go_to(1)
    assert "Absent: spleen" in user.phases.remarks.text
    user.press("Ctrl+Shift+Return")
    for label in (stored("cycle_ph00").label, stored("cycle_ph01").label):
        assert label.absent == {Organ.SPLEEN} and np.array_equal(label.unreadable, LIVER_ROWS)
        assert np.array_equal(label.mask(Organ.LIVER), TRUTH.mask(Organ.LIVER))

    user.paint("spleen", TRUTH.mask(Organ.SPLEEN))
    assert user.shows(TRUTH) and not user.absent_button.checked


def test_one_key_goes_to_the_outlier_and_then_to_the_least_confident(studies, server, newcomer, monkeypatch):
    images = [toy_image(seed) for seed in range(6)]
    images[4].array[0, 0, 0] = 400
    write_phases(images, studies / "doubtful.nii.gz")
    point = CANONICAL.to_world([3, 9, 9])
    monkeypatch.setattr(server.service.annotation, "doubtful_point", lambda phase, label, organ: point)
    user = newcomer
    user.connect(server.address)
    user.open("doubtful")
    user.press("P")
    assert user.strip == [*["predicted"] * 4, "equivocal", "predicted"]
    user.go_to(2)
    user.paint("right_lung", TRUTH.mask(Organ.LIVER))
    user.go_to(0)

    assert user.press("D") == "Check the right lung."
    assert user.cycle.current.index == 2 and "outlier" in user.phases.remarks.text
    assert user.press("D") == "Check the left kidney (confidence 0.60)."
    assert (user.cycle.current.index, user.editor.currentSegmentID()) == (4, "left_kidney")
    assert user.app.views["Yellow"].GetSliceNode().GetSliceToRAS().GetElement(0, 3) == pytest.approx(point[0])


def test_eight_phases_take_under_a_quarter_of_the_stock_plugins_actions(
    studies, server, newcomer, stored, tmp_path
):
    for name, first_seed in (("a_stock", 10), ("ours", 20)):
        write_phases([toy_image(first_seed + phase) for phase in range(8)], studies / f"{name}.nii.gz")
    stock = StockAnnotator(server.address, tmp_path, autoRunSegmentationOnNextSample=True)
    dialogs, presses = stock.widget.onSaveLabel.__globals__["slicer"].util, 0
    for _ in range(8):
        assert stock.next_sample().startswith("a_stock")
        stock.submit()
        presses += 2
    assert presses + dialogs.confirmOkCancelDisplay.call_count + dialogs.infoDisplay.call_count == 31

    user = newcomer
    user.connect(server.address)
    user.actions = 0
    user.open("ours")
    user.press("P")
    user.press("Shift+L")
    assert user.cycle.sequences.is_playing
    for _ in range(8):
        user.cycle.sequences.browser.SelectNextItem()
        user.linger(1)
    user.press("Ctrl+Shift+Return")
    assert user.actions + len(user.app.questions) == 4
    for name in ("a_stock", "ours"):
        assert all(states(stored(f"{name}_ph{phase:02}")) == {State.ACCEPTED} for phase in range(8))
