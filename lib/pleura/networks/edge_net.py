"""The edge network: redraws ABCNet's outlines in each slice, at about the scan's own resolution."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pleura.networks.dlr import Residual, conv_unit

# Lung, kidney, liver and spleen. ABCNet's outlines tell the sides.
EDGE_CLASS_COUNT = 4
# A slice's sides must be multiples of this.
SIDE_MULTIPLE = 16
# The network learns a change to this logit inside a draft, and to its negative outside.
DRAFT_LOGIT = 3.0


class EdgeBackbone(nn.Module):
    """The first block of each of ResNet-18's first three stages; named as the published weights are."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1, _ = conv_unit(1, 64, 7, 2)
        self.layer1 = nn.Sequential(Residual(64, 64))
        self.layer2 = nn.Sequential(Residual(64, 128))
        self.layer3 = nn.Sequential(Residual(128, 256))

    def forward(self, slices: Tensor, drafts: Tensor) -> list[Tensor]:
        """Features at strides of 2, 4, 8 and 16. `drafts` holds 64 features at a stride of 4."""
        maps = [self.bn1(self.conv1(slices)).relu_()]
        maps.append(self.layer1(functional.max_pool2d(maps[0], 2) + drafts))
        maps.append(self.layer2(maps[-1]))
        maps.append(self.layer3(maps[-1]))
        return maps


class EdgeNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = EdgeBackbone()
        self.drafts = nn.Conv2d(EDGE_CLASS_COUNT, 64, 3, padding=1, bias=False)
        self.lateral = nn.ModuleList(
            conv_unit(inputs, outputs, 1) for inputs, outputs in ((64, 16), (64, 48), (128, 64), (256, 64))
        )
        self.merge = nn.ModuleList(conv_unit(width, width, 3) for width in (16, 48, 64))
        self.narrow = nn.ModuleList([nn.Conv2d(48, 16, 1), nn.Conv2d(64, 48, 1), nn.Identity()])
        # For each class, a logit for each pixel of the 2x2 that a feature covers.
        self.head = nn.Conv2d(16, 4 * EDGE_CLASS_COUNT, 3, padding=1)

    def forward(self, slices: Tensor, drafts: Tensor) -> Tensor:
        """Logits (N, classes, H, W) from intensities (N, 1, H, W) and draft masks (N, classes, H, W).

        The drafts are read at a quarter of the resolution, so the edges must come from the image.
        """
        return self.with_features(slices, drafts)[0]

    @torch.no_grad()
    def add_to_logits(self, offsets: Sequence[float]) -> None:
        """For good, by changing the head's bias. There is one offset for each class."""
        bias = self.get_parameter("head.bias")
        bias.add_(bias.new_tensor(offsets).repeat_interleave(4))

    def with_features(self, slices: Tensor, drafts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The logits, the features that they come from (stride 2), and the backbone's textures (stride 4)."""
        coarse = functional.avg_pool2d(drafts, 4).contiguous(memory_format=torch.channels_last)
        maps = self.backbone(slices, self.drafts(coarse))
        features = self.lateral[3](maps[3])
        for level in (2, 1, 0):
            above = functional.interpolate(self.narrow[level](features), scale_factor=2.0)
            features = self.merge[level](self.lateral[level](maps[level]) + above)
        change = functional.pixel_shuffle(self.head(features).float(), 2)
        drafted = functional.interpolate(DRAFT_LOGIT * (2 * coarse - 1), scale_factor=4.0, mode="bilinear")
        return change + drafted, features, maps[1]
