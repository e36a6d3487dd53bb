"""Running tasks on Dask, from this machine's cores to a cluster that shares its files."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pleura.batch.tasks import Outcome, Task, attempt
from pleura.errors import PleuraError

try:
    import dask
    import distributed
except ImportError as missing:
    raise PleuraError(
        '--scheduler needs Dask. In Pleura\'s folder, run: pip install ".[cluster]"'
    ) from missing

WORKER_BYTES = 2 << 30
CONNECT_SECONDS = 20


def run(
    scheduler: str, tasks: Sequence[Task], note: Callable[[str], None] = lambda sentence: None
) -> Iterator[tuple[Task, Outcome]]:
    """Each task's outcome, as it arrives. Dask hands a lost worker's tasks to another."""
    with _client(scheduler) as client:
        if not client.nthreads():
            note("Waiting for a worker to join the scheduler.")
        futures = client.map(attempt, [task.work for task in tasks], pure=False)
        waiting = dict(zip(futures, tasks, strict=True))
        for future in distributed.as_completed(futures):
            try:
                outcome = future.result()
            except distributed.KilledWorker:
                outcome = Outcome(failure="Every worker that took it up died. It may need more memory.")
            except Exception as error:
                raise PleuraError(
                    f"The cluster failed ({type(error).__name__}: {error}). Check that it is up and that its "
                    "workers have this version of Pleura, then run the command again to go on from here."
                ) from error
            yield waiting.pop(future), outcome
            # Or a worker lost later would have its finished tasks done again.
            future.release()


@contextmanager
def _client(scheduler: str) -> Iterator[distributed.Client]:
    if local := re.fullmatch(r"local(?::([1-9]\d*))?", scheduler):
        with _local_cluster(int(local[1] or 0)) as cluster, distributed.Client(cluster) as client:
            yield client
        return
    if not Path(scheduler).is_file() and not re.search(r".:\d+$", scheduler.removeprefix("local")):
        raise PleuraError(
            f"--scheduler is '{scheduler}'. Give local, local:N, an address such as tcp://host:8786, "
            "or a scheduler file that exists."
        )
    where = {"scheduler_file" if Path(scheduler).is_file() else "address": scheduler}
    try:
        client = distributed.Client(**where, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise PleuraError(f"The Dask scheduler {scheduler} cannot be reached: {error}") from error
    with client:
        yield client


@contextmanager
def _local_cluster(workers: int) -> Iterator[distributed.LocalCluster]:
    """By default one worker a core, as far as the memory goes."""
    cores = dask.system.CPU_COUNT
    workers = workers or max(1, min(cores, distributed.system.MEMORY_LIMIT // WORKER_BYTES))
    threads = max(1, cores // workers)
    settings: dict[str, object] = {
        "distributed.nanny.pre-spawn-environ.OMP_NUM_THREADS": threads,
        "distributed.nanny.pre-spawn-environ.MKL_NUM_THREADS": threads,
        # Dask's default hands memory back after every array, which slows the networks down.
        "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
        # Its status pages take no login.
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
    }
    with (
        dask.config.set(settings),
        # With one-off certificates, since whoever can reach a scheduler can run code as its owner.
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=None,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            security=True,
            silence_logs=logging.ERROR,
        ) as cluster,
    ):
        yield cluster
