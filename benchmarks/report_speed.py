"""Time `pleura report` on a cohort with two labelled visits a child, and again after one label changes.

    python benchmarks/report_speed.py FOLDER [CHILDREN] [--ends] [--small]

Every visit has six phases of 320x320x35. All children are copies of the first, and the report reads and
measures each of them on its own. FOLDER must not exist.
With --ends a visit has only its two end phases. With --small those are tiny, which leaves the work that
grows with the size of the cohort.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
from references.analytic import Trunk, sagittal_grid

from pleura.imaging.formats import write_phases
from pleura.imaging.volume import Grid
from pleura.studies.states import State
from pleura.studies.store import Studies

DEPTHS = (0, 0.25, 0.75, 1, 0.75, 0.25)


def write_cohort(folder: Path, children: int, grid: Grid, depths: tuple[float, ...]) -> None:
    rng = np.random.default_rng(0)
    for visit, depth_mm in (("pre", 8), ("post", 13)):
        trunks = {share: Trunk(depth_mm * share, depth_mm * share / 5) for share in depths}
        phases = {share: (trunk.image(grid, rng), trunk.label(grid)) for share, trunk in trunks.items()}
        write_phases([phases[share][0] for share in depths], folder / "c0" / f"{visit}.nii.gz")
        studies = Studies(folder)
        for phase, share in zip(studies.subject(f"c0_{visit}").phases, depths, strict=True):
            studies.save_label(phase, phases[share][1], State.EDITED, author="benchmark")
    files = [file.relative_to(folder) for file in folder.rglob("*") if file.is_file()]
    for child, file in product(range(1, children), (file for file in files if "c0" in str(file))):
        copy = folder / str(file).replace("c0", f"c{child}")
        copy.parent.mkdir(exist_ok=True)
        # Replacing a linked label would touch every child's.
        (shutil.copy if file.parts[0] == "labels" else os.link)(folder / file, copy)


def timed_report(folder: Path) -> str:
    began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    words = ["report", "--studies", str(folder / "studies"), "-o", str(folder / "report")]
    subprocess.run([sys.executable, "-m", "pleura", *words], check=True, capture_output=True)
    used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
    return f"{time.perf_counter() - began:.1f} s, and {used:.1f} s of processor time"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("children", type=int, nargs="?", default=200)
    parser.add_argument("--ends", action="store_true")
    parser.add_argument("--small", action="store_true")
    options = parser.parse_args()
    folder, children = options.folder, options.children
    grid = Grid((320, 320, 35), sagittal_grid(1, 250 / 35, (0, 70, 0)).affine)
    grid = sagittal_grid(8, 16) if options.small else grid
    depths = (0.0, 1.0) if options.small or options.ends else DEPTHS
    folder.mkdir()
    write_cohort(folder / "studies", children, grid, depths)
    print(f"First report of {2 * children} visits:", timed_report(folder), flush=True)
    print("With nothing changed:", timed_report(folder), flush=True)
    studies = Studies(folder / "studies")
    studies.save_label(
        studies.phase("c0_pre_ph01"), Trunk(9, 2).label(grid), State.EDITED, author="benchmark"
    )
    print("After one label changed:", timed_report(folder), flush=True)
