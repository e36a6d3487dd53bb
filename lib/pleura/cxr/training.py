"""Training a classifier on labelled films."""

import hashlib
import logging
import math
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from pleura.cxr.calibration import fit_calibration
from pleura.cxr.classifier import Classifier, refuse_existing_model
from pleura.cxr.examples import FilmCase, classes_of
from pleura.cxr.labels import Answer
from pleura.cxr.losses import class_loss, lung_loss
from pleura.cxr.network import Architecture, OpacityNetwork
from pleura.cxr.sampling import FilmSampler, SoftLabel
from pleura.cxr.settings import Head, Recipe, Scheme
from pleura.cxr.splits import Split, folds, hold_out
from pleura.errors import PleuraError
from pleura.files import replacing
from pleura.networks.runtime import fast_precision, placed
from pleura.training import ranks
from pleura.training.loop import Progress
from pleura.training.run import Run

logger = logging.getLogger(__name__)

# Balanced sampling would repeat fewer equivocal films until they were learnt by heart.
MIN_EQUIVOCAL = 10
# Beside the lungs' own losses.
CLASS_WEIGHT = 0.5
UNFINISHED = ".unfinished"


@dataclass(frozen=True)
class FilmRun(Run):
    """A run with the model that it starts from, where None is ImageNet's weights, and its seed."""

    minutes: float = math.inf
    start: Classifier | None = None
    seed: int = 0

    @property
    def seen(self) -> frozenset[str]:
        return self.start.trained_on if self.start else frozenset()

    def key(self, *inputs: object) -> str:
        """A name for all that decides a result, so that no other run resumes from its files."""
        network = self.start and self.start.network
        origin = network and (network.classes.weight.tolist(), network.opacity.weight.tolist())
        return hashlib.sha256(repr((self.seed, origin, inputs)).encode()).hexdigest()[:16]

    def remembered(self, compute: Callable[["FilmRun"], np.ndarray], *inputs: object) -> np.ndarray:
        """What `compute` makes of `inputs`. It is kept for a resumed run, and its checkpoints are not."""
        if not self.checkpoints:
            return compute(self)
        own = self.checkpoints / self.key(self.minutes, *inputs)
        saved = own.with_suffix(".npy")
        if ranks.from_leader(saved.exists):
            return np.load(saved)
        result = compute(replace(self, checkpoints=own))
        if ranks.leads():
            with replacing(saved) as partial:
                np.save(partial, result)
            shutil.rmtree(own, ignore_errors=True)
        return result


@contextmanager
def resumable_run(
    output: Path,
    start: str,
    minutes: float | None,
    seed: int,
    on_progress: Callable[[Progress], None],
    *,
    of_model: bool = True,
) -> Iterator[FilmRun]:
    """A run whose checkpoints stay in `output` until the block succeeds.

    `start` is "imagenet", "shipped" or a model's folder. A run `of_model` refuses a folder that holds one.
    """
    if of_model:
        ranks.from_leader(lambda: refuse_existing_model(output))
    first = None if start == "imagenet" else Classifier.load(None if start == "shipped" else Path(start))
    limit = math.inf if minutes is None else minutes
    yield FilmRun(limit, output / UNFINISHED, on_progress, start=first, seed=seed)
    ranks.from_leader(lambda: shutil.rmtree(output / UNFINISHED, ignore_errors=True))


def save_model(classifier: Classifier, folder: Path) -> None:
    ranks.from_leader(lambda: classifier.save(folder))


def train(cases: Sequence[FilmCase], recipe: Recipe, run: FilmRun) -> Classifier:
    """Train on the labelled cases, less the patients that the recipe keeps for calibration."""
    cases = [case for case in cases if case.example.answer]
    if recipe.calibration_folds:
        return _calibrated_out_of_fold(cases, recipe, run)
    return train_on(*hold_out(cases, recipe.calibration_share, run.seed + 1, run.seen), recipe, run)


def train_on(
    training: Sequence[FilmCase], held_out: Sequence[FilmCase], recipe: Recipe, run: FilmRun
) -> Classifier:
    """Train on some cases and, if there are others, calibrate on those."""
    recipe = _feasible(recipe, training)
    training, held_out = relabelled(training, recipe.scheme), relabelled(held_out, recipe.scheme)
    require_both_answers(training, "Training")
    if recipe.calibration_share:
        require_both_answers(held_out, f"Calibration, on {recipe.calibration_share:.0%} of the patients,")
    classifier = fitted(training, recipe, run)
    if not held_out:
        return classifier
    calibration = fit_calibration(classifier.logits([case.film for case in held_out]), classes_of(held_out))
    return replace(classifier, calibration=calibration, calibrated_on=frozenset(c.digest for c in held_out))


def out_of_fold(
    splits: Sequence[Split],
    recipe: Recipe,
    run: FilmRun,
    learn: Callable[[Sequence[FilmCase], Recipe, FilmRun], Classifier],
    score: Callable[[Classifier, list[np.ndarray]], np.ndarray],
) -> list[np.ndarray]:
    """For each split, the scores of its held-out films by a model that learnt from the rest."""

    def scores(training: Sequence[FilmCase], test: Sequence[FilmCase]) -> np.ndarray:
        return run.remembered(
            lambda own: score(learn(training, recipe, own), [case.film for case in test]),
            recipe,
            identities(training),
            identities(test),
        )

    return [scores(*split) for split in splits]


def _calibrated_out_of_fold(cases: Sequence[FilmCase], recipe: Recipe, run: FilmRun) -> Classifier:
    """Trained on every case, and calibrated on what each fold's model says of the patients it lacked."""
    recipe = _feasible(recipe, cases)
    cases = relabelled(cases, recipe.scheme)
    splits = folds(cases, recipe.calibration_folds, run.seed + 1, run.seen)
    scored = [case for _, test in splits for case in test]
    require_both_answers(scored, "Calibration, on patients new to the starting model,")
    for training, _ in splits:
        require_both_answers(training, "Each fold's training")
    logits = np.concatenate(out_of_fold(splits, recipe, run, fitted, Classifier.logits))
    return replace(fitted(cases, recipe, run), calibration=fit_calibration(logits, classes_of(scored)))


def fitted(
    training: Sequence[FilmCase], recipe: Recipe, run: FilmRun, soft: Mapping[str, SoftLabel] | None = None
) -> Classifier:
    """An uncalibrated model. A film with a `soft` label, by its digest, teaches that instead of its own."""
    network = start_network(Architecture(recipe.head, 3 if recipe.scheme is Scheme.THREE_CLASS else 2), run)
    sampler = FilmSampler(training, recipe, soft)

    def next_loss(random: np.random.Generator) -> torch.Tensor:
        batch = sampler.batch(random)
        with fast_precision():
            output = network(batch.images)
        known = batch.has_class
        loss = class_loss(recipe.loss, output.classes[known], batch.classes[known]) if known.any() else 0
        if recipe.head is Head.PAPER:
            return torch.as_tensor(loss)
        return CLASS_WEIGHT * loss + lung_loss(output, batch.lungs, batch.opacity)

    optimise(network, next_loss, identities(training), recipe, run)
    seen = run.seen | {case.digest for case in training}
    return Classifier(network, trained_on=seen, mirrors=bool(run.start and run.start.mirrors))


def identities(cases: Sequence[FilmCase]) -> list[object]:
    """What training takes from each case, whichever folder the command is given in."""
    return [(case.digest, case.example.answer, case.example.read, case.example.boxes) for case in cases]


def relabelled(cases: Sequence[FilmCase], scheme: Scheme) -> list[FilmCase]:
    """The labelled cases, with equivocal ones treated as the scheme says."""
    kept = []
    for case in cases:
        answer = case.example.answer
        if answer is Answer.EQUIVOCAL and scheme is Scheme.AS_ABSENT:
            kept.append(replace(case, example=replace(case.example, answer=Answer.ABSENT, read=None)))
        elif answer and (answer is not Answer.EQUIVOCAL or scheme is Scheme.THREE_CLASS):
            kept.append(case)
    return kept


def require_both_answers(cases: Sequence[FilmCase], purpose: str) -> None:
    counts = Counter(case.example.answer for case in cases)
    if not (counts[Answer.PRESENT] and counts[Answer.ABSENT]):
        raise PleuraError(
            f"{purpose} needs at least 1 present and 1 absent film, and has {counts[Answer.PRESENT]} "
            f"and {counts[Answer.ABSENT]}. Label more patients' films."
        )


def start_network(architecture: Architecture, run: FilmRun) -> OpacityNetwork:
    torch.manual_seed(run.seed)
    network = OpacityNetwork(architecture, imagenet=run.start is None)
    if run.start:
        weights = run.start.network.state_dict()
        if run.start.network.architecture != architecture:
            del weights["classes.weight"], weights["classes.bias"]
        network.load_state_dict(weights, strict=False)
    return placed(network)


def optimise(
    network: OpacityNetwork,
    next_loss: Callable[[np.random.Generator], torch.Tensor],
    examples: Sequence[object],
    recipe: Recipe,
    run: FilmRun,
) -> None:
    """Train for the recipe's epochs over `examples`, or the run's minutes. It may raise `Stopped`."""
    network.freeze_before(recipe.first_trained)
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    # Without decay this is the paper's Adam.
    optimiser = torch.optim.AdamW(trained, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)
    name = run.key(recipe, examples)
    random = batch_generator(run, name)
    steps = math.ceil(recipe.epochs * len(examples) / (recipe.batch * ranks.count()))
    run.stage(name, (0, 1), network, lambda: next_loss(random), [optimiser], steps=steps)


def batch_generator(run: FilmRun, stage: str) -> np.random.Generator:
    """Seeded, unless the stage resumes: then it should not replay the batches that it began with."""
    resumes = run.checkpoints and (run.checkpoints / f"{stage}.pt").exists()
    return np.random.default_rng(None if resumes else run.seed + ranks.rank())


def _feasible(recipe: Recipe, training: Sequence[FilmCase]) -> Recipe:
    equivocal = sum(case.example.answer is Answer.EQUIVOCAL for case in training)
    calibrated = recipe.calibration_share or recipe.calibration_folds
    if recipe.scheme is not Scheme.THREE_CLASS or not calibrated or equivocal >= MIN_EQUIVOCAL:
        return recipe
    logger.info("%d equivocal films are too few to learn from: that answer will come from doubt.", equivocal)
    return replace(recipe, scheme=Scheme.DISREGARDED)
