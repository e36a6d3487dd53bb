"""The paper's measures for the class present, with bootstrap intervals by patient."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.integrate import trapezoid
from sklearn import config_context
from sklearn.metrics import roc_curve

RESAMPLES = 1000
CALIBRATION_BINS = 10

# Takes how many times each film counts.
Measure = Callable[[np.ndarray], dict[str, float]]


class Estimate(NamedTuple):
    """With its 95% interval. NaN where the films do not define it."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return "n/a" if np.isnan(self.value) else f"{self.value:.3f} ({self.low:.3f}, {self.high:.3f})"


def ratio(part: float, whole: float) -> float:
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.float64(part) / whole)


def ranking(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    """AUROC and average precision, both from one ROC curve, since a bootstrap asks for thousands."""
    positives, negatives = weights @ truth, weights @ ~truth
    if not (positives and negatives):
        return {"auroc": np.nan, "auprc": np.nan}
    with config_context(assume_finite=True, skip_parameter_validation=True):
        alarms, hits, _ = roc_curve(truth, scores, sample_weight=weights, drop_intermediate=False)
    precision = positives * hits[1:] / (positives * hits + negatives * alarms)[1:]
    return {"auroc": float(trapezoid(hits, alarms)), "auprc": float(np.diff(hits) @ precision)}


def decisions(truth: np.ndarray, alerts: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    clear, alarms, misses, hits = np.bincount(2 * truth + alerts, weights, 4)
    sensitivity, specificity = ratio(hits, hits + misses), ratio(clear, clear + alarms)
    return {
        "f_score": ratio(2 * hits, 2 * hits + misses + alarms),
        "precision": ratio(hits, hits + alarms),
        "sensitivity": sensitivity,
        "specificity": specificity,
        "diagnostic_odds_ratio": ratio(hits * clear, misses * alarms),
        "balanced_accuracy": (sensitivity + specificity) / 2,
    }


def reliability(
    truth: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of each of ten equal bins that holds a film: its count, mean probability and share of positives."""
    bins = np.minimum((probabilities * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    counts, predicted, observed = (np.bincount(bins, weights * of, 1) for of in (1, probabilities, truth))
    used = counts > 0
    return counts[used], predicted[used] / counts[used], observed[used] / counts[used]


def calibration_errors(truth: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    counts, predicted, observed = reliability(truth, probabilities, weights)
    gaps = np.abs(predicted - observed)
    return {"ece": ratio(counts @ gaps, counts.sum()), "mce": float(gaps.max()) if gaps.size else np.nan}


def bootstrap(measure: Measure, patients: Sequence[str]) -> dict[str, Estimate]:
    """Patients are drawn whole, since one patient's films are not independent."""
    names, owner = np.unique(patients, return_inverse=True)
    random = np.random.default_rng(0)
    draws = [
        measure(np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))[owner])
        for _ in range(RESAMPLES)
    ]
    return {
        name: Estimate(value, *_interval(np.array([draw[name] for draw in draws])))
        for name, value in measure(np.ones(len(owner))).items()
    }


def _interval(values: np.ndarray) -> tuple[float, float]:
    values = values[~np.isnan(values)]
    if not values.size:
        return np.nan, np.nan
    # Without interpolation, since an odds ratio may be infinite.
    low, high = np.quantile(values, (0.025, 0.975), method="nearest")
    return float(low), float(high)
