"""What the unmodified plugin does to labels, with a model whose answers are known."""

import numpy as np
import pytest

from pleura.imaging.formats import read_volume, write_volume
from pleura.imaging.organs import Organ
from pleura.studies.states import State
from pleura.studies.store import Studies
from pleura.studies.users import Role
from stock_plugin import Annotator, ErrorDialog
from toy_body import SAGITTAL, toy_image
from toy_server import TRUTH, edited, same

NOTHING = np.zeros(SAGITTAL.shape, bool)
LAYERED = {"allowOverlappingSegments": True, "fileExtension": ".seg.nrrd"}


def stored(server, phase_id="cycle_ph00"):
    studies = Studies(server.folder)
    return studies.read_label(studies.phase(phase_id))


def at_first_phase(server, folder, **settings):
    annotator = Annotator(server.address, folder, **settings)
    assert annotator.next_sample() == "cycle_ph00"
    annotator.run()
    return annotator


@pytest.mark.parametrize("settings", [{}, LAYERED], ids=["flat", "layered"])
def test_deleted_renamed_and_reordered_segments(server, tmp_path, settings):
    annotator = at_first_phase(server, tmp_path, **settings)
    annotator.segmentation.RemoveSegment("left_lung")
    annotator.segmentation.GetSegment("right_kidney").SetName("Kidney Right")
    annotator.segmentation.SetSegmentIndex("spleen", 0)
    annotator.segmentation.AddEmptySegment("background", "background", None)
    annotator.segmentation.SetSegmentIndex("background", 0)
    annotator.submit()
    assert same(stored(server).label, TRUTH.only(frozenset(Organ) - {Organ.LEFT_LUNG}))


def test_mistakes_reach_the_dialog_and_the_label_stays(server, tmp_path):
    annotator = at_first_phase(server, tmp_path)
    annotator.submit()
    annotator.paint("Segment_8", TRUTH.mask(Organ.SPLEEN))
    with pytest.raises(ErrorDialog, match="'Segment_8' is unknown"):
        annotator.submit()
    annotator.segmentation.RemoveSegment(annotator.segmentation.GetSegmentIdBySegmentName("Segment_8"))
    annotator.paint("skin", TRUTH.mask(Organ.SKIN))
    annotator.segmentation.SetSegmentIndex("skin", 6)
    with pytest.raises(ErrorDialog, match="skin has swallowed"):
        annotator.submit()
    assert stored(server).version.number == 1


@pytest.mark.parametrize("settings", [{}, LAYERED], ids=["flat", "layered"])
def test_absent_and_unreadable_survive_reopening(server, tmp_path, settings):
    annotator = at_first_phase(server, tmp_path, **settings)
    void = NOTHING.copy()
    void[6:9, 11:14, 3:6] = True
    annotator.paint("spleen", NOTHING)
    annotator.paint("spleen_absent", NOTHING)
    annotator.paint("unreadable", void)
    annotator.submit()

    annotator.next_sample(image="cycle_ph00")
    annotator.run()
    np.testing.assert_array_equal(annotator.mask("unreadable"), void)
    annotator.submit()
    found = stored(server)
    assert (found.version.number, found.label.absent) == (2, {Organ.SPLEEN})
    assert found.states[Organ.LIVER] is State.ACCEPTED
    assert same(found.label, TRUTH.only(frozenset(Organ) - {Organ.SPLEEN}))
    np.testing.assert_array_equal(found.label.unreadable, void)


def test_paint_refine_submit(server, tmp_path):
    annotator = at_first_phase(server, tmp_path)
    painted = edited()
    annotator.paint("liver", painted.mask(Organ.LIVER))
    inside, outside = NOTHING.copy(), NOTHING.copy()
    inside[8:10, 10:13, 3:5] = outside[5:7, 3:5, 3:5] = True
    assert (inside & painted.mask(Organ.LIVER)).any() and (outside <= TRUTH.mask(Organ.RIGHT_LUNG)).all()
    annotator.refine("right_lung", inside=inside, outside=outside)
    # The liver is listed later, so it wins where the two overlap until it is trimmed.
    annotator.paint("liver", painted.mask(Organ.LIVER) & ~inside)
    annotator.submit()

    expected = painted.flat.array.copy()
    expected[inside], expected[outside] = Organ.RIGHT_LUNG, Organ.SKIN
    np.testing.assert_array_equal(stored(server).label.flat.array, expected)
    changed = {organ for organ, state in stored(server).states.items() if state is State.EDITED}
    assert changed == {Organ.RIGHT_LUNG, Organ.LIVER}


def test_submitting_without_run_keeps_the_organs_never_shown(server, tmp_path):
    server.client.submit("loose", TRUTH.only(frozenset({Organ.LEFT_LUNG})))
    annotator = Annotator(server.address, tmp_path)
    annotator.next_sample(image="loose")
    annotator.paint("liver", TRUTH.mask(Organ.LIVER))
    annotator.submit()
    assert stored(server, "loose").label.traced == (Organ.LEFT_LUNG, Organ.LIVER)


@pytest.mark.parametrize("settings", [{}, LAYERED], ids=["flat", "layered"])
def test_an_undone_refinement_is_not_stored(server, tmp_path, settings):
    annotator = at_first_phase(server, tmp_path, **settings)
    inside = NOTHING.copy()
    inside[8:10, 10:13, 3:5] = True
    annotator.refine("right_lung", inside=inside)
    assert (annotator.mask("right_lung") & TRUTH.mask(Organ.LIVER)).any()
    annotator.paint("right_lung", TRUTH.mask(Organ.RIGHT_LUNG))
    annotator.submit()
    assert same(stored(server).label, TRUTH)
    assert set(stored(server).states.values()) == {State.ACCEPTED}


@pytest.mark.parametrize("name", ["Doe^Jane", "5: t2_trufi_sag", "loose"])
@pytest.mark.parametrize("uploads_on_run", [False, True], ids=["0.8.4", "main"])
def test_a_volume_loaded_by_hand_is_added_under_a_pseudonym(server, tmp_path, name, uploads_on_run):
    write_volume(toy_image(99), tmp_path / "volume.nrrd")
    annotator = Annotator(server.address, tmp_path)
    annotator.widget.info = {}
    annotator.desktop.loadVolume(tmp_path / "volume.nrrd").SetName(name)
    annotator.press(annotator.widget.onClickFetchInfo)
    if uploads_on_run:
        annotator.press(lambda: annotator.widget.onUploadImage(init_sample=False))
    annotator.run()
    annotator.submit()

    [upload] = server.folder.glob("upload-*.nii.gz")
    np.testing.assert_array_equal(read_volume(upload).on(SAGITTAL).array, toy_image(99).array)
    assert set(stored(server, upload.name.partition(".")[0]).states.values()) == {State.ACCEPTED}
    assert stored(server, "loose") is None
    for path in server.folder.rglob("*") if name != "loose" else ():
        assert name not in path.name and (path.is_dir() or name.encode() not in path.read_bytes())


def test_two_people_who_opened_one_version_keep_each_others_edits(server, tmp_path):
    server.client.submit("loose")
    first, second = (Annotator(server.address, tmp_path, clientId=name) for name in "ab")
    for annotator in (first, second):
        annotator.next_sample(image="loose")
        annotator.run()
        server.client.delete("/pleura/lease", params={"client_id": annotator.desktop.settings["clientId"]})
    first.paint("liver", edited().mask(Organ.LIVER))
    first.submit()
    server.client.delete("/pleura/lease", params={"client_id": "a"})
    spleen = edited(organ=Organ.SPLEEN).mask(Organ.SPLEEN)
    second.paint("spleen", spleen)
    for _ in range(2):
        second.submit()
        assert same(stored(server, "loose").label, edited(edited(), organ=Organ.SPLEEN))

    second.paint("liver", edited(rows=2).mask(Organ.LIVER))
    with pytest.raises(ErrorDialog, match="both changed liver"):
        second.submit()
    assert stored(server, "loose").version.number == 4
    second.submit()
    assert same(stored(server, "loose").label, edited(edited(rows=2), organ=Organ.SPLEEN))


def test_a_changed_image_withholds_its_label_with_a_message(server, tmp_path):
    annotator = Annotator(server.address, tmp_path)
    annotator.next_sample(image="loose")
    annotator.run()
    annotator.paint("liver", edited().mask(Organ.LIVER))
    annotator.submit()
    write_volume(toy_image(99), server.folder / "loose.mha")
    with pytest.raises(ErrorDialog, match="has changed on the server"):
        annotator.submit()

    annotator.next_sample(image="loose")
    np.testing.assert_array_equal(annotator.image.array, toy_image(99).array)
    with pytest.raises(ErrorDialog, match="withheld: the image has changed"):
        annotator.run()
    annotator.run()
    np.testing.assert_array_equal(annotator.mask("liver"), TRUTH.mask(Organ.LIVER))


def test_the_login_dialog(server, tmp_path):
    server.service.users.add("annotator1", "a long password", Role.ANNOTATOR)
    with pytest.raises(ErrorDialog, match="needs a login"):
        Annotator(server.address, tmp_path, login=("annotator1", "wrong"))
    annotator = at_first_phase(
        server, tmp_path, login=("annotator1", "a long password"), clientId="someone else"
    )
    annotator.submit()
    assert stored(server).version.author == "annotator1"
