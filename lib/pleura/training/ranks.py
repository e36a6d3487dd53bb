"""Training in several processes, as `torchrun` starts them. In a lone process these do nothing."""

import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from pleura.errors import PleuraError
from pleura.networks.runtime import device

Result = TypeVar("Result")

# The others wait while the first reads a cohort's labels, or validates.
PATIENCE = timedelta(days=1)


@contextmanager
def joined() -> Iterator[None]:
    if int(os.environ.get("WORLD_SIZE", 1)) < 2:
        yield
        return
    if device().type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    # Optimisers import this. Imported later it would keep the group alive, whose threads then abort at exit.
    importlib.import_module("torch._dynamo")
    distributed.init_process_group("nccl" if device().type == "cuda" else "gloo", timeout=PATIENCE)
    try:
        yield
        distributed.barrier()
    finally:
        distributed.destroy_process_group()


def count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if count() > 1 else 0


def leads() -> bool:
    """Whether this is the process that writes files and speaks to the user."""
    return rank() == 0


def from_leader(work: Callable[[], Result]) -> Result:
    """Run `work` in the first process only. Every process gets its result, or its error."""
    if count() == 1:
        return work()
    message: list[Any] = [None, None]
    if leads():
        try:
            message[0] = work()
        except (PleuraError, OSError) as error:
            message[1] = error
    distributed.broadcast_object_list(message)
    if message[1]:
        raise message[1]
    return message[0]


@torch.no_grad()
def average(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its mean over the processes, in one exchange."""
    if count() > 1 and tensors:
        flat = torch.cat([tensor.flatten().float() for tensor in tensors])
        distributed.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(total.view(tensor.shape) / count())


def copy_from_leader(tensors: Sequence[Tensor]) -> None:
    if count() > 1:
        for tensor in tensors:
            shared = tensor.detach().contiguous()
            distributed.broadcast(shared, 0)
            tensor.detach().copy_(shared)
