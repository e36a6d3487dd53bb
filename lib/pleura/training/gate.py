"""Whether a new model may replace the one that is served."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from pleura.analysis.metrics import readable_masks
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.overlap import dice
from pleura.imaging.structures import OwnStructure, Structure
from pleura.imaging.volume import Volume
from pleura.segmentation.segmenter import Segmenter
from pleura.simulation.phantom import breathing_child
from pleura.training.driver import LEAST_GAIN, is_gain
from pleura.training.examples import Example
from pleura.training.versions import Verdict

CLEARLY_WORSE = 0.02
# Simulated scans are unlike the lab's, so a model that fits the lab's better may lose a little more there.
CLEARLY_WORSE_SIMULATED = 0.04
LEAST_AGREEMENT = 0.85
# A worse draft takes longer to correct than to draw.
LEAST_USEFUL_DICE = 0.5
SIMULATED_SEEDS = (9001, 9002, 9003)
IMAGES_FOR_AGREEMENT = 6

Scores = dict[Structure, float]


def judge(
    old: Segmenter,
    new: Segmenter,
    validation: Sequence[Example],
    pause: Callable[[], None],
    *,
    may_tie: bool = False,
) -> Verdict:
    """`pause` is called between scans, and may raise to end the comparison.

    With `may_tie`, the new model has other merits, and needs only to lose nothing.
    """
    before, after = _mean_dice((old, new), (example.read() for example in validation), pause)
    objection = _worse(before, after, CLEARLY_WORSE, "on validation")
    means = [float(np.mean(list(scores.values()) or [0])) for scores in (before, after)]
    change = f"mean validation Dice went from {means[0]:.3f} to {means[1]:.3f}"
    if not objection and (is_gain(means[1], means[0]) if may_tie else not is_gain(*means)):
        objection = change if may_tie else f"{change}, and a new model must gain {LEAST_GAIN}"
    if not objection and (unchecked := frozenset(Organ) - before.keys()):
        simulated = _mean_dice((old, new), _simulated(unchecked), pause)
        objection = _worse(simulated[0], simulated[1], CLEARLY_WORSE_SIMULATED, "on simulated scans")
        objection = objection or _disagreement(old, new, validation, unchecked, pause)
    reason = f"The previous model stays: {objection}." if objection else f"The new model is served: {change}."
    return Verdict(not objection, reason, scores=_named(after), previous_scores=_named(before))


def judge_structure(
    old: Segmenter,
    new: Segmenter,
    structure: OwnStructure,
    validation: Sequence[Example],
    pause: Callable[[], None],
) -> Verdict:
    """Whether the new network of one own structure, which alone `validation` traces, may be served."""
    before, after = _mean_dice((old, new), (example.read() for example in validation), pause)
    if structure not in after:
        return Verdict(False, f"The {structure.key} is not learnt: it lies in none of the validation slices.")
    change = f"validation Dice went from {before[structure]:.3f} to {after[structure]:.3f}"
    if after[structure] < LEAST_USEFUL_DICE:
        served, outcome = False, f"is not served, since a draft needs {LEAST_USEFUL_DICE}"
    elif served := is_gain(before[structure], after[structure]):
        outcome = "is served"
    else:
        outcome = f"is not served, since it must gain {LEAST_GAIN}"
    reason = f"The new network for the {structure.key} {outcome}: {change}."
    return Verdict(served, reason, scores=_named(after), previous_scores=_named(before))


def _mean_dice(
    segmenters: Sequence[Segmenter], truths: Iterable[tuple[Volume, Label]], pause: Callable[[], None]
) -> list[Scores]:
    found: list[dict[Structure, list[float]]] = [defaultdict(list) for _ in segmenters]
    for image, truth in truths:
        # Dice says little of a sheet, and no network learns one.
        solid = [structure for structure in truth.traced if not structure.is_sheet]
        for segmenter, values in zip(segmenters, found, strict=True):
            pause()
            label = segmenter.segment(image, organs=solid).label.on(truth.grid)
            for organ in solid:
                masks = readable_masks(truth, label, organ)
                if masks[0].any():
                    values[organ].append(dice(*masks))
    return [{organ: float(np.mean(scores)) for organ, scores in values.items()} for values in found]


def _worse(before: Scores, after: Scores, tolerance: float, where: str) -> str:
    return "; ".join(
        f"{organ.key} fell from {before[organ]:.3f} to {after[organ]:.3f} {where}"
        for organ in before
        if after[organ] < before[organ] - tolerance
    )


def _simulated(organs: frozenset[Organ]) -> Iterator[tuple[Volume, Label]]:
    for seed in SIMULATED_SEEDS:
        image, label = breathing_child(seed, phases=1, shape=(160, 160, 35), spacing=(2, 2, 6))[0]
        yield image, label.only(organs)


def _disagreement(
    old: Segmenter,
    new: Segmenter,
    examples: Sequence[Example],
    organs: Collection[Organ],
    pause: Callable[[], None],
) -> str:
    """Where the old model was confident of an organ that nobody has traced, the new one must agree."""

    def confident_answers() -> Iterator[tuple[Volume, Label]]:
        for example in examples[:IMAGES_FOR_AGREEMENT]:
            image = example.read()[0]
            answer = old.segment(image, organs=organs)
            yield image, answer.label.only(frozenset(organs) - set(answer.equivocal))

    return "; ".join(
        f"{organ.key} agrees with the previous model at a Dice of only {agreement:.3f}"
        for organ, agreement in _mean_dice([new], confident_answers(), pause)[0].items()
        if agreement < LEAST_AGREEMENT
    )


def _named(scores: Mapping[Structure, float]) -> dict[str, float]:
    return {organ.key: round(scores[organ], 4) for organ in sorted(scores)}
