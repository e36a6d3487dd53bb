import errno
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from pleura.errors import PleuraError
from pleura.imaging.formats import read_header, write_volume
from pleura.imaging.label import Label
from pleura.imaging.label_files import read_label, write_label
from pleura.imaging.organs import LUNGS, Organ
from pleura.studies import history
from pleura.studies.folder import ConflictError
from pleura.studies.provenance import STATES_NOTE, write_proposal
from pleura.studies.states import SCORABLE, State
from pleura.studies.store import Studies, WithheldError
from toy_body import toy_image, toy_label

WHOLE = toy_label()
LUNGS_ONLY = WHOLE.only(frozenset(LUNGS))


@pytest.fixture
def studies(tmp_path):
    write_volume(toy_image(), tmp_path / "scan.nii.gz")
    return Studies(tmp_path)


@pytest.fixture
def phase(studies):
    return studies.phase("scan")


def test_versions_are_kept_and_restored(studies, phase):
    assert studies.read_label(phase) is None
    studies.save_label(phase, Label(LUNGS_ONLY.flat, frozenset({Organ.SPLEEN})), State.EDITED, author="first")
    studies.save_label(phase, WHOLE, State.ACCEPTED, author="second")
    assert studies.read_label(phase).only(SCORABLE).traced == ()
    studies.restore(phase, 1, author="third")

    assert [version.author for version in studies.history(phase)] == ["first", "second", "third"]
    assert studies.current(phase).checked == {*LUNGS, Organ.SPLEEN}
    final = read_label(studies.path / "labels/final/scan.nii.gz", phase.grid)
    np.testing.assert_array_equal(final.flat.array, LUNGS_ONLY.flat.array)
    np.testing.assert_array_equal(studies.read_label(phase, 2).label.flat.array, WHOLE.flat.array)


def test_what_may_not_replace_a_label(studies, phase):
    studies.save_label(phase, WHOLE, State.ACCEPTED, author="first")
    with pytest.raises(ConflictError, match="prediction"):
        studies.save_label(phase, WHOLE, State.PREDICTED, author="model")
    with pytest.raises(ConflictError, match="first saved version 1"):
        studies.save_label(phase, WHOLE, State.EDITED, author="second", base=0)
    studies.save_label(phase, WHOLE, State.REVIEWED, author="reviewer", as_reviewer=True)
    with pytest.raises(ConflictError, match="reopen"):
        studies.save_label(phase, WHOLE, State.EDITED, author="second")
    assert studies.reopen(phase, author="reviewer").states[Organ.LIVER] is State.ACCEPTED
    assert studies.save_label(phase, WHOLE, State.EDITED, author="second", base=3).number == 4


def test_a_label_belongs_to_the_voxels_not_the_file(studies, phase):
    studies.save_label(phase, WHOLE, State.EDITED, author="first")
    write_volume(toy_image(seed=1), studies.path / "scan.nii.gz")
    studies.refresh()
    with pytest.raises(WithheldError, match="image has changed"):
        studies.read_label(studies.phase("scan"))

    (studies.path / "scan.nii.gz").unlink()
    reordered = toy_image().canonical()
    write_volume(reordered.with_array(reordered.array.astype(np.float32)), studies.path / "scan.nrrd")
    studies.refresh()
    found = studies.read_label(studies.phase("scan")).label
    np.testing.assert_array_equal(found.flat.array, WHOLE.flat.canonical().array)


def test_a_stock_folder_opens_by_its_names_and_keeps_its_files(studies, phase):
    original = studies.path / "labels/final/scan.nrrd"
    write_volume(WHOLE.flat.with_array(np.array([0, 0, 0, 0, 3, 0, 2, 1])[WHOLE.flat.array]), original)
    content = original.read_bytes()
    segments = [{"name": name, "idx": idx} for idx, name in enumerate(["spleen", "Liver", "stomach"], 2)]
    entry = {"labels": {"final": {"ext": ".nrrd", "info": {"label_info": segments, "client_id": "earlier"}}}}
    (studies.path / "datastore_v2.json").write_text(json.dumps({"objects": {"scan": entry}}))
    before = sorted(studies.path.rglob("*"))

    stored = studies.read_label(phase)
    assert (stored.version.author, stored.version.checked) == ("earlier", {Organ.LIVER, Organ.SPLEEN})
    np.testing.assert_array_equal(stored.label.mask(Organ.SPLEEN), WHOLE.mask(Organ.SPLEEN))
    assert sorted(studies.path.rglob("*")) == before

    studies.save_label(phase, WHOLE, State.EDITED, author="later", base=stored.version.number)
    assert [path.name for path in original.parent.iterdir()] == ["scan.nii.gz"]
    assert (studies.path / "labels/history/scan/0001.nrrd").read_bytes() == content
    assert studies.read_label(phase, 1).label.traced == (Organ.LIVER, Organ.SPLEEN)


def test_a_file_put_in_by_hand_is_current_and_can_be_pinned(studies, phase):
    studies.save_label(phase, WHOLE, State.ACCEPTED, author="first")
    write_volume(LUNGS_ONLY.flat, studies.path / "labels/final/scan.nii.gz")
    assert studies.read_label(phase).only(SCORABLE).traced == LUNGS
    studies.pin(phase)
    write_volume(toy_image(seed=1), studies.path / "scan.nii.gz")
    studies.refresh()
    problems = []
    assert list(studies.labelled(problems)) == []
    assert "image has changed" in problems[0]


def test_a_save_that_fails_leaves_no_trace(studies, phase, monkeypatch):
    studies.save_label(phase, WHOLE, State.EDITED, author="first")

    def full(source, target):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(history.shutil, "copyfile", full)
    with pytest.raises(OSError, match="No space"):
        studies.save_label(phase, LUNGS_ONLY, State.EDITED, author="second")
    assert [version.author for version in studies.history(phase)] == ["first"]
    assert studies.read_label(phase).label.traced == tuple(Organ)


def test_images_are_added_but_never_replaced(studies):
    assert studies.add_image("scan", toy_image()).id == "scan"
    for name in ("scan", "SCAN"):
        with pytest.raises(ConflictError):
            studies.add_image(name, toy_image(seed=1))
    for name in ("../out", "a/b", ".hidden", ""):
        with pytest.raises(PleuraError, match="cannot be an image id"):
            studies.add_image(name, toy_image(seed=1))
    assert studies.add_image("new scan", toy_image(seed=1)).files == (studies.path / "new scan.nii.gz",)


def test_people_and_format_version(studies, phase, tmp_path_factory):
    [subject] = studies.subjects
    assert studies.person(subject) == "scan"
    studies.set_person("scan", "TIS-7")
    studies.save_label(phase, WHOLE, State.EDITED, author="first")
    copy = Studies(shutil.copytree(studies.path, tmp_path_factory.mktemp("copy") / "studies"))
    assert (copy.person(subject), copy.current(copy.phase("scan")).number) == ("TIS-7", 1)
    assert copy.pseudonym("123") != studies.pseudonym("123") == Studies(studies.path).pseudonym("123")
    (copy.path / "pleura.json").write_text('{"format": 3}')
    with pytest.raises(PleuraError, match="format 3"):
        Studies(copy.path)


@pytest.mark.parametrize("damage", [None, b"", b'{"versions": [{"number": 1, "auth', b'{"versions": []}'])
def test_lost_records_are_rebuilt_from_the_labels(studies, phase, damage):
    mixed = dict.fromkeys(Organ, State.ACCEPTED) | {Organ.LIVER: State.EDITED, Organ.SKIN: State.UNSEEN}
    studies.save_label(phase, WHOLE, mixed, author="Zoë")
    studies.save_label(
        phase, Label(LUNGS_ONLY.flat, frozenset({Organ.SPLEEN})), State.REVIEWED, author="second"
    )
    before = [replace(version, image_signature="") for version in studies.history(phase)]
    records = studies.path / "labels/history/scan/versions.json"
    records.unlink() if damage is None else records.write_bytes(damage)

    assert studies.history(phase) == before and studies.current(phase) == before[1]
    assert studies.save_label(phase, WHOLE, State.REVIEWED, author="third", as_reviewer=True).number == 3
    assert [record["author"] for record in json.loads(records.read_text())["versions"]] == [
        "Zoë",
        "second",
        "third",
    ]
    assert studies.read_label(phase, 2).label.traced == LUNGS


def test_the_current_label_needs_nothing_but_its_own_file(studies, phase):
    studies.save_label(phase, WHOLE, State.ACCEPTED, author="first")
    (studies.path / "labels/history/scan/0001.nii.gz").write_bytes(b"junk")
    assert studies.read_label(phase).label.traced == tuple(Organ)
    shutil.rmtree(studies.path / "labels/history")
    assert (studies.current(phase).author, studies.current(phase).states[Organ.LIVER]) == (
        "first",
        State.ACCEPTED,
    )
    write_volume(toy_image(seed=1), studies.path / "scan.nii.gz")
    studies.refresh()
    with pytest.raises(WithheldError, match="image has changed"):
        studies.current(studies.phase("scan"))


@pytest.mark.parametrize("extension", [".nii.gz", ".nrrd", ".seg.nrrd"])
def test_a_models_file_is_predicted_except_where_it_was_changed(studies, phase, extension):
    path = studies.path / f"labels/final/scan{extension}"
    write_proposal(WHOLE.on(phase.grid.canonical()), path)
    assert set(studies.current(phase).states.values()) == {State.PREDICTED}

    flat = WHOLE.flat.array.copy()
    flat.flat[np.flatnonzero(flat == Organ.LIVER)[0]] = Organ.SKIN
    notes = {STATES_NOTE: read_header(path).notes[STATES_NOTE]}
    write_label(Label(WHOLE.flat.with_array(flat)), path, notes=notes)
    assert studies.current(phase).checked == {Organ.LIVER}


def test_a_renamed_images_label_is_found_without_a_server(studies, phase):
    studies.save_label(phase, WHOLE, State.EDITED, author="first")
    (studies.path / "scan.nii.gz").rename(studies.path / "child.nii.gz")
    write_volume(toy_image(seed=1), studies.path / "another.nii.gz")
    problems = []
    assert [found.id for _, found, _ in Studies(studies.path).labelled(problems)] == ["child"]
    assert problems == [] and [path.name for path in studies.path.glob("labels/history/*")] == ["child"]
