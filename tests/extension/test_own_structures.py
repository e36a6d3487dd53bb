"""A lab's own structures, and the state out of view."""

from dataclasses import replace

import numpy as np
import pytest
import slicer

from extension_user import block
from pleura.annotation import predictions
from pleura.imaging.organs import Organ
from pleura.imaging.structures import OwnStructure
from pleura.studies.states import State
from toy_server import TRUTH, same

# The heart reaches into both lungs, and the sheet lies in the liver's top row and in the heart's lowest.
HEART, SHEET = block((5, 11), (9, 14), (12, 18)), block((7, 14), (5, 15), (12, 13))


@pytest.fixture
def server(server):
    """Its stand-in model also carries own structures and the mark out of view, as the real one does."""

    def propagate(segmenter, cycle, seeds, **options):
        for index, found in server.model.propagate(segmenter, cycle, seeds, **options):
            label = replace(
                found.label, out_of_view=frozenset().union(*(s.out_of_view for s in seeds.values()))
            )
            confidence = dict.fromkeys(label.traced_own, 0.5) | dict(found.confidence)
            yield index, replace(found, label=label, confidence=confidence)

    server.patch.setattr(predictions, "propagate", propagate)
    return server


def add(user, name, *, sheet=False):
    controls = user.panel.structures
    controls.name.text, controls.sheet.checked = name, sheet
    return user.click(controls.add_button)


def test_own_structures_overlap_and_are_carried_seen_undone_drafted_and_approved(user, server, stored):
    user.cycle.sequences.segmentation.GetSegmentation().AddEmptySegment("Segment_1", "Heart")
    user.paint("Segment_1", HEART)
    assert add(user, "Heart").startswith("Added the heart.") and not user.cycle.current.scratch
    add(user, "dome", sheet=True)
    assert user.panel.structures.listed.text == "heart, dome" and "Untraced: dome" in user.phases.remarks.text
    assert [structure.is_sheet for structure in server.service.annotation.studies.structures.own] == [
        False,
        True,
    ]
    assert "liver" in add(user, "Liver") and user.panel.tasks.is_problem

    # The annotator's own choice of "Overwrite all" does not last.
    user.editor.real.node.SetOverwriteMode(slicer.vtkMRMLSegmentEditorNode.OverwriteAllSegments)
    user.settle()
    user.paint("dome", SHEET)
    user.paint("liver", HEART & SHEET)
    user.press("Z")
    assert user.shows(TRUTH) and np.array_equal(user.mask("heart"), HEART)
    assert user.press("Z") == "Undid the stroke in phase 0. Dome: -6.7 mL on 7 slices."
    user.press("Y")
    assert user.press("P").endswith("8 structures: +551 mL on 48 slices.")
    assert user.press("D") == "Check the dome (confidence 0.50)."

    user.open()
    user.go_to(3)
    assert user.shows(TRUTH) and {"heart", "dome"} <= set(user.cycle.current.unseen)
    assert np.array_equal(user.mask("heart"), HEART) and np.array_equal(user.mask("dome"), SHEET)
    user.see(0, 3)
    assert user.press("Ctrl+Shift+Return") == "Submitted phases 0, 3. Accepted phases 1, 2, 4 unseen."
    for index, state in ((0, State.EDITED), (3, State.ACCEPTED), (4, State.UNSEEN)):
        label = stored(f"cycle_ph0{index}")
        assert same(label.label, TRUTH) and label.states[OwnStructure("dome")] is state
        assert np.array_equal(label.label.mask(OwnStructure("heart")), HEART)
        assert np.array_equal(label.label.mask(OwnStructure("dome")), SHEET)

    user.go_to(0)
    user.paint("heart", block((5, 6), (0, 20), (0, 24)), "Remove")
    assert user.press("K") == "Carried the heart to phases 1, 2, 3, 4. Heart: -12 mL on 4 slices."


def test_a_new_structure_reaches_approved_phases_and_out_of_view_counts_as_done(server, newcomer, stored):
    user = newcomer
    for phase in ("folder_ph1", "folder_ph2"):
        server.client.submit(phase)
    user.connect(server.address)
    user.open("folder")
    server.client.post("/pleura/structures", json={"name": "heart"}).raise_for_status()
    user.click(user.panel.worklist.refresh_button)
    assert user.strip == ["partial"] * 2 and "folder: 0 of 2 phases done" in user.worklist

    user.editor.setCurrentSegmentID("heart")
    assert user.click(user.out_of_view_button) == "Marked the heart out of view."
    user.press("P")
    user.editor.setCurrentSegmentID("spleen")
    user.click(user.absent_button)
    user.click(user.out_of_view_button)
    assert user.out_of_view_button.checked and not user.absent_button.checked
    user.open("folder")
    assert "Out of view: spleen, heart." in user.phases.remarks.text
    user.press("Ctrl+Shift+Return")
    assert stored("folder_ph1").label.out_of_view == {Organ.SPLEEN, OwnStructure("heart")}
    assert stored("folder_ph2").states[OwnStructure("heart")] is State.OUT_OF_VIEW
    assert "folder: 2 of 2 phases done" in user.worklist

    user.go_to(0)
    user.editor.setCurrentSegmentID("heart")
    user.click(user.out_of_view_button)
    user.press("Ctrl+Return")
    assert stored("folder_ph1").label.out_of_view == {Organ.SPLEEN}


def test_slicers_own_editor_overwrites_nothing_of_ours_and_gets_its_setting_back(user, app):
    theirs = app.scene.AddNewNodeByClass("vtkMRMLSegmentEditorNode")
    theirs.SetAndObserveSegmentationNode(user.cycle.sequences.segmentation)
    user.settle()
    assert theirs.GetOverwriteMode() == theirs.OverwriteNone
    user.click(user.panel.worklist.close_button)
    assert theirs.GetOverwriteMode() == theirs.OverwriteAllSegments


def test_a_sheet_stays_unbroken_in_a_small_montage():
    from PleuraLib.drawing import Drawing
    from PleuraLib.grid import Grid
    from PleuraLib.montage import lay_out
    from PleuraLib.structures import Structures

    grid, structures = Grid((3, 200, 200), np.diag([1.0, 1, 6, 1])), Structures({"dome": (1, 2, 3)})
    for row in range(100, 105):
        masks = {"skin": np.ones(grid.shape, bool), "dome": np.zeros(grid.shape, bool)}
        masks["dome"][1, row] = True
        drawing = Drawing.blank(grid.shape).with_masks(masks)
        montage = lay_out(grid, [drawing], structures.segments, (150, 50), 0)
        picture = montage.picture(np.zeros(grid.shape), (0, 1), drawing, structures.segments, structures)
        ys, xs = np.nonzero((picture == (1, 2, 3)).all(axis=2))
        assert len(set(xs)) == len(montage.columns) < 50
        voxels = np.array([montage.voxel_at(x, y) for x, y in zip(xs, ys, strict=True)])
        assert (voxels[:, 0] == 1).all() and np.abs(voxels[:, 1] - row).max() <= 2
