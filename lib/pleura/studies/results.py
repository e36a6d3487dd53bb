"""An output folder that knows which image each result came from, so that no other image's replaces it."""

import hashlib
import itertools
import logging
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from filelock import BaseFileLock, FileLock

from pleura.errors import PleuraError
from pleura.files import move, write_json
from pleura.studies.folder import read_side_file
from pleura.table_reading import read_table
from pleura.tables import write_table

logger = logging.getLogger(__name__)

RECORDS = ".sources"
REPLACED = "replaced"


@dataclass(frozen=True)
class ResultSource:
    """The image or images that a result is made from: where they lie, and a checksum of their content."""

    place: str
    checksum: Callable[[], str]

    @classmethod
    def of(cls, files: Iterable[Path], checksum: Callable[[], str] | None = None) -> Self:
        """The checksum is computed once, when needed; by default it is that of the files' bytes."""
        paths = sorted({file.resolve() for file in files})

        def of_bytes() -> str:
            return _digest(sorted(_digest([path.read_bytes()]).encode() for path in paths))

        # A digest, since a folder's name may be a patient's.
        return cls(_digest(map(os.fsencode, paths)), cache(checksum or of_bytes))


class ResultFolder:
    """What happens to a file that is in a new result's way depends on where it came from.

    One from the same image is replaced. One from another image stays, and the new result is refused. One
    of unknown origin, one that someone has edited, and one whose image has since changed in place are moved
    to `replaced/`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    def check(self, source: ResultSource, *results: Path) -> None:
        """Raise if one of these files or folders holds another image's result. Writes nothing."""
        for result in results:
            record = read_side_file(self._beside_record(result, ".json")) if result.exists() else {}
            if record and record.get("place") != source.place and record.get("checksum") != source.checksum():
                raise another_images_result(result)

    def is_unknown(self, result: Path) -> bool:
        """Whether it exists with no record of its image."""
        return result.exists() and not read_side_file(self._beside_record(result, ".json"))

    @contextmanager
    def writing(self, source: ResultSource, *results: Path) -> Iterator[None]:
        """Write these files or folders inside the block. Safe beside other processes."""
        with ExitStack() as locks:
            for result in sorted(results):
                locks.enter_context(self._lock(result))
            self.check(source, *results)
            for result in results:
                earlier = read_side_file(self._beside_record(result, ".json"))
                is_ours = earlier.get("checksum") == source.checksum()
                if result.exists() and not (is_ours and earlier.get("content") in (None, _content(result))):
                    self._set_aside(result)
                self._record(result, source, None)
            yield
            for result in results:
                self._record(result, source, _content(result))

    def update_table(
        self,
        name: str,
        columns: Sequence[str],
        rows: Sequence[Mapping[str, object]],
        numbers: Collection[str],
        outdated: Collection[str] = (),
        required: Collection[str] = (),
    ) -> None:
        """Add rows to a table. They replace the earlier rows that have the same value in the first column.

        Earlier rows whose first cell is `outdated` go too. `numbers` are the columns that hold numbers.
        Columns that a user has added are kept. An earlier table needs only the `required` ones, if given.
        """
        path, key = self.path / name, columns[0]
        new = {name.strip() for name in (*outdated, *(str(row[key]) for row in rows))}
        with self._lock(path):
            try:
                earlier = (
                    [row.cells for row in read_table(path, required or columns)] if path.exists() else []
                )
            except PleuraError:
                self._set_aside(path)
                earlier = []
            kept = [
                {column: _number(cell) if column in numbers else cell for column, cell in row.items()}
                for row in earlier
                if row[key] not in new
            ]
            write_table(path, list(dict.fromkeys(itertools.chain(columns, *kept))), [*kept, *rows])

    def _record(self, result: Path, source: ResultSource, content: str | None) -> None:
        record = {"place": source.place, "checksum": source.checksum(), "content": content}
        write_json(self._beside_record(result, ".json"), record)

    def _beside_record(self, result: Path, suffix: str) -> Path:
        return self.path / RECORDS / f"{result.absolute().relative_to(self.path)}{suffix}"

    def _lock(self, result: Path) -> BaseFileLock:
        return FileLock(self._beside_record(result, ".lock"))

    def _set_aside(self, result: Path) -> None:
        relative = result.absolute().relative_to(self.path)
        places = (self.path / REPLACED / str(number) / relative for number in itertools.count(1))
        free = next(place for place in places if not place.exists())
        free.parent.mkdir(parents=True, exist_ok=True)
        move(result, free)
        logger.warning("%s was edited or may belong to another image, so it was moved to %s.", result, free)


def another_images_result(result: Path) -> PleuraError:
    return PleuraError(
        f"{result} is the result of another image. Choose another output folder, or remove it first."
    )


def _content(result: Path) -> str | None:
    return _digest([result.read_bytes()]) if result.is_file() else None


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:32]


def _number(cell: str) -> object:
    with suppress(ValueError):
        return int(cell)
    with suppress(ValueError):
        return float(cell)
    return cell
