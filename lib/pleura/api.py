"""What `import pleura` offers: load, segment, propagate and save. Bad input raises `PleuraError`."""

import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from pleura.batch.prediction import check_output, find_cycle
from pleura.errors import PleuraError
from pleura.imaging.label import Label
from pleura.imaging.label_files import read_label
from pleura.imaging.organs import Organ
from pleura.imaging.structures import ONLY_ORGANS, Structure
from pleura.imaging.volume import Volume
from pleura.motion import propagation
from pleura.segmentation.prediction import Prediction
from pleura.segmentation.segmenter import Segmenter
from pleura.studies.provenance import write_proposal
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


def load(*paths: FilePath) -> list[Volume]:
    """Read the phases of one breathing cycle.

    Args:
        paths: A 3D or 4D file (NIfTI, NRRD or MetaImage), several 3D files, or a folder of them or of DICOM.

    Returns:
        A `Volume` for each phase. Its `array` has the file's shape (i, j, k), and its `affine` (4, 4) maps
        indices to RAS millimetres.

    Example:
        >>> phases = pleura.load("child.nii.gz")
        >>> len(phases), phases[0].array.ndim, phases[0].affine.shape
        (2, 3, (4, 4))
    """
    phases, notes = find_cycle([Path(path) for path in paths])
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return [phase.read() for phase in phases]


def load_label(path: FilePath, image: Volume, *, studies: FilePath | None = None) -> Label:
    """Read a label of an image.

    Args:
        path: A Slicer `.seg.nrrd` with named segments, or a flat map in Pleura's numbering.
        image: The phase that it was drawn on. The file may be cropped, or stored in another axis order.
        studies: A studies folder, if the file has segments named after that folder's own structures.

    Returns:
        A `Label` on the image's grid. `label.mask(organ)` is a boolean array of the image's shape.

    Example:
        >>> image = pleura.load("child.nii.gz")[0]
        >>> label = pleura.load_label("corrected.seg.nrrd", image)
        >>> label.mask(pleura.Organ.LIVER).shape == image.array.shape
        True
    """
    structures = read_structures(Path(studies)) if studies else ONLY_ORGANS
    return read_label(Path(path), image.grid, structures=structures)


def segment(image: Volume, *, model: FilePath | None = None) -> Prediction:
    """Outline the skin, lungs, kidneys, liver and spleen in one phase.

    Args:
        image: A phase from `load`, or `Volume(array, affine)` with a 3D array in any axis order.
        model: A model's folder, or a studies folder for its current model and its own structures. The
            default is the shipped model.

    Returns:
        A `Prediction`. Its `label` is on the image's grid, `confidence` gives the Dice to expect of each
        organ, `flags` the reasons to distrust one, and `not_found` the organs that are missing.

    Example:
        >>> prediction = pleura.segment(pleura.load("child.nii.gz")[0])
        >>> lung = prediction.label.mask(pleura.Organ.RIGHT_LUNG)
        >>> 200 < int(lung.sum()) * float(prediction.label.grid.voxel_ml) < 2000
        True
    """
    segmenter, structures = _loaded(model)
    return segmenter.segment(image, organs=structures)


def propagate(
    phases: Sequence[Volume], labels: Mapping[int, Label], *, model: FilePath | None = None
) -> list[Prediction]:
    """Carry the labels of some phases through the whole cycle.

    Args:
        phases: All phases, in the order of the breath.
        labels: Labels by the number of their phase, counted from 0. What they trace is kept as it is, and an
            organ that none of them knows is segmented.
        model: As for `segment`.

    Returns:
        A `Prediction` for each phase, in the same order.

    Example:
        >>> phases = pleura.load("child.nii.gz")
        >>> cycle = pleura.propagate(phases, {0: pleura.load_label("corrected.seg.nrrd", phases[0])})
        >>> cycle[1].not_found
        ()
    """
    segmenter, structures = _loaded(model)
    results = dict(propagation.propagate(segmenter, phases, labels, structures=structures))
    return [results[number] for number in range(len(phases))]


def save(prediction: Prediction, path: FilePath) -> None:
    """Write a prediction's label, marked as a model's so that it is never taken for a person's tracing.

    Args:
        prediction: From `segment` or `propagate`.
        path: A name ending in `.seg.nrrd` gives a Slicer segmentation with named segments, and one ending in
            `.nii.gz` or `.nrrd` a flat map. Missing folders are made.
    """
    check_output(Path(path).parent, [])
    write_proposal(prediction.label, Path(path))


def _loaded(model: FilePath | None) -> tuple[Segmenter, tuple[Structure, ...]]:
    folder = None if model is None else Path(model)
    segmenter = PinnedModel.of(folder).load(Segmenter.load)
    table = read_structures(folder) if folder else ONLY_ORGANS
    return segmenter, tuple(table.including(segmenter.model.structures))
