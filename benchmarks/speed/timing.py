"""Measuring a call or a command, and printing its row."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from options import PLEURA

# A small process in between, since a child's peak memory starts from its parent's.
_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print([time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024e-9])
"""


def row(work: str, given: str, seconds: float | None, peak_gb: float | None = None) -> None:
    shown = "" if seconds is None else f"{seconds:.{0 if seconds > 20 else 1 if seconds > 2 else 2}f}"
    print(f"| {work} | {given} | {shown} | {'' if peak_gb is None else f'{peak_gb:.2f}'} |", flush=True)


def peak_gb(process: int | str = "self") -> float:
    """Since the last call for this process."""
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) * 1024e-9
    Path(f"/proc/{process}/clear_refs").write_text("5")
    return peak


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return median(times)


def call(name: str, given: str, work: Callable[[], object], repeats: int = 1) -> float:
    peak_gb()
    spent = seconds(work, repeats)
    row(name, given, spent, peak_gb())
    return spent


def command(name: str, given: str, folder: Path, arguments: str = "") -> None:
    """`pleura` with the words of `name` and `arguments`. The memory is that of its largest process."""
    words = [sys.executable, "-c", _MEASURE, *PLEURA, *name.split(), *arguments.split()]
    result = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    row(f"`{name}`", given, *json.loads(result.stdout))
