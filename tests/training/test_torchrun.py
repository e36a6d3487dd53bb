"""Training in two real processes, on a network of their own: torch's store listens on every interface."""

import json
import os
import subprocess

import pytest
import torch
from PIL import Image

from cxr_films import case
from live_server import BIN, isolated
from pleura.cxr.classifier import Classifier
from pleura.imaging.formats import write_volume
from pleura.studies.states import State
from pleura.studies.store import Studies
from pleura.training.versions import ModelVersions

# Each process starts elsewhere and pulls towards its own rank. Only the second asks to stop.
TOY = """
import json, pathlib, torch
from pleura.training import ranks
from pleura.training.loop import Budget, fit

with ranks.joined():
    network, steps = torch.nn.Linear(1, 1, bias=False), []
    ended = fit(
        network,
        lambda: (network.weight - ranks.rank()).square().sum(),
        [torch.optim.SGD(network.parameters(), 0.4)],
        Budget(minutes=10),
        checkpoint=pathlib.Path("run.pt"),
        on_progress=steps.append,
        should_stop=lambda: ranks.rank() == 1 and len(steps) == 40,
    )
    pathlib.Path(f"{ranks.rank()}.json").write_text(json.dumps([ended.steps, network.weight.item()]))
"""


def torchrun(folder, *arguments):
    launch = [BIN / "torchrun", "--nproc-per-node", "2", "--master-addr", "127.0.0.1", *arguments]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(
        [*isolated(), *launch], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_gradients_are_averaged_and_all_stop_together(tmp_path):
    (tmp_path / "toy.py").write_text(TOY)
    torchrun(tmp_path, "toy.py")
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert first == second == [40, pytest.approx(0.5, abs=1e-4)]
    assert torch.load(tmp_path / "run.pt")["progress"]["steps"] == 40


def test_retraining_makes_one_version(tmp_path, child):
    image, truth = child[0]
    write_volume(image, tmp_path / "a.nii.gz")
    studies = Studies(tmp_path)
    studies.save_label(studies.phase("a"), truth, State.EDITED, author="test")
    printed = torchrun(tmp_path, "-m", "--", "pleura", "train", "--studies", ".", "--minutes", "0.02")
    assert printed.count("Version 1.") == 1
    assert [verdict.data["training"] for verdict in ModelVersions(studies).all()] == [["a"]]


def test_the_xray_model_trains(tmp_path):
    rows = ["file,patient,label"]
    for seed in range(10):
        Image.fromarray(case(seed, ("absent", "bilateral")[seed % 2]).film).save(tmp_path / f"{seed}.png")
        rows.append(f"{seed}.png,p{seed},{('absent', 'present')[seed % 2]}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    options = "labels.csv -o model --start shipped --epochs 1 --test-share 0"
    assert torchrun(tmp_path, "-m", "--", "pleura", "cxr", "train", *options.split()).count("Wrote") == 1
    shipped, trained = Classifier.load(), Classifier.load(tmp_path / "model")
    assert len(trained.trained_on - shipped.trained_on) == 8
    assert not torch.equal(trained.network.opacity.weight, shipped.network.opacity.weight)
