"""The shipped model's accuracy: on real MRI, with clicks, and for the skin on a body not trained on.

Run: PLEURA_DATA=<folder> python benchmarks/accuracy.py [MODEL]
"""

import os
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import stats

from pleura.analysis.evaluation import score
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.overlap import dice
from pleura.imaging.skin import trimmed_to_skin_levels
from pleura.imaging.volume import Volume
from pleura.segmentation.clicks import refine
from pleura.segmentation.segmenter import Segmenter
from pleura.simulation.fine_body import build_fine_body
from pleura.simulation.scans import simulate_scan
from pleura.simulation.sources import read_sources
from pleura.studies.store import Studies
from pleura.training.clicks import deepest_error

HELD_OUT_BODY = "mesh50_male"
CLICKS = 5


def with_interval(values: list[float], digits: int = 3) -> str:
    """The mean, and its 95% bootstrap interval."""
    means = np.random.default_rng(0).choice(values, (2000, len(values))).mean(axis=1)
    low, high = np.percentile(means, (2.5, 97.5))
    return f"{np.mean(values):.{digits}f} ({low:.{digits}f}-{high:.{digits}f})"


def after_clicks(segmenter: Segmenter, image: Volume, truth: np.ndarray, label: Label, organ: Organ) -> float:
    """Dice after clicks, one at a time, each at the deepest point of the remaining error."""
    for _ in range(CLICKS):
        click = deepest_error(label.mask(organ), truth, image.grid.spacing)
        label = refine(segmenter, image, label, organ, click & truth, click & ~truth)
    return dice(truth, label.mask(organ))


def real_scans(segmenter: Segmenter, data: Path) -> None:
    results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for folder in ("lungs", "chaos"):
        for _, phase, stored in Studies(data / "mri" / folder).labelled([]):
            image, truth = phase.read(), stored.label
            prediction = segmenter.segment(image)
            scores = score(phase.id, truth, prediction.label, prediction.boxes)
            for organ, found in zip(truth.traced, scores, strict=True):
                row = results[organ.key.split("_")[-1]]
                row["dice"].append(found.dice)
                row["confidence"].append(prediction.confidence.get(organ, 0))
                row["clicked"].append(
                    after_clicks(segmenter, image, truth.mask(organ), prediction.label, organ)
                )
                if found.location_error_mm is not None and found.hd95_mm is not None:
                    row["location"].append(found.location_error_mm)
                    row["hd95"].append(found.hd95_mm)
    print("| organ | masks | missed | Dice | lowest | HD95, mm | location error, mm | Dice after 5 clicks "
          "| error removed | Spearman, confidence and Dice |\n" + "|---" * 10 + "|")  # fmt: skip
    for name, row in results.items():
        removed = 1 - (1 - np.mean(row["clicked"])) / (1 - np.mean(row["dice"]))
        print(
            f"| {name} | {len(row['dice'])} | {len(row['dice']) - len(row['location'])} "
            f"| {with_interval(row['dice'])} | {min(row['dice']):.2f} | {np.mean(row['hd95']):.1f} "
            f"| {with_interval(row['location'], 1)} | {np.mean(row['clicked']):.3f} | {removed:.0%} "
            f"| {stats.spearmanr(row['confidence'], row['dice']).statistic:.2f} |"
        )
    everywhere = [error for row in results.values() for error in row["location"]]
    print(f"\nLocation error over all organs: {with_interval(everywhere, 1)} mm")


def simulated_skin(segmenter: Segmenter, data: Path) -> None:
    source = next(source for source in read_sources(data / "anatomy") if source.name == HELD_OUT_BODY)
    rng, scores = np.random.default_rng(0), []
    for _ in range(5):
        body = build_fine_body(rng, source)
        for _ in range(6):
            image, label = simulate_scan(rng, body)
            truth = trimmed_to_skin_levels(label.flat).array > 0
            scores.append(dice(truth, segmenter.segment(image).label.mask(Organ.SKIN)))
    print(f"Skin Dice on {len(scores)} simulated scans of {HELD_OUT_BODY}: {with_interval(scores)}")


if __name__ == "__main__":
    model = Segmenter.load(Path(sys.argv[1]) if sys.argv[1:] else None)
    real_scans(model, Path(os.environ["PLEURA_DATA"]))
    simulated_skin(model, Path(os.environ["PLEURA_DATA"]))
