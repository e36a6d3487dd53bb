"""A breathing cycle in the scene: a volume sequence, a segmentation sequence, and their browser."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import slicer

from PleuraLib.drawing import Drawing
from PleuraLib.grid import Grid, voxels_of
from PleuraLib.masks import CroppedMask
from PleuraLib.nodes import Nodes
from PleuraLib.segments import (
    Scratch,
    ScratchSegment,
    masks_in,
    segment_name,
    segmentation_of,
    segments_in,
    stamps_of,
)
from PleuraLib.structures import INNER_ORGANS, Structures

# Ours: the brightest voxels are fat beside the coil, and would leave the organs dim.
_WINDOW_PERCENTILES = (1, 99.5)
_SECONDS_PER_BREATH = 2
# The Segment Editor's effects that work on the whole image.
_FILTERS = frozenset(
    {
        "Fill between slices",
        "Grow from seeds",
        "Hollow",
        "Islands",
        "Logical operators",
        "Margin",
        "Smoothing",
        "Threshold",
    }
)


class Sequences:
    """`volume` and `segmentation` are the proxy nodes, which hold the phase on screen."""

    def __init__(self, scene: Any, name: str, volumes: Sequence[Any], structures: Structures) -> None:
        self.structures = structures
        self.nodes = nodes = Nodes(scene)
        self.grids = [Grid.of(volume) for volume in volumes]
        self._stamps: dict[int, dict[str, tuple[str, int]]] = {}
        self._images = images = nodes.add("vtkMRMLSequenceNode", f"{name} images")
        self._labels = nodes.add("vtkMRMLSequenceNode", f"{name} labels")
        for index, volume in enumerate(volumes):
            images.SetDataNodeAtValue(volume, str(index))
            self._labels.SetDataNodeAtValue(slicer.vtkMRMLSegmentationNode(), str(index))
        self.volume = nodes.add("vtkMRMLScalarVolumeNode", name)
        self.segmentation = nodes.add("vtkMRMLSegmentationNode", f"{name} label")
        self.browser = nodes.add("vtkMRMLSequenceBrowserNode", f"{name} phases")
        modifying = self.browser.StartModify()
        for sequence, proxy in ((images, self.volume), (self._labels, self.segmentation)):
            sequence.SetIndexName("phase")
            sequence.SetIndexUnit("")
            self.browser.AddSynchronizedSequenceNodeID(sequence.GetID())
            self.browser.AddProxyNode(proxy, sequence, False)
            self.browser.SetOverwriteProxyName(sequence, False)
        # The proxy then shares its phase's segmentation, so a stroke lands in the sequence at once.
        self.browser.SetSaveChanges(self._labels, True)
        self.browser.SetPlaybackRateFps(len(volumes) / _SECONDS_PER_BREATH)
        self.browser.SetPlaybackItemSkippingEnabled(False)
        self.browser.SetSelectedItemNumber(0)
        self.browser.EndModify(modifying)
        self._set_up_display(voxels_of(volumes[0].GetImageData()))

    @property
    def is_intact(self) -> bool:
        counts = {sequence.GetNumberOfDataNodes() for sequence in (self._images, self._labels)}
        return self.nodes.are_intact and counts == {len(self.grids)}

    @property
    def index(self) -> int:
        return int(self.browser.GetSelectedItemNumber())

    def go_to(self, index: int) -> None:
        self.play(False)
        self.browser.SetSelectedItemNumber(index % len(self.grids))

    @property
    def is_playing(self) -> bool:
        return bool(self.browser.GetPlaybackActive())

    def play(self, playing: bool) -> None:
        self.browser.SetPlaybackActive(playing)

    @property
    def is_filtering(self) -> bool:
        """Whether the effect in use can change slices that the annotator does not see."""
        editors = slicer.util.getNodesByClass("vtkMRMLSegmentEditorNode")
        effects = {e.GetActiveEffectName() for e in editors if e.GetSegmentationNode() is self.segmentation}
        return bool(effects & _FILTERS)

    def voxels(self, index: int) -> np.ndarray:
        """A phase's image."""
        return voxels_of(self._images.GetNthDataNode(index).GetImageData())

    def show(self, index: int, drawing: Drawing, scratch: Scratch) -> None:
        """Replace a phase's segments."""
        item = self._labels.GetNthDataNode(index)
        segmentation = segmentation_of(drawing, self.grids[index], self.structures, scratch)
        item.SetAndObserveSegmentation(segmentation)
        if index == self.index:
            self.segmentation.SetAndObserveSegmentation(segmentation)
        self._stamps[index] = stamps_of(segmentation)

    def edits(self, index: int, known: Drawing) -> tuple[Drawing, Scratch] | None:
        """What the phase's segments hold, if they were touched since `known` was shown or returned."""
        segmentation = self._labels.GetNthDataNode(index).GetSegmentation()
        stamps, ours = stamps_of(segmentation), self.structures.segments
        if stamps == self._stamps[index]:
            return None
        untouched = {key for key in ours if stamps.get(key) == self._stamps[index].get(key)}
        masks = masks_in(segmentation, self.grids[index], untouched)
        scratch = tuple(
            ScratchSegment(key, segment.GetName(), segment.GetColor(), masks.pop(key))
            for key, segment in segments_in(segmentation).items()
            if key not in ours
        )
        # One of our segments that was removed comes back as it was: a slip of the mouse loses nothing.
        drawing = known.with_masks(masks)
        if stamps.keys() >= set(ours):
            self._tidy(index, drawing, {key: masks.get(key, known.cropped(key)) for key in INNER_ORGANS})
        else:
            self.show(index, drawing, scratch)
        return drawing, scratch

    def _tidy(self, index: int, drawing: Drawing, on_screen: dict[str, CroppedMask]) -> None:
        """Make the screen show what would be submitted; in place, so that a preview of the editor lasts."""
        item, logic = self._labels.GetNthDataNode(index), slicer.vtkSlicerSegmentationsModuleLogic
        for organ, mask in on_screen.items():
            if mask.count != drawing.count(organ):
                labelmap = self.grids[index].labelmap(drawing.mask(organ))
                logic.SetBinaryLabelmapToSegment(labelmap, item, organ, logic.MODE_REPLACE)
        for segment_id in self.structures.segments:
            item.GetSegmentation().GetSegment(segment_id).SetName(segment_name(segment_id, drawing))
        self._stamps[index] = stamps_of(item.GetSegmentation())

    def _set_up_display(self, voxels: np.ndarray) -> None:
        display = self.nodes.display_of(self.volume)
        display.AutoWindowLevelOff()
        display.SetWindowLevelMinMax(*np.nanpercentile(voxels.ravel()[::7], _WINDOW_PERCENTILES))
        self.segmentation.SetReferenceImageGeometryParameterFromVolumeNode(self.volume)
        self.nodes.display_of(self.segmentation)
