"""Pleura beside nnU-Net, the paper's recipe and elastix, on one subject of the paper's size."""

from dataclasses import replace
from pathlib import Path

import torch
from inputs import PAPER, linked, subject
from nnunet_peer import NnUNet
from propagation_peers import elastix_registration
from routes import serving
from timing import call, row, seconds

from pleura.imaging.formats import read_phases
from pleura.imaging.label_files import read_label
from pleura.imaging.organs import ORGANS
from pleura.motion.propagation import propagate
from pleura.networks.abcnet import PAPER_SIZE, ABCNet
from pleura.networks.runtime import placed
from pleura.segmentation.model import PatchNetwork
from pleura.segmentation.patches import look_in_patches
from pleura.segmentation.segmenter import Segmenter
from pleura.simulation.phantom import breathing_child
from pleura.studies.states import State
from pleura.studies.store import Studies


def main(scratch: Path) -> None:
    folder = subject(scratch, PAPER)
    phases = read_phases(folder / "in" / "child.nii.gz")
    labels = [read_label(folder / f"{number}.nii.gz", phases[0].grid) for number in range(3)]
    linked(folder / "in" / "child.nii.gz", scratch / "peers", 1, "a")
    with serving(scratch / "peers") as server:
        run = seconds(lambda: server.run("segmentation", "a0_ph00").raise_for_status(), 5)
    row("Pleura's Run, request to reply", "one phase", run)
    studies = Studies(scratch / "peers")
    for phase, label in zip(studies.subjects[0].phases, labels, strict=False):
        studies.save_label(phase, label, State.EDITED, author="benchmark")

    # Untrained, since their time does not depend on the weights.
    segmenter = Segmenter.load()
    patches = {organ: PatchNetwork(placed(ABCNet(PAPER_SIZE)).eval(), 1400, 800) for organ in ORGANS}
    paper = Segmenter(replace(segmenter.model, patch_networks=patches))

    @torch.inference_mode()
    def one_pass_an_organ() -> None:
        scan = paper.prepare(phases[0])
        for organ, box in paper.recognise(scan).items():
            look_in_patches(patches[organ], scan, organ, box)

    one_pass_an_organ()
    by_paper = call("the `paper` recipe, one pass an organ", "one phase", one_pass_an_organ)

    # elastix loads its libraries on first use.
    elastix_registration(
        *(i for i, _ in breathing_child(21, phases=2, shape=(40, 40, 26), spacing=(8, 8, 8)))
    )
    seeds = {0: labels[0]}
    step = call(
        "Pleura, from a seed", "one step", lambda: list(propagate(segmenter, phases, seeds, wanted=[1]))
    )
    cycle = call("Pleura, from a seed", "8 phases", lambda: list(propagate(segmenter, phases, seeds)))
    elastix = [seconds(lambda phase=phase: elastix_registration(phase, phases[0])) for phase in phases[1:]]
    row("elastix, registration alone", "one step", elastix[0])
    row("elastix, registration alone", "8 phases", sum(elastix))

    peer = NnUNet(studies, ORGANS, "3d_fullres", scratch / "nnunet")
    by_nnunet = call(
        "nnU-Net 3d_fullres, no mirroring", "one phase", lambda: peer.segment(phases[0], mirroring=False)
    )
    print(
        f"\nTimes faster: {by_nnunet / run:.0f} than nnU-Net, {by_paper / run:.1f} than the paper's recipe, "
        f"and than elastix {elastix[0] / step:.0f} for a step and {sum(elastix) / cycle:.0f} for the cycle."
    )
