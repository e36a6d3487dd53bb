"""Joining a submitted label with the stored one, organ by organ, so that nobody's work is undone unawares."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from pleura.annotation.openings import MARKS, Window, checked_parts, parts_of
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.segments import UNREADABLE
from pleura.imaging.structures import Structure, structure_keyed
from pleura.studies.states import State
from pleura.studies.store import StoredLabel

# A label that takes back this much of an edit was probably made without it. Retouching takes back less.
_LEAST_SHARE_UNDONE = 0.25


class Merged(NamedTuple):
    """`kept` names the parts that stay as stored, and `conflicts` those that both people have changed."""

    label: Label
    kept: frozenset[str] = frozenset()
    conflicts: frozenset[str] = frozenset()


def merge(label: Label, model_output: frozenset[Structure], stored: StoredLabel, window: Window) -> Merged:
    """A stored part stays if the person never had it on screen, or if only someone else has changed it.

    `model_output` names the submitted organs that are unchanged proposals. In a conflict the submitted
    part is used.
    """
    sent, theirs = parts_of(label), checked_parts(stored)
    known = theirs if window.known is None else window.known
    differing = {name for name in sent.keys() | theirs.keys() if sent.get(name) != theirs.get(name)}
    changed_by_others = {name for name in differing if theirs.get(name) != known.get(name)}
    changed = {name for name in differing if sent.get(name) != window.screen.get(name)}
    changed -= {organ.key for organ in model_output}
    only_accepted = _only_accepted(stored)

    never_shown = differing - sent.keys() - window.screen.keys()
    kept = never_shown | (changed_by_others - changed)
    conflicts = (changed_by_others & changed) - only_accepted
    if not kept:
        return Merged(label, conflicts=frozenset(conflicts))

    # Where masks overlap the later one wins: a person's change comes after what was merely on screen.
    def precedence(organ: Structure) -> int:
        if organ.key in kept:
            return 2 if organ.key in changed_by_others else 0
        return 3 if organ.key in changed else 1

    checked = stored.only()
    structures = sorted(sorted(label.known | checked.known), key=precedence)
    sources = {one: checked if one.key in kept else label for one in structures}
    merged = Label.from_masks(
        {organ: source.mask(organ) for organ, source in sources.items() if organ in source.traced},
        label.grid,
        absent=frozenset(organ for organ, source in sources.items() if organ in source.absent),
        unreadable=(checked if UNREADABLE in kept else label).unreadable,
        out_of_view=frozenset(organ for organ, source in sources.items() if organ in source.out_of_view),
    )
    result = parts_of(merged)
    overlapped = {name for name in kept & changed_by_others if result.get(name) != theirs.get(name)}
    conflicts |= overlapped - only_accepted - {Organ.SKIN.key}
    return Merged(merged, frozenset(kept), frozenset(conflicts))


def with_unshown(label: Label, stored: Label, shown: frozenset[Structure]) -> Merged:
    """With the stored own structures and marks of out of view that the label lacks and are not `shown`.

    Pleura 0.1's extension, or a script, knows neither, so leaving one out is not deleting it.
    """
    lacking = stored.known - label.known - shown
    kept = frozenset(one for one in lacking if not isinstance(one, Organ) or one in stored.out_of_view)
    if not kept:
        return Merged(label)
    joined = label.joined_with(stored.only(kept))
    joined = replace(joined, out_of_view=joined.out_of_view | (kept & stored.out_of_view))
    return Merged(joined, frozenset(structure.key for structure in kept))


def replaced_edits(label: Label, stored: StoredLabel, window: Window) -> set[str]:
    """The stored edits that `window` never had, and that the label changes.

    Empty if the label holds any such edit exactly, because it then comes from another window.
    """
    sent, theirs = parts_of(label), checked_parts(stored)
    known = window.screen if window.known is None else window.known
    missed = {
        name
        for name in (theirs.keys() | known.keys()) - _only_accepted(stored)
        if theirs.get(name) not in (known.get(name), window.screen.get(name))
    }
    same = {name for name in missed if sent.get(name) == theirs.get(name)}
    return set() if any(name in theirs and theirs[name] not in MARKS for name in same) else missed - same


def reverted_edits(label: Label, stored: StoredLabel, window: Window) -> set[str]:
    """Those of `replaced_edits` that the label has exactly as `window` had them."""
    sent = parts_of(label)
    return {
        name for name in replaced_edits(label, stored, window) if sent.get(name) == window.screen.get(name)
    }


def undone_edits(label: Label, stored: StoredLabel, window: Window, earlier: Iterable[Label]) -> set[str]:
    """Those of `replaced_edits` of which the label takes back a good part.

    What the window had is sought among the `earlier` labels. If it is not there, any change counts.
    """
    undone = replaced_edits(label, stored, window)
    sought = undone - reverted_edits(label, stored, window)
    blank = Label(label.flat.with_array(np.zeros_like(label.flat.array)))
    for source in chain([blank], earlier) if sought else ():
        parts = parts_of(source)
        for name in [name for name in sought if parts.get(name) == window.screen.get(name)]:
            sought.remove(name)
            before, saved, sent = (_mask(one, name) for one in (source, stored.label, label))
            edit = before != saved
            if np.count_nonzero(edit & (sent == before)) < _LEAST_SHARE_UNDONE * np.count_nonzero(edit):
                undone.remove(name)
        if not sought:
            break
    return undone


def _mask(label: Label, name: str) -> np.ndarray:
    if name != UNREADABLE:
        return label.mask(structure_keyed(name))
    return np.zeros(label.grid.shape, bool) if label.unreadable is None else label.unreadable


def _only_accepted(stored: StoredLabel) -> set[str]:
    return {organ.key for organ, state in stored.states.items() if state is State.ACCEPTED}
