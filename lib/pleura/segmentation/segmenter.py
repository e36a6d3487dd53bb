"""Standardise, recognise, delineate."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import torch

from pleura.errors import PleuraError
from pleura.files import shipped_model
from pleura.imaging.boxes import Box
from pleura.imaging.organs import ORGANS, Organ
from pleura.imaging.volume import Volume
from pleura.segmentation.assembly import assemble
from pleura.segmentation.context import Context
from pleura.segmentation.crops import Crop, guidance
from pleura.segmentation.delineation import Outline, delineate, run_abcnet
from pleura.segmentation.model import Model
from pleura.segmentation.patches import look_in_patches
from pleura.segmentation.prediction import Prediction
from pleura.segmentation.recognition import ORGANS_OF_CLASS, detect, merge
from pleura.segmentation.standardisation import standardise

EXTENT_MM = (50, 2200)


class Segmenter:
    """A model at work. It holds no state between calls, so threads may share it."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @classmethod
    def load(cls, folder: Path | None = None) -> Segmenter:
        """The model in `folder`, or the shipped one."""
        return cls(Model.load(folder or shipped_model("dmri")))

    def segment(
        self, image: Volume, *, organs: Collection[Organ] = ORGANS, boxes: Mapping[Organ, Box] | None = None
    ) -> Prediction:
        """Segment one phase. `boxes`, on the image's canonical grid, replace DL-R's for their organs."""
        scan, given = self.prepare(image), dict(boxes or {})
        # The skin's upper and lower ends follow from the other organs.
        needed = ORGANS if Organ.SKIN in organs else organs
        recognised = self.recognise(scan) if any(organ not in given for organ in needed) else {}
        used = {organ: box for organ, box in (recognised | given).items() if organ in needed}
        outlines = self.delineate(scan, used)
        label = assemble(outlines, scan.grid)
        if len(organs) < len(needed):
            label = label.only(frozenset(organs))
        confidence = {organ: outlines[organ].confidence_given(used[organ]) for organ in label.traced}
        return Prediction(label.on(image.grid), {organ: used[organ] for organ in label.traced}, confidence)

    def prepare(self, image: Volume) -> Volume:
        """The image as the networks read it, a "scan": canonical and standardised."""
        longest_mm = float((image.grid.spacing * image.grid.shape).max())
        if not EXTENT_MM[0] <= longest_mm <= EXTENT_MM[1]:
            raise PleuraError(
                f"The image's header makes it {longest_mm:g} mm long, not between {EXTENT_MM[0]} and "
                f"{EXTENT_MM[1]} mm as a trunk's scan is. Check its voxel size."
            )
        canonical = image.canonical()
        return canonical.with_array(standardise(canonical.array, self.model.standard_median))

    def recognise(self, scan: Volume) -> dict[Organ, Box]:
        """One tight box for each organ in view."""
        by_class = detect(self.model.dlr, self.model.windows, scan)
        trunk = merge(by_class[0]) or Box.whole(scan.grid.shape)
        context = Context.of(self.model.abcnet, scan, trunk.clipped(scan.grid.shape))
        boxes = {Organ.SKIN: trunk}
        for organs, found in zip(ORGANS_OF_CLASS[1:], by_class[1:], strict=True):
            for organ in organs:
                if box := context.locate(organ, organs, found):
                    boxes[organ] = box
        return {organ: box.clipped(scan.grid.shape) for organ, box in boxes.items()}

    def delineate(
        self, scan: Volume, boxes: Mapping[Organ, Box], guides: Mapping[Organ, np.ndarray] | None = None
    ) -> dict[Organ, Outline]:
        """Outline the organ of each tight box, following its guide mask if it has one.

        Organs that are not found are left out.
        """
        outlines = {}
        for organ, box in boxes.items():
            guide, box = (guides or {}).get(organ), box.clipped(scan.grid.shape)
            look = partial(self._look, scan, organ, guide)
            if box.size.all() and (outline := delineate(look, box, scan.grid, recentre=guide is None)):
                outlines[organ] = outline
        return outlines

    def _look(
        self, scan: Volume, organ: Organ, guide: np.ndarray | None, box: Box
    ) -> tuple[Crop, torch.Tensor]:
        if guide is None and organ in self.model.patch_networks:
            return look_in_patches(self.model.patch_networks[organ], scan, organ, box)
        crop = Crop.around(box, scan.grid)
        channel = None if guide is None else guidance(crop.of(guide))
        return crop, run_abcnet(self.model.abcnet, crop.intensities(scan), organ, channel)[0]
