"""Real breaths from single-slice cine MRI, with the diaphragm found in each frame without registration."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy import ndimage, signal

from pleura.imaging.formats import read_phases
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.volume import Volume

# For each film: columns inside the lung, the mask's top row, and the rows that the diaphragm visits.
WINDOWS = {
    "eth_sl010": (slice(88, 180), 70, slice(160, 255)),
    "ovgu_JY02": (slice(58, 102), 8, slice(36, 90)),
    "ovgu_KS81": (slice(66, 104), 8, slice(32, 74)),
}
# The mask's sides move too, so its base is scored this far inside them.
INSET_MM = 12
SHEET_MM = 3


@dataclass(frozen=True)
class Breath:
    """Frames from one end-expiration to just before the next. Rows run towards the feet."""

    frames: list[Volume]
    diaphragm_rows: np.ndarray
    columns: slice
    top: int

    @property
    def deepest(self) -> int:
        return int(self.diaphragm_rows.mean(axis=1).argmax())

    def lung(self, phase: int) -> Label:
        grid = self.frames[phase].grid
        rows, mask = np.arange(grid.shape[1]), np.zeros(grid.shape, bool)
        mask[self.columns, :, 0] = (rows >= self.top) & (rows < self.diaphragm_rows[phase][:, None])
        return Label.from_masks({Organ.RIGHT_LUNG: mask}, grid)

    def sheet(self, phase: int) -> np.ndarray:
        """Three millimetres under the tracked diaphragm."""
        grid = self.frames[phase].grid
        mask, below = (
            np.zeros(grid.shape, bool),
            np.arange(grid.shape[1]) - self.diaphragm_rows[phase][:, None],
        )
        mask[self.columns, :, 0] = (below >= 0) & (below < SHEET_MM / grid.spacing[1])
        return mask

    def sheet_error_mm(self, mask: np.ndarray, phase: int) -> float:
        """Mean distance, down each column, from a sheet's middle to that of the tracked one."""
        spacing = self.frames[phase].grid.spacing
        inset = round(INSET_MM / spacing[0])
        columns = mask[self.columns, :, 0][inset:-inset]
        middles = columns @ np.arange(columns.shape[1]) / columns.sum(axis=1)
        errors = (middles - self.diaphragm_rows[phase][inset:-inset]) * spacing[1] - SHEET_MM / 2
        return float(np.abs(errors).mean())

    def base_error_mm(self, label: Label, phase: int) -> float:
        """Mean distance, down each column, from the mask's base to the diaphragm."""
        mask = label.mask(Organ.RIGHT_LUNG)[self.columns, :, 0]
        base = mask.shape[1] - mask[:, ::-1].argmax(axis=1) - 0.5
        inset = round(INSET_MM / label.grid.spacing[0])
        return float(np.abs(base - self.diaphragm_rows[phase])[inset:-inset].mean() * label.grid.spacing[1])


def breaths(data: Path, film: str) -> Iterator[Breath]:
    columns, top, rows = WINDOWS[film]
    frames = read_phases(data / "motion" / "cine" / f"{film}.nii.gz")
    windows = np.stack([frame.array[columns, rows, 0] for frame in frames]).astype(float)
    lung, liver = _level(windows[..., :5]), _level(windows[..., -25:])
    edges = np.stack([_diaphragm((window - lung) / (liver - lung)) + rows.start for window in windows])
    ends, _ = signal.find_peaks(-edges.mean(axis=1) * frames[0].grid.spacing[1], prominence=4)
    for start, stop in pairwise(ends):
        yield Breath(frames[start:stop], edges[start:stop], columns, top)


def _level(tissue: np.ndarray) -> np.ndarray:
    """The signal between bright vessels, as a line across the columns: it falls away from the coil."""
    columns = np.arange(tissue.shape[1])
    return np.polyval(np.polyfit(columns, np.percentile(tissue, 40, axis=(0, 2)), 1), columns)[:, None]


def _diaphragm(window: np.ndarray) -> np.ndarray:
    """In each column, the row where the unbroken line runs that best parts lung (0) from liver (1)."""
    fit = np.cumsum(0.5 - window.clip(0, 1), axis=1)
    rows = np.arange(window.shape[1])
    bend = 0.5 * (rows[:, None] - rows) ** 2
    for column in range(1, len(fit)):
        fit[column] += (fit[column - 1] - bend).max(axis=1)
    path = [fit[-1].argmax()]
    for scores in fit[-2::-1]:
        path.append((scores - bend[path[-1]]).argmax())
    return ndimage.gaussian_filter1d(np.array(path[::-1]) + 0.5, 1.5, mode="nearest")
