import os
from pathlib import Path

import pytest

import toy_trainer
from pleura.server.dmri import trainer
from pleura.studies.states import State
from pleura.studies.users import Role
from toy_server import toy_server

PASSWORD = "a long password"


def test_logins(server, newcomer, stored, tmp_path):
    user, users = newcomer, server.service.users
    users.add("first", PASSWORD, Role.REVIEWER)
    assert "Enter your name" in user.connect(server.address, " ")
    assert user.connect(server.address) == "This server needs a password."
    assert user.connect(server.address, password="wrong") == "The name or password is wrong."
    assert not user.panel.worklist.list.visible
    assert user.connect(f" {server.address.removeprefix('http://')}/ ", password=PASSWORD) == ""
    assert not user.panel.password.text and PASSWORD not in (tmp_path / "settings.ini").read_text()

    user.open()
    user.see()
    user.approval.review.checked = True
    users.add("second", PASSWORD, Role.ANNOTATOR)
    users.remove("first")
    assert "Your login has expired" in user.press("Ctrl+Return")
    assert "Close the subject" in user.connect(server.address, "second", PASSWORD)
    users.add("first", PASSWORD, Role.REVIEWER)
    user.connect(server.address, password=PASSWORD)
    assert user.press("Ctrl+Return") == "Submitted phase 0."
    assert set(stored("cycle_ph00").states.values()) == {State.REVIEWED}


def test_the_worklist_puts_finished_subjects_last_and_names_bad_files(studies, server, newcomer):
    (studies / "broken.nii.gz").write_bytes(b"no image")
    for phase in ("folder_ph1", "folder_ph2"):
        server.client.submit(phase)
    newcomer.connect(server.address)
    assert newcomer.worklist[-1] == "folder: 2 of 2 phases done"
    assert "broken.nii.gz" in newcomer.panel.worklist.problems.text


def test_a_proxy_in_the_environment_sees_nothing(server, newcomer, monkeypatch):
    monkeypatch.setenv("http_proxy", f"{server.address}/not-a-proxy")
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.delenv("NO_PROXY", raising=False)
    assert newcomer.connect(server.address) == ""


@pytest.mark.parametrize(
    ("minutes", "verdict"), [(toy_trainer.RUNS_ON, "Stopped."), (toy_trainer.SUCCEEDS, "Better.")]
)
def test_training_shows_its_progress_and_verdict(minutes, verdict, studies, newcomer, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(toy_trainer.__file__).parent), prepend=os.pathsep)
    monkeypatch.setattr(trainer, "train", toy_trainer.train)
    monkeypatch.setattr("PleuraLib.training._POLL_SECONDS", 0.05)
    user, panel = newcomer, newcomer.panel
    with toy_server(studies, train_minutes=minutes) as server:
        user.connect(server.address)
        user.click(panel.train_button)
        if minutes == toy_trainer.RUNS_ON:
            user.wait_until(lambda: (panel.training_progress.value, panel.verdict.text) == (25, "A quarter."))
            assert not panel.train_button.enabled
            user.click(panel.stop_button)
        user.wait_until(lambda: panel.verdict.text == verdict)
        assert panel.train_button.enabled
