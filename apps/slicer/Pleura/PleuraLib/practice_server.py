"""A server in memory with a drawn body, so that the self-test touches no network and nobody's labels."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import SimpleITK as sitk

from PleuraLib.drawing import Drawing
from PleuraLib.files import drawing_file, read_drawing, read_volume, scratch_file
from PleuraLib.grid import Grid
from PleuraLib.server import Reply, Server
from PleuraLib.structures import ORGANS

PHASES = ("0", "1", "2")
OWN_STRUCTURE = "heart"
_STRUCTURES = {"structures": [{"name": OWN_STRUCTURE, "own": True, "colour": [255, 90, 150]}]}
_SHAPE = (8, 40, 40)


def _block_body() -> Drawing:
    """The skin, and in it a row of six blocks."""
    masks = {organ: np.zeros(_SHAPE, bool) for organ in ORGANS}
    for number, organ in enumerate(ORGANS):
        masks[organ][np.s_[2:6, 5 * number : 5 * number + 4, 10:30] if number else np.s_[1:7, 2:38, 4:36]] = 1
    return Drawing.blank(_SHAPE).with_masks(masks)


def _image_file(voxels: np.ndarray) -> bytes:
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing((4, 4, 6))
    image.SetDirection((0, 0, 1, 1, 0, 0, 0, -1, 0))
    with scratch_file(".nii.gz") as path:
        sitk.WriteImage(image, str(path))
        return path.read_bytes()


class PracticeServer(Server):
    """Its model knows the body, and propagates by copying. `submitted` holds what it was sent."""

    def __init__(self) -> None:
        super().__init__("practice", "self-test")
        self.body = _block_body()
        self.submitted: dict[str, Drawing] = {}
        self._image = _image_file(self.body.voxels.astype(np.int16) * 50)
        self._grid = Grid.of(read_volume(self._image, ".nii.gz"))
        self._label = drawing_file(self.body, self._grid)

    async def request(
        self, method: str, path: str, query: dict[str, str] | None = None, **options: Any
    ) -> Reply:
        *_, owner, action = path.split("/")
        if action == "label":
            self.submitted[owner] = read_drawing(options["files"][0][1][1], self._grid)
            return Reply({"version": 1, "states": dict.fromkeys(ORGANS, "accepted")})
        if action == "propagate":
            self._label = options["files"][0][1][1]
            return Reply(
                {"id": "job", "state": "done", "ready": json.loads(options["data"]["params"])["phases"]}
            )
        phase = {"version": 0, "states": {}, "withheld": None, "stale": {}}
        subject = {"id": "practice", "done": 0, "phases": len(PHASES), "held_by": None}
        replies = {
            "worklist": Reply({"subjects": [subject], "problems": []}),
            "structures": Reply(_STRUCTURES),
            "practice": Reply({"phases": [{"id": phase_id, **phase} for phase_id in PHASES], **_STRUCTURES}),
            "image": Reply({}, self._image),
            "spread": Reply({"next_slice": self._grid.centre.tolist()}, self._label),
            "doubt": Reply({"point": self._grid.centre.tolist()}),
        }
        prediction = {"confidence": dict.fromkeys(ORGANS, 0.9), "equivocal": [], "flags": {}, "boxes": {}}
        return replies.get(action, Reply(prediction, self._label))
