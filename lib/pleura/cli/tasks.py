"""A piece of a command's work, in a form that another process can carry out."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from pleura.errors import PleuraError

logger = logging.getLogger(__name__)


class Task(NamedTuple):
    """`work` can be pickled and returns JSON. `inputs` changes whenever its result would."""

    name: str
    work: Callable[[], Any]
    inputs: tuple[object, ...]
    outputs: tuple[Path, ...] = ()


class Outcome(NamedTuple):
    result: Any = None
    failure: str | None = None


def attempt(work: Callable[[], Any]) -> Outcome:
    try:
        return Outcome(work())
    except (PleuraError, OSError) as error:
        return Outcome(failure=str(error))
    except Exception as error:
        # Our fault or a library's, but no reason to lose the rest of the cohort.
        logger.debug("Unexpected failure", exc_info=True)
        return Outcome(failure=f"unexpected {type(error).__name__}: {error}")
