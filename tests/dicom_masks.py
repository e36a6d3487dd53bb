"""Writes segmentations and structure sets as other programs do, independently of the code under test."""

import io
import struct
import zlib

import numpy as np
from PIL import Image
from pydicom import Dataset
from pydicom.encaps import encapsulate
from pydicom.uid import RTStructureSetStorage, SegmentationStorage

from scanner import classic, enhanced

_OF_EQUAL_LENGTH = "1.2.840.10008.1.2.4.50"
LABEL_MAP = "1.2.840.10008.5.1.4.1.1.66.7"


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def coded(scheme, value, side=None):
    code = item(CodingSchemeDesignator=scheme, CodeValue=value)
    if side:
        code.SegmentedPropertyTypeModifierCodeSequence = coded(scheme, side)
    return [code]


def _bits(plane):
    return np.packbits(plane, bitorder="little").tobytes()


def _run_lengths(content):
    return struct.pack("<16L", 1, 64, *[0] * 14) + b"".join(bytes([0, byte]) for byte in content)


def _jpeg_2000(plane):
    """Pillow writes no fewer than 8 bits. With 127 added, those are the coefficients of one bit."""
    stream = io.BytesIO()
    Image.fromarray(plane + np.uint8(127)).save(stream, "JPEG2000", no_jp2=True, num_resolutions=1)
    return stream.getvalue()[:42] + b"\0" + stream.getvalue()[43:]


ENCODINGS = {
    "native": ("1.2.840.10008.1.2.1", None),
    "deflated file": ("1.2.840.10008.1.2.1.99", None),
    "deflated frames": ("1.2.840.10008.1.2.8.1", lambda plane: zlib.compress(_bits(plane), wbits=-15)),
    "RLE of bits": ("1.2.840.10008.1.2.5", lambda plane: _run_lengths(_bits(plane))),
    "RLE of bytes": ("1.2.840.10008.1.2.5", lambda plane: _run_lengths(plane.tobytes())),
    "JPEG 2000": ("1.2.840.10008.1.2.4.90", _jpeg_2000),
    "JPEG-LS": ("1.2.840.10008.1.2.4.80", _bits),
}


def segmentation(volume, segments, encoding="native", *, label_map=False):
    """`segments` gives a name and a code for each value of the volume, which becomes the segment's number."""
    numbers = [None] if label_map else list(segments)
    [dataset] = enhanced([volume] * len(numbers))
    planes = []
    for groups in dataset.PerFrameFunctionalGroupsSequence:
        content = groups.FrameContentSequence[0]
        number, values = (
            numbers[content.TemporalPositionIndex - 1],
            volume.array[..., content.InStackPositionNumber - 1],
        )
        planes.append(np.ascontiguousarray(values.T if label_map else np.equal(values.T, number), np.uint8))
        del groups.PixelValueTransformationSequence
        if number:
            groups.SegmentIdentificationSequence = [item(ReferencedSegmentNumber=number)]
    bits = 8 if label_map else 1
    dataset.update({"BitsAllocated": bits, "BitsStored": bits, "HighBit": bits - 1, "Modality": "SEG"})
    dataset.SOPClassUID = LABEL_MAP if label_map else SegmentationStorage
    dataset.SegmentationType = "LABELMAP" if label_map else "BINARY"
    dataset.SegmentSequence = [
        item(SegmentNumber=number, SegmentLabel=name, SegmentedPropertyTypeCodeSequence=code)
        for number, (name, code) in segments.items()
    ]
    dataset.file_meta.TransferSyntaxUID, encode = ENCODINGS[encoding]
    del dataset.PixelData
    content = np.array(planes).tobytes() if label_map else _bits(np.array(planes))
    dataset.add_new("PixelData", "OB", encapsulate(list(map(encode, planes))) if encode else content)
    dataset["PixelData"].is_undefined_length = bool(encode)
    dataset.SpecificCharacterSet = "ISO_IR 192"
    return [dataset]


def save_segmentation(datasets, folder):
    """As `scanner.save`, which pydicom 2 refuses for a transfer syntax that it does not know."""
    [dataset] = datasets
    dataset.preamble = bytes(128)
    dataset.fix_meta_info()
    dataset.file_meta.FileMetaInformationGroupLength = 0
    syntax = dataset.file_meta.TransferSyntaxUID
    dataset.file_meta.TransferSyntaxUID = syntax if syntax.is_transfer_syntax else _OF_EQUAL_LENGTH
    path = folder / "seg.dcm"
    dataset.save_as(path)
    path.write_bytes(path.read_bytes().replace(_OF_EQUAL_LENGTH.encode(), syntax.encode().ljust(22, b"\0")))
    return path


def structure_set(volume, segments):
    """Each value's outlines run halfway between voxels, and a hole has a contour of its own."""
    from contourpy import contour_generator

    dataset = classic([volume])[0]
    del dataset[0x00280000:0x00290000], dataset.PixelData
    dataset.SOPClassUID, dataset.Modality, dataset.SpecificCharacterSet = (
        RTStructureSetStorage,
        "RTSTRUCT",
        "ISO_IR 192",
    )
    dataset.StructureSetROISequence = [item(ROINumber=n, ROIName=name) for n, (name, _) in segments.items()]
    dataset.RTROIObservationsSequence = [
        item(ReferencedROINumber=n, RTROIIdentificationCodeSequence=code) for n, (_, code) in segments.items()
    ]
    dataset.ROIContourSequence = []
    for number in reversed(segments):
        contours = []
        for k in range(volume.array.shape[2]):
            for line in contour_generator(z=np.pad(volume.array[..., k] == number, 1).T * 1.0).lines(0.5):
                lps = volume.grid.to_world(np.insert(line[:-1] - 1, 2, k, axis=1)) * [-1, -1, 1]
                contours.append(
                    item(ContourGeometricType="CLOSED_PLANAR", ContourData=lps.round(2).ravel().tolist())
                )
        dataset.ROIContourSequence.append(item(ReferencedROINumber=number, ContourSequence=contours))
    return [dataset]
