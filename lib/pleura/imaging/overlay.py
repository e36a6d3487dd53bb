"""A picture of a label on its image."""

from pathlib import Path

import cv2
import numpy as np

from pleura.files import replacing
from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.structures import Structure
from pleura.imaging.volume import Volume

PANEL_HEIGHT = 400


def _panel(image: Volume, label: Label, axis: int, index: int, white: float) -> np.ndarray:
    """One slice of a canonical image and label as RGB, as radiologists view it, with outlines."""
    width_mm, height_mm = np.delete(image.grid.spacing * image.grid.shape, axis)
    size = (max(1, round(PANEL_HEIGHT * width_mm / height_mm)), PANEL_HEIGHT)

    def shown(plane: np.ndarray) -> np.ndarray:
        return cv2.resize(np.ascontiguousarray(plane.T[::-1, ::-1], np.float32), size)

    grey = 255 * np.clip(np.nan_to_num(shown(image.array.take(index, axis))) / white, 0, 1) ** 0.8
    panel = cv2.cvtColor(grey.astype(np.uint8), cv2.COLOR_GRAY2RGB)
    flat = label.flat.array.take(index, axis)
    planes: dict[Structure, np.ndarray] = {
        organ: flat > 0 if organ is Organ.SKIN else flat == organ for organ in label.traced_organs
    }
    planes |= {structure: mask.take(index, axis) for structure, mask in label.own.items()}
    for structure, plane in planes.items():
        mask = shown(plane) > 0.5
        contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(panel, contours, -1, structure.colour, 1, cv2.LINE_AA)
    return panel


def overlay_picture(image: Volume, label: Label, planes_of: Label | None = None) -> np.ndarray:
    """Three sagittal slices and a coronal one as RGB, through the organs of `planes_of` or of `label`."""
    image = image.on(image.grid.canonical())
    label = label.on(image.grid)
    box = Box.around((planes_of or label).on(image.grid).flat.array > 1) or Box.whole(image.grid.shape)
    white = float(np.nanpercentile(image.array[:, ::4, ::4], 99.7)) or 1.0
    panels = [
        _panel(image, label, axis, int(box.lower[axis] + part * box.size[axis]), white)
        for axis, part in ((0, 0.76), (0, 0.5), (0, 0.22), (1, 0.28))
    ]
    return np.hstack(panels)


def draw_overlay(image: Volume, label: Label, path: Path) -> None:
    """Write the picture as a PNG."""
    with replacing(path) as partial:
        partial.write_bytes(cv2.imencode(".png", overlay_picture(image, label)[..., ::-1])[1].tobytes())
