"""A server in a process of its own, and the requests that clients make of it."""

import json
import os
import re
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import httpx
import psutil
from options import PLEURA, THIS_CHECKOUT
from timing import peak_gb, row

from pleura.imaging.organs import Organ

NAMES = [{"name": organ.key} for organ in Organ]
POLL_SECONDS = 0.1


class Server:
    def __init__(self, client: httpx.Client, process: psutil.Process) -> None:
        self.client, self.process = client, process
        self.times: dict[str, list[float]] = defaultdict(list)

    def time(self, name: str, request: Callable[..., httpx.Response], *given, **options) -> httpx.Response:
        started = time.perf_counter()
        reply = request(*given, **options)
        self.times[name].append(time.perf_counter() - started)
        assert reply.is_success, f"{name}: {reply.text}"
        return reply

    def report(self, given: str) -> None:
        for name, times in self.times.items():
            row(name, given, median(times))
        row("the server's memory", given, None, peak_gb(self.process.pid))

    def settle(self) -> None:
        """Wait for background work to end, as an annotator's editing would."""
        while self.process.cpu_percent(0.5) > 4:
            pass

    def run(self, model: str, image: str) -> httpx.Response:
        params = json.dumps({"client_id": "annotator", "result_extension": ".nrrd"})
        return self.client.post(f"/infer/{model}?image={image}", data={"params": params})

    def upload(self, method: str, path: str, label: bytes, field: str = "label", **params) -> httpx.Response:
        form = {"params": json.dumps({"client_id": "annotator", "label_info": NAMES, **params})}
        return self.client.request(method, path, data=form, files={field: ("label.nii.gz", label)})

    def next_sample(self, strategy: str, **options: str) -> httpx.Response:
        return self.client.post(f"/activelearning/{strategy}", json={"client_id": "annotator", **options})

    def open(self, subject: str, person: str = "annotator") -> None:
        """As our extension does."""
        self.client.post(f"/pleura/subjects/{subject}/lease?client_id={person}").raise_for_status()
        for phase in self.client.get(f"/pleura/subjects/{subject}").json()["phases"]:
            self.client.get(f"/pleura/phases/{phase['id']}/image?client_id={person}").raise_for_status()

    def propagate(self, subject: str, label: bytes, seed: int = 0, **params) -> httpx.Response:
        """From one phase's label to the job's end."""
        path, seeds = f"/pleura/subjects/{subject}/propagate", [f"{subject}_ph{seed:02}"]
        job = self.upload("POST", path, label, "labels", seeds=seeds, **params).raise_for_status().json()
        while (reply := self.client.get(f"/pleura/jobs/{job['id']}")).json()["state"] == "running":
            time.sleep(POLL_SECONDS)
        assert reply.json()["state"] == "done", reply.text
        return reply


@contextmanager
def serving(studies: Path, app: str = "dmri", checkout: Path = THIS_CHECKOUT) -> Iterator[Server]:
    command = [*PLEURA, "serve", "--studies", studies, "--app", app, "--port", "0", "--no-background-scoring"]
    environment, started = os.environ | {"PYTHONPATH": str(checkout / "lib")}, time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = next(found[0] for line in process.stdout if (found := re.search(r"http://\S+", line)))
            with httpx.Client(base_url=address, timeout=600, trust_env=False) as client:
                server = Server(client, psutil.Process(process.pid))
                client.get("/info/")
                server.times["start-up"].append(time.perf_counter() - started)
                yield server
        finally:
            process.kill()
