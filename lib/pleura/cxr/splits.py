"""Dividing films so that no patient stands on both sides."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from fractions import Fraction

from sklearn.model_selection import StratifiedGroupKFold

from pleura.cxr.examples import FilmCase
from pleura.errors import PleuraError

# The films to train on, and the films held out.
Split = tuple[list[FilmCase], list[FilmCase]]
# A share is met to the nearest fraction with at most this denominator.
_FINEST_FOLDS = 20


def folds(cases: Sequence[FilmCase], count: int, seed: int = 0, seen: Collection[str] = ()) -> list[Split]:
    """`count` splits that hold each patient out once, each with a like mix of labels.

    A patient with a film among the digests `seen` is never held out. The cases' order does not matter.
    """
    new = unseen(cases, seen)
    if count > _most_folds(new):
        raise PleuraError(
            f"There are too few patients with each label for {count} folds. Label more patients."
        )
    # Hashed names order the patients at random.
    people = [hashlib.sha256(f"{seed}:{case.example.person}".encode()).hexdigest() for case in new]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        # It warns of a label with fewer films than folds, which does no harm.
        parts = list(StratifiedGroupKFold(count).split(people, _kinds(new), people))
    return [_without(cases, [new[index] for index in held_out]) for _, held_out in parts]


def hold_out(cases: Sequence[FilmCase], share: float, seed: int = 0, seen: Collection[str] = ()) -> Split:
    """The rest, and about `share` of the cases, from patients with no film among the digests `seen`."""
    new = unseen(cases, seen)
    wanted = Fraction(min(share * len(cases) / max(len(new), 1), 1))
    wanted = wanted.limit_denominator(max(min(_FINEST_FOLDS, _most_folds(new)), 1))
    if wanted in {0, 1}:
        return _without(cases, new if wanted else [])
    parts = folds(new, wanted.denominator, seed)[: wanted.numerator]
    return _without(cases, [case for _, held_out in parts for case in held_out])


def unseen(cases: Sequence[FilmCase], digests: Collection[str]) -> list[FilmCase]:
    """The cases of patients none of whose films is among `digests`."""
    seen = {case.example.person for case in cases if case.digest in digests}
    return [case for case in cases if case.example.person not in seen]


def _kinds(cases: Sequence[FilmCase]) -> list[str]:
    return [str(case.example.read or case.example.answer) for case in cases]


def _most_folds(cases: Sequence[FilmCase]) -> int:
    return min(max(Counter(_kinds(cases)).values(), default=0), len({case.example.person for case in cases}))


def _without(cases: Sequence[FilmCase], held_out: Sequence[FilmCase]) -> Split:
    chosen = set(held_out)
    return [case for case in cases if case not in chosen], [case for case in cases if case in chosen]
