"""DenseNet121 with the paper's head, or with one that judges each lung."""

from dataclasses import dataclass
from typing import NamedTuple, Self, cast

import timm
import torch
from torch import Tensor, nn

from pleura.cxr.settings import Head
from pleura.errors import PleuraError

BACKBONE = "densenet121.tv_in1k"
FEATURES = 1024
# ImageNet's channel statistics.
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Architecture:
    head: Head = Head.LUNGS
    classes: int = 3


class Output(NamedTuple):
    """Logits."""

    classes: Tensor  # (film, class)
    lungs: Tensor  # (film, 2): the patient's right, then left
    opacity: Tensor  # (film, 8, 8)


class OpacityNetwork(nn.Module):
    def __init__(self, architecture: Architecture, *, imagenet: bool = False) -> None:
        super().__init__()
        self.architecture = architecture
        self.features = _backbone(imagenet)
        self.classes = nn.Linear(FEATURES, architecture.classes)
        self.opacity = nn.Linear(FEATURES, 1)
        for layer in (self.classes, self.opacity):
            nn.init.normal_(layer.weight, std=0.005)
        nn.init.zeros_(self.classes.bias)
        # Most of a film is clear.
        nn.init.constant_(self.opacity.bias, -3.0)

    def freeze_before(self, first_trained: str) -> None:
        """Keep the weights and statistics of DenseNet's stages before the one named."""
        for name, stage in self.features.named_children():
            if name == first_trained:
                break
            stage.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for stage in self.features:
            if not any(parameter.requires_grad for parameter in stage.parameters()):
                stage.eval()
        return self

    def forward(self, images: Tensor) -> Output:
        """`images`: (film, row, column), from 0 to 1."""
        return self.decide(self.features(as_colour(images)))

    def decide(self, features: Tensor) -> Output:
        # Calibration needs more digits than bfloat16 has.
        with torch.autocast(features.device.type, enabled=False):
            cells = features.float().permute(0, 2, 3, 1)
            classes = self.classes(cells.mean(dim=(1, 2)))
            opacity = self.opacity(cells)[..., 0]
            lungs = torch.stack([half.logsumexp(dim=(1, 2)) for half in opacity.chunk(2, dim=2)], dim=1) - 1
            if self.architecture.head is Head.LUNGS:
                # The log-odds of the product of the two lungs' probabilities.
                both = -torch.cat([-lungs, -lungs.sum(dim=1, keepdim=True)], dim=1).logsumexp(dim=1)
                classes = torch.column_stack([torch.zeros_like(both), both, classes[:, 2:]])
            return Output(classes, lungs, opacity)


def as_colour(images: Tensor) -> Tensor:
    """Grey images as ImageNet's standardised colour, channels last."""
    colour = (images[..., None] - images.new_tensor(_MEAN)) / images.new_tensor(_DEVIATION)
    return colour.permute(0, 3, 1, 2)


def _backbone(imagenet: bool) -> nn.Sequential:
    try:
        return cast(nn.Sequential, timm.create_model(BACKBONE, pretrained=imagenet).features)
    except OSError as error:
        raise PleuraError(f"The ImageNet weights timm/{BACKBONE} could not be fetched: {error}") from error
