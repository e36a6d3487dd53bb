"""The statistics of agreement, against published worked examples."""

import numpy as np
import pytest

from pleura.analysis.agreement import IntervalEstimate, intraclass_correlation, limits_of_agreement

# Shrout and Fleiss, Psychological Bulletin 1979, Table 2: six targets, each rated by four judges.
JUDGES = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
# Bland and Altman, Lancet 1986: the first peak expiratory flows of 17 people on two meters, in l/min.
WRIGHT = [494, 395, 516, 434, 476, 557, 413, 442, 650, 433, 417, 656, 267, 478, 178, 423, 427]
MINI = [512, 430, 520, 428, 500, 600, 364, 380, 658, 445, 432, 626, 260, 477, 259, 350, 451]


def test_icc_of_shrout_and_fleiss():
    icc = intraclass_correlation(JUDGES)
    assert icc.value == pytest.approx(0.29, abs=0.005)
    # As R's psych and irr packages print it for this table.
    assert (icc.low, icc.high) == pytest.approx((0.019, 0.761), abs=0.0005)


def test_limits_of_bland_and_altman():
    """They take two SDs, and round the bias, the SD and the standard errors before going on."""
    limits = limits_of_agreement(MINI, WRIGHT, sds=2)
    assert (limits.bias.value, limits.sd) == pytest.approx((-2.1, 38.8), abs=0.05)
    assert (limits.lower.value, limits.upper.value) == pytest.approx((-79.7, 75.5), abs=0.1)
    assert (limits.bias.low, limits.bias.high) == pytest.approx((-22.0, 17.8), abs=0.1)
    assert (limits.lower.low, limits.lower.high) == pytest.approx((-114.3, -45.1), abs=0.2)
    assert (limits.upper.low, limits.upper.high) == pytest.approx((40.9, 110.1), abs=0.2)
    usual = limits_of_agreement(MINI, WRIGHT)
    assert usual.upper.value == pytest.approx(limits.bias.value + 1.96 * limits.sd)


def test_the_iccs_interval_covers_the_truth():
    random = np.random.default_rng(0)
    # Variances of 16 between subjects and 4 within them.
    studies = 4 * random.normal(size=(400, 12, 1)) + 2 * random.normal(size=(400, 12, 2))
    covered = [icc.low <= 0.8 <= icc.high for icc in map(intraclass_correlation, studies)]
    assert 0.92 < np.mean(covered) < 0.98


def test_readings_that_leave_nothing_to_estimate():
    assert intraclass_correlation([[1, 2], [3, 4]]) is None and limits_of_agreement([1, 3], [2, 4]) is None
    assert intraclass_correlation([[0.1, 0.3]] * 5) is None
    assert intraclass_correlation([[0.1, 0.1], [0.7, 0.7], [0.3, 0.3]]) == IntervalEstimate(1, 1, 1)
    offset = intraclass_correlation([[1, 3], [2, 4], [3, 5]])
    assert offset.value == pytest.approx(1 / 3) and 0 <= offset.low < offset.value < offset.high < 1
