"""The nodes that a module has put into Slicer's scene."""

from __future__ import annotations

from typing import Any


class Nodes:
    def __init__(self, scene: Any) -> None:
        self.scene = scene
        self._nodes: list[Any] = []
        self._displays: list[Any] = []

    def add(self, kind: str, name: str) -> Any:
        """Saving the scene leaves the node out, so that no patient's image reaches this computer's disk."""
        node = self.scene.AddNewNodeByClass(kind, name)
        node.SetSaveWithScene(False)
        self._nodes.append(node)
        return node

    def display_of(self, node: Any) -> Any:
        """Gives one of the nodes its display node."""
        node.CreateDefaultDisplayNodes()
        display = node.GetDisplayNode()
        display.SetSaveWithScene(False)
        self._displays.append(display)
        return display

    @property
    def are_intact(self) -> bool:
        """False once the annotator has deleted one, or closed the scene."""
        return all(node.GetScene() is not None for node in self._nodes)

    def remove(self) -> None:
        for node in [*reversed(self._nodes), *self._displays]:
            if self.scene.IsNodePresent(node):
                self.scene.RemoveNode(node)
        self._nodes.clear()
        self._displays.clear()
