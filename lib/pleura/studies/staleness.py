"""Stored model output that was carried from a seed which has since been changed."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from pleura.imaging.structures import Structure
from pleura.studies.saves import Save, saves_of
from pleura.studies.states import MODEL_OUTPUT, SCORABLE, State
from pleura.studies.store import Studies
from pleura.studies.subjects import Subject

STALE = "its seed has since changed"
# Files that are copied into `labels/final` together arrive in any order.
_TOGETHER_S = 5


def stale_organs(studies: Studies, subject: Subject) -> dict[int, dict[Structure, int]]:
    """For each phase that has stale organs, the phase of the changed seed of each. Phases count from 0.

    Only a model's unchanged output can be stale. Saving it anew, or accepting it again, clears that.
    """
    histories = {index: saves for index, p in enumerate(subject.phases) if (saves := saves_of(studies, p))}
    stale: dict[int, dict[Structure, int]] = {}
    for index, saves in histories.items():
        for organ, state in saves[-1].version.states.items():
            for seed, others in histories.items() if state in MODEL_OUTPUT else ():
                if seed != index and _changed_since(_first_of_run(saves, organ), others, organ):
                    stale.setdefault(index, {}).setdefault(organ, seed)
    return stale


def _first_of_run(saves: Sequence[Save], organ: Structure) -> Save:
    """The save that last vouched for the organ or, if nobody has looked at it, that brought its mask."""
    last = saves[-1]
    if organ in last.version.checked or len(saves) == 1:
        return last
    return list(takewhile(lambda save: save.masks.get(organ) == last.masks.get(organ), reversed(saves)))[-1]


def _changed_since(made: Save, seed: Sequence[Save], organ: Structure) -> bool:
    now = seed[-1]
    if organ not in now.version.checked or now.moment <= made.moment:
        return False
    if (then := next(_seen_by(made, seed, organ), now)) is not now:
        return then.masks.get(organ) != now.masks.get(organ)
    # A file that was overwritten by hand leaves no earlier version to compare with.
    is_later = now.moment[0] > made.moment[0] + _TOGETHER_S
    return (
        made.version.states[organ] is State.PREDICTED and now.version.states[organ] in SCORABLE and is_later
    )


def _seen_by(made: Save, seed: Sequence[Save], organ: Structure) -> Iterator[Save]:
    """The seed's save at that moment; else its first tracing, which may then have been an unsaved draft."""
    before = [save for save in seed if save.moment <= made.moment]
    yield from (save for save in before[-1:] if organ in save.version.checked)
    yield from (save for save in seed[len(before) :] if save.version.states[organ] in SCORABLE)
