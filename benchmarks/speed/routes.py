"""The server's routes, from request to reply."""

import json
import re
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import psutil
from inputs import LABELLED_PHASES, LARGE, PAPER, linked, subject, with_tiny_subjects
from timing import PLEURA, peak_gb, row

from pleura.imaging.formats import read_volume
from pleura.imaging.organs import Organ

NAMES = [{"name": organ.key} for organ in Organ]
SUBJECTS, REQUESTS = 2000, 500


class Server:
    def __init__(self, client: httpx.Client, process: psutil.Process) -> None:
        self.client, self.process = client, process
        self.times: dict[str, list[float]] = defaultdict(list)

    def time(self, name: str, request: Callable[..., httpx.Response], *given, **options) -> httpx.Response:
        started = time.perf_counter()
        reply = request(*given, **options).raise_for_status()
        self.times[name].append(time.perf_counter() - started)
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


@contextmanager
def serving(studies: Path, app: str = "dmri") -> Iterator[Server]:
    command = [PLEURA, "serve", "--studies", studies, "--app", app, "--port", "0", "--no-background-scoring"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = next(found[0] for line in process.stdout if (found := re.search(r"http://\S+", line)))
            with httpx.Client(base_url=address, timeout=600, trust_env=False) as client:
                server = Server(client, psutil.Process(process.pid))
                client.get("/info/")
                server.times["start-up"].append(time.perf_counter() - started)
                yield server
        finally:
            process.kill()


def label_a_cycle(server: Server, labels: list[bytes]) -> None:
    """As with the stock plugin."""
    server.settle()
    server.time("Run `segmentation`, first", server.run, "segmentation", "a0_ph00")
    server.next_sample("next_phase", image="a0_ph00")
    for number, label in enumerate(labels):
        image = f"a0_ph0{number}"
        server.settle()
        server.time("Run `segmentation`, warm", server.run, "segmentation", image)
        server.time("Submit", server.upload, "PUT", f"/datastore/label?image={image}", label)
        server.settle()
        following = server.time("Next Sample, same subject", server.next_sample, "next_phase").json()["id"]
        server.settle()
        server.time("image download", server.client.get, f"/datastore/image?image={following}")
        server.time("Run after a neighbour's Submit", server.run, "propagation", following)
        server.time("Run on a labelled phase", server.run, "propagation", image)
    server.time("Next Sample, new subject", server.next_sample, "next_phase", skip_subject="true")
    for _ in range(3):
        server.settle()
        server.time("Next Sample, `uncertainty`", server.next_sample, "uncertainty", skip_subject="true")


def use_the_extension(server: Server, label: bytes, liver: np.ndarray) -> None:
    server.settle()
    post, phase = partial(server.upload, "POST"), "/pleura/phases/a0_ph00"
    corners = [liver.min(axis=0).tolist(), liver.max(axis=0).tolist()]
    for _ in range(3):
        server.time("a click", post, f"{phase}/clicks", label, organ="liver", outside=[liver[0].tolist()])
        server.time("an organ from a box", post, f"{phase}/redo", label, organ="liver", box=corners)
        server.time("the next doubt", post, f"{phase}/doubt", label, organ="liver")
        server.time("a stored label", server.client.get, f"{phase}/label")
        for path in ("/info/", "/datastore/?output=all", "/pleura/worklist", "/pleura/effort"):
            server.time(f"`{path}`", server.client.get, path)

    def whole_cycle() -> httpx.Response:
        job = post("/pleura/subjects/a2/propagate", label, "labels", seeds=["a2_ph00"]).json()["id"]
        while (reply := server.client.get(f"/pleura/jobs/{job}")).json()["state"] == "running":
            time.sleep(0.2)
        assert reply.json()["state"] == "done", reply.text
        return reply

    server.time("a whole cycle, as a job", whole_cycle)


def memory_over_requests(server: Server) -> None:
    requests = [
        partial(server.client.get, "/info/"),
        partial(server.run, "propagation", "a0_ph01"),
        partial(server.run, "propagation", "a0_ph03"),
        partial(server.client.get, "/datastore/image?image=a0_ph03"),
        partial(server.client.get, "/pleura/subjects/a0"),
    ]
    for number in range(1, REQUESTS + 1):
        requests[number % len(requests)]().raise_for_status()
        if number in (REQUESTS // 5, REQUESTS):
            row(
                "the server's memory",
                f"{number} requests later",
                None,
                server.process.memory_info().rss / 1e9,
            )


def main(scratch: Path) -> None:
    for size in (PAPER, LARGE):
        source, studies = subject(scratch, size), scratch / f"served{size[:3]}"
        linked(source / "in" / "child.nii.gz", studies, 5, "a")
        with_tiny_subjects(studies, SUBJECTS - 5)
        labels = [(source / f"{number}.nii.gz").read_bytes() for number in range(LABELLED_PHASES)]
        truth = read_volume(source / "0.nii.gz")
        with serving(studies) as server:
            label_a_cycle(server, labels)
            use_the_extension(server, labels[0], truth.grid.to_world(np.argwhere(truth.array == Organ.LIVER)))
            server.report(size)
            if size == PAPER:
                memory_over_requests(server)
