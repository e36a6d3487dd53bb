import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics as reference

from pleura.cxr import metrics
from pleura.cxr.calibration import DEFERRED_SHARE, MIN_DOUBT_EDGE, Calibration, fit_calibration, if_decided
from pleura.cxr.evaluation import Scored, evaluate
from pleura.cxr.examples import FilmExample
from pleura.cxr.labels import Answer


@pytest.mark.parametrize("seed", range(5))
def test_measures_match_scikit_learn(seed):
    random = np.random.default_rng(seed)
    truth = random.random(80) < 0.3
    scores, weights = (truth + random.normal(size=80)).round(1), random.integers(0, 4, 80)
    alerts = scores > 0.5
    ours = metrics.ranking(truth, scores, weights) | metrics.decisions(truth, alerts, weights)
    for name, function, given in [
        ("auroc", reference.roc_auc_score, scores),
        ("auprc", reference.average_precision_score, scores),
        ("f_score", reference.f1_score, alerts),
        ("precision", reference.precision_score, alerts),
        ("sensitivity", reference.recall_score, alerts),
        ("balanced_accuracy", reference.balanced_accuracy_score, alerts),
    ]:
        assert ours[name] == pytest.approx(function(truth, given, sample_weight=weights))


def test_the_odds_ratio_follows_the_papers_formula_not_its_table_4():
    truth, alerts = np.array([1, 1, 0, 0], bool), np.array([1, 0, 1, 0], bool)
    found = metrics.decisions(truth, alerts, np.array([727, 273, 45, 955]))
    assert found["diagnostic_odds_ratio"] == pytest.approx(0.727 * 0.955 / (0.273 * 0.045))


def test_calibration_errors():
    truth, probabilities = np.array([0, 0, 0, 1, 1], bool), np.array([0.05, 0.05, 0.95, 0.95, 1.0])
    found = metrics.calibration_errors(truth, probabilities, np.ones(5))
    assert found == pytest.approx({"mce": 0.3, "ece": (2 * 0.05 + 3 * 0.3) / 5})


def test_repeating_a_patients_films_does_not_narrow_the_interval():
    values = np.random.default_rng(0).random(30)

    def interval(copies):
        repeated = np.repeat(values, copies)
        patients = [f"p{index}" for index in np.repeat(range(30), copies)]
        return metrics.bootstrap(lambda weights: {"mean": np.average(repeated, weights=weights)}, patients)[
            "mean"
        ]

    assert interval(9) == pytest.approx(interval(1))
    assert interval(1).high - interval(1).low == pytest.approx(2 * 1.96 * values.std() / 30**0.5, rel=0.1)


def test_calibration_undoes_overconfidence_and_defers_its_share():
    random = np.random.default_rng(0)
    odds = random.normal(-1, 4, 5000)
    logits = np.column_stack([np.zeros(5000), 3 * odds + 2])
    found = fit_calibration(logits, (random.random(5000) < expit(odds)).astype(int)).probabilities(logits)
    assert np.abs(if_decided(found) - expit(odds)).max() < 0.04
    assert (found.argmax(axis=1) == 2).mean() == pytest.approx(DEFERRED_SHARE, abs=0.005)


@pytest.mark.parametrize("edge", [MIN_DOUBT_EDGE, 0.3, 0.45])
def test_doubt_keeps_the_order_of_films_and_wins_inside_its_band(edge):
    odds = np.linspace(-9, 9, 1000)
    found = Calibration(doubt_edge=edge).probabilities(np.column_stack([0 * odds, odds]))
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert (np.diff(found[:, 1]) > 0).all()
    np.testing.assert_array_equal(found.argmax(axis=1) == 2, np.abs(expit(odds) - 0.5) < 0.5 - edge)


def test_evaluation_keeps_unlabelled_films_out_of_the_scores():
    answers = [Answer.PRESENT, Answer.PRESENT, Answer.ABSENT, Answer.ABSENT, None, None]
    examples = [FilmExample(index, f"p{index}", answer) for index, answer in enumerate(answers)]
    present, doubt, absent = (0.1, 0.9, 0), (0.3, 0.2, 0.5), (0.9, 0.1, 0)
    scored = Scored(examples, np.array([present, doubt, absent, absent, present, absent]))
    by_report = {0: Answer.PRESENT, 2: Answer.PRESENT}
    found = {
        (result.group, name): estimate.value
        for result in evaluate(scored, by_report)
        for name, estimate in result.measures.items()
    }
    assert found["present against absent", "auroc"] == 1
    assert found["present against absent", "sensitivity"] == 0.5
    assert found["deferring to a reader", "errors_with_none_deferred"] == 0.25
    assert found["deferring to a reader", "errors_among_answers"] == 0
    assert found["answers on films without a label", "share_present"] == 0.5
    assert found["report labeller", "precision"] == 0.5
    assert found["network, on films with a report", "precision"] == 1
