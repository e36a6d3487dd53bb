"""How well the phases of one body are told from different people on one grid, as a Markdown table.

Run: PLEURA_DATA=<folder> python benchmarks/likeness.py
"""

import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage

from pleura.imaging.formats import read_volume
from pleura.imaging.volume import Volume
from pleura.motion.displacement import Displacement
from pleura.motion.likeness import VOXEL_MM, detail_correlation, likeness
from pleura.motion.registration import LEVELS, Pyramid, register
from pleura.simulation.phantom import breathing_child

Pairs = Iterable[tuple[Volume, Volume]]


def centred(image: Volume, on: Volume) -> Volume:
    affine = image.affine.copy()
    old, new = (one.grid.to_world((np.array(one.array.shape) - 1) / 2) for one in (image, on))
    affine[:3, 3] += new - old
    return Volume(image.array, affine).on(on.grid, linear=True)


def stretched(image: Volume, on: Volume) -> Volume:
    return on.with_array(ndimage.zoom(image.array, np.divide(on.array.shape, image.array.shape), order=1))


def shifted(image: Volume, mm: tuple[float, float, float]) -> Volume:
    return image.with_array(ndimage.shift(image.array, mm / image.grid.spacing, order=1, mode="nearest"))


def groups(data: Path) -> Iterator[tuple[str, Pairs]]:
    chaos, lungs, first, second = (
        [read_volume(path).canonical() for path in sorted((data / folder).glob("*.nii.gz"))]
        for folder in ("mri/chaos", "mri/lungs", "motion/liver/eth18", "motion/liver/eth23")
    )
    rng = np.random.default_rng(0)

    def noisy(image: Volume) -> Volume:
        deviation = 0.1 * np.percentile(image.array, 99)
        return image.with_array(np.abs(rng.normal(image.array, deviation)))

    strangers = [*zip(chaos[:7], chaos[7:], strict=True), *itertools.combinations(lungs, 2)]
    strangers += zip(first, second, strict=True)
    yield "different people, real", ((a, fit(b, a)) for a, b in strangers for fit in (centred, stretched))
    size = {"shape": (106, 106, 35), "spacing": (3, 3, 6)}
    children = [[image for image, _ in breathing_child(n, depths_mm=[0, 25], **size)] for n in range(1, 5)]
    yield (
        "different children, simulated",
        ((a[0], a[0].with_array(b[0].array)) for a, b in itertools.combinations(children, 2)),
    )
    phases = [pair for person in (first, second) for pair in itertools.combinations(person, 2)]
    yield "phases of one person, real", phases
    yield "the same, with noise of a tenth of the range", ((noisy(a), noisy(b)) for a, b in phases)
    yield "the same, one shifted by 10 mm", ((a, shifted(b, (3, 6, 8))) for a, b in phases)
    yield "phases of one child 25 mm apart, simulated", ((a, b) for a, b in children)


def main() -> None:
    print("| pairs | as they lie | registered | results |\n|---|---|---|---|")
    for name, pairs in groups(Path(os.environ["PLEURA_DATA"])):
        correlations, results = [], Counter()
        for images in pairs:
            fixed, moving = (Pyramid(image, [VOXEL_MM]) for image in images)
            motions = Displacement.none(fixed.grid), register(fixed, moving, LEVELS[:1])
            correlations.append([detail_correlation(fixed, moving, motion) for motion in motions])
            results[likeness(fixed, moving).name.lower()] += 1
        ranges = [f"{column.min():.2f} to {column.max():.2f}" for column in np.transpose(correlations)]
        counts = ", ".join(f"{count} {result}" for result, count in results.items())
        print("|", " | ".join([name, *ranges, counts]), "|", flush=True)


if __name__ == "__main__":
    main()
