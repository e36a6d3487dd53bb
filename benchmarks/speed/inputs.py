"""Simulated subjects of three sizes, and cohorts of them. Each is written once a run."""

import os
import shutil
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from options import SUBJECTS_FOLDER, TRIAL

from pleura.imaging.formats import read_volume, write_phases
from pleura.imaging.label import Label
from pleura.imaging.label_files import write_label
from pleura.imaging.organs import Organ
from pleura.imaging.volume import Volume
from pleura.simulation.phantom import breathing_child
from pleura.studies.states import State
from pleura.studies.store import Studies

TINY = "64x64x18, 3 phases"
_SIMULATED = {
    TINY: {"shape": (64, 64, 18), "spacing": (5.0, 5.0, 12.0), "phases": 3},
    "128x128x24, 5 phases": {"shape": (128, 128, 24), "spacing": (2.5, 2.5, 9.0), "phases": 5},
    "320x320x35, 8 phases": {"phases": 8},
    "512x512x70, 6 phases": {"shape": (512, 512, 70), "spacing": (0.65, 0.65, 3.0), "phases": 6},
}
SMALL, PAPER, LARGE = [TINY] * 3 if TRIAL else list(_SIMULATED)[1:]
SIZES = list(dict.fromkeys((SMALL, PAPER, LARGE)))
LABELLED_PHASES = 3


def subject(size: str) -> Path:
    """A folder with `in/child.nii.gz`, and its first phases' true labels in `0.nii.gz`, `1.nii.gz`..."""
    folder = SUBJECTS_FOLDER / size.partition(",")[0]
    if not (folder / f"{LABELLED_PHASES - 1}.nii.gz").exists():
        # Elsewhere, so that the simulator's memory is not counted as Pleura's.
        with get_context("spawn").Pool(1) as pool:
            pool.apply(_write_subject, (folder, size))
    return folder


def liver_points(folder: Path) -> np.ndarray:
    """The RAS points of the liver in a `subject`'s first phase."""
    truth = read_volume(folder / "0.nii.gz")
    return truth.grid.to_world(np.argwhere(truth.array == Organ.LIVER))


def _write_subject(folder: Path, size: str) -> None:
    cycle = breathing_child(47, **_SIMULATED[size])
    write_phases([image for image, _ in cycle], folder / "in" / "child.nii.gz")
    for number, (_, label) in enumerate(cycle[:LABELLED_PHASES]):
        write_label(label, folder / f"{number}.nii.gz")


def linked(file: Path, folder: Path, count: int, prefix: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    first, *others = (folder / f"{prefix}{number}{''.join(file.suffixes)}" for number in range(count))
    shutil.copyfile(file, first)
    for other in others:
        os.link(first, other)


def with_tiny_subjects(folder: Path, count: int) -> None:
    """Subjects of 8 phases that only lengthen the lists. Every fourth has a label."""
    tiny = Volume(np.ones((4, 4, 4), np.uint8), np.eye(4))
    write_phases([tiny] * 8, source := folder.with_suffix(".nii.gz"))
    linked(source, folder, count, "tiny")
    studies = Studies(folder)
    for one in [one for one in studies.subjects if one.id.startswith("tiny")][::4]:
        studies.save_label(one.phases[0], Label(tiny), State.EDITED, author="benchmark")
