"""What the speed-ups cost in accuracy: int8 or bfloat16, folded batch norm, and DL-R's skimming."""

from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
from options import TRIAL
from retraining_cases import organ_dice, real_studies

from pleura.networks import runtime
from pleura.segmentation import recognition, segmenter

PLAIN = [
    (runtime, "has_bf16", lambda: False),
    (segmenter, "streamlined", lambda network: network),
    (recognition, "ALIKE_SCORES", -1),
]
ORGANS = ("left lung", "right lung", "left kidney", "right kidney", "liver", "spleen")


def mean_dice() -> np.ndarray:
    model = segmenter.Segmenter.load()
    found = [
        organ_dice(lambda image: model.segment(image).label, one, one.subjects[: 1 if TRIAL else None])
        for one in map(real_studies, ("lungs", "chaos"))
    ]
    return np.concatenate(found)


def accuracy(scratch: Path) -> None:
    fast = mean_dice()
    with ExitStack() as patches:
        for patch in PLAIN:
            patches.enter_context(mock.patch.object(*patch))
        plain = mean_dice()
    print("\n| organ | Dice in plain float32 | with the speed-ups |\n|---|---|---|")
    for row in zip(ORGANS, plain, fast, strict=True):
        print("| {} | {:.4f} | {:.4f} |".format(*row))
    print(f"\nThe speed-ups cost an organ at most {(plain - fast).max():.4f} of its mean Dice.")
