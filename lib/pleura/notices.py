"""Telling what was passed over on purpose from what failed."""

from collections.abc import Iterable


class PassedOver(str):
    """A sentence in a list of problems that names something of no use here, such as a localiser.

    It is listed like any other problem, but no command fails because of it.
    """

    __slots__ = ()


def failures_among(problems: Iterable[str]) -> list[str]:
    return [problem for problem in problems if not isinstance(problem, PassedOver)]
