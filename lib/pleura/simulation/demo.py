"""The simulated children of `pleura demo`."""

import logging
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from pleura.imaging.formats import write_phases
from pleura.simulation.phantom import breathing_child

logger = logging.getLogger(__name__)

# Seed, phases and whether the spine is curved.
DEMO_CHILDREN = {"child_a": (1, 6, False), "child_b": (2, 5, False), "child_c_scoliosis": (3, 8, True)}


@contextmanager
def writing_demo(folder: Path) -> Iterator[Future[None]]:
    """Write the children that `folder` lacks, in a thread, and yield the work on the first.

    Leaving the block finishes the child in hand and drops the rest.
    """
    writer = ThreadPoolExecutor(1, "demo")
    first, *later = (writer.submit(_write_child, folder, name) for name in DEMO_CHILDREN)
    for work in later:
        work.add_done_callback(_log_failure)
    try:
        yield first
    finally:
        writer.shutdown(cancel_futures=True)


def _write_child(folder: Path, name: str) -> None:
    seed, phases, curved_spine = DEMO_CHILDREN[name]
    if not (path := folder / f"{name}.nii.gz").exists():
        cycle = breathing_child(seed, phases=phases, curved_spine=curved_spine)
        write_phases([image for image, _ in cycle], path)
        logger.info("%s is ready.", name)


def _log_failure(work: Future[None]) -> None:
    if not work.cancelled() and (error := work.exception()):
        logger.error("A simulated child could not be written: %s", error)
