"""How well repeated measurements agree: the intraclass correlation, and Bland and Altman's limits."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

# With two subjects the intervals span almost every possible value.
LEAST_SUBJECTS = 3

_UPPER = 0.975


@dataclass(frozen=True)
class IntervalEstimate:
    """A value with its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class LimitsOfAgreement:
    """Of the differences second minus first: their mean (`bias`), their SD, and the two limits."""

    bias: IntervalEstimate
    sd: float
    lower: IntervalEstimate
    upper: IntervalEstimate


def intraclass_correlation(ratings: ArrayLike) -> IntervalEstimate | None:
    """Shrout and Fleiss's ICC(2,1): two-way random effects, absolute agreement, a single reading.

    `ratings` has a row for each subject and a column for each reader. None if there are too few subjects,
    or if all subjects have the same mean.
    """
    values = np.asarray(ratings, float)
    if len(values) < LEAST_SUBJECTS:
        return None
    n, k = values.shape
    by_subject, by_reader = values.mean(axis=1, keepdims=True), values.mean(axis=0, keepdims=True)
    subjects, readers = k * by_subject.var(ddof=1), n * by_reader.var(ddof=1)
    error = np.square(values - by_subject - by_reader + values.mean()).sum() / ((n - 1) * (k - 1))
    rounding = 1e-20 * np.square(values).mean()
    if subjects <= rounding:
        return None
    if readers + error <= rounding:
        return IntervalEstimate(1.0, 1.0, 1.0)
    icc = (subjects - error) / (subjects + (k - 1) * error + k * (readers - error) / n)
    # Satterthwaite's degrees of freedom, for the mixture of the readers' and the error's mean squares.
    parts = k * icc * readers, (n * (1 + (k - 1) * icc) - k * icc) * error
    freedom = sum(parts) ** 2 / (parts[0] ** 2 / (k - 1) + parts[1] ** 2 / ((n - 1) * (k - 1)))
    low, high = (
        n * (subjects - f * error) / (f * (k * readers + (k * n - k - n) * error) + n * subjects)
        for f in (min(stats.f.ppf(share, n - 1, freedom), 1e100) for share in (_UPPER, 1 - _UPPER))
    )
    return IntervalEstimate(float(icc), float(low), float(high))


def limits_of_agreement(first: ArrayLike, second: ArrayLike, sds: float = 1.96) -> LimitsOfAgreement | None:
    """The limits lie `sds` standard deviations from the bias. None if there are too few subjects.

    The intervals are those of Bland and Altman (1986), in which a limit has three times the bias's variance.
    """
    changes = np.subtract(second, first, dtype=float)
    if (n := len(changes)) < LEAST_SUBJECTS:
        return None
    bias, sd = float(changes.mean()), float(changes.std(ddof=1))
    margin = float(stats.t.ppf(_UPPER, n - 1)) * sd / math.sqrt(n)

    def around(value: float, reach: float) -> IntervalEstimate:
        return IntervalEstimate(value, value - reach, value + reach)

    lower, upper = (around(bias + side * sds * sd, math.sqrt(3) * margin) for side in (-1, 1))
    return LimitsOfAgreement(around(bias, margin), sd, lower, upper)
