"""The default recipe: fine-tune on a lab's labels, rehearsing simulated scans so as not to forget."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pleura.segmentation.model import Model
from pleura.training.cases import Case
from pleura.training.examples import Example, real_cases
from pleura.training.optimisers import optimisers_for
from pleura.training.outlines import DelineationLoss
from pleura.training.run import Run
from pleura.training.simulated import simulated_cases
from pleura.training.slices import RecognitionLoss

REHEARSED_SHARE = 0.35
DLR_SHARE = 0.08
DLR_RATE = 3e-4
ABCNET_RATE = 8e-4
# Weights part of the way from the start keep what was learnt, and fail less on scans unlike the lab's few.
KEPT_CHANGE = 0.7


def finetune(start: Model, examples: Sequence[Example], run: Run) -> Model:
    model = copy.deepcopy(replace(start, patch_networks={}))
    rng = np.random.default_rng()
    real, simulated = (
        real_cases(rng, examples, model.standard_median),
        simulated_cases(rng, model.standard_median),
    )

    def next_case() -> Case:
        return simulated() if rng.random() < REHEARSED_SHARE else real()

    recognition = RecognitionLoss(model.dlr, model.windows, next_case, rng)
    run.stage(
        "dlr",
        (0, DLR_SHARE),
        model.dlr,
        recognition,
        optimisers_for(model.dlr, DLR_RATE, pretrained=model.dlr.backbone),
    )
    delineation = DelineationLoss(model.abcnet, next_case, rng)
    run.stage("abcnet", (DLR_SHARE, 1), model.abcnet, delineation, optimisers_for(model.abcnet, ABCNET_RATE))
    for tuned, first in ((model.dlr, start.dlr), (model.abcnet, start.abcnet)):
        for weight, before in zip(tuned.state_dict().values(), first.state_dict().values(), strict=True):
            if weight.is_floating_point():
                weight.lerp_(before, 1 - KEPT_CHANGE)
    return model
