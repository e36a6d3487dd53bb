"""ABCNet's training batches."""

from collections.abc import Sequence

import numpy as np
import torch

from pleura.networks.abcnet import ABCNet
from pleura.networks.runtime import channels_last, device, fast_precision
from pleura.training.cases import NextCase
from pleura.training.losses import context_loss, outline_losses
from pleura.training.samples import (
    Sample,
    deformed,
    draw_sample,
    with_carried_mask,
    with_clicks,
    with_corrected_slices,
    with_edit,
)

UNGUIDED_PER_BATCH = 5
CONTEXT_WEIGHT = 0.5


def batch_losses(
    network: ABCNet, samples: Sequence[Sample]
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Each crop's loss, the loss of the context, and the logits."""

    def batch(field: str) -> torch.Tensor:
        return torch.stack([getattr(sample, field) for sample in samples]).to(device())

    crops = channels_last(torch.stack([batch("intensities"), batch("guide")], dim=1))
    organs = torch.tensor([sample.organ.value for sample in samples], device=device())
    with fast_precision():
        logits, context = network(crops, organs)
    losses = outline_losses(logits, batch("target"), batch("weights"))
    return losses, context_loss(context, batch("context")), logits


class DelineationLoss:
    """Draws a batch and returns ABCNet's loss on it.

    One crop of each batch is guided: by a carried mask, by an edit, or by clicks or corrected slices on the
    worst answer that the network gave in the batch before, so that it learns to mend its own kind of mistake.
    """

    def __init__(self, network: ABCNet, next_case: NextCase, rng: np.random.Generator) -> None:
        self._network, self._next_case, self._rng = network, next_case, rng
        self._worst: tuple[Sample, torch.Tensor] | None = None

    def __call__(self) -> torch.Tensor:
        samples = [*(self._draw() for _ in range(UNGUIDED_PER_BATCH)), self._guided()]
        losses, of_context, logits = batch_losses(self._network, samples)
        worst = int(losses[:UNGUIDED_PER_BATCH].argmax())
        self._worst = samples[worst], (logits[worst] > 0).float().cpu()
        return losses.mean() + CONTEXT_WEIGHT * of_context

    def _draw(self) -> Sample:
        case = self._next_case()
        sample = draw_sample(self._rng, case)
        return sample if case.complete else deformed(self._rng, sample)

    def _guided(self) -> Sample:
        draw = self._rng.random()
        if self._worst and draw < 0.55:
            return (with_clicks if draw < 0.3 else with_corrected_slices)(self._rng, *self._worst)
        return (with_edit if draw < 0.72 else with_carried_mask)(self._rng, self._draw())
