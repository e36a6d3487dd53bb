"""Taking an own structure out of a studies folder again, as after a mistyped name."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pleura.errors import PleuraError
from pleura.imaging.formats import extension_of, stem_of
from pleura.imaging.structures import OwnStructure, StructureTable
from pleura.studies.double_readings import DoubleReadings
from pleura.studies.history import FOUND, History, digest_of
from pleura.studies.states import State
from pleura.studies.store import Studies
from pleura.studies.structures_file import write_structures

_MOST_LISTED = 10


def remove_structure(studies: Studies, name: str) -> OwnStructure:
    """Refused while a current label traces or marks it. No label changes, and neither does the history."""
    with studies.lock("structures"):
        table = studies.structures
        if not isinstance(structure := table[name], OwnStructure):
            raise PleuraError(f"{structure.key} is one of the seven organs, which cannot be removed.")
        readings = DoubleReadings(studies)
        using = list(_labels_using(studies.path, structure))
        for reading in readings.all():
            found = _labels_using(readings.folder(reading.id), structure)
            using += [f"{label_id} (reading {reading.id})" for label_id in found]
        if using:
            more = f" and {len(using) - _MOST_LISTED} more" if len(using) > _MOST_LISTED else ""
            raise PleuraError(
                f"{structure.key} is traced or marked in {', '.join(using[:_MOST_LISTED])}{more}, so it was "
                "not removed. Delete it from those labels first."
            )
        write_structures(studies, StructureTable(tuple(one for one in table.own if one != structure)))
    return structure


def _labels_using(folder: Path, structure: OwnStructure) -> Iterator[str]:
    """By their files and not by the images, so that withheld and orphaned labels count too."""
    names = (file.name for file in (folder / "labels" / "final").glob("[!.]*"))
    for label_id in sorted({stem_of(name) for name in names if extension_of(name)}):
        history = History(folder, label_id)
        versions = history.versions()
        saved = {version.digest for version in versions if version.source != FOUND}
        current = versions[-1:]
        # A file that was put there may have a segment of which no record knows.
        for file in (file for file in history.final_files() if digest_of(file) not in saved):
            with suppress(PleuraError):
                current.append(history.describe(file, 0, None, is_first=not saved))
        if any(version.states[structure] is not State.UNTRACED for version in current):
            yield label_id
