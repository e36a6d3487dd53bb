"""Writing DICOM Segmentation objects."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version

import cv2
import highdicom
import numpy as np
import pydicom
from pydicom.sr.coding import Code
from pydicom.uid import MRImageStorage, generate_uid
from pydicom.valuerep import DA, TM, validate_value

from pleura.errors import PleuraError
from pleura.imaging.dicom.headers import Frame
from pleura.imaging.dicom.stacks import Stack
from pleura.imaging.label import Label
from pleura.imaging.segments import UNREADABLE, mark_names
from pleura.imaging.structures import Structure
from pleura.imaging.terminology import UNREADABLE_TERMS, Term, Terms
from pleura.imaging.volume import Grid

_FIRST_SERIES_NUMBER = 900
# Required of a segmentation even if empty, and dropped by some anonymisers.
_MAY_BE_EMPTY = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber"),
)


def make_segmentation(
    label: Label, submitted: frozenset[Structure], source: Stack, phase: int, states: str
) -> pydicom.Dataset:
    """A segmentation in the source images' study, each frame referring to the image that it was drawn on.

    Its UIDs are digests of its content, so an archive that is sent the same label again holds it once.
    `states`, the note of the organs' states and fingerprints, goes into the image comments.
    """
    label = label.on(source.grid)
    segments = [(organ.key, organ, label.mask(organ)) for organ in label.traced]
    segments += [(name, organ, label.mask(organ)) for name, organ in mark_names(label).items()]
    descriptions = [
        _description(number, name, organ.terms, organ in submitted, organ.colour)
        for number, (name, organ, _) in enumerate(segments, 1)
    ]
    masks = [mask for _, _, mask in segments]
    if label.unreadable is not None:
        descriptions.append(_description(len(masks) + 1, UNREADABLE, UNREADABLE_TERMS, True, (128, 128, 128)))
        masks.append(label.unreadable)
    first = pydicom.dcmread(source.frames[0].header.path, stop_before_pixels=True, force=True)
    if not first.get("FrameOfReferenceUID"):
        raise PleuraError("Its DICOM images have no Frame of Reference UID, which a segmentation needs.")
    identity = _patient_and_study(first)
    stand_ins = [_stand_in(identity, frame, source.grid) for frame in source.frames]
    origins = [(frame.header.instance_uid, frame.index) for frame in source.frames]
    kinds = [(item.SegmentLabel, item.SegmentAlgorithmType) for item in descriptions]
    digest = hashlib.sha256(repr((identity.StudyInstanceUID, origins, kinds, phase)).encode())
    for mask in masks:
        digest.update(np.packbits(mask).data)
    # Under 2.25, any number of 128 bits makes a UID.
    series_uid, instance_uid = (f"2.25.{int.from_bytes(digest.digest()[at : at + 16])}" for at in (0, 16))
    segmentation = highdicom.seg.Segmentation(
        source_images=stand_ins,
        pixel_array=np.stack([mask.T for mask in masks], axis=-1).view(np.uint8),
        segmentation_type="BINARY",
        segment_descriptions=descriptions,
        series_instance_uid=series_uid,
        series_number=_FIRST_SERIES_NUMBER + phase,
        sop_instance_uid=instance_uid,
        instance_number=1,
        manufacturer="Pleura",
        manufacturer_model_name="Pleura",
        software_versions=version("pleura"),
        device_serial_number="0",
        series_description=f"Pleura segmentation, phase {phase}",
        content_label="PLEURA",
    )
    segmentation.ImageComments = states
    segmentation.SpecificCharacterSet = "ISO_IR 192"
    frames = {image.SOPInstanceUID: frame for image, frame in zip(stand_ins, source.frames, strict=True)}
    _refer_to(segmentation, frames, first.SOPClassUID)
    return segmentation


def _description(
    number: int, name: str, terms: Terms, submitted: bool, colour: Sequence[int]
) -> highdicom.seg.SegmentDescription:
    def code(term: Term) -> Code:
        return Code(term.value, term.scheme, term.meaning)

    family = Code("123110", "DCM", "Artificial Intelligence")
    description = highdicom.seg.SegmentDescription(
        segment_number=number,
        segment_label=name,
        segmented_property_category=code(terms.category),
        segmented_property_type=code(terms.type),
        algorithm_type="SEMIAUTOMATIC" if submitted else "AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            "Pleura", family, version("pleura")
        ),
    )
    if terms.side:
        modifier = highdicom.sr.CodedConcept.from_code(code(terms.side))
        description.SegmentedPropertyTypeCodeSequence[0].SegmentedPropertyTypeModifierCodeSequence = [
            modifier
        ]
    description.RecommendedDisplayCIELabValue = list(highdicom.color.CIELabColor(*_lab(colour)).value)
    return description


def _lab(colour: Sequence[int]) -> list[float]:
    return cv2.cvtColor(np.array([[colour]], np.float32) / 255, cv2.COLOR_RGB2Lab)[0, 0].tolist()


def _patient_and_study(image: pydicom.Dataset) -> pydicom.Dataset:
    """What a segmentation copies from its images. A value that an anonymiser spoilt is left empty."""
    copied = pydicom.Dataset()
    for keyword in _MAY_BE_EMPTY:
        setattr(copied, keyword, "")
    patient = [tag for tag in image.keys() if tag.group == 0x0010]  # noqa: SIM118
    for tag in [*patient, *map(pydicom.tag.Tag, _MAY_BE_EMPTY)]:
        # pydicom raises several kinds of error, some as early as on looking the value up.
        with suppress(Exception):
            element = image[tag]
            if element.VR in ("DA", "TM"):
                (DA if element.VR == "DA" else TM)(element.value)
            if element.VR in ("DA", "TM", "AS", "CS", "DS"):
                validate_value(element.VR, str(element.value), pydicom.config.RAISE)
            if element.keyword != "PatientSex" or re.fullmatch("[MFO]", element.value):
                copied[element.tag] = element
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"):
        setattr(copied, keyword, image.get(keyword))
    return copied


def _stand_in(identity: pydicom.Dataset, frame: Frame, grid: Grid) -> pydicom.Dataset:
    """A frame as a classic image. highdicom takes neither part of a multi-frame file nor several series."""
    image = pydicom.Dataset()
    image.update(identity)

    def decimals(values: np.ndarray) -> list[str]:
        return [f"{value:.9g}" for value in values.ravel().round(9)]

    spacing = np.linalg.norm(frame.pixel_steps, axis=1)
    image.SOPClassUID, image.SOPInstanceUID = MRImageStorage, generate_uid()
    image.Columns, image.Rows = frame.shape
    image.ImagePositionPatient = decimals(frame.position)
    image.ImageOrientationPatient = decimals(frame.pixel_steps / spacing[:, None])
    image.PixelSpacing = decimals(spacing[::-1])
    image.SliceThickness = image.SpacingBetweenSlices = decimals(grid.spacing)[2]
    return image


def _refer_to(segmentation: pydicom.Dataset, frames: dict[str, Frame], sop_class: str) -> None:
    """Replace each reference to a stand-in by one to the real image, and to its frame."""

    def reference(frame: Frame) -> pydicom.Dataset:
        item = pydicom.Dataset()
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = sop_class, frame.header.instance_uid
        return item

    for groups in segmentation.PerFrameFunctionalGroupsSequence:
        item = groups.DerivationImageSequence[0].SourceImageSequence[0]
        frame = frames[item.ReferencedSOPInstanceUID]
        item.update(reference(frame))
        if frame.header.is_multi_frame:
            item.ReferencedFrameNumber = frame.index + 1
    files = {frame.header.instance_uid: frame for frame in frames.values()}.values()
    segmentation.SourceImageSequence = [reference(frame) for frame in files]
    by_series = defaultdict(list)
    for frame in files:
        by_series[frame.header.series_uid].append(reference(frame))
    segmentation.ReferencedSeriesSequence = [pydicom.Dataset() for _ in by_series]
    for item, (uid, instances) in zip(segmentation.ReferencedSeriesSequence, by_series.items(), strict=True):
        item.SeriesInstanceUID, item.ReferencedInstanceSequence = uid, instances
