"""How long the Slicer extension holds the window's thread, on a simulated child of 320 x 320 x 35 voxels.

Each step is timed with the seven organs alone, and with five structures of a lab's own beside them.
A row gives both in milliseconds, and their ratio.
"""

import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
from PleuraLib.cycle import Cycle
from PleuraLib.drafts import Drafts
from PleuraLib.drawing import Drawing
from PleuraLib.files import drawing_file, read_drawing, read_volume
from PleuraLib.grid import Grid, voxels_of
from PleuraLib.montage import lay_out
from PleuraLib.phase import Origin, Phase, Work
from PleuraLib.segments import BINARY_LABELMAP
from PleuraLib.sequences import Sequences
from PleuraLib.server import Server
from PleuraLib.structures import ONLY_ORGANS
from references.desktop_slicer import desktop_slicer

from pleura.imaging.formats import nifti_gz_bytes
from pleura.imaging.label_files import write_label
from pleura.imaging.organs import Organ
from pleura.imaging.structures import HEMIDIAPHRAGMS, OwnStructure
from pleura.simulation.phantom import breathing_child

PHASES, REPEATS = 8, 5


def with_own_structures(label):
    """A sheet under each lung, a ball for the heart, a column for the spine, and a lobe of the right lung."""
    canonical = label.on(label.grid.canonical())
    lungs = [canonical.mask(lung) for lung in (Organ.LEFT_LUNG, Organ.RIGHT_LUNG)]
    middle = np.argwhere(lungs[0] | lungs[1]).mean(axis=0)
    x, y, z = (
        (along - centre) * step
        for along, centre, step in zip(
            np.indices(lungs[0].shape, sparse=True), middle, canonical.grid.spacing, strict=True
        )
    )
    own = {
        sheet: np.roll(lung, -3, axis=2) & ~lung for sheet, lung in zip(HEMIDIAPHRAGMS, lungs, strict=True)
    }
    own[OwnStructure("heart")] = (x + 15) ** 2 + (y - 25) ** 2 + (z + 25) ** 2 < 45**2
    own[OwnStructure("spine")] = (x**2 + (y + 40) ** 2 < 16**2) & canonical.mask(Organ.SKIN)
    own[OwnStructure("lobe")] = lungs[1] & (z > 0)
    return replace(canonical, own=own).on(label.grid)


def steps(scene, folder, image_file, label):
    """Each step's title and its action."""
    write_label(label, folder / "label.seg.nrrd")
    label_file, volume = (folder / "label.seg.nrrd").read_bytes(), read_volume(image_file, ".nii.gz")
    grid = Grid.of(volume)
    work = Work(read_drawing(label_file, grid), Origin.STORED)
    phases = [Phase(str(index), index, grid, "image", work, work.drawing) for index in range(PHASES)]
    sequences = Sequences(scene, "child", [volume] * PHASES, ONLY_ORGANS)
    cycle = Cycle("child", phases, sequences, Server("unused", "benchmark"), Drafts(folder, "benchmark"))
    segments = cycle.structures.segments

    def stroke():
        layer = sequences.segmentation.GetSegmentation().GetSegmentRepresentation("liver", BINARY_LABELMAP)
        voxels_of(layer).flat[np.flatnonzero(voxels_of(layer))[:50]] = 0
        layer.Modified()
        cycle.sync()

    def arrival():
        cycle.phases[1].work = Work(Drawing.blank(grid.shape), Origin.STORED)
        cycle.put(cycle.phases[1], Work(read_drawing(label_file, grid), Origin.PROPAGATED))

    def montage():
        laid_out = lay_out(grid, [work.drawing], segments, (1300, 900), 0)
        laid_out.picture(sequences.voxels(0), (0, 1000), work.drawing, segments, cycle.structures)

    def surfaces():
        sequences.segmentation.RemoveClosedSurfaceRepresentation()
        sequences.segmentation.CreateClosedSurfaceRepresentation()

    return {
        "load one phase's image": lambda: read_volume(image_file, ".nii.gz"),
        f"look for edits in {PHASES} phases": cycle.sync,
        "take in a stroke and save the draft": stroke,
        "undo a stroke": cycle.undo,
        "take in a propagated phase and save its draft": arrival,
        "pack a phase for the server": lambda: drawing_file(cycle.current.drawing, grid),
        "go to the next phase, without rendering": lambda: sequences.go_to(sequences.index + 1),
        "draw one phase's montage, 1300 by 900 pixels": montage,
        "make one phase's 3D surfaces": surfaces,
    }


def seconds(action):
    started = time.thread_time()
    action()
    return time.thread_time() - started


def main(scratch: Path) -> None:
    (home := scratch / "slicer").mkdir()
    image, label = breathing_child(11, phases=1)[0]
    image_file = nifti_gz_bytes(image, compress=False)
    with desktop_slicer(home) as app:
        plain, own = (steps(app.scene, home, image_file, one) for one in (label, with_own_structures(label)))
        for title in plain:
            spent = [(seconds(plain[title]), seconds(own[title])) for _ in range(REPEATS)]
            without, with_own = map(median, zip(*spent, strict=True))
            print(f"| {title} | {1000 * without:.1f} | {1000 * with_own:.1f} | {with_own / without:.1f} |")
