"""Keeping labels attached whose images Pleura 0.1 read differently from today.

It took a NIfTI's sform where Slicer takes the qform, kept the unused bits of DICOM pixels, dropped locations
whose flip angle differed, and made cycles of other contrasts. A label's checksum finds its voxels among
today's phases, so none of the former rules for sorting DICOM files is needed here.
"""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pleura.errors import PleuraError
from pleura.files import delete, write_json
from pleura.imaging.formats import ImageHeader, read_header, stem_of
from pleura.imaging.label import Label
from pleura.imaging.label_files import placement_of
from pleura.imaging.organs import Organ
from pleura.imaging.placement import Placement
from pleura.imaging.structures import Structure
from pleura.imaging.volume import Volume
from pleura.studies.discovery import DicomPhase
from pleura.studies.folder import read_json
from pleura.studies.history import History, Version, digest_of, read_named
from pleura.studies.people import PEOPLE_FILE
from pleura.studies.states import State
from pleura.studies.subjects import Phase, checksum_of

if TYPE_CHECKING:
    from pleura.studies.store import Studies

logger = logging.getLogger(__name__)

_DICOM_ID = "dicom-"
# In `.pleura`, once every label has been compared with its phase's voxels.
_COMPARED = "dicom-labels-compared.json"


@lru_cache(maxsize=4096)
def drawn_on_former_reading(phase: Phase, checksum: str, label_file: Path) -> bool:
    """Whether a label's image checksum is that of this phase as it was formerly read."""
    if not isinstance(phase, DicomPhase):
        image = phase.read() if phase.grid.other_affines else None
        return image is not None and any(
            checksum_of(Volume(image.array, affine)) == checksum for affine in phase.grid.other_affines
        )
    image, regions = phase.stack.read(unused_bits=True), [_whole(phase).region]
    with suppress(PleuraError):
        if placement := _placement(read_header(label_file), phase):
            regions.append(placement.region)
    return any(checksum_of(image.with_array(image.array[region])) == checksum for region in regions)


@dataclass(frozen=True, eq=False)
class _FormerLabel:
    """The current label under an id, and where it lies on the phase that has its voxels today."""

    id: str
    history: History
    version: Version
    phase: DicomPhase
    placement: Placement


def attach_former_labels(studies: Studies) -> list[str]:
    """Move the labels of DICOM phases whose id has changed, and extend those whose scan has gained slices.

    Returns a sentence for each that could not be. Writes nothing in a folder without DICOM labels.
    """
    final = studies.path / "labels" / "final"
    ids = sorted({stem_of(file.name) for file in final.glob(f"{_DICOM_ID}*")})
    phases = {p.id: p for subject in studies.subjects for p in subject.phases if isinstance(p, DicomPhase)}
    marker = studies.private / _COMPARED
    if marker.exists():
        ids = [label_id for label_id in ids if label_id not in phases]
    if not (ids and phases):
        return []
    try:
        with studies.lock("former-readings"):
            problems = _attach(studies, _displaced(studies, ids, phases))
            if not problems and not marker.exists():
                write_json(marker, {})
            return problems
    except OSError as error:
        return [
            f"The label of {label.id} belongs to {label.phase.id}, and cannot be moved: {error.strerror}."
            for label in _displaced(studies, ids, phases)
            if label.id != label.phase.id
        ]


def _displaced(studies: Studies, ids: Sequence[str], phases: dict[str, DicomPhase]) -> list[_FormerLabel]:
    found = []
    for label_id in ids:
        # A label that cannot be read, or has no image, is listed by the store.
        with suppress(PleuraError, FileNotFoundError):
            label = _located(studies, label_id, phases)
            if label and not (label.id == label.phase.id and label.placement.is_whole):
                found.append(label)
    return found


def _located(studies: Studies, label_id: str, phases: dict[str, DicomPhase]) -> _FormerLabel | None:
    """None for a label that is evidently in its place, or whose voxels no phase has."""
    history, own = History(studies.path, label_id), phases.get(label_id)
    digests = set(map(digest_of, history.final_files()))
    version = next((version for version in reversed(history.versions()) if version.digest in digests), None)
    # The phases of a multi-frame file share one signature.
    if version is None or (own and own.signature == version.image_signature and len(own.files) > 1):
        return None
    file = history.folder / version.file
    header = read_header(file)
    for phase in sorted(phases.values(), key=lambda phase: phase is not own):
        if placement := _placement(header, phase):
            if studies.checksum(phase) == version.image_checksum:
                # It was cropped by whoever saved it, not by the former reading.
                return (
                    None if phase is own else _FormerLabel(label_id, history, version, phase, _whole(phase))
                )
            if drawn_on_former_reading(phase, version.image_checksum, file):
                return _FormerLabel(label_id, history, version, phase, placement)
    return None


def _placement(header: ImageHeader, phase: Phase) -> Placement | None:
    placement = placement_of(header, phase.grid)
    return placement if placement and placement.is_inside else None


def _whole(phase: Phase) -> Placement:
    return Placement((0, 1, 2), (False,) * 3, (0, 0, 0), phase.grid.shape, phase.grid.shape)


def _attach(studies: Studies, labels: Sequence[_FormerLabel]) -> list[str]:
    by_phase: dict[DicomPhase, list[_FormerLabel]] = defaultdict(list)
    for label in sorted(labels, key=lambda label: label.id != label.phase.id):
        by_phase[label.phase].append(label)
    problems = []
    while by_phase:
        # One label's new id may be another's old one, so that one goes first.
        leaving = {label.id for parts in by_phase.values() for label in parts if label.id != label.phase.id}
        phase = min(by_phase, key=lambda phase: phase.id in leaving)
        parts = by_phase.pop(phase)
        try:
            _attach_parts(studies, phase, parts)
        except PleuraError as error:
            problems.append(f"The label of {parts[-1].id} belongs to {phase.id}, and was not moved. {error}")
    return problems


def _attach_parts(studies: Studies, phase: DicomPhase, parts: list[_FormerLabel]) -> None:
    first, target = parts[0], History(studies.path, phase.id)
    if first.id != phase.id and target.final_files():
        raise PleuraError("That phase has a label already. Remove one of the two from labels/final.")
    _keep_person(studies, phase, parts)
    if first.id != phase.id and target.versions() in ([], first.history.versions()):
        with studies.lock("labels"):
            first.history.hand_over(target)
        logger.warning("The label of %s is now that of %s, which has the same voxels.", first.id, phase.id)
        parts = [replace(first, id=phase.id, history=target), *parts[1:]]
    if len(parts) == 1 and parts[0].id == phase.id and first.placement.is_whole:
        return
    label, states = _joined(parts)
    version = first.version
    studies.save_label(
        phase,
        label,
        states,
        author=version.author,
        source="migration",
        as_reviewer=True,
        review=version.review,
    )
    for file in [file for part in parts if part.id != phase.id for file in part.history.final_files()]:
        delete(file)
    logger.warning("The label of %s was drawn on part of its slices. Trace the others.", phase.id)


def _joined(parts: Sequence[_FormerLabel]) -> tuple[Label, dict[Structure, State]]:
    """One label on the whole grid. Slices that nobody has seen are unreadable if a tracing runs into them."""
    from scipy import ndimage

    grid = parts[0].phase.grid
    flat, (seen, unreadable) = np.zeros(grid.shape, np.uint8), np.zeros((2, *grid.shape), bool)
    states: dict[Structure, State] = {}
    absent: set[Structure] = set(Organ)
    for part in parts:
        if seen[part.placement.region].any():
            raise PleuraError(
                "Another label covers the same slices. Remove one of the two from labels/final."
            )
        label = read_named(part.history.folder / part.version.file, grid, part.version.names)
        seen[part.placement.region] = True
        flat |= label.flat.array
        unreadable |= False if label.unreadable is None else label.unreadable
        absent &= label.absent
        for organ in label.traced:
            both = (part.version.states[organ], states.get(organ, State.REVIEWED))
            states[organ] = min(both, key=list(State).index)
    if flat[ndimage.binary_dilation(~seen)].any():
        unreadable |= ~seen
    return Label(
        Volume(flat, grid.affine), frozenset(absent), unreadable if unreadable.any() else None
    ), states


def _keep_person(studies: Studies, phase: Phase, parts: Sequence[_FormerLabel]) -> None:
    """Give the phase's subject the code that `people.json` has for a label's former subject."""
    subject_id, present = studies.locate(phase.id)[0].id, {subject.id for subject in studies.subjects}
    for former in {part.id.partition("_")[0] for part in parts} - {subject_id}:
        with studies.lock("people"):
            people = read_json(studies.path / PEOPLE_FILE)
            if former in people:
                people.setdefault(subject_id, people[former] if former in present else people.pop(former))
                write_json(studies.path / PEOPLE_FILE, people)
        studies.refresh()
