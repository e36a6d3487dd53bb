"""Where and how networks run: device, precision, memory layout and weight files."""

from functools import cache
from pathlib import Path
from typing import TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from pleura.errors import PleuraError
from pleura.files import replacing

Network = TypeVar("Network", bound=nn.Module)


@cache
def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@cache
def has_bf16() -> bool:
    """Whether the hardware computes in bfloat16. Emulated, it is slower than float32."""
    if device().type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported())


def prefers_int8() -> bool:
    """Whether 8-bit integers are the fastest that networks can run in: on x86 processors without bfloat16."""
    is_x86 = device().type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    # Older versions of torch lack this operator.
    has_operator = torch.backends.mkldnn.is_available() and hasattr(torch.ops.onednn, "qconv_pointwise")
    return is_x86 and has_operator and not has_bf16()


def fast_precision() -> torch.autocast:
    return torch.autocast(device().type, dtype=torch.bfloat16, enabled=has_bf16())


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    return tensor.to(device(), memory_format=layouts.get(tensor.ndim, torch.preserve_format))


def placed(network: Network) -> Network:
    """The network on the device, with its kernels in the layout that convolutions run fastest in."""
    for parameter in network.to(device()).parameters():
        parameter.data = channels_last(parameter.data)
    return network


def save_weights(network: nn.Module, path: Path) -> None:
    """Kernels are stored in half precision; the small tensors, such as variances, would overflow it."""
    tensors = {
        name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
        for name, tensor in network.state_dict().items()
    }
    with replacing(path) as partial:
        partial.write_bytes(save(tensors))


def load_weights(network: Network, path: Path) -> Network:
    try:
        network.load_state_dict(load_file(path))
    except (OSError, RuntimeError, SafetensorError) as error:
        raise PleuraError(f"The weights in {path} cannot be loaded: {error}") from error
    return placed(network).eval()
