"""SAM 2.1 tiny beside Pleura's clicks and Spread, on the first held-back CHAOS scans.

Run: PLEURA_DATA=<folder> python benchmarks/corrections_sam.py [--scans N] [--cache FOLDER] [--model FOLDER]

It needs `transformers`. SAM is prompted slice by slice, and each slice is encoded once. Its video
propagation is not run. Times are processor time, so set OMP_NUM_THREADS=1.
"""

import argparse
import hashlib
import os
import time
from collections import defaultdict
from itertools import product, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import torch
from corrections import (
    Correction,
    TracedOrgan,
    by_group,
    clicking,
    compared,
    print_clicks,
    print_row,
    spreading,
    traced_organs,
)
from scipy import ndimage
from transformers import Sam2Model, Sam2Processor

from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.segmentation.corrections import with_mask
from pleura.segmentation.segmenter import Segmenter
from pleura.segmentation.shape_interpolation import interpolate_solid

PEER = "facebook/sam2.1-hiera-tiny"
SIDE, MASK_SIDE = 1024, 256
# SAM takes a mask as logits.
MASK_LOGIT = 10.0
BOXED = ("the box", "the box and the mask")


def axial(array: np.ndarray) -> np.ndarray:
    """A view of a canonical array as axial slices, the way that a radiologist sees them."""
    return array.T[:, ::-1, ::-1]


class Sam:
    def __init__(self, cache: Path) -> None:
        self._model, self._processor = (
            Sam2Model.from_pretrained(PEER, use_kernels=False),
            Sam2Processor.from_pretrained(PEER),
        )
        self._cache = cache
        self.encoding_seconds: list[float] = []

    @torch.inference_mode()
    def outline(
        self, case: TracedOrgan, index: int, mask: np.ndarray, clicks: np.ndarray, *, given: str
    ) -> np.ndarray:
        """One slice from its `clicks`, if any. `given` names what SAM gets of its `mask`."""
        inside, scale = axial(case.truth)[index], SIDE / np.array(mask.shape)
        prompts = {}
        if clicks.any():
            prompts["input_points"] = (
                torch.tensor((np.argwhere(clicks) + 0.5) * scale).flip(1).float()[None, None]
            )
            prompts["input_labels"] = torch.tensor(inside[clicks]).int()[None, None]
        if mask.any() and "box" in given:
            box = Box.around((mask | clicks & inside)[None])
            corners = torch.tensor(np.array([box.lower[1:], box.upper[1:]]) * scale)
            prompts["input_boxes"] = corners.flip(1).float().reshape(1, 1, 4)
        if mask.any() and "mask" in given:
            share = cv2.resize(mask.astype(np.float32), (MASK_SIDE, MASK_SIDE))
            prompts["input_masks"] = torch.from_numpy(MASK_LOGIT * (2 * share - 1))[None, None]
        if not prompts:
            return mask
        answer = self._model(image_embeddings=self._encoded(case, index), multimask_output=False, **prompts)
        return cv2.resize(answer.pred_masks[0, 0, 0].numpy(), mask.shape[::-1]) > 0

    def _encoded(self, case: TracedOrgan, index: int) -> list[torch.Tensor]:
        plane = axial(case.image.array)[index]
        grey = np.interp(plane, np.percentile(plane, (0.5, 99.5)), (0, 255)).astype(np.uint8)
        path = self._cache / f"{hashlib.sha256(grey.tobytes()).hexdigest()[:16]}.pt"
        if not path.exists():
            start = time.process_time()
            pixels = self._processor(images=np.dstack([grey] * 3), return_tensors="pt")["pixel_values"]
            torch.save(self._model.get_image_embeddings(pixels), path)
            self.encoding_seconds.append(time.process_time() - start)
        return torch.load(path, weights_only=True)


def sam_clicks(sam: Sam, *, given: str, connected: bool) -> Correction:
    """SAM redraws the clicked slice. If `connected`, only the change that the click lies in is kept."""
    earlier: dict[int, np.ndarray] = defaultdict(lambda: np.False_)

    def correct(case: TracedOrgan, label: Label, click: np.ndarray) -> Label:
        clicks = earlier[id(case)] = earlier[id(case)] | click
        mask, adding = label.mask(case.organ).copy(), case.truth[click].any()
        [[index, *pixel]] = np.argwhere(axial(click))
        plane = axial(mask)[index]
        redrawn = sam.outline(case, index, plane, axial(clicks)[index], given=given)
        redrawn[tuple(pixel)] = adding
        if connected:
            parts = ndimage.label((redrawn == adding) & (plane != adding), np.ones((3, 3)))[0]
            redrawn = np.where(parts == parts[tuple(pixel)], adding, plane)
        plane[:] = redrawn
        return with_mask(label, case.organ, mask, click & case.truth)

    return correct


def sam_spreading(sam: Sam, cases: list[TracedOrgan], *, given: str, from_draft: bool) -> None:
    """SAM redraws each other slice, from the draft or from the shape between the right slices."""

    def measure(case: TracedOrgan) -> list[float]:
        right = np.array(case.every_fourth.indices)
        shown = case.repainted(case.draft, case.organ, case.every_fourth)
        before = shown.mask(case.organ)
        prompts, after = axial(before), before.copy()
        if not from_draft:
            prompts = interpolate_solid(prompts, right, case.image.grid.spacing[::-1]) > 0
        for index in np.setdiff1d(range(len(prompts)), right):
            no_clicks = np.zeros_like(prompts[index])
            axial(after)[index] = sam.outline(case, index, prompts[index], no_clicks, given=given)
        after = with_mask(shown, case.organ, after).mask(case.organ)
        return [case.dice_elsewhere(before), case.dice_elsewhere(after)]

    print_row("organs", "n", "drafted", "SAM", "error removed", "worse")
    for group, rows in by_group(cases, measure).items():
        print_row(group, *compared(*rows.T))


def compare(segmenter: Segmenter, sam: Sam, cases: list[TracedOrgan]) -> None:
    print("Pleura")
    clicking(segmenter, cases)
    spreading(segmenter, cases)
    for given, connected in product((*BOXED, "the mask"), (False, True)):
        kept = "the connected change" if connected else "the whole slice"
        print(f"SAM, given clicks and {given}, with {kept} kept")
        print_clicks(cases, sam_clicks(sam, given=given, connected=connected))
    for given, from_draft in product(BOXED, (False, True)):
        print(f"SAM, given {given} of {'the draft' if from_draft else 'the interpolated shape'}")
        sam_spreading(sam, cases, given=given, from_draft=from_draft)
    if seconds := sam.encoding_seconds:
        print(f"SAM encoded {len(seconds)} slices, in {np.mean(seconds):.1f} s each.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scans", type=int, default=2)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the encoded slices, 17 MB each")
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    model = Segmenter.load(options.model)
    organs = traced_organs(model, Path(os.environ["PLEURA_DATA"]), ["held-back"], ("chaos",))
    with TemporaryDirectory() as scratch:
        folder = options.cache or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        compare(model, Sam(folder), list(takewhile(lambda case: case.number < options.scans, organs)))
