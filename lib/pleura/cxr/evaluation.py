"""Scoring the network, and the report labeller beside it, against readers' labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pleura.batch.tasks import TaskRunner
from pleura.cxr import metrics
from pleura.cxr.calibration import if_decided
from pleura.cxr.classifier import Classifier
from pleura.cxr.examples import FilmCase, FilmExample
from pleura.cxr.labels import ABSENT, ANSWERS, EQUIVOCAL, PRESENT, Answer, Read
from pleura.cxr.metrics import Estimate, bootstrap, ratio
from pleura.cxr.plots import draw_plots
from pleura.cxr.reports import ReportLabeller
from pleura.cxr.splits import unseen
from pleura.errors import PleuraError
from pleura.tables import write_table

UNDECIDED = -1


@dataclass(frozen=True, eq=False)
class Scored:
    """Examples with the probabilities that a model gave them."""

    examples: Sequence[FilmExample]
    probabilities: np.ndarray

    @property
    def truth(self) -> np.ndarray:
        return np.array([ANSWERS.index(e.answer) if e.answer else UNDECIDED for e in self.examples], int)

    @property
    def answers(self) -> np.ndarray:
        return self.probabilities.argmax(axis=1)

    @property
    def risk(self) -> np.ndarray:
        """The probability of present. Where no film is equivocal, it is conditioned on that."""
        return self.probabilities[:, PRESENT] if EQUIVOCAL in self.truth else if_decided(self.probabilities)

    @property
    def patients(self) -> list[str]:
        return [example.person for example in self.examples]

    def where(self, chosen: Sequence[bool] | np.ndarray) -> "Scored":
        indices = np.flatnonzero(chosen)
        return Scored([self.examples[index] for index in indices], self.probabilities[indices])


@dataclass(frozen=True)
class Result:
    group: str
    films: int
    measures: dict[str, Estimate]

    def __str__(self) -> str:
        lines = (f"  {name:<27}{estimate}" for name, estimate in self.measures.items())
        return "\n".join([f"{self.group} ({self.films} films)", *lines])


def paper_measures(scored: Scored) -> dict[str, Estimate]:
    """Present against the rest. An equivocal answer raises no alert, so it counts against sensitivity."""
    truth, risk, alerts = scored.truth == PRESENT, scored.risk, scored.answers == PRESENT
    return bootstrap(
        lambda weights: (
            metrics.ranking(truth, risk, weights)
            | metrics.decisions(truth, alerts, weights)
            | metrics.calibration_errors(truth, risk, weights)
        ),
        scored.patients,
    )


def evaluate(scored: Scored, from_reports: Mapping[Path, Answer] | None = None) -> list[Result]:
    """A result for each group of films that the examples allow."""
    from_reports = from_reports or {}
    truth = scored.truth
    decided = scored.where(np.isin(truth, (ABSENT, PRESENT)))
    labelled = scored.where(truth != UNDECIDED)
    reported = labelled.where([example.path in from_reports for example in labelled.examples])
    by_report = np.eye(3)[[ANSWERS.index(from_reports[example.path]) for example in reported.examples]]
    opaque = (Read.BILATERAL, Read.LEFT, Read.RIGHT)
    views = sorted({example.view for example in decided.examples} - {""})

    comparisons = [
        ("present against absent", decided, paper_measures),
        (
            "present against absent or equivocal",
            labelled.where([EQUIVOCAL in truth] * len(labelled.examples)),
            paper_measures,
        ),
        *[
            (f"{view} views", decided.where([e.view == view for e in decided.examples]), _ranking)
            for view in views
        ],
        (
            "bilateral against unilateral",
            decided.where([e.read in opaque for e in decided.examples]),
            _ranking,
        ),
        ("network, on films with a report", reported, _decisions),
        ("report labeller", Scored(reported.examples, by_report), _decisions),
    ]
    # A comparison needs films on both of its sides.
    groups = [group for group in comparisons if len(set(group[1].truth == PRESENT)) == 2]
    groups += [
        ("deferring to a reader", decided, _deferral),
        ("answers on equivocal films", scored.where(truth == EQUIVOCAL), _answer_shares),
        ("answers on films without a label", scored.where(truth == UNDECIDED), _answer_shares),
    ]
    return [
        Result(name, len(part.examples), measure(part)) for name, part, measure in groups if part.examples
    ]


def evaluate_model(
    classifier: Classifier, cases: Sequence[FilmCase], folder: Path, runner: TaskRunner
) -> list[Result]:
    """Score the patients that the model has not seen, and write metrics.csv and the plots."""
    new = unseen(cases, classifier.trained_on | classifier.calibrated_on)
    runner.note(
        f"Scoring {len(new)} films. Left out {len(cases) - len(new)} whose patients the model has seen."
    )
    if not any(case.example.answer for case in new):
        raise PleuraError("There is no labelled film to score.")
    rows = [classifier.classify([case.film]) for case in runner.progress(new, len(new), "film")]
    scored = Scored([case.example for case in new], np.concatenate(rows))
    results = evaluate(scored, _report_answers(scored.examples, runner))
    write_results(results, folder / "metrics.csv")
    labelled = scored.where(scored.truth != UNDECIDED)
    draw_plots({"network": (labelled.truth == PRESENT, labelled.risk)}, folder)
    return results


def _report_answers(examples: Sequence[FilmExample], runner: TaskRunner) -> dict[Path, Answer]:
    if not (reported := [example for example in examples if example.report]):
        return {}
    labeller = ReportLabeller()
    return dict(
        runner.map(
            lambda example: (example.path, labeller.label(example.report).answer),
            reported,
            name=lambda example: f"The report of {example.path}",
            unit="report",
        )
    )


def write_results(results: Sequence[Result], path: Path) -> None:
    write_table(
        path,
        ("group", "films", "measure", "value", "low", "high"),
        (
            (result.group, result.films, name, *(None if np.isnan(x) else round(x, 4) for x in estimate))
            for result in results
            for name, estimate in result.measures.items()
        ),
    )


def _ranking(scored: Scored) -> dict[str, Estimate]:
    truth, risk = scored.truth == PRESENT, scored.risk
    return bootstrap(lambda weights: metrics.ranking(truth, risk, weights), scored.patients)


def _decisions(scored: Scored) -> dict[str, Estimate]:
    truth, alerts = scored.truth == PRESENT, scored.answers == PRESENT
    return bootstrap(lambda weights: metrics.decisions(truth, alerts, weights), scored.patients)


def _deferral(scored: Scored) -> dict[str, Estimate]:
    wrong = (scored.risk > 0.5) != (scored.truth == PRESENT)
    answered = scored.answers != EQUIVOCAL

    def measure(weights: np.ndarray) -> dict[str, float]:
        forced = ratio(weights @ wrong, weights.sum())
        given = ratio(weights @ (wrong & answered), weights @ answered)
        return {
            "share_equivocal": ratio(weights @ ~answered, weights.sum()),
            "errors_with_none_deferred": forced,
            "errors_among_answers": given,
            "error_ratio": ratio(given, forced),
        }

    return bootstrap(measure, scored.patients)


def _answer_shares(scored: Scored) -> dict[str, Estimate]:
    answers = scored.answers
    return bootstrap(
        lambda weights: {
            f"share_{answer}": ratio(weights @ (answers == index), weights.sum())
            for index, answer in enumerate(ANSWERS)
        },
        scored.patients,
    )
