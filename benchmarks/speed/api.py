"""The Python API, warm."""

from functools import partial
from pathlib import Path

import numpy as np
from inputs import SIZES, subject
from timing import call

from pleura.imaging.formats import read_phases
from pleura.imaging.label_files import read_label
from pleura.imaging.organs import Organ
from pleura.motion.propagation import propagate
from pleura.segmentation.clicks import refine
from pleura.segmentation.segmenter import Segmenter


def main(scratch: Path) -> None:
    segmenter = Segmenter.load()
    for size in SIZES:
        folder, shape = subject(size), size.partition(",")[0]
        phases = read_phases(folder / "in" / "child.nii.gz", first=2)
        label = read_label(folder / "0.nii.gz", phases[0].grid)
        click = np.zeros(label.grid.shape, bool)
        click[tuple(np.argwhere(label.mask(Organ.LIVER))[-1])] = True
        call("`segment`", shape, partial(segmenter.segment, phases[0]), 3)
        click_on = partial(refine, segmenter, phases[0], label, Organ.LIVER, click & False, click)
        call("`refine`, one click", shape, click_on, 3)
        for method in ("carry", "boxes"):
            step = partial(propagate, segmenter, phases, {0: label}, method=method, wanted=[1])
            call(f"`propagate`, first step by `{method}`", shape, lambda step=step: list(step()), 3)
