"""Retraining, as the training process runs it."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean

from pleura.server.training_worker import TrainingResult
from pleura.studies.store import Studies


def train(
    studies: Path, minutes: float, on_progress: Callable[[float, str], None], should_stop: Callable[[], bool]
) -> TrainingResult:
    from pleura.training.retrain import retrain

    verdict = retrain(
        Studies(studies),
        minutes=minutes,
        on_progress=lambda progress: on_progress(
            progress.fraction, f"Training, {progress.fraction:.0%} done."
        ),
        should_stop=should_stop,
    )
    scores = verdict.scores if verdict.served else verdict.previous_scores
    return TrainingResult(verdict.reason, verdict.served, fmean(scores.values()) if scores else None)
