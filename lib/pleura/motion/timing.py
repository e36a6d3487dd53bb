"""When each phase of a cycle falls within the breath, and how that is kept with its images."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel, FiniteFloat, ValidationError, model_validator

from pleura.files import write_json
from pleura.imaging.dicom.stacks import Stack
from pleura.imaging.formats import read_header

TIMING_FILE = "timing.json"
_TIMING_NOTE = "pleura_timing"
# Ours: 4 to 100 breaths a minute. Times outside these are of a heartbeat, or of separate breath-holds.
BREATH_LIMITS_S = (0.6, 15.0)
# Ours: slices whose phases are further apart than this share of a breath come from unrelated breaths.
_AGREEMENT = 0.2


class CycleTiming(BaseModel, frozen=True):
    """Seconds from the first phase to each, and the length of the whole breath."""

    times_s: tuple[FiniteFloat, ...]
    breath_s: FiniteFloat

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if len(self.times_s) < 2 or (np.diff([*self.times_s, self.times_s[0] + self.breath_s]) <= 0).any():
            raise ValueError("The phases' times must rise, within one breath.")
        return self

    @classmethod
    def even(cls, phases: int, breath_s: float) -> CycleTiming:
        return cls(times_s=tuple(breath_s * phase / phases for phase in range(phases)), breath_s=breath_s)

    def between(self, earlier: int, later: int) -> float:
        """Seconds from one phase onward to another. The last phase is followed by the first."""
        return (self.times_s[later] - self.times_s[earlier]) % self.breath_s

    @property
    def notes(self) -> dict[str, str]:
        """For the header of a 4D image."""
        return {_TIMING_NOTE: self.model_dump_json()}


def dicom_timing(phases: Sequence[Stack]) -> CycleTiming | None:
    """From trigger times, else from the clock. None unless they fit one breath at every slice.

    The phases are taken to fill the breath, so it lasts one mean step beyond the last. Two phases are just
    its two ends, which says nothing of its length.
    """
    for name, to_seconds in (("trigger_ms", 0.001), ("clock_s", 1.0)) if len(phases) > 2 else ():
        times = to_seconds * np.array([[getattr(frame, name) for frame in p.frames] for p in phases], float)
        times -= times[0]
        usual = np.median(times, axis=1)
        breath_s = float(usual[-1]) * len(phases) / (len(phases) - 1)
        agree = np.abs(times - usual[:, None]).mean() <= _AGREEMENT * breath_s
        if agree and BREATH_LIMITS_S[0] <= breath_s <= BREATH_LIMITS_S[1] and (np.diff(usual) > 0).all():
            return CycleTiming(times_s=tuple(usual.round(4).tolist()), breath_s=round(breath_s, 4))
    return None


def write_timing(timing: CycleTiming | None, folder: Path) -> None:
    """Keep the timing, if there is one, in a folder whose files are the phases."""
    if timing:
        write_json(folder / TIMING_FILE, timing.model_dump())


def stored_timing(files: Sequence[Path], phases: int) -> CycleTiming | None:
    """From the header of a cycle's 4D file, or from the folder of its 3D files."""
    with suppress(ValidationError, KeyError, FileNotFoundError):
        if len(set(files)) == 1:
            timing = CycleTiming.model_validate_json(read_header(files[0]).notes[_TIMING_NOTE])
        else:
            timing = CycleTiming.model_validate_json(files[0].with_name(TIMING_FILE).read_bytes())
        if len(timing.times_s) == phases:
            return timing
    return None
