"""The server's routes, from request to reply."""

from functools import partial
from pathlib import Path

import numpy as np
from inputs import LABELLED_PHASES, LARGE, PAPER, linked, liver_points, subject, with_tiny_subjects
from options import TRIAL
from serving import Server, serving

SUBJECTS = 10 if TRIAL else 2000
SAGITTAL = [1, 0, 0]
LISTS = ("/info/", "/datastore/?output=all", "/pleura/worklist", "/pleura/effort", "/pleura/structures")


def label_a_cycle(server: Server, labels: list[bytes]) -> None:
    """As with the stock plugin."""
    server.settle()
    server.time("Run `segmentation`, first", server.run, "segmentation", "a0_ph00")
    server.next_sample("next_phase", image="a0_ph00")
    for number, label in enumerate(labels[:-1]):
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
    post, phase = partial(server.upload, "POST", organ="liver"), "/pleura/phases/a0_ph00"
    corners = [liver.min(axis=0).tolist(), liver.max(axis=0).tolist()]
    middle = liver[np.abs(liver - liver.mean(axis=0)).sum(axis=1).argmin()]
    top = max(liver[np.isclose(liver[:, 0], middle[0])], key=lambda point: point[2])
    loop = [
        (top + 15 * np.array([0, np.cos(turn), np.sin(turn)])).tolist() for turn in np.arange(0, 6.2, 0.2)
    ]
    for _ in range(3):
        server.time("a click", post, f"{phase}/clicks", label, outside=[liver[0].tolist()])
        server.time("a lasso", post, f"{phase}/lasso", label, points=loop, normal=SAGITTAL, add=False)
        server.time("Spread", post, f"{phase}/spread", label, slices=[middle.tolist()], normal=SAGITTAL)
        server.time("an organ from a box", post, f"{phase}/redo", label, box=corners)
        server.time("the next doubt", post, f"{phase}/doubt", label)
        server.time("a stored label", server.client.get, f"{phase}/label")
        for path in LISTS:
            server.time(f"`{path}`", server.client.get, path)
    server.time("a whole cycle from cold, as a job", server.propagate, "a2", label)
    for name in ("left_hemidiaphragm", "right_hemidiaphragm"):
        server.time("add a structure", server.client.post, "/pleura/structures", json={"name": name})
    server.settle()
    server.time("Run `segmentation`, with both hemidiaphragms", server.run, "segmentation", "a0_ph00")


def main(scratch: Path) -> None:
    for size in dict.fromkeys((PAPER, LARGE)):
        source, studies = subject(size), scratch / f"served{size[:3]}"
        linked(source / "in" / "child.nii.gz", studies, 5, "a")
        with_tiny_subjects(studies, SUBJECTS - 5)
        labels = [(source / f"{number}.nii.gz").read_bytes() for number in range(LABELLED_PHASES)]
        with serving(studies) as server:
            label_a_cycle(server, labels)
            use_the_extension(server, labels[0], liver_points(source))
            server.report(size)
