"""`manifest.csv`, which says of each exported structure who checked it, when, and which model proposed it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TypedDict

from pleura.analysis.measures import LabelledPhase
from pleura.imaging.structures import Structure
from pleura.studies.double_readings import DoubleReadings
from pleura.studies.provenance import LoggedProposal
from pleura.studies.reading_pairs import READING_SOURCE, second_store
from pleura.studies.results import ResultFolder
from pleura.studies.saves import Save, saves_of
from pleura.studies.states import CHECKED, MODEL_OUTPUT, State
from pleura.studies.store import Studies
from pleura.studies.subjects import Phase, Subject

MANIFEST_FILE = "manifest.csv"
UNKNOWN = "unknown"


class ManifestRow(TypedDict, total=False):
    id: str
    subject: str
    structure: str
    state: str
    checked_by: str
    checked_at: str
    reviewed_by: str
    reviewed_at: str
    model: str
    version: int


def manifest_rows(
    studies: Studies, subject: Subject, phase: Phase, exported: LabelledPhase, predicted_by: str | None
) -> list[ManifestRow]:
    """A row for each structure. `predicted_by` names the model that has just made the unchecked ones."""
    saves, rows = saves_of(studies, phase), []
    checksum = (saves[-1].version.image_checksum or studies.checksum(phase)) if saves else ""
    proposals = list(studies.proposed.entries(checksum)) if saves else []
    second_readings = _settled_readings(studies, subject, phase, saves)
    for structure in sorted(exported.label.known):
        row = ManifestRow(id=phase.id, subject=subject.id, structure=structure.key)
        if predicted_by is not None and structure not in exported.submitted:
            row.update({"state": State.PREDICTED.value, "model": predicted_by})
        else:
            row.update(_stored(structure, saves, second_readings, proposals))
        rows.append(row)
    return rows


def add_to_manifest(folder: ResultFolder, rows: Sequence[ManifestRow]) -> None:
    """The rows of other phases, from earlier exports to the folder, stay."""
    folder.update_table(MANIFEST_FILE, tuple(ManifestRow.__annotations__), rows, numbers=("version",))


def _settled_readings(
    studies: Studies, subject: Subject, phase: Phase, saves: Sequence[Save]
) -> dict[int, list[Save]]:
    """By their ids, the saves of the independent readings from which the label may have taken a mask."""
    if not any(map(_is_settlement, saves)):
        return {}
    readings = DoubleReadings(studies)
    settled = [reading for reading in readings.of_subject(subject.id) if reading.settled]
    return {reading.id: saves_of(second_store(readings, reading), phase) for reading in settled}


def _is_settlement(save: Save) -> bool:
    return save.version.source in ("review", READING_SOURCE)


def _stored(
    structure: Structure,
    saves: Sequence[Save],
    second_readings: Mapping[int, Sequence[Save]],
    proposals: Sequence[LoggedProposal],
) -> ManifestRow:
    """A later save by someone else, of another organ, does not make this one theirs."""
    current = saves[-1]
    state, mask = current.version.states[structure], current.masks.get(structure)

    def holds(save: Save) -> bool:
        return save.masks.get(structure) == mask and bool(mask or save.version.states[structure] is state)

    start, reading = next(index for index, save in enumerate(saves) if holds(save)), 0
    if _is_settlement(saves[start]):
        reading = next((key for key, own in second_readings.items() if own and holds(own[-1])), 0)
    if reading:
        saves = [*second_readings[reading], *saves[start:]]
    same = [save.version for save in saves if holds(save)]
    row = ManifestRow(state=state.value, version=current.version.number)
    if state in CHECKED:
        first = next(version for version in same if structure in version.checked)
        row.update({"checked_by": first.author, "checked_at": first.time})
    if structure in current.version.reviewed:
        first = next(version for version in same if structure in version.reviewed)
        row.update({"reviewed_by": first.author, "reviewed_at": first.time})
    if mask:
        row["model"] = _model(structure, mask, saves, proposals, reading)
    return row


def _model(
    structure: Structure, mask: str, saves: Sequence[Save], proposals: Sequence[LoggedProposal], reading: int
) -> str:
    """The model whose proposal the mask is, or was corrected from. Empty if it was drawn without one."""
    offered = [entry for entry in proposals if entry.mark[0] == structure]
    if unchanged := [entry for entry in offered if entry.mark[1] == mask]:
        return unchanged[0].model or UNKNOWN
    # A settlement may go back to an earlier mask, to which the saves in between added nothing.
    saves = saves[: 1 + next(index for index, save in enumerate(saves) if save.masks.get(structure) == mask)]
    for index, save in reversed(list(enumerate(saves))):
        is_new = index == 0 or saves[index - 1].masks.get(structure) != save.masks.get(structure)
        if save.version.source == "import" and is_new and save.version.states[structure] is State.EDITED:
            break
        if structure.key in save.version.changes or save.version.states[structure] in MODEL_OUTPUT:
            seconds = datetime.fromisoformat(save.version.time).timestamp()
            before = [entry for entry in offered if entry.seconds <= seconds]
            kept = [entry for entry in before if entry.mark[1] == save.masks.get(structure)]
            shown = [entry for entry in reversed(before) if entry.reading == reading]
            return next((entry.model for entry in (*kept, *shown)), "") or UNKNOWN
    return ""
