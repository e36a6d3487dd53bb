"""The default recipe: fine-tune on a lab's labels, rehearsing simulated scans so as not to forget."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pleura.files import shipped_model
from pleura.imaging.organs import ORGANS
from pleura.segmentation.model import Model
from pleura.training.cases import NextCase
from pleura.training.edges import EdgeLoss
from pleura.training.examples import Example, real_cases, with_structures
from pleura.training.loop import time_spans
from pleura.training.optimisers import optimisers_for
from pleura.training.outlines import DelineationLoss
from pleura.training.run import Run
from pleura.training.simulated import Simulator
from pleura.training.slices import RecognitionLoss

SHARES = {"dlr": 0.03, "abcnet": 0.52, "edges": 0.45}
REHEARSED_SHARE = 0.25
RELIT_CHANCE = 0.55
DLR_RATE = 3e-4
ABCNET_RATE = 8e-4
EDGE_RATE = 1.2e-3
# Weights part of the way from the start keep what was learnt, and fail less on scans unlike the lab's few.
KEPT_CHANGE = 0.7


def finetune(start: Model, examples: Sequence[Example], run: Run) -> Model:
    """A model without an edge stage gets the shipped model's to start from."""
    edges = start.edges or Model.load(shipped_model("dmri")).edges
    assert edges is not None
    model = copy.deepcopy(replace(start, patch_networks={}, edges=edges))
    rng, examples = np.random.default_rng(), with_structures(examples, frozenset(ORGANS))
    real, simulator = real_cases(rng, examples, model.standard_median), Simulator(rng, model.standard_median)

    def rehearsing(simulated: NextCase) -> NextCase:
        return lambda: simulated() if rng.random() < REHEARSED_SHARE else real()

    spans = dict(time_spans(SHARES))
    scans = rehearsing(simulator.scans())
    optimisers = optimisers_for(model.dlr, DLR_RATE, pretrained=model.dlr.backbone)
    run.stage(
        "dlr", spans["dlr"], model.dlr, RecognitionLoss(model.dlr, model.windows, scans, rng), optimisers
    )
    optimisers = optimisers_for(model.abcnet, ABCNET_RATE)
    run.stage("abcnet", spans["abcnet"], model.abcnet, DelineationLoss(model.abcnet, scans, rng), optimisers)
    assert model.edges is not None
    network = model.edges.network
    optimisers = optimisers_for(network, EDGE_RATE, pretrained=network.backbone)
    loss = EdgeLoss(network, rehearsing(simulator.slabs()), rng, RELIT_CHANCE)
    run.stage("edges", spans["edges"], network, loss, optimisers)
    for tuned, first in ((model.dlr, start.dlr), (model.abcnet, start.abcnet), (network, edges.network)):
        for weight, before in zip(tuned.state_dict().values(), first.state_dict().values(), strict=True):
            if weight.is_floating_point():
                weight.lerp_(before, 1 - KEPT_CHANGE)
    return model
