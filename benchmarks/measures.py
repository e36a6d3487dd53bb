"""Accuracy of the report's figures, as Markdown tables.

    PLEURA_DATA=... python benchmarks/measures.py [simulated] [repeated] [real] [--cache DIR]

`--cache` keeps the phantoms and the predicted labels; empty it when the model or propagation changes.
"""

import argparse
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import joblib
import numpy as np
import torch
from scipy import ndimage, optimize

from pleura.analysis.measures import LabelledPhase, Measures, measure
from pleura.analysis.quantities import PROPAGATED, TRACED, Derivation
from pleura.imaging.formats import read_volume
from pleura.imaging.label import Label
from pleura.imaging.organs import LUNGS, ORGANS, Organ
from pleura.imaging.volume import Volume
from pleura.motion.whole_cycle import predict_cycle
from pleura.segmentation.segmenter import Segmenter
from pleura.simulation import phantom

# Each child's seed, and the descent of its diaphragm in mm.
CHILDREN = {41: 10, 42: 13, 43: 16, 44: 22, 61: 11, 62: 14, 63: 17, 64: 20}
SIZE = {"shape": (200, 200, 35), "spacing": (1.6, 1.6, 6)}
THIN = {"shape": (200, 200, 140), "spacing": (1.6, 1.6, 1.5)}
# On the canonical grid: slices, columns and heights that hold the dome in every phase, read off the images.
DOMES = {
    "eth18": np.s_[3:18, 50:114, 105:178],
    "eth23": np.s_[3:19, 44:124, 120:170],
}
EDGE_STEP = 2
WALL_PIXELS = 8
TIDAL, WALL = "tidal_volume_ml", "chest_wall_tidal_volume_ml"

Predicted = list[tuple[Label, Mapping[Organ, float]]]


def child(seed: int) -> list[tuple[Volume, Label]]:
    return phantom.breathing_child(seed, phases=2, excursion_mm=CHILDREN[seed], **SIZE)


def true_volumes_ml(seed: int) -> np.ndarray:
    """Of each lung, from thin slices: at expiration, at inspiration, and with only the chest widened."""
    depth_mm, inhalation = CHILDREN[seed], phantom._inhalation

    def motion(body: Any, descent_mm: float) -> Callable[[torch.Tensor], torch.Tensor]:
        """The phantom's breath. A negative descent asks for its widening alone."""

        def widened(at_rest: torch.Tensor) -> torch.Tensor:
            x, y, z = at_rest
            levels = [-330, -150, 30, body.bounds[Organ.RIGHT_LUNG][1, 2] + 40]
            rate = torch.from_numpy(np.interp(z.floor(), levels, [0, 0.0014, 0.0014, 0])).float()
            widening = 1 - descent_mm * rate
            return torch.stack([2 * x / (1 + widening), (y + 110) / widening - 110, z])

        return widened if descent_mm < 0 else inhalation(body, descent_mm)

    with mock.patch.object(phantom, "_inhalation", motion):
        cycle = phantom.breathing_child(
            seed, depths_mm=[0, depth_mm, -depth_mm], excursion_mm=depth_mm, **THIN
        )
    return np.array([[one.mask(lung).sum() * one.grid.voxel_ml for _, one in cycle] for lung in LUNGS])


def carried(
    images: Sequence[Volume], traced: Mapping[int, Label], lungs: Sequence[Organ] = LUNGS
) -> Predicted:
    """As `report --predict` does it. The other organs are marked absent, to spend no time on them."""
    others = frozenset(ORGANS) - set(lungs)
    seeds = {0: Label.from_masks({}, images[0].grid, absent=others)}
    seeds |= {phase: Label(label.only(frozenset(lungs)).flat, others) for phase, label in traced.items()}
    return [
        (found.label, found.confidence) for found in predict_cycle(Segmenter.load(), images, seeds).phases
    ]


def one_by_one(images: Sequence[Volume], lungs: Sequence[Organ] = LUNGS) -> Predicted:
    found = (Segmenter.load().segment(image, organs=lungs) for image in images)
    return [(prediction.label, prediction.confidence) for prediction in found]


def measured(images: Sequence[Volume], labels: Predicted, traced: Sequence[int] = ()) -> Measures:
    derivations = {
        (phase, organ): Derivation(
            TRACED if phase in traced else PROPAGATED, confidence=confidence.get(organ)
        )
        for phase, (_, confidence) in enumerate(labels)
        for organ in LUNGS
    }
    cycle = [LabelledPhase(label, frozenset()) for label, _ in labels]
    return measure(cycle, images=images, derivations=derivations, end_phases=(0, 1))


def simulated(keep: Any) -> None:
    """Errors in % of each lung's true tidal volume, and how often the intervals hold the truth."""
    errors, covered = defaultdict(list), defaultdict(list)
    for seed in CHILDREN:
        images, labels = map(list, zip(*keep(child)(seed), strict=True))
        routes = {
            "both phases traced": ([(label, {}) for label in labels], (0, 1)),
            "expiration traced": (keep(carried)(images, {0: labels[0]}), (0,)),
            "inspiration traced": (keep(carried)(images, {1: labels[1]}), (1,)),
            "nothing traced": (keep(carried)(images, {}), ()),
            "each phase segmented": (keep(one_by_one)(images), ()),
        }
        found = {route: measured(images, *given).figures for route, given in routes.items()}
        for lung, (expired, inspired, widened) in zip(LUNGS, keep(true_volumes_ml)(seed), strict=True):
            truths = {
                "end_expiration_volume_ml": expired,
                "end_inspiration_volume_ml": inspired,
                TIDAL: inspired - expired,
                WALL: widened - expired,
                "diaphragm_tidal_volume_ml": inspired - widened,
            }
            for route, figures in found.items():
                tidal, wall = figures[TIDAL, lung.key].value, figures[WALL, lung.key].value
                errors[route, TIDAL].append(100 * (tidal / truths[TIDAL] - 1))
                errors[route, WALL].append(100 * (wall / tidal - truths[WALL] / truths[TIDAL]))
                for name, truth in truths.items():
                    covered[route].append(
                        abs(figures[name, lung.key].value - truth) <= figures[name, lung.key].margin
                    )
        print(
            seed, {key: np.round(values[-2:], 1).tolist() for key, values in errors.items()}, file=sys.stderr
        )
    print("| labels | tidal volume: mean, worst | wall's share: mean, worst | covered |\n|---|---|---|---|")
    for route, hits in covered.items():
        cells = summary(errors[route, TIDAL]), summary(errors[route, WALL]), f"{sum(hits)} of {len(hits)}"
        print(f"| {route} | {' | '.join(cells)} |")


def repeated(keep: Any) -> None:
    """Changes in % when a scan is altered and predicted again with nothing traced."""
    changes, rng = defaultdict(list), np.random.default_rng(0)
    for seed in list(CHILDREN)[:2]:
        images = [image for image, _ in keep(child)(seed)]
        slid = ndimage.shift(images[1].array, (0, 4 / SIZE["spacing"][1], 0), order=1, mode="nearest")
        noise = rng.normal(0, phantom.NOISE * phantom.SIGNAL_SCALE, (2, *SIZE["shape"])).astype(np.float32)
        altered = {
            "5% larger": (
                [Volume(i.array, np.diag([1.05, 1.05, 1.05, 1]) @ i.affine) for i in images],
                1.05**3,
            ),
            "inspiration shifted by 4 mm": ([images[0], images[1].with_array(slid)], 1),
            "as much noise again": (
                [i.with_array(np.abs(i.array + n)) for i, n in zip(images, noise, strict=True)],
                1,
            ),
        }
        plain = measured(images, keep(carried)(images, {})).figures
        for name, (others, factor) in altered.items():
            figures = measured(others, keep(carried)(others, {})).figures
            for lung in LUNGS:
                tidal, wall = (
                    [one[key, lung.key].value for one in (plain, figures)] for key in (TIDAL, WALL)
                )
                changes[name, TIDAL].append(100 * (tidal[1] / tidal[0] / factor - 1))
                changes[name, WALL].append(100 * (wall[1] / tidal[1] - wall[0] / tidal[0]))
    print("| scan | tidal volume: mean, worst | wall's share: mean, worst |\n|---|---|---|")
    for name in altered:
        print(f"| {name} | {summary(changes[name, TIDAL])} | {summary(changes[name, WALL])} |")


def dome_edge(section: np.ndarray) -> np.ndarray:
    """The height in each column of the unbroken path along which liver below turns most to lung above."""
    lung, liver = np.median(section[:, -5:]), np.median(section[:, :5])
    # Clipped, so that bright vessels count as plain tissue.
    tissue = ((section - lung) / (liver - lung)).clip(0, 1)
    strength = -ndimage.gaussian_filter(tissue, (1, 1.5), order=(0, 1), mode="nearest")
    best = [strength[0]]
    for column in strength[1:]:
        best.append(column + ndimage.maximum_filter1d(best[-1], 2 * EDGE_STEP + 1))
    path = [int(best[-1].argmax())]
    for scores in best[-2::-1]:
        lowest = max(path[-1] - EDGE_STEP, 0)
        path.append(lowest + int(scores[lowest : path[-1] + EDGE_STEP + 1].argmax()))
    return np.array(path[::-1])


def back_wall_motions(images: Sequence[np.ndarray], routes: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """Pixels forwards on inspiration: of the image just behind the lung, then of each route's outline."""
    backs = np.array(routes).argmax(axis=3)
    # Only rows that start at the wall, and not at the dome, in every mask.
    at_wall = np.array(routes).any(axis=3) & (backs < np.median(backs[backs > 0]) + WALL_PIXELS)
    across, up = np.nonzero(at_wall.all(axis=(0, 1)))
    backs = backs[..., across, up]
    behind = backs[0, 1] - np.arange(2, WALL_PIXELS)[:, None]

    def mismatch(shift: float) -> float:
        first, second = (
            ndimage.map_coordinates(
                image, np.broadcast_arrays(across, behind + part * shift, up), float, prefilter=False
            )
            for image, part in zip(images, (-0.5, 0.5), strict=True)
        )
        return np.abs(first - second).mean()

    return np.r_[optimize.fminbound(mismatch, -3, 3, xtol=0.01), np.diff(backs, axis=1).mean(axis=(1, 2))]


def real(keep: Any) -> None:
    """The volume that the middle of the right dome sweeps, against its edge tracked without registration."""
    print(
        "| breath | tracked, mL | propagated | segmented | wall's part, mL "
        "| back wall, mm: image, propagated, segmented |\n|---|---|---|---|---|---|"
    )
    lung = Organ.RIGHT_LUNG
    for name, (slices, columns, heights) in DOMES.items():
        folder = Path(os.environ["PLEURA_DATA"], "motion", "liver", name)
        images = [
            read_volume(folder / f"{phase}.nii.gz").canonical() for phase in ("exhale", "inhale1", "inhale2")
        ]
        voxel_ml, window = images[0].grid.voxel_ml, (slices, columns, heights)
        tracked = [-sum(dome_edge(section).sum() for section in i.array[window]) * voxel_ml for i in images]
        routes = keep(carried)(images, {}, [lung]), keep(one_by_one)(images, [lung])
        for phase in (1, 2):
            truth, swept, walls = tracked[phase] - tracked[0], [], []
            for labels in routes:
                expired, inspired = (labels[p][0].mask(lung)[window].sum() * voxel_ml for p in (0, phase))
                swept.append(f"{100 * ((inspired - expired) / truth - 1):+.1f}%")
                figures = measured([images[0], images[phase]], [labels[0], labels[phase]]).figures
                walls.append(f"{figures[WALL, lung.key].value:.0f} of {figures[TIDAL, lung.key].value:.0f}")
            masks = [[labels[p][0].mask(lung)[slices] for p in (0, phase)] for labels in routes]
            pixels = back_wall_motions([images[p].array[slices] for p in (0, phase)], masks)
            back = ", ".join(f"{mm:+.1f}" for mm in pixels * images[0].grid.spacing[1])
            cells = f"{truth:.0f}", *swept, "; ".join(walls), back
            print(f"| {name} inhale{phase} | {' | '.join(cells)} |")


def summary(errors: Sequence[float]) -> str:
    return f"{np.abs(errors).mean():.1f}, {max(errors, key=abs):+.1f}"


if __name__ == "__main__":
    sections = {run.__name__: run for run in (simulated, repeated, real)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION")
    parser.add_argument("--cache")
    options = parser.parse_args()
    for section in options.sections or sections:
        print(f"## {section}\n\n{sections[section].__doc__}\n")
        sections[section](joblib.Memory(options.cache, verbose=0).cache)
        print(flush=True)
