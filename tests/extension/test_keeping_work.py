"""Nothing that an annotator has done is lost, and nothing of anyone else's."""

import base64
import hashlib
import json
import socket
import zlib

import numpy as np
import pytest
import slicer

from desktop_slicer import desktop_slicer
from extension_user import Annotator
from pleura.imaging.formats import write_phases
from pleura.imaging.organs import Organ
from toy_body import toy_image
from toy_server import TRUTH, edited, same

LIVER_ROW = TRUTH.mask(Organ.LIVER) & ~edited().mask(Organ.LIVER)


@pytest.fixture
def editor(user):
    """Has corrected the first phase, and seen it."""
    user.paint("liver", LIVER_ROW, "Remove")
    user.see()
    return user


def test_drafts_survive_a_crash_and_are_no_labels(editor, server, stored, tmp_path):
    editor.press("P")
    # A second Slicer starts while the first has had no chance to save or close anything.
    with desktop_slicer(tmp_path) as app:
        again = Annotator(app)
        assert (again.panel.address.text, again.panel.user.text) == (server.address, "first")
        again.connect(server.address, "second")
        assert "cycle: 0 of 5 phases done, with first" in again.worklist
        assert again.open().startswith("first is working on cycle.") and again.shows(TRUTH)
        again.click(again.panel.worklist.close_button)

        again.connect(server.address)
        assert "cycle: 0 of 5 phases done, unsent work" in again.worklist and stored("cycle_ph00") is None
        assert again.open() == "Restored your unsent work on phases 0, 1, 2, 3, 4."
        assert again.shows(edited()) and again.strip == ["edited", *["predicted"] * 4]
        assert again.press("Ctrl+Shift+Return") == "Submitted phase 0. Accepted phases 1, 2, 3, 4 unseen."
        again.module.cleanup()
    assert same(stored("cycle_ph00").label, edited()) and not list(tmp_path.glob("Pleura/**/*.json"))


def test_with_the_server_away_the_work_is_kept(editor, server, stored):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        editor.cycle.server.address = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert "No server answers" in editor.press("P")
        assert "Your work is kept" in editor.press("Ctrl+Return")
    assert editor.strip[0] == "unsent" and editor.shows(edited())
    editor.cycle.server.address = server.address
    editor.press("Ctrl+Return")
    assert same(stored("cycle_ph00").label, edited()) and editor.strip[0] == "approved"


@pytest.mark.parametrize("reopened", [False, True])
def test_someone_elses_change_is_reported_and_either_label_can_be_had(reopened, editor, server, stored):
    editor.press("P")
    server.client.submit("cycle_ph00", edited(rows=3), person="<b>second</b>")
    told = editor.open() + editor.phases.remarks.text if reopened else editor.press("Ctrl+Shift+Return")
    assert "<b>second</b> changed the label" in told
    assert editor.strip[:2] == ["conflict", "predicted" if reopened else "unseen"] and editor.shows(edited())
    assert same(stored("cycle_ph00").label, edited(rows=3))

    if reopened:
        editor.click(editor.approval.revert_button)
        assert editor.shows(edited(rows=3)) and editor.strip[0] == "approved"
        editor.press("U")
        assert editor.shows(edited()) and editor.strip[0] == "edited"
    else:
        assert editor.click(editor.approval.keep_button) == "Submitted phase 0."
        assert same(stored("cycle_ph00").label, edited()) and editor.strip[0] == "approved"


def test_leaving_asks_first(editor, app):
    app.answer = False
    editor.open("loose")
    editor.click(editor.panel.worklist.close_button)
    assert not app.window.close()
    assert len(app.questions) == 3 and "phase 0 is not submitted. A draft is kept." in app.questions[0]
    assert editor.cycle.subject == "cycle"
    app.answer = True
    editor.open("loose")
    assert editor.strip == ["predicted"]
    assert app.window.close() and len(app.questions) == 4


@pytest.mark.parametrize("loss", ["scene", "node"])
def test_closing_the_scene_or_deleting_a_node_leaves_the_draft(loss, user, app):
    user.paint("liver", LIVER_ROW, "Remove", wait=loss == "node")
    app.scene.Clear(0) if loss == "scene" else app.scene.RemoveNode(user.cycle.sequences.segmentation)
    assert "was closed" in user.settle() and not user.panel.subject.widget.visible
    user.open()
    assert user.shows(edited())
    user.paint("left_lung", LIVER_ROW)
    assert (user.mask("skin") == TRUTH.mask(Organ.SKIN)).all()


def test_a_draft_waits_while_its_image_is_another(editor, studies):
    write_phases([toy_image(seed) for seed in range(30, 35)], studies / "cycle.nii.gz")
    assert "the image has changed" in editor.open() and editor.shows(TRUTH)
    write_phases([toy_image(seed) for seed in range(5)], studies / "cycle.nii.gz")
    assert "Restored" in editor.open() and editor.shows(edited())


@pytest.mark.parametrize(
    ("origin", "status", "unseen"), [("approved", "unsent", 0), ("propagated", "equivocal", 6)]
)
def test_a_draft_of_version_0_1_opens_whole(origin, status, unseen, shared_server, newcomer, tmp_path):
    def digest(content):
        return hashlib.sha256(content).hexdigest()[:16]

    # In Slicer's order of axes, which turns this image's slices round. Bit 8 is the skin, and 16 unreadable.
    image, flat, unreadable = (a.T[::-1] for a in (toy_image(7).array, edited().flat.array, LIVER_ROW))
    voxels = (np.isin(flat, range(2, 7)) * flat + 8 * (flat > 0) + 16 * unreadable).astype(np.uint8)
    record = {
        "origin": origin,
        "version": 0,
        "seen": True,
        "absent": ["spleen"],
        "confidence": {"liver": 0.5},
        "equivocal": ["liver"],
        "voxels": base64.b64encode(zlib.compress(voxels.tobytes(), 1)).decode(),
    }
    folder = tmp_path / "Pleura" / "drafts" / digest(b"first") / digest(b"loose")
    folder.mkdir(parents=True)
    (folder / f"{digest(b'loose')}-{digest(image.tobytes())}.json").write_text(json.dumps(record))

    user = newcomer
    user.connect(shared_server.address)
    assert user.open("loose") == "Restored your unsent work on phase 0." and user.strip == [status]
    assert user.shows(edited().only(frozenset(Organ) - {Organ.SPLEEN}))
    assert np.array_equal(user.mask("unreadable"), LIVER_ROW) and len(user.cycle.current.unseen) == unseen
    assert "Equivocal: liver. Absent: spleen." in user.phases.remarks.text


def test_a_damaged_draft_is_set_aside(editor, tmp_path):
    [draft] = tmp_path.glob("Pleura/**/*.json")
    draft.write_text(draft.read_text()[:50])
    assert "your draft is damaged" in editor.open()
    assert editor.shows(TRUTH) and draft.with_suffix(".damaged").exists()


def test_a_disk_that_takes_no_drafts_is_reported(user, server, app, tmp_path):
    (tmp_path / "Pleura").write_text("in the way")
    user.paint("liver", LIVER_ROW, "Remove")
    assert "Drafts cannot be saved" in user.phases.remarks.text
    app.answer = False
    user.click(user.panel.worklist.close_button)
    assert "will be lost" in app.questions[0]
    user.see()
    user.press("Ctrl+Return")
    assert user.strip[0] == "approved"


def test_segments_that_are_removed_renamed_or_added(editor, stored):
    def segmentation():
        return editor.cycle.sequences.segmentation.GetSegmentation()

    segmentation().GetSegment("left_lung").SetName("right_lung")
    editor.settle()
    segmentation().AddEmptySegment("extra", "tumour")
    editor.paint("extra", LIVER_ROW)
    segmentation().RemoveSegment("spleen")
    editor.settle()
    assert editor.shows(edited()) and (editor.mask("tumour") == LIVER_ROW).all()
    assert "“tumour” is none of Pleura's" in editor.press("Ctrl+Return") and stored("cycle_ph00") is None
    segmentation().RemoveSegment("extra")
    editor.press("Ctrl+Return")
    assert same(stored("cycle_ph00").label, edited())


def test_keys_rest_while_another_module_is_shown(user):
    user.module.exit()
    user.press("P")
    assert user.strip[1] == "empty"
    user.module.enter()
    user.press("P")
    assert user.strip[1] == "predicted"


def test_picking_a_tool_stops_the_playback(user):
    user.press("L")
    assert user.cycle.sequences.is_playing
    user.editor.setActiveEffectByName("Paint")
    user.settle()
    assert not user.phases.play_button.checked
    assert not slicer.util.getNodesByClass("vtkMRMLSequenceBrowserNode")[0].GetPlaybackActive()
