"""Pleura's own routes, as the Slicer extension uses them."""

import json
import threading

from typer.testing import CliRunner

from live_server import wait_until
from pleura.cli.main import app as cli
from pleura.imaging.organs import Organ
from pleura.studies.staleness import STALE
from toy_body import SAGITTAL
from toy_server import TRUTH, edited, same


def start_job(client, seed=None, **params):
    files = {"labels": client.file_of(seed, ".seg.nrrd")} if seed else None
    reply = client.post("/pleura/subjects/cycle/propagate", data={"params": json.dumps(params)}, files=files)
    return f"/pleura/jobs/{reply.raise_for_status().json()['id']}"


def ended(client, job):
    return wait_until(lambda: (status := client.get(job).json())["state"] != "running" and status)


def put(client, phase, label, **params):
    return client.upload("PUT", f"/pleura/phases/{phase}/label", label, **{"base_version": 0} | params)


def test_an_unsaved_seed_goes_round_and_states_follow_from_the_voxels(studies, client):
    client.post("/pleura/phases/cycle_ph00/segment")
    job = start_job(client, edited(), seeds=["cycle_ph00"])
    assert len(ended(client, job)["ready"]) == 5
    assert not (studies / "labels").exists()

    results = [client.label_in(client.get(f"{job}/phases/cycle_ph0{index}")) for index in range(3)]
    assert all(same(result, edited()) for result in results)
    states = [put(client, f"cycle_ph0{i}", results[i], seen=i < 2).json()["states"] for i in range(3)]
    assert [(s["liver"], s["spleen"]) for s in states] == [
        ("edited", "accepted"),
        ("accepted",) * 2,
        ("unseen",) * 2,
    ]
    [row] = [row for row in client.get("/pleura/worklist").json()["subjects"] if row["id"] == "cycle"]
    assert (row["phases"], row["done"]) == (5, 2)

    reopened = client.label_in(client.post("/pleura/phases/cycle_ph02/segment"))
    assert put(client, "cycle_ph02", reopened, base_version=1).json()["states"]["liver"] == "accepted"


def test_a_job_reports_progress_cancels_and_fails_with_a_cause(server, client):
    turns = threading.Semaphore(1)
    server.model.hold = turns.acquire
    job = start_job(client)
    wait_until(lambda: client.get(job).json()["ready"] == ["cycle_ph00"])
    client.delete(job)
    turns.release(5)
    status = ended(client, job)
    assert status["state"] == "cancelled" and len(status["ready"]) <= 2

    server.model.hold = lambda: 1 / 0
    assert "division by zero" in ended(client, start_job(client))["error"]


def test_conflicts_history_and_restore(studies, client):
    put(client, "loose", edited(), client_id="first")
    stale = put(client, "loose", TRUTH, client_id="second")
    assert stale.status_code == 409 and "first saved version 1" in stale.json()["detail"]
    assert put(client, "loose", TRUTH, base_version=1, seen=False).status_code == 409
    put(client, "loose", TRUTH, base_version=1, client_id="second")
    client.post("/pleura/phases/loose/restore", params={"version": 1, "client_id": "third"})
    assert same(client.label_in(client.get("/pleura/phases/loose/label")), edited())
    history = client.get("/pleura/phases/loose/history").json()
    assert [version["author"] for version in history["versions"]] == ["first", "second", "third"]

    listing = (
        CliRunner().invoke(cli, ["history", "loose", "--studies", str(studies), "--restore", "2"]).output
    )
    assert listing.splitlines()[-1].startswith("*  4")
    assert same(client.label_in(client.run("loose")), TRUTH)


def test_clicks_and_redo_change_one_organ(client):
    click = SAGITTAL.to_world([9, 12, 5]).tolist()
    clicked = client.label_in(
        client.upload("POST", "/pleura/phases/loose/clicks", edited(), organ="Liver", outside=[click])
    )
    assert (clicked.flat.array != edited().flat.array).nonzero() == (9, 12, 5)
    astray = client.upload("POST", "/pleura/phases/loose/clicks", TRUTH, organ="liver", inside=[[900, 0, 0]])
    assert "outside the image" in astray.json()["detail"]

    box = json.loads(client.post("/pleura/phases/loose/segment").headers["Pleura-Result"])["boxes"]["spleen"]
    assert box == [[9, 14, 34], [27, 34, 50]]
    without = edited().only(frozenset(Organ) - {Organ.SPLEEN})
    redone = client.upload("POST", "/pleura/phases/loose/redo", without, organ="spleen", box=box)
    assert same(client.label_in(redone), edited())


def test_an_organ_is_stale_from_its_seeds_change_until_it_is_accepted_again(client):
    def stale():
        return client.get("/pleura/subjects/cycle").json()["phases"][1]["stale"]

    put(client, "cycle_ph00", edited())
    carried = client.label_in(client.post("/pleura/phases/cycle_ph01/segment"))
    put(client, "cycle_ph01", carried)
    assert stale() == {}
    put(client, "cycle_ph00", edited(rows=2), base_version=1)
    assert stale() == {"liver": 0}
    details = json.loads(client.post("/pleura/phases/cycle_ph01/segment").headers["Pleura-Result"])
    assert details["flags"] == {"liver": [STALE]}
    put(client, "cycle_ph01", carried, base_version=1)
    assert stale() == {}
