"""Writing a constructed cycle to an output folder, with the record of its chosen frames."""

from pathlib import Path
from typing import NamedTuple

from pleura.errors import PleuraError
from pleura.imaging.formats import write_phases
from pleura.motion.construction.construct import Construction
from pleura.motion.construction.outputs import FRAMES_FILE, SIGNAL_FILE, write_choices
from pleura.motion.construction.raw import RawSeries
from pleura.studies.results import ResultFolder, ResultSource
from pleura.studies.subjects import checksum_of


class ConstructedFiles(NamedTuple):
    image: Path
    frames: Path
    signal: Path


def write_construction(
    construction: Construction, series: RawSeries, raw: Path, folder: Path
) -> ConstructedFiles:
    """`series` was read from `raw`. Beside another series' `frames.csv`, names start with this one's id."""
    results = ResultFolder(folder)
    source = ResultSource.of([raw], lambda: checksum_of(series.volume([0] * len(series.locations))))
    prefix = ""
    try:
        results.check(source, folder / FRAMES_FILE, folder / SIGNAL_FILE)
    except PleuraError:
        prefix = f"{series.id}_"
    # The suffix keeps a raw file in the same folder from being overwritten.
    names = f"{series.id}_cycle.nii.gz", prefix + FRAMES_FILE, prefix + SIGNAL_FILE
    files = ConstructedFiles(*(folder / name for name in names))
    with results.writing(source, *files):
        write_phases(
            construction.phases, files.image, notes=construction.timing.notes if construction.timing else None
        )
        write_choices(construction, folder, prefix)
    return files
