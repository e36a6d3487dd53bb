"""What is known about one organ in one phase, and what may be done with it."""

from collections.abc import Mapping
from enum import StrEnum

from pleura.imaging.label import Label
from pleura.imaging.organs import Organ


class State(StrEnum):
    UNTRACED = "untraced"
    ABSENT = "absent"
    PREDICTED = "predicted"
    UNSEEN = "unseen"  # accepted in bulk, without being shown
    ACCEPTED = "accepted"  # looked at and left unchanged
    EDITED = "edited"  # imported tracings too
    REVIEWED = "reviewed"


# A person vouches for these: they seed propagation, count as done, are trained on and are exported.
CHECKED = frozenset({State.ABSENT, State.ACCEPTED, State.EDITED, State.REVIEWED})
# A model must not be scored against its own output.
SCORABLE = frozenset({State.EDITED, State.REVIEWED})
# The voxels are as a model gave them.
MODEL_OUTPUT = frozenset({State.PREDICTED, State.UNSEEN, State.ACCEPTED})


def states_of(label: Label, traced: State | Mapping[Organ, State]) -> dict[Organ, State]:
    """Every organ's state, given that of the traced ones; the label itself says which are absent."""
    states = dict.fromkeys(Organ, State.UNTRACED) | dict.fromkeys(label.absent, State.ABSENT)
    return states | {organ: traced if isinstance(traced, State) else traced[organ] for organ in label.traced}


def organs_in(states: Mapping[Organ, State], wanted: frozenset[State]) -> frozenset[Organ]:
    return frozenset(organ for organ, state in states.items() if state in wanted)


def summarise(states: Mapping[Organ, State]) -> str:
    """Such as `edited: liver; accepted: skin, spleen`."""
    groups = {state: [organ.key for organ in Organ if states[organ] is state] for state in reversed(State)}
    return "; ".join(f"{state}: {', '.join(organs)}" for state, organs in groups.items() if organs)
