"""Slicer's Segment Editor, embedded and kept on the phase on screen."""

from __future__ import annotations

from typing import Any

import qt
import slicer

from PleuraLib.segments import segments_in
from PleuraLib.sequences import Sequences
from PleuraLib.structures import LUNGS

_TAG, _KIND = "Pleura", "vtkMRMLSegmentEditorNode"
_FILL, _GROW = "Fill between slices", "Grow from seeds"
_UNDO_LETTERS = ("Z", "Y")


def editor_node() -> Any:
    """Our own, so that the Segment Editor module keeps its settings."""
    node = slicer.mrmlScene.GetSingletonNode(_TAG, _KIND)
    if node is None:
        node = slicer.vtkMRMLSegmentEditorNode()
        node.SetSingletonTag(_TAG)
        node = slicer.mrmlScene.AddNode(node)
    return node


class Editor:
    def __init__(self) -> None:
        self._selected = self._last_of_ours = LUNGS[0]
        self._sequences: Sequences | None = None
        self._edited: Any = None
        self._is_entered = False
        self._isolation: tuple[str, str] | None = None
        self._visibilities: dict[str, bool] = {}
        self._overwrite_modes: dict[Any, int] = {}
        # The parent of the editor's shortcuts and of nothing else, so that they can be told from others.
        self._shortcut_holder = qt.QWidget(slicer.util.mainWindow())
        self._shortcut_holder.resize(0, 0)
        self.widget = slicer.qMRMLSegmentEditorWidget()
        # The cycle's history takes the place of the editor's, which lasts only as long as one segmentation.
        self.widget.setMaximumNumberOfUndoStates(0)
        self.widget.setUndoEnabled(False)
        self.widget.setSegmentationNodeSelectorVisible(False)
        self.widget.setSourceVolumeNodeSelectorVisible(False)
        self.widget.setSwitchToSegmentationsButtonVisible(False)
        self.widget.setMRMLScene(slicer.mrmlScene)
        self.widget.setMRMLSegmentEditorNode(editor_node())

    @property
    def organ(self) -> str:
        """The id of the selected segment."""
        return str(self.widget.currentSegmentID() or self._selected)

    def attach(self, sequences: Sequences | None) -> None:
        self.put_tool_down()
        self._drop_previews()
        self._sequences, self._edited, self._isolation, self._visibilities = sequences, None, None, {}
        self.widget.setMRMLSegmentEditorNode(editor_node())
        self.widget.setSegmentationNode(sequences.segmentation if sequences else None)
        if sequences:
            self.widget.setSourceVolumeNode(sequences.volume)
            self.select(self._last_of_ours)
        self._forbid_overwriting(sequences.segmentation if sequences else None)
        self._update_shortcuts()

    def select(self, organ: str) -> None:
        self._selected = organ
        self.widget.setCurrentSegmentID(organ)

    def put_tool_down(self) -> None:
        self.widget.setActiveEffect(None)

    def tick(self) -> None:
        if self._sequences is None:
            return
        self._selected = self.organ
        segmentation = self._sequences.segmentation.GetSegmentation()
        if segmentation is not self._edited:
            self._edited = segmentation
            self._drop_previews()
            self.select(self.organ if segmentation.GetSegment(self.organ) else self._last_of_ours)
        if self.organ in self._sequences.structures.segments:
            self._last_of_ours = self.organ
        effect = editor_node().GetActiveEffectName()
        self._isolate(effect, self._sequences)
        self._forbid_overwriting(self._sequences.segmentation)
        if effect:
            # A stroke would land in whichever phase was passing.
            self._sequences.play(False)

    def enter(self) -> None:
        self._is_entered = True
        self._update_shortcuts()

    def exit(self) -> None:
        self._is_entered = False
        self.put_tool_down()
        self._update_shortcuts()
        self.widget.removeViewObservations()

    def close(self) -> None:
        self.attach(None)
        self._shortcut_holder.deleteLater()

    def _update_shortcuts(self) -> None:
        """Slicer 5.10.0 crashes if a tool's key is pressed while the editor has no segmentation."""
        self.widget.uninstallKeyboardShortcuts()
        if self._is_entered and self._sequences:
            self._shortcut_holder.show()
            self.widget.installKeyboardShortcuts(self._shortcut_holder)
            for shortcut in self._shortcut_holder.children():
                # The panel has these keys, and Qt fires neither of two shortcuts for one key.
                if shortcut.key.toString().rpartition("+")[2] in _UNDO_LETTERS:
                    shortcut.enabled = False

    def _forbid_overwriting(self, segmentation: Any) -> None:
        """Otherwise a stroke erases the skin and every structure beneath it, whatever their layers.

        This holds for Slicer's own Segment Editor module too, which gets its setting back afterwards.
        """
        for node in slicer.util.getNodesByClass(_KIND):
            if segmentation and node.GetSegmentationNode() is segmentation:
                self._overwrite_modes.setdefault(node, node.GetOverwriteMode())
                node.SetOverwriteMode(node.OverwriteNone)
            elif node in self._overwrite_modes:
                node.SetOverwriteMode(self._overwrite_modes.pop(node))

    def _drop_previews(self) -> None:
        """A preview outlives its segmentation, and Apply would write it into whichever came next."""
        if self._sequences is None:
            return
        node = editor_node().GetSegmentationNode()
        # The effects cannot reset without one. They are reset again when the next subject is on screen.
        if node and node.GetDisplayNode():
            for name in (_FILL, _GROW):
                self.widget.effectByName(name).self().reset()
        # This also finds a preview that was made in Slicer's own Segment Editor module.
        preview_name = f"{self._sequences.segmentation.GetName()} preview"
        for preview in slicer.util.getNodesByClass("vtkMRMLSegmentationNode"):
            if preview.GetName() == preview_name:
                slicer.mrmlScene.RemoveNode(preview)

    def _isolate(self, effect: str, sequences: Sequences) -> None:
        """Show these two effects only the organ in hand and the annotator's own segments.

        They read and replace every visible segment. The skin leaves them no empty voxel to fill, and with
        the skin alone hidden, the other organs would grow into its place.
        """
        isolation = (effect, self._last_of_ours) if effect in (_FILL, _GROW) else None
        if isolation == self._isolation:
            return
        node = sequences.segmentation
        self._isolation, display = isolation, node.GetDisplayNode()
        for segment, visible in self._visibilities.items():
            display.SetSegmentVisibility(segment, visible)
        self._visibilities = {}
        if isolation:
            for segment in segments_in(node.GetSegmentation()).keys() & sequences.structures.segments:
                self._visibilities[segment] = bool(display.GetSegmentVisibility(segment))
                display.SetSegmentVisibility(segment, segment == self._last_of_ours)
