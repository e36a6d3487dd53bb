"""Reading DICOM segmentations and RT structure sets onto an image's voxels."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import pydicom

from pleura.errors import PleuraError
from pleura.exchange.mask_parts import MaskPart
from pleura.imaging.contours import fill_contours
from pleura.imaging.dicom.headers import DicomFile, Frame
from pleura.imaging.dicom.pixels import planes
from pleura.imaging.dicom.stacks import grid_of
from pleura.imaging.formats import MAX_FILE_VOXELS
from pleura.imaging.placement import place
from pleura.imaging.terminology import SegmentCode
from pleura.imaging.volume import RAS_TO_LPS, Grid

# Of a voxel. Other programs round the positions that they write.
_PLACING_TOLERANCE = 0.1
_BACKGROUND_CODE = "125040"


def dicom_mask_parts(file: DicomFile, grid: Grid) -> list[MaskPart]:
    """The segments of a segmentation, or the structures of a structure set."""
    try:
        dataset = pydicom.dcmread(file.header.path, stop_before_pixels=True, force=True)
        return _structures(dataset, grid) if file.header.is_structure_set else _segments(file, dataset, grid)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise PleuraError(f"The DICOM mask is damaged ({type(error).__name__}). Export it again.") from None


def image_comments(path: Path) -> str:
    """Where Pleura notes the organs' states in a segmentation."""
    return str(pydicom.dcmread(path, stop_before_pixels=True, force=True).get("ImageComments") or "")


def _segments(file: DicomFile, dataset: pydicom.Dataset, grid: Grid) -> list[MaskPart]:
    frames = file.frames
    if file.unusable:
        raise PleuraError(f"The segmentation cannot be placed on its image: {file.unusable}.")
    if math.prod(frames[0].shape) * len(frames) > 4 * MAX_FILE_VOXELS:
        raise PleuraError(f"The segmentation declares more than {4 * MAX_FILE_VOXELS:,} pixels.")
    if len({(frame.segment_number, *frame.position.round(1)) for frame in frames}) < len(frames):
        raise PleuraError("The segmentation holds several phases, or a doubled slice. Save one phase a file.")
    items = {int(item.SegmentNumber): item for item in dataset.SegmentSequence}
    decoded = cache(lambda: [(frames[place], plane) for place, plane in planes(frames)])
    # In a label map the pixel, not the frame, names the segment.
    is_label_map = dataset.get("SegmentationType") == "LABELMAP"
    half = (dataset.get("MaximumFractionalValue") or 0) / 2 * (dataset.BitsAllocated > 1)
    used = {frame.segment_number for frame in frames}
    if is_label_map:
        used = {int(value) for _, plane in decoded() for value in np.unique(plane)} - {0}
    elif used == {0} and len(items) == 1:
        used = set()
    if undescribed := used - items.keys():
        raise PleuraError(f"The segmentation does not describe its segment {min(undescribed)}.")

    def drawn(number: int, frame: Frame, plane: np.ndarray) -> np.ndarray | None:
        if is_label_map:
            return plane == number
        return plane > half if frame.segment_number in (0, number) else None

    parts = []
    for number, item in items.items():
        code = _code(item.get("SegmentedPropertyTypeCodeSequence"), item.get("AnatomicRegionSequence"))
        is_background = number == dataset.get("PixelPaddingValue") or (
            code and code.value == _BACKGROUND_CODE
        )
        name = "background" if is_label_map and is_background else str(item.get("SegmentLabel") or number)
        parts.append(MaskPart(name, number, partial(_assembled, decoded, partial(drawn, number), grid), code))
    return parts


def _assembled(
    decoded: Callable[[], Sequence[tuple[Frame, np.ndarray]]],
    drawn: Callable[[Frame, np.ndarray], np.ndarray | None],
    grid: Grid,
) -> np.ndarray:
    mask = np.zeros(grid.shape, bool)
    for frame, plane in decoded():
        pixels = drawn(frame, plane)
        if pixels is None or not pixels.any():
            continue
        placement = place(grid_of([[frame]]), grid, tolerance=_PLACING_TOLERANCE)
        if placement is None:
            raise PleuraError(
                "The segmentation does not lie on its image's voxels. Was it drawn on this image?"
            )
        mask[placement.region] |= placement.part_inside(pixels[..., np.newaxis])
    return mask


def _structures(dataset: pydicom.Dataset, grid: Grid) -> list[MaskPart]:
    contours: dict[int, list[pydicom.Dataset]] = defaultdict(list)
    for item in dataset.get("ROIContourSequence") or ():
        contours[int(item.ReferencedROINumber)] += item.get("ContourSequence") or ()
    observations = {
        int(item.ReferencedROINumber): item for item in dataset.get("RTROIObservationsSequence") or ()
    }
    parts = []
    for item in dataset.StructureSetROISequence:
        number = int(item.ROINumber)
        observed = observations.get(number, pydicom.Dataset())
        code = _code(observed.get("RTROIIdentificationCodeSequence"), observed.get("AnatomicRegionSequence"))
        name = str(item.get("ROIName") or number)
        parts.append(MaskPart(name, number, partial(_filled, name, contours[number], grid), code))
    return parts


def _filled(name: str, contours: Sequence[pydicom.Dataset], grid: Grid) -> np.ndarray:
    try:
        kinds = {str(contour.ContourGeometricType) for contour in contours}
        # Some programs write an island of one pixel as a point.
        if contours and not kinds & {"CLOSED_PLANAR", "CLOSEDPLANAR_XOR"}:
            raise PleuraError("They are points or open lines, which enclose nothing.")
        indices = [grid.to_index(_points(contour) @ RAS_TO_LPS[:3, :3]) for contour in contours]
        return fill_contours(indices, grid.shape, exclusive_or="CLOSEDPLANAR_XOR" in kinds)
    except (PleuraError, AttributeError, TypeError, ValueError) as error:
        cause = error if isinstance(error, PleuraError) else "They are damaged."
        raise PleuraError(f"The contours of {name!r} cannot be filled. {cause}") from None


def _points(contour: pydicom.Dataset) -> np.ndarray:
    """A contour of over 64 kB is stored as bytes of an unknown kind (DICOM PS3.5, 6.2.2)."""
    figures = contour.ContourData
    if isinstance(figures, bytes):
        figures = figures.strip(b"\0").split(b"\\")
    return np.array(figures, float).reshape(-1, 3)


def _code(
    types: Sequence[pydicom.Dataset] | None, regions: Sequence[pydicom.Dataset] | None
) -> SegmentCode | None:
    """The side may modify the type or the anatomic region."""
    if not types or not types[0].get("CodeValue"):
        return None
    modifiers = [
        *(types[0].get("SegmentedPropertyTypeModifierCodeSequence") or ()),
        *(
            modifier
            for region in regions or ()
            for modifier in region.get("AnatomicRegionModifierSequence") or ()
        ),
    ]
    scheme = str(types[0].get("CodingSchemeDesignator") or "")
    return SegmentCode.of(scheme, str(types[0].CodeValue), [str(item.get("CodeValue")) for item in modifiers])
