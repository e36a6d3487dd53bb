"""A folder that the first release's own code wrote opens whole."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from pleura.imaging.organs import Organ
from pleura.segmentation.segmenter import Segmenter
from pleura.studies.states import SCORABLE, State
from pleura.studies.store import Studies
from pleura.training.versions import ModelVersions
from toy_server import TRUTH, edited, toy_server

FIRST_RELEASE = "d22fd6b"
TESTS = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    root = tmp_path_factory.mktemp("first-release")
    command = ["git", "archive", FIRST_RELEASE, "lib", "model/dmri", "tests/toy_body.py"]
    archive = subprocess.run(command, cwd=TESTS.parent, capture_output=True)
    if archive.returncode:
        pytest.skip("the first release is not in this checkout's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(root, filter="data")
    script = shutil.copy(TESTS / "write_format_1.py", root / "tests")
    environment = os.environ | {"PYTHONPATH": str(root / "lib")}
    printed = subprocess.check_output([sys.executable, script, root / "studies"], env=environment)
    return root / "studies", json.loads(printed)


@pytest.fixture
def folder(written, tmp_path):
    return shutil.copytree(written[0], tmp_path / "studies")


def test_every_version_opens_as_it_was_and_opening_changes_nothing(folder, written):
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    studies, problems, expected = Studies(folder), [], written[1]
    assert [phase.id for _, phase, _ in studies.labelled(problems)] == list(expected["labels"])
    assert problems == studies.problems == []
    for phase_id, versions in expected["labels"].items():
        phase = studies.phase(phase_id)
        assert studies.current(phase).number == len(versions) == len(studies.history(phase))
        for number, version in enumerate(versions, 1):
            stored = studies.read_label(phase, number)
            assert json.loads(json.dumps(stored.version.to_json())) == version["record"]
            assert stored.label.flat.array.tolist() == version["flat"]
            unreadable = stored.label.unreadable
            assert (None if unreadable is None else unreadable.tolist()) == version["unreadable"]
    assert studies.read_label(studies.phase("cycle_ph00")).label.absent == {Organ.SPLEEN}
    assert (studies.person(studies.subject("cycle")), studies.pseudonym("123")) == (
        "P7",
        expected["pseudonym"],
    )
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def test_its_models_load_and_segment(folder, child):
    models = ModelVersions(Studies(folder))
    assert [(verdict.version, verdict.served) for verdict in models.all()] == [(1, True), (2, False)]
    assert models.folder().name == "v0001"
    image, truth = child[0]
    found = Segmenter.load(models.folder()).segment(image, organs=[Organ.RIGHT_LUNG]).label
    lung, true = found.mask(Organ.RIGHT_LUNG), truth.mask(Organ.RIGHT_LUNG)
    assert 2 * (lung & true).sum() / (lung.sum() + true.sum()) > 0.85


def test_its_logins_proposals_and_reviews_still_hold(folder, written):
    with toy_server(folder) as server:
        client = server.client
        assert client.get(f"/as/{written[1]['token']}/auth/token/valid").json()["role"] == "reviewer"
        for name in ("Ann", "ann"):
            client.log_in(name, f"password of {name}")
            assert client.get("/auth/token/valid").json()["username"] == name
        assert client.get("/info/").json()["train_stats"]["retrain"]["best_metric"] == 0.9
        states = client.submit("loose", edited()).json()["states"]
        assert (states["liver"], states["spleen"]) == ("edited", "accepted")
        assert client.submit("folder_ph1", edited()).status_code == 409
        # Only its first version holds this spleen, as accepted.
        saved = client.submit("cycle_ph00", TRUTH).json()
        assert (saved["version"], saved["states"]["spleen"]) == (3, "accepted")


def test_without_its_records_the_labels_stay_and_need_a_new_look(folder):
    (folder / "labels/history/cycle_ph00/versions.json").unlink()
    studies = Studies(folder)
    stored = studies.read_label(studies.phase("cycle_ph00"))
    assert (stored.version.number, stored.states[Organ.LIVER]) == (2, State.UNSEEN)
    assert len(stored.label.traced) == 6 and stored.only(SCORABLE).traced == ()


def test_once_a_server_has_read_its_labels_their_records_can_be_lost(folder):
    studies = Studies(folder)
    phase = studies.phase("cycle_ph00")
    expected = [(version.author, version.states) for version in studies.history(phase)]
    studies.pin(phase)
    (folder / "labels/history/cycle_ph00/versions.json").write_text("{")
    assert [(version.author, version.states) for version in Studies(folder).history(phase)] == expected
