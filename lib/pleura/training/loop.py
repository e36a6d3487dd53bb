"""The training loop of every network: a budget, cosine annealing, checkpoints and resuming."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import accumulate, pairwise
from pathlib import Path

import torch
from torch import nn

from pleura.errors import PleuraError
from pleura.files import replacing
from pleura.networks.runtime import device
from pleura.training import ranks

logger = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 60
WARM_UP_STEPS = 20
# The paper anneals from 0.01 to 0.00001.
FINAL_RATE_FRACTION = 0.001
MAX_GRADIENT_NORM = 5.0


@dataclass(frozen=True)
class Budget:
    """Training ends at whichever limit comes first. Time spent before a resume counts."""

    minutes: float = math.inf
    steps: float = math.inf


@dataclass
class Progress:
    steps: int = 0
    seconds: float = 0.0
    fraction: float = 0.0
    loss: float = 0.0  # a running mean


def time_spans(shares: Mapping[str, float]) -> list[tuple[str, tuple[float, float]]]:
    """Each stage's start and end, as fractions of a run that the stages share in these proportions."""
    ends = [0.0, *(end / sum(shares.values()) for end in accumulate(shares.values()))]
    return list(zip(shares, pairwise(ends), strict=True))


def fit(
    network: nn.Module,
    next_loss: Callable[[], torch.Tensor],
    optimisers: Sequence[torch.optim.Optimizer],
    budget: Budget,
    *,
    checkpoint: Path | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    should_stop: Callable[[], bool] | None = None,
) -> Progress:
    """Minimise `next_loss`, which draws a batch and runs the network, until the budget is spent.

    The caller sets the network's mode beforehand, so that it can freeze layers; it ends in evaluation
    mode. If `checkpoint` exists training resumes from it. A stopped run returns a fraction below 1.
    Under `torchrun` each process draws its own batch, and all end with the same weights.
    """
    groups = [group for optimiser in optimisers for group in optimiser.param_groups]
    peak_rates = [group["lr"] for group in groups]
    progress = Progress()
    if checkpoint and checkpoint.exists():
        progress = _restore(checkpoint, network, optimisers)
        groups = [group for optimiser in optimisers for group in optimiser.param_groups]
    ranks.copy_from_leader(list(network.state_dict().values()))
    started, saved_at = time.monotonic() - progress.seconds, progress.seconds
    progress.fraction = _spent(budget, progress)
    while _goes_on(progress, bool(should_stop and should_stop())):
        for group, peak in zip(groups, peak_rates, strict=True):
            group["lr"] = peak * _rate_factor(progress)
        loss = _step(network, next_loss, optimisers)
        progress.steps += 1
        progress.loss += (loss - progress.loss) / min(progress.steps, 100)
        progress.seconds = time.monotonic() - started
        progress.fraction = _spent(budget, progress)
        if on_progress:
            on_progress(progress)
        if checkpoint and progress.seconds - saved_at > CHECKPOINT_SECONDS:
            _save(checkpoint, network, optimisers, progress)
            saved_at = progress.seconds
    ranks.average([statistic for statistic in network.buffers() if statistic.is_floating_point()])
    if checkpoint:
        _save(checkpoint, network, optimisers, progress)
    network.eval()
    return progress


def _goes_on(progress: Progress, asked_to_stop: bool) -> bool:
    """Processes have clocks and signals of their own, but must use one rate and end at one step."""
    votes = torch.tensor([progress.fraction, progress.fraction >= 1, asked_to_stop], device=device())
    ranks.average([votes])
    fraction, finished, stopped = votes.tolist()
    if ranks.count() > 1:
        progress.fraction = 1.0 if finished else fraction
    return not (finished or stopped)


def _spent(budget: Budget, progress: Progress) -> float:
    if budget.minutes <= 0 or budget.steps <= 0:
        return 1.0
    return min(1.0, max(progress.seconds / (60 * budget.minutes), progress.steps / budget.steps))


def _rate_factor(progress: Progress) -> float:
    cosine = (1 + math.cos(math.pi * progress.fraction)) / 2
    warmth = min(1.0, (progress.steps + 1) / WARM_UP_STEPS)
    return warmth * (FINAL_RATE_FRACTION + (1 - FINAL_RATE_FRACTION) * cosine)


def _step(
    network: nn.Module, next_loss: Callable[[], torch.Tensor], optimisers: Sequence[torch.optim.Optimizer]
) -> float:
    network.zero_grad()
    loss = next_loss()
    loss.backward()
    loss = loss.detach()
    ranks.average([loss, *(weight.grad for weight in network.parameters() if weight.grad is not None)])
    if not loss.isfinite():
        raise PleuraError("Training diverged: the loss is no longer a number.")
    nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
    for optimiser in optimisers:
        optimiser.step()
    return loss.item()


def _save(
    path: Path, network: nn.Module, optimisers: Sequence[torch.optim.Optimizer], progress: Progress
) -> None:
    if not ranks.leads():
        return
    state = {
        "network": network.state_dict(),
        "optimisers": [optimiser.state_dict() for optimiser in optimisers],
        "progress": asdict(progress),
    }
    with replacing(path) as partial, partial.open("wb") as file:
        torch.save(state, file)
    logger.info(
        "%s: step %d, %.0f%%, loss %.4f", path.stem, progress.steps, 100 * progress.fraction, progress.loss
    )


def _restore(path: Path, network: nn.Module, optimisers: Sequence[torch.optim.Optimizer]) -> Progress:
    state = torch.load(path, map_location=device(), weights_only=True)
    network.load_state_dict(state["network"])
    for optimiser, saved in zip(optimisers, state["optimisers"], strict=True):
        optimiser.load_state_dict(saved)
    return Progress(**state["progress"])
