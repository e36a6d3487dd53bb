"""The `paper` recipe: one ABCNet an organ, on patches, with the published settings (Akhtar et al. 2025)."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from pleura.errors import PleuraError
from pleura.imaging.boxes import Box
from pleura.imaging.organs import Organ
from pleura.networks.abcnet import PAPER_SIZE, ABCNet
from pleura.networks.runtime import channels_last, device, placed
from pleura.segmentation.crops import Crop
from pleura.segmentation.model import Model, PatchNetwork
from pleura.segmentation.patches import patch_shape, z_scored
from pleura.training.cases import Case, NextCase
from pleura.training.examples import Example, real_cases
from pleura.training.losses import outline_losses
from pleura.training.run import Run
from pleura.training.samples import weights_of
from pleura.training.slices import RecognitionLoss

STEPS = 50 * 200
BATCH = 4
ABCNET_RATE = 0.01
DLR_RATE = 0.00001
# Ours: the paper gives neither.
MOMENTUM = 0.9
DLR_SHARE = 0.1
# Table 2 numbers the axial, coronal and sagittal planes; these are the canonical axes across them.
_AXIS_OF_PLANE = {"0": 2, "1": 1, "2": 0}


def train_paper(start: Model, examples: Sequence[Example], run: Run, *, reflections: str = "") -> Model:
    """DL-R goes on from `start`. `reflections`, such as "01", mirrors half of the patches as in Table 2."""
    if not set(reflections) <= set(_AXIS_OF_PLANE):
        raise PleuraError(
            f"Reflections are made of 0 (axial), 1 (coronal) and 2 (sagittal), not '{reflections}'."
        )
    model = copy.deepcopy(replace(start, patch_networks={}, edges=None))
    rng = np.random.default_rng()
    recognition = RecognitionLoss(
        model.dlr, model.windows, real_cases(rng, examples, model.standard_median), rng
    )
    adam = torch.optim.Adam(model.dlr.parameters(), DLR_RATE)
    run.stage("dlr", (0, DLR_SHARE), model.dlr, recognition, [adam], steps=STEPS)
    organs = _organ_statistics(examples, model.standard_median)
    ends = np.linspace(DLR_SHARE, 1, len(organs) + 1).tolist()
    for index, (organ, (traced_in, mean, deviation)) in enumerate(organs.items()):
        patch = PatchNetwork(placed(ABCNet(PAPER_SIZE)), mean, deviation)
        loss = PatchLoss(patch, organ, real_cases(rng, traced_in, model.standard_median), rng, reflections)
        descent = torch.optim.SGD(patch.network.parameters(), ABCNET_RATE, MOMENTUM)
        run.stage(organ.key, (ends[index], ends[index + 1]), patch.network, loss, [descent], steps=STEPS)
        model.patch_networks[organ] = patch
    return model


def _organ_statistics(
    examples: Sequence[Example], standard_median: float
) -> dict[Organ, tuple[list[Example], float, float]]:
    """For each traced organ: its examples, and the mean and deviation of its voxels in them."""
    traced_in, moments = defaultdict(list), np.zeros((len(Organ) + 1, 3))
    for example in examples:
        case = Case.of(*example.read(), standard_median)
        for organ in case.boxes:
            mask = case.mask(organ) if case.unreadable is None else case.mask(organ) & ~case.unreadable
            if len(values := case.scan.array[mask].astype(np.float64)):
                traced_in[organ].append(example)
                moments[organ] += len(values), values.sum(), values @ values
    statistics = {}
    for organ in sorted(traced_in):
        mean, mean_square = moments[organ, 1:] / moments[organ, 0]
        statistics[organ] = traced_in[organ], float(mean), float(max(mean_square - mean**2, 1) ** 0.5)
    return statistics


class PatchLoss:
    """Draws patches from within and slightly around the organ, and returns the loss on them."""

    def __init__(
        self,
        patch: PatchNetwork,
        organ: Organ,
        next_case: NextCase,
        rng: np.random.Generator,
        reflections: str = "",
    ) -> None:
        self._patch, self._organ, self._next_case, self._rng = patch, organ, next_case, rng
        self._mirrored_axes = [1 + _AXIS_OF_PLANE[plane] for plane in set(reflections)]

    def __call__(self) -> torch.Tensor:
        batch = torch.stack([self._sample() for _ in range(BATCH)]).to(device())
        organs = torch.full((BATCH,), self._organ.value, device=device())
        # In float32: in bfloat16 the CPU's kernel gradients for maps this thin can come out as NaN.
        logits, _ = self._patch.network(channels_last(batch[:, :2]), organs)
        return outline_losses(logits, batch[:, 2], batch[:, 3]).mean()

    def _sample(self) -> torch.Tensor:
        case, shape = self._next_case(), patch_shape(self._organ)
        around = Crop.around(case.boxes[self._organ], case.scan.grid).box.clipped(case.flat.shape)
        lower = np.rint(self._rng.uniform(around.lower, around.upper) - np.divide(shape, 2))
        crop = Crop(Box(lower, lower + shape), shape)
        intensities, target = z_scored(self._patch, crop, case.scan), crop.of(case.mask(self._organ))
        sample = torch.stack([intensities, torch.zeros(shape), target, weights_of(case, self._organ, crop)])
        return sample.flip(self._mirrored_axes) if self._rng.random() < 0.5 else sample
