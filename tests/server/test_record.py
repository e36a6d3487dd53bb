"""The record stays true: a model's output never becomes a tracing, and nobody's work is undone or lost."""

import errno
import json
import os
import shutil

import numpy as np
import pytest

from live_server import wait_until
from pleura.batch.prediction import BatchPrediction
from pleura.batch.tasks import TaskRunner
from pleura.imaging.formats import read_volume, write_volume
from pleura.imaging.label import Label
from pleura.imaging.organs import LUNGS, Organ
from pleura.segmentation.prediction import Prediction
from pleura.studies.provenance import write_proposal
from pleura.studies.store import Studies
from pleura.training.versions import ModelVersions
from toy_body import SAGITTAL, toy_image
from toy_server import TRUTH, edited, same, toy_server

ACCEPTED = {organ.key: "accepted" for organ in Organ}


def states(client, subject="loose"):
    return client.get(f"/pleura/subjects/{subject}").json()["phases"][0]["states"]


def current(client, phase="loose"):
    return client.label_in(client.get(f"/pleura/phases/{phase}/label"))


def test_proposals_outlast_many_others_the_cache_and_a_restart(studies):
    with toy_server(studies) as server:
        label = server.client.label_in(server.client.post("/pleura/phases/loose/segment"))
        for voxel in range(8):
            flat = TRUTH.flat.array.copy()
            flat.flat[np.flatnonzero(flat == Organ.LIVER)[voxel]] = Organ.SKIN
            liver = Label(TRUTH.flat.with_array(flat)).only(frozenset({Organ.LIVER}))
            server.model.segment = lambda image, liver=liver, **_: Prediction(liver, {}, {Organ.LIVER: 1})
            box = [[9, 14, 34], [27, 34, 50]]
            label = server.client.label_in(
                server.client.upload("POST", "/pleura/phases/loose/redo", label, organ="liver", box=box)
            )
    shutil.rmtree(studies / ".pleura/cache")
    (studies / ".pleura/index.sqlite").unlink()
    with toy_server(studies) as server:
        assert server.client.submit("loose", label).json()["states"] == ACCEPTED


def test_a_proposal_that_cannot_be_logged_is_not_handed_out(client, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert client.post("/infer/segmentation?image=loose&output=json").status_code == 507


def test_a_neighbour_that_clicks_altered_is_still_the_models(client):
    client.post("/pleura/phases/loose/segment")
    click = SAGITTAL.to_world(np.argwhere(TRUTH.mask(Organ.LIVER))[0]).tolist()
    reply = client.upload("POST", "/pleura/phases/loose/clicks", TRUTH, organ="right_lung", inside=[click])
    assert client.submit("loose", client.label_in(reply)).json()["states"] == ACCEPTED | {
        "right_lung": "edited"
    }


def test_provenance_travels_in_files(studies, client, tmp_path):
    write_proposal(TRUTH, tmp_path / "result.nii.gz", given=[Organ.LIVER])
    sent = client.submit("folder_ph1", (tmp_path / "result.nii.gz").read_bytes())
    assert sent.json()["states"] == ACCEPTED | {"liver": "edited"}

    (studies / "labels/final/cycle_ph00.nii.gz").write_bytes(client.run("cycle_ph00").content)
    shutil.rmtree(studies / ".pleura/proposed")
    assert set(states(client, "cycle").values()) == {"predicted"}


def test_a_proposal_saved_by_another_program_is_known_by_its_voxels(studies, client):
    client.run("loose")
    write_volume(edited().flat.canonical(), studies / "labels/final/loose.nrrd")
    assert states(client) == dict.fromkeys(ACCEPTED, "predicted") | {"liver": "edited"}


def test_a_commands_result_is_known_after_it_has_lost_its_header(studies, client, tmp_path):
    client.submit("loose")
    output = tmp_path / "out"
    batch = BatchPrediction(output, ModelVersions(Studies(studies)).pinned(), TaskRunner())
    batch.segment([studies / "folder"])
    write_volume(read_volume(output / "ph1.nii.gz"), studies / "labels/final/folder_ph1.nii.gz")
    assert set(states(client, "folder").values()) == {"predicted"}
    assert client.submit("folder_ph2").json()["states"] == ACCEPTED


def test_reopening_a_review_makes_no_tracing_of_a_proposal(client):
    client.run("loose")
    client.upload("PUT", "/pleura/phases/loose/label", edited(), base_version=0, review=True)
    assert client.post("/pleura/phases/loose/reopen").json()["states"] == ACCEPTED | {"liver": "edited"}


def test_only_the_organs_that_were_seen_are_checked_or_reviewed(client):
    client.run("loose")
    put = client.upload("PUT", "/pleura/phases/loose/label", TRUTH, base_version=0, seen=["liver"])
    assert put.json()["states"] == dict.fromkeys(ACCEPTED, "unseen") | {"liver": "accepted"}
    put = client.upload(
        "PUT", "/pleura/phases/loose/label", TRUTH, base_version=1, seen=["skin"], review=True
    )
    assert put.json()["states"] == dict.fromkeys(ACCEPTED, "unseen") | {
        "liver": "accepted",
        "skin": "reviewed",
    }


def test_edits_to_one_proposal_are_merged_across_a_restart(studies):
    with toy_server(studies) as server:
        for person in "abc":
            server.client.run("loose", person=person)
        without_kidney = edited().only(frozenset(Organ) - {Organ.LEFT_KIDNEY})
        absent = Label(without_kidney.flat, frozenset({Organ.LEFT_KIDNEY}))
        server.client.upload("PUT", "/datastore/label?image=loose", absent, client_id="a").raise_for_status()
    with toy_server(studies) as server:
        saved = server.client.submit("loose", edited(organ=Organ.SPLEEN), person="b").json()["states"]
        assert saved == ACCEPTED | {"liver": "edited", "spleen": "edited", "left_kidney": "absent"}
        assert same(current(server.client), edited(without_kidney, organ=Organ.SPLEEN))
        assert server.client.submit("loose", edited(rows=2), person="c").status_code == 409


def test_two_windows_under_the_default_name_undo_nothing_silently(client):
    client.submit("loose")
    for _ in range(2):
        client.next_id("user-xyz", image="loose")
        client.run("loose", person="user-xyz")
    client.submit("loose", edited(), person="user-xyz").raise_for_status()
    assert client.submit("loose", edited(organ=Organ.SPLEEN), person="user-xyz").status_code == 409
    assert same(current(client), edited())


def test_one_person_may_undo_their_own_edit(client):
    client.next_id(image="loose")
    client.run("loose")
    client.submit("loose", edited()).raise_for_status()
    assert client.submit("loose").json()["states"] == ACCEPTED


def test_two_organs_grown_into_one_place_conflict(client):
    gap = np.argwhere(TRUTH.flat.array == Organ.SKIN)[200]
    replies = []
    for person in "ab":
        client.run("loose", person=person)
    for person, organ in (("a", Organ.LIVER), ("b", Organ.SPLEEN)):
        flat = TRUTH.flat.array.copy()
        flat[tuple(gap)] = organ
        replies.append(client.submit("loose", Label(TRUTH.flat.with_array(flat)), person=person))
    assert [reply.status_code for reply in replies] == [200, 409]


@pytest.mark.parametrize("route", ["next sample", "download", "nameless download"])
def test_a_label_for_a_replaced_image_is_refused_whoever_has_the_new_one(studies, route):
    def open_as(client, person):
        if route == "next sample":
            client.next_id(person, image="loose")
            client.delete("/pleura/lease", params={"client_id": person})
        client.get("/datastore/image", params={"image": "loose", "client_id": person * (route == "download")})

    with toy_server(studies) as server:
        open_as(server.client, "early")
        write_volume(toy_image(99), studies / "loose.mha")
        open_as(server.client, "late")
    with toy_server(studies) as server:
        refused = server.client.submit("loose", person="early")
        assert refused.status_code == 409 and "has changed on the server" in refused.json()["detail"]
        server.client.run("loose", person="late")
        assert server.client.submit("loose", person="late").is_success


def test_a_label_follows_its_renamed_image_and_is_listed_without_one(studies, client):
    client.submit("loose")
    client.submit("loose", edited())
    (studies / "loose.mha").rename(studies.parent / "away.mha")
    [problem] = client.get("/datastore/").json()["problems"]
    assert "label of loose is not used" in problem

    (studies.parent / "away.mha").rename(studies / "renamed.mha")
    wait_until(lambda: not client.get("/datastore/").json()["problems"])
    assert same(current(client, "renamed"), edited())
    assert len(client.get("/pleura/phases/renamed/history").json()["versions"]) == 2


@pytest.mark.parametrize("content", [b"", b"\x00\xff junk", b"[]", b'{"status": 3, "versions": [7]}'])
def test_no_damaged_side_file_costs_a_label_or_the_server(studies, content):
    with toy_server(studies) as server:
        server.client.run("loose")
        server.client.submit("loose", edited())
        server.client.put("/pleura/subjects/cycle/skip", json={"reason": "Motion."})
    side_files = [*studies.rglob("*.json"), *studies.rglob("*.sqlite"), *studies.glob(".pleura/proposed/*")]
    for path in [*side_files, studies / ".pleura/last_training.json", studies / "people.json"]:
        path.write_bytes(content)
    with toy_server(studies) as server:
        client = server.client
        assert client.get("/info/").json()["datastore"]["completed"] == 1
        assert client.get("/pleura/worklist").is_success and client.get("/train/").json()["status"] == "NONE"
        assert same(current(client), edited())
        saved = client.submit("loose", edited(rows=2)).json()
        assert (saved["version"], saved["states"]) == (2, ACCEPTED | {"liver": "edited"})


def test_an_uploads_name_outlives_a_restart_and_hides_no_other_image(studies, tmp_path):
    write_volume(toy_image(99), tmp_path / "volume.nrrd")
    upload = {"file": ("volume.nrrd", (tmp_path / "volume.nrrd").read_bytes())}
    with toy_server(studies) as server:
        form = {"params": json.dumps({"client_id": "a"})}
        ids = {
            server.client.put("/datastore/", params={"image": name}, files=upload, data=form).json()["image"]
            for name in ("loose", "Doe Jane")
        }
    [pseudonym] = ids
    with toy_server(studies) as server:
        client = server.client
        assert client.submit("Doe Jane", person="b").json()["image"] == pseudonym
        assert client.submit("loose", person="a").json()["image"] == pseudonym
        assert client.submit("loose", TRUTH.only(frozenset(LUNGS)), person="b").json()["image"] == "loose"
        assert client.next_id("a", image="loose") == "loose"
        assert client.submit("loose", person="a").json()["image"] == "loose"


def test_a_skipped_subject_comes_last_and_is_passed_over(client):
    assert client.put("/pleura/subjects/cycle/skip", json={"reason": " "}).status_code == 400
    client.put("/pleura/subjects/cycle/skip?client_id=a", json={"reason": "Motion."}).raise_for_status()
    last = client.get("/pleura/worklist").json()["subjects"][-1]
    assert (last["id"], last["skipped"]["author"], last["skipped"]["reason"]) == ("cycle", "a", "Motion.")
    assert client.next_id() == "folder_ph1"
    client.delete("/pleura/subjects/cycle/skip")
    assert client.next_id("b") == "cycle_ph00"
