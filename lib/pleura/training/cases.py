"""A scan and its label, as training reads them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import ORGANS, Organ
from pleura.imaging.skin import skin_levels
from pleura.imaging.structures import OwnStructure, Structure
from pleura.imaging.volume import Volume
from pleura.segmentation.standardisation import standardise


@dataclass(frozen=True)
class Case:
    """Canonical and standardised. Only `known` organs, outside `unreadable`, may enter a loss."""

    scan: Volume
    flat: np.ndarray
    known: tuple[Organ, ...]
    boxes: dict[Organ, Box]
    unreadable: np.ndarray | None
    # Whether every voxel's label is known, the body beyond the skin's levels included.
    complete: bool
    own: Mapping[OwnStructure, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, image: Volume, label: Label, standard_median: float, *, complete: bool = False) -> "Case":
        image = image.canonical()
        label = label.on(image.grid)
        regions = ndimage.find_objects(label.flat.array, len(Organ))
        boxes = {
            organ: Box(
                np.array([axis.start for axis in region], float),
                np.array([axis.stop for axis in region], float),
            )
            for organ, region in zip(Organ, regions, strict=True)
            if region
        }
        if Organ.SKIN in boxes:
            levels = skin_levels(label.flat) if complete else slice(0, None)
            body = Box.around(label.flat.array[..., levels] > 0)
            assert body is not None
            shift = np.array([0, 0, levels.start])
            boxes[Organ.SKIN] = Box(body.lower + shift, body.upper + shift)
        known = (
            ORGANS if complete else tuple(organ for organ in Organ if organ in boxes or organ in label.marked)
        )
        scan = image.with_array(standardise(image.array, standard_median))
        return cls(scan, label.flat.array, known, boxes, label.unreadable, complete, label.own)

    def mask(self, structure: Structure) -> np.ndarray:
        if isinstance(structure, OwnStructure):
            return self.own[structure] if structure in self.own else np.zeros(self.flat.shape, bool)
        return self.flat > 0 if structure is Organ.SKIN else self.flat == structure.value


NextCase = Callable[[], Case]
