"""Undo, carrying, and the Segment Editor's previews."""

import threading

import numpy as np
import slicer

from extension_user import block
from pleura.imaging.organs import Organ
from pleura.studies.states import State
from toy_server import TRUTH

LIVER, SPLEEN = TRUTH.mask(Organ.LIVER), TRUTH.mask(Organ.SPLEEN)
# A voxel holds 0.096 mL, and x counts the sagittal slices.
FRONT, BACK = block((8, 11), (15, 16), (8, 13)), block((12, 14), (5, 6), (8, 13))


def apply(user, name):
    user.editor.setActiveEffectByName(name)
    user.settle()
    effect = user.editor.effectByName(name)
    effect.onPreview()
    effect.onApply()
    user.editor.setActiveEffect(None)
    user.settle()


def test_one_undo_goes_through_strokes_model_actions_and_phases(user, stored):
    def labels():
        return [phase.drawing.voxels.tobytes() for phase in user.cycle.phases], user.strip

    states = [labels()]
    user.paint("liver", FRONT, "Remove")
    states.append(labels())
    user.press("P")
    states.append(labels())
    user.go_to(2)
    user.paint("liver", BACK, "Remove")
    states.append(labels())
    user.editor.setCurrentSegmentID("spleen")
    assert user.click(user.absent_button) == "Marked the spleen absent. Spleen: -5.8 mL on 3 slices."
    states.append(labels())

    user.go_to(4)
    for key, state in zip(["Z", "Ctrl+Z", "U", "Z"], states[-2::-1], strict=True):
        told = user.press(key)
        assert labels() == state
    assert told == "Undid the stroke in phase 0. Liver: +1.4 mL on 3 slices."
    assert user.cycle.current.index == 0 and user.shows(TRUTH)
    for key, state in zip(["Y", "Ctrl+Y", "Ctrl+Shift+Z", "Y"], states[1:], strict=True):
        user.press(key)
        assert labels() == state
    assert user.press("Y") == "There is nothing to redo."
    assert np.array_equal(user.mask("liver"), LIVER & ~FRONT & ~BACK)

    user.press("Z")
    user.see()
    user.press("Ctrl+Return")
    user.press("Z")
    assert user.strip[2] == "edited" and np.array_equal(user.mask("liver"), LIVER & ~FRONT)
    assert np.array_equal(stored("cycle_ph02").label.mask(Organ.LIVER), LIVER & ~FRONT & ~BACK)
    user.paint("liver", FRONT)
    assert user.press("Y") == "There is nothing to redo."


def test_undo_stops_a_propagation_that_is_under_way(user, shared_server, monkeypatch):
    gate = threading.Semaphore(1)
    monkeypatch.setattr(shared_server.model, "hold", gate.acquire)
    user.click(user.corrections.propagate_button, wait=False)
    user.wait_until(lambda: user.strip[1] == "predicted")
    user.app.press("Z")
    gate.release(9)
    assert user.settle().startswith("Undid the propagation in phase 1.")
    assert user.strip == ["predicted", *["empty"] * 4]


def test_a_late_correction_and_a_whole_organ_reach_edited_phases(user, app, stored):
    corner = block((2, 3), (4, 6), (9, 13))
    assert "Press Propagate" in user.press("K")
    user.press("P")
    assert user.press("Shift+K") == "Correct an organ in this phase first."
    user.go_to(1)
    user.paint("liver", BACK, "Remove")
    user.paint("spleen", corner, "Remove")
    user.see()
    user.press("Ctrl+Return")

    user.go_to(0)
    user.paint("left_lung", block((2, 3), (5, 7), (14, 16)), "Remove")
    user.paint("liver", FRONT & block((8, 10), (0, 20), (0, 24)), "Remove")
    user.paint("liver", FRONT, "Remove")
    assert (
        user.press("Shift+K") == "Carried the correction to phases 1, 2, 3, 4. Liver: -5.8 mL on 12 slices."
    )
    assert user.strip == ["edited", "edited", *["predicted"] * 3]
    user.go_to(1)
    assert np.array_equal(user.mask("liver"), LIVER & ~FRONT & ~BACK)
    assert np.array_equal(user.mask("left_lung"), TRUTH.mask(Organ.LEFT_LUNG))
    assert user.cycle.current.unseen == ["liver"]

    assert user.press("J") == "Phase 1: green was added, pink removed. Liver: -1.4 mL on 3 slices."
    shown = user.panel.bench.subject.display.changes
    assert shown.display.GetVisibility() and np.array_equal(user.mask("removed", shown.node), FRONT)
    assert app.views["Yellow"].GetSliceNode().GetSliceToRAS().GetElement(0, 3) / 6 in (8, 9, 10)
    user.press("J")
    assert not shown.display.GetVisibility()

    user.go_to(0)
    assert user.press("K") == "Carried the liver to phase 1. Liver: +0.96 mL on 2 slices."
    user.go_to(1)
    assert np.array_equal(user.mask("liver"), LIVER & ~FRONT) and np.array_equal(
        user.mask("spleen"), SPLEEN & ~corner
    )
    user.see(1, 2)
    user.press("Ctrl+Shift+Return")
    # What the model carried is never taken for a person's own tracing.
    assert [stored(f"cycle_ph0{n}").states[Organ.LIVER] for n in (1, 2)] == [State.ACCEPTED] * 2


def test_fill_between_slices_and_grow_from_seeds_change_the_selected_organ_alone(user):
    user.paint("liver", block((9, 13), (0, 20), (0, 24)), "Remove")
    apply(user, "Fill between slices")
    assert user.shows(TRUTH) and len(user.panel.bench.subject.display.outlined) == 8

    user.cycle.sequences.segmentation.GetSegmentation().AddEmptySegment("around", "around")
    user.paint("liver", block((10, 12), (8, 12), (9, 12)), "Set")
    user.paint("around", ~LIVER)
    user.press("Z")
    assert not user.mask("around").any() and user.mask("liver").sum() == 24
    user.press("Y")
    apply(user, "Grow from seeds")
    assert user.shows(TRUTH)


def test_a_preview_never_reaches_another_phase_or_subject(user):
    user.press("P")
    for name, leave in (
        ("Fill between slices", lambda: user.go_to(1)),
        ("Grow from seeds", lambda: user.open("loose")),
    ):
        user.paint("liver", FRONT, "Remove")
        user.editor.setActiveEffectByName(name)
        user.settle()
        effect = user.editor.effectByName(name)
        effect.onPreview()
        leave()
        effect.onApply()
        user.settle()
        assert user.shows(TRUTH) and effect.segment_ids is None
        assert not slicer.util.getNodes("* preview")
