"""The process that trains for a server.

It reports JSON lines on its standard output. It stops, keeping its work, when its standard input closes:
on Stop, and also when the server dies.
"""

import json
import os
import pkgutil
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pleura.errors import PleuraError

_NICENESS = 10


class TrainingResult(NamedTuple):
    """`message` says why the new version is served or not; `score` is the served one's, from 0 to 1."""

    message: str
    published: bool
    score: float | None = None


# trainer(studies, minutes, on_progress(fraction, text), should_stop), a module-level function.
Trainer = Callable[[Path, float, Callable[[float, str], None], Callable[[], bool]], TrainingResult]


def _work(target: str, studies: str, minutes: str) -> None:
    # Whatever libraries print goes to the server's log, not into the reports.
    reports = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # On Windows, loading a compiled library hangs for as long as a thread waits on the standard input.
    orders = os.dup(sys.stdin.fileno())
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    # Ctrl+C reaches the server too, which then stops this process in good order.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        os.nice(_NICENESS)
    stopped = threading.Event()

    def report(**fields: Any) -> None:
        # Once the server is gone. Windows then raises no BrokenPipeError, but EINVAL.
        with suppress(OSError):
            os.write(reports, json.dumps(fields).encode() + b"\n")

    def wait_for_stop() -> None:
        os.read(orders, 1)
        stopped.set()

    def on_progress(fraction: float, text: str) -> None:
        report(progress=float(fraction), text=text)

    threading.Thread(target=wait_for_stop, daemon=True).start()
    try:
        trainer: Trainer = pkgutil.resolve_name(target)
        message, published, score = trainer(Path(studies), float(minutes), on_progress, stopped.is_set)
    except (PleuraError, OSError) as error:
        report(error=str(error))
    except Exception as error:
        report(error=f"Training failed: {type(error).__name__}: {error}")
        raise
    else:
        report(
            result=message, published=bool(published), **({} if score is None else {"score": float(score)})
        )


if __name__ == "__main__":
    _work(*sys.argv[1:])
