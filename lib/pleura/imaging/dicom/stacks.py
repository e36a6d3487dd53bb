"""Putting parallel frames in order in space, and refusing what is not a regular grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low

import numpy as np

from pleura.errors import PleuraError
from pleura.imaging.dicom.headers import Frame
from pleura.imaging.dicom.pixels import read_pixels
from pleura.imaging.volume import RAS_TO_LPS, Grid, Volume

# Positions are decimal text, which some scanners round to a tenth of a millimetre.
SAME_PLACE_MM = 0.11


@dataclass(frozen=True, eq=False)
class Stack:
    """One 3D image: frame k is `array[:, :, k]`."""

    frames: tuple[Frame, ...]
    grid: Grid

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(frame.header.path for frame in self.frames))

    def read(self, *, unused_bits: bool = False) -> Volume:
        return Volume(read_pixels(self.frames, unused_bits=unused_bits), self.grid.affine)


def by_location(frames: Sequence[Frame]) -> list[list[Frame]]:
    """The frames at each slice position, along the slices' normal."""
    heights = np.array([frame.position for frame in frames]) @ frames[0].normal
    order = np.argsort(heights, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(heights[order]) > SAME_PLACE_MM) + 1)
    return [[frames[index] for index in group] for group in groups]


def grid_of(locations: Sequence[Sequence[Frame]]) -> Grid:
    """The grid that the positions describe. Slice thickness is used only for a lone slice."""
    slices = [location[0] for location in locations]
    first = slices[0]
    heights = np.array([frame.position for frame in slices]) @ first.normal
    step_mm = _even_step_mm(slices, heights) if len(slices) > 1 else first.thickness_mm
    to_lps = np.eye(4)
    to_lps[:3] = np.column_stack([*first.pixel_steps, first.normal * step_mm, first.position])
    frames = [frame for location in locations for frame in location]
    grid = Grid((*first.shape, len(slices)), RAS_TO_LPS @ to_lps)
    corners = grid.to_index(np.array([frame.position for frame in frames]) @ RAS_TO_LPS[:3, :3])
    sideways = np.abs(corners[:, :2]).max(axis=1)
    if sideways.max() > 0.5:
        raise PleuraError(
            f"The slices are not stacked squarely: {frames[sideways.argmax()]} is shifted by "
            f"{sideways.max():.1f} pixels against {first}. Resample the series on the scanner."
        )
    return grid.squared()


def _even_step_mm(slices: Sequence[Frame], heights: np.ndarray) -> float:
    gaps = np.diff(heights)
    usual = median_low(gaps)
    worst = int(np.abs(gaps - usual).argmax())
    between = f"{slices[worst]} at {heights[worst]:.1f} mm and {slices[worst + 1]}"
    if gaps[worst] > 1.5 * usual:
        count = round(gaps[worst] / usual) - 1
        missing = "A slice is missing" if count == 1 else f"{count} slices are missing"
        raise PleuraError(
            f"{missing} at {heights[worst] + usual:.1f} mm, between {between}: they lie {gaps[worst]:.1f} mm "
            f"apart and the others {usual:.1f} mm. Export the series again."
        )
    even = np.linspace(heights[0], heights[-1], len(heights))
    if np.abs(heights - even).max() > max(SAME_PLACE_MM, 0.03 * usual):
        raise PleuraError(
            f"The slices are unevenly spaced, or one is doubled: {between} lie {gaps[worst]:.2f} mm apart "
            f"and the others {usual:.2f} mm."
        )
    return float(even[1] - even[0])


def missing_end_slices(locations: Sequence[Sequence[Frame]], study: Sequence[Frame]) -> str:
    """A sentence if the headers count more than there is, else "". `study` has every frame of the study.

    A first or last slice that is missing from every phase leaves no gap between positions.
    """
    frames = [frame for location in locations for frame in location]
    header = frames[0].header
    stated, found = header.counts, len(locations)
    series = [frame for frame in study if frame.header.series_uid == header.series_uid]
    # A series may hold several stacks, which the scanner counts together.
    places = max(found, len({tuple(frame.position.round(1)) for frame in series}))
    is_one_series = len({frame.header.series_uid for frame in frames}) == 1
    files = len({frame.header.path for frame in series})
    is_a_volumes_count = found < stated.images < min(2 * found, max(len(series), len(frames)))
    claims = [
        (max(frame.slice_number for frame in frames), found, "slices"),
        (stated.slices, places, "slices"),
        (stated.files, files if is_one_series else len(frames), "files"),
    ]
    # One acquisition may fill several series of one place, as with magnitude and phase.
    if stated.images > len(frames):
        positions = {frame.position.tobytes() for frame in frames}
        acquired = sum(f.header.counts == stated and f.position.tobytes() in positions for f in study)
        claims.append(
            (
                stated.images,
                acquired if acquired == stated.images else max(len(series), len(frames)),
                "images",
            )
        )
    # Where each location is an acquisition of its own, the count is that of its phases.
    counts_phases = (
        stated.images == len(locations[0]) and len({f.header.series_uid for f in locations[0]}) == 1
    )
    if is_a_volumes_count and not counts_phases:
        claims.append((stated.images, places, "slices"))
    for expected, present, what in claims:
        if present < expected:
            return (
                f"A first or last slice is missing: the headers of series {header.series_number} count "
                f"{expected} {what}, and {present} are here."
            )
    return ""
