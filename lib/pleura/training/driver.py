"""How either app retrains: take the lock, train or resume, validate, and publish a version."""

import hashlib
import logging
import shutil
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from filelock import Timeout

from pleura.errors import PleuraError
from pleura.files import write_json
from pleura.studies.folder import ConflictError, StudiesFolder, read_side_file
from pleura.training import ranks
from pleura.training.loop import Progress
from pleura.training.run import Run, Stopped, rewind
from pleura.training.versions import ModelVersions, Verdict, model_files

logger = logging.getLogger(__name__)

# Ours: a smaller rise in a validation score is noise, and no reason to change models in mid-study.
LEAST_GAIN = 0.003

_STOPPED = Verdict(False, "Training was stopped. The next run goes on from here.")


class Saveable(Protocol):
    def save(self, folder: Path) -> None: ...


Candidate = TypeVar("Candidate", bound=Saveable)


@dataclass(frozen=True)
class Plan(Generic[Candidate]):
    """An app's part in one retraining. Under `torchrun` it is pickled, so build it from partials.

    `recipe` names the folder of checkpoints. `labels` maps the checksum of each training image to a text
    that changes when its label does. `train(start, run)` and `judge(served, candidate, run)` are given a
    model's folder, and may raise `Stopped`; `judge` also returns what to store, which may be part of the
    candidate. `inherited` has the checksums that the served model learnt from.
    """

    recipe: str
    labels: Mapping[str, str]
    train: Callable[[Path, Run], Candidate]
    judge: Callable[[Path, Candidate, Run], tuple[Verdict, Candidate]]
    inherited: Collection[str] = ()


def is_gain(before: float, after: float) -> bool:
    """Whether a validation score rose enough for the new model to replace the served one."""
    return round(after - before, 9) >= LEAST_GAIN


def training_lock(folder: StudiesFolder) -> AbstractContextManager[object]:
    """Held by whatever is making the folder's next model version."""
    try:
        return folder.lock("retrain").acquire(blocking=False)
    except Timeout:
        raise ConflictError("This studies folder is already being trained on.") from None


def run_retraining(
    folder: StudiesFolder,
    kind: str,
    make_plan: Callable[[ModelVersions], Plan[Candidate]],
    *,
    minutes: float,
    on_progress: Callable[[Progress], None] | None = None,
    should_stop: Callable[[], bool] | None = None,
) -> Verdict:
    """Train from the served model of this `kind`, and store the result as a version.

    `make_plan` is called once the lock is held. A stopped run is never judged: it keeps its checkpoints,
    and the next call resumes it.
    """
    if not minutes > 0:
        raise PleuraError(f"Training needs more than 0 minutes, not {minutes}.")
    versions = ModelVersions(folder, kind)
    with ExitStack() as held:

        def begin() -> tuple[int, Plan[Candidate], Path]:
            held.enter_context(training_lock(folder))
            base, plan = versions.current(), make_plan(versions)
            checkpoints = versions.unfinished / f"{plan.recipe}-from-{base}"
            _prepare_checkpoints(checkpoints, versions.folder(base), plan.labels)
            return base, plan, checkpoints

        def publish(candidate: Candidate) -> Verdict:
            try:
                run.pause()
                # The served model may have been rolled back meanwhile.
                verdict, candidate = plan.judge(versions.folder(), candidate, run)
            except Stopped:
                return _STOPPED
            data, trained_on = {**verdict.data, "from_version": base}, sorted({*plan.labels, *plan.inherited})
            return versions.add(candidate.save, replace(verdict, data=data, trained_on=trained_on))

        base, plan, checkpoints = ranks.from_leader(begin)
        run = Run(minutes, checkpoints, on_progress or Run.on_progress, should_stop or Run.should_stop)
        try:
            candidate = plan.train(versions.folder(base), run)
            return ranks.from_leader(lambda: publish(candidate))
        except Stopped:
            return _STOPPED
        except PleuraError:
            shutil.rmtree(versions.unfinished, ignore_errors=True)
            raise


def _prepare_checkpoints(checkpoints: Path, start: Path, labels: Mapping[str, str]) -> None:
    """Keep a stopped run's checkpoints only so far as the finished model's record will be true.

    With new labels its weights are kept and its time starts again. If it began from other weights, or
    learnt from an image that is no longer for training, it is dropped.
    """
    record = checkpoints / "run.json"
    earlier = read_side_file(record)
    model = hashlib.sha256(b"".join(file.read_bytes() for file in model_files(start))).hexdigest()
    had_begun = any(checkpoints.glob("[!.]*.pt"))
    if earlier.get("model") != model or not earlier.get("labels", {}).keys() <= labels.keys():
        shutil.rmtree(checkpoints, ignore_errors=True)
        note = "The stopped run is dropped, because its starting model or one of its images is gone."
    elif earlier.get("labels") != labels:
        rewind(checkpoints)
        note = "The labels have changed, so the stopped run goes on from its weights for the full time."
    else:
        note = "The stopped run goes on, and the time that it has trained counts."
    if had_begun:
        logger.warning(note)
    write_json(record, {"model": model, "labels": dict(labels)})
