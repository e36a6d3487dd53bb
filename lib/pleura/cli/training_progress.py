"""A command's training: its progress bar, and its place among the processes of `torchrun`."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pleura.training.loop import Progress


@contextmanager
def among_ranks() -> Iterator[None]:
    """Under `torchrun`, train together with the other processes. Only the first one prints."""
    from pleura.training import ranks

    with ranks.joined(), nullcontext() if ranks.leads() else redirect_stdout(io.StringIO()):
        yield


@contextmanager
def training_progress() -> Iterator[Callable[["Progress"], None]]:
    from tqdm import tqdm

    from pleura.training import ranks

    layout = "Training {l_bar}{bar}| {elapsed}{postfix}"
    with tqdm(total=1.0, bar_format=layout, mininterval=2, miniters=0, disable=not ranks.leads()) as bar:

        def show(progress: "Progress") -> None:
            bar.set_postfix_str(f"loss {progress.loss:.3f}", refresh=False)
            bar.update(progress.fraction - bar.n)

        yield show
