"""A model's accuracy on real MRI, how well it flags its failures, and the skin on a body not trained on.

Run: PLEURA_DATA=<folder> python benchmarks/accuracy.py [SECTION...] [--model FOLDER]
"""

import argparse
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import degradations
import numpy as np
from scipy import stats

from pleura.analysis.evaluation import score
from pleura.imaging.formats import read_volume
from pleura.imaging.label import Label
from pleura.imaging.organs import LUNGS, Organ
from pleura.imaging.overlap import dice
from pleura.imaging.skin import trimmed_to_skin_levels
from pleura.imaging.volume import Volume
from pleura.segmentation.segmenter import Segmenter
from pleura.simulation.fine_body import build_fine_body
from pleura.simulation.scans import simulate_scan
from pleura.simulation.sources import read_sources
from pleura.studies.store import Studies

HELD_OUT_BODY = "mesh50_male"
UNLABELLED = 9
DEGRADATIONS_PER_SCAN = 2


def with_interval(values: list[float], digits: int = 3) -> str:
    """The mean, and its 95% bootstrap interval."""
    means = np.random.default_rng(0).choice(values, (2000, len(values))).mean(axis=1)
    low, high = np.percentile(means, (2.5, 97.5))
    return f"{np.mean(values):.{digits}f} ({low:.{digits}f}-{high:.{digits}f})"


def traced_scans(data: Path, *folders: str) -> Iterator[tuple[str, Volume, Label]]:
    """Each scan's id, and its canonical image and label."""
    for folder in folders:
        for _, phase, stored in Studies(data / "mri" / folder).labelled([]):
            image = phase.read().canonical()
            yield phase.id, image, stored.label.on(image.grid)


def real_scans(segmenter: Segmenter, data: Path) -> None:
    results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, image, truth in traced_scans(data, "lungs", "chaos"):
        prediction = segmenter.segment(image)
        scores = score(name, truth, prediction.label, prediction.boxes)
        for organ, found in zip(truth.traced, scores, strict=True):
            row = results[organ.key.split("_")[-1]]
            row["dice"].append(found.dice)
            row["confidence"].append(prediction.confidence.get(organ, 0))
            if found.location_error_mm is not None and found.hd95_mm is not None:
                row["location"].append(found.location_error_mm)
                row["hd95"].append(found.hd95_mm)
    print("| organ | masks | missed | Dice | lowest | HD95, mm | location error, mm "
          "| Spearman, confidence and Dice |\n" + "|---" * 8 + "|")  # fmt: skip
    for name, row in results.items():
        print(
            f"| {name} | {len(row['dice'])} | {len(row['dice']) - len(row['location'])} "
            f"| {with_interval(row['dice'])} | {min(row['dice']):.2f} | {np.mean(row['hd95']):.1f} "
            f"| {with_interval(row['location'], 1)} "
            f"| {stats.spearmanr(row['confidence'], row['dice']).statistic:.2f} |"
        )
    everywhere = [error for row in results.values() for error in row["location"]]
    print(f"\nLocation error over all organs: {with_interval(everywhere, 1)} mm")


def sagittal_slices(segmenter: Segmenter, data: Path) -> None:
    rng, organs = np.random.default_rng(0), (Organ.RIGHT_LUNG, Organ.RIGHT_KIDNEY, Organ.LIVER)
    print(f"| sagittal scan | {' | '.join(organ.key for organ in organs)} |\n" + "|---" * 4 + "|")
    for path in sorted((data / "mri" / "sagittal_slices").glob("*.nii.gz")):
        name = path.name.removesuffix(".nii.gz")
        image = read_volume(data / "motion" / "liver" / name / "exhale.nii.gz").canonical()
        truth = read_volume(path).on(image.grid).array
        harder = image.with_array(degradations.harder_neighbours(rng, image, truth))
        for title, scan in ((name, image), (f"{name}, harder", harder)):
            label = segmenter.segment(scan).label
            scores = [dice(truth == organ, label.mask(organ) & (truth != UNLABELLED)) for organ in organs]
            print(f"| {title} | {' | '.join(f'{value:.3f}' for value in scores)} |")


def degraded_scans(segmenter: Segmenter, data: Path) -> None:
    """An organ counts as flagged if it is equivocal or not found."""
    rng, rows = np.random.default_rng(0), []
    for _, image, truth in traced_scans(data, "lungs", "chaos"):
        for degrade in rng.choice(degradations.UNSEEN, DEGRADATIONS_PER_SCAN, replace=False):
            prediction = segmenter.segment(image.with_array(degrade(rng, image)))
            doubted = (*prediction.equivocal, *prediction.not_found)
            for organ in truth.traced:
                overlap = dice(truth.mask(organ), prediction.label.mask(organ))
                rows.append((overlap, prediction.confidence.get(organ, 0), organ in doubted))
    overlaps, confidences, flagged = np.transpose(rows)
    for title, chosen in (("under 0.85", overlaps < 0.85), ("over 0.90", overlaps > 0.9)):
        print(f"Degraded scans, organs {title}: {flagged[chosen].sum():.0f} of {chosen.sum()} flagged")
    print(f"Mean Dice {overlaps.mean():.3f}; Spearman {stats.spearmanr(confidences, overlaps).statistic:.2f}")


def collapsed_lungs(segmenter: Segmenter, data: Path) -> None:
    rng = np.random.default_rng(0)
    for name, image, truth in traced_scans(data, "lungs"):
        prediction = segmenter.segment(
            image.with_array(degradations.atelectasis(rng, image, truth.flat.array))
        )
        for lung in LUNGS:
            overlap, confidence = (
                dice(truth.mask(lung), prediction.label.mask(lung)),
                prediction.confidence.get(lung, 0),
            )
            print(f"{name} with atelectasis, {lung.key}: Dice {overlap:.2f}, confidence {confidence:.2f}")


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


SECTIONS = {
    "real": real_scans,
    "sagittal": sagittal_slices,
    "degraded": degraded_scans,
    "atelectasis": collapsed_lungs,
    "skin": simulated_skin,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    for section in options.sections or SECTIONS:
        SECTIONS[section](Segmenter.load(options.model), Path(os.environ["PLEURA_DATA"]))
