"""The paper's experiments on a user's data: its Tables 2 and 3, on one split or by k-fold."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pleura.cxr.evaluation import Scored, paper_measures
from pleura.cxr.examples import Case, split_by_patient, unseen
from pleura.cxr.plots import draw_plots
from pleura.cxr.settings import Recipe
from pleura.cxr.training import Run, relabelled, require_both_answers, train
from pleura.tables import write_table

TEST_SHARE = 0.3
TABLES = {
    "table2.csv": (
        "auroc",
        "auprc",
        "f_score",
        "precision",
        "sensitivity",
        "specificity",
        "diagnostic_odds_ratio",
        "balanced_accuracy",
    ),
    "table3.csv": ("mce", "ece"),
}


def cross_validate(cases: Sequence[Case], recipe: Recipe, run: Run, folds: int = 1) -> Scored:
    """Each test film scored by a model that never saw its patient. One fold is the paper's 70 to 30 split."""
    shares = (TEST_SHARE, 1 - TEST_SHARE) if folds == 1 else (1 / folds,) * folds
    parts = split_by_patient(cases, shares, run.seed)
    tests = [relabelled(unseen(part, run.seen), recipe.scheme) for part in parts[:folds]]
    scored = [case for test in tests for case in test]
    require_both_answers(scored, "Testing, on patients new to the starting model,")
    probabilities = []
    for fold, test in enumerate(tests):
        training = [case for other, part in enumerate(parts) if other != fold for case in part]
        probabilities.append(_fold(training, test, recipe, run))
    return Scored([case.example for case in scored], np.concatenate(probabilities))


def _fold(training: Sequence[Case], test: Sequence[Case], recipe: Recipe, run: Run) -> np.ndarray:
    films = [case.film for case in test]
    return run.remembered(lambda: train(training, recipe, run).classify(films), recipe, training, test)


def write_comparison(results: Mapping[Recipe, Scored], folder: Path) -> None:
    measures = {recipe: paper_measures(scored) for recipe, scored in results.items()}
    for name, columns in TABLES.items():
        rows = [
            (recipe.scheme, recipe.loss, len(scored.examples), *(str(measures[recipe][c]) for c in columns))
            for recipe, scored in results.items()
        ]
        write_table(folder / name, ("experiment", "loss", "films", *columns), rows)
    draw_plots({recipe.name: scored for recipe, scored in results.items()}, folder)
