"""A second reader is blind to the first, and the first to the second, on every route."""

import json
import shutil
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from live_server import wait_until
from pleura.annotation.assigning import assign, untaught_model
from pleura.errors import PleuraError
from pleura.imaging.formats import write_volume
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.segmentation.segmenter import Segmenter
from pleura.server.dmri import reading_dispatch
from pleura.studies import users
from pleura.studies.double_readings import DoubleReadings
from pleura.studies.states import State
from pleura.studies.store import Studies
from pleura.studies.structures_file import add_structure
from pleura.studies.users import Role, Users
from pleura.training.versions import ModelVersions, Verdict
from stock_plugin import Annotator, ErrorDialog
from toy_body import SAGITTAL, toy_image
from toy_server import TRUTH, Client, ToyModel, edited, same

FIRST, SECOND = edited(rows=2), edited(rows=1, organ=Organ.SPLEEN)
ROLES = {"ann": Role.ANNOTATOR, "bob": Role.ANNOTATOR, "rev": Role.REVIEWER}
PASSWORD = "long enough"


@pytest.fixture(autouse=True)
def quick_passwords(monkeypatch):
    monkeypatch.setattr(users, "_hashed", lambda password, salt: (salt + password).encode().hex())


def with_logins(folder):
    studies = Studies(folder)
    for name, role in ROLES.items():
        Users(studies).add(name, PASSWORD, role)
    return studies


@pytest.fixture
def lab(server):
    """ann has labelled the first phase of `folder`."""
    studies = with_logins(server.folder)
    with ExitStack() as stack:
        clients = {name: stack.enter_context(Client(server.address, server.folder.parent)) for name in ROLES}
        for name, client in clients.items():
            client.log_in(name, PASSWORD)
        clients["ann"].run("folder_ph1").raise_for_status()
        clients["ann"].submit("folder_ph1", FIRST).raise_for_status()
        yield SimpleNamespace(**clients, server=server, studies=studies)


def assigned(lab, reader="bob", **options):
    reply = lab.rev.post("/pleura/readings", json={"reader": reader, "subjects": ["folder"]} | options)
    return f"/pleura/readings/{reply.raise_for_status().json()['readings'][0]['id']}"


def stored(lab, phase_id="folder_ph1"):
    return lab.studies.read_label(lab.studies.phase(phase_id))


def job_result(client, phase_id):
    job = client.post("/pleura/subjects/folder/propagate").raise_for_status().json()["id"]
    wait_until(lambda: client.get(f"/pleura/jobs/{job}").json()["state"] == "done")
    return f"/pleura/jobs/{job}/phases/{phase_id}"


def test_no_route_shows_the_second_reader_the_first_label(lab):
    ann, bob = lab.ann, lab.bob
    verdict = {"params": json.dumps({"segmentationMeta": {"status": "flagged", "comment": "small liver"}})}
    lab.rev.put("/datastore/updatelabelinfo?label=folder_ph1&tag=final", data=verdict).raise_for_status()
    ann.submit("folder_ph2", FIRST, tag="original").raise_for_status()
    earlier_job = job_result(bob, "folder_ph2")
    assert same(bob.label_in(bob.run("folder_ph2")), FIRST) and bob.get("/pleura/effort").json()
    assigned(lab)

    for path in (
        "/pleura/phases/folder_ph1/label",
        "/pleura/phases/folder_ph1/label?version=1",
        "/datastore/label?label=folder_ph1",
        "/datastore/label?label=folder_ph1&image=loose",
        "/datastore/label?label=loose&label=folder_ph1",
        "/datastore/label?label=folder_ph1~eyJ",
        "/datastore/label?label=folder_ph2&tag=original",
        "/datastore/label/info?label=folder_ph1",
        earlier_job,
    ):
        assert bob.get(path).status_code == 404, path
    assert bob.post("/pleura/phases/folder_ph1/restore?version=1").status_code == 404
    assert bob.get("/pleura/phases/folder_ph1/history").json() == {"current": 0, "versions": []}
    subject = bob.get("/pleura/subjects/folder").json()
    assert subject["reading"]["reader"] == "bob"
    assert [(phase["version"], phase["confidence"]) for phase in subject["phases"]] == [(0, {})] * 2
    listing = bob.get("/datastore/?output=all&image=loose").json()["objects"]
    assert len(listing) == 8 and not any(entry["labels"] for entry in listing.values())
    first, *others = bob.get("/pleura/worklist").json()["subjects"]
    assert (first["id"], first["labelled"], first["need"], first["held_by"]) == ("folder", 0, None, None)
    assert {row["id"]: row["reading"] for row in others} == {"cycle": None, "loose": None}
    assert bob.get("/pleura/effort").json() == []
    assert bob.post("/batch/infer/propagation").status_code == 403

    for phase_id in ("folder_ph1", "folder_ph2"):
        assert same(bob.label_in(bob.run(phase_id)), TRUTH)
        assert same(bob.label_in(bob.post(f"/pleura/phases/{phase_id}/segment")), TRUTH)
    assert same(bob.label_in(bob.get(job_result(bob, "folder_ph2"))), TRUTH)
    write_volume(toy_image(5), by_hand := bob.scratch / "by hand.nrrd")
    bob.put("/datastore/?image=mine", files={"file": ("a.nrrd", by_hand.read_bytes())}).raise_for_status()
    assert same(bob.label_in(bob.run("mine")), TRUTH)
    assert bob.get("/datastore/label?label=mine").status_code == 404
    for client, seed in ((bob, 7), (ann, 5)):
        write_volume(toy_image(seed), by_hand)
        client.put(
            "/datastore/?image=t2", files={"file": ("a.nrrd", by_hand.read_bytes())}
        ).raise_for_status()
    assert bob.get("/datastore/label/info?label=t2").status_code == 404

    assert bob.get("/pleura/readings/1").status_code == 403
    assert bob.get("/pleura/readings/1/phases/folder_ph1/first").status_code == 403
    assert "small liver" in ann.get("/datastore/?output=all").text


def test_every_route_is_either_dispatched_by_subject_or_known_to_hold_no_label(client):
    closed = []
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for route in (f"{method.upper()} {path}" for method in methods):
            known = ("_BY_PATH", "_BY_QUERY", "_LISTS", "_WITHOUT_LABELS")
            closed += [route] * (not any(getattr(reading_dispatch, name).fullmatch(route) for name in known))
    assert all("/batch/" in route or route == "DELETE /datastore/" for route in closed), closed


def test_neither_reader_changes_or_sees_the_others_label(lab):
    ann, bob = lab.ann, lab.bob
    assigned(lab)
    assert bob.next_id() == "folder_ph1"
    assert bob.submit("folder_ph1", SECOND).json()["version"] == 1
    assert bob.next_id() == "folder_ph2"
    assert same(bob.label_in(bob.run("folder_ph2")), SECOND)
    bob.upload("PUT", "/pleura/phases/folder_ph2/label", SECOND, base_version=0).raise_for_status()

    assert same(stored(lab).label, FIRST) and stored(lab, "folder_ph2") is None
    assert [version.author for version in lab.studies.history(lab.studies.phase("folder_ph1"))] == ["ann"]
    assert same(ann.label_in(ann.run("folder_ph2")), FIRST)
    for client in (ann, lab.rev):
        for path in ("/datastore/?output=all", "/pleura/worklist", "/pleura/subjects/folder"):
            assert "bob" not in client.get(path).text
    assert ann.get("/pleura/readings").json() == {"readings": []}
    assert lab.rev.get("/pleura/readings/1/phases/folder_ph1/second").status_code == 409

    # The reader's other work goes on as usual.
    assert bob.next_id() == "cycle_ph00"
    bob.submit("cycle_ph00", SECOND).raise_for_status()
    assert stored(lab, "cycle_ph00").version.author == "bob"


def test_a_reader_who_is_a_reviewer_is_blind_too(lab):
    bobs, own = assigned(lab), assigned(lab, "rev")
    lab.bob.submit("folder_ph1", SECOND).raise_for_status()
    lab.bob.post(f"{bobs}/finish").raise_for_status()
    assert lab.rev.get(f"{bobs}/phases/folder_ph1/first").status_code == 403
    assert lab.rev.get("/datastore/label?label=folder_ph1&tag=final").status_code == 404
    lab.rev.submit("folder_ph1", TRUTH, tag="version_1").raise_for_status()
    assert stored(lab).version.number == 1
    lab.rev.post(f"{own}/finish").raise_for_status()
    assert same(lab.rev.label_in(lab.rev.get(f"{bobs}/phases/folder_ph1/first")), FIRST)


def test_a_repeat_from_nothing_in_the_stock_plugin(lab, tmp_path):
    add_structure(lab.studies, "heart")
    heart = TRUTH.mask(Organ.LEFT_KIDNEY)
    ann = Annotator(lab.server.address, tmp_path, login=("ann", PASSWORD))
    assert ann.next_sample(image="folder_ph1") == "folder_ph1"
    ann.run()
    reading = assigned(lab, "ann", start="nothing")
    with pytest.raises(ErrorDialog, match="has begun since you opened it"):
        ann.submit()

    assert ann.next_sample(image="") == "folder_ph1"
    ann.run()
    assert not any(ann.mask(organ.key).any() for organ in Organ)
    with pytest.raises(ErrorDialog, match="starts from nothing"):
        ann.run("segmentation")
    ann.paint("spleen", SECOND.mask(Organ.SPLEEN))
    ann.paint("heart", heart)
    ann.submit()
    assert ann.next_sample() == "folder_ph2"
    ann.run()
    np.testing.assert_array_equal(ann.mask("spleen"), SECOND.mask(Organ.SPLEEN))
    np.testing.assert_array_equal(ann.mask("heart"), heart)
    proposed = lab.ann.label_in(lab.ann.post("/pleura/phases/folder_ph2/segment"))
    assert [structure.key for structure in proposed.traced] == ["spleen", "heart"]

    lab.rev.post(f"{reading}/finish").raise_for_status()
    with pytest.raises(ErrorDialog, match="is finished"):
        ann.submit()
    lab.rev.post(f"{reading}/close").raise_for_status()
    with pytest.raises(ErrorDialog, match="has ended since you opened it"):
        ann.submit()
    assert stored(lab).version.number == 1 and stored(lab, "folder_ph2") is None
    ann.next_sample(image="folder_ph1")
    ann.run()
    np.testing.assert_array_equal(ann.mask("liver"), FIRST.mask(Organ.LIVER))


def test_a_reviewer_compares_and_settles_and_both_readings_stay(lab):
    rev, heart = lab.rev, add_structure(lab.studies, "heart")
    hearts = np.zeros((2, *SAGITTAL.shape), bool)
    hearts[0, 5:9, 3:7, 6:10], hearts[1, 5:9, 3:7, 6:8] = True, True
    first, second = (
        replace(label, own={heart: mask}) for label, mask in zip((FIRST, SECOND), hearts, strict=True)
    )
    lab.ann.upload("PUT", "/pleura/phases/folder_ph1/label", first, base_version=1).raise_for_status()
    reading = assigned(lab)
    assert heart not in lab.bob.label_in(lab.bob.post("/pleura/phases/folder_ph2/segment")).traced
    lab.bob.upload("PUT", "/pleura/phases/folder_ph1/label", second, base_version=0).raise_for_status()
    assert lab.ann.post(f"{reading}/finish").status_code == 403
    lab.bob.post(f"{reading}/finish").raise_for_status()
    assert lab.bob.delete(f"{reading}/finish").json()["state"] == "open"
    lab.bob.post(f"{reading}/finish").raise_for_status()

    [before] = rev.get(reading).json()["phases"]
    assert (before["id"], before["first_reader"], before["base_version"]) == ("folder_ph1", "ann", 2)
    found = before["structures"]
    assert found["heart"]["dice"] == pytest.approx(2 / 3) and found["heart"]["first_ml"] == pytest.approx(
        6.144
    )
    assert (found["left_lung"]["dice"], found["left_lung"]["point"]) == (1, None)
    point = tuple(SAGITTAL.to_index(found["liver"]["point"]).round().astype(int))
    assert SECOND.mask(Organ.LIVER)[point] and not FIRST.mask(Organ.LIVER)[point]
    assert before["corrected"] == []
    assert lab.bob.delete(f"{reading}/finish").status_code == 409

    def settle(**params):
        return rev.put(f"{reading}/phases/folder_ph1/settled", data={"params": json.dumps(params)})

    assert settle(base_version=1, take="first").status_code == 409
    assert settle(base_version=2).status_code == 400
    settle(base_version=2, take="first", except_for=["Spleen", "heart"]).raise_for_status()
    settled = stored(lab)
    assert same(settled.label, edited(FIRST, organ=Organ.SPLEEN))
    np.testing.assert_array_equal(settled.label.mask(heart), hearts[1])
    assert settled.version.author == "rev" and set(settled.states.values()) == {State.REVIEWED}
    assert rev.get("/pleura/readings").json()["readings"][0]["state"] == "closed"
    assert same(lab.bob.label_in(lab.bob.get("/pleura/phases/folder_ph1/label")), settled.label)

    rev.upload("PUT", f"{reading}/phases/folder_ph1/settled", first, base_version=3).raise_for_status()
    np.testing.assert_array_equal(stored(lab).label.mask(heart), hearts[0])
    rev.post("/pleura/phases/folder_ph1/reopen").raise_for_status()
    lab.ann.upload("PUT", "/pleura/phases/folder_ph1/label", second, base_version=5).raise_for_status()
    assert rev.get(reading).json()["phases"][0]["structures"] == found


def add_version(studies, subject_ids, parent=0, **data):
    phases = [phase for key in subject_ids for phase in studies.subject(key).phases]
    data = data or {"training": [phase.id for phase in phases], "from_version": parent}
    verdict = Verdict(True, "", data=data, trained_on=list(map(studies.checksum, phases)))
    return ModelVersions(studies).add(lambda folder: (folder / "model.json").write_text("{}"), verdict)


def test_a_model_that_learnt_the_first_label_proposes_nothing_to_the_reader(lab):
    class Memoriser(ToyModel):
        def segment(self, image, **options):
            return replace(super().segment(image, **options), label=Label(image.with_array(FIRST.flat.array)))

    lab.server.patch.setattr(Segmenter, "load", lambda at: Memoriser() if at.name == "v0002" else ToyModel())
    add_version(lab.studies, ["cycle"])
    add_version(lab.studies, ["cycle", "folder"], parent=1)
    assigned(lab)
    write_volume(toy_image(6), by_hand := lab.bob.scratch / "by hand.nrrd")
    session = lab.bob.put("/session/", files={"files": ("a.nrrd", by_hand.read_bytes())}).json()["session_id"]
    for client, expected in ((lab.ann, FIRST), (lab.bob, TRUTH)):
        assert same(client.label_in(client.run("folder_ph2", "segmentation")), expected)
        query = {"image": "unknown", "session_id": session, "output": "image"}
        assert same(client.label_in(client.post("/infer/segmentation", params=query)), expected)
    assert same(lab.bob.label_in(lab.bob.run("loose", "segmentation")), FIRST)


def test_the_readings_model_has_seen_no_scan_of_the_person(studies):
    store = Studies(studies)
    add_version(store, ["cycle"])
    add_version(store, ["cycle", "folder"], parent=1)
    assert [untaught_model(store, subject) for subject in store.subjects] == [0, 1, 2]
    store.set_person("loose", "P1")
    store.set_person("folder", "P1")
    assert untaught_model(store, store.subject("loose")) == 1
    # What an imported model learnt from is not known, nor what its successors did.
    add_version(store, [], imported="today")
    add_version(store, [], parent=3)
    assert untaught_model(store, store.subject("loose")) == 1


def test_a_window_from_before_the_logins_is_not_copied_into_a_repeat(server, tmp_path):
    ann = Annotator(server.address, tmp_path, login=("ann", PASSWORD))
    ann.next_sample(image="folder_ph1")
    ann.run()
    ann.submit()
    server.client.get("/pleura/phases/loose/image").raise_for_status()
    readings = DoubleReadings(with_logins(server.folder))
    assign(readings, "ann", assigned_by="rev", subjects=["folder", "loose"], traced_as="user-xyz")
    with pytest.raises(ErrorDialog, match="has begun since you opened it"):
        ann.submit()
    server.client.log_in("ann", PASSWORD)
    assert server.client.submit("loose").status_code == 409
    ann.next_sample()
    ann.run()
    ann.submit()


def test_a_login_that_is_made_again_in_other_letters_stays_blind(lab):
    assigned(lab)
    Users(lab.studies).remove("bob")
    Users(lab.studies).add("Bob", PASSWORD, Role.ANNOTATOR)
    lab.bob.log_in("Bob", PASSWORD)
    assert lab.bob.get("/pleura/phases/folder_ph1/label").status_code == 404
    lab.bob.post("/pleura/readings/1/finish").raise_for_status()


def test_a_renamed_subject_stays_hidden(lab):
    assigned(lab)
    lab.bob.submit("folder_ph1", SECOND).raise_for_status()
    shutil.move(lab.server.folder / "folder", lab.server.folder / "renamed")
    assert same(lab.ann.label_in(lab.ann.run("renamed_ph1")), FIRST)
    assert same(lab.bob.label_in(lab.bob.run("renamed_ph1")), SECOND)


def test_a_damaged_record_shows_nothing(lab):
    assigned(lab)
    (lab.server.folder / "labels/readings/0001/reading.json").write_text("{")
    reply = lab.bob.get("/pleura/phases/folder_ph1/label")
    assert reply.status_code == 400 and "0001/reading.json is damaged" in reply.text


def test_who_can_be_given_what(studies):
    store = with_logins(studies)
    readings = DoubleReadings(store)
    for phase_id, author in (
        ("cycle_ph00", "ann"),
        ("folder_ph1", "ann"),
        ("loose", "ann"),
        ("loose", "Bob"),
    ):
        store.save_label(store.phase(phase_id), FIRST, State.EDITED, author=author)

    def given(reader, **options):
        return [reading.subject for reading in assign(readings, reader, assigned_by="rev", **options)]

    for reader, options, message in (
        ("eve", {"share": 1}, "no login 'eve'"),
        ("bob", {}, "Name the subjects"),
        ("bob", {"share": 20}, "such as 0.2"),
        ("bob", {"share": float("nan")}, "such as 0.2"),
        ("bob", {"subjects": ["cycle", "other"]}, "no subject 'other'"),
        ("bob", {"subjects": ["loose"]}, "with someone else"),
        ("bob", {"subjects": ["cycle"], "repeat": True}, "has not traced"),
        ("ann", {"share": 1}, "no subject left"),
    ):
        with pytest.raises(PleuraError, match=message):
            given(reader, **options)
    assert readings.all() == []
    assert sorted(given("BOB", share=0.5) + given("bob", share=0.1)) == ["cycle", "folder"]
    with pytest.raises(PleuraError, match="already, as reading"):
        given("bob", subjects=["cycle"])
    assert given("ann", share=1, repeat=True) == ["cycle", "folder"]
    assert len(given("rev", share=0.5, seed=1)) == 2
    assert [subject.id for subject in Studies(studies).subjects] == ["cycle", "folder", "loose"]
