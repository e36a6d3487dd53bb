"""Joining a submitted label with the stored one, organ by organ, so that nobody's work is undone unawares."""

from typing import NamedTuple

from pleura.annotation.openings import Opening, checked_parts, parts_of
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.segments import UNREADABLE
from pleura.studies.states import State
from pleura.studies.store import StoredLabel


class Merged(NamedTuple):
    """`kept` names the parts that stay as stored, and `conflicts` those that both people have changed."""

    label: Label
    kept: frozenset[str] = frozenset()
    conflicts: frozenset[str] = frozenset()


def merge(label: Label, model_output: frozenset[Organ], stored: StoredLabel, opening: Opening) -> Merged:
    """A stored part stays if the person never had it on screen, or if only someone else has changed it.

    `model_output` names the submitted organs that are unchanged proposals. In a conflict the submitted
    part is used.
    """
    sent, theirs = parts_of(label), checked_parts(stored)
    known = theirs if opening.known is None else opening.known
    differing = {name for name in sent.keys() | theirs.keys() if sent.get(name) != theirs.get(name)}
    changed_by_others = {name for name in differing if theirs.get(name) != known.get(name)}
    changed = {name for name in differing if sent.get(name) != opening.screen.get(name)}
    changed -= {organ.key for organ in model_output}
    only_accepted = {organ.key for organ in Organ if stored.states[organ] is State.ACCEPTED}
    edited = {organ.key for organ in stored.version.checked} - only_accepted

    never_shown = differing - sent.keys() - opening.screen.keys()
    kept = never_shown | (changed_by_others - changed)
    conflicts = (changed_by_others & changed) - only_accepted
    # Either the person has undone their own edit, or a second window under their name never had it.
    conflicts |= {
        name for name in differing - kept if sent.get(name, "") == opening.other_screen.get(name)
    } & edited
    if not kept:
        return Merged(label, conflicts=frozenset(conflicts))

    # Where masks overlap the later one wins: a person's change comes after what was merely on screen.
    def precedence(organ: Organ) -> int:
        if organ.key in kept:
            return 2 if organ.key in changed_by_others else 0
        return 3 if organ.key in changed else 1

    checked = stored.only()
    sources = {organ: checked if organ.key in kept else label for organ in sorted(Organ, key=precedence)}
    merged = Label.from_masks(
        {organ: source.mask(organ) for organ, source in sources.items() if organ in source.traced},
        label.grid,
        absent=frozenset(organ for organ, source in sources.items() if organ in source.absent),
        unreadable=(checked if UNREADABLE in kept else label).unreadable,
    )
    result = parts_of(merged)
    overlapped = {name for name in kept & changed_by_others if result.get(name) != theirs.get(name)}
    conflicts |= overlapped - only_accepted - {Organ.SKIN.key}
    return Merged(merged, frozenset(kept), frozenset(conflicts))
