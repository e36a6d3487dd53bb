import json
from dataclasses import dataclass

import pytest
import torch

from pleura.studies.folder import ConflictError, StudiesFolder
from pleura.training.driver import Plan, is_gain, run_retraining
from pleura.training.versions import ModelVersions, Verdict

STEPS = 6


@dataclass
class Weight:
    value: float

    def save(self, folder):
        (folder / "model.json").write_text(json.dumps(self.value))


class Trainer:
    """Raises one weight from 0 for a fixed number of steps."""

    def __init__(self, path):
        self.folder, self.versions = StudiesFolder(path), ModelVersions(StudiesFolder(path))

    def run(self, labels, *, stop_after=None, stop_in_validation=False, during=lambda: None):
        self.steps, self.judged = 0, False

        def train(start, run):
            during()
            network = torch.nn.Linear(1, 1, bias=False)
            torch.nn.init.zeros_(network.weight)
            descent = torch.optim.SGD(network.parameters(), 1)
            run.stage("only", (0, 1), network, lambda: -network.weight.sum(), [descent], steps=STEPS)
            self.reached = network.weight.item()
            return Weight(self.reached)

        def judge(served, candidate, run):
            self.judged = True
            run.pause()
            return Verdict(True, "Better."), candidate

        def count(progress):
            self.steps += 1

        return run_retraining(
            self.folder,
            "dmri",
            lambda versions: Plan("toy", labels, train, judge, ["inherited"]),
            minutes=5,
            on_progress=count,
            should_stop=lambda: self.steps == stop_after or (stop_in_validation and self.judged),
        )


@pytest.fixture
def trainer(tmp_path):
    return Trainer(tmp_path)


def test_a_stopped_run_is_not_judged_and_goes_on_where_it_was(trainer):
    assert trainer.run({"a": "1"}, stop_after=2).version is None
    assert not trainer.judged and not trainer.versions.all()
    verdict = trainer.run({"a": "1"})
    assert (trainer.steps, verdict.version, verdict.trained_on) == (STEPS - 2, 1, ["a", "inherited"])
    assert trainer.versions.current() == 1 and not trainer.versions.unfinished.exists()


@pytest.mark.parametrize("labels", [{"a": "1", "b": "1"}, {"a": "2"}])
def test_new_labels_get_a_whole_run_from_the_weights_reached(trainer, labels):
    assert trainer.run({"a": "1"}, stop_in_validation=True).version is None
    reached = trainer.reached
    trainer.run(labels)
    assert trainer.steps == STEPS and trainer.reached == pytest.approx(2 * reached)


def test_what_was_learnt_from_a_withdrawn_image_is_dropped(trainer):
    trainer.run({"a": "1", "b": "1"}, stop_in_validation=True)
    reached = trainer.reached
    assert "b" not in trainer.run({"a": "1"}).trained_on
    assert trainer.reached == pytest.approx(reached)


@pytest.mark.parametrize(
    ("labels", "words"),
    [({"a": "1"}, "has trained counts"), ({"a": "2"}, "full time"), ({"b": "1"}, "dropped")],
)
def test_the_next_run_says_what_becomes_of_a_stopped_one(trainer, caplog, labels, words):
    caplog.set_level("WARNING", "pleura")
    trainer.run({"a": "1"}, stop_after=2)
    assert not caplog.text
    trainer.run(labels)
    assert words in caplog.text


def test_one_run_at_a_time(trainer, tmp_path):
    def second():
        with pytest.raises(ConflictError, match="already being trained"):
            Trainer(tmp_path).run({"a": "1"})

    assert trainer.run({"a": "1"}, during=second).version == 1


def test_a_gain_is_at_least_three_thousandths():
    assert is_gain(0.962, 0.965) and not is_gain(0.962, 0.9649) and not is_gain(0.962, 0.962)


def test_a_pinned_model_is_loaded_once_and_a_new_version_takes_over(trainer):
    read = []

    def load(folder):
        read.append(folder.name)
        return folder.name

    trainer.run({"a": "1"})
    first = trainer.versions.pinned()
    assert first.load(load) == trainer.versions.pinned().load(load) == "v0001"
    trainer.run({"a": "2"})
    assert trainer.versions.pinned().load(load) == "v0002" and read == ["v0001", "v0002"]
    assert first.folder.name == "v0001" and first.version != trainer.versions.pinned().version


@pytest.mark.parametrize("content", ["", "[]", '{"version": "x"}'])
def test_damaged_side_files_cost_no_model(trainer, content):
    for mark in "12":
        trainer.run({"a": mark})
    (trainer.versions.path / "current.json").write_text(content)
    (trainer.versions.folder(1) / "version.json").write_text(content)
    assert trainer.versions.current() == 2
    assert [verdict.version for verdict in trainer.versions.all()] == [1, 2]
    assert trainer.run({"a": "3"}).version == 3
