"""Tracks the diaphragm in a sagittal cine by its edge, with no optical flow: a reference for construction."""

from itertools import pairwise

import numpy as np
from scipy import ndimage
from scipy.signal import find_peaks

from pleura.motion.construction.breaths import find_breaths

# Rows and columns that hold the dome in every frame, read off each file's mean image.
DOMES = {
    "ovgu_KS81": (slice(38, 64), slice(66, 92)),
    "ovgu_JY02": (slice(34, 72), slice(66, 92)),
    "eth_sl010": (slice(165, 222), slice(95, 135)),
}


def track_dome(frames, rows, columns):
    """The dome's row in each frame (column, row): the mean over columns of where dark lung turns to liver."""
    strips = np.stack([frame[columns, rows] for frame in frames]).astype(float)
    liver = np.median(strips[:, :, -3:], axis=(0, 2), keepdims=True)
    lung = np.median(strips[:, :, :3], axis=(0, 2), keepdims=True)
    # Clipped, so that bright vessels count as plain tissue; opened, so that those in the lung do not count.
    tissue = ndimage.grey_opening(((strips - lung) / (liver - lung)).clip(0, 1), (1, 1, 5))
    edges = ndimage.gaussian_filter(tissue, (0, 1, 1.2), order=(0, 0, 1), mode="nearest")
    row = edges[..., 1:-1].argmax(axis=2)[..., None] + 1
    before, at, after = (np.take_along_axis(edges, row + step, axis=2)[..., 0] for step in (-1, 0, 1))
    places = row[..., 0] + (0.5 * (before - after) / np.minimum(before - 2 * at + after, -1e-9)).clip(-1, 1)
    places -= np.median(places, axis=0)
    return np.sort(places, axis=1)[:, len(places[0]) // 4 : -len(places[0]) // 4].mean(axis=1)


def end_phase_errors(signal, dome):
    """For each of the dome's breaths, the frames from its two end phases to the signal's nearest."""
    swing = 0.3 * np.subtract(*np.percentile(dome, [90, 10]))
    rests = find_peaks(-dome, prominence=swing)[0]
    peaks = [start + dome[start:end].argmax() for start, end in pairwise(rests)]
    breaths = find_breaths(signal)
    found_rests = np.array([breath.start for breath in breaths] + [breaths[-1].end])
    found_peaks = np.array([breath.peak for breath in breaths])
    return np.array(
        [
            (np.abs(found_rests - r).min(), np.abs(found_peaks - p).min())
            for r, p in zip(rests, peaks, strict=False)
        ]
    )
