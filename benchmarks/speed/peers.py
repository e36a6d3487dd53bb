"""Pleura beside nnU-Net, the paper's recipe, elastix and Pleura 0.1, on one subject of the paper's size."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

import torch
from inputs import LABELLED_PHASES, PAPER, TINY, linked, subject
from nnunet_peer import NnUNet
from options import RELEASED, TRIAL
from propagation_peers import elastix_registration
from serving import Server, serving
from timing import call, row, seconds

from pleura.imaging.formats import read_phases
from pleura.imaging.label_files import read_label
from pleura.imaging.organs import ORGANS
from pleura.networks.abcnet import PAPER_SIZE, ABCNet
from pleura.networks.runtime import placed
from pleura.segmentation.model import PatchNetwork
from pleura.segmentation.patches import look_in_patches
from pleura.segmentation.segmenter import Segmenter
from pleura.studies.states import State
from pleura.studies.store import Studies

DRAWING_SECONDS = 1 if TRIAL else 30


def phase(scratch: Path) -> None:
    folder = subject(PAPER)
    phases = read_phases(folder / "in" / "child.nii.gz")
    linked(folder / "in" / "child.nii.gz", scratch / "peers", 1, "a")
    with serving(scratch / "peers") as server:
        server.settle()
        # A new phase each time, so that nothing that depends on its shapes is warm.
        for number in range(len(phases)):
            server.time("Run", server.run, "segmentation", f"a0_ph{number:02}")
            server.settle()
        run = median(server.times["Run"])
    row("Pleura's Run, request to reply", "one phase", run)
    studies = Studies(scratch / "peers")
    for number, one in enumerate(studies.subjects[0].phases[:LABELLED_PHASES]):
        label = read_label(folder / f"{number}.nii.gz", one.grid)
        studies.save_label(one, label, State.EDITED, author="benchmark")

    # Untrained, since their time does not depend on the weights.
    patches = {organ: PatchNetwork(placed(ABCNet(PAPER_SIZE)).eval(), 1400, 800) for organ in ORGANS}
    paper = Segmenter(replace(Segmenter.load().model, patch_networks=patches))
    paper.warm_up()

    @torch.inference_mode()
    def one_pass_an_organ() -> None:
        scan = paper.prepare(phases[0])
        for organ, box in paper.recognise(scan).items():
            look_in_patches(patches[organ], scan, organ, box)

    by_paper = call("the `paper` recipe, one pass an organ", "one phase", one_pass_an_organ)
    peer = NnUNet(studies, ORGANS, "3d_fullres", scratch / "nnunet")
    by_nnunet = call(
        "nnU-Net 3d_fullres, no mirroring", "one phase", lambda: peer.segment(phases[0], mirroring=False)
    )
    print(
        f"\nTimes faster: {by_nnunet / run:.0f} than nnU-Net, {by_paper / run:.1f} than the paper's recipe."
    )


def propagate(scratch: Path) -> None:
    """Each time runs from the request to the end of the server's job, on a subject of its own."""
    folder = subject(PAPER)
    label = (folder / "0.nii.gz").read_bytes()

    @contextmanager
    def warm_server(name: str, **options: Path) -> Iterator[Server]:
        linked(folder / "in" / "child.nii.gz", scratch / name, 3, "a")
        with serving(scratch / name, **options) as server:
            server.propagate("a0", label, phases=["a0_ph01"])
            server.settle()
            yield server

    def after_drawing(name: str, server: Server) -> float:
        opened = time.perf_counter()
        server.open("a1")
        time.sleep(max(opened + DRAWING_SECONDS - time.perf_counter(), 0))
        return timed(f"{name}, {DRAWING_SECONDS} s after opening", server, "a1")

    def timed(name: str, server: Server, subject_id: str) -> float:
        row(name, PAPER, spent := seconds(lambda: server.propagate(subject_id, label)))
        return spent

    with warm_server("now") as server:
        cold = timed("Propagate from cold", server, "a2")
        server.settle()
        prepared = after_drawing("Propagate", server)
    with warm_server("released", checkout=RELEASED) as server:
        released = after_drawing("Pleura 0.1", server)

    first, *others = read_phases(folder / "in" / "child.nii.gz")
    # elastix loads its libraries on first use.
    elastix_registration(*read_phases(subject(TINY) / "in" / "child.nii.gz", first=2))
    elastix = seconds(lambda: [elastix_registration(other, first) for other in others])
    row(f"elastix, {len(others)} registrations alone", PAPER, elastix)
    print(f"\nTimes faster: {released / prepared:.1f} than 0.1; cold, {elastix / cold:.0f} than elastix.")
