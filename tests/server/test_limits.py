"""However many clients ask, only so much is in memory."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from live_server import wait_until
from pleura.annotation import cycle_jobs, predictions
from pleura.annotation.model_threads import MOST_AT_ONCE
from pleura.annotation.submissions import SentLabel
from pleura.imaging.formats import write_phases
from pleura.imaging.volume import Volume
from pleura.server.dmri import correction_routes
from pleura.server.http.turns import MOST_IN_HAND
from toy_body import SAGITTAL
from toy_server import TRUTH


def test_clicks_wait_their_turn_unread_and_block_nothing_else(server, client):
    release, running, read = threading.Event(), [], []
    read_upload = correction_routes.uploaded_label
    server.patch.setattr(
        correction_routes, "uploaded_label", lambda *given: read.append(1) or read_upload(*given)
    )
    server.patch.setattr(
        predictions, "refine", lambda *given: (running.append(1), release.wait(60), TRUTH)[-1]
    )
    click = {"organ": "liver", "outside": [SAGITTAL.to_world([9, 12, 5]).tolist()]}
    with ThreadPoolExecutor(10) as pool:
        replies = [
            pool.submit(client.upload, "POST", "/pleura/phases/loose/clicks", TRUTH, **click)
            for _ in range(10)
        ]
        try:
            wait_until(
                lambda: server.service.requests._waiting == 10 and len(read) >= MOST_IN_HAND and running[1:]
            )
            assert client.get("/info/").is_success
            assert (len(running), len(read)) == (MOST_AT_ONCE, MOST_IN_HAND)
        finally:
            release.set()
        assert all(reply.result().is_success for reply in replies)


def test_submits_wait_their_turn_unread(server, client):
    release, read, read_label = threading.Event(), [], SentLabel.read
    server.patch.setattr(
        SentLabel, "read", lambda *given: (read.append(1), release.wait(60), read_label(*given))[-1]
    )
    with ThreadPoolExecutor(7) as pool:
        replies = [pool.submit(client.submit, "loose") for _ in range(7)]
        try:
            wait_until(lambda: server.service.requests._waiting == 7 and len(read) >= MOST_IN_HAND)
            assert client.run("cycle_ph00").is_success
            assert len(read) == MOST_IN_HAND
        finally:
            release.set()
        assert all(reply.result().is_success for reply in replies)


def test_only_so_many_cycle_jobs_wait(server, client):
    def start(person):
        return client.post(
            "/pleura/subjects/cycle/propagate", data={"params": json.dumps({"client_id": person})}
        )

    release = threading.Event()
    server.model.hold = lambda: release.wait(60)
    server.patch.setattr(cycle_jobs, "MOST_UNFINISHED", 3)
    try:
        assert [start(person).status_code for person in "abcd"] == [200, 200, 200, 429]
        again = start("c").json()["id"]
    finally:
        release.set()
    wait_until(lambda: client.get(f"/pleura/jobs/{again}").json()["state"] == "done")
    assert start("d").is_success


def test_a_tiny_file_with_a_huge_field_of_view_is_refused_before_any_work(server, client):
    huge = Volume(np.ones((64, 64, 64), np.int16), np.diag([34.2, 34.2, 34.2, 1]))
    write_phases([huge, huge], server.folder / "huge.nii.gz")
    reply = client.run("huge_ph01")
    assert reply.status_code == 400 and "voxel size" in reply.json()["detail"]
    assert server.model.calls == []
