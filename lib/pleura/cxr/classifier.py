"""A trained network with its calibration: loading, saving and answering."""

import copy
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from pleura.cxr.calibration import Calibration
from pleura.cxr.labels import ANSWERS
from pleura.cxr.network import Architecture, OpacityNetwork, as_colour
from pleura.cxr.picture_check import CHECK_WEIGHTS, PictureCheck
from pleura.cxr.preprocessing import with_gamma
from pleura.cxr.settings import Head
from pleura.errors import PleuraError
from pleura.files import write_json
from pleura.networks.runtime import device, has_bf16, load_weights, placed, save_weights
from pleura.training.versions import model_folder

KIND = "cxr"
WEIGHTS, SETTINGS = "weights.safetensors", "model.json"
CLASS_COLUMNS = tuple(f"p_{answer}" for answer in ANSWERS)
# A CPU is quickest while a batch's features fit its cache.
_BATCH = {"cpu": 2, "cuda": 64}


@dataclass(frozen=True, eq=False)
class Classifier:
    """Safe to share between threads."""

    network: OpacityNetwork
    calibration: Calibration = field(default_factory=Calibration)
    # Digests of the films that it was trained or calibrated on.
    trained_on: frozenset[str] = frozenset()
    calibrated_on: frozenset[str] = frozenset()
    check: PictureCheck = field(default_factory=PictureCheck.load)
    # Whether each film is also read as its mirror image, and the two readings are averaged.
    mirrors: bool = False

    @classmethod
    def load(cls, folder: Path | None = None) -> Self:
        """From a model folder, or a studies folder's current model; None is the shipped one."""
        folder = model_folder(folder, KIND)
        try:
            settings = json.loads((folder / SETTINGS).read_text(encoding="utf-8"))
            architecture = Architecture(Head(settings["head"]), settings["classes"])
            calibration = Calibration(**settings["calibration"])
            trained, calibrated = (
                frozenset(settings[key].split()) for key in ("trained_on", "calibrated_on")
            )
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise PleuraError(f"{folder} holds no chest X-ray model ({SETTINGS}: {error}).") from error
        network = load_weights(OpacityNetwork(architecture), folder / WEIGHTS)
        check, mirrors = PictureCheck.load(folder), settings.get("mirrors", False)
        return cls(network, calibration, trained, calibrated, check, mirrors)

    def save(self, folder: Path) -> None:
        save_weights(self.network, folder / WEIGHTS)
        save_weights(self.check.network, folder / CHECK_WEIGHTS)
        settings = asdict(self.network.architecture) | {
            "mirrors": self.mirrors,
            "calibration": asdict(self.calibration),
            "trained_on": " ".join(sorted(self.trained_on)),
            "calibrated_on": " ".join(sorted(self.calibrated_on)),
        }
        write_json(folder / SETTINGS, settings)

    def classify(self, films: Sequence[np.ndarray]) -> np.ndarray:
        """Probabilities of shape (film, 3), in the order of `ANSWERS`, for upright frontal films."""
        self.require_trained()
        return self.calibration.probabilities(self.logits(films))

    def require_trained(self) -> None:
        if self.network.architecture.classes > len(ANSWERS):
            raise PleuraError("This model is only pretrained. Give it to `pleura cxr train --start`.")

    @torch.no_grad()
    def logits(self, films: Sequence[np.ndarray]) -> np.ndarray:
        size = _BATCH[device().type]
        logits = np.empty((len(films), self.network.architecture.classes), np.float32)
        for start in range(0, len(films), size):
            batch = slice(start, start + size)
            logits[batch] = self.network.decide(self.features(films[batch])).classes.cpu().numpy()
        return logits

    @torch.no_grad()
    def features(self, films: Sequence[np.ndarray]) -> Tensor:
        images = torch.from_numpy(with_gamma(np.stack(films))).to(device())
        if not self.mirrors:
            return self._features(images)
        return (self._features(images).float() + self._features(images.flip(-1)).flip(-1)) / 2

    def _features(self, images: Tensor) -> Tensor:
        return self._backbone(as_colour(images).to(next(self._backbone.parameters()).dtype))

    @cached_property
    def _backbone(self) -> nn.Sequential:
        return streamlined(self.network.features, torch.bfloat16 if has_bf16() else torch.float32)


def refuse_existing_model(folder: Path) -> None:
    if (folder / SETTINGS).exists():
        raise PleuraError(f"{folder} already holds a model. Name another folder.")


def streamlined(backbone: nn.Sequential, precision: torch.dtype) -> nn.Sequential:
    """A copy of DenseNet's layers that gives the same features with less work, and cannot be trained."""
    features: Any = copy.deepcopy(backbone).eval().requires_grad_(False)
    features.conv0, features.norm0 = fuse_conv_bn_eval(features.conv0, features.norm0), nn.ReLU(inplace=True)
    for name, stage in list(features.named_children()):
        if name.startswith("denseblock"):
            for layer in stage.values():
                layer.conv1, layer.norm2 = fuse_conv_bn_eval(layer.conv1, layer.norm2), nn.ReLU(inplace=True)
        elif name.startswith("transition"):
            # Both are linear, and pooling first leaves a quarter of the convolution.
            setattr(features, name, nn.Sequential(stage.norm, stage.pool, stage.conv))
    for module in features.modules():
        if isinstance(module, nn.Conv2d):
            module.to(precision)
    return placed(features)


def answer_row(probabilities: np.ndarray) -> dict[str, object]:
    """One film's label and probabilities, as tables and the server give them."""
    shares = {
        column: round(float(share), 6) for column, share in zip(CLASS_COLUMNS, probabilities, strict=True)
    }
    return {"label": ANSWERS[int(probabilities.argmax())].value, **shares}
