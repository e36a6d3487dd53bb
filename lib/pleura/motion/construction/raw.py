"""A free-breathing acquisition: many frames at each slice location."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pleura.errors import PleuraError
from pleura.imaging.dicom.contrasts import mixes_contrasts
from pleura.imaging.dicom.headers import Frame
from pleura.imaging.dicom.pixels import read_pixels
from pleura.imaging.dicom.scans import Scan, files_under, find_scans
from pleura.imaging.formats import extension_of, read_phases, stem_of
from pleura.imaging.volume import Grid, Volume
from pleura.notices import failures_among

logger = logging.getLogger(__name__)

# Ours: the fewest frames that can hold two breaths.
MIN_FRAMES = 10
# Ours: the times between frames with which a breath can be followed.
FRAME_LIMITS_S = (0.02, 2.5)


@dataclass(frozen=True, eq=False)
class RawSeries:
    """`locations[k][t]` is frame t of the slice with index k along `slice_axis` of the grid.

    `frame_s` is the time from one frame to the next, if it is known.
    """

    id: str
    grid: Grid
    slice_axis: int
    locations: Sequence[Sequence[np.ndarray]]
    frame_s: float | None = None

    def __post_init__(self) -> None:
        counts = [len(frames) for frames in self.locations]
        if min(counts) < MIN_FRAMES:
            raise PleuraError(
                f"{self.id} is not a free-breathing series: location {np.argmin(counts)} has {min(counts)} "
                f"frame(s), and construction needs at least {MIN_FRAMES} at each."
            )
        if np.abs(self.pixel_steps[:, 2] / np.linalg.norm(self.pixel_steps, axis=1)).max() < 0.6:
            raise PleuraError(
                f"{self.id} has axial slices, which the diaphragm moves through. "
                "Construction needs sagittal or coronal ones."
            )

    @classmethod
    def from_volumes(cls, name: str, volumes: Sequence[Volume]) -> "RawSeries":
        """Volume t holds frame t of every location. Slices lie across the axis of thickest voxels."""
        grid = volumes[0].grid
        axis = max(range(3), key=lambda axis: (grid.shape[axis] == 1, round(grid.spacing[axis], 2), axis))
        stacks = [np.moveaxis(volume.array, axis, 0) for volume in volumes]
        return cls(name, grid, axis, list(zip(*stacks, strict=True)))

    @classmethod
    def from_scan(cls, scan: Scan) -> "RawSeries":
        if mixes_contrasts(scan.locations[len(scan.locations) // 2]):
            raise PleuraError(
                f"{scan.id} mixes two contrasts, such as magnitude and phase. Export the magnitude alone."
            )
        for location in scan.locations:
            _warn_of_gaps(location)
        planes = iter(np.moveaxis(read_pixels([f for location in scan.locations for f in location]), 2, 0))
        locations = [[next(planes) for _ in location] for location in scan.locations]
        return cls(scan.id, scan.grid, 2, locations, _frame_seconds(scan.locations))

    @property
    def pixel_steps(self) -> np.ndarray:
        """The RAS step along each of a frame's two axes."""
        return np.delete(self.grid.affine[:3, :3].T, self.slice_axis, axis=0)

    def volume(self, frames: Sequence[int]) -> Volume:
        """The 3D image made of one frame from each location."""
        planes = [location[frame] for location, frame in zip(self.locations, frames, strict=True)]
        return Volume(np.stack(planes, axis=self.slice_axis), self.grid.affine)


def read_raw(path: Path) -> RawSeries:
    """From a 4D file, or from DICOM files among which there is one raw series."""
    if extension_of(path.name) and not path.is_dir():
        return RawSeries.from_volumes(stem_of(path.name), read_phases(path))
    if not path.exists():
        raise PleuraError("The raw series' file or folder does not exist.")
    scans, problems = find_scans(files_under(path))
    raw = [scan for scan in scans if scan.is_raw]
    if not raw and (failures_among(problems) or (problems and not scans)):
        raise PleuraError(" ".join(problems))
    for problem in problems:
        logger.warning("%s", problem)
    scans = raw or scans
    if len(scans) != 1:
        raise PleuraError(
            f"Expected one free-breathing DICOM series, found {len(raw)}. "
            "`pleura import dicom` builds every series of an export."
        )
    return RawSeries.from_scan(scans[0])


def _frame_seconds(locations: Sequence[Sequence[Frame]]) -> float | None:
    """The mean step, which holds even for a clock that gives whole seconds."""
    for name, to_seconds in (("clock_s", 1.0), ("trigger_ms", 0.001)):
        steps = [np.diff(np.array([getattr(frame, name) for frame in frames], float)) for frames in locations]
        step_s = to_seconds * float(np.median([one.mean() if one.size else 0 for one in steps]))
        if FRAME_LIMITS_S[0] <= step_s <= FRAME_LIMITS_S[1]:
            return step_s
    return None


def _warn_of_gaps(location: Sequence[Frame]) -> None:
    """Frames are matched by depth of breath, not by count, so a gap costs at most one breath."""
    gaps = np.diff([frame.clock_s or 0 for frame in location])
    if not gaps.size or (usual := np.median(gaps)) == 0 or np.mean(gaps == 0) > 0.1:
        return
    for index in np.flatnonzero(np.abs(gaps - usual) > 0.75 * usual):
        fault = "missing" if gaps[index] else "doubled"
        logger.warning("A frame is %s between %s and %s.", fault, location[index], location[index + 1])
