"""Labelling by `uncertainty` against labelling at `random`, on real MRI.

    PLEURA_DATA=... python benchmarks/learning_curve.py [MINUTES]

A lab labels two CHAOS subjects a round, for three rounds, and retrains for MINUTES (default 1.5) after each.
Every round's model is scored on the four subjects set aside, whether or not the gate would serve it.
"""

import sys
from functools import partial

import numpy as np
from retraining_cases import organ_dice, real_studies, set_aside_and_rest

from pleura.annotation.scores import PhaseScore
from pleura.segmentation.segmenter import Segmenter
from pleura.studies.store import Studies
from pleura.studies.subjects import Subject
from pleura.training.examples import Example
from pleura.training.finetune import finetune
from pleura.training.run import Run

ROUNDS, SUBJECTS_A_ROUND = 3, 2


def need(segmenter: Segmenter, subject: Subject) -> float:
    return PhaseScore("", segmenter.segment(subject.phases[0].read()).confidence, {}, {}, {}).need


def curve(chaos: Studies, strategy: str, minutes: float) -> list[float]:
    set_aside, waiting = set_aside_and_rest(chaos)
    # Already in a random order.
    segmenter, labelled = Segmenter.load(), []

    def score() -> float:
        return np.mean(organ_dice(lambda image: segmenter.segment(image).label, chaos, set_aside))

    scores = [score()]
    for _ in range(ROUNDS):
        if strategy == "uncertainty":
            waiting.sort(key=partial(need, segmenter), reverse=True)
        for subject in (waiting.pop(0) for _ in range(SUBJECTS_A_ROUND)):
            pair = subject.phases[0].read(), chaos.read_label(subject.phases[0]).label
            labelled.append(Example(subject.id, lambda pair=pair: pair))
        segmenter = Segmenter(finetune(segmenter.model, labelled, Run(minutes)))
        scores.append(score())
    return scores


if __name__ == "__main__":
    counts = [str(SUBJECTS_A_ROUND * number) for number in range(ROUNDS + 1)]
    print("| subjects labelled |", " | ".join(counts), "|\n" + "|---" * (ROUNDS + 2) + "|")
    for name in ("uncertainty", "random"):
        found = curve(real_studies("chaos"), name, float(sys.argv[1]) if sys.argv[1:] else 1.5)
        print(f"| `{name}` |", " | ".join(f"{score:.3f}" for score in found), "|", flush=True)
