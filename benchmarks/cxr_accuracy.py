"""A chest X-ray model on patients that it has not seen, its picture check, and the report labeller.

    PLEURA_DATA=... python benchmarks/cxr_accuracy.py [PART...] [--model DIR] [--cache DIR]

The parts are rsna, outside, recalibration, saliency, pictures and reports; by default all of them run.
"""

import argparse
import os
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np

from pleura.cxr import metrics
from pleura.cxr.augmentation import opacity_of
from pleura.cxr.calibration import if_decided, recalibrated
from pleura.cxr.classifier import KIND, Classifier
from pleura.cxr.evaluation import Scored, evaluate
from pleura.cxr.examples import FilmCase, classes_of, read_examples, report_text
from pleura.cxr.labels import ANSWERS, PRESENT, Answer
from pleura.cxr.picture_check import POSES, UPRIGHT, UnsuitablePictureError
from pleura.cxr.preprocessing import to_film
from pleura.cxr.radiograph import Radiograph, read_radiograph
from pleura.cxr.reports import ReportLabeller
from pleura.cxr.saliency import saliency
from pleura.cxr.settings import Method
from pleura.cxr.splits import unseen
from pleura.table_reading import read_table
from pleura.training.versions import PinnedModel

DATA = Path(os.environ["PLEURA_DATA"], "cxr")
LOCAL_READS, DRAWS = 30, 200


def show(group: str, films: int, measure: str, value: object) -> None:
    print(f"| {group} | {films} | {measure} | {value} |", flush=True)


@cache
def cases_of(*sets: str, labelled: bool = True) -> list[FilmCase]:
    """As they are stored: a score does not depend on the picture check."""
    tables = (DATA / name / "labels.csv" for name in sets)
    return [FilmCase.read(example) for example in read_examples(*tables, labelled=labelled)]


class Benchmark:
    def __init__(self, model: PinnedModel, kept: Path | None) -> None:
        self.classifier = model.load(Classifier.load)
        self._kept = kept and kept / model.version
        self._logits: dict[str, np.ndarray] = {}

    def decided(self, *sets: str) -> list[FilmCase]:
        """The present and absent films of patients that the model has seen in none of these sets."""
        new = unseen(cases_of(*sets), self.classifier.trained_on | self.classifier.calibrated_on)
        return [case for case in new if case.example.answer in (Answer.PRESENT, Answer.ABSENT)]

    def logits(self, cases: list[FilmCase]) -> np.ndarray:
        for case in cases:
            file = self._kept and self._kept / f"{case.digest}.npy"
            if file and file.exists():
                self._logits[case.digest] = np.load(file)
            elif case.digest not in self._logits:
                self._logits[case.digest] = self.classifier.logits([case.film])[0]
                if file:
                    file.parent.mkdir(parents=True, exist_ok=True)
                    np.save(file, self._logits[case.digest])
        return np.array([self._logits[case.digest] for case in cases])

    def score(self, name: str, cases: list[FilmCase]) -> None:
        probabilities = self.classifier.calibration.probabilities(self.logits(cases))
        scored = Scored([case.example for case in cases], probabilities)
        for result in evaluate(scored):
            for measure, estimate in result.measures.items():
                show(f"{name}: {result.group}", result.films, measure, estimate)
        for truth in sorted(set(scored.truth)):
            answers = scored.answers[scored.truth == truth]
            for index, answer in enumerate(ANSWERS):
                share = f"{np.mean(answers == index):.3f}"
                show(f"{name}: {ANSWERS[truth]} films", len(answers), f"answered {answer}", share)

    def rsna(self) -> None:
        self.score("RSNA", self.decided("rsna", "nih"))

    def outside(self) -> None:
        for name in ("cohen", "hannover", "children"):
            if cases := self.decided(name):
                self.score(name, cases)

    def recalibration(self) -> None:
        """Each draw recalibrates on 30 films of a hospital, and scores the films of its other patients."""
        for name in ("cohen", "hannover"):
            cases, random = self.decided(name), np.random.default_rng(0)
            if len(cases) < 2 * LOCAL_READS:
                show(name, len(cases), "recalibration", "too few films that the model has not seen")
                continue
            logits, classes = self.logits(cases), classes_of(cases)
            people = np.unique([case.example.person for case in cases], return_inverse=True)[1]
            draws = []
            for _ in range(DRAWS):
                local = np.argsort(random.permutation(people.max() + 1)[people], kind="stable")[:LOCAL_READS]
                rest = ~np.isin(people, people[local])
                calibration = recalibrated(self.classifier.calibration, logits[local], classes[local])
                before, after = (
                    c.probabilities(logits[rest]) for c in (self.classifier.calibration, calibration)
                )
                truth, risk, alerts = classes[rest] == PRESENT, if_decided(after), after.argmax(1) == PRESENT
                draws.append(
                    {
                        "films scored": rest.sum(),
                        "ECE before": ece(truth, if_decided(before)),
                        "ECE after": ece(truth, risk),
                        "ECE if perfectly calibrated": ece(random.random(len(risk)) < risk, risk),
                        "present films alerted": metrics.ratio((alerts & truth).sum(), truth.sum()),
                        "absent films alerted": metrics.ratio((alerts & ~truth).sum(), (~truth).sum()),
                    }
                )
            for measure in draws[0]:
                low, middle, high = np.nanquantile([draw[measure] for draw in draws], (0.1, 0.5, 0.9))
                show(f"{name}: recalibrated", len(cases), measure, f"{middle:.3f} ({low:.3f} to {high:.3f})")

    def saliency(self) -> None:
        """Grad-CAM against the radiologists' boxes, on the bilateral films of `rsna`."""
        cases = [
            case
            for case in self.decided("rsna", "nih")
            if case.example.answer is Answer.PRESENT and case.example.path.is_relative_to(DATA / "rsna")
        ]
        rows = []
        for case in cases:
            boxes = opacity_of(case.example.boxes, np.ones(2))
            evidence = saliency(self.classifier, case.film, Method.GRADCAM)
            rows.append(
                ((evidence * boxes).sum() / evidence.sum(), boxes.flat[evidence.argmax()], boxes.mean())
            )
        names = ("share of the map in boxes", "peak in a box", "share of the film in boxes")
        for name, mean in zip(names, np.mean(rows, axis=0), strict=True):
            show("Grad-CAM", len(cases), name, f"{mean:.3f}")

    def pictures(self) -> None:
        """The shipped check learnt from the films of `nih`, so their patients are left out."""

        def outcome(film: np.ndarray) -> object:
            try:
                return self.classifier.check.pose_of(film)
            except UnsuitablePictureError:
                return "refused"

        learnt = {example.person for example in read_examples(DATA / "nih" / "labels.csv")}
        posed: Counter[str] = Counter()
        for name in ("rsna", "cohen", "hannover", "children", "lateral"):
            cases = [case for case in cases_of(name, labelled=False) if case.example.person not in learnt]
            for found, count in Counter(outcome(case.film) for case in cases).items():
                show(f"{name}: picture check", len(cases), str(found), count)
            for number, case in enumerate(cases if name not in ("rsna", "lateral") else []):
                pose = POSES[1 + number % 7]
                found = outcome(
                    to_film(Radiograph(pose.applied(read_radiograph(case.example.path).pixels, 1)))
                )
                posed[
                    {pose: "put right", "refused": "refused", UPRIGHT: "missed"}.get(found, "put wrong")
                ] += 1
        for found, count in posed.items():
            show("outside films, turned or inverted", posed.total(), found, count)

    def reports(self) -> None:
        """Only reports with odd numbers: the rules were written on the even ones."""
        rows = read_table(DATA / "openi_reports.csv", ["id", "label"])
        rows = [row for row in rows if int(row["id"].removeprefix("CXR")) % 2]
        labeller = ReportLabeller()
        truth = np.array([row["label"] == "present" for row in rows])
        alerts = np.array([labeller.label(report_text(row)).answer == "present" for row in rows])
        found = metrics.bootstrap(
            lambda weights: metrics.decisions(truth, alerts, weights), [row["id"] for row in rows]
        )
        for name in ("f_score", "precision", "sensitivity"):
            show(f"reports, {truth.sum()} of them bilateral", len(rows), name, found[name])


def ece(truth: np.ndarray, risk: np.ndarray) -> float:
    return metrics.calibration_errors(truth, risk, np.ones(len(truth)))["ece"]


def main() -> None:
    parts = ["rsna", "outside", "recalibration", "saliency", "pictures", "reports"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--model", type=Path, help="A model folder; by default the shipped one.")
    parser.add_argument("--cache", type=Path, help="Keep each film's logits here for the next run.")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"There is no part {', '.join(unknown)}.")
    benchmark = Benchmark(PinnedModel.of(options.model, KIND), options.cache)
    print("| group | size | measure | value (95% interval, or 10th to 90th centile) |\n|---|---|---|---|")
    for part in options.parts:
        getattr(benchmark, part)()


if __name__ == "__main__":
    main()
