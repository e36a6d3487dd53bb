"""Submitting, proposing and choosing what comes next, through MONAI Label's routes."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from live_server import wait_until
from pleura.annotation import prefetching
from pleura.imaging.formats import write_volume
from pleura.imaging.label import Label
from pleura.imaging.organs import LUNGS, Organ
from pleura.segmentation.segmenter import Segmenter
from pleura.training.versions import ModelVersions, Verdict
from toy_body import tilted, toy_image
from toy_server import TRUTH, edited, same, toy_server


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_next_phase_leads_round_the_cycle_and_on(client):
    client.submit("cycle_ph03")
    visited = []
    while image := client.next_id():
        assert client.next_id() == image
        visited.append(image)
        client.submit(image)
    assert visited == [
        "cycle_ph04",
        "cycle_ph00",
        "cycle_ph01",
        "cycle_ph02",
        "folder_ph1",
        "folder_ph2",
        "loose",
    ]
    assert client.get("/info/").json()["datastore"]["completed"] == 8


def test_two_annotators_never_share_a_subject(client):
    assert [client.next_id(person) for person in "abcd"] == ["cycle_ph00", "folder_ph1", "loose", None]
    assert client.next_id("a", "random").startswith("cycle")
    assert client.post("/activelearning/random", json={"client_id": "b", "image": "loose"}).status_code == 409
    client.submit("loose", TRUTH.only(frozenset(LUNGS)), person="c")
    assert client.next_id("c") is None
    assert client.next_id("a", skip_subject=True) == "loose"


def test_a_file_that_fails_when_read_is_listed_and_passed_over(studies, client):
    write_volume(toy_image(), studies / "a.nii")
    (studies / "a.nii").write_bytes((studies / "a.nii").read_bytes()[:1000])
    assert client.run("a").status_code == 400
    assert client.next_id() == "cycle_ph00"
    assert "Cannot read a.nii" in client.get("/datastore/").json()["problems"][0]


def test_a_submit_prepares_the_neighbours_and_invalidates_what_came_before(server, client):
    assert same(client.label_in(client.run("cycle_ph02")), TRUTH)
    for rows in (1, 2):
        server.model.calls.clear()
        client.submit("cycle_ph01", edited(rows=rows))
        wait_until(lambda: len(server.model.calls) == 2)
        assert same(client.label_in(client.run("cycle_ph02")), edited(rows=rows))
        assert server.model.calls == [(2, "carry"), (0, "carry")]
    client.run("cycle_ph02", method="boxes")
    assert server.model.calls[-1] == (2, "boxes")


def test_a_labelled_phase_reopens_with_proposals_for_untraced_organs_only(client):
    client.submit("loose", edited().only(frozenset({Organ.LIVER})))
    assert same(client.label_in(client.run("loose")), edited())
    assert same(client.label_in(client.run("loose", "segmentation")), TRUTH)


def test_accepted_or_edited_is_known_across_a_restart(studies):
    with toy_server(studies) as server:
        server.client.run("cycle_ph02")
    with toy_server(studies) as server:
        saved = server.client.submit("cycle_ph02", edited()).json()
        [effort] = [row for row in server.client.get("/pleura/effort").json() if row["organ"] == "liver"]
    assert saved["states"] == {organ.key: "accepted" for organ in Organ} | {"liver": "edited"}
    # 30 of the liver's 330 voxels, each of 0.096 mL.
    assert saved["changes"]["liver"] == {"dice": pytest.approx(600 / 630, abs=1e-4), "changed_ml": 2.88}
    assert (effort["labels"], effort["unchanged"], effort["mean_changed_ml"]) == (1, 0, 2.88)
    with toy_server(studies) as server:
        wait_until(lambda: server.service.annotation.catalogue.latest_by("first"))
        assert server.client.next_id() == "cycle_ph03"


@pytest.mark.parametrize(
    ("label", "options", "cause"),
    [
        (b"junk", {}, "Cannot read label.nii.gz"),
        (Label(tilted(TRUTH.flat)), {}, "another grid"),
        (Label(toy_image()), {}, "no segment name"),
        (TRUTH.only(frozenset()), {}, "empty"),
        (TRUTH, {"label_info": "liver"}, "label_info is not valid"),
        (TRUTH, {"tag": "../../escaped"}, "under the tag final"),
    ],
    ids=["junk", "grid", "image", "empty", "params", "tag"],
)
def test_a_bad_label_gets_its_cause_and_changes_nothing(studies, client, label, options, cause):
    client.submit("loose", edited())
    before = files_in(studies / "labels")
    reply = client.submit("loose", label, **options)
    assert reply.status_code == 400 and cause in reply.json()["detail"]
    assert files_in(studies / "labels") == before


def test_no_request_replaces_a_label_or_image_or_leaves_the_folder(studies, client):
    client.submit("loose", edited())
    before = files_in(studies / "labels"), files_in(studies / "folder")
    assert client.run("loose", "segmentation", save_label=True, label_tag="final").is_success
    assert client.delete("/datastore/label", params={"id": "loose", "tag": "final"}).status_code == 403
    for name, status in [("../escaped", 400), ("folder_ph1", 200), ("folder", 200), ("labels", 200)]:
        upload = {"file": client.file_of(TRUTH)}
        assert client.put("/datastore/", params={"image": name}, files=upload).status_code == status
    assert client.get("/datastore/image", params={"image": "../studies/loose.mha"}).status_code == 404
    assert (files_in(studies / "labels"), files_in(studies / "folder")) == before
    assert not list(studies.parent.glob("escaped*"))


def test_one_inference_blocks_nothing_else(server, client):
    started, release = threading.Event(), threading.Event()
    server.model.hold = lambda: (started.set(), release.wait(60))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(client.run, "loose")
        assert started.wait(60)
        assert client.get("/info/").is_success and client.submit("cycle_ph00").is_success
        assert not running.done()
        release.set()
        assert running.result().is_success


def test_an_unforeseen_failure_still_names_its_cause(server, client):
    server.model.hold = lambda: 1 / 0
    reply = client.run("loose")
    assert reply.status_code == 500 and "division by zero" in reply.json()["detail"]


def test_uncertainty_is_scored_in_the_background_for_each_model_version(studies, monkeypatch):
    monkeypatch.setattr(prefetching, "IDLE_SECONDS_BEFORE_SCORING", 0)
    doubtful = toy_image(6)
    doubtful.array[0, 0, 0] = 300
    write_volume(doubtful, studies / "folder/ph2.nrrd")
    with toy_server(studies, background_scoring=True) as server:
        wait_until(lambda: len(server.model.calls) == 8)
        wait_until(lambda: server.client.get("/pleura/subjects/cycle").json()["phases"][4]["confidence"])

    with toy_server(studies) as server:
        client = server.client
        assert client.get("/pleura/worklist").json()["subjects"][0]["id"] == "folder"
        assert len(client.get("/pleura/subjects/folder").json()["phases"][1]["equivocal"]) == 7
        assert server.model.calls == []
        assert client.next_id(strategy="uncertainty") == "folder_ph2"

        loaded = []
        ModelVersions(server.service.folder).add(lambda folder: None, Verdict(True, "Better."))
        server.patch.setattr(Segmenter, "load", lambda folder: loaded.append(folder.name) or server.model)
        assert client.get("/pleura/subjects/cycle").json()["phases"][0]["confidence"] == {}
        assert client.run("loose").is_success and loaded == ["v0001"]
