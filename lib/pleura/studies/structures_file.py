"""`structures.json`, in which a studies folder lists the lab's own structures."""

from codecs import BOM_UTF8
from functools import lru_cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from pleura.errors import PleuraError
from pleura.files import write_json
from pleura.imaging.new_structures import checked_table, new_structure
from pleura.imaging.structures import ONLY_ORGANS, OwnStructure, StructureTable
from pleura.studies.folder import StudiesFolder

STRUCTURES_FILE = "structures.json"

_TABLE = TypeAdapter(StructureTable)


def read_structures(studies: Path) -> StructureTable:
    """The folder's table as it is now; only the organs if it has no own structures."""
    try:
        return _parsed((studies / STRUCTURES_FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return ONLY_ORGANS


def add_structure(
    folder: StudiesFolder,
    name: str,
    *,
    is_sheet: bool | None = None,
    colour: str | None = None,
    terminology: str | None = None,
) -> OwnStructure:
    """Give the folder another structure. The arguments are those of `new_structure`."""
    with folder.lock("structures"):
        table = read_structures(folder.path)
        structure = new_structure(name, table, is_sheet=is_sheet, colour=colour, terminology=terminology)
        folder.raise_format()
        write_structures(folder, table.including([structure]))
    return structure


def write_structures(folder: StudiesFolder, table: StructureTable) -> None:
    """Hold the folder's lock `structures`."""
    write_json(folder.path / STRUCTURES_FILE, _TABLE.dump_python(table))


@lru_cache(maxsize=8)
def _parsed(content: bytes) -> StructureTable:
    try:
        return checked_table(_TABLE.validate_json(content.removeprefix(BOM_UTF8)).own)
    except (ValidationError, PleuraError) as error:
        cause = f"{error.errors()[0]['msg']}." if isinstance(error, ValidationError) else error
        raise PleuraError(f"{STRUCTURES_FILE} is damaged: {cause}") from error
