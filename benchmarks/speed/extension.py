"""How long the Slicer extension holds the window's thread, on a simulated child of 320 x 320 x 35 voxels."""

import time
from pathlib import Path
from statistics import median

import numpy as np
from PleuraLib.cycle import Cycle
from PleuraLib.drafts import Drafts
from PleuraLib.drawing import Drawing
from PleuraLib.files import drawing_file, read_drawing, read_volume
from PleuraLib.grid import Grid, voxels_of
from PleuraLib.montage import lay_out
from PleuraLib.organs import SEGMENTS
from PleuraLib.phase import Origin, Phase, Work
from PleuraLib.segments import BINARY_LABELMAP
from PleuraLib.sequences import Sequences
from PleuraLib.server import Server
from timing import row

from desktop_slicer import desktop_slicer
from pleura.imaging.formats import nifti_gz_bytes
from pleura.imaging.label_files import write_label
from pleura.simulation.phantom import breathing_child

PHASES, REPEATS = 8, 5


def report(title, action):
    spent = []
    for _ in range(REPEATS):
        started = time.thread_time()
        action()
        spent.append(time.thread_time() - started)
    row(title, "320x320x35", median(spent))


def measure(scene, folder):
    image, label = breathing_child(11, phases=1)[0]
    write_label(label, folder / "label.seg.nrrd")
    image_file, label_file = nifti_gz_bytes(image, compress=False), (folder / "label.seg.nrrd").read_bytes()
    volume = read_volume(image_file, ".nii.gz")
    grid = Grid.of(volume)
    work = Work(read_drawing(label_file, grid), Origin.STORED)
    phases = [Phase(str(index), index, grid, "image", work, work.drawing) for index in range(PHASES)]
    sequences = Sequences(scene, "child", [volume] * PHASES)
    cycle = Cycle("child", phases, sequences, Server("unused", "benchmark"), Drafts(folder, "benchmark"))

    def stroke():
        layer = sequences.segmentation.GetSegmentation().GetSegmentRepresentation("liver", BINARY_LABELMAP)
        voxels_of(layer).flat[np.flatnonzero(voxels_of(layer))[:50]] = 0
        layer.Modified()
        cycle.sync()

    def arrival():
        cycle.phases[1].work = Work(Drawing.blank(grid.shape), Origin.STORED)
        cycle.put(cycle.phases[1], Work(read_drawing(label_file, grid), Origin.PROPAGATED))

    def montage():
        laid_out = lay_out(grid, [work.drawing], SEGMENTS, (1300, 900), 0)
        laid_out.picture(sequences.voxels(0), (0, 1000), work.drawing, SEGMENTS)

    def surfaces():
        sequences.segmentation.RemoveClosedSurfaceRepresentation()
        sequences.segmentation.CreateClosedSurfaceRepresentation()

    report("load one phase's image", lambda: read_volume(image_file, ".nii.gz"))
    report(f"look for edits in {PHASES} phases (20 times a second)", cycle.sync)
    report("take in a stroke and save the draft", stroke)
    report("undo a stroke", cycle.undo)
    report("take in a propagated phase and save its draft", arrival)
    report("pack a phase for the server", lambda: drawing_file(cycle.current.drawing, grid))
    report("go to the next phase, without rendering", lambda: sequences.go_to(sequences.index + 1))
    report("draw one phase's montage, 1300 by 900 pixels", montage)
    report("make one phase's 3D surfaces", surfaces)


def main(scratch: Path) -> None:
    (home := scratch / "slicer").mkdir()
    with desktop_slicer(home) as app:
        measure(app.scene, home)
