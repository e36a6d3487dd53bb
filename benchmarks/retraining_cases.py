"""The CHAOS subjects as a lab would label them. Four of the 14 are set aside, and only ever scored."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pleura.imaging.label import Label
from pleura.imaging.overlap import dice
from pleura.imaging.volume import Volume
from pleura.studies.store import Studies
from pleura.studies.subjects import Subject

SET_ASIDE = 4


def real_studies(name: str) -> Studies:
    return Studies(Path(os.environ["PLEURA_DATA"]) / "mri" / name)


def set_aside_and_rest(chaos: Studies) -> tuple[list[Subject], list[Subject]]:
    shuffled = [chaos.subjects[index] for index in np.random.default_rng(0).permutation(len(chaos.subjects))]
    return shuffled[:SET_ASIDE], shuffled[SET_ASIDE:]


def copied(source: Studies, subjects: Sequence[Subject], folder: Path) -> Studies:
    (folder / "labels/final").mkdir(parents=True, exist_ok=True)
    for subject in subjects:
        for name in (f"{subject.id}.nii.gz", f"labels/final/{subject.id}.nii.gz"):
            shutil.copyfile(source.path / name, folder / name)
    return Studies(folder)


def organ_dice(
    segment: Callable[[Volume], Label], studies: Studies, subjects: Sequence[Subject]
) -> np.ndarray:
    """Each traced organ's mean over the subjects."""
    scores = []
    for phase in (subject.phases[0] for subject in subjects):
        truth, label = studies.read_label(phase).label, segment(phase.read())
        scores.append([dice(truth.mask(organ), label.mask(organ)) for organ in truth.traced])
    return np.mean(scores, axis=0)
