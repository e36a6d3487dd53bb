"""How a command shows a batch: a progress bar, and its failures at the end."""

import sys
from collections.abc import Iterable
from types import TracebackType
from typing import Self

import typer

from pleura.batch.tasks import Item, TaskRunner
from pleura.notices import PassedOver, failures_among


class Cohort(TaskRunner):
    """On leaving, lists what was passed over and what failed, and exits non-zero if anything failed.

    What is made of the good items, such as a table, is written inside the block:

        with Cohort(problems) as cohort:
            rows = cohort.map(measure, subjects, name=lambda subject: subject.id)
            write_table(path, COLUMNS, rows)
    """

    def progress(self, items: Iterable[Item], total: int, unit: str) -> Iterable[Item]:
        from tqdm import tqdm

        return tqdm(items, total=total, unit=unit, leave=False)

    def note(self, sentence: str) -> None:
        from tqdm import tqdm

        tqdm.write(sentence, file=sys.stderr)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if passed := [problem for problem in self.failures if isinstance(problem, PassedOver)]:
            print("Passed over:", *passed, sep="\n  ", file=sys.stderr)
        if failed := failures_among(self.failures):
            print(f"{len(failed)} failed:", *failed, sep="\n  ", file=sys.stderr)
            if error is None:
                raise typer.Exit(1)
