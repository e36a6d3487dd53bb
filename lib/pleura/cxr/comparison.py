"""The paper's experiments on a user's data: its Tables 2 and 3, on one split or by k-fold."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pleura.batch.tasks import TaskRunner
from pleura.cxr.classifier import Classifier
from pleura.cxr.evaluation import Scored, paper_measures
from pleura.cxr.examples import FilmCase
from pleura.cxr.labels import PRESENT
from pleura.cxr.plots import draw_plots
from pleura.cxr.settings import Recipe
from pleura.cxr.splits import folds, hold_out
from pleura.cxr.training import FilmRun, out_of_fold, relabelled, require_both_answers, train
from pleura.tables import write_table
from pleura.training import ranks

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


def compare(
    cases: Sequence[FilmCase],
    recipes: Sequence[Recipe],
    run: FilmRun,
    count: int,
    folder: Path,
    runner: TaskRunner,
) -> None:
    """Score each recipe on the same `count` folds, and write the tables and plots."""
    results = {}
    for recipe in recipes:
        results[recipe] = cross_validate(cases, recipe, run, count)
        runner.note(f"Trained {recipe.name}.")
    ranks.from_leader(lambda: write_comparison(results, folder))


def cross_validate(cases: Sequence[FilmCase], recipe: Recipe, run: FilmRun, count: int = 1) -> Scored:
    """Each test film scored by a model that never saw its patient. One fold is the paper's 70 to 30 split."""
    splits = (
        folds(cases, count, run.seed, run.seen)
        if count > 1
        else [hold_out(cases, TEST_SHARE, run.seed, run.seen)]
    )
    splits = [(training, relabelled(test, recipe.scheme)) for training, test in splits]
    scored = [case for _, test in splits for case in test]
    require_both_answers(scored, "Testing, on patients new to the starting model,")
    probabilities = out_of_fold(splits, recipe, run, train, Classifier.classify)
    return Scored([case.example for case in scored], np.concatenate(probabilities))


def write_comparison(results: Mapping[Recipe, Scored], folder: Path) -> None:
    measures = {recipe: paper_measures(scored) for recipe, scored in results.items()}
    for name, columns in TABLES.items():
        rows = [
            (recipe.scheme, recipe.loss, len(scored.examples), *(str(measures[recipe][c]) for c in columns))
            for recipe, scored in results.items()
        ]
        write_table(folder / name, ("experiment", "loss", "films", *columns), rows)
    draw_plots(
        {recipe.name: (scored.truth == PRESENT, scored.risk) for recipe, scored in results.items()}, folder
    )
