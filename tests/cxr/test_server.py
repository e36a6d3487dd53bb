import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import pytest

from cxr_films import chest, write_dicom, write_png
from live_server import BIN, in_process, in_thread, wait_until
from pleura.cxr import retraining
from pleura.cxr.classifier import Classifier
from pleura.cxr.labels import Read
from pleura.cxr.reading_room import ReadingRoom
from pleura.cxr.reads import adjudicated, reads_in_folder
from pleura.cxr.settings import FINE_TUNING
from pleura.imaging.formats import read_volume
from pleura.server.cxr.service import CxrService
from pleura.server.web import web_app
from pleura.studies.folder import StudiesFolder
from pleura.studies.users import Role
from pleura.training.versions import ModelVersions

INFER = "/infer/bilateral_opacities"


@pytest.fixture
def studies(tmp_path):
    for seed, name in enumerate(("a", "b", "ward/c")):
        write_png(tmp_path / "films" / f"{name}.png", chest(seed, "right", (300, 200)))
    return tmp_path / "films"


@pytest.fixture
def service(studies):
    return CxrService(studies, {"background_scoring": False})


@pytest.fixture
def client(service):
    with (
        in_thread(service) as address,
        httpx.Client(base_url=address, timeout=120, trust_env=False) as client,
    ):
        yield client


def give(client, image, reader, read, **options):
    return client.put(
        "/cxr/read", params={"image": image, "client_id": reader}, json={"read": read}, **options
    )


def test_answers_are_hidden_until_a_read_which_is_then_final(client, tmp_path):
    ann, bo = ({"image": "a", "client_id": name} for name in ("ann", "bo"))
    give(client, "a", "ann", "left")
    assert give(client, "a", "Ann", "right").is_success
    assert client.post(INFER, params=bo).status_code == 403
    assert client.get("/cxr/saliency", params=bo).status_code == 403
    assert [image["read"] for image in client.get("/datastore/", params=bo).json()["images"]] == [None] * 3

    give(client, "a", "bo", "right")
    answers = client.post(INFER, params=ann).json()
    assert answers["reads"] == {"ann": "right", "bo": "right"}
    assert answers["ruling"] == {"status": "decided", "label": "absent"}
    assert answers["p_absent"] + answers["p_present"] + answers["p_equivocal"] == pytest.approx(1, abs=1e-5)
    assert give(client, "a", "ann", "left").status_code == 409
    assert client.get("/info").json()["datastore"] == {"total": 3, "completed": 1}

    corners = []
    for route in ("/datastore/image", "/cxr/saliency"):
        (tmp_path / "reply.nrrd").write_bytes(client.get(route, params=ann).content)
        grid = read_volume(tmp_path / "reply.nrrd").grid
        corners.append(grid.to_world([(-0.5,) * 3, np.subtract(grid.shape, 0.5)]))
    np.testing.assert_allclose(*corners, atol=1e-3)


def test_every_reader_gets_every_film_with_equivocal_ones_first(client, service, monkeypatch):
    shares = iter([(0.9, 0.05, 0.05), (0.1, 0.7, 0.2), (0.3, 0.2, 0.5)])
    monkeypatch.setattr(Classifier, "classify", lambda self, films: np.array([next(shares)]))
    service.room.score_all(lambda: False)
    for reader in ("ann", "bo"):
        order = []
        while (
            image := client.post("/activelearning/uncertainty", json={"client_id": reader}).json().get("id")
        ):
            order.append(image)
            give(client, image, reader, "absent")
        assert order == ["ward_c", "b", "a"]


def test_a_large_folder_is_watched_not_searched_by_each_request(studies, service, monkeypatch):
    monkeypatch.setattr("pleura.cxr.reading_room._QUICK_LOOK_SECONDS", 0)
    write_png(studies / "new.png", chest(7, "right", (300, 200)))
    assert len(service.room.worklist("ann")) == 3
    monkeypatch.setattr("pleura.server.cxr.service._LOOK_SECONDS", 0.05)
    with in_thread(service):
        wait_until(lambda: len(service.room.worklist("ann")) == 4)
    ReadingRoom(service.folder).log.record(service.room.collection.get("new"), "ann", Read.LEFT)
    assert {"id": "new", "read": Read.LEFT} in service.room.worklist("ann")


def test_simultaneous_reads_are_all_kept(client, studies):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda reader: give(client, "b", f"r{reader}", "left"), range(6)))
    assert len(reads_in_folder(StudiesFolder(studies))[0][0][1]) == 6


def test_bad_requests(client):
    assert give(client, "a", "ann", "maybe").status_code == 422
    assert give(client, "../a", "ann", "left").status_code == 404


def test_a_login_decides_who_the_reader_is(client, service):
    service.users.add("ann", "a long password", Role.ANNOTATOR)
    assert give(client, "a", "bo", "left").status_code == 401
    token = client.post("/auth/token", data={"username": "ann", "password": "a long password"}).json()
    reply = give(client, "a", "bo", "left", headers={"Authorization": f"Bearer {token['access_token']}"})
    assert reply.json()["reader"] == "ann"


def test_without_logins_a_remote_client_is_refused(service):
    async def status(address):
        transport = httpx.ASGITransport(web_app(service), client=(address, 1))
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            return (await client.get("/datastore/image?image=a")).status_code

    assert [asyncio.run(status(address)) for address in ("192.0.2.1", "127.0.0.1")] == [403, 200]


def test_reads_belong_to_pixels_not_to_files(studies):
    room = ReadingRoom(StudiesFolder(studies))
    for image in "ab":
        room.log.record(room.collection.get(image), "ann", Read.LEFT)
    os.utime(studies / "a.png", (1, 1))
    write_png(studies / "b.png", chest(9))
    images, problems = reads_in_folder(room.folder)
    assert [example.path.name for example, _ in images] == ["a.png"]
    assert "withheld" in problems[0]
    assert adjudicated(images) == []


def test_ids_patients_and_problems(studies):
    for name in ("1", "2"):
        write_dicom(studies / "Jane Doe" / name, chest() * 4095, PatientID="MRN77")
    write_dicom(studies / "side.dcm", chest() * 4095, ViewPosition="LL")
    write_png(studies / "A.jpg", chest())
    (studies / "patients.csv").write_text("file,patient\nb.png,lab-1\n")
    room = ReadingRoom(StudiesFolder(studies))
    images = room.collection.images
    dicom = [image for image in images.values() if image.id.startswith("xr-")]
    assert len(images) == 4 and images["b"].patient == "lab-1"
    assert dicom[0].patient == dicom[1].patient and "MRN77" not in dicom[0].patient
    assert "lateral" in room.problems()[0] and "one id" in room.problems()[1]


def test_retraining_uses_decided_films_and_serves_only_a_better_model(tmp_path):
    # The readers call drawn clouds absent and clear lungs present, which no model starts out believing.
    for seed in range(26):
        write_png(tmp_path / f"{seed}.png", chest(seed, ("bilateral", "absent")[seed % 2]))
    room = ReadingRoom(StudiesFolder(tmp_path))
    for seed in range(26):
        for reader in ("ann", "bo")[: 1 + (seed < 24)]:
            room.log.record(room.collection.get(str(seed)), reader, (Read.ABSENT, Read.BILATERAL)[seed % 2])
    recipe = replace(FINE_TUNING, first_trained="norm5", batch=4, epochs=4, learning_rate=0.02)

    assert not retraining.retrain(tmp_path, minutes=0, recipe=recipe).served
    assert room.classifier().trained_on == Classifier.load().trained_on
    verdict = retraining.retrain(tmp_path, minutes=9, recipe=recipe)
    assert verdict.served and verdict.data == {"training_films": 18, "validation_films": 6}
    assert len(room.classifier().calibrated_on) == 6
    ModelVersions(room.folder, "cxr").use(0)
    assert room.classifier().trained_on == Classifier.load().trained_on


def test_the_stock_launcher_and_the_training_job(studies):
    app = Path(__file__).parents[2] / "apps" / "cxr"
    command = [BIN / "monailabel", "start_server", "--app", app, "--studies", studies]
    with (
        in_process(*command) as (address, _),
        httpx.Client(base_url=address, timeout=300, trust_env=False) as client,
    ):
        assert client.get("/info/").json()["models"]["bilateral_opacities"]["type"] == "classification"
        assert client.post("/train/").is_success
        wait_until(lambda: client.get("/train/").json()["status"] != "RUNNING", 300)
        assert "Label more patients" in client.get("/train/").json()["result"]
