"""What retraining gains on real MRI, and what it costs the organs that nobody traced.

    PLEURA_DATA=... python benchmarks/retraining.py SUBJECTS MINUTES [--nnunet]

With --nnunet, nnU-Net v2 is trained on the same subjects instead.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from nnunet_peer import NnUNet
from retraining_cases import copied, organ_dice, real_studies, set_aside_and_rest

from pleura.imaging.organs import KIDNEYS, Organ
from pleura.segmentation.segmenter import Segmenter
from pleura.training.retrain import retrain
from pleura.training.versions import ModelVersions

TRACED = (*KIDNEYS, Organ.LIVER, Organ.SPLEEN)


def row(name: str, abdomen: np.ndarray, lungs: str = "") -> None:
    print("|", " | ".join([name, *(f"{score:.3f}" for score in (abdomen.mean(), *abdomen)), lungs]), "|")


def main(count: int, minutes: float, nnunet: bool, work: Path) -> None:
    chaos, lungs = real_studies("chaos"), real_studies("lungs")
    set_aside, rest = set_aside_and_rest(chaos)
    studies = copied(chaos, rest[:count], work / "studies")
    print(f"| model | mean | {' | '.join(organ.key for organ in TRACED)} | lungs |\n" + "|---" * 7 + "|")
    if nnunet:
        peer = NnUNet(studies, TRACED, "2d", work)
        row(f"nnU-Net 2d, {peer.train(minutes)} steps", organ_dice(peer.segment, chaos, set_aside))
        return
    verdict = retrain(studies, minutes=minutes)
    for name, folder in (("shipped", None), ("retrained", ModelVersions(studies).folder(1))):
        segmenter = Segmenter.load(folder)
        scores = [
            organ_dice(lambda image, model=segmenter: model.segment(image).label, *scored)
            for scored in ((chaos, set_aside), (lungs, lungs.subjects))
        ]
        row(name, scores[0], f"{scores[1].mean():.3f}")
    print(f"\n{verdict.reason}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("subjects", type=int)
    parser.add_argument("minutes", type=float)
    parser.add_argument("--nnunet", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.subjects, options.minutes, options.nnunet, Path(scratch))
