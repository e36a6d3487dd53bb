"""Training a classifier on labelled films."""

import hashlib
import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from pleura.cxr.calibration import fit_calibration
from pleura.cxr.classifier import Classifier
from pleura.cxr.examples import Case, split_by_patient, unseen
from pleura.cxr.labels import Answer
from pleura.cxr.losses import class_loss, lung_loss
from pleura.cxr.network import Architecture, OpacityNetwork
from pleura.cxr.sampling import Sampler, classes_of
from pleura.cxr.settings import Head, Recipe, Scheme
from pleura.errors import PleuraError
from pleura.files import replacing
from pleura.networks.runtime import fast_precision, placed
from pleura.training import ranks
from pleura.training.loop import Budget, Progress, fit

logger = logging.getLogger(__name__)

# Balanced sampling would repeat fewer equivocal films until they were learnt by heart.
MIN_EQUIVOCAL = 10
# Beside the lungs' own losses.
CLASS_WEIGHT = 0.5


@dataclass(frozen=True)
class Run:
    """What varies from one use of a recipe to the next."""

    # The model whose weights training starts from; None is ImageNet's.
    start: Classifier | None = None
    minutes: float = math.inf
    seed: int = 0
    # Where an interrupted run leaves what the same run can resume from.
    scratch: Path | None = None
    on_progress: Callable[[Progress], None] | None = None
    should_stop: Callable[[], bool] | None = None

    @property
    def seen(self) -> frozenset[str]:
        return self.start.trained_on if self.start else frozenset()

    def scratch_file(self, recipe: Recipe, examples: Sequence[object], suffix: str) -> Path | None:
        """Named for all that decides the result, so that no other run picks it up."""
        origin = self.start and self.start.network.classes.weight.tolist()
        key = hashlib.sha256(repr((recipe, self.seed, origin, examples)).encode()).hexdigest()[:16]
        return self.scratch and self.scratch / f"{key}{suffix}"

    def remembered(
        self, score: Callable[[], np.ndarray], recipe: Recipe, *parts: Sequence[Case]
    ) -> np.ndarray:
        """What `score` makes of a fold's parts, kept so that a resumed run does not train that fold again."""
        saved = self.scratch_file(
            recipe, [self.minutes, *([c.example for c in part] for part in parts)], ".npy"
        )
        if saved and saved.exists():
            return np.load(saved)
        scores = score()
        if saved and ranks.leads():
            with replacing(saved) as partial:
                np.save(partial, scores)
        return scores


def train(cases: Sequence[Case], recipe: Recipe, run: Run) -> Classifier:
    """Train on the labelled cases, less the patients that the recipe keeps for calibration."""
    cases = [case for case in cases if case.example.answer]
    if recipe.calibration_folds:
        return _calibrated_out_of_fold(cases, recipe, run)
    return train_on(*hold_out(cases, recipe.calibration_share, run.seed + 1, run.seen), recipe, run)


def hold_out(
    cases: Sequence[Case], share: float, seed: int, seen: Collection[str]
) -> tuple[list[Case], list[Case]]:
    """The rest, and about `share` of the cases, from patients with no film among those `seen`."""
    new = unseen(cases, seen)
    wanted = share * len(cases) / max(len(new), 1)
    held_out = new if wanted >= 1 else split_by_patient(new, (1 - wanted, wanted), seed)[1] if wanted else []
    kept = set(held_out)
    return [case for case in cases if case not in kept], held_out


def train_on(training: Sequence[Case], held_out: Sequence[Case], recipe: Recipe, run: Run) -> Classifier:
    """Train on some cases and, if there are others, calibrate on those."""
    recipe = _feasible(recipe, training)
    training, held_out = relabelled(training, recipe.scheme), relabelled(held_out, recipe.scheme)
    require_both_answers(training, "Training")
    if recipe.calibration_share:
        require_both_answers(held_out, f"Calibration, on {recipe.calibration_share:.0%} of the patients,")
    classifier = _fitted(training, recipe, run)
    if not held_out:
        return classifier
    calibration = fit_calibration(classifier.logits([case.film for case in held_out]), classes_of(held_out))
    return replace(classifier, calibration=calibration, calibrated_on=frozenset(c.digest for c in held_out))


def _calibrated_out_of_fold(cases: Sequence[Case], recipe: Recipe, run: Run) -> Classifier:
    """Trained on every case, and calibrated on what each fold's model says of the patients it lacked."""
    recipe = _feasible(recipe, cases)
    cases = relabelled(cases, recipe.scheme)
    parts = split_by_patient(cases, (1 / recipe.calibration_folds,) * recipe.calibration_folds, run.seed + 1)
    folds = [
        ([c for other in parts if other is not part for c in other], unseen(part, run.seen)) for part in parts
    ]
    scored = [case for _, test in folds for case in test]
    require_both_answers(scored, "Calibration, on patients new to the starting model,")
    for training, _ in folds:
        require_both_answers(training, "Each fold's training")

    def logits(training: Sequence[Case], test: Sequence[Case]) -> np.ndarray:
        films = [case.film for case in test]
        return run.remembered(lambda: _fitted(training, recipe, run).logits(films), recipe, training, test)

    calibration = fit_calibration(np.concatenate([logits(*fold) for fold in folds]), classes_of(scored))
    return replace(_fitted(cases, recipe, run), calibration=calibration)


def _fitted(training: Sequence[Case], recipe: Recipe, run: Run) -> Classifier:
    network = start_network(Architecture(recipe.head, 3 if recipe.scheme is Scheme.THREE_CLASS else 2), run)
    sampler = Sampler(training, recipe)

    def next_loss(random: np.random.Generator) -> torch.Tensor:
        batch = sampler.batch(random)
        with fast_precision():
            output = network(batch.images)
        loss = class_loss(recipe.loss, output.classes, batch.classes)
        if recipe.head is Head.PAPER:
            return loss
        return CLASS_WEIGHT * loss + lung_loss(output, batch.lungs, batch.opacity)

    optimise(network, next_loss, [case.example for case in training], recipe, run)
    return Classifier(network, trained_on=run.seen | {case.digest for case in training})


def relabelled(cases: Sequence[Case], scheme: Scheme) -> list[Case]:
    """The labelled cases, with equivocal ones treated as the scheme says."""
    kept = []
    for case in cases:
        answer = case.example.answer
        if answer is Answer.EQUIVOCAL and scheme is Scheme.AS_ABSENT:
            kept.append(replace(case, example=replace(case.example, answer=Answer.ABSENT, read=None)))
        elif answer and (answer is not Answer.EQUIVOCAL or scheme is Scheme.THREE_CLASS):
            kept.append(case)
    return kept


def require_both_answers(cases: Sequence[Case], purpose: str, least: int = 1) -> None:
    counts = Counter(case.example.answer for case in cases)
    if min(counts[Answer.PRESENT], counts[Answer.ABSENT]) < least:
        raise PleuraError(
            f"{purpose} needs at least {least} present and {least} absent, and has {counts[Answer.PRESENT]} "
            f"and {counts[Answer.ABSENT]}. Label more patients' films."
        )


def start_network(architecture: Architecture, run: Run) -> OpacityNetwork:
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
    run: Run,
) -> None:
    network.train()
    for name, stage in network.features.named_children():
        if name == recipe.first_trained:
            break
        stage.requires_grad_(False).eval()
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    # Without decay this is the paper's Adam.
    optimiser = torch.optim.AdamW(trained, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)
    checkpoint = run.scratch_file(recipe, examples, ".pt")
    # A resumed run should not replay the batches that it began with.
    random = np.random.default_rng(None if checkpoint and checkpoint.exists() else run.seed + ranks.rank())
    fit(
        network,
        lambda: next_loss(random),
        [optimiser],
        Budget(run.minutes, math.ceil(recipe.epochs * len(examples) / (recipe.batch * ranks.count()))),
        checkpoint=checkpoint,
        on_progress=run.on_progress,
        should_stop=run.should_stop,
    )
    if checkpoint:
        ranks.from_leader(checkpoint.unlink)


def _feasible(recipe: Recipe, training: Sequence[Case]) -> Recipe:
    equivocal = sum(case.example.answer is Answer.EQUIVOCAL for case in training)
    calibrated = recipe.calibration_share or recipe.calibration_folds
    if recipe.scheme is not Scheme.THREE_CLASS or not calibrated or equivocal >= MIN_EQUIVOCAL:
        return recipe
    logger.info("%d equivocal films are too few to learn from: that answer will come from doubt.", equivocal)
    return replace(recipe, scheme=Scheme.DISREGARDED)
