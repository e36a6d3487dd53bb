"""Telling by its pixels whether a picture is an upright frontal chest film, and putting it right.

The check is a small network of its own, so it guards every classifier, retrained ones too.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import nn

from pleura.cxr.preprocessing import to_film
from pleura.cxr.radiograph import Radiograph
from pleura.errors import PleuraError
from pleura.files import shipped_model
from pleura.networks.runtime import device, load_weights

CHECK_WEIGHTS = "picture_check.safetensors"
CHECK_SIDE = 64
# A picture is refused when the network is this sure that it is no frontal film.
REFUSAL_PROBABILITY = 0.8
# It is turned or inverted only when the network is this sure of it, before and afterwards.
CORRECTION_PROBABILITY = 0.8


class UnsuitablePictureError(PleuraError):
    """The pixels show something that the classifier cannot judge."""


@dataclass(frozen=True)
class FilmPose:
    """How a picture differs from an upright film with bright bones."""

    # Anticlockwise.
    quarter_turns: int = 0
    inverted: bool = False

    def applied(self, pixels: np.ndarray, white: float) -> np.ndarray:
        return np.rot90(white - pixels if self.inverted else pixels, self.quarter_turns)

    def undone(self, pixels: np.ndarray, white: float) -> np.ndarray:
        return np.rot90(white - pixels if self.inverted else pixels, -self.quarter_turns)

    def __str__(self) -> str:
        turn = ("", "turned anticlockwise", "upside down", "turned clockwise")[self.quarter_turns]
        return " and ".join(filter(None, (turn, "inverted" * self.inverted))) or "upright"


UPRIGHT = FilmPose()
# The network's classes are these poses of a frontal film, then the two kinds that are refused.
POSES = tuple(FilmPose(turns, inverted) for inverted in (False, True) for turns in range(4))
LATERAL, OTHER = len(POSES), len(POSES) + 1


def check_network() -> nn.Sequential:
    """From (picture, 1, 64, 64) to the logits of the ten classes."""
    layers: list[nn.Module] = []
    before = 1
    for after, stride in ((16, 2), (32, 2), (32, 1), (64, 2), (64, 1), (96, 2)):
        layers += [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU(True)]
        before = after
    head = (nn.Flatten(), nn.Linear(before * 16, 96), nn.ReLU(True), nn.Linear(96, OTHER + 1))
    return nn.Sequential(*layers, *head)


def check_input(pictures: list[np.ndarray]) -> torch.Tensor:
    """Pictures of bytes as the network takes them: small, equalised and centred on zero."""
    size = (CHECK_SIDE, CHECK_SIDE)
    small = [cv2.resize(np.ascontiguousarray(one), size, interpolation=cv2.INTER_AREA) for one in pictures]
    return torch.from_numpy(np.stack([cv2.equalizeHist(one) for one in small])).to(device())[:, None] / 64 - 2


class PictureCheck:
    """Safe to share between threads."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network

    @staticmethod
    def load(folder: Path | None = None) -> "PictureCheck":
        """The check in a model's folder or, if it has none, the shipped one."""
        if folder and (folder / CHECK_WEIGHTS).exists():
            return PictureCheck(load_weights(check_network(), folder / CHECK_WEIGHTS))
        return _shipped()

    def put_right(self, radiograph: Radiograph) -> tuple[np.ndarray, FilmPose]:
        """The upright film, and the pose that the radiograph had."""
        film = to_film(radiograph)
        pose = self.pose_of(film)
        return (film if pose == UPRIGHT else to_film(Radiograph(pose.undone(radiograph.pixels, 1)))), pose

    def pose_of(self, film: np.ndarray) -> FilmPose:
        """The pose of a frontal chest film. Any other picture raises `UnsuitablePictureError`."""
        shares = self.probabilities(film)
        if shares[LATERAL] + shares[OTHER] > REFUSAL_PROBABILITY:
            kind = (
                "a lateral view" if shares[LATERAL] > shares[OTHER] else "something other than a chest film"
            )
            raise UnsuitablePictureError(f"The picture looks like {kind}; only frontal chest films are read.")
        if shares[1:LATERAL].sum() <= CORRECTION_PROBABILITY and shares[0] > 1 - REFUSAL_PROBABILITY:
            return UPRIGHT
        pose = POSES[int(shares[:LATERAL].argmax())]
        if pose == UPRIGHT or self.probabilities(pose.undone(film, 255))[0] > CORRECTION_PROBABILITY:
            return pose
        raise UnsuitablePictureError(
            "The picture does not look like an upright frontal chest film, and cannot be put right for sure."
        )

    @torch.no_grad()
    def probabilities(self, film: np.ndarray) -> np.ndarray:
        """Of the ten classes, averaged over the film and its mirror image."""
        straight, mirrored = self.network(check_input([film, film[:, ::-1]])).softmax(dim=1).cpu().numpy()
        # A mirror swaps the two quarter turns.
        return (straight + mirrored[[0, 3, 2, 1, 4, 7, 6, 5, LATERAL, OTHER]]) / 2


@cache
def _shipped() -> PictureCheck:
    return PictureCheck(load_weights(check_network(), shipped_model("cxr") / CHECK_WEIGHTS))
