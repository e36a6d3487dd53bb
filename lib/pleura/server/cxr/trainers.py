"""What the training process runs. It starts sooner for not importing MONAI Label."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pleura.cxr.examples import Assumptions
from pleura.cxr.retraining import retrain
from pleura.server.training_worker import TrainingResult


def train_on_reads(
    studies: Path,
    minutes: float,
    on_progress: Callable[[float, str], None],
    should_stop: Callable[[], bool],
    own_patients: bool = False,
) -> TrainingResult:
    verdict = retrain(
        studies,
        minutes=minutes,
        assumed=Assumptions(own_patients=own_patients),
        on_progress=lambda progress: on_progress(progress.fraction, f"Step {progress.steps}"),
        should_stop=should_stop,
    )
    served_scores = verdict.scores if verdict.served else verdict.previous_scores
    return TrainingResult(verdict.reason, verdict.served, served_scores.get("auroc"))


def train_on_reads_of_distinct_patients(*arguments: Any) -> TrainingResult:
    return train_on_reads(*arguments, own_patients=True)  # type: ignore[misc]
