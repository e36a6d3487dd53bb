"""Cycles whose every phase has a true label: simulated children, and real scans moved by a made-up breath."""

from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from scipy import ndimage

from pleura.imaging import height_maps
from pleura.imaging.boxes import Box
from pleura.imaging.formats import read_volume
from pleura.imaging.label import Label
from pleura.imaging.organs import LUNGS, Organ
from pleura.imaging.structures import OwnStructure
from pleura.imaging.volume import Volume
from pleura.segmentation.hemidiaphragms import draft_hemidiaphragms
from pleura.simulation import phantom
from pleura.simulation.canvas import LOWER_MM, UPPER_MM
from pleura.simulation.tissues import LABEL_OF_TISSUE

Case = list[tuple[Volume, Label]]

NOISE = 0.03
WALL_MM = 12
EDIT_RADIUS_MM = 10
SHEET_MM = 3


def labelled_scan(path: Path) -> tuple[Volume, Label]:
    return read_volume(path), Label(read_volume(path.parent / "labels" / "final" / path.name))


def moved_scan(image: Volume, label: Label, excursions_mm: list[float], *, sliding: bool) -> Case:
    """A real scan after breaths of these depths, each with noise of its own.

    The organs move towards the feet, most at the diaphragm, and the front wall rises. With `sliding` the
    body wall does not follow them down.
    """
    image, label = image.canonical(), label.on(image.grid.canonical())
    per_mm = _breath(image, label, sliding) / image.grid.spacing[:, None, None, None].astype(np.float32)
    rng, level = np.random.default_rng(0), NOISE * np.percentile(image.array, 99)
    case = []
    for excursion in excursions_mm:
        points = np.indices(image.grid.shape, np.float32) + excursion * per_mm
        moved = _sampled(image.array, points)
        noisy = np.hypot(moved + rng.normal(0, level, moved.shape), rng.normal(0, level, moved.shape))
        masks = {organ: _sampled(mask, points) > 0.5 for organ, mask in label.masks().items()}
        marked = None if label.unreadable is None else _sampled(label.unreadable, points) > 0.5
        truth = Label.from_masks(masks, image.grid, unreadable=marked)
        case.append((image.with_array(noisy.astype(np.float32)), truth))
    return case


def child_with_sheets(seed: int, **options: Any) -> Case:
    """Expiration and inspiration of a simulated child, with a sheet under each lung that moves as its tissue.

    The sheet covers the lung's base, and is drawn in each slice as a person would trace it.
    """
    with mock.patch.object(phantom, "_sampled", wraps=phantom._sampled) as sample:
        case = phantom.breathing_child(seed, phases=2, **options)
    calls = [call.args for call in sample.call_args_list if call.args[2] == "nearest"]
    flat = LABEL_OF_TISSUE[calls[0][0].astype(int)]
    # The phantom is sampled a slice at a time.
    sources = np.split(np.concatenate([points for _, points, _ in calls], axis=1), len(case), axis=1)
    size = (np.array(UPPER_MM) - LOWER_MM) / flat.shape
    lungs = Label(Volume(flat * np.isin(flat, LUNGS), np.diag([*size, 1])))
    sheets: list[dict[OwnStructure, np.ndarray]] = [{} for _ in case]
    for sheet, draft in draft_hemidiaphragms(lungs).items():
        columns, top = draft.any(axis=2), draft.shape[2] - draft[..., ::-1].argmax(axis=2) - 0.5
        top = ndimage.gaussian_filter(height_maps.extended(top, columns, size[:2]), 2)
        for masks, (image, _), points in zip(sheets, case, sources, strict=True):
            grid, places = image.grid.canonical(), ((points.T - LOWER_MM) / size - 0.5).T
            below = _sampled(top, places[:2]) - places[2]
            slope = np.hypot(*np.gradient(below, *grid.spacing[1:], axis=(1, 2))).clip(0.2, 1.5)
            mask = (_sampled(columns, places[:2]) > 0.5) & (below >= 0) & (below < SHEET_MM * slope)
            masks[sheet] = Volume(mask, grid.affine).on(image.grid).array
    return [(image, replace(label, own=own)) for (image, label), own in zip(case, sheets, strict=True)]


def with_ball_cut_out(label: Label) -> Label:
    """Without a ball of liver that nothing in the image sets apart. It is marked, to be followed."""
    label = label.on(label.grid.canonical())
    liver, spacing = label.mask(Organ.LIVER), label.grid.spacing
    deep = np.argwhere(ndimage.distance_transform_edt(liver, spacing) > EDIT_RADIUS_MM)
    centre = deep[deep[:, 2] == deep[:, 2].max()].mean(axis=0)
    ball = liver & (
        np.linalg.norm((np.indices(liver.shape).T - centre) * spacing, axis=-1).T <= EDIT_RADIUS_MM
    )
    return Label(label.flat.with_array(label.flat.array * ~ball), unreadable=ball)


def _breath(image: Volume, label: Label, sliding: bool) -> np.ndarray:
    """Where each voxel was before a breath of 1 mm."""
    spacing, organs = image.grid.spacing, label.flat.array > Organ.SKIN
    right, front, up = (np.indices(organs.shape, np.float32).T * spacing).T
    lower, upper = np.array([(box := Box.around(organs)).lower, box.upper]) * spacing
    diaphragm = lower[2] + 30 if set(LUNGS) & set(label.traced) else upper[2] - 30
    descent = np.exp(-0.5 * ((up - diaphragm) / np.where(up > diaphragm, 80, 130)) ** 2)
    across = (right - (lower[0] + upper[0]) / 2) / (upper[0] - lower[0])
    forward = ((front - lower[1]) / (upper[1] - lower[1])).clip(0, 1)
    outward = np.stack([-0.15 * across, -0.25 * forward]) * descent
    if sliding:
        tissue = ndimage.gaussian_filter(image.array.astype(np.float32), 2 / spacing)
        body = (tissue > 0.08 * np.percentile(tissue, 99)) | organs
        body = np.stack([ndimage.binary_fill_holes(section) for section in body.T]).T
        cavity = ndimage.distance_transform_edt(body, spacing) > WALL_MM
        cavity |= ndimage.distance_transform_edt(~organs, spacing) < 4
        descent = descent * ndimage.gaussian_filter(cavity.astype(np.float32), 2 / spacing)
    else:
        descent = descent * np.exp(-(across**2) - (forward - 0.4) ** 2)
    return np.stack([*outward, descent]).astype(np.float32)


def _sampled(array: np.ndarray, points: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(array, points, np.float32, order=1, mode="nearest")
