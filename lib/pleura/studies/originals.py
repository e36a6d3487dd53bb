"""`labels/original`, where MONAI Label keeps a model's prediction for an image. It is never a tracing."""

import json
from pathlib import Path

from pleura.errors import PleuraError
from pleura.files import delete
from pleura.imaging.formats import EXTENSIONS, extension_of, read_header
from pleura.imaging.label import Label
from pleura.imaging.label_files import write_label, written_by_pleura
from pleura.studies.folder import NotFoundError
from pleura.studies.history import History, copy_file, digest_of, read_named
from pleura.studies.provenance import state_notes
from pleura.studies.states import State
from pleura.studies.stock_index import indexed_label
from pleura.studies.structures_file import read_structures
from pleura.studies.subjects import Phase

_NOTE = "pleura_original"


def original_file(studies: Path, phase_id: str) -> Path | None:
    files = (studies / "labels" / "original" / (phase_id + extension) for extension in EXTENSIONS)
    return next(filter(Path.is_file, files), None)


def read_original(studies: Path, phase: Phase, checksum: str) -> Label:
    file = original_file(studies, phase.id)
    if file is None:
        raise NotFoundError(f"{phase.id} has no label with the tag 'original'.")
    if (note := read_header(file).notes.get(_NOTE)) and checksum not in note:
        raise NotFoundError(f"The original label of {phase.id} was predicted for an image that has changed.")
    names = () if written_by_pleura(file) else indexed_label(studies, phase.id, "original")[0]
    return read_named(file, phase.grid, names, read_structures(studies))


def write_original(studies: Path, phase: Phase, checksum: str, label: Label, model: str) -> None:
    """Replace the prediction. A file that another program left there moves to the history folder."""
    path = studies / "labels" / "original" / f"{phase.id}.nii.gz"
    earlier = original_file(studies, phase.id)
    if earlier and not _is_ours(earlier):
        name = f"original-{digest_of(earlier)[:8]}{extension_of(earlier.name)}"
        copy_file(earlier, History(studies, phase.id).folder / name)
    notes = state_notes(label, dict.fromkeys(label.traced, State.PREDICTED))
    write_label(label, path, notes=notes | {_NOTE: json.dumps({"model": model, "image_checksum": checksum})})
    if earlier and earlier != path:
        delete(earlier)


def _is_ours(file: Path) -> bool:
    try:
        return _NOTE in read_header(file).notes
    except PleuraError:
        return False
