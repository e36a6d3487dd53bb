"""Time `pleura report` on a cohort with two labelled visits a child, and again after one label changes.

    python benchmarks/report_speed.py FOLDER [CHILDREN]

Every visit has six phases of 320x320x35. FOLDER must not exist; it needs about 80 MB a child.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from pleura.imaging.formats import write_phases
from pleura.imaging.volume import Grid
from pleura.studies.states import State
from pleura.studies.store import Studies

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from analytic import Trunk, sagittal_grid

DEPTHS = (0, 0.25, 0.75, 1, 0.75, 0.25)


def write_cohort(folder: Path, children: int, grid: Grid) -> None:
    rng = np.random.default_rng(0)
    for visit, depth_mm in (("pre", 8), ("post", 13)):
        trunks = {share: Trunk(depth_mm * share, depth_mm * share / 5) for share in DEPTHS}
        phases = {share: (trunk.image(grid, rng), trunk.label(grid)) for share, trunk in trunks.items()}
        for child in range(children):
            write_phases([phases[share][0] for share in DEPTHS], folder / f"c{child}" / f"{visit}.nii.gz")
        studies = Studies(folder)
        for child in range(children):
            for phase, share in zip(studies.subject(f"c{child}_{visit}").phases, DEPTHS, strict=True):
                studies.save_label(phase, phases[share][1], State.EDITED, author="benchmark")


def timed_report(folder: Path) -> str:
    began, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    words = ["report", "--studies", str(folder / "studies"), "-o", str(folder / "report")]
    subprocess.run([sys.executable, "-m", "pleura", *words], check=True, capture_output=True)
    used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
    return f"{time.perf_counter() - began:.1f} s, and {used:.1f} s of processor time"


if __name__ == "__main__":
    folder, children = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 200
    grid = Grid((320, 320, 35), sagittal_grid(1, 250 / 35, (0, 70, 0)).affine)
    folder.mkdir()
    write_cohort(folder / "studies", children, grid)
    print(f"First report of {2 * children} visits:", timed_report(folder))
    print("With nothing changed:", timed_report(folder))
    studies = Studies(folder / "studies")
    studies.save_label(
        studies.phase("c0_pre_ph03"), Trunk(9, 2).label(grid), State.EDITED, author="benchmark"
    )
    print("After one label changed:", timed_report(folder))
