"""A seed's masks, ready to be carried."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import INNER_ORGANS, LUNGS, Organ
from pleura.imaging.skin import ABOVE_APICES_MM
from pleura.imaging.structures import OwnStructure, Structure
from pleura.motion.displacement import Displacement
from pleura.motion.sheets import Sheet, is_thin
from pleura.motion.surface import MAX_DEPTH_MM, Surface

BOTTOM, TOP = 0, 1
# An end of the skin is a level cut if it has this much of the cross-section a little further in.
CUT_AREA = 0.8
CUT_DEPTH_MM = 10.0
_SETS_LEVEL = {BOTTOM: INNER_ORGANS, TOP: LUNGS}
_USUAL_OFFSET_MM = {BOTTOM: 0.0, TOP: ABOVE_APICES_MM}


class Tracing:
    """The surfaces of a label on a canonical grid, and apart from them its thin own structures.

    The skin's level ends are not anatomy, so it is carried as if it went on, and cut again afterwards. A cut
    at its usual level follows the lung apices or the lowest organ; one made elsewhere stays where it is.
    """

    def __init__(self, label: Label) -> None:
        self._grid = label.grid
        masks = label.masks()
        self._cuts: dict[int, float] = {}
        if Organ.SKIN in masks:
            self._cuts = _extend_cut_ends(masks[Organ.SKIN], label.grid.spacing[2])
        self.surfaces: dict[Structure, Surface] = {}
        self.sheets: dict[OwnStructure, Sheet] = {}
        for structure, mask in masks.items():
            if isinstance(structure, OwnStructure) and (structure.is_sheet or is_thin(mask, label.grid)):
                self.sheets[structure] = Sheet(mask, label.grid)
            else:
                self.surfaces[structure] = Surface.of(mask, label.grid)

    def carried(self, motion: Displacement) -> dict[Structure, Surface]:
        """Without the organs that leave the field of view, and with the skin still uncut."""
        return {organ: new for organ, surface in self.surfaces.items() if (new := surface.carried(motion))}

    def finished(self, organ: Structure, moved: Mapping[Structure, Surface]) -> Surface:
        """One of the carried surfaces, cut if it is the skin."""
        surface = moved[organ]
        if organ is not Organ.SKIN:
            return surface
        depth = surface.depth.copy()
        for end, level in self._cuts.items():
            cut = max(round(self._moved_level(end, level, moved) - surface.box.lower[2]), 0)
            depth[..., slice(cut, None) if end == TOP else slice(cut)] = -MAX_DEPTH_MM
        return replace(surface, depth=depth)

    def _moved_level(self, end: int, level: float, moved: Mapping[Structure, Surface]) -> float:
        old, new = self._grid, moved[Organ.SKIN].grid
        centre = self.surfaces[Organ.SKIN].box.centre
        still = new.to_index(old.to_world(np.array([*centre[:2], level]) - 0.5))[2] + 0.5
        organs = [organ for organ in _SETS_LEVEL[end] if organ in moved]
        if not organs:
            return still
        before, after = (
            _extreme(end, [found[organ] for organ in organs]) for found in (self.surfaces, moved)
        )
        offset_mm = (level - before) * old.spacing[2]
        if abs(offset_mm - _USUAL_OFFSET_MM[end]) <= CUT_DEPTH_MM:
            return after + offset_mm / new.spacing[2]
        return max(still, after) if end == TOP else min(still, after)


def _extend_cut_ends(skin: np.ndarray, spacing_mm: float) -> dict[int, float]:
    """Continue each level end of the mask to the image's edge. Returns the voxel edges where they were."""
    areas = np.count_nonzero(skin, axis=(0, 1))
    first, last = np.flatnonzero(areas)[[0, -1]]
    inward, cuts = int(np.ceil(CUT_DEPTH_MM / spacing_mm)), {}
    if first > 0 and areas[first] >= CUT_AREA * areas[min(first + inward, last)]:
        skin[..., :first], cuts[BOTTOM] = skin[..., first, None], float(first)
    if last < len(areas) - 1 and areas[last] >= CUT_AREA * areas[max(last - inward, first)]:
        skin[..., last:], cuts[TOP] = skin[..., last, None], float(last + 1)
    return cuts


def _extreme(end: int, surfaces: list[Surface]) -> float:
    boxes: list[Box] = [surface.tight_box for surface in surfaces if surface.tight_box]
    return max(box.upper[2] for box in boxes) if end == TOP else min(box.lower[2] for box in boxes)
