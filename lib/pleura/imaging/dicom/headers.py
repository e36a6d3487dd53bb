"""What a DICOM file's header says about each of its frames, classic and enhanced files alike."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from datetime import UTC
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
from pydicom.uid import (
    CTImageStorage,
    EnhancedMRImageStorage,
    MediaStorageDirectoryStorage,
    MRImageStorage,
    RTStructureSetStorage,
    SegmentationStorage,
)
from pydicom.valuerep import DT

from pleura.errors import PleuraError
from pleura.imaging.dicom.acquisition import StatedCounts, Weighting, stated_counts, weighting_of
from pleura.imaging.dicom.attributes import Attributes, functional_groups

# Binary or fractional, and label map.
_SEGMENTATION_CLASSES = (SegmentationStorage, "1.2.840.10008.5.1.4.1.1.66.7")
# Scanners put the patient's name into file names, so only a name made of these words and numbers is shown.
_NEUTRAL_NAME = re.compile(r"(?:image|ima|img|im|i|mr|dicom|dcm|slice|frame|phase|copy|[\W\d_])*+", re.I)


@dataclass(frozen=True, eq=False)
class FileHeader:
    """One file. Its path, description and patient ID may identify a child: never show or log them."""

    path: Path = field(repr=False)
    patient_id: str = field(repr=False)
    description: str = field(repr=False)
    study_date: str = field(repr=False)
    shown_name: str
    study_uid: str
    series_uid: str
    instance_uid: str
    series_number: int
    instance_number: int
    is_segmentation: bool
    is_structure_set: bool
    is_multi_frame: bool
    counts: StatedCounts


@dataclass(frozen=True, eq=False)
class Frame:
    """One 2D image. Vectors are in DICOM's LPS millimetres, and pairs are (along a row, down a column)."""

    header: FileHeader
    index: int
    shape: tuple[int, int]
    position: np.ndarray
    pixel_steps: np.ndarray
    thickness_mm: float
    slope: float
    intercept: float
    image_type: tuple[str, ...]
    # Echo time, repetition time and flip angle; None where not stated.
    contrast: tuple[float | None, ...]
    weighting: Weighting
    phase_number: float | None
    # Whether the phase number is a share of the breath.
    is_gated: bool
    trigger_ms: float | None
    clock_s: float | None
    acquisition_number: int
    segment_number: int
    # In an enhanced file, the frame's slice, counted from 1.
    slice_number: int

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(*self.pixel_steps)
        return normal / np.linalg.norm(normal)

    def __str__(self) -> str:
        header = self.header
        frame = f", frame {self.index + 1}" if header.is_multi_frame else ""
        file = f" ({header.shown_name})" if header.shown_name else ""
        return f"image {header.instance_number}{frame} of series {header.series_number}{file}"


class DicomFile(NamedTuple):
    """`unusable` says why the file, or some of its frames, cannot be part of a scan."""

    header: FileHeader
    frames: tuple[Frame, ...] = ()
    unusable: str = ""


def is_dicom(path: Path) -> bool:
    """By content, not name. Old exports have no preamble and start with an element of group 8."""
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or (start[:2] == b"\x08\x00" and start[3:4] == b"\x00")


def read_frames(path: Path) -> tuple[Frame, ...]:
    """The frames of a file; none unless it is a greyscale DICOM image that is placed in the patient."""
    file = read_file(path)
    return file.frames if file else ()


def read_file(path: Path) -> DicomFile | None:
    """None for a DICOMDIR, and for a file that is not DICOM."""
    status = path.stat()
    return _read_file(path, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=100_000)
def _read_file(path: Path, modified_ns: int, size: int) -> DicomFile | None:
    if not is_dicom(path):
        return None
    try:
        return _file(path, pydicom.dcmread(path, stop_before_pixels=True, force=True))
    except Exception as error:
        # pydicom raises many kinds of error on a damaged file, and their text can quote the header.
        name = "" if re.search(r"\d{6}", path.name) else _shown_name(path, [])
        raise PleuraError(
            f"The header of a DICOM file ({name or 'name withheld'}, {size} bytes) is damaged "
            f"({type(error).__name__}). Export the series again."
        ) from None


def _file(path: Path, dataset: pydicom.FileDataset) -> DicomFile | None:
    stored_as = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
    is_image = "BitsAllocated" in dataset
    # pydicom reads a file that was cut short without complaint.
    if (
        not is_image
        and dataset.preamble
        and stored_as in (None, MRImageStorage, EnhancedMRImageStorage, CTImageStorage)
    ):
        raise EOFError
    if stored_as == MediaStorageDirectoryStorage or not (is_image or stored_as):
        return None
    top, sop_class = Attributes([dataset]), dataset.get("SOPClassUID") or stored_as
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence")
    patient_id = str(dataset.get("PatientID") or "").strip()
    header = FileHeader(
        path=path,
        patient_id=patient_id,
        description=str(dataset.get("SeriesDescription") or ""),
        study_date=str(dataset.get("StudyDate") or ""),
        shown_name=_shown_name(path, [patient_id, str(dataset.get("PatientBirthDate") or "")]),
        study_uid=str(dataset.get("StudyInstanceUID") or ""),
        series_uid=str(dataset.get("SeriesInstanceUID") or ""),
        instance_uid=str(dataset.get("SOPInstanceUID") or ""),
        series_number=int(dataset.get("SeriesNumber") or 0),
        instance_number=int(dataset.get("InstanceNumber") or 0),
        is_segmentation=sop_class in _SEGMENTATION_CLASSES or dataset.get("Modality") == "SEG",
        is_structure_set=sop_class == RTStructureSetStorage,
        is_multi_frame=bool(per_frame),
        counts=stated_counts(top),
    )
    if unusable := _why_unusable(header, dataset):
        return DicomFile(header, (), unusable)
    values = [top]
    if per_frame or "SharedFunctionalGroupsSequence" in dataset:
        shared = functional_groups((dataset.get("SharedFunctionalGroupsSequence") or [pydicom.Dataset()])[0])
        own = map(functional_groups, per_frame or [pydicom.Dataset()])
        values = [Attributes([*groups, *shared, dataset]) for groups in own]
    frames = tuple(filter(None, (_frame(header, index, its) for index, its in enumerate(values))))
    unplaced = len(frames) < max(len(values), int(dataset.get("NumberOfFrames") or 1))
    return DicomFile(header, frames, "no position or orientation is given" if unplaced else "")


def _why_unusable(header: FileHeader, dataset: pydicom.Dataset) -> str:
    if header.is_structure_set:
        return "a structure set is for `pleura import masks`"
    if "BitsAllocated" not in dataset:
        return "a report or other object without pixels"
    is_palette = dataset.get("PhotometricInterpretation") == "PALETTE COLOR" and not header.is_segmentation
    if is_palette or dataset.get("SamplesPerPixel", 1) != 1:
        return "colour pictures are not read"
    if not header.is_multi_frame and int(dataset.get("NumberOfFrames") or 1) > 1:
        return "tiles or frames without positions of their own are not read"
    return ""


def _frame(header: FileHeader, index: int, values: Attributes) -> Frame | None:
    position, cosines, spacing = map(
        values.first, ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
    )
    if position is None or cosines is None or spacing is None:
        return None
    image_type = values.first("FrameType", "ImageType") or ()
    contrast = (
        values.number("EffectiveEchoTime", "EchoTime"),
        values.number("RepetitionTime"),
        values.number("FlipAngle"),
    )
    # PixelSpacing gives the distance between rows first.
    pixel_steps = np.array(cosines, float).reshape(2, 3) * np.array(spacing, float)[::-1, None]
    if not np.linalg.det(pixel_steps @ pixel_steps.T) > 0:
        return None
    return Frame(
        header=header,
        index=index,
        shape=(int(values.first("Columns")), int(values.first("Rows"))),
        position=np.array(position, float).reshape(3),
        pixel_steps=pixel_steps,
        thickness_mm=abs(values.number("SliceThickness", "SpacingBetweenSlices") or 1.0),
        slope=values.number("RescaleSlope") or 1.0,
        intercept=values.number("RescaleIntercept") or 0.0,
        image_type=(image_type,) if isinstance(image_type, str) else tuple(image_type),
        contrast=tuple(None if value is None else round(value, 1) for value in contrast),
        weighting=weighting_of(values),
        is_gated=values.first("NominalPercentageOfRespiratoryPhase") is not None,
        phase_number=values.number(
            "NominalPercentageOfRespiratoryPhase", "TemporalPositionIndex", "TemporalPositionIdentifier"
        ),
        trigger_ms=values.number(
            "NominalRespiratoryTriggerDelayTime", "NominalCardiacTriggerDelayTime", "TriggerTime"
        ),
        clock_s=_clock_s(values),
        acquisition_number=int(values.number("FrameAcquisitionNumber", "AcquisitionNumber") or 0),
        segment_number=int(values.number("ReferencedSegmentNumber") or 0),
        slice_number=int(values.number("InStackPositionNumber") or 0) if header.is_multi_frame else 0,
    )


def _clock_s(values: Attributes) -> float | None:
    """When the frame was acquired, with the date, so that a scan over midnight keeps its order."""
    moment = values.first("FrameAcquisitionDateTime", "FrameReferenceDateTime", "AcquisitionDateTime")
    if moment is None and (time := values.first("AcquisitionTime", "ContentTime", "SeriesTime")):
        moment = f"{values.first('AcquisitionDate', 'ContentDate', 'SeriesDate') or '20000101'}{time}"
    try:
        return DT(str(moment)).replace(tzinfo=UTC).timestamp()
    except ValueError:
        # Not stated, or overwritten by an anonymiser.
        return None


def _shown_name(path: Path, identifiers: list[str]) -> str:
    identifying = any(text and text.lower() in path.name.lower() for text in identifiers)
    return path.name if _NEUTRAL_NAME.fullmatch(path.name) and not identifying else ""
