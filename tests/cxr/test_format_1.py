"""A studies folder as the first release wrote it. Its ids and hashes came from that release's code."""

import json
import shutil

import httpx
import numpy as np

from cxr_films import write_dicom, write_png
from live_server import in_thread
from pleura.cxr.classifier import SETTINGS, WEIGHTS, Classifier
from pleura.files import shipped_model, write_json
from pleura.server.cxr.app import CxrApp

DICOM_ID, TIME = "xr-bbd4ed3035d9", "2027-01-02T15:14:43+00:00"
SCRYPT = (
    "31279c9fa6c396c6316e674d5192196ea75e4068ddcf2c0205e7fede2ab0e6f5"
    "3497bfbb0228db542b35fd0ccdcb601c94c520d991b75e8023329e0c0ab70746"
)


def reads(digest, signature, *given):
    marks = {"time": TIME, "digest": digest, "signature": signature}
    return {"reads": [{"reader": a, "read": b, **marks, "unblinded": c} for a, b, c in given]}


FILES = {
    "pleura.json": {"format": 1},
    ".pleura/users.json": {
        "Ann": {"role": "annotator", "salt": "4fa2894fc8f534a4e94e7a8244ed191d", "scrypt": SCRYPT}
    },
    "reads/ward_a.json": reads("a554f0d51a3d", "11077167bc660b6b", ("ann", "right", False)),
    f"reads/{DICOM_ID}.json": reads(
        "237f90a33ec3",
        "5f24a905185f24b4",
        *(("ann", "left", False), ("ann", "bilateral", True), ("bo", "bilateral", False)),
    ),
    "models/cxr/current.json": {"version": 1},
    "models/cxr/v0001/version.json": {
        "served": True,
        "reason": "The new model is served.",
        "version": 1,
        "scores": {"auroc": 0.9},
        "previous_scores": {"auroc": 0.8},
        "data": {"training_films": 18, "validation_films": 6},
        "time": TIME,
    },
    f"models/cxr/v0001/{SETTINGS}": {
        "head": "lungs",
        "classes": 2,
        "calibration": {"scale": 0.5, "offsets": [0.0, -0.25], "doubt_edge": 0.2},
        "trained_on": "0031c04a3268 0159567ed085",
        "calibrated_on": "00509d9bd70b",
    },
}


def test_reads_logins_and_models_open_whole(tmp_path):
    ramp = np.add.outer(np.arange(256), np.arange(256) ** 2 // 256)
    write_png(tmp_path / "ward" / "a.png", ramp / 512)
    write_dicom(tmp_path / "IM1", ramp.T * 8, SOPInstanceUID="1.2.3", PatientID="MRN77")
    for name, content in FILES.items():
        write_json(tmp_path / name, content)
    (tmp_path / ".pleura" / "pseudonyms.key").write_text("0" * 64)
    shutil.copy(shipped_model("cxr") / WEIGHTS, tmp_path / "models" / "cxr" / "v0001")

    app = CxrApp("", tmp_path, {"background_scoring": False})
    with in_thread(app) as address, httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
        token = client.post("/auth/token", data={"username": "Ann", "password": "a long password"}).json()
        client.headers["Authorization"] = f"Bearer {token['access_token']}"
        listing = client.get("/datastore/").json()
        assert listing["images"] == [{"id": DICOM_ID, "read": "bilateral"}, {"id": "ward_a", "read": "right"}]
        assert listing["problems"] == []
        changes = [
            client.put("/cxr/read", params={"image": i}, json={"read": "left"}) for i in (DICOM_ID, "ward_a")
        ]
        assert [reply.status_code for reply in changes] == [409, 200]

    app.reading.give(DICOM_ID, "cy", "left")
    for name, content in FILES.items():
        stored = json.loads((tmp_path / name).read_text())
        assert stored["reads"][:-1] == content["reads"] if name.startswith("reads") else stored == content
    assert app.reading.collection.get(DICOM_ID).patient == "p-7347f69d00bb"
    assert [version.scores for version in app.reading.versions.all()] == [{"auroc": 0.9}]
    model = Classifier.load(tmp_path)
    assert (model.calibration.scale, len(model.trained_on), len(model.calibrated_on)) == (0.5, 2, 1)
