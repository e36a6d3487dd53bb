"""ROC, precision-recall and reliability plots."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import precision_recall_curve, roc_curve

from pleura.cxr.metrics import reliability
from pleura.files import replacing

_AXES = {
    "roc": ("1 - specificity", "Sensitivity"),
    "precision_recall": ("Sensitivity", "Precision"),
    "reliability": ("Predicted probability of present", "Share that is present"),
}


def draw_plots(models: Mapping[str, tuple[np.ndarray, np.ndarray]], folder: Path) -> None:
    """Write roc.png, precision_recall.png and reliability.png, with a line for each model.

    A model is given as whether each film is present, and the probability that the model gave to that.
    """
    lines = {name: _lines(*scores) for name, scores in models.items()}
    for plot, (across, up) in _AXES.items():
        figure = Figure(figsize=(6, 6), layout="constrained")
        axes = figure.add_subplot(xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        if plot != "precision_recall":
            axes.plot((0, 1), (0, 1), ":", color="grey")
        for name, line in lines.items():
            axes.plot(*line[plot], marker="o" if plot == "reliability" else "", label=name)
        axes.legend(fontsize="small")
        with replacing(folder / f"{plot}.png") as partial:
            figure.savefig(partial, dpi=110)


def _lines(truth: np.ndarray, risk: np.ndarray) -> dict[str, tuple[np.ndarray, ...]]:
    has_both, nothing = len(set(truth)) == 2, (np.empty(0), np.empty(0))
    return {
        "roc": roc_curve(truth, risk)[:2] if has_both else nothing,
        "precision_recall": precision_recall_curve(truth, risk)[1::-1] if has_both else nothing,
        "reliability": reliability(truth, risk, np.ones(len(truth)))[1:],
    }
