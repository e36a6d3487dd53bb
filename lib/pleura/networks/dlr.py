"""DL-R, the recognition network: boxes in a sagittal slice (Akhtar et al. 2025, 3.2).

The paper's pixels are 1 mm and its maps Q4 to Q6 have strides of 16, 32 and 64 pixels. Ours reads
2 mm pixels, a quarter of the work, with the same strides and anchors in millimetres.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

PIXEL_MM = 2.0
STRIDES = (8, 16, 32)
ANCHORS_MM = (32.0, 64.0, 128.0)
# A slice barely shows its side, so the paired organs share a class.
CLASSES = ("skin", "lung", "kidney", "liver", "spleen")
PRETRAINED_BACKBONE = "timm/resnet18.a1_in1k"
NECK_WIDTH = 64
_STAGE_WIDTHS = (64, 128, 256, 512)


def conv_unit(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    """Convolution, batch norm and ReLU."""
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1, _ = conv_unit(inputs, outputs, 3, stride)
        self.conv2, self.bn2, _ = conv_unit(outputs, outputs, 3)
        self.downsample = conv_unit(inputs, outputs, 1, stride)[:2] if stride > 1 else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        change = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_()))
        return (change + self.downsample(features)).relu_()


class Backbone(nn.Module):
    """ResNet-18 less its last block, which holds 40% of the weights; named as the published weights are.

    Written out because importing torchvision or timm would add seconds to every command.
    """

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1, _ = conv_unit(3, 64, 7, 2)
        self.layer1 = nn.Sequential(Residual(64, 64), Residual(64, 64))
        self.layer2 = nn.Sequential(Residual(64, 128), Residual(128, 128))
        self.layer3 = nn.Sequential(Residual(128, 256), Residual(256, 256))
        self.layer4 = nn.Sequential(Residual(256, 512))

    def forward(self, slices: Tensor) -> list[Tensor]:
        """C2 to C5."""
        maps = [functional.max_pool2d(self.bn1(self.conv1(slices)), 3, 2, 1).relu_()]
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4):
            maps.append(stage(maps[-1]))
        return maps[1:]


class PathAggregation(nn.Module):
    """Lateral connections, a top-down path and a bottom-up path, from C2-C5 to Q4-Q6."""

    def __init__(self) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(conv_unit(width, NECK_WIDTH, 1) for width in _STAGE_WIDTHS)
        self.down = nn.ModuleList(conv_unit(NECK_WIDTH, NECK_WIDTH, 3, 2) for _ in STRIDES)
        self.merge = nn.ModuleList(conv_unit(NECK_WIDTH, NECK_WIDTH, 3) for _ in STRIDES)

    def forward(self, stages: list[Tensor]) -> list[Tensor]:
        maps = [lateral(stage) for lateral, stage in zip(self.lateral, stages, strict=True)]
        for level in (2, 1, 0):
            maps[level] = maps[level] + functional.interpolate(maps[level + 1], size=maps[level].shape[2:])
        for level, (down, merge) in enumerate(zip(self.down, self.merge, strict=True)):
            maps[level + 1] = merge(maps[level + 1] + down(maps[level]))
        return maps[1:]


class DualAttention(nn.Module):
    """Position and channel attention (Fu et al. 2019), each added with a learnt weight."""

    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(NECK_WIDTH, 2 * NECK_WIDTH)
        self.weights = nn.Parameter(torch.full((2,), 0.1))

    def forward(self, features: Tensor) -> Tensor:
        cells = features.flatten(2).mT
        query, key, value = self.project(cells).split([NECK_WIDTH // 2, NECK_WIDTH // 2, NECK_WIDTH], dim=-1)
        by_position = (query @ key.mT / math.sqrt(key.shape[-1])).softmax(-1) @ value
        by_channel = cells @ (cells.mT @ cells / cells.shape[1]).softmax(-1).mT
        weights = self.weights.to(cells.dtype)
        return features + (weights[0] * by_position + weights[1] * by_channel).mT.reshape(features.shape)


class DLR(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = Backbone()
        self.neck = PathAggregation()
        self.attention = nn.ModuleList(DualAttention() for _ in STRIDES)
        self.towers = nn.ModuleList(conv_unit(NECK_WIDTH, NECK_WIDTH, 3) for _ in STRIDES)
        # For each class: a score, and the log distances from the anchor's centre to the box's four sides.
        self.head = nn.Conv2d(NECK_WIDTH, len(CLASSES) * 5, 3, padding=1)
        nn.init.normal_(self.head.weight, std=0.01)
        # Scores start low, as the focal loss needs.
        self.head.bias = nn.Parameter(torch.tensor([-4.0, 0, 0, 0, 0]).repeat(len(CLASSES)))

    def forward(self, slices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From windowed slices (N, 3, H, W) in [0, 1].

        Returns score logits (N, classes, anchors); boxes (N, classes, anchors, 4), as lower row and column
        then upper row and column in pixels; and the anchors (anchors, 3), as row, column and side.
        """
        maps = self.neck(self.backbone((slices - 0.45) / 0.225))
        outputs, placed = [], []
        for level, features in enumerate(maps):
            outputs.append(self.head(self.towers[level](self.attention[level](features))).flatten(2))
            rows, columns = ((torch.arange(count) + 0.5) * STRIDES[level] for count in features.shape[2:])
            placed.append(torch.cartesian_prod(rows, columns, torch.tensor([ANCHORS_MM[level] / PIXEL_MM])))
        anchors = torch.cat(placed).to(slices.device)
        output = torch.cat(outputs, dim=2).float().unflatten(1, (len(CLASSES), 5)).mT
        reach = output[..., 1:].clamp(max=4).exp() * anchors[:, 2:] / 2
        boxes = torch.cat([anchors[:, :2] - reach[..., :2], anchors[:, :2] + reach[..., 2:]], dim=-1)
        return output[..., 0], boxes, anchors
