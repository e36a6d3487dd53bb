"""A measured figure: its value, its interval, the labels that it rests on, and what a reader must know."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

# How a label was made.
TRACED = "traced"
ACCEPTED = "model, accepted"
STORED = "model, stored"
SEGMENTED = "segmented"
DRAFTED = "drafted from the lung"
PROPAGATED = "propagated"
PROPAGATED_FROM_MODEL = "propagated from a segmented phase"


class Derivation(NamedTuple):
    """How one organ's label in one phase came about. What is not known is empty."""

    method: str
    state: str = ""
    annotator: str = ""
    model: str = ""
    confidence: float | None = None
    flags: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Quantity:
    """`value` plus or minus `margin` is a 90% interval. It is `predicted` if any label behind it is."""

    value: float
    margin: float = 0.0
    predicted: bool = False
    flags: frozenset[str] = frozenset()
    derivations: frozenset[Derivation] = frozenset()

    @classmethod
    def resting_on(cls, value: float, margin: float, parts: Iterable["Quantity"]) -> Self:
        parts = list(parts)
        return cls(
            float(value),
            float(margin),
            any(part.predicted for part in parts),
            frozenset().union(*(part.flags for part in parts)),
            frozenset().union(*(part.derivations for part in parts)),
        )

    def flagged(self, *flags: str) -> Self:
        return replace(self, flags=self.flags.union(flags))

    @property
    def basis(self) -> str:
        return "predicted" if self.predicted else "submitted"

    @property
    def is_negative(self) -> bool:
        """Whether the whole interval lies below zero."""
        return self.value + self.margin < 0


def rounded(value: float, margin: float) -> tuple[str, str]:
    """Both as text, to the margin's first digit. The margin is rounded up.

    >>> rounded(186.4, 12.3), rounded(-0.04, 0.32)
    (('190', '20'), ('0.0', '0.4'))
    """
    if not 0 < margin < math.inf:
        return f"{value:z.3g}", "0" if margin == 0 else "\N{INFINITY}"
    digits = -math.floor(math.log10(margin))
    steps = math.ceil(round(margin * 10**digits, 6))
    if steps == 10:
        digits, steps = digits - 1, 1
    return f"{round(value, digits):z.{max(digits, 0)}f}", f"{steps / 10**digits:.{max(digits, 0)}f}"
