"""`structures/<id>/<name>.nii.gz`: own structures beside a flat map, which has no values for them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pleura.imaging.formats import extension_of, stem_of, write_volume
from pleura.imaging.label import Label
from pleura.imaging.label_files import read_segments
from pleura.imaging.structures import OwnStructure, StructureTable
from pleura.studies.results import ResultFolder, ResultSource

FOLDER = "structures"


def write_own_masks(
    results: ResultFolder, source: ResultSource, phase_id: str, label: Label, notes: Mapping[str, str]
) -> None:
    """An earlier result for a structure that is no longer traced is removed."""
    folder = results.path / FOLDER / phase_id
    masks = {folder / f"{structure.key}.nii.gz": label.own[structure] for structure in label.traced_own}
    outdated = [
        file for file in folder.glob("*.nii.gz") if file not in masks and not results.is_unknown(file)
    ]
    with results.writing(source, *masks, *outdated):
        for file, mask in masks.items():
            write_volume(label.flat.with_array(mask), file, notes=notes)
        for file in outdated:
            file.unlink(missing_ok=True)


def with_own_masks(label: Label, output: Path, phase_id: str, structures: StructureTable) -> Label:
    """With the masks that an output folder has for this phase."""
    own = dict(label.own)
    for file in sorted((output / FOLDER / phase_id).glob("[!.]*")):
        structure = structures.named(stem_of(file.name)) if extension_of(file.name) else None
        if isinstance(structure, OwnStructure):
            own[structure] = read_segments(file, label.grid, {1: structure.key})[0].mask
    return replace(label, own=own)
