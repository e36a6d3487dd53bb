"""The server's memory while eight annotators work through one new subject after another, without a pause."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from inputs import PAPER, linked, liver_points, subject
from options import TRIAL
from serving import Server, serving
from timing import peak_gb, row, seconds

ANNOTATORS, ROUNDS = (2, 1) if TRIAL else (8, 8)


def label_a_subject(server: Server, label: bytes, click: list[float], number: int) -> None:
    name, person, client = f"a{number}", f"annotator{number % ANNOTATORS}", server.client
    first = f"/pleura/phases/{name}_ph00"
    server.open(name, person)
    client.post(f"{first}/segment?client_id={person}").raise_for_status()
    server.upload("POST", f"{first}/clicks", label, organ="liver", outside=[click]).raise_for_status()
    job = server.propagate(name, label, client_id=person).json()
    for phase in job["ready"]:
        result = client.get(f"/pleura/jobs/{job['id']}/phases/{phase}?format=nii.gz").raise_for_status()
        path = f"/pleura/phases/{phase}/label"
        server.upload("PUT", path, result.content, client_id=person, base_version=0).raise_for_status()


def main(scratch: Path) -> None:
    source = subject(PAPER)
    linked(source / "in" / "child.nii.gz", scratch / "in", ANNOTATORS * ROUNDS, "a")
    label, click = (source / "0.nii.gz").read_bytes(), liver_points(source)[0].tolist()
    with serving(scratch / "in") as server, ThreadPoolExecutor(ANNOTATORS) as people:
        work = partial(label_a_subject, server, label, click)
        for done in range(ANNOTATORS, ANNOTATORS * ROUNDS + 1, ANNOTATORS):
            spent = seconds(lambda done=done: list(people.map(work, range(done - ANNOTATORS, done))))
            held, name = server.process.memory_info().rss / 1e9, f"{ANNOTATORS} annotators, {done} subjects"
            row(f"{name}; {held:.2f} GB held afterwards", PAPER, spent, peak_gb(server.process.pid))
