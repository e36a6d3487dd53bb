import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pytest
from monailabel.client.client import MONAILabelClient, MONAILabelClientException
from monailabel.interfaces.datastore import Datastore
from monailabel.interfaces.tasks.infer_v2 import InferTask
from monailabel.interfaces.tasks.train import TrainTask

from cxr_films import chest, write_png
from live_server import BIN, in_process, in_thread, wait_until
from pleura.cxr import retraining
from pleura.cxr.classifier import Classifier
from pleura.cxr.examples import Assumptions
from pleura.cxr.labels import Read
from pleura.cxr.reading import BlindedReading
from pleura.cxr.reads import reads_in_folder
from pleura.cxr.settings import FINE_TUNING
from pleura.errors import PleuraError
from pleura.imaging.formats import read_volume
from pleura.server.cxr.app import CxrApp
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
def app(studies):
    return CxrApp("", studies, {"background_scoring": False})


@pytest.fixture
def client(app):
    with (
        in_thread(app) as address,
        httpx.Client(base_url=address, timeout=120, trust_env=False) as client,
    ):
        yield client


def give(client, image, reader, read, **options):
    return client.put(
        "/cxr/read", params={"image": image, "client_id": reader}, json={"read": read}, **options
    )


def test_monai_labels_client_gets_an_answer_or_a_sentence(client, tmp_path):
    give(client, "a", "ann", "left")
    stock = MONAILabelClient(str(client.base_url), str(tmp_path), "ann")
    _, answer = stock.infer("bilateral_opacities", "a", {})
    assert answer == client.post(INFER, params={"image": "a", "client_id": "ann"}).json()
    with pytest.raises(MONAILabelClientException, match="no route GET /datastore/label"):
        stock.download_label("a", "final")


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


def test_every_reader_gets_every_film_with_equivocal_ones_first(client, app, monkeypatch):
    shares = iter([(0.9, 0.05, 0.05), (0.1, 0.7, 0.2), (0.3, 0.2, 0.5)])
    monkeypatch.setattr(Classifier, "classify", lambda self, films: np.array([next(shares)]))
    app.reading.catch_up(lambda: False)
    for reader in ("ann", "bo"):
        order = []
        while (
            image := client.post("/activelearning/uncertainty", json={"client_id": reader}).json().get("id")
        ):
            order.append(image)
            give(client, image, reader, "absent")
        assert order == ["ward_c", "b", "a"]


def test_a_large_folder_is_watched_not_searched_by_each_request(studies, app, monkeypatch):
    monkeypatch.setattr("pleura.studies.watching._QUICK_LOOK_SECONDS", 0)
    write_png(studies / "new.png", chest(7, "right", (300, 200)))
    assert len(app.reading.worklist("ann")) == 3
    monkeypatch.setattr("pleura.studies.watching.LEAST_PAUSE_SECONDS", 0.05)
    with in_thread(app):
        wait_until(lambda: len(app.reading.worklist("ann")) == 4)
    BlindedReading(app.folder).log.record(app.reading.collection.get("new"), "ann", Read.LEFT)
    assert {"id": "new", "read": Read.LEFT} in app.reading.worklist("ann")


def test_simultaneous_reads_are_all_kept(client, studies):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda reader: give(client, "b", f"r{reader}", "left"), range(6)))
    assert len(reads_in_folder(StudiesFolder(studies))[0][0][1]) == 6


def test_bad_requests(client):
    assert give(client, "a", "ann", "maybe").status_code == 422
    assert give(client, "../a", "ann", "left").status_code == 404


def test_a_login_decides_who_the_reader_is(client, app):
    app.users.add("ann", "a long password", Role.ANNOTATOR)
    assert give(client, "a", "bo", "left").status_code == 401
    token = client.post("/auth/token", data={"username": "ann", "password": "a long password"}).json()
    reply = give(client, "a", "bo", "left", headers={"Authorization": f"Bearer {token['access_token']}"})
    assert reply.json()["reader"] == "ann"


def test_without_logins_a_remote_client_is_refused(app):
    async def status(address):
        transport = httpx.ASGITransport(app.web_app(), client=(address, 1))
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            return (await client.get("/datastore/image?image=a")).status_code

    assert [asyncio.run(status(address)) for address in ("192.0.2.1", "127.0.0.1")] == [403, 200]


def test_no_count_shows_whether_a_changeable_read_matches_anothers(client, app):
    give(client, "a", "ann", "left")
    seen = []
    for read in Read:
        give(client, "a", "bo", read)
        with pytest.raises(PleuraError) as refusal:
            retraining.retrain(app.folder.path, assumed=Assumptions(own_patients=True))
        listing = client.get("/datastore/", params={"client_id": "bo", "output": "all"}).json()
        del listing["images"]
        following = client.post("/activelearning/uncertainty", json={"client_id": "bo"}).json()
        seen.append((client.get("/info").json(), listing, following, str(refusal.value)))
    assert all(one == seen[0] for one in seen)


def test_it_is_a_monai_label_app(app, studies):
    assert isinstance(app.model("bilateral_opacities"), InferTask) and isinstance(
        app.trainer(None), TrainTask
    )
    assert isinstance(store := app.datastore(), Datastore)
    for reader in ("ann", "bo"):
        app.reading.give("b", reader, Read.LEFT)
    assert (store.get_labeled_images(), store.get_unlabeled_images()) == (["b"], ["a", "ward_c"])
    assert store.get_image("a") == (studies / "a.png").read_bytes()
    by_id, by_path = (
        app.infer({"model": "bilateral_opacities", "image": image})["params"]
        for image in ("a", studies / "a.png")
    )
    assert by_id == by_path and by_id["label"] in {"present", "absent", "equivocal"}
    request = {"strategy": "random", "client_id": " Ann", "skip": ["a"]}
    assert app.next_sample(request) == {"id": "ward_c", "remaining": 2}


def test_batches_and_scoring_show_no_answer_and_leave_reads_changeable(client):
    give(client, "a", "ann", "left")
    options = {"params": {"run_sync": True}, "json": {"client_id": "ann"}}
    batch, scoring = (client.post(route, **options) for route in (f"/batch{INFER}", "/scoring/uncertainty"))
    assert batch.json()["result"].startswith("3 of 3") and scoring.json()["result"].startswith("3 of 3")
    assert "p_present" not in batch.text + scoring.text
    assert give(client, "a", "ann", "right").is_success


def test_with_logins_only_a_reviewer_may_have_an_upload_classified(client, app, studies):
    def status(name, role):
        app.users.add(name, "a long password", role)
        token = client.post("/auth/token", data={"username": name, "password": "a long password"}).json()
        headers = {"Authorization": f"Bearer {token['access_token']}"}
        return client.post(
            INFER, files={"file": ("x.png", (studies / "a.png").read_bytes())}, headers=headers
        )

    assert status("ann", Role.ANNOTATOR).status_code == 403
    assert "p_present" in status("bo", Role.REVIEWER).json()


def test_retraining_uses_decided_films_and_serves_only_a_better_model(tmp_path):
    # The readers call drawn clouds present, but the shipped model does not take them for opacities.
    for seed in range(26):
        write_png(tmp_path / f"{seed}.png", chest(seed, ("bilateral", "absent")[seed % 2]))
    reading = BlindedReading(StudiesFolder(tmp_path))
    for seed in range(26):
        for reader in ("ann", "bo")[: 1 + (seed < 24)]:
            reading.give(str(seed), reader, (Read.BILATERAL, Read.ABSENT)[seed % 2])
    recipe = replace(FINE_TUNING, first_trained="norm5", batch=4, epochs=8, learning_rate=0.01)
    retrain = partial(retraining.retrain, tmp_path, recipe=recipe)

    with pytest.raises(PleuraError, match="have no patient"):
        retrain()
    (tmp_path / "patients.csv").write_text("file,patient\n" + "".join(f"{n}.png,p{n}\n" for n in range(26)))
    with reading.folder.lock("retrain"), pytest.raises(PleuraError, match="already being trained"):
        retrain()
    assert not retrain(recipe=replace(recipe, epochs=0)).served
    assert reading.classifier().trained_on == Classifier.load().trained_on

    steps = []
    stopped = retrain(on_progress=lambda done: steps.append(done.steps), should_stop=lambda: len(steps) > 1)
    assert stopped.version is None and not stopped.scores
    verdict = retrain(on_progress=lambda done: steps.append(done.steps))
    assert steps == list(range(1, 37))
    assert verdict.served and verdict.data == {"training_films": 18, "validation_films": 6, "from_version": 0}
    assert len(reading.classifier().calibrated_on) == 6
    ModelVersions(reading.folder, "cxr").use(0)
    assert reading.classifier().trained_on == Classifier.load().trained_on


def test_the_stock_launcher_and_the_training_job(studies):
    folder = Path(__file__).parents[2] / "apps" / "cxr"
    command = [BIN / "monailabel", "start_server", "--app", folder, "--studies", studies]
    with (
        in_process(*command) as (address, _),
        httpx.Client(base_url=address, timeout=300, trust_env=False) as client,
    ):
        assert client.get("/info/").json()["models"]["bilateral_opacities"]["type"] == "classification"
        give(client, "a", "ann", "left")
        assert client.post("/train/", json={"each_film_own_patient": True}).is_success
        wait_until(lambda: client.get("/train/").json()["status"] != "RUNNING", 300)
        assert "Label more patients" in client.get("/train/").json()["result"]
