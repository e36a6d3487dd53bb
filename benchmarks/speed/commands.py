"""The commands, each from a cold start."""

import shutil
from pathlib import Path

import numpy as np
from demo_start import time_to_first_sample
from inputs import LARGE, PAPER, SIZES, SMALL, linked, subject, with_tiny_subjects
from options import PLEURA, RELEASED, THIS_CHECKOUT, TRIAL
from references.scanner import classic, save
from timing import command, row

from construction import write_raw_scan
from pleura.imaging.formats import read_phases

STUDIES = "--studies in"


def main(scratch: Path) -> None:
    command("--help", "", scratch)
    for size in SIZES:
        folder = scratch / "commands"
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(subject(size), folder)
        command("segment", size, folder, "in -o masks")
        command("propagate", size, folder, "in --label 0.nii.gz --from 0 -o cycle")
        if size in (PAPER, LARGE):
            given = f"{size.partition(',')[0]}, one label"
            command("import masks", given, folder, f"0.nii.gz {STUDIES} --subject child --phase 0")
            command("evaluate", given, folder, STUDIES)
            shutil.copytree(folder / "cycle", folder / "in" / "labels" / "final", dirs_exist_ok=True)
            command("report", size, folder, f"{STUDIES} -o report")
            command("export", size, folder, f"{STUDIES} -o export")
        if size == PAPER:
            _with_dicom(folder)
            _with_models_and_structures(folder)
    if TRIAL:
        return
    write_raw_scan(scratch)
    for name, source in (("as DICOM", "dicom"), ("as NIfTI", "raw.nii.gz")):
        command("construct", f"2,800 slices of 320x320, {name}", scratch, f"{source} -o built")


def _with_dicom(folder: Path) -> None:
    command("propagate --fields", PAPER, folder, "in --label 0.nii.gz --from 0 -o fields")
    command("train --minutes 0.1", f"{PAPER}, with validation", folder, STUDIES)
    phases = read_phases(folder / "in" / "child.nii.gz")
    save(classic([phase.with_array(phase.array.astype(np.uint16)) for phase in phases]), folder / "dicom")
    (folder / "imported").mkdir()
    command("import dicom", PAPER, folder, "dicom --studies imported --child c --visit v")
    command(
        "import masks", "the same, one label", folder, "0.nii.gz --studies imported --subject c_v --phase 0"
    )
    command(
        "export --format dicom-seg", "the same, one label", folder, "--studies imported --source dicom -o seg"
    )


def _with_models_and_structures(folder: Path) -> None:
    command("models export", "the shipped model", folder, f"{STUDIES} --version 0 -o model.zip")
    command("models import", f"{PAPER}, with validation", folder, f"model.zip {STUDIES}")
    for name, arguments in (("add", "heart"), ("list", ""), ("remove", "heart")):
        command(f"structures {name}", PAPER, folder, f"{arguments} {STUDIES}")


def demo(scratch: Path) -> None:
    times = [time_to_first_sample(checkout, PLEURA)[1] for checkout in (THIS_CHECKOUT, RELEASED)]
    for name, spent in zip(("`demo`", "`demo` of Pleura 0.1"), times, strict=True):
        row(name, "until Next Sample is answered", spent)
    print(f"\nTimes faster than Pleura 0.1: {times[1] / times[0]:.1f}.")


def cohorts(scratch: Path) -> None:
    """Ten times the subjects should take at most ten times as long."""
    for count in (1, 2) if TRIAL else (1, 10):
        linked(subject(SMALL) / "in" / "child.nii.gz", scratch / f"small{count}", count, "s")
        command("segment", f"{count} subjects of {SMALL}", scratch, f"small{count} -o masks{count}")
    for run in ("the same", "the same, all done before"):
        command("segment --scheduler local", run, scratch, f"small{count} -o spread")
    for count in (4,) if TRIAL else (200, 2000):
        with_tiny_subjects(scratch / f"tiny{count}", count)
        given, studies = f"{count:,} tiny subjects", f"--studies tiny{count}"
        command("report", given, scratch, f"{studies} -o report{count}")
        command("export", given, scratch, f"{studies} -o export{count}")
    for name, arguments in (("history", "tiny0_ph00"), ("models", ""), ("users list", "")):
        command(name, given, scratch, f"{arguments} {studies}")
