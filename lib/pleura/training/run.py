"""One training run, made of stages that each train one network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch

from pleura.files import replacing
from pleura.training.loop import Budget, Progress, fit


class Stopped(Exception):
    """The run was asked to stop. Its checkpoints are saved."""


@dataclass(frozen=True)
class Run:
    """`on_progress` gets the running stage's progress, with `fraction` counted over the whole run."""

    minutes: float
    checkpoints: Path | None = None
    on_progress: Callable[[Progress], None] = lambda progress: None
    should_stop: Callable[[], bool] = lambda: False

    def pause(self) -> None:
        """Raise `Stopped` if the run was asked to stop."""
        if self.should_stop():
            raise Stopped

    def part(self, span: tuple[float, float]) -> Self:
        """The part of this run between two fractions of its time."""
        start, share = span[0], span[1] - span[0]
        return replace(
            self,
            minutes=self.minutes * share,
            on_progress=lambda done: self.on_progress(replace(done, fraction=start + share * done.fraction)),
        )

    def stage(
        self,
        name: str,
        span: tuple[float, float],
        network: torch.nn.Module,
        next_loss: Callable[[], torch.Tensor],
        optimisers: Sequence[torch.optim.Optimizer],
        *,
        steps: float = float("inf"),
    ) -> None:
        """Train for a `span` of the run's time, given as two fractions, or for `steps` if sooner."""
        part = self.part(span)
        ended = fit(
            network.train(),
            next_loss,
            optimisers,
            Budget(part.minutes, steps),
            checkpoint=self.checkpoints / f"{name}.pt" if self.checkpoints else None,
            on_progress=part.on_progress,
            should_stop=self.should_stop,
        )
        if ended.fraction < 1:
            raise Stopped


def rewind(checkpoints: Path) -> None:
    """Give every stage of a stopped run its whole budget again, from the weights that it had reached."""
    for path in checkpoints.glob("[!.]*.pt"):
        state = torch.load(path, map_location="cpu", weights_only=True)
        with replacing(path) as partial, partial.open("wb") as file:
            torch.save(state | {"progress": {}}, file)
