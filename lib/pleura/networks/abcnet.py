"""ABCNet, the delineation network: an encoder-decoder with four dense blocks (Akhtar et al. 2025, 3.3).

No code of the original is public, so this is a reconstruction from the paper's description.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

# The objects, and the background.
OBJECT_COUNT = 7
CLASS_COUNT = OBJECT_COUNT + 1


@dataclass(frozen=True)
class ABCNetSize:
    """For each of the four resolutions, finest first: dense layers, their growth, and the channels kept."""

    layers: tuple[int, ...] = (2, 3, 4, 3)
    growth: tuple[int, ...] = (16, 32, 32, 32)
    widths: tuple[int, ...] = (32, 64, 96, 128)
    bottleneck: int = 2


# 118 convolutions and about 1.4 million weights, as published.
PAPER_SIZE = ABCNetSize(
    layers=(12, 13, 14, 14), growth=(12, 12, 12, 12), widths=(40, 48, 56, 64), bottleneck=4
)


class Convolution(nn.Conv3d):
    """`nn.Conv3d`, about twice as fast on a CPU.

    For small batches and kernels torch picks a slow routine that also leaves the channels-last layout,
    so that every later layer has to copy.
    """

    def forward(self, features: Tensor) -> Tensor:
        if self.kernel_size == (1, 1, 1):
            return functional.linear(features.movedim(1, -1), self.weight.flatten(1), self.bias).movedim(
                -1, 1
            )
        if not (features.is_cpu and torch.backends.mkldnn.is_available()) or torch.is_autocast_enabled("cpu"):
            return super().forward(features)
        return torch.ops.aten.mkldnn_convolution(
            features, self.weight, self.bias, self.padding, self.stride, self.dilation, self.groups
        )


class BasicConv(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        convolution = Convolution(inputs, outputs, kernel, padding=kernel // 2, bias=False)
        super().__init__(nn.BatchNorm3d(inputs), nn.ReLU(inplace=True), convolution)


class DenseBlock(nn.Module):
    """Dense layers of a 1x1x1 bottleneck and a 3x3x3 unit, then a bottleneck to `outputs` channels."""

    def __init__(self, inputs: int, outputs: int, layers: int, growth: int, bottleneck: int) -> None:
        super().__init__()
        narrow = bottleneck * growth
        self.layers = nn.ModuleList(
            nn.Sequential(BasicConv(inputs + index * growth, narrow, 1), BasicConv(narrow, growth, 3))
            for index in range(layers)
        )
        self.transition = BasicConv(inputs + layers * growth, outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.layers:
            features = torch.cat([features, layer(features)], dim=1)
        return self.transition(features)


class ABCNet(nn.Module):
    """Outlines one object in a crop, given which object it is after and a guidance channel."""

    def __init__(self, size: ABCNetSize) -> None:
        super().__init__()
        widths = size.widths
        inputs = (widths[0], *widths[:-1])
        self.stem = nn.Conv3d(2, widths[0], 4, stride=2, padding=1, bias=False)
        self.wanted = nn.ModuleList(nn.Embedding(OBJECT_COUNT, width) for width in inputs)
        self.blocks = nn.ModuleList(
            DenseBlock(*shape, size.bottleneck)
            for shape in zip(inputs, widths, size.layers, size.growth, strict=True)
        )
        self.narrow = nn.ModuleList(BasicConv(widths[level + 1], widths[level], 1) for level in range(3))
        self.merge = nn.ModuleList(BasicConv(width, width, 3) for width in widths[:3])
        # Eight logits, one for each voxel of the 2x2x2 that a feature covers, and the context's classes.
        self.head = nn.Sequential(
            nn.BatchNorm3d(widths[0]), nn.ReLU(inplace=True), Convolution(widths[0], 8 + CLASS_COUNT, 1)
        )
        for weight in self.wanted.parameters():
            nn.init.normal_(weight, std=0.1)

    def forward(self, crops: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
        """From crops (N, 2, X, Y, Z) of intensity and guidance, and label values (N,) from 1 to 7.

        Returns the object's logits (N, X, Y, Z) and, at half the resolution, the context: logits of
        every label value (N, 8, X/2, Y/2, Z/2).
        """
        features = self.stem(crops)
        skips: list[Tensor] = []
        for wanted, block in zip(self.wanted, self.blocks, strict=True):
            if skips:
                features = functional.max_pool3d(features, 2, ceil_mode=True)
            features = block(features + wanted(objects - 1).to(features.dtype)[..., None, None, None])
            skips.append(features)
        for level in (2, 1, 0):
            coarse = functional.interpolate(self.narrow[level](features), size=skips[level].shape[2:])
            features = skips[level] + coarse
            features = features + self.merge[level](features)
        fine, context = self.head(features).float().split([8, CLASS_COUNT], dim=1)
        logits = fine.unflatten(1, (2, 2, 2)).permute(0, 4, 1, 5, 2, 6, 3).reshape(-1, *crops.shape[2:])
        return logits, context
