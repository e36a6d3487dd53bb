import os
from pathlib import Path
from unittest.mock import MagicMock

import pytest

import toy_trainer
from live_server import wait_until
from pleura.server.dmri import trainer
from pleura.studies.users import Role
from stock_plugin import Annotator, ErrorDialog
from toy_server import toy_server


@pytest.fixture(autouse=True)
def toy_training(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(toy_trainer.__file__).parent), prepend=os.pathsep)
    monkeypatch.setattr(trainer, "train", toy_trainer.train)


def ending(client):
    return wait_until(lambda: (status := client.get("/train/").json())["status"] != "RUNNING" and status)


def test_the_train_and_stop_buttons(server, client, tmp_path):
    annotator = Annotator(server.address, tmp_path)
    widget = annotator.widget
    widget.info["trainers"]["retrain"]["config"]["minutes"] = toy_trainer.RUNS_ON
    annotator.press(widget.onTraining)
    wait_until(lambda: client.get("/train/").json()["progress"] == 0.25)
    widget.ui.trainingProgressBar = bar = MagicMock()
    annotator.press(widget.monitorTraining)
    bar.setValue.assert_called_with(25)
    with pytest.raises(ErrorDialog, match="already running"):
        annotator.press(widget.onTraining)
    annotator.press(widget.onStopTraining)
    assert ending(client)["result"] == "Stopped."
    annotator.press(widget.monitorTraining)
    bar.setValue.assert_called_with(100)


@pytest.mark.parametrize(
    ("minutes", "cause"), [(toy_trainer.REFUSES, "no checked labels"), (toy_trainer.CRASHES, "exit status 9")]
)
def test_a_failed_run_gives_its_cause(client, minutes, cause):
    client.post("/train/retrain", json={"minutes": minutes})
    status = ending(client)
    assert status["status"] == "ERROR" and cause in status["result"]


def test_training_starts_by_itself_and_its_verdict_outlives_a_restart(studies):
    with toy_server(studies, train_every=2, train_minutes=toy_trainer.SUCCEEDS) as server:
        server.client.submit("cycle_ph00")
        assert server.client.get("/train/").json()["status"] == "NONE"
        server.client.submit("cycle_ph01")
        assert ending(server.client)["published"]
    with toy_server(studies) as server:
        stats = server.client.get("/info/").json()["train_stats"]["retrain"]
    assert (stats["best_metric"], stats["result"]) == (0.9, "Better.")


def test_with_logins_only_its_starter_or_a_reviewer_stops_a_run(server, client):
    def as_user(name, role=Role.ANNOTATOR):
        server.service.users.add(name, "a long password", role)
        return {"Authorization": f"Bearer {server.service.users.token(name, seconds=600)}"}

    starter, other, reviewer = as_user("starter"), as_user("other"), as_user("reviewer", Role.REVIEWER)
    client.headers.update(other)
    for stopper in (starter, reviewer):
        client.post("/train/retrain", json={"minutes": toy_trainer.RUNS_ON}, headers=starter)
        assert client.delete("/train/").status_code == 403
        assert "stopping" not in client.get("/train/").json()
        assert client.delete("/train/", headers=stopper).json()["stopping"]
        assert ending(client)["result"] == "Stopped."
