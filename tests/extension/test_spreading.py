"""Spread, the lasso and this-slice-only, and the slices that count as right."""

import numpy as np
import pytest

from extension_user import block
from pleura.imaging.organs import Organ
from toy_body import CANONICAL
from toy_server import TRUTH

LIVER = TRUTH.mask(Organ.LIVER)


def at(x, y, z):
    return CANONICAL.to_world([x, y, z]).tolist()


def front(first, last):
    """The liver's foremost row on these sagittal slices."""
    return block((first, last + 1), (15, 16), (8, 13))


def right_slices(user, name="liver"):
    """As the canonical grid's axis, and the indices along it."""
    phase = user.cycle.current
    planes = phase.right.planes(name)
    if not planes:
        return None
    axis = int(np.abs(phase.grid.normal(planes[0].axis)).argmax())
    return "xyz"[axis], sorted(round(CANONICAL.to_index(phase.grid.point_on(p))[axis]) for p in planes)


@pytest.fixture
def rough_model(user, monkeypatch):
    """Whatever it is asked, it takes the foremost row from every slice of the liver. Lists the requests."""
    from PleuraLib.files import drawing_file
    from PleuraLib.server import Reply

    requests = []

    async def upload(method, path, labels, **params):
        requests.append((path.rpartition("/")[2], params))
        phase = user.cycle.current
        rows = np.indices(phase.grid.shape).transpose(1, 2, 3, 0)
        is_front = CANONICAL.to_index(phase.grid.to_ras(rows).reshape(-1, 3))[:, 1] > 14.5
        liver = phase.drawing.mask("liver") & ~is_front.reshape(phase.grid.shape)
        label = drawing_file(phase.drawing.with_masks({"liver": liver}), phase.grid)
        return Reply({"next_slice": at(12, 9, 9)}, label)

    monkeypatch.setattr(user.cycle.server, "upload", upload)
    return requests


def test_strokes_tell_which_slices_are_right_in_any_view_and_across_undo_and_drafts(user):
    user.paint("liver", front(9, 9), "Remove")
    # One voxel lies on a slice of each direction, and belongs to the scan's own.
    user.paint("liver", block((12, 13), (15, 16), (8, 9)), "Remove")
    assert right_slices(user) == ("x", [9, 12]) and user.slices.spread_button.text == "Spread (2)"
    # A filter applied from the panel corrects no slice, but a round brush corrects the one under the mouse.
    user.paint("liver", block((8, 11), (5, 7), (8, 10)), "Remove")
    assert right_slices(user) == ("x", [9, 12])
    user.hover(at(10, 9, 13))
    user.paint("liver", block((9, 12), (8, 11), (12, 15)))
    assert right_slices(user) == ("x", [9, 10, 12]) and right_slices(user, "right_lung") is None
    user.hover(at(10, 14, 9), "Green")
    user.paint("liver", block((8, 9), (14, 15), (8, 9)), "Remove")
    assert right_slices(user) == ("y", [14])

    user.press("Z", "Z")
    assert right_slices(user) == ("x", [9, 12])
    user.press("Y")
    user.open()
    assert right_slices(user) == ("x", [9, 10, 12])
    user.editor.setCurrentSegmentID("liver")
    user.click(user.absent_button)
    assert right_slices(user) is None


def test_a_slice_that_a_filter_changed_is_neither_right_nor_seen(user):
    two_slices = block((8, 11), (0, 20), (0, 24)) & ~block((9, 10), (0, 20), (0, 24))
    user.paint("liver", LIVER & two_slices, "Set")
    user.see()
    user.editor.setActiveEffectByName("Fill between slices")
    user.settle()
    effect = user.editor.effectByName("Fill between slices")
    effect.onPreview()
    effect.onApply()
    user.settle()
    assert np.array_equal(user.mask("liver"), LIVER & block((8, 11), (0, 20), (0, 24)))
    assert right_slices(user) is None and user.cycle.current.seen_counts["liver"] == (2, 3)


def test_spread_keeps_every_right_slice_goes_to_the_next_and_can_be_undone(user, rough_model, app):
    user.editor.setCurrentSegmentID("liver")
    assert user.press("S") == "Correct the liver on a slice first, or mark one as right."
    user.click(user.phases.four_button)
    user.hover(at(10, 9, 8), "Red")
    user.press("Shift+S")
    user.hover(at(8, 9, 9))
    user.hover(None)
    assert (
        "is right on this slice" in user.click(user.slices.right_button) and user.slices.right_button.checked
    )
    assert user.strip[0] == "predicted" and user.cycle.unsaved
    user.paint("liver", front(10, 10), "Remove")

    told = "Spread from 2 slices. Liver: -1.5 mL on 4 slices. This slice is most worth doing next."
    assert user.press("S") == told
    [(action, params)] = rough_model
    assert (action, params["organ"], np.abs(params["normal"]).tolist()) == ("spread", "liver", [1, 0, 0])
    assert [point[0] for point in params["slices"]] == [48, 60]
    kept = front(8, 8) | block((0, 16), (0, 20), (8, 9)) & ~front(10, 10)
    assert np.array_equal(user.mask("liver"), LIVER & (~front(8, 13) | kept))
    assert app.views["Yellow"].GetSliceNode().GetSliceToRAS().GetElement(0, 3) == 72
    assert right_slices(user) == ("x", [8, 10]) and not user.slices.right_button.checked

    assert user.press("Z") == "Undid spreading the liver in phase 0. Liver: +1.5 mL on 4 slices."
    assert np.array_equal(user.mask("liver"), LIVER & ~front(10, 10))
    user.hover(at(8, 9, 9))
    assert "may change" in user.press("Shift+S") and right_slices(user) == ("x", [10])


def test_a_click_changes_no_right_slice_but_its_own(user, rough_model):
    user.editor.setCurrentSegmentID("liver")
    for index in (8, 9):
        user.hover(at(index, 9, 9))
        user.press("Shift+S")
    user.press("Shift+C")
    user.place(at(9, 15, 10))
    assert np.array_equal(user.mask("liver"), LIVER & ~front(9, 13))
    assert right_slices(user) == ("x", [8, 9]) and not rough_model[0][1]["this_slice_only"]


def test_a_lasso_is_dragged_or_clicked_and_can_keep_to_its_slice(user, shared_server, monkeypatch):
    def loop(x):
        return [at(x, 12.5, 7.5), at(x, 16.5, 7.5), at(x, 16.5, 10.5), at(x, 12.5, 10.5)]

    # On one slice the server's lasso needs no network, only the image's canonical grid.
    monkeypatch.setattr(shared_server.model, "prepare", lambda image: image.canonical(), raising=False)
    user.editor.setCurrentSegmentID("liver")
    user.press("Shift+O", "Shift+E")
    assert user.slices.only_button.checked and user.slices.lasso_buttons["outside"].checked
    assert user.drag(loop(10)) == "Liver: -0.86 mL on 1 slice."
    assert np.array_equal(user.mask("liver"), LIVER & ~block((10, 11), (13, 16), (8, 11)))
    assert right_slices(user) == ("x", [10])

    user.press("E")
    # A loop that was begun on another slice is dropped.
    user.place(at(9, 2, 2))
    for corner in loop(10):
        user.place(corner)
    assert not user.mask("liver")[block((10, 11), (13, 16), (8, 11))].any()
    assert user.place(loop(10)[0]).startswith("Liver: +1.2 mL on 1 slice.")
    assert np.array_equal(user.mask("liver"), LIVER | block((10, 11), (16, 17), (8, 11)))
    assert not user.panel.bench.subject.pointing.lasso.curve.GetNumberOfControlPoints()
    user.press("Z", "Z")
    assert user.shows(TRUTH) and right_slices(user) is None
