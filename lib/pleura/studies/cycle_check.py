"""Whether the files of a folder are the phases of one body, or a data set that was put there whole."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pleura.errors import PleuraError
from pleura.files import write_json
from pleura.imaging.formats import EXTENSIONS, stem_of
from pleura.imaging.volume import Grid, Volume
from pleura.studies.folder import read_side_file
from pleura.studies.subjects import Phase

_DATA_SET_FOLDER = re.compile(r"(images|labels|masks)(tr|ts|val?)?|(train|test)(ing)?|val(idation)?", re.I)
_MASK = re.compile(r"(?<![a-z])(label|mask|seg|segmentation|gt)s?(?![a-z])", re.I)
_NUMBERED_PERSON = re.compile(r"(case|patient|pat|subject|subj|sub|child)[\W_]*\d*$", re.I)
_NUMBERED_PHASE = re.compile(r"(^|ph|phase|frame|(?<![a-z])t)[\W_]*\d*$", re.I)
_BREATHING_STATE = re.compile(r"(?<![a-z])(e[ei](?![a-z])|(in|ex)(hal|s?pir))", re.I)
_NNUNET_CHANNEL = "_0000"
# Ours: between phases most of a body stays where it is, which two people's scans do not.
_LEAST_OVERLAP = 0.5
# Of brightness, as the images lie: real phases gave 0.70 or more, and different people 0.64 or less.
_LEAST_CORRELATION = 0.67
_SAMPLES_AN_AXIS = 40
_ADVICE = "Put scans of different people directly in the studies folder, and labels in labels/final."


class _Objection(NamedTuple):
    reason: str
    is_clear: bool = True


def check_sub_folder(folder: Path, phases: Sequence[Phase]) -> str:
    """Raise if a studies folder's sub-folder is clearly not one body and has no label. Returns any doubt."""
    studies = folder.parent
    objection = _objection(folder.name, phases, studies / ".pleura")
    if objection and objection.is_clear and not any(has_label(studies, phase.id) for phase in phases):
        raise _refusal(folder.name, objection)
    return (
        f"{folder.name} may not hold the phases of one body: {objection.reason}. {_ADVICE}"
        if objection
        else ""
    )


def check_cycle(folder: Path, phases: Sequence[Phase]) -> None:
    """Raise if the loose files of a folder are clearly not one body."""
    if (objection := _objection(folder.name, phases, None)) and objection.is_clear:
        raise _refusal(folder.name, objection)


def has_label(studies: Path, phase_id: str) -> bool:
    final = studies / "labels" / "final"
    return any((final / f"{phase_id}{case}").is_file() for end in EXTENSIONS for case in (end, end.upper()))


def _refusal(folder: str, objection: _Objection) -> PleuraError:
    return PleuraError(
        f"The folder {folder} is left out: a sub-folder must hold the phases of one body, but "
        f"{objection.reason}. {_ADVICE}"
    )


def _objection(folder: str, phases: Sequence[Phase], private: Path | None) -> _Objection | None:
    """Names and headers decide where they can. Voxels are read only if the names do not say "phase"."""
    if len(phases) == 1:
        return None
    stems = [stem_of(phase.files[0].name) for phase in phases]
    masks = [stem for stem in stems if _MASK.search(stem)]
    if 0 < len(masks) < len(stems):
        return _Objection(f"{masks[0]} is named like a label")
    shared_start = os.path.commonprefix(stems)  # noqa: RUF071
    named_as_phases = bool(shared_start and _NUMBERED_PHASE.search(shared_start))
    named_as_phases |= all(map(_BREATHING_STATE.search, stems))
    if _NUMBERED_PERSON.search(shared_start) or all(stem.endswith(_NNUNET_CHANNEL) for stem in stems):
        return _Objection("its files are named like different people")
    if _DATA_SET_FOLDER.fullmatch(folder) and not named_as_phases:
        return _Objection("it is named like a data set")
    for stem, phase in zip(stems[1:], phases[1:], strict=True):
        if not phase.grid.has_voxels_of(phases[0].grid) and not _in_same_place(
            phases[0], phase, named_as_phases
        ):
            return _Objection(f"{stem} does not show the same body in the same place as {stems[0]}")
    return None if named_as_phases else _by_voxels(stems, phases, private)


def _in_same_place(one: Phase, other: Phase, named_as_phases: bool) -> bool:
    """For phases on different grids."""
    smaller, larger = sorted((one, other), key=lambda phase: np.prod(phase.grid.shape) * phase.grid.voxel_ml)
    steps = np.maximum(np.array(smaller.grid.shape) // _SAMPLES_AN_AXIS, 1)
    shape = tuple(int(size) for size in -(-np.array(smaller.grid.shape) // steps))
    samples = Grid(shape, smaller.grid.affine @ np.diag([*steps, 1]))
    shared = Volume(np.ones(larger.grid.shape, bool), larger.grid.affine).on(samples).array
    if shared.mean() < _LEAST_OVERLAP:
        return False
    if named_as_phases:
        return True
    values = [phase.read().on(samples, linear=True).array[shared] for phase in (one, other)]
    return bool(np.corrcoef(values)[0, 1] >= _LEAST_CORRELATION)


def _by_voxels(stems: Sequence[str], phases: Sequence[Phase], private: Path | None) -> _Objection | None:
    """Remembered in the folder's cache, if it has one, since every command lists the subjects."""
    note = None
    if private and private.is_dir():
        note = private / "cache" / "cycle-checks" / f"{phases[0].id}.json"
    marks = [[phase.id, phase.signature] for phase in phases]
    if note and (known := read_side_file(note)).get("phases") == marks:
        return _Objection(*known["objection"]) if known.get("objection") else None
    objection = _compared(stems, phases)
    if note:
        with suppress(OSError):
            write_json(note, {"phases": marks, "objection": objection})
    return objection


def _compared(stems: Sequence[str], phases: Sequence[Phase]) -> _Objection | None:
    """The first phase against its two neighbours in the cycle. Propagation compares the rest."""
    from pleura.motion.likeness import Likeness, likeness_of_images

    doubt = None
    # A file that cannot be read gives its own message when it is opened.
    with suppress(PleuraError):
        first = phases[0].read()
        for index in sorted({1, len(phases) - 1}):
            found = likeness_of_images(first, phases[index].read())
            if found is Likeness.DIFFERENT:
                return _Objection(f"{stems[index]} does not show the same body as {stems[0]}")
            if found is Likeness.DOUBTFUL:
                doubt = _Objection(f"{stems[index]} looks little like {stems[0]}", is_clear=False)
    return doubt
