"""The files that travel to and from the server, read and written by Slicer's own storage nodes."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import slicer

from PleuraLib.drawing import Drawing, Missing
from PleuraLib.grid import Grid
from PleuraLib.problem import Problem
from PleuraLib.segments import masks_in, segmentation_of, segments_in
from PleuraLib.structures import ONLY_ORGANS

_leftovers: set[Path] = set()


def read_volume(content: bytes, extension: str) -> Any:
    """A volume node outside any scene."""
    volume = slicer.vtkMRMLScalarVolumeNode()
    with _storage("vtkMRMLVolumeArchetypeStorageNode", extension) as (storage, path):
        path.write_bytes(content)
        storage.SetSingleFile(True)
        if not storage.ReadData(volume):
            raise Problem("Slicer cannot read the image that the server sent.")
    return volume


def read_drawing(content: bytes, grid: Grid) -> Drawing:
    with _storage("vtkMRMLSegmentationStorageNode", ".seg.nrrd") as (storage, path):
        path.write_bytes(content)
        node = storage.GetScene().AddNewNodeByClass("vtkMRMLSegmentationNode")
        if not storage.ReadData(node):
            raise Problem("Slicer cannot read the label that the server sent.")
        masks = masks_in(node.GetSegmentation(), grid)
        names = {key: segment.GetName() for key, segment in segments_in(node.GetSegmentation()).items()}
    missing = {
        name.removesuffix(f"_{why.value}"): why
        for name in names.values()
        for why in Missing
        if name.endswith(f"_{why.value}")
    }
    return (
        Drawing.blank(grid.shape).with_masks({names[key]: masks[key] for key in masks}).with_missing(missing)
    )


def drawing_file(drawing: Drawing, grid: Grid) -> bytes:
    with _storage("vtkMRMLSegmentationStorageNode", ".seg.nrrd") as (storage, path):
        node = storage.GetScene().AddNewNodeByClass("vtkMRMLSegmentationNode")
        node.SetAndObserveSegmentation(segmentation_of(drawing, grid, ONLY_ORGANS.including(drawing.known)))
        if not storage.WriteData(node):
            raise Problem(f"Slicer cannot write to {path.parent.parent}. Is the disk full?")
        return path.read_bytes()


@contextmanager
def scratch_file(extension: str) -> Iterator[Path]:
    with scratch_folder() as folder:
        yield folder / f"file{extension}"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="pleura-"))
    try:
        yield folder
    finally:
        _leftovers.add(folder)
        remove_leftovers()


def remove_leftovers() -> None:
    """On Windows a virus scanner may hold a new file for a while. Its folder is then removed later."""
    for folder in list(_leftovers):
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            _leftovers.discard(folder)


@contextmanager
def _storage(kind: str, extension: str) -> Iterator[tuple[Any, Path]]:
    """In a scene of its own, so that nothing flickers through the annotator's."""
    scene = slicer.vtkMRMLScene()
    with scratch_file(extension) as path:
        storage = scene.AddNewNodeByClass(kind)
        storage.SetFileName(str(path))
        yield storage, path
