"""Pieces of work that run in this process or on Dask, and the journal that lets a run resume."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pleura.errors import PleuraError
from pleura.studies.folder import signature_of

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")


class Task(NamedTuple):
    """`work` can be pickled and returns JSON. `inputs` changes whenever its result would."""

    name: str
    work: Callable[[], Any]
    inputs: tuple[object, ...]
    outputs: tuple[Path, ...] = ()


class Outcome(NamedTuple):
    result: Any = None
    failure: str | None = None


class TaskRunner:
    """Runs tasks, goes on past those that fail, and keeps a sentence for each in `failures`.

    It reports through `progress` and `note`, which the command line overrides.
    """

    def __init__(self, problems: Iterable[object] = ()) -> None:
        """`problems` are failures met beforehand, such as files that could not be listed."""
        self.failures = [problem if isinstance(problem, str) else str(problem) for problem in problems]

    def map(
        self,
        work: Callable[[Item], Result],
        items: Iterable[Item],
        *,
        name: Callable[[Item], str] = str,
        unit: str = "subject",
    ) -> list[Result]:
        """The results of the items that succeed, in order."""
        tasks = [Task(name(item), partial(work, item), ()) for item in items]
        return [result for _, result in self._successes(_here(tasks), len(tasks), unit)]

    def run(
        self, tasks: Sequence[Task], scheduler: str | None, journal: Path, *, unit: str
    ) -> Iterator[tuple[Task, Any]]:
        """The tasks that succeed, with their results.

        With a Dask `scheduler` they come in any order, and those in the `journal` are not done again.
        """
        outcomes = self._on_cluster(tasks, scheduler, Journal(journal)) if scheduler else _here(tasks)
        return self._successes(outcomes, len(tasks), unit)

    def progress(self, items: Iterable[Item], total: int, unit: str) -> Iterable[Item]:
        return items

    def note(self, sentence: str) -> None:
        logger.info(sentence)

    def _successes(
        self, outcomes: Iterable[tuple[Task, Outcome]], total: int, unit: str
    ) -> Iterator[tuple[Task, Any]]:
        for task, (result, failure) in self.progress(outcomes, total, unit):
            if failure is None:
                yield task, result
            else:
                self.failures.append(f"{task.name}: {failure}")

    def _on_cluster(
        self, tasks: Sequence[Task], scheduler: str, journal: "Journal"
    ) -> Iterator[tuple[Task, Outcome]]:
        from pleura.batch import cluster

        left = []
        for task in tasks:
            if outcome := journal.find(task):
                yield task, outcome
            else:
                left.append(task)
        if len(left) < len(tasks):
            self.note(f"{len(tasks) - len(left)} of {len(tasks)} were done before.")
        for task, outcome in cluster.run(scheduler, left, self.note) if left else ():
            if outcome.failure is None:
                journal.record(task, outcome.result)
            yield task, outcome


def attempt(work: Callable[[], Any]) -> Outcome:
    try:
        return Outcome(work())
    except (PleuraError, OSError) as error:
        return Outcome(failure=str(error))
    except Exception as error:
        # Our fault or a library's, but no reason to lose the rest of the cohort.
        logger.debug("Unexpected failure", exc_info=True)
        return Outcome(failure=f"unexpected {type(error).__name__}: {error}")


def _here(tasks: Sequence[Task]) -> Iterator[tuple[Task, Outcome]]:
    return ((task, attempt(task.work)) for task in tasks)


class Journal:
    """A line for each finished task. It counts only while the task's inputs and outputs stay as they were."""

    def __init__(self, path: Path) -> None:
        self._path, self._release = path, version("pleura")
        self._results: dict[str, Any] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        for line in path.read_bytes().splitlines():
            # A crash may have cut a line short.
            with suppress(ValueError):
                key, self._results[key] = json.loads(line)

    def find(self, task: Task) -> Outcome | None:
        with suppress(KeyError, FileNotFoundError):
            return Outcome(self._results[self._key(task)])
        return None

    def record(self, task: Task, result: Any) -> None:
        # A network file system may not show a worker's file here yet. The task is then merely done again.
        with suppress(FileNotFoundError), self._path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps([self._key(task), result]))

    def _key(self, task: Task) -> str:
        marks = (
            self._release,
            task.inputs,
            [path.name for path in task.outputs],
            signature_of(*task.outputs),
        )
        return hashlib.sha256(repr(marks).encode()).hexdigest()[:24]
