"""Standardise, recognise, delineate, redraw the edges, and judge the result."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch

from pleura.errors import PleuraError
from pleura.files import shipped_model
from pleura.imaging.boxes import Box
from pleura.imaging.organs import ORGANS, Organ
from pleura.imaging.structures import HEMIDIAPHRAGMS, Structure
from pleura.imaging.volume import Grid, Volume
from pleura.networks.abcnet import ABCNet
from pleura.networks.dlr import DLR
from pleura.networks.edge_net import EdgeNet
from pleura.networks.streamlining import streamlined
from pleura.segmentation.assembly import assemble
from pleura.segmentation.confidence import expected_dice, signs_of_error
from pleura.segmentation.context import Context
from pleura.segmentation.crops import CARRIED_CROP_SHAPE, CROP_SHAPE, Crop, guidance
from pleura.segmentation.delineation import Outline, delineate, run_abcnet
from pleura.segmentation.edges import with_edges
from pleura.segmentation.hemidiaphragms import DRAFTED_FROM, with_hemidiaphragms
from pleura.segmentation.model import Model
from pleura.segmentation.patches import look_in_patches
from pleura.segmentation.plausibility import flipped_header, mostly_doubtful, organ_problems, scan_problems
from pleura.segmentation.prediction import Prediction
from pleura.segmentation.recognition import ORGANS_OF_CLASS, SliceBoxes, detect, merge
from pleura.segmentation.standardisation import standardise

LENGTH_MM = (50, 2200)
WIDEST_MM = 1000
FLAGGED_CONFIDENCE = 0.5


def check_extent(grid: Grid) -> None:
    """Refuse a field of view that no scan of a trunk has. The work on a scan grows with its extent."""
    _, width_mm, length_mm = np.sort(grid.spacing * grid.shape).tolist()
    if not LENGTH_MM[0] <= length_mm <= LENGTH_MM[1]:
        raise PleuraError(
            f"The image's header makes it {length_mm:g} mm long, not between {LENGTH_MM[0]} and "
            f"{LENGTH_MM[1]} mm as a trunk's scan is. Check its voxel size."
        )
    if width_mm > WIDEST_MM:
        raise PleuraError(
            f"The image's header makes it {width_mm:g} mm wide, and no scanner's field of view is over "
            f"{WIDEST_MM} mm. Check its voxel size."
        )


@dataclass(frozen=True)
class _Recognition:
    boxes: dict[Organ, Box] = field(default_factory=dict)
    by_class: list[SliceBoxes] = field(default_factory=list)
    context: Context | None = None


class Segmenter:
    """A model at work. Threads may share it.

    It runs streamlined copies of the networks, made at first use, so it does not follow further training.
    """

    def __init__(self, model: Model) -> None:
        self.model = model

    @classmethod
    def load(cls, folder: Path | None = None) -> Segmenter:
        """The model in `folder`, or the shipped one."""
        return cls(Model.load(folder or shipped_model("dmri")))

    @cached_property
    def _dlr(self) -> DLR:
        return streamlined(self.model.dlr)

    @cached_property
    def _abcnet(self) -> ABCNet:
        return streamlined(self.model.abcnet)

    @cached_property
    def _edge_net(self) -> EdgeNet | None:
        return streamlined(self.model.edges.network) if self.model.edges else None

    def warm_up(self) -> None:
        """Streamline the networks now, so that the first call need not."""
        _ = self._dlr, self._abcnet, self._edge_net

    @property
    def proposable(self) -> frozenset[Structure]:
        """The structures that `segment` can propose."""
        return frozenset((*ORGANS, *HEMIDIAPHRAGMS, *self.model.structures))

    def segment(
        self,
        image: Volume,
        *,
        organs: Collection[Structure] | None = None,
        boxes: Mapping[Organ, Box] | None = None,
    ) -> Prediction:
        """Segment one phase: those of `organs` that are `proposable`, by default all that it has learnt.

        `boxes`, on the image's canonical grid, replace DL-R's for their organs.
        """
        wanted: tuple[Structure, ...] = (*ORGANS, *self.model.structures) if organs is None else tuple(organs)
        if not any(sheet in wanted for sheet in HEMIDIAPHRAGMS):
            return self._segment(image, wanted, boxes)
        found = self._segment(image, (*wanted, *DRAFTED_FROM), boxes)
        found = with_hemidiaphragms(found, wanted)
        return Prediction(
            found.label.only(wanted),
            {one: box for one, box in found.boxes.items() if one in wanted},
            {one: value for one, value in found.confidence.items() if one in wanted},
            {one: why for one, why in found.flags.items() if one in wanted},
        )

    def _segment(
        self, image: Volume, wanted: Collection[Structure], boxes: Mapping[Organ, Box] | None
    ) -> Prediction:
        scan, given = self.prepare(image), dict(boxes or {})
        learnt = {own: self.model.structures[own] for own in wanted if own in self.model.structures}
        # The skin's upper and lower ends follow from the other organs.
        needed = ORGANS if Organ.SKIN in wanted else tuple(organ for organ in ORGANS if organ in wanted)
        recognised = self._recognise(scan) if learnt or set(needed) - set(given) else _Recognition()
        used = {organ: box for organ, box in (recognised.boxes | given).items() if organ in needed}
        outlines = self._delineate(scan, used, {}, recognised.context)
        label = assemble(outlines, scan.grid)
        confidence: dict[Structure, float] = {
            organ: self._confidence(scan, organ, outlines[organ], used) for organ in label.traced_organs
        }
        by_class = recognised.by_class if needed is ORGANS else []
        problems = (
            scan_problems(image, scan, label, by_class)
            or flipped_header(partial(detect, self._dlr, self.model.windows), scan, by_class, confidence)
            or mostly_doubtful(confidence)
        )
        found: dict[Structure, Box] = {organ: used[organ] for organ in label.traced_organs}
        for own, one in learnt.items():
            if outline := one.outline(scan, recognised.boxes | given):
                label = replace(label, own={**label.own, own: outline.mask(scan.grid.shape)})
                found[own], confidence[own] = outline.box, outline.confidence
        if not set(label.traced) <= set(wanted):
            label = label.only(wanted)
        flags = {one: why for one in label.traced if (why := problems or organ_problems(one, label))}
        return Prediction(
            label.on(image.grid),
            {one: found[one] for one in label.traced},
            {one: min(confidence[one], FLAGGED_CONFIDENCE if one in flags else 1) for one in label.traced},
            flags,
        )

    def prepare(self, image: Volume) -> Volume:
        """The image as the networks read it, a "scan": canonical and standardised."""
        check_extent(image.grid)
        canonical = image.canonical()
        return canonical.with_array(standardise(canonical.array, self.model.standard_median))

    def recognise(self, scan: Volume) -> dict[Organ, Box]:
        """One tight box for each organ in view."""
        return self._recognise(scan).boxes

    def delineate(
        self, scan: Volume, boxes: Mapping[Organ, Box], guides: Mapping[Organ, np.ndarray] | None = None
    ) -> dict[Organ, Outline]:
        """Outline the organ of each tight box, following its guide mask if it has one.

        Organs that are not found are left out.
        """
        return self._delineate(scan, boxes, guides or {}, None)

    def _recognise(self, scan: Volume) -> _Recognition:
        by_class = detect(self._dlr, self.model.windows, scan)
        trunk = merge(by_class[0]) or Box.whole(scan.grid.shape)
        context = Context.of(self._abcnet, scan, trunk.clipped(scan.grid.shape))
        boxes = {Organ.SKIN: trunk}
        for organs, found in zip(ORGANS_OF_CLASS[1:], by_class[1:], strict=True):
            for organ in organs:
                if box := context.locate(organ, organs, found):
                    boxes[organ] = box
        return _Recognition(
            {organ: box.clipped(scan.grid.shape) for organ, box in boxes.items()}, by_class, context
        )

    def _delineate(
        self,
        scan: Volume,
        boxes: Mapping[Organ, Box],
        guides: Mapping[Organ, np.ndarray],
        context: Context | None,
    ) -> dict[Organ, Outline]:
        drafts: dict[Organ, Outline] = {}
        guided: dict[Organ, Outline] = {}
        for organ, box in boxes.items():
            guide, box = guides.get(organ), box.clipped(scan.grid.shape)
            look = partial(self._look, scan, organ, guide, context)
            if box.size.all() and (outline := delineate(look, box, scan.grid, recentre=guide is None)):
                (drafts if guide is None else guided)[organ] = outline
        # The edge network knows nothing of guides, and would undo what they ask for.
        return guided | (with_edges(self._edge_net, scan, drafts) if drafts and self._edge_net else drafts)

    def _look(
        self, scan: Volume, organ: Organ, guide: np.ndarray | None, context: Context | None, box: Box
    ) -> tuple[Crop, torch.Tensor]:
        if guide is None and organ in self.model.patch_networks:
            return look_in_patches(self.model.patch_networks[organ], scan, organ, box)
        crop = Crop.around(box, scan.grid, CROP_SHAPE if guide is None else CARRIED_CROP_SHAPE)
        if context and organ is Organ.SKIN and box.overlap(context.trunk) > 0.999:
            return crop, context.skin_logits
        channel = None if guide is None else guidance(crop.of(guide))
        return crop, run_abcnet(self._abcnet, crop.intensities(scan), organ, channel)[0]

    def _confidence(self, scan: Volume, organ: Organ, outline: Outline, boxes: Mapping[Organ, Box]) -> float:
        if self.model.edges and outline.draft:
            return expected_dice(
                self.model.edges.confidence_head, signs_of_error(scan, organ, outline, boxes)
            )
        return outline.confidence_given(boxes[organ])
