"""Copies of trained networks that give nearly the same outputs with less work, and cannot be trained."""

import copy
import itertools
from collections.abc import Iterator

import cv2
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from pleura.networks.abcnet import DenseBlock
from pleura.networks.runtime import Network, channels_last, placed, prefers_int8

# AVX2 adds two products in 16 bits, which overflow unless the weights keep to 7 bits.
LARGEST_WEIGHT = 63
LARGEST_FEATURE = 255
# With fewer input channels, rounding them takes about as long as it saves.
FEWEST_CHANNELS = 32

_Convolution = nn.Conv2d | nn.Conv3d


def streamlined(network: Network) -> Network:
    """With batch norm folded into the convolutions, and the costly ones in int8 where that is faster."""
    network = copy.deepcopy(network).eval().requires_grad_(False)
    for (owner, name), (norm_owner, norm_name) in list(_normalised_convolutions(network)):
        setattr(owner, name, fuse_conv_bn_eval(getattr(owner, name), getattr(norm_owner, norm_name)))
        setattr(norm_owner, norm_name, nn.Identity())
    if prefers_int8():
        for name, module in list(network.named_modules()):
            if isinstance(module, _Convolution) and _is_costly(module) and name != "head":
                owner_name, _, own_name = name.rpartition(".")
                setattr(network.get_submodule(owner_name), own_name, Int8Convolution(module))
    return placed(network)


class Int8Convolution(nn.Module):
    """A convolution in oneDNN's 8-bit integers, from float32 features to float32 features.

    Each input is scaled by its own range, so no images are needed for calibration, and nothing is clipped.
    """

    def __init__(self, convolution: _Convolution) -> None:
        super().__init__()
        weight, self._bias = convolution.weight.detach().contiguous(), convolution.bias
        self._scales = weight.flatten(1).abs().amax(dim=1).clamp(min=1e-20) / LARGEST_WEIGHT
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        self._geometry = (convolution.stride, convolution.padding, convolution.dilation, convolution.groups)
        rounded = _rounded(weight.flatten(2) / self._scales[:, None, None]).view(weight.shape)
        self._weight = torch.ops.onednn.qconv_prepack(rounded, self._scales, 1.0, 0, *self._geometry, None)

    def forward(self, features: Tensor) -> Tensor:
        values = channels_last(features).movedim(1, -1).contiguous()
        low, high = (float(end) for end in values.aminmax())
        step = (max(high, 0) - min(low, 0)) / LARGEST_FEATURE or 1.0
        zero = round(-min(low, 0) / step)
        # OpenCV scales, rounds and converts in one pass, where torch takes three.
        rounded = cv2.convertScaleAbs(values.flatten(0, -2).numpy(), alpha=1 / step, beta=zero)
        return torch.ops.onednn.qconv_pointwise(
            *(torch.from_numpy(rounded).view(values.shape).movedim(-1, 1), step, zero),
            *(self._weight, self._scales, self._zeros, self._bias, *self._geometry),
            *(1.0, 0, torch.float32, "none", [], ""),
        )


def _rounded(kernels: Tensor) -> Tensor:
    """To int8, keeping each kernel's sum: neighbouring features are alike, so its error counts most."""
    totals = kernels.cumsum(dim=-1).round_()
    return totals.diff(prepend=torch.zeros_like(totals[..., :1])).to(torch.int8)


def _is_costly(convolution: _Convolution) -> bool:
    return convolution.kernel_size[0] > 1 and convolution.in_channels >= FEWEST_CHANNELS


def _normalised_convolutions(
    network: nn.Module,
) -> Iterator[tuple[tuple[nn.Module, str], tuple[nn.Module, str]]]:
    """Each convolution whose output goes to a batch norm alone, and that norm, as owners and names."""
    for module in network.modules():
        # Our 2D modules list each norm straight after its convolution.
        for (name, first), (norm_name, second) in itertools.pairwise(module.named_children()):
            if isinstance(first, nn.Conv2d) and isinstance(second, nn.BatchNorm2d):
                yield (module, name), (module, norm_name)
        if isinstance(module, DenseBlock):
            for bottleneck, unit in (layer.children() for layer in module.layers):
                yield (bottleneck, "2"), (unit, "0")
