"""The loop that commands run over many subjects or files."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

import typer

from pleura.cli.tasks import Outcome, Task, attempt

Item = TypeVar("Item")
Result = TypeVar("Result")


class Cohort:
    """Shows progress and goes on past a bad item. On leaving, lists the failures and exits non-zero.

    What is made of the good items, such as a table, is written inside the block:

        with Cohort(problems) as cohort:
            rows = cohort.map(measure, subjects, name=lambda subject: subject.id)
            write_table(path, COLUMNS, rows)
    """

    def __init__(self, problems: Iterable[object] = ()) -> None:
        """`problems` are failures met before the loop, such as files that could not be listed."""
        self.failures = [str(problem) for problem in problems]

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
        """The tasks that succeed, with their results. With a Dask `scheduler` they come in any order."""
        return self._successes(
            _resumed(tasks, scheduler, journal) if scheduler else _here(tasks), len(tasks), unit
        )

    def _successes(
        self, outcomes: Iterable[tuple[Task, Outcome]], total: int, unit: str
    ) -> Iterator[tuple[Task, Any]]:
        from tqdm import tqdm

        for task, (result, failure) in tqdm(outcomes, total=total, unit=unit, leave=False):
            if failure is None:
                yield task, result
            else:
                self.failures.append(f"{task.name}: {failure}")

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if not self.failures:
            return
        print(f"{len(self.failures)} failed:", *self.failures, sep="\n  ", file=sys.stderr)
        if error is None:
            raise typer.Exit(1)


def _here(tasks: Sequence[Task]) -> Iterator[tuple[Task, Outcome]]:
    return ((task, attempt(task.work)) for task in tasks)


def _resumed(tasks: Sequence[Task], scheduler: str, path: Path) -> Iterator[tuple[Task, Outcome]]:
    from pleura.cli import cluster
    from pleura.cli.journal import Journal

    journal, left = Journal(path), []
    for task in tasks:
        if outcome := journal.find(task):
            yield task, outcome
        else:
            left.append(task)
    if len(left) < len(tasks):
        print(f"{len(tasks) - len(left)} of {len(tasks)} were done before.", file=sys.stderr)
    for task, outcome in cluster.run(scheduler, left) if left else ():
        if outcome.failure is None:
            journal.record(task, outcome.result)
        yield task, outcome
