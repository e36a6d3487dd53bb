"""From logits to the probabilities of absent, present and equivocal."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from pleura.cxr.labels import ABSENT, PRESENT

# Aimed under a fifth, because a share fitted on a hundred films is some points off on the next hundred.
DEFERRED_SHARE = 0.17
# Below this the probability of present would no longer rise with the evidence for it.
MIN_DOUBT_EDGE = 0.15
# How far the logarithm of the scale, and an offset, are expected to move. These matter when films are few.
_FIRST_SPREADS = (1.0, 1.0)
# Another hospital mostly shifts the odds, through its images and its prevalence, and seldom scales them.
_LOCAL_SPREADS = (0.5, 2.0)
# The shares of absent calibration films that raise an alert, and that are called absent. Both lean towards
# alerts: RSNA's absent films include one-sided disease, and other hospitals' present films are often milder.
FALSE_ALERT_SHARE, CLEARED_SHARE = 0.14, 0.65
_MAX_DOUBT_EDGE = 0.45


@dataclass(frozen=True)
class Calibration:
    """A temperature and class offsets.

    A network with two classes has learnt no equivocal one. Given a `doubt_edge`, it answers equivocal
    when its calibrated probability of present lies between that and one minus that.
    """

    scale: float = 1.0
    offsets: tuple[float, ...] = (0.0, 0.0, 0.0)
    doubt_edge: float | None = None

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Shape (film, 3). Each row sums to 1, and its largest value is the answer."""
        classes = logits.shape[1]
        shares = special.softmax(self.scale * logits.astype(float) + self.offsets[:classes], axis=1)
        if classes == 3:
            return shares
        doubt = np.zeros(len(shares))
        if edge := self.doubt_edge:
            # Like the paper's (0.5, 0.5, 1) for an undecided film; it overtakes the leader at the edge.
            doubt = (1 - edge) * (shares.prod(axis=1) / (edge * (1 - edge))) ** 2
        return np.column_stack([shares, doubt]) / (1 + doubt[:, None])


def if_decided(probabilities: np.ndarray) -> np.ndarray:
    """The probability of present, given that the film is either present or absent."""
    return probabilities[:, PRESENT] / (probabilities[:, [ABSENT, PRESENT]].sum(axis=1) + 1e-300)


def fit_calibration(logits: np.ndarray, classes: np.ndarray) -> Calibration:
    """By likelihood, on films that were not trained on. It also undoes the class-balanced sampling."""
    calibration = _most_probable(Calibration(), logits, classes, _FIRST_SPREADS)
    if logits.shape[1] == 3:
        return calibration
    lesser = calibration.probabilities(logits)[:, :2].min(axis=1)
    return replace(
        calibration, doubt_edge=max(float(np.quantile(lesser, 1 - DEFERRED_SHARE)), MIN_DOUBT_EDGE)
    )


def recalibrated(calibration: Calibration, logits: np.ndarray, classes: np.ndarray) -> Calibration:
    """The calibration moved as far as a few local films justify. The band of doubt stays as wide."""
    moved = _most_probable(calibration, logits, classes, _LOCAL_SPREADS)
    return replace(moved, doubt_edge=calibration.doubt_edge)


def with_operating_point(calibration: Calibration, logits: np.ndarray, classes: np.ndarray) -> Calibration:
    """A two-class calibration, shifted so that the set shares of the absent films are alerted and cleared.

    Where no band of doubt is wide enough for both, the share of false alerts is the one that is kept.
    """
    offset = calibration.offsets[PRESENT] - calibration.offsets[ABSENT]
    odds = calibration.scale * (logits[:, PRESENT] - logits[:, ABSENT]).astype(float) + offset
    clear, alert = np.quantile(odds[classes == ABSENT], (CLEARED_SHARE, 1 - FALSE_ALERT_SHARE))
    edge = float(np.clip(special.expit((clear - alert) / 2), MIN_DOUBT_EDGE, _MAX_DOUBT_EDGE))
    middle = max((alert + clear) / 2, alert + special.logit(edge))
    return Calibration(calibration.scale, (0.0, float(offset - middle)), edge)


def _most_probable(
    start: Calibration, logits: np.ndarray, classes: np.ndarray, spreads: tuple[float, float]
) -> Calibration:
    """`start` under one more temperature and offsets, which have normal priors of these `spreads`."""
    count = logits.shape[1]
    deviations = np.array([spreads[0], *[spreads[1]] * (count - 1)])

    def of(values: np.ndarray) -> Calibration:
        factor = float(np.exp(values[0]))
        offsets = factor * np.array(start.offsets[:count]) + (0, *values[1:])
        return Calibration(factor * start.scale, tuple(offsets.tolist()))

    def cost(values: np.ndarray) -> float:
        chosen = of(values).probabilities(logits)[np.arange(len(classes)), classes]
        return float(-np.log(chosen + 1e-12).sum() + ((values / deviations) ** 2).sum() / 2)

    return of(optimize.minimize(cost, np.zeros(count)).x)
