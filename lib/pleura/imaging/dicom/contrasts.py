"""Telling the phases of a breath from other images of the same place: by headers, pauses and pixels."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np

from pleura.errors import PleuraError
from pleura.imaging.dicom.acquisition import Weighting
from pleura.imaging.dicom.headers import Frame
from pleura.imaging.dicom.pixels import read_pixels
from pleura.imaging.dicom.stacks import by_location

# Ours: to spare a patient heat, a scanner lowers the flip angle or lengthens the repetition time unasked.
PHASE_TOLERANCE = 0.1
LOCATION_TOLERANCE = 0.3
# Ours: several breaths of any patient.
_PAUSE_S = 30
# Ours: between phases a slice keeps its pattern or, if that moves far, at least its histogram.
_LEAST_CORRELATION = 0.5
_MOST_HISTOGRAM_DISTANCE = 0.1
_LEAST_PIXELS = 100
_BREATHING_WORD = r"(?<![a-z])(?:e[ei]|ph(?:ase)?|(?:ex|in)(?:s?p|hal)[a-z]*)(?![a-z])"
# What else a description may say of a breath: `resp bin 2`, `TLC`, `Einatmung`, `40%`, `T40`.
_BREATH_IN_NAME = re.compile(
    rf"{_BREATHING_WORD}|(?<![a-z])(?:in|ex|bin|gate|resp|tlc|frc|rv|t\d0)(?![a-z])|\d ?%|atm[eu]n"
)
_PHASE_WORDS = re.compile(rf"[\W\d_]+|(?<![a-z])(?:t|end)(?![a-z])|{_BREATHING_WORD}")


def grouped(frames: Iterable[Frame], key: Callable[[Frame], Hashable]) -> list[list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return list(groups.values())


def split_contrasts(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Split the parallel frames of one series by whatever differs between images of one location.

    What differs only from one location to the next splits nothing.
    """
    parts = grouped(frames, lambda frame: frame.image_type[2:])
    for setting in _SETTINGS:
        parts = [piece for part in parts for piece in _split_if_varying(part, setting)]
    return parts


def _split_if_varying(frames: list[Frame], setting: Callable[[Frame], Any]) -> list[list[Frame]]:
    pieces = grouped(frames, setting)
    for location in by_location(frames) if len(pieces) > 1 else ():
        values = list({setting(frame) for frame in location})
        if len(values) > 1 and not (setting is _flip_angle and _are_near(values, PHASE_TOLERANCE)):
            return pieces
    return [frames]


def _flip_angle(frame: Frame) -> float | None:
    return frame.contrast[2]


_SETTINGS: tuple[Callable[[Frame], Any], ...] = (
    lambda frame: frame.contrast[0],
    *(attrgetter(f"weighting.{name}") for name in Weighting._fields),
    _flip_angle,
)


def same_protocol(one: Frame, other: Frame, tolerance: float = 0) -> bool:
    """Whether two series have one contrast, their times and flip angles differing by at most this share."""

    def protocol(frame: Frame) -> tuple[object, ...]:
        # Where the sequence's timing is not stated, only the description tells two contrasts apart.
        name = _PHASE_WORDS.sub("", frame.header.description.lower()) if None in frame.contrast[:2] else ""
        return frame.image_type, frame.weighting._replace(inversion_ms=0), name

    figures = zip(*((*frame.contrast, frame.weighting.inversion_ms) for frame in (one, other)), strict=True)
    return protocol(one) == protocol(other) and all(_are_near(pair, tolerance) for pair in figures)


def split_cycles(volumes: Sequence[Sequence[Frame]]) -> list[list[Sequence[Frame]]]:
    """Sort volumes that are in phase order into cycles. One that is no phase of a breath stands alone."""
    if any(is_diffusion(volume[0]) for volume in volumes):
        return [[volume] for volume in volumes]
    middles = tuple(volume[len(volume) // 2] for volume in volumes)
    looks = _looks(middles) if len(volumes) > 1 else [0]
    cycles: dict[tuple[int, int], list[Sequence[Frame]]] = defaultdict(list)
    pauses = 0
    for number, volume in enumerate(volumes):
        pauses += number > 0 and _is_pause_between(volumes[number - 1], volume)
        cycles[pauses, looks[number]].append(volume)
    return list(cycles.values())


def mixes_contrasts(location: Sequence[Frame]) -> bool:
    """Whether a fifth or more of a location's frames have another contrast than the most, by their pixels."""
    return Counter(_looks(tuple(location))).most_common(1)[0][1] <= 0.8 * len(location)


def is_diffusion(frame: Frame) -> bool:
    return "DIFFUSION" in frame.image_type or frame.weighting.b_value > 0


def _are_near(figures: Sequence[float | None], tolerance: float) -> bool:
    stated = [figure for figure in figures if figure is not None]
    if len(stated) < len(figures):
        return not stated
    return max(stated) - min(stated) <= tolerance * max(stated)


def _is_pause_between(earlier: Sequence[Frame], later: Sequence[Frame]) -> bool:
    """Whether two volumes were acquired long apart, and nothing says that they are phases."""
    first, second = ([f.clock_s for f in volume if f.clock_s is not None] for volume in (earlier, later))
    if not (first and second):
        return False
    one, other = earlier[0], later[0]
    is_new_series = one.header.series_uid != other.header.series_uid
    still_s = max(min(second) - max(first), min(first) - max(second))
    # A slow series outlasts many breaths, however soon the next one starts.
    is_repeat = is_new_series and still_s > 0 and abs(min(second) - min(first)) > 2 * _PAUSE_S
    if still_s <= _PAUSE_S and not is_repeat:
        return False
    names = {re.sub(r"(?<=[a-z])(?=[A-Z])", " ", frame.header.description).lower() for frame in (one, other)}
    is_named = len(names) == 2 and all(map(_BREATH_IN_NAME.search, names))
    # In a contrast study, one series numbers its volumes too, and trigger times count the minutes.
    is_numbered = one.phase_number != other.phase_number and (one.is_gated or is_new_series)
    is_triggered = 0 < abs((one.trigger_ms or 0) - (other.trigger_ms or 0)) < 1000 * _PAUSE_S
    return not (is_named or is_numbered or is_triggered)


@lru_cache(maxsize=10_000)
def _looks(frames: tuple[Frame, ...]) -> list[int]:
    """For each frame of one location, the place of the first that has its contrast."""
    try:
        planes = np.moveaxis(read_pixels(frames), 2, 0).reshape(len(frames), -1).astype(np.float32)
    except PleuraError:
        # Reported when the phase is read.
        return [0] * len(frames)
    planes = np.nan_to_num(planes, posinf=0, neginf=0)
    planes /= np.maximum(np.percentile(np.abs(planes), 99, axis=1, keepdims=True), 1e-9)
    looks: list[int] = []
    for number, plane in enumerate(planes):
        looks.append(next((look for look in sorted(set(looks)) if _look_alike(planes[look], plane)), number))
    return looks


def _look_alike(one: np.ndarray, other: np.ndarray) -> bool:
    """False for a magnitude image and its phase image or field map. Each is scaled to about 1 at most."""
    fewer, more = sorted(np.sum(plane < -0.1) / max(np.sum(np.abs(plane) > 0.1), 1) for plane in (one, other))
    if fewer < 0.002 and more > 0.05:
        return False
    # Two images that are masked to one body share its outline, whatever they show inside it.
    inside = (one != 0) & (other != 0)
    return _agree(one, other) and (inside.sum() < _LEAST_PIXELS or _agree(one[inside], other[inside]))


def _agree(one: np.ndarray, other: np.ndarray) -> bool:
    if not (np.ptp(one) and np.ptp(other)) or np.corrcoef(one, other)[0, 1] >= _LEAST_CORRELATION:
        return True
    distance = np.abs(np.sort(one) - np.sort(other)).mean()
    # The second term is what chance alone may give in a small image.
    return bool(distance <= _MOST_HISTOGRAM_DISTANCE + 2 / np.sqrt(one.size))
