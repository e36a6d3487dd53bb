"""Against Debian's Orthanc.

Its version cannot be told which address to listen on, so the test runs itself again in a network namespace
whose only interface is loopback.
"""

import io
import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import requests

from live_server import isolated
from pleura.exchange import dicomweb
from pleura.studies.states import State
from pleura.studies.store import Studies
from scanner import IDENTIFIERS, PATIENT_ID, classic

PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
ROOT, LOGIN = "http://127.0.0.1:8042", ("lab", "test-password")


@contextmanager
def orthanc(folder):
    settings = {
        "StorageDirectory": str(folder / "orthanc"),
        "SyncStorageArea": False,
        "DicomServerEnabled": False,
        "AuthenticationEnabled": True,
        "RegisteredUsers": dict([LOGIN]),
        "Plugins": [str(PLUGIN)],
    }
    (folder / "orthanc.json").write_text(json.dumps(settings))
    with subprocess.Popen(["Orthanc", folder / "orthanc.json"], stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with suppress(requests.ConnectionError):
                    requests.get(ROOT)
                    break
                time.sleep(0.05)
            yield
        finally:
            server.kill()


def upload(datasets):
    for dataset in datasets:
        content = io.BytesIO()
        dataset.save_as(content, write_like_original=False)
        requests.post(f"{ROOT}/instances", content.getvalue(), auth=LOGIN).raise_for_status()


def test_pull_trace_and_store(pleura, images, marked_label, tmp_path, monkeypatch, request):
    if not (PLUGIN.exists() and shutil.which("Orthanc")):
        pytest.skip("Orthanc with its DICOMweb plugin is not installed")
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        again = [*isolated(), sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
        result = subprocess.run(again, capture_output=True, text=True, cwd=request.config.rootpath)
        assert "1 passed" in result.stdout, result.stdout
        return

    monkeypatch.setattr(dicomweb, "PAGE_SIZE", 2)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    url, slab = f"{ROOT}/dicom-web", images[0].with_array(images[0].array[..., :4])
    pull = ("import", "dicom", url, "--studies", "studies")
    assert "cannot be reached" in pleura(*pull, status=1)
    with orthanc(tmp_path):
        assert "HTTP 401" in pleura(*pull, status=1)
        (tmp_path / "netrc").write_text("machine 127.0.0.1 login {} password {}".format(*LOGIN))
        assert "HTTP 404" in pleura("import", "dicom", f"{ROOT}/wrong", "--studies", "studies", status=1)
        upload(classic(images[:2]))
        for number in range(4):
            upload(d for d in classic([slab], patient_id=f"other{number}") if number or d.InstanceNumber != 2)

        output = pleura(*pull, "--match", f"PatientID={PATIENT_ID}", "--child", "c1")
        output += pleura(*pull, status=1)
        assert "1 failed" in output
        assert "slice is missing" in output
        assert not any(text in output for text in IDENTIFIERS)
        studies = Studies("studies")
        assert len(studies.subjects) == 4
        phase = studies.phase("c1_v1_ph01")
        np.testing.assert_array_equal(phase.read().on(images[1].grid).array, images[1].array)

        studies.save_label(phase, marked_label, State.EDITED, author="annotator")
        export = ("export", "--studies", "studies", "--format", "dicom-seg", "--source", url, "--store", url)
        pleura(*export, "-o", "out")
        pleura(*export, "-o", "again")
        query = {"Level": "Instance", "Query": {"Modality": "SEG", "PatientID": PATIENT_ID}}
        (found,) = requests.post(f"{ROOT}/tools/find", json=query, auth=LOGIN).json()
        stored = requests.get(f"{ROOT}/instances/{found}/file", auth=LOGIN).content
        assert stored == Path("out/c1_v1_ph01.dcm").read_bytes()
