"""What is known about one structure in one phase, and what may be done with it."""

from collections.abc import Mapping
from enum import StrEnum

from pleura.imaging.label import AnyStructure, Label
from pleura.imaging.organs import ORGANS
from pleura.imaging.structures import Structure


class State(StrEnum):
    UNTRACED = "untraced"
    ABSENT = "absent"
    OUT_OF_VIEW = "out_of_view"
    PREDICTED = "predicted"
    UNSEEN = "unseen"  # accepted in bulk, without being shown
    ACCEPTED = "accepted"  # looked at and left unchanged
    EDITED = "edited"  # imported tracings too
    REVIEWED = "reviewed"


# A person vouches for these: they seed propagation, count as done, are trained on and are exported.
CHECKED = frozenset({State.ABSENT, State.OUT_OF_VIEW, State.ACCEPTED, State.EDITED, State.REVIEWED})
# A model must not be scored against its own output.
SCORABLE = frozenset({State.EDITED, State.REVIEWED})
# The voxels are as a model gave them.
MODEL_OUTPUT = frozenset({State.PREDICTED, State.UNSEEN, State.ACCEPTED})


class States(dict[Structure, State]):
    """States by structure. One that is not listed is untraced, since structures can be added at any time."""

    def __missing__(self, structure: Structure) -> State:
        return State.UNTRACED


UNTRACED_ORGANS = States(dict.fromkeys(ORGANS, State.UNTRACED))


def states_of(label: Label, traced: State | Mapping[AnyStructure, State]) -> States:
    """The states of all organs and of the label's own structures, given those of the traced ones."""
    # A plain dict, so that a traced structure without a state is an error.
    given: dict[Structure, State] = (
        dict.fromkeys(label.traced, traced) if isinstance(traced, State) else dict(traced.items())
    )
    known = States((structure, given[structure]) for structure in label.traced)
    known |= dict.fromkeys(label.absent, State.ABSENT) | dict.fromkeys(label.out_of_view, State.OUT_OF_VIEW)
    return States(UNTRACED_ORGANS | dict(sorted(known.items())))


def organs_in(states: Mapping[Structure, State], wanted: frozenset[State]) -> frozenset[Structure]:
    """The structures that are in one of these states."""
    return frozenset(structure for structure, state in states.items() if state in wanted)


def summarise(states: Mapping[Structure, State]) -> str:
    """Such as `edited: liver; accepted: skin, spleen`."""
    groups = {state: [one.key for one in sorted(states) if states[one] is state] for state in reversed(State)}
    return "; ".join(f"{state}: {', '.join(names)}" for state, names in groups.items() if names)
