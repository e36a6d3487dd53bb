"""The paper's optional first stage: learning the findings of CheXpert or of NIH's ChestX-ray14."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from pleura.cxr.augmentation import FilmSample, augmented
from pleura.cxr.classifier import Classifier
from pleura.cxr.examples import FilmCase
from pleura.cxr.losses import known_loss
from pleura.cxr.network import Architecture
from pleura.cxr.preprocessing import read_film
from pleura.cxr.settings import Head, Recipe
from pleura.cxr.training import FilmRun, optimise, start_network
from pleura.errors import PleuraError
from pleura.networks.runtime import device, fast_precision
from pleura.table_reading import TableRow, read_table

logger = logging.getLogger(__name__)

FINDINGS = (
    "lung_opacity",
    "edema",
    "consolidation",
    "pneumonia",
    "atelectasis",
    "pneumothorax",
    "pleural_effusion",
    "support_devices",
)
NIH_FINDINGS = (
    *("atelectasis", "cardiomegaly", "consolidation", "edema", "effusion", "emphysema", "fibrosis", "hernia"),
    *("infiltration", "mass", "nodule", "pleural_thickening", "pneumonia", "pneumothorax"),
)
# A finding that the report does not mention is absent; an uncertain one (-1) is left out of the loss.
_TARGETS = {"": 0.0, "0": 0.0, "1": 1.0, "-1": np.nan}


@dataclass(frozen=True)
class Findings:
    path: Path
    targets: tuple[float, ...]


def read_findings(table: Path) -> list[Findings]:
    """The frontal films of CheXpert's train.csv, whose paths begin with the name of the table's folder."""
    rows = [
        row for row in read_table(table, ("path", *FINDINGS)) if row["frontal_lateral"].lower() != "lateral"
    ]
    if not rows:
        raise PleuraError(f"{table} lists no frontal films.")
    skipped = 0 if (table.parent / rows[0]["path"]).exists() else 1
    return [
        Findings(table.parent.joinpath(*Path(row["path"]).parts[skipped:]), _targets(row)) for row in rows
    ]


def _targets(row: TableRow) -> tuple[float, ...]:
    try:
        return tuple(_TARGETS[row[finding].removesuffix(".0")] for finding in FINDINGS)
    except KeyError as error:
        raise row.error(f"a finding must be 1, 0, -1 or empty, not {error}.") from None


def pretrain(films: Sequence[Findings], recipe: Recipe, run: FilmRun) -> Classifier:
    """On CheXpert. Its films are read as they are drawn, since they would not fit in memory."""
    readable = list(films)

    def draw(random: np.random.Generator) -> tuple[np.ndarray, Sequence[float]]:
        while len(readable) > max(len(films) // 2, len(films) - 100):
            index = random.integers(len(readable))
            try:
                return read_film(readable[index].path), readable[index].targets
            except PleuraError as error:
                logger.warning("Left out %s: %s", readable.pop(index).path, error)
        raise PleuraError("Too many of the table's images cannot be read. Are they in the table's folder?")

    return _learn_findings(draw, len(FINDINGS), films, recipe, run)


def pretrain_on_nih(cases: Sequence[FilmCase], recipe: Recipe, run: FilmRun) -> Classifier:
    """On cases that have `findings`. The model records their films, so that nothing is scored on them."""

    def draw(random: np.random.Generator) -> tuple[np.ndarray, Sequence[float]]:
        case = cases[random.integers(len(cases))]
        return case.film, [float(finding in case.example.findings) for finding in NIH_FINDINGS]

    examples = [(case.digest, case.example.findings) for case in cases]
    model = _learn_findings(draw, len(NIH_FINDINGS), examples, recipe, run)
    return replace(model, trained_on=model.trained_on | {case.digest for case in cases})


def _learn_findings(
    draw: Callable[[np.random.Generator], tuple[np.ndarray, Sequence[float]]],
    count: int,
    examples: Sequence[object],
    recipe: Recipe,
    run: FilmRun,
) -> Classifier:
    network = start_network(Architecture(Head.PAPER, count), run)

    def next_loss(random: np.random.Generator) -> torch.Tensor:
        films, targets = zip(*(draw(random) for _ in range(recipe.batch)), strict=True)
        samples = (FilmSample(film, np.zeros_like(film), np.zeros(2)) for film in films)
        images = np.stack([augmented(sample, random, recipe.elsewhere_share).film for sample in samples])
        with fast_precision():
            output = network(torch.from_numpy(images).to(device()))
        return known_loss(output.classes, output.classes.new_tensor(targets))

    optimise(network, next_loss, examples, recipe, run)
    return Classifier(network, trained_on=run.seen)
