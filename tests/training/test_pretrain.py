import json
import shutil
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from pleura.cli.main import app
from pleura.errors import PleuraError
from pleura.imaging.formats import write_phases
from pleura.imaging.organs import INNER_ORGANS
from pleura.imaging.volume import Volume
from pleura.networks.dlr import Backbone
from pleura.segmentation.model import Model
from pleura.simulation.fine_body import build_fine_body
from pleura.training import outlines, pretrain, simulated
from pleura.training.run import Run


@pytest.fixture
def anatomy(tmp_path, child, monkeypatch):
    """One label map, a stand-in for the ImageNet download, and coarse bodies, which are quicker to build."""
    case, flat = tmp_path / "anatomy" / "adult", child[0][1].flat
    write_phases([Volume(flat.array, np.diag([1.5, 1.5, 1.5, 1]) @ flat.affine)], case / "labels.nii.gz")
    names = {organ.value: "_".join(reversed(organ.key.split("_"))) for organ in INNER_ORGANS}
    (case / "labels.json").write_text(json.dumps(names))
    save_file(Backbone().state_dict(), tmp_path / "imagenet.safetensors")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *names: tmp_path / "imagenet.safetensors")
    monkeypatch.setattr(simulated, "build_fine_body", lambda *given: build_fine_body(*given, voxel_mm=3))
    monkeypatch.setattr(outlines, "UNGUIDED_PER_BATCH", 1)
    return case.parent


def run(*arguments):
    result = CliRunner().invoke(app, ["pretrain", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_pretrain_trains_every_network_and_makes_a_first_generation_model_whole(tmp_path, anatomy, segmenter):
    replace(segmenter.model, edges=None).save(tmp_path / "old")
    assert json.loads((tmp_path / "old" / "model.json").read_text())["format"] == 1
    run(anatomy, "-o", tmp_path / "new", "--minutes", 0.01, "--start", tmp_path / "old")
    old, new = Model.load(tmp_path / "old"), Model.load(tmp_path / "new")
    assert old.edges is None and new.edges.confidence_head.linear.weight.any()
    for name in ("dlr", "abcnet", "click_head"):
        assert not torch.equal(*(list(getattr(model, name).parameters())[-1] for model in (old, new)))
    assert {path.stem for path in (tmp_path / "new" / "checkpoints").glob("*.pt")} == set(pretrain.SHARES)

    shutil.rmtree(tmp_path / "new" / "checkpoints")
    run(anatomy, "-o", tmp_path / "next", "--minutes", 0.01, "--start", tmp_path / "new", "--only", "edges")
    same = {
        path.stem
        for path in (tmp_path / "next").glob("*.safetensors")
        if path.read_bytes() == (tmp_path / "new" / path.name).read_bytes()
    }
    assert same == set(pretrain.SHARES) - {"edges"}


@pytest.mark.parametrize(("only", "words"), [("edge", "no network 'edge'"), ("edges", "--start")])
def test_pretrain_names_a_wrong_choice_of_networks(tmp_path, only, words):
    with pytest.raises(PleuraError, match=words):
        pretrain.pretrain(tmp_path, tmp_path, Run(1), only=[only])


def test_a_new_model_starts_from_imagenet_and_a_scale_learnt_from_simulated_scans(tmp_path, anatomy):
    model = pretrain.initial_model()
    assert torch.equal(
        model.dlr.backbone.conv1.weight, load_file(tmp_path / "imagenet.safetensors")["conv1.weight"]
    )
    assert model.windows[0] < model.standard_median < model.windows[1] and 900 < model.standard_median < 2200
