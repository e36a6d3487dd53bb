"""How much of an organ's error Spread and clicks remove on real MRI, with a simulated annotator.

Run: PLEURA_DATA=<folder> python benchmarks/corrections.py [SECTION...] [--model FOLDER] [--half NAME]

`spread` also scores itk-morphologicalcontourinterpolation where that is installed.
Times are processor time, so set OMP_NUM_THREADS=1.
"""

import argparse
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from accuracy import traced_scans
from scipy import ndimage

from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import LUNGS, Organ
from pleura.imaging.overlap import dice
from pleura.imaging.structures import OwnStructure, Structure
from pleura.imaging.volume import Volume
from pleura.segmentation.clicks import refine
from pleura.segmentation.corrections import Slices, lumps, with_mask
from pleura.segmentation.evidence import ScanWindow
from pleura.segmentation.segmenter import Segmenter
from pleura.segmentation.spread import spread
from pleura.training.clicks import deepest_error

HALVES = ("development", "held-back")
CLICKS = 5
GOAL = 0.97
REPAINTED_SCANS = 1
OWN = OwnStructure("drawn")


@dataclass(frozen=True)
class TracedOrgan:
    half: str
    # Of the scan within its half.
    number: int
    image: Volume
    draft: Label
    organ: Organ
    truth: np.ndarray

    @property
    def kind(self) -> str:
        return self.organ.key.split("_")[-1]

    @property
    def axis(self) -> int:
        """The torsos are coronal, and CHAOS is axial."""
        return 1 if self.organ in LUNGS else 2

    @property
    def every_fourth(self) -> Slices:
        """Of the slices with the organ or its draft. Which comes first varies."""
        slices = Slices.holding(self.truth | self.draft.mask(self.organ), self.axis).indices
        return Slices(self.axis, slices[(self.number + self.organ.value) % 4 :: 4])

    def repainted(self, label: Label, structure: Structure, slices: Slices) -> Label:
        painted = slices.mask(self.truth.shape)
        mask = np.where(painted, self.truth, label.mask(structure))
        return with_mask(label, structure, mask, self.truth & painted)

    def dice_elsewhere(self, mask: np.ndarray) -> float:
        others = ~self.every_fourth.mask(mask.shape)
        return dice(self.truth & others, mask & others)


# The label after a click on one voxel.
Correction = Callable[[TracedOrgan, Label, np.ndarray], Label]


def traced_organs(
    segmenter: Segmenter, data: Path, halves: list[str], folders: tuple[str, ...] = ("lungs", "chaos")
) -> Iterator[TracedOrgan]:
    for folder in folders:
        for index, (_, image, truth) in enumerate(traced_scans(data, folder)):
            if (half := HALVES[index % 2]) in halves:
                draft = segmenter.segment(image).label
                for organ in truth.traced_organs:
                    yield TracedOrgan(half, index // 2, image, draft, organ, truth.mask(organ))


def by_group(
    cases: list[TracedOrgan], measure: Callable[[TracedOrgan], list[float]]
) -> dict[str, np.ndarray]:
    """The measures of each kind of organ and of all CHAOS organs, in each half."""
    groups = defaultdict(list)
    for case in cases:
        values = measure(case)
        for group in (case.kind, *["all of CHAOS"] * (case.organ not in LUNGS)):
            groups[f"{case.half}, {group}"].append(values)
    return {group: np.array(groups[group]) for group in sorted(groups)}


def compared(before: np.ndarray, after: np.ndarray) -> tuple[object, ...]:
    """From Dice scores: their number, both means, the share of the error removed, and how many fell."""
    removed = 1 - (1 - after.mean()) / (1 - before.mean())
    return len(before), before.mean(), after.mean(), f"{removed:.0%}", (after < before).sum()


def print_row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |",
        flush=True,
    )


def spreading(segmenter: Segmenter, cases: list[TracedOrgan]) -> None:
    has_peer = has_interpolation()

    def measure(case: TracedOrgan) -> list[float]:
        right = case.every_fourth
        shown, drawn = (case.repainted(case.draft, one, right) for one in (case.organ, OWN))
        start = time.process_time()
        followed = spread(segmenter, case.image, shown, case.organ, right).label.mask(case.organ)
        seconds = time.process_time() - start
        own = spread(segmenter, case.image, drawn, OWN, right).label.mask(OWN)
        scores = [case.dice_elsewhere(mask) for mask in (shown.mask(case.organ), followed, own)]
        filled = has_peer and case.dice_elsewhere(interpolated(drawn.mask(OWN), case.axis))
        return [*scores, filled if has_peer else np.nan, seconds]

    print_row("organs", "n", "drafted", "Spread", "error removed", "worse", "from the slices alone",
              "Fill between slices", "mean, s", "longest, s")  # fmt: skip
    for group, rows in by_group(cases, measure).items():
        before, after, own, filled, seconds = rows.T
        times = f"{seconds.mean():.1f}", f"{seconds.max():.1f}"
        print_row(group, *compared(before, after), own.mean(), filled.mean(), *times)


def sparing(segmenter: Segmenter, cases: list[TracedOrgan]) -> None:
    """Spread on the reference itself, where every change is harm."""

    def measure(case: TracedOrgan) -> list[float]:
        label = with_mask(case.draft, case.organ, case.truth, case.truth)
        after = spread(segmenter, case.image, label, case.organ, case.every_fourth).label
        return [case.dice_elsewhere(after.mask(case.organ))]

    print_row("organs", "n", "mean Dice after Spread", "lowest")
    for group, rows in by_group(cases, measure).items():
        print_row(group, len(rows), rows.mean(), rows.min())


def clicked(case: TracedOrgan, correct: Correction) -> list[float]:
    """Dice before and after, the voxels that outside and inside clicks mended and spoilt, and seconds."""
    label, truth, tally, seconds = case.draft, case.truth, np.zeros((2, 2)), 0.0
    for _ in range(CLICKS):
        before = label.mask(case.organ)
        click = deepest_error(before, truth, case.image.grid.spacing)
        seconds -= time.process_time()
        label = correct(case, label, click)
        seconds += time.process_time()
        changed, wrong = label.mask(case.organ) != before, before != truth
        tally[int(truth[click].any())] += (changed & wrong).sum(), (changed & ~wrong).sum()
    scores = [dice(truth, one.mask(case.organ)) for one in (case.draft, label)]
    return [*scores, *tally.ravel(), seconds / CLICKS]


def print_clicks(cases: list[TracedOrgan], correct: Correction) -> None:
    print_row("organs", "n", "drafted", "five clicks", "error removed", "worse", "organ lost / mended",
              "wrongly added / mended", "a click, s")  # fmt: skip
    for group, rows in by_group(cases, partial(clicked, correct=correct)).items():
        before, after, *_, seconds = rows.T
        mended, lost, restored, spilt = rows[:, 2:6].sum(axis=0)
        figures = lost / max(mended, 1), spilt / max(restored, 1), seconds.mean()
        print_row(group, *compared(before, after), *(f"{figure:.2f}" for figure in figures))


def clicking(segmenter: Segmenter, cases: list[TracedOrgan]) -> None:
    def correct(case: TracedOrgan, label: Label, click: np.ndarray) -> Label:
        return refine(segmenter, case.image, label, case.organ, click & case.truth, click & ~case.truth)

    print_clicks(cases, correct)


def ceiling(segmenter: Segmenter, cases: list[TracedOrgan]) -> None:
    """Clicks by an oracle, which mends exactly the error that is connected to each, or its thick part."""

    def correct(case: TracedOrgan, label: Label, click: np.ndarray, *, thick: bool) -> Label:
        mask, adding = label.mask(case.organ), case.truth[click].any()
        window = ScanWindow(Box.around(mask | case.truth), case.image.grid)
        error = (case.truth == adding) & (mask != adding)
        if thick:
            window.of(error)[:] = lumps(window.of(error), window.spacing) > 0
        parts, mended = ndimage.label(window.of(error | click))[0], mask.copy()
        window.of(mended)[parts == parts[window.of(click)]] = adding
        return with_mask(label, case.organ, mended, click)

    for thick in (False, True):
        print("The thick part of the error" if thick else "All the connected error")
        print_clicks(cases, partial(correct, thick=thick))


def repainting(segmenter: Segmenter, cases: list[TracedOrgan]) -> None:
    """On the first few CHAOS scans of each half, since it takes a Spread for every slice."""

    def slices_needed(case: TracedOrgan, *, spreads: bool) -> int:
        label, done = case.draft, list[int]()
        while dice(case.truth, mask := label.mask(case.organ)) < GOAL:
            done.append(int(np.moveaxis(mask != case.truth, case.axis, 0).sum(axis=(1, 2)).argmax()))
            right = Slices(case.axis, tuple(sorted(done)))
            label = case.repainted(label, case.organ, right)
            if spreads and dice(case.truth, label.mask(case.organ)) < GOAL:
                label = spread(segmenter, case.image, label, case.organ, right).label
        return len(done)

    def measure(case: TracedOrgan) -> list[float]:
        count = len(Slices.holding(case.truth, case.axis).indices)
        return [count, slices_needed(case, spreads=False), slices_needed(case, spreads=True)]

    print_row("organs", "n", "slices", "repainted without Spread", "with Spread")
    chosen = [case for case in cases if case.number < REPAINTED_SCANS and case.organ not in LUNGS]
    for group, rows in by_group(chosen, measure).items():
        print_row(group, len(rows), *(f"{mean:.1f}" for mean in rows.mean(axis=0)))


def has_interpolation() -> bool:
    return bool(find_spec("itk")) and hasattr(import_module("itk"), "MorphologicalContourInterpolator")


def interpolated(drawn: np.ndarray, axis: int) -> np.ndarray:
    """By the filter behind Slicer's Fill between slices."""
    import itk

    filled, region = np.zeros_like(drawn), (Box.around(drawn) or Box.whole(drawn.shape)).enlarged(2).slices
    image = itk.image_from_array(np.ascontiguousarray(drawn[region], np.int16))
    # ITK counts the axes from the last.
    filled[region] = itk.array_from_image(itk.morphological_contour_interpolator(image, axis=2 - axis)) > 0
    return filled


SECTIONS = {
    "spread": spreading,
    "sparing": sparing,
    "clicks": clicking,
    "ceiling": ceiling,
    "repainting": repainting,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--model", type=Path)
    parser.add_argument("--half", choices=HALVES)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    model = Segmenter.load(options.model)
    organs = list(
        traced_organs(model, Path(os.environ["PLEURA_DATA"]), [options.half] if options.half else [*HALVES])
    )
    for section in options.sections or SECTIONS:
        SECTIONS[section](model, organs)
