"""4D construction and the measures that follow from it: their accuracy.

PLEURA_DATA=... python benchmarks/construction.py [cine] [masks] [simulated]
"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from references.analytic import ELLIPSOIDS, Trunk, breathing, sagittal_grid, true_depths
from references.diaphragm import DOMES, end_phase_errors, track_dome
from references.scanner import classic, save

from pleura.analysis.measures import BOTH_LUNGS, LabelledPhase, measure
from pleura.imaging.formats import write_phases
from pleura.imaging.label import Label
from pleura.imaging.organs import INNER_ORGANS, LUNGS, ORGANS
from pleura.imaging.volume import Volume
from pleura.motion.construction.construct import construct
from pleura.motion.construction.raw import RawSeries, read_raw
from pleura.motion.construction.signal import breathing_signal

BREATH_MM = 12
# The phantom is rendered at these descents of the diaphragm, and each frame takes the nearest.
DESCENTS_MM = np.r_[-2:16:1, 16:32:2]
# Frames at each location, and seconds a breath.
SCANS = ((80, 3.2), (80, 2.4), (40, 3.2), (40, 4.0))


def cine() -> None:
    print("| real film | correlation | breaths | both end phases within one frame |\n|---|---|---|---|")
    for name, window in DOMES.items():
        raw = read_raw(Path(os.environ["PLEURA_DATA"], "motion/cine", f"{name}.nii.gz"))
        signal = breathing_signal(raw.locations[0], raw.pixel_steps).depth_mm
        dome = track_dome(raw.locations[0], *window)
        errors = end_phase_errors(signal, dome).max(axis=1)
        print(f"| {name} | {np.corrcoef(signal, dome)[0, 1]:.3f} | {len(errors)} | {(errors <= 1).sum()} |")


def masks() -> None:
    rng = np.random.default_rng(0)
    errors: dict[str, list[float]] = {}
    for _ in range(10):
        trunks, grid = (
            (Trunk(), Trunk(rng.uniform(6, 18), rng.uniform(1, 3))),
            sagittal_grid(offset=rng.uniform(-3, 3, 3)),
        )
        measures = measure([LabelledPhase(trunk.label(grid), frozenset()) for trunk in trunks])
        (rest, full), figures = trunks, measures.figures
        found = {
            "organ volume, %": [
                100 * (measures.volumes_ml[o][1].value / full.volume_ml(o) - 1) for o in INNER_ORGANS
            ],
            "tidal volume of a lung, %": [
                100 * (figures["tidal_volume_ml", o.key].value / (full.volume_ml(o) - rest.volume_ml(o)) - 1)
                for o in LUNGS
            ],
            "dome excursion, mm": [
                figures["dome_excursion_mm", o.key].value - full.descent(o) for o in LUNGS
            ],
            "organ displacement, mm": [
                figures["displacement_mm", o.key].value - full.descent_mm * np.linalg.norm(motion)
                for o, (_, _, motion) in ELLIPSOIDS.items()
            ],
        }
        errors = {name: errors.get(name, []) + values for name, values in found.items()}
    print("| error from true masks of 10 analytic phantoms | mean | worst |\n|---|---|---|")
    for name, values in errors.items():
        print(f"| {name} | {np.abs(values).mean():.2f} | {np.abs(values).max():.2f} |")


def _tidal_ml(labels: Sequence[Label]) -> float:
    figures = measure([LabelledPhase(label, frozenset()) for label in labels]).figures
    tidal = figures.get(("tidal_volume_ml", BOTH_LUNGS))
    return tidal.value if tidal else float("nan")


def _mixed(volumes: Sequence[Volume], choices: np.ndarray) -> Volume:
    """Slice k from `volumes[choices[k]]`."""
    return volumes[0].with_array(np.stack([volumes[c].array[..., k] for k, c in enumerate(choices)], axis=2))


def simulated() -> None:
    from pleura.motion.whole_cycle import predict_cycle
    from pleura.segmentation.segmenter import Segmenter
    from pleura.simulation.phantom import breathing_child

    child = breathing_child(11, shape=(160, 160, 35), spacing=(2, 2, 6), depths_mm=DESCENTS_MM)
    images, labels = zip(*child, strict=True)
    true_ml = _tidal_ml([labels[list(DESCENTS_MM).index(descent)] for descent in (0, BREATH_MM)])
    segmenter = Segmenter.load()
    print(
        f"| simulated scan | diaphragm error, mm | tidal volume error (of {true_ml:.0f} mL): true masks",
        end="",
    )
    print(" | EE true, rest propagated | no tracing |\n|---|---|---|---|---|")
    for seed, (frames, period_s) in enumerate(SCANS):
        rng = np.random.default_rng(seed)
        descents = breathing(rng, 35, frames, depth_mm=BREATH_MM, period_s=period_s)
        shown = np.abs(descents[..., None] - DESCENTS_MM).argmin(axis=2)
        raw = [_mixed(images, choices) for choices in shown.T]
        raw = [v.with_array(v.array + 20 * rng.standard_normal(v.array.shape, np.float32)) for v in raw]
        built = construct(RawSeries.from_volumes("simulated", raw))
        chosen = np.take_along_axis(
            shown, np.array([location.frames for location in built.locations]), axis=1
        )
        wanted = BREATH_MM * true_depths(len(built.phases), built.template.inspiration)
        ends = [0, built.template.inspiration]
        truth = [Label(_mixed([label.flat for label in labels], chosen[:, phase])) for phase in ends]
        tidal = [_tidal_ml(truth)]
        for traced in (LUNGS, ()):
            # The other organs are marked absent, to spend no time on them.
            seeds = {0: Label(truth[0].only(frozenset(traced)).flat, frozenset(ORGANS) - set(LUNGS))}
            found = predict_cycle(segmenter, [built.phases[phase] for phase in ends], seeds)
            tidal.append(_tidal_ml([prediction.label for prediction in found.phases]))
        cells = " | ".join(f"{100 * (value / true_ml - 1):+.1f}%" for value in tidal)
        error_mm = np.abs(DESCENTS_MM[chosen] - wanted).mean()
        print(
            f"| {frames} frames, {period_s} s a breath | {error_mm:.2f} | {cells} |", built.advice, flush=True
        )


def write_raw_scan(folder: Path) -> None:
    rng, grid = np.random.default_rng(0), sagittal_grid(1, 250 / 35)
    images = [Trunk(descent).image(grid, rng) for descent in DESCENTS_MM]
    images = [image.with_array(np.pad(image.array, ((70, 70), (0, 0), (0, 0)), "wrap")) for image in images]
    shown = np.abs(breathing(rng, 35, 80)[..., None] - DESCENTS_MM).argmin(axis=2)
    raw = [_mixed(images, choices) for choices in shown.T]
    write_phases(raw, folder / "raw.nii.gz")
    save(classic(raw, "series a location"), folder / "dicom")


if __name__ == "__main__":
    for part in (cine, masks, simulated):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
            print()
