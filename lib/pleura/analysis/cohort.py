"""Statistics over a cohort's visits: changes, z-scores against controls, and outliers."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from pleura.analysis.measures import CUT
from pleura.analysis.visits import Reading, Visit, joined

# The figures that the cohort's page shows, with their headings.
MAIN_FIGURES = {
    "right_lung_tidal_volume_ml": "Tidal volume, right, mL",
    "left_lung_tidal_volume_ml": "Tidal volume, left, mL",
    "lungs_diaphragm_tidal_volume_ml": "Diaphragm part, mL",
    "lungs_chest_wall_tidal_volume_ml": "Chest-wall part, mL",
    "right_lung_dome_excursion_mm": "Dome excursion, right, mm",
    "left_lung_dome_excursion_mm": "Dome excursion, left, mm",
    "right_lung_volume_ml": "Lung at EE, right, mL",
    "left_lung_volume_ml": "Lung at EE, left, mL",
}
FEWEST_CONTROLS = 10
# All ours. A z-score is not extrapolated further than this beyond the controls' ages.
_BEYOND_AGES_YEARS = 1.0
_FEWEST_OF_A_SEX = 3
_OUTLYING_Z = 3.0
# Iglewicz and Hoaglin's limit for a z-score from the median and its absolute deviation.
_OUTLYING_ROBUST_Z = 3.5
_FEWEST_FOR_OUTLIERS = 8

ZScores = dict[tuple[str, str], float]


class Change(NamedTuple):
    """One figure at a person's first visit and at a later one."""

    figure: str
    first: Visit
    later: Visit
    before: Reading
    after: Reading

    @property
    def value(self) -> float:
        return self.after.value - self.before.value

    @property
    def margin(self) -> float:
        return math.hypot(self.before.margin, self.after.margin)

    @property
    def flags(self) -> str:
        return joined([*self.before.flags.split("; "), *self.after.flags.split("; ")])


class MeanChange(NamedTuple):
    """Over the people of a group, with the half-width of Student's 95% interval; None for one person."""

    people: int
    value: float
    margin: float | None


def changes(visits: Sequence[Visit]) -> Iterator[Change]:
    by_person = defaultdict(list)
    for visit in visits:
        by_person[visit.person].append(visit)
    for own in by_person.values():
        first, *others = sorted(own, key=lambda visit: visit.number)
        for later in others:
            for name, before in first.figures.items():
                if (after := later.figures.get(name)) and not name.endswith("_phase"):
                    yield Change(name, first, later, before, after)


def to_last_visits(found: Sequence[Change]) -> list[Change]:
    """Of `changes`, one for each person and figure."""
    return list({(change.figure, change.first.person): change for change in found}.values())


def mean_change(found: Sequence[Change]) -> MeanChange:
    values = np.array([change.value for change in found])
    if len(values) < 2:
        return MeanChange(len(values), float(values.mean()), None)
    margin = special.stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / math.sqrt(len(values))
    return MeanChange(len(values), float(values.mean()), float(margin))


def z_scores(visits: Sequence[Visit], controls: Sequence[Visit]) -> ZScores:
    """By subject and figure: the distance from a line in age and sex that is fitted to the controls.

    The unit is the error of predicting one new control. Each control person counts once, with their first
    visit whose figure has no flag, and is left out of the line that they are themselves compared with.
    """
    scores = {}
    known = [visit for visit in visits if visit.age_years is not None and visit.sex]
    usable = sorted(set(controls).intersection(known), key=lambda visit: (-visit.number, visit.subject))
    for name in dict.fromkeys(name for visit in usable for name in visit.figures):
        people = {v.person: v for v in usable if name in v.figures and not v.figures[name].flags}
        if len(people) < FEWEST_CONTROLS or name.endswith("_phase"):
            continue
        table = np.array([(v.age_years, v.sex == "F", v.figures[name].value) for v in people.values()], float)
        rows, everyone = {person: row for row, person in enumerate(people)}, _Reference(table)
        for visit in (visit for visit in known if name in visit.figures):
            row = rows.get(visit.person)
            reference = everyone if row is None else _Reference(np.delete(table, row, axis=0))
            assert visit.age_years is not None
            if (z := reference.z(visit.age_years, visit.sex == "F", visit.figures[name].value)) is not None:
                scores[visit.subject, name] = z
    return scores


class _Reference:
    """Least squares on rows of age, whether female, and value."""

    def __init__(self, table: np.ndarray) -> None:
        terms = np.c_[np.ones(len(table)), table[:, :2]]
        self._ages = table[:, 0].min() - _BEYOND_AGES_YEARS, table[:, 0].max() + _BEYOND_AGES_YEARS
        self._of_sex = len(table) - table[:, 1].sum(), table[:, 1].sum()
        self._inverse = np.linalg.pinv(terms.T @ terms, hermitian=True)
        self._fit = self._inverse @ terms.T @ table[:, 2]
        freedom = len(table) - 1 - np.count_nonzero(np.ptp(table[:, :2], axis=0))
        self._spread = math.sqrt(np.square(table[:, 2] - terms @ self._fit).sum() / freedom)

    def z(self, age: float, is_female: bool, value: float) -> float | None:
        if not self._ages[0] <= age <= self._ages[1] or self._of_sex[is_female] < _FEWEST_OF_A_SEX:
            return None
        terms = np.array([1, age, is_female])
        error = self._spread * math.sqrt(1 + terms @ self._inverse @ terms)
        return float((value - terms @ self._fit) / error) if error > 1e-6 else None


def outliers(visits: Sequence[Visit], scores: ZScores) -> set[tuple[str, str]]:
    """The subjects and main figures that lie far from the controls or, without a z-score, from the cohort."""
    found = {key for key, z in scores.items() if key[1] in MAIN_FIGURES and abs(z) > _OUTLYING_Z}
    for name in MAIN_FIGURES:
        readings = {visit.subject: visit.figures[name] for visit in visits if name in visit.figures}
        values = np.array([reading.value for reading in readings.values() if CUT not in reading.flags])
        if len(values) < _FEWEST_FOR_OUTLIERS:
            continue
        middle = np.median(values)
        limit = _OUTLYING_ROBUST_Z * np.median(np.abs(values - middle)) / special.ndtri(0.75)
        found |= {
            (subject, name)
            for subject, reading in readings.items()
            if (subject, name) not in scores and abs(reading.value - middle) > max(limit, reading.margin)
        }
    return found
