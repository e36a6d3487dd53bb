import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression

from pleura.analysis.cohort import changes, mean_change, outliers, to_last_visits, z_scores
from pleura.analysis.measures import CUT, PARADOXICAL, UNCERTAIN_ENDS
from pleura.analysis.quantities import Quantity
from pleura.analysis.visits import Reading, Visit, named_flags

FIGURE = "left_lung_tidal_volume_ml"


def visit(person, value, age=None, sex="", number=1, flags=()):
    reading = Reading.of("tidal_volume_ml", "left_lung", None, Quantity(value, 3, flags=frozenset(flags)))
    return Visit(f"{person}_{number}", str(person), str(number), number, [reading], age_years=age, sex=sex)


def healthy(rng, count):
    ages, sexes = rng.uniform(4, 16, count), rng.choice(["F", "M"], count)
    values = 20 + 9 * ages - 15 * (sexes == "F") + rng.normal(0, 10, count)
    return [visit(*row) for row in zip(range(count), values, ages, sexes, strict=True)]


def test_healthy_children_have_standard_z_scores_whatever_their_age_and_sex():
    visits = healthy(np.random.default_rng(0), 600)
    patient, infant = visit("p", 20 + 90 - 15 - 40, 10, "F"), visit("i", 30, 1, "M")
    scores = z_scores([*visits, patient, infant], visits[:300])
    for group in (visits[:300], visits[300:]):
        z = np.array([scores[one.subject, FIGURE] for one in group])
        assert (z.mean(), z.std()) == pytest.approx((0, 1), abs=0.15)
    terms, values = [(v.age_years, v.sex == "F") for v in visits], [v.figures[FIGURE].value for v in visits]
    residuals = values[300:] - LinearRegression().fit(terms[:300], values[:300]).predict(terms[300:])
    assert np.corrcoef(z, residuals)[0, 1] > 0.9999
    assert scores["p_1", FIGURE] == pytest.approx(-4, abs=0.4)
    assert ("i_1", FIGURE) not in scores
    assert ("p_1", FIGURE) in outliers([*visits, patient], scores)


def test_a_control_counts_once_and_not_if_flagged():
    controls, patient = healthy(np.random.default_rng(1), 14), visit("p", 60, 10, "F")
    extra = [visit(0, 900, 9, "M", number=2), visit("cut", 1, 9, "M", flags=["cut"])]
    plain, more = (
        z_scores([*group, patient], group)["p_1", FIGURE] for group in (controls, controls + extra)
    )
    assert more == pytest.approx(plain)
    assert not z_scores([*controls, patient], controls[:9])


def test_outliers_without_controls():
    visits = [visit(person, 100 + 2 * person) for person in range(12)]
    assert outliers([*visits, visit("far", 250)], {}) == {("far_1", FIGURE)}


def test_the_mean_change_has_the_paired_t_tests_interval():
    before, middle, after = np.random.default_rng(0).normal(100, 20, (3, 8)).round(3)
    visits = [
        visit(p, v, number=n) for n, row in ((3, after), (1, before), (2, middle)) for p, v in enumerate(row)
    ]
    found = list(changes(visits))
    mean = mean_change(to_last_visits(found))
    assert (len(found), mean.people) == (16, 8)
    limits = tuple(stats.ttest_rel(after, before).confidence_interval())
    assert (mean.value - mean.margin, mean.value + mean.margin) == pytest.approx(limits)


def test_flags_name_their_structures_unless_they_concern_the_whole_visit():
    flags = {
        "left_lung": [PARADOXICAL, CUT, UNCERTAIN_ENDS],
        "lungs": [PARADOXICAL, CUT, UNCERTAIN_ENDS],
        "right_to_left": [PARADOXICAL],
        "liver": [CUT],
        "skin": [CUT],
    }
    readings = [Reading.of("any", name, None, Quantity(1).flagged(*some)) for name, some in flags.items()]
    assert named_flags(readings).split("; ") == [
        f"{CUT} (left lung, liver)",
        UNCERTAIN_ENDS,
        f"{PARADOXICAL} (left lung)",
    ]
