"""From several readers' blinded reads to one label, and how far the readers agree."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from sklearn.metrics import cohen_kappa_score

from pleura.cxr.labels import Answer, Read

# One image's reads, by reader.
Reads = Mapping[str, Read]


class RulingStatus(StrEnum):
    UNREAD = "unread"
    PROVISIONAL = "provisional"
    WAITING = "waiting"
    DECIDED = "decided"


@dataclass(frozen=True)
class Ruling:
    status: RulingStatus
    answer: Answer | None = None
    # The read that decided, if one did.
    read: Read | None = None


def adjudicate(reads: Iterable[Read]) -> Ruling:
    """The paper's rule. Past three readers the commonest read decides, and a tie waits for another."""
    counts = Counter(reads)
    if not counts:
        return Ruling(RulingStatus.UNREAD)
    most = max(counts.values())
    leaders = [read for read, count in counts.items() if count == most]
    if len(leaders) == 1:
        return Ruling(
            RulingStatus.DECIDED if most > 1 else RulingStatus.PROVISIONAL, leaders[0].answer, leaders[0]
        )
    if most == 1 and len(leaders) > 2:
        all_saw = set(leaders) <= {Read.BILATERAL, Read.LEFT, Read.RIGHT}
        return Ruling(RulingStatus.DECIDED, Answer.PRESENT if all_saw else Answer.EQUIVOCAL)
    if most > 1 and len({read.answer for read in leaders}) == 1:
        return Ruling(RulingStatus.DECIDED, leaders[0].answer)
    return Ruling(RulingStatus.WAITING)


@dataclass(frozen=True)
class Agreement:
    """Kappa is Cohen's for a pair and Fleiss's for all readers; None where everybody gave one answer."""

    readers: str
    scale: str
    images: int
    agreement: float
    kappa: float | None

    def __str__(self) -> str:
        kappa = "undefined" if self.kappa is None else f"{self.kappa:.2f}"
        agreed = f"{self.agreement:.0%} agree on {self.images} films"
        return f"{self.readers}, by {self.scale}: {agreed}, kappa {kappa}"


def agreements(images: Sequence[Reads]) -> list[Agreement]:
    """Of all readers and of each pair, on the five reads and on the three answers."""
    readers = sorted({reader for reads in images for reader in reads})
    answers = [{reader: read.answer for reader, read in reads.items()} for reads in images]
    found = []
    scales: dict[str, Sequence[Mapping[str, str]]] = {"read": images, "answer": answers}
    for scale, ratings in scales.items():
        if shared := [list(image.values()) for image in ratings if len(image) > 1]:
            found.append(_agreement("all", scale, len(shared), *_fleiss(shared)))
        for one, other in itertools.combinations(readers, 2):
            if pairs := [(image[one], image[other]) for image in ratings if one in image and other in image]:
                found.append(_agreement(f"{one} and {other}", scale, len(pairs), *_cohen(pairs)))
    return found


def _agreement(readers: str, scale: str, images: int, observed: float, kappa: float | None) -> Agreement:
    return Agreement(readers, scale, images, round(observed, 4), kappa and round(kappa, 4))


def _cohen(pairs: Sequence[tuple[str, str]]) -> tuple[float, float | None]:
    """Observed agreement and kappa."""
    ratings = np.array(pairs, str).T
    kappa = float(cohen_kappa_score(*ratings)) if len(np.unique(ratings)) > 1 else None
    return float(np.mean(ratings[0] == ratings[1])), kappa


def _fleiss(images: Sequence[Sequence[str]]) -> tuple[float, float | None]:
    """Observed agreement and kappa. Each image counts once, however many read it."""
    ratings = sorted({rating for image in images for rating in image})
    counts = np.array([[image.count(rating) for rating in ratings] for image in images])
    totals = counts.sum(axis=1)
    observed = float(np.mean((counts * (counts - 1)).sum(axis=1) / (totals * (totals - 1))))
    chance = float(((counts / totals[:, None]).mean(axis=0) ** 2).sum())
    return observed, (observed - chance) / (1 - chance) if chance < 1 else None
