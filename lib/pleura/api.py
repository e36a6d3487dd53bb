"""What `import pleura` offers: load, segment, propagate and save. Bad input raises `PleuraError`."""

import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from pleura.batch.prediction import check_output, find_cycle
from pleura.errors import PleuraError
from pleura.imaging.formats import extension_of, read_header
from pleura.imaging.label import Label
from pleura.imaging.label_files import read_label
from pleura.imaging.organs import Organ
from pleura.imaging.placement import grid_difference
from pleura.imaging.structures import ONLY_ORGANS, Structure
from pleura.imaging.volume import Volume
from pleura.motion import propagation
from pleura.segmentation.prediction import Prediction
from pleura.segmentation.segmenter import Segmenter
from pleura.studies.provenance import STATES_NOTE, noted_marks, noted_states, write_proposal
from pleura.studies.states import State
from pleura.studies.structures_file import read_structures
from pleura.training.versions import PinnedModel

__all__ = [
    "Label",
    "Organ",
    "PleuraError",
    "Prediction",
    "Volume",
    "load",
    "load_label",
    "propagate",
    "save",
    "segment",
]

FilePath = str | PathLike[str]


def load(*paths: FilePath | Sequence[FilePath]) -> list[Volume]:
    """Read the phases of one breathing cycle.

    Args:
        paths: A 3D or 4D file (NIfTI, NRRD or MetaImage), several 3D files in the order of the breath, or a
            folder of one scan. A folder holds DICOM files, or 3D files whose names give their order.

    Returns:
        A list with a `Volume` for each phase, even if there is only one. A volume's `array` has the file's
        shape (i, j, k), and its `affine` (4, 4) maps indices to RAS millimetres.

    Example:
        >>> phases = pleura.load("child.nii.gz")
        >>> len(phases), phases[0].array.ndim, phases[0].affine.shape
        (2, 3, (4, 4))
    """
    files = [_path(one) for path in paths for one in (path if isinstance(path, list | tuple) else [path])]
    if not files:
        raise PleuraError("No file or folder was given to load.")
    if labels := [file for file in files if extension_of(file.name) == ".seg.nrrd"]:
        raise PleuraError(f"{labels[0].name} is a label and not a scan. Read it with pleura.load_label.")
    phases, notes = find_cycle(files)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return [phase.read() for phase in phases]


def load_label(path: FilePath, image: Volume, *, studies: FilePath | None = None) -> Label:
    """Read a label of an image.

    Args:
        path: A Slicer `.seg.nrrd` with named segments, or a label map with the values of `Organ`: 1 skin,
            2 left lung, 3 right lung, 4 left kidney, 5 right kidney, 6 liver and 7 spleen.
        image: The phase that it was drawn on. The file may be cropped, or stored in another axis order.
        studies: A studies folder, if the file has segments named after that folder's own structures.

    Returns:
        A `Label` on the image's grid. For an `Organ`, `label.mask(organ)` is a boolean array of the image's
        shape. `label.flat.array` is the whole label map.

    Example:
        >>> image = pleura.load("child.nii.gz")[0]
        >>> label = pleura.load_label("corrected.seg.nrrd", image)
        >>> label.mask(pleura.Organ.LIVER).shape == image.array.shape
        True
    """
    if studies and not _path(studies).is_dir():
        raise PleuraError(f"The studies folder {studies} does not exist.")
    structures = read_structures(_path(studies)) if studies else ONLY_ORGANS
    return read_label(_path(path), _phase(image).grid, structures=structures)


def segment(image: Volume, *, model: FilePath | None = None) -> Prediction:
    """Outline the skin, lungs, kidneys, liver and spleen in one phase.

    Args:
        image: One phase from `load`, or `Volume(array, affine)` with a 3D array in any axis order. For a
            nibabel image, that is `Volume(image.get_fdata(), image.affine)`.
        model: A model's folder, or a studies folder for its current model and its own structures. The
            default is the shipped model.

    Returns:
        A `Prediction`. Its `label` is on the image's grid. `confidence` maps each `Organ` to the Dice to
        expect, `flags` maps one to the reasons to distrust it, and `not_found` lists the missing organs.

    Example:
        >>> prediction = pleura.segment(pleura.load("child.nii.gz")[0])
        >>> lung = prediction.label.mask(pleura.Organ.RIGHT_LUNG)
        >>> volume_ml = int(lung.sum()) * prediction.label.grid.voxel_ml
        >>> 200 < volume_ml < 2000
        True
    """
    image = _phase(image)
    segmenter, structures = _loaded(model)
    return segmenter.segment(image, organs=structures)


def propagate(
    phases: Sequence[Volume], labels: Mapping[int, Label | Prediction], *, model: FilePath | None = None
) -> list[Prediction]:
    """Carry the labels of some phases through the whole cycle.

    Args:
        phases: All phases, in the order of the breath.
        labels: A dictionary from the number of a phase, counted from 0, to its label or prediction. These
            outlines are kept as they are. An organ that none of them has is segmented in each phase.
        model: As for `segment`.

    Returns:
        A `Prediction` for each phase, in the same order.

    Example:
        >>> phases = pleura.load("child.nii.gz")
        >>> cycle = pleura.propagate(phases, {0: pleura.load_label("corrected.seg.nrrd", phases[0])})
        >>> cycle[1].not_found
        ()
    """
    if not isinstance(phases, list | tuple) or not phases:
        raise PleuraError("Give a list of all phases of the cycle, as pleura.load returns it.")
    if not isinstance(labels, Mapping):
        raise PleuraError("Give the labels with the numbers of their phases, as in {0: label}.")
    phases = [_phase(phase) for phase in phases]
    seeds = {number: _seed(label, number, phases) for number, label in labels.items()}
    segmenter, structures = _loaded(model)
    results = dict(propagation.propagate(segmenter, phases, seeds, structures=structures))
    return [results[number] for number in range(len(phases))]


def save(prediction: Prediction, path: FilePath) -> None:
    """Write a prediction's label, marked as a model's so that it is never taken for a person's tracing.

    Args:
        prediction: From `segment` or `propagate`.
        path: A name ending in `.seg.nrrd` gives a Slicer segmentation with named segments, and one ending in
            `.nii.gz`, `.nii` or `.nrrd` a label map. Missing folders are made. An existing file is replaced
            only if it is a prediction that nobody has changed, so a scan or a correction is never lost.

    Example:
        >>> pleura.save(pleura.segment(pleura.load("child.nii.gz")[0]), "masks/child.nii.gz")
    """
    if not isinstance(prediction, Prediction):
        raise PleuraError(
            f"Expected one prediction from pleura.segment or pleura.propagate, got {_kind(prediction)}."
        )
    file = _path(path)
    # MetaImage is left out because its header has no room for the mark.
    if extension_of(file.name) in (None, ".mha"):
        raise PleuraError(f"Cannot save as {file.name}: the name must end in .nii.gz, .nii or .nrrd.")
    check_output(file.parent, [])
    if file.exists() and not _is_unchanged_prediction(file):
        raise PleuraError(
            f"{file} exists and is not an unchanged prediction, so it may be a scan or someone's tracing. "
            "Choose another name, or remove the file."
        )
    write_proposal(prediction.label, file)


def _is_unchanged_prediction(file: Path) -> bool:
    try:
        header = read_header(file)
        if STATES_NOTE not in header.notes:
            return False
        label = read_label(file, header.grid)
    except PleuraError:
        return False
    noted = {structure for structure, _ in noted_marks(header.notes)}
    return noted_states(file, label) == dict.fromkeys(noted.union(label.traced), State.PREDICTED)


def _path(path: object) -> Path:
    if not isinstance(path, str | PathLike):
        raise PleuraError(f"Expected the path of a file or folder, got {_kind(path)}.")
    return Path(path).expanduser()


def _phase(image: object) -> Volume:
    """One phase, with NaN and infinity as 0, which is how `load` reads them."""
    if not isinstance(image, Volume):
        advice = (
            "Choose one, such as pleura.load(path)[0]."
            if isinstance(image, str | PathLike | list | tuple)
            else "Make one with pleura.Volume(array, affine), as in Volume(image.get_fdata(), image.affine)."
        )
        raise PleuraError(f"Expected one phase as a pleura.Volume, got {_kind(image)}. {advice}")
    array, affine = np.asarray(image.array), np.asarray(image.affine, float)
    if affine.shape != (4, 4):
        raise PleuraError(f"The affine must be 4 by 4, from indices to RAS mm, but has shape {affine.shape}.")
    return Volume(np.nan_to_num(array, posinf=0, neginf=0), affine)


def _seed(given: object, number: object, phases: Sequence[Volume]) -> Label:
    if not isinstance(number, int | np.integer) or not 0 <= number < len(phases):
        raise PleuraError(f"There is no phase {number!r}: the phases run from 0 to {len(phases) - 1}.")
    label, grid = given.label if isinstance(given, Prediction) else given, phases[int(number)].grid
    if not isinstance(label, Label):
        raise PleuraError(f"Expected a label from pleura.load_label for phase {number}, got {_kind(label)}.")
    if not label.grid.has_voxels_of(grid):
        raise PleuraError(
            f"The label of phase {number} lies on another grid than that phase: "
            f"{grid_difference(label.grid, grid)}. Check that it was drawn on this image."
        )
    return label


def _kind(value: object) -> str:
    return "a path" if isinstance(value, str | PathLike) else f"an object of type {type(value).__name__}"


def _loaded(model: FilePath | None) -> tuple[Segmenter, tuple[Structure, ...]]:
    folder = None if model is None else _path(model)
    segmenter = PinnedModel.of(folder).load(Segmenter.load)
    table = read_structures(folder) if folder else ONLY_ORGANS
    return segmenter, tuple(table.including(segmenter.model.structures))
