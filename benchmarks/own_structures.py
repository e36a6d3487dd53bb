"""How well retraining learns a structure of a lab's own, and what that costs the seven objects.

    python benchmarks/own_structures.py [MINUTES]

A lab traces the heart and the seven objects in one phase of five simulated children, and retrains for MINUTES
(default 10). The model that is then served is scored on six other children, half of them with scoliosis.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from pleura.imaging.formats import write_volume
from pleura.imaging.label import Label
from pleura.imaging.organs import ORGANS
from pleura.imaging.overlap import dice
from pleura.imaging.volume import Volume
from pleura.segmentation.segmenter import Segmenter
from pleura.simulation.phantom import HEART, breathing_child
from pleura.studies.states import State
from pleura.studies.store import Studies
from pleura.studies.structures_file import add_structure
from pleura.training.retrain import retrain
from pleura.training.versions import ModelVersions

TRACED_SEEDS, SCORED_SEEDS = range(301, 306), range(311, 317)


def child(seed: int) -> tuple[Volume, Label]:
    return breathing_child(seed, depths_mm=[seed % 3 * 5], curved_spine=seed % 2 == 0, with_heart=True)[0]


def main(minutes: float, folder: Path) -> None:
    traced = [child(seed) for seed in TRACED_SEEDS]
    for number, (image, _) in enumerate(traced):
        write_volume(image, folder / f"child{number}.nii.gz")
    studies = Studies(folder)
    add_structure(studies, HEART.key)
    for subject, (_, label) in zip(studies.subjects, traced, strict=True):
        studies.save_label(subject.phases[0], label, State.EDITED, author="simulated")
    print(retrain(studies, minutes=minutes).reason, end="\n\n")
    scored, structures = [child(seed) for seed in SCORED_SEEDS], (HEART, *ORGANS)
    print("| model | worst heart |", " | ".join(one.key for one in structures), "|\n" + "|---" * 10 + "|")
    for name, model in (("shipped", None), ("served", ModelVersions(studies).folder())):
        segmenter = Segmenter.load(model)
        pairs = [(segmenter.segment(image).label, truth) for image, truth in scored]
        scores = np.array(
            [[dice(*(label.mask(one) for label in pair)) for one in structures] for pair in pairs]
        )
        print(f"| {name} |", " | ".join(f"{s:.3f}" for s in (scores[:, 0].min(), *scores.mean(axis=0))), "|")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(float(sys.argv[1]) if sys.argv[1:] else 10, Path(scratch))
