"""What the speed-ups cost in accuracy, and what a processor without bfloat16 gets."""

import os
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from inputs import PAPER, subject
from retraining_cases import organ_dice, real_studies
from timing import call

from pleura.imaging.formats import read_phases
from pleura.networks import runtime
from pleura.segmentation.segmenter import Segmenter


def without_bfloat16(scratch: Path) -> None:
    """With oneDNN held to AVX2, as on an older processor."""
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    [image] = read_phases(subject(scratch, PAPER) / "in" / "child.nii.gz", first=1)
    plain = dict.fromkeys(("channels_last", "channels_last_3d"), torch.contiguous_format)
    with mock.patch.object(runtime, "has_bf16", lambda: False):
        call("`segment` on AVX2", "320x320x35", partial(Segmenter.load().segment, image), 3)
        with mock.patch.multiple(torch, **plain):
            call(
                "the same in torch's plain layout", "320x320x35", partial(Segmenter.load().segment, image), 3
            )


def accuracy(scratch: Path) -> None:
    segmenter, scores = Segmenter.load(), []
    for fast in (True, False):
        with mock.patch.object(runtime, "has_bf16", lambda fast=fast: fast):
            found = [
                organ_dice(lambda image: segmenter.segment(image).label, studies, studies.subjects)
                for studies in map(real_studies, ("lungs", "chaos"))
            ]
        scores.append(np.concatenate(found))
    print(f"\nbfloat16 costs an organ at most {(scores[1] - scores[0]).max():.4f} of its mean Dice.")
