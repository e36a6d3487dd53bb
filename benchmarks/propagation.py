"""Accuracy of propagation against the peers, as Markdown tables.

    PLEURA_DATA=... python benchmarks/propagation.py [SECTION ...] [--peers elastix convexadam]

A peer takes about half a CPU-minute for each pair of phases; `--peers` with no names leaves them out.
"""

import argparse
import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from propagation_cases import Case, child_with_sheets, labelled_scan, moved_scan, with_ball_cut_out
from propagation_cine import WINDOWS, breaths
from propagation_motions import harder_pairs
from propagation_peers import convex_adam, elastix
from scipy import ndimage, stats
from scipy.spatial import KDTree

from pleura.imaging.boxes import Box
from pleura.imaging.formats import read_volume
from pleura.imaging.label import Label
from pleura.imaging.organs import INNER_ORGANS, LUNGS, ORGANS, Organ
from pleura.imaging.overlap import dice
from pleura.imaging.structures import HEMIDIAPHRAGMS, RIGHT_HEMIDIAPHRAGM, OwnStructure
from pleura.imaging.volume import RAS_TO_LPS, Volume
from pleura.motion import lattice
from pleura.motion.cycle import Cycle
from pleura.motion.displacement import Displacement
from pleura.motion.propagation import propagate
from pleura.motion.surface import flattened
from pleura.motion.tracing import Tracing
from pleura.segmentation.prediction import Prediction
from pleura.segmentation.segmenter import Segmenter
from pleura.simulation.phantom import breathing_child

Register = Callable[[Volume, Volume], Displacement]

PEERS: dict[str, Register] = {"elastix": elastix, "convexadam": convex_adam}
MOVED_SCANS = [
    ("chaos/chaos02", 20, True),
    ("chaos/chaos03", 12, False),
    ("lungs/uva0011", 20, True),
    ("lungs/uva0004", 12, False),
]


def data() -> Path:
    return Path(os.environ["PLEURA_DATA"])


def landmarks(segmenter: Segmenter, peers: dict[str, Register]) -> None:
    """Mean landmark error in mm, from each inhale to the exhale (real)."""
    methods = {
        "no registration": lambda fixed, moving: Displacement.none(fixed.grid.canonical()),
        **peers,
        "ours": lambda fixed, moving: Cycle([fixed, moving]).motion(0, 1),
    }
    errors = defaultdict(list)
    for folder in sorted((data() / "motion" / "liver").iterdir()):
        points = json.loads((folder / "landmarks_lps_mm.json").read_text())
        exhale = read_volume(folder / "exhale.nii.gz")
        for inhale in sorted(set(points) - {"exhale"}):
            for name, register in methods.items():
                motion = register(read_volume(folder / f"{inhale}.nii.gz"), exhale)
                for group in ("liver", "outside"):
                    start, end = (points[phase][group] @ RAS_TO_LPS[:3, :3] for phase in (inhale, "exhale"))
                    errors[name, group].append(np.linalg.norm(motion.move(start) - end, axis=1).mean())
    rows = [[name, *(spread(errors[name, group]) for group in ("liver", "outside"))] for name in methods]
    table(["method", "liver: mean (range of pairs)", "elsewhere"], rows)


def harder(segmenter: Segmenter, peers: dict[str, Register]) -> None:
    """Mean error in mm, and the share over 5 mm, with known motion added to real scans."""
    errors = defaultdict(list)
    for folder in sorted((data() / "motion" / "liver").iterdir()):
        for truth, motion, pair in harder_pairs(folder):
            errors[truth, motion].append(pair.errors_mm(Cycle([pair.fixed, pair.moving]).motion(0, 1)))
    rows = [
        [*kind, ", ".join(f"{one.mean():.2f}" for one in found), f"{np.mean(np.hstack(found) > 5):.1%}"]
        for kind, found in errors.items()
    ]
    table(["truth", "motion", "each person", "over 5 mm"], rows)


def simulated(segmenter: Segmenter, peers: dict[str, Register]) -> None:
    """Dice error in %, half a breath and a whole breath from one true phase (simulated)."""
    cases = [
        (breathing_child(21, phases=4, curved_spine=True), 0),
        (breathing_child(22, phases=4, excursion_mm=25), 2),
    ]
    compare(segmenter, peers, [(case, seed, [1, 2 - seed]) for case, seed in cases])


def moved(segmenter: Segmenter, peers: dict[str, Register]) -> None:
    """Dice error in % (real scans, made-up motion and fresh noise)."""
    cases = (
        (
            moved_scan(*labelled_scan(data() / "mri" / f"{name}.nii.gz"), [0, excursion], sliding=sliding),
            0,
            [1],
        )
        for name, excursion, sliding in MOVED_SCANS
    )
    compare(segmenter, peers, cases)


def tidal(segmenter: Segmenter, peers: dict[str, Register]) -> None:
    """Error of each lung's tidal volume in %, from one true phase (simulated)."""
    rows = []
    for child, excursion in ((31, 9), (32, 12), (33, 15), (34, 25), (35, 10), (36, 18)):
        images, truths = zip(*breathing_child(child, phases=2, excursion_mm=excursion), strict=True)
        sizes = np.array([lung_sizes(truth) for truth in truths])
        row = [f"{excursion} mm"]
        for seed in (0, 1):
            found = lung_sizes(step(segmenter, images[seed], truths[seed], images[1 - seed]).label)
            errors = (found - sizes[seed]) / (sizes[1 - seed] - sizes[seed]) - 1
            row.append(", ".join(f"{100 * error:+.1f}" for error in errors))
        rows.append(row)
    table(["excursion", "from expiration: left, right", "from inspiration"], rows)


def cine(segmenter: Segmenter, peers: dict[str, Register]) -> None:
    """A lung mask carried to the deepest frame of each breath, from there to the last, and so back (real)."""
    rows = []
    for film in WINDOWS:
        copied, carried, returned = [], [], []
        for breath in breaths(data(), film):
            seed, deepest = breath.lung(0), breath.deepest
            there = step(segmenter, breath.frames[0], seed, breath.frames[deepest]).label
            # By way of the last frame: on the way straight back, a field would undo its own mistakes.
            onward = step(segmenter, breath.frames[deepest], there, breath.frames[-1]).label
            back = step(segmenter, breath.frames[-1], onward, breath.frames[0]).label
            copied.append(breath.base_error_mm(seed, deepest))
            carried.append(breath.base_error_mm(there, deepest))
            returned.append(dice(back.mask(Organ.RIGHT_LUNG), seed.mask(Organ.RIGHT_LUNG)))
        rows.append([film, len(copied), spread(copied, 1), spread(carried, 1), spread(returned, 3)])
    table(["film", "breaths", "copied: base error, mm", "carried", "Dice on return"], rows)


def edits(segmenter: Segmenter, peers: dict[str, Register]) -> None:
    """A ball of 20 mm cut out of the liver, just under its dome (real scan, made-up motion of 20 mm)."""
    rows = []
    sagittal = {
        name: read_volume(data() / "motion" / "liver" / name / "exhale.nii.gz") for name in ("eth18", "eth23")
    }
    scans = {
        name: (scan, segmenter.segment(scan, organs=[Organ.LIVER]).label) for name, scan in sagittal.items()
    }
    scans |= {
        name: labelled_scan(data() / "mri" / "chaos" / f"{name}.nii.gz") for name in ("chaos08", "chaos10")
    }
    for name, (scan, label) in scans.items():
        (image, marked), (inhaled, truth) = moved_scan(scan, with_ball_cut_out(label), [0, 20], sliding=True)
        seed = Label(marked.flat)
        same = step(segmenter, image, seed, image).label
        kept = 1 - step(segmenter, image, seed, inhaled).label.mask(Organ.LIVER)[truth.unreadable].mean()
        rows.append([name, f"{dice(same.mask(Organ.LIVER), seed.mask(Organ.LIVER)):.3f}", f"{kept:.0%}"])
    table(["scan", "identical image: Dice with the seed", "after motion: edit kept in place"], rows)


def own(segmenter: Segmenter, peers: dict[str, Register]) -> None:
    """Own structures carried between expiration and inspiration, each way (simulated).

    A solid one is a copy of an organ, so that both have the same size.
    """
    copies = {OwnStructure(f"copy_of_{organ.key}"): organ for organ in INNER_ORGANS}
    errors, sheet_rows, seconds = defaultdict(list), defaultdict(list), np.zeros(2)
    for case in (child_with_sheets(21, curved_spine=True), child_with_sheets(22, excursion_mm=25)):
        images = [image for image, _ in case]
        labels = [replace(one, own={c: one.mask(o) for c, o in copies.items()} | one.own) for _, one in case]
        for seed, name in enumerate(("expiration", "inspiration")):
            found = step(segmenter, images[seed], labels[seed], images[1 - seed]).label
            for structure in (*copies, *INNER_ORGANS):
                errors[structure].append(1 - dice(found.mask(structure), labels[1 - seed].mask(structure)))
            for sheet in HEMIDIAPHRAGMS:
                masks = (
                    one.on(found.grid.canonical()).mask(sheet)
                    for one in (labels[seed], found, labels[1 - seed])
                )
                sheet_rows[name].append(sheet_errors(*masks, found.grid.canonical().spacing))
        for index, added in enumerate(([], [*HEMIDIAPHRAGMS, *list(copies)[::2]])):
            label, began = labels[0].only([*ORGANS, *added]), time.process_time()
            step(segmenter, images[0], label, images[1])
            seconds[index] += time.process_time() - began
    kinds = {"an organ": INNER_ORGANS, "an own structure": copies}
    table(
        ["Dice error in %, as", *(organ.key for organ in INNER_ORGANS)],
        [[kind, *(f"{100 * np.mean(errors[one]):.2f}" for one in group)] for kind, group in kinds.items()],
    )
    columns = {name: np.transpose(rows) for name, rows in sheet_rows.items()}
    table(
        ["sheet from", "error down the columns, mm", "mean surface distance, mm", "unbroken"],
        [
            [name, spread(c[0]), spread(c[1]), f"{c[2].sum():.0f} of {len(c[2])}"]
            for name, c in columns.items()
        ],
    )
    print(f"With five own structures a step takes {seconds[1] / seconds[0]:.2f} times the processor time.\n")


def sheet_errors(
    seed: np.ndarray, found: np.ndarray, truth: np.ndarray, spacing: np.ndarray
) -> tuple[float, float, bool]:
    """The distance between the middles, that between the nearest voxels, and whether it is unbroken."""
    shared = found.any(axis=2) & truth.any(axis=2)
    first, second = (m[shared] @ np.arange(m.shape[2]) / m[shared].sum(axis=1) for m in (found, truth))
    points = [np.argwhere(mask) * spacing for mask in (found, truth)]
    distances = np.hstack([KDTree(points[i]).query(points[1 - i])[0] for i in (0, 1)])
    return np.abs(first - second).mean() * spacing[2], distances.mean(), is_unbroken(found, seed)


def is_unbroken(mask: np.ndarray, seed: np.ndarray) -> bool:
    """No more pieces than the seed, and no more holes when seen from the head. The masks are canonical."""
    counts = [
        (ndimage.label(one, np.ones((3, 3, 3)))[1], ndimage.label(~np.pad(one.any(axis=2), 1))[1])
        for one in (mask, seed)
    ]
    return bool(np.less_equal(*counts).all())


def sheets(segmenter: Segmenter, peers: dict[str, Register]) -> None:
    """A sheet of 3 mm under the diaphragm, carried to the deepest frame of each breath (real)."""
    rows = []
    for film in WINDOWS:
        errors, whole = [], []
        for breath in breaths(data(), film):
            first, deepest = breath.frames[0], breath.frames[breath.deepest]
            seed = Label.from_masks({RIGHT_HEMIDIAPHRAGM: breath.sheet(0)}, first.grid)
            mask = step(segmenter, first, seed, deepest).label.mask(RIGHT_HEMIDIAPHRAGM)
            errors.append(breath.sheet_error_mm(mask, breath.deepest))
            whole.append(
                is_unbroken(*(first.with_array(m).canonical().array for m in (mask, breath.sheet(0))))
            )
        rows.append([film, spread(errors), f"{sum(whole)} of {len(whole)}"])
    table(["film", "error, mm", "unbroken"], rows)


def compare(
    segmenter: Segmenter, peers: dict[str, Register], cases: Iterable[tuple[Case, int, list[int]]]
) -> None:
    errors: dict[str, dict[Organ, list[float]]] = defaultdict(lambda: defaultdict(list))
    ranked = []
    for case, seed, wanted in cases:
        for name, phase, label, confidence in attempts(segmenter, peers, case, seed, wanted):
            truth = case[phase][1]
            for organ in truth.traced:
                error = 1 - dice(label.on(truth.grid).mask(organ), truth.mask(organ))
                errors[name][organ].append(error)
                if name == "carry":
                    ranked.append((1 - confidence.get(organ, 0), error))
    organs = [organ for organ in ORGANS if organ in errors["carry"]]
    rows = [
        [name, *(f"{100 * np.mean(found[organ]):.2f}" for organ in organs)] for name, found in errors.items()
    ]
    table(["method", *(organ.key for organ in organs)], rows)
    rho = stats.spearmanr(*zip(*ranked, strict=True)).statistic
    print(f"Rank correlation of doubt with error, over {len(ranked)} organs: {rho:.2f}\n")


def attempts(
    segmenter: Segmenter, peers: dict[str, Register], case: Case, seed: int, wanted: list[int]
) -> Iterator[tuple[str, int, Label, dict[Organ, float]]]:
    cycle, label = Cycle([image for image, _ in case]), case[seed][1]
    tracing = Tracing(label.on(cycle.grid(seed)))
    for phase in wanted:
        yield "copy", phase, label, {}
        # Each peer's field moves the masks both as distances, like ours, and as most tools do.
        motions = {name: register(case[phase][0], case[seed][0]) for name, register in peers.items()}
        for name, motion in (motions | {"our registration alone": cycle.motion(phase, seed)}).items():
            surfaces = tracing.carried(motion)
            finished = {organ: tracing.finished(organ, surfaces) for organ in surfaces}
            yield name, phase, flattened(finished, motion.grid), {}
            if name in peers:
                yield f"{name}, masks interpolated", phase, interpolated(label, motion), {}
    for method in ("boxes", "carry"):
        for phase, found in propagate(
            segmenter, cycle, {seed: nothing_else(label)}, method=method, wanted=wanted
        ):
            yield method, phase, found.label, dict(found.confidence)


def interpolated(label: Label, motion: Displacement) -> Label:
    label = label.on(motion.grid)
    points = motion.unit_points(Box.whole(motion.grid.shape).slices, label.grid)
    shares = {o: lattice.sampled(torch.tensor(m[None]).float(), points)[0] for o, m in label.masks().items()}
    return Label.from_masks({organ: share.numpy() > 0.5 for organ, share in shares.items()}, motion.grid)


def step(segmenter: Segmenter, image: Volume, label: Label, other: Volume) -> Prediction:
    return dict(propagate(segmenter, [image, other], {0: nothing_else(label)}, wanted=[1]))[1]


def nothing_else(label: Label) -> Label:
    """Organs without a truth are not scored, so no time is spent on them."""
    return replace(label, absent=label.absent | frozenset(label.untraced))


def lung_sizes(label: Label) -> np.ndarray:
    return np.array([np.count_nonzero(label.mask(lung)) for lung in LUNGS])


def spread(values: Sequence[float], digits: int = 2) -> str:
    return f"{np.mean(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)


def main() -> None:
    sections = {
        run.__name__: run for run in (landmarks, harder, cine, simulated, moved, tidal, edits, own, sheets)
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(sections)}; default: all")
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    options = parser.parse_args()
    if unknown := set(options.sections) - set(sections):
        parser.error(f"unknown section: {', '.join(sorted(unknown))}")
    segmenter = Segmenter.load()
    for name in options.sections or sections:
        print(f"## {name}\n\n{sections[name].__doc__}\n")
        sections[name](segmenter, {peer: PEERS[peer] for peer in options.peers})


if __name__ == "__main__":
    main()
