"""The time from `pleura demo` in an empty folder until the server has answered Next Sample.

    python benchmarks/demo_start.py [CHECKOUT ...]

It times each checkout of Pleura that is named, or else this one. Set OMP_NUM_THREADS=1 for one core.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import psutil
import requests

AS_MODULE = (sys.executable, "-m", "pleura")


def time_to_first_sample(checkout: Path, pleura: Sequence[str] = AS_MODULE) -> tuple[float, float]:
    """Seconds of processor time, and seconds on the clock."""
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve() / "lib")}
    command = [*pleura, "demo", "--port", "0"]
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        with psutil.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = next(found[0] for line in server.stdout if (found := re.search(r"http:\S+", line)))
                sample = requests.post(f"{address}/activelearning/next_phase", json={}, timeout=600).json()
                assert sample["id"] == "child_a_ph00", sample
                return sum(server.cpu_times()[:4]), time.perf_counter() - started
            finally:
                server.kill()


if __name__ == "__main__":
    print("| checkout | processor time, s | clock, s |\n|---|---|---|")
    for name in sys.argv[1:] or [Path(__file__).parents[1]]:
        print("| {} | {:.1f} | {:.1f} |".format(name, *time_to_first_sample(Path(name))), flush=True)
