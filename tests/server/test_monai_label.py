"""What a MONAI Label user expects: its client, its Python interface, and models of their own."""

import json
import os
import re
import runpy
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from monailabel.client import MONAILabelClient
from monailabel.interfaces.datastore import Datastore
from monailabel.interfaces.tasks.infer_v2 import InferTask

import toy_trainer
from live_server import wait_until
from pleura.annotation import predictions
from pleura.errors import NotAllowedError, PleuraError
from pleura.imaging.formats import read_volume, write_volume
from pleura.imaging.label_files import read_label, write_label
from pleura.imaging.organs import LUNGS, Organ
from pleura.imaging.volume import Volume
from pleura.server.dmri import trainer
from pleura.server.launcher import load_app
from pleura.studies.users import Role
from stock_plugin import Annotator
from toy_body import SAGITTAL, toy_image
from toy_server import NAMES, TRUTH, edited, same, toy_server

ROOT = Path(__file__).parents[2]


@pytest.fixture
def toy_training(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(toy_trainer.__file__).parent), prepend=os.pathsep)
    monkeypatch.setattr(trainer, "train", toy_trainer.train)


def states(client, subject, index=0):
    return client.get(f"/pleura/subjects/{subject}").json()["phases"][index]["states"]


class Recording:
    """Notes which of the client's calls are made."""

    def __init__(self, address, folder):
        self.called, self._new = set(), lambda: MONAILabelClient(address, str(folder), "script")
        self._token = None

    def __getattr__(self, name):
        # A new one each time, as in the plugin: with a login, the client keeps its last Content-Length.
        client = self._new()
        client.update_auth(self._token)
        self.called.add(name)
        return getattr(client, name)


def test_every_call_of_the_client(toy_training, server, tmp_path):
    client = Recording(server.address, tmp_path)
    assert not client.auth_enabled()
    server.service.users.add("annotator1", "a long password", Role.ANNOTATOR)
    assert client.auth_enabled() and not client.auth_valid_token()
    client._token = client.auth_token("annotator1", "a long password")
    assert client.auth_valid_token()
    assert list(client.info()["scoring"]) == ["uncertainty"]

    image = client.next_sample("next_phase", {})["id"]
    for extension in (".nii.gz", ".nrrd", ".seg.nrrd"):
        result, details = client.infer("segmentation", image, {"result_extension": extension})
        assert result.endswith(extension) and same(read_label(Path(result), SAGITTAL), TRUTH)
    assert details["label_names"]["liver"] == 6
    assert json.loads(json.dumps(client.save_label(image, result)))["states"]["liver"] == "accepted"
    write_label(edited(), tmp_path / "label.nii.gz")
    client.save_label(image, str(tmp_path / "label.nii.gz"), "original", {"label_info": NAMES})
    assert list(client.datastore()["objects"][image]["labels"]) == ["original", "final"]
    for tag, expected in (("final", TRUTH), ("original", edited())):
        assert same(read_label(Path(client.download_label(image, tag)), SAGITTAL), expected)

    write_volume(toy_image(99), volume := tmp_path / "volume.nrrd")
    session = client.create_session(str(volume))["session_id"]
    assert client.get_session(session)["name"] == session
    for source in ({"session_id": session}, {"file": str(volume)}):
        assert same(read_label(Path(client.infer("propagation", "new", {}, **source)[0]), SAGITTAL), TRUTH)
    client.remove_session(session)
    assert client.get_session(session) == {}
    assert client.upload_image(str(volume), "new")["image"] in client.datastore()["objects"]

    client.train_start("retrain", {"minutes": toy_trainer.RUNS_ON})
    assert client.train_status(check_if_running=True)
    client.train_stop()
    wait_until(lambda: client.train_status()["status"] == "DONE")

    local = {"get_server_url", "set_server_url", "update_auth"}
    calls = {name for name in vars(MONAILabelClient) if not name.startswith("_")} - local
    assert calls - client.called == {"wsi_infer"}


def test_batch_inference_fills_only_what_nobody_checked(server, client):
    client.submit("loose", edited().only(frozenset({Organ.LIVER})))
    client.submit("folder_ph1", edited())
    client.post("/batch/infer/segmentation").raise_for_status()
    status = wait_until(lambda: (now := client.get("/batch/infer").json())["status"] != "RUNNING" and now)
    assert (len(status["images"]), status["failed"]) == (8, {})

    assert states(client, "loose") == {organ.key: "predicted" for organ in Organ} | {"liver": "edited"}
    assert same(client.label_in(client.get("/pleura/phases/loose/label")), edited())
    assert client.get("/pleura/phases/folder_ph1/history").json()["current"] == 1
    assert same(client.label_in(client.get("/datastore/label?label=folder_ph1&tag=original")), TRUTH)
    assert client.get("/info/").json()["datastore"]["completed"] == 2

    # It is nobody's work: it blocks no save, and gives way to what is carried from a correction.
    saved = client.upload("PUT", "/pleura/phases/cycle_ph00/label", edited(), base_version=0).json()
    assert (saved["states"]["liver"], saved["states"]["spleen"]) == ("edited", "accepted")
    assert same(client.label_in(client.run("cycle_ph01")), edited())
    assert client.post("/batch/infer/refine?run_sync=true").json()["images"] == []
    assert client.post("/batch/infer/other").status_code == 404


def test_scoring_on_request(client):
    assert client.get("/pleura/worklist").json()["subjects"][0]["need"] is None
    assert len(client.post("/scoring/uncertainty?run_sync=true").json()["images"]) == 8
    assert all(row["need"] is not None for row in client.get("/pleura/worklist").json()["subjects"])
    assert client.post("/scoring/?run_sync=true").json()["images"] == []


def test_scoring_names_a_phase_that_it_cannot_score(studies):
    write_volume(Volume(toy_image(9).array, np.diag([0.004, 0.004, 0.006, 1])), studies / "metres.nii.gz")
    with toy_server(studies) as server:
        result = server.client.post("/scoring/uncertainty?run_sync=true").json()["result"]
    assert result.startswith("8 of 9 phases were scored. It failed on metres.")


def test_flags_reach_the_worklist_and_a_stored_prediction(server, client):
    def flagging(*arguments, **options):
        for index, found in server.model.propagate(*arguments, **options):
            yield index, replace(found, flags={Organ.LIVER: ("It is odd.",)})

    server.patch.setattr(predictions, "propagate", flagging)
    client.post("/batch/infer/propagation?run_sync=true")
    assert all(row["flags"] == ["It is odd."] for row in client.get("/pleura/worklist").json()["subjects"])
    assert client.get("/pleura/subjects/loose").json()["phases"][0]["flags"] == {"liver": ["It is odd."]}
    reply = client.post("/pleura/phases/loose/segment")
    assert json.loads(reply.headers["Pleura-Result"])["flags"] == {"liver": ["It is odd."]}


def test_a_stock_folders_original_is_served_and_never_a_tracing(studies, client):
    original = studies / "labels/original/loose.nrrd"
    write_volume(TRUTH.flat.with_array(np.array([0, 0, 0, 0, 0, 0, 2, 1])[TRUTH.flat.array]), original)
    entry = {"labels": {"original": {"info": {"params": {"label_names": {"spleen": 1, "liver": 2}}}}}}
    (studies / "datastore_v2.json").write_text(json.dumps({"objects": {"loose": entry}}))
    assert list(client.get("/datastore/?output=all").json()["objects"]["loose"]["labels"]) == ["original"]
    label = client.label_in(client.get("/datastore/label?label=loose&tag=original"))
    assert same(label, TRUTH.only(frozenset({Organ.LIVER, Organ.SPLEEN})))
    assert client.submit("loose", label).json()["states"]["liver"] == "accepted"

    content = original.read_bytes()
    client.run("loose", "segmentation", save_label=True)
    assert same(client.label_in(client.get("/datastore/label?label=loose&tag=original")), TRUTH)
    assert [path.read_bytes() for path in studies.glob("labels/history/loose/original-*")] == [content]


def test_the_app_from_python(toy_training, server, tmp_path):
    app = server.service
    store = app.datastore()
    assert isinstance(store, Datastore) and isinstance(app.model("refine"), InferTask)
    sample = app.next_sample({"strategy": "next_phase"})
    np.testing.assert_array_equal(read_volume(Path(sample["path"])).array, toy_image(0).array)

    write_label(TRUTH.only(frozenset(LUNGS)), tmp_path / "lungs.seg.nrrd")
    assert store.save_label("loose", str(tmp_path / "lungs.seg.nrrd"), "final", {}) == "loose"
    assert len(app.batch_infer({"model": "segmentation", "images": ["loose", "none"]})["failed"]) == 1
    assert (store.get_labeled_images(), len(store.get_unlabeled_images())) == (["loose"], 7)
    assert store.get_labeled_images(labels=["liver"]) == []
    assert store.get_labels_by_image_id("loose") == {"final": "loose", "original": "loose"}
    [pair] = store.datalist()
    assert read_label(Path(pair["label"]), SAGITTAL).traced == LUNGS
    with pytest.raises(NotAllowedError):
        store.remove_image("loose")

    write_volume(toy_image(99), tmp_path / "outside.nrrd")
    session, _ = app.sessions().add_session(str(tmp_path / "outside.nrrd"))
    for source in ({"image": str(tmp_path / "outside.nrrd")}, {"session_id": session}):
        result = Path(app.infer({"model": "segmentation"} | source)["file"])
        assert same(read_label(result, SAGITTAL), TRUTH)
        result.unlink()
    assert app.train({"model": "retrain", "minutes": toy_trainer.SUCCEEDS})["published"]
    assert "loose" in app.scoring({"method": "uncertainty"})["images"]


def test_no_parameter_names_a_file_on_the_server(client, tmp_path):
    write_volume(toy_image(99), outside := tmp_path / "outside.nrrd")
    assert client.run(str(outside)).status_code == 404
    assert client.run("none", file=str(outside)).status_code == 404
    write_label(TRUTH, label := tmp_path / "label.nrrd")
    for key in ("label", "label_file"):
        reply = client.run(
            "loose", "refine", label_info=NAMES, selected_label_name="liver", **{key: str(label)}
        )
        assert "needs a label" in reply.json()["detail"]


def test_python_main_py(server, monkeypatch, capsys):
    monkeypatch.setattr(
        sys, "argv", ["main.py", "-s", str(server.folder), "-t", "infer", "-m", "segmentation"]
    )
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(ROOT / "apps/dmri/main.py"), run_name="__main__")
    result = Path(json.loads(capsys.readouterr().out)["file"])
    assert same(read_label(result, SAGITTAL), TRUTH)
    result.unlink()


@pytest.fixture
def lab_app(tmp_path):
    """An app folder with the manual's two examples, and the weights that they load."""
    folder = tmp_path / "myapp"
    (folder / "lib/infers").mkdir(parents=True)
    shutil.copy(ROOT / "apps/dmri/main.py", folder)
    page = (ROOT / "docs/own-models.md").read_text(encoding="utf-8")
    for code, name in re.findall(r"```python\n(# myapp/(\S+)\n.*?)```", page, re.DOTALL):
        (folder / name).write_text(code)

    # Scores for background and for one organ, which wins above the toy kidneys' brightness of 800.
    network = torch.nn.Conv3d(1, 2, 1)
    network.load_state_dict(
        {"weight": torch.tensor([0.0, 1]).view(2, 1, 1, 1, 1), "bias": torch.tensor([800.0, 0])}
    )
    (folder / "model").mkdir()
    torch.jit.script(network).save(folder / "model/liver.ts")
    bundle = folder / "model/spleen_segmentation"
    for name in ("configs", "models"):
        (bundle / name).mkdir(parents=True)
    torch.save(network.state_dict(), bundle / "models/model.pt")
    load = {"_target_": "LoadImaged", "keys": "image", "ensure_channel_first": True}
    argmax = {"_target_": "AsDiscreted", "keys": "pred", "argmax": True}
    inference = {
        "network_def": {"_target_": "torch.nn.Conv3d", "in_channels": 1, "out_channels": 2, "kernel_size": 1},
        "preprocessing": {"_target_": "Compose", "transforms": [load]},
        "postprocessing": {"_target_": "Compose", "transforms": [argmax]},
    }
    outputs = {"pred": {"channel_def": {"0": "background", "1": "spleen"}}}
    metadata = {
        "description": "A bundle.",
        "network_data_format": {"inputs": {"image": {}}, "outputs": outputs},
    }
    (bundle / "configs/inference.json").write_text(json.dumps(inference))
    (bundle / "configs/metadata.json").write_text(json.dumps(metadata))
    return folder


def test_a_labs_own_models_are_listed_and_propose_like_any_other(studies, lab_app, tmp_path):
    bright = toy_image(7).array > 800
    assert list(load_app(str(lab_app), studies, {}).info()["models"])[4:] == ["our_liver", "our_spleen"]
    with toy_server(studies, lab_app) as server:
        annotator = Annotator(server.address, tmp_path)
        annotator.next_sample(image="loose")
        annotator.paint("left_lung", TRUTH.mask(Organ.LEFT_LUNG))
        annotator.run("our_liver")
        np.testing.assert_array_equal(annotator.mask("liver"), bright)
        annotator.submit()
        saved = states(server.client, "loose")
        assert (saved["liver"], saved["left_lung"]) == ("accepted", "edited")

        done = server.client.post("/batch/infer/our_spleen?run_sync=true", json={"images": ["folder_ph1"]})
        assert done.json()["failed"] == {}
        label = server.client.label_in(server.client.get("/pleura/phases/folder_ph1/label"))
        np.testing.assert_array_equal(label.mask(Organ.SPLEEN), toy_image(5).array > 800)
        assert states(server.client, "folder")["spleen"] == "predicted"
        assert server.client.run("loose", "our_spleen", model_filename="../other.pt").status_code == 400

    (lab_app / "model/liver.ts").unlink()
    with pytest.raises(PleuraError, match="our_liver is not valid"):
        load_app(str(lab_app), studies, {})


def test_organs_that_a_labs_model_overlaps_stay_proposals(studies, lab_app, tmp_path):
    (lab_app / "lib/infers/our_spleen.py").unlink()
    image = toy_image(7)
    image.array[TRUTH.mask(Organ.LEFT_KIDNEY) | TRUTH.mask(Organ.RIGHT_KIDNEY)] = 0
    for organ in (Organ.RIGHT_LUNG, Organ.LIVER, Organ.SPLEEN):
        image.array.flat[np.flatnonzero(TRUTH.mask(organ))[:20]] = 900
    write_volume(image, studies / "loose.mha")
    with toy_server(studies, lab_app) as server:
        annotator = Annotator(server.address, tmp_path)
        annotator.next_sample(image="loose")
        annotator.run()
        annotator.run("our_liver")
        annotator.submit()
        saved = server.client.label_in(server.client.get("/pleura/phases/loose/label"))
        assert (saved.mask(Organ.LIVER).sum(), saved.mask(Organ.RIGHT_LUNG).sum()) == (40, 330)
        assert set(states(server.client, "loose").values()) == {"accepted"}
