"""Training the shipped model from simulated scans alone."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from pleura.errors import PleuraError
from pleura.networks.abcnet import ABCNet, ABCNetSize
from pleura.networks.click_head import ClickHead
from pleura.networks.confidence_head import ConfidenceHead
from pleura.networks.dlr import DLR, PRETRAINED_BACKBONE
from pleura.networks.edge_net import EdgeNet
from pleura.networks.runtime import placed
from pleura.segmentation.model import EdgeStage, Model
from pleura.segmentation.segmenter import Segmenter
from pleura.segmentation.standardisation import SCALE, learn_standard_median
from pleura.simulation.body import VOXEL_MM
from pleura.simulation.ct import read_textures
from pleura.simulation.fine_body import build_fine_body
from pleura.simulation.scans import simulate_scan
from pleura.simulation.sources import read_sources
from pleura.training import ranks
from pleura.training.clicks import ClickLoss
from pleura.training.confidence import ConfidenceLoss
from pleura.training.edges import EdgeLoss
from pleura.training.loop import time_spans
from pleura.training.optimisers import optimisers_for
from pleura.training.outlines import DelineationLoss
from pleura.training.run import Run
from pleura.training.simulated import Simulator
from pleura.training.slices import RecognitionLoss

# Each network's share of the time, in the order of training: the later ones learn from the earlier ones.
SHARES = {"dlr": 0.1, "abcnet": 0.45, "clicks": 0.03, "edges": 0.37, "confidence": 0.05}
RATES = {"dlr": 2e-3, "abcnet": 5e-3, "clicks": 6e-3, "edges": 3e-3, "confidence": 1e-2}
# At its full rate a trained network would first lose much of what it knows.
CONTINUED_RATES = {"dlr": 8e-4, "abcnet": 1.5e-3, "edges": 1.2e-3}
# Added to the logits of lung, kidney, liver and spleen: on real scans the solid organs come out too wide.
EDGE_OFFSETS = (0, -1.5, -1.5, -1.5)


def pretrain(
    anatomy: Path,
    output: Path,
    run: Run,
    *,
    leave_out: Collection[str] = (),
    start: Path | None = None,
    only: Collection[str] = (),
) -> None:
    """Train a model, or `only` some networks of the one in `start`, and write it to `output`."""
    if unknown := set(only) - set(SHARES):
        raise PleuraError(f"There is no network '{min(unknown)}'. Choose from {', '.join(SHARES)}.")
    if only and start is None:
        raise PleuraError("To train only some networks, give a model for the others with --start.")
    model = Model.load(start) if start else initial_model()
    rates = RATES | CONTINUED_RATES if start else dict(RATES)
    if model.edges is None and (not only or {"edges", "confidence"} & set(only)):
        if only and not {"edges", "confidence"} <= set(only):
            raise PleuraError(f"The model in {start} has no edge stage yet: train both edges and confidence.")
        edge_net, rates["edges"] = EdgeNet(), RATES["edges"]
        _load_imagenet(edge_net.backbone)
        model = replace(model, edges=EdgeStage(placed(edge_net), placed(ConfidenceHead())))
    sources = [source for source in read_sources(anatomy) if source.name not in leave_out]
    textures = read_textures([case for case in sorted(anatomy.iterdir()) if case.name not in leave_out])
    # Unseeded, or a resumed run would see the same scans again.
    rng = np.random.default_rng()
    simulator = Simulator(rng, model.standard_median, sources, textures)
    for name, span in time_spans({name: share for name, share in SHARES.items() if name in (only or SHARES)}):
        _train(name, span, rates[name], model, simulator, rng, run)
    ranks.from_leader(lambda: model.save(output))


def _train(
    name: str,
    span: tuple[float, float],
    rate: float,
    model: Model,
    simulator: Simulator,
    rng: np.random.Generator,
    run: Run,
) -> None:
    if name == "dlr":
        recognition = RecognitionLoss(model.dlr, model.windows, simulator.scans(), rng)
        run.stage(
            name, span, model.dlr, recognition, optimisers_for(model.dlr, rate, pretrained=model.dlr.backbone)
        )
    elif name == "abcnet":
        delineation = DelineationLoss(model.abcnet, simulator.scans(), rng)
        run.stage(name, span, model.abcnet, delineation, optimisers_for(model.abcnet, rate))
    elif name == "clicks":
        adam = torch.optim.Adam(model.click_head.parameters(), rate)
        run.stage(name, span, model.click_head, ClickLoss(model, simulator.scans(), rng), [adam])
    elif name == "edges":
        assert model.edges is not None
        network = model.edges.network
        run.stage(
            name,
            span,
            network,
            EdgeLoss(network, simulator.slabs(), rng),
            optimisers_for(network, rate, pretrained=network.backbone),
        )
        network.add_to_logits(EDGE_OFFSETS)
    else:
        assert model.edges is not None
        head = model.edges.confidence_head
        loss = ConfidenceLoss(head, Segmenter(model), simulator, rng)
        run.stage(name, span, head, loss, [torch.optim.Adam(head.parameters(), rate)])


def initial_model() -> Model:
    """ImageNet weights in DL-R's backbone, random ones elsewhere, and a scale learnt from simulated scans."""
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    body = build_fine_body(rng, voxel_mm=VOXEL_MM)
    median = round(learn_standard_median(simulate_scan(rng, body, 4)[0].array for _ in range(24)))
    # The paper's first two windows end at 150 and 750; on our scale that is too low to split soft tissues.
    windows = (round(median / 4), round(median * 1.1), SCALE[1])
    dlr = DLR()
    _load_imagenet(dlr.backbone)
    return Model(
        median, windows, placed(dlr), placed(ABCNet(ABCNetSize())), ABCNetSize(), placed(ClickHead())
    )


def _load_imagenet(backbone: nn.Module) -> None:
    from huggingface_hub import hf_hub_download

    weights = load_file(hf_hub_download(PRETRAINED_BACKBONE, "model.safetensors"))
    if backbone.get_parameter("conv1.weight").shape[1] == 1:
        weights["conv1.weight"] = weights["conv1.weight"].sum(dim=1, keepdim=True)
    backbone.load_state_dict({name: weights[name] for name in backbone.state_dict()})
