"""How much of a cohort's error `uncertainty` puts first.

    python benchmarks/uncertainty.py

One in five of 25 simulated children is atypical. Both ends of each breath are scored as the server scores
them in the background. A child's error is one less the Dice, summed over the seven objects and both phases.
"""

import tempfile
from pathlib import Path

import numpy as np
from degradations import atelectasis, harder_neighbours
from scipy import ndimage

from pleura.annotation.scores import PhaseScores
from pleura.imaging.formats import write_phases
from pleura.imaging.label import Label
from pleura.imaging.organs import LUNGS, ORGANS, Organ
from pleura.imaging.overlap import dice
from pleura.imaging.volume import Volume
from pleura.segmentation.segmenter import Segmenter
from pleura.simulation.phantom import breathing_child
from pleura.studies.store import Studies

CHILDREN, FIRST_SEED = 25, 401


def iron_overload(rng: np.random.Generator, image: Volume, flat: np.ndarray) -> np.ndarray:
    return image.array * np.where(np.isin(flat, (Organ.LIVER, Organ.SPLEEN)), rng.uniform(0.08, 0.2), 1)


def collapsed_lung(rng: np.random.Generator, image: Volume, flat: np.ndarray) -> np.ndarray:
    tissue = np.median(image.array[flat == Organ.LIVER]) * rng.normal(1, 0.08, flat.shape)
    return np.where(flat == Organ.LEFT_LUNG, tissue, image.array)


def steel_rods(rng: np.random.Generator, image: Volume, flat: np.ndarray) -> np.ndarray:
    """A wide void of signal along the back."""
    lungs, rods = np.argwhere(np.isin(flat, LUNGS)), np.ones(flat.shape, bool)
    rods[int(lungs[:, 0].mean()), lungs[:, 1].min()] = False
    away_mm = ndimage.distance_transform_edt(rods, image.grid.spacing)
    return image.array * (1 - np.exp(-((away_mm / rng.uniform(45, 60)) ** 4)))


ATYPICAL = (iron_overload, collapsed_lung, steel_rods, atelectasis, harder_neighbours)


def child(number: int) -> list[tuple[Volume, Label]]:
    seed, atypical = FIRST_SEED + number, number % 5 == 0
    cycle = breathing_child(seed, phases=2, shape=(160, 160, 35), spacing=(2, 2, 6), curved_spine=atypical)
    cycle = [(image.canonical(), label.on(label.grid.canonical())) for image, label in cycle]
    if not atypical:
        return cycle
    change = ATYPICAL[number // 5 % len(ATYPICAL)]
    return [
        (
            image.with_array(change(np.random.default_rng(seed), image, label.flat.array).astype(np.float32)),
            label,
        )
        for image, label in cycle
    ]


def main(folder: Path) -> None:
    cycles, segmenter = [child(number) for number in range(CHILDREN)], Segmenter.load()
    for number, cycle in enumerate(cycles):
        write_phases([image for image, _ in cycle], folder / f"child{number:02d}.nii")
    studies = Studies(folder)
    scores, errors, needs = PhaseScores(studies), np.zeros(CHILDREN), np.zeros(CHILDREN)
    for number, (subject, cycle) in enumerate(zip(studies.subjects, cycles, strict=True)):
        for phase, (image, truth) in zip(subject.phases, cycle, strict=True):
            prediction = segmenter.segment(image)
            scores.record("shipped", subject, phase, subject.id, prediction)
            errors[number] += sum(1 - dice(prediction.label.mask(one), truth.mask(one)) for one in ORGANS)
        needs[number] = max(scores.of("shipped")[phase.id].need for phase in subject.phases)
    print("| first fifth by | share of the error | atypical children in it |\n|---|---|---|")
    for name, ranking in (("`uncertainty`", needs), ("the true error", errors)):
        first = np.argsort(-ranking)[: CHILDREN // 5]
        print(f"| {name} | {errors[first].sum() / errors.sum():.0%} | {np.sum(first % 5 == 0)} |")
    for number in range(0, CHILDREN, 5):
        print(f"{ATYPICAL[number // 5].__name__}: error {errors[number]:.2f}, need {needs[number]:.2f}")
    print(f"Median child: error {np.median(errors):.2f}, need {np.median(needs):.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
