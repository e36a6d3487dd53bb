"""The default recipe by cross-validation, on the RSNA films outside the shipped model's test set.

    PLEURA_DATA=... python benchmarks/cxr_folds.py

Each fold is calibrated on the other three, by three methods. About 20 minutes on one core.
"""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import special
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from pleura.cxr import metrics
from pleura.cxr.calibration import fit_calibration, if_decided
from pleura.cxr.classifier import Classifier
from pleura.cxr.evaluation import Scored, evaluate
from pleura.cxr.examples import FilmCase, classes_of, read_examples
from pleura.cxr.settings import DEFAULT, Scheme
from pleura.cxr.splits import folds
from pleura.cxr.training import FilmRun, out_of_fold, train

FOLDS = 4
RECIPE = replace(DEFAULT, epochs=10, calibration_share=0, scheme=Scheme.DISREGARDED)


def isotonic(logits: np.ndarray, classes: np.ndarray, new: np.ndarray) -> np.ndarray:
    return IsotonicRegression(out_of_bounds="clip").fit(np.diff(logits), classes).predict(np.diff(new))


def beta(logits: np.ndarray, classes: np.ndarray, new: np.ndarray) -> np.ndarray:
    fitted = LogisticRegression(C=100).fit(special.log_softmax(logits, axis=1), classes)
    return fitted.predict_proba(special.log_softmax(new, axis=1))[:, 1]


def report(parts: list[list[FilmCase]], logits: list[np.ndarray]) -> None:
    def calibrated_by(calibrate) -> np.ndarray:
        others = [[other for other in range(FOLDS) if other != fold] for fold in range(FOLDS)]
        fits = [[np.concatenate([of[i] for i in rest]) for of in (logits, classes)] for rest in others]
        return np.concatenate([calibrate(*fit, new) for fit, new in zip(fits, logits, strict=True)])

    classes = [classes_of(part) for part in parts]
    probabilities = calibrated_by(
        lambda known, answers, new: fit_calibration(known, answers).probabilities(new)
    )
    print("| group | films | measure | value (95% interval) |\n|---|---|---|---|")
    for result in evaluate(Scored([case.example for part in parts for case in part], probabilities)):
        for name, estimate in result.measures.items():
            print(f"| {result.group} | {result.films} | {name} | {estimate} |")
    truth, random = np.concatenate(classes) == 1, np.random.default_rng(0)
    for method in (isotonic, beta):
        print(method.__name__, metrics.calibration_errors(truth, calibrated_by(method), np.ones(len(truth))))
    for count in (144, len(truth)):
        risks = random.choice(if_decided(probabilities), (1000, count))
        worst = [
            metrics.calibration_errors(random.random(count) < r, r, np.ones(count))["mce"] for r in risks
        ]
        print(f"Perfectly calibrated, on {count} films: median maximum error {np.median(worst):.2f}")


if __name__ == "__main__":
    shipped = Classifier.load()
    films = map(FilmCase.read, read_examples(Path(os.environ["PLEURA_DATA"], "cxr", "rsna", "labels.csv")))
    seen = [case for case in films if case.digest in shipped.trained_on | shipped.calibrated_on]
    splits = folds(seen, FOLDS, 1)
    report([test for _, test in splits], out_of_fold(splits, RECIPE, FilmRun(), train, Classifier.logits))
