"""Decoding frames."""

import io
import math
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pydicom
from pydicom.encaps import generate_pixel_data_frame
from pydicom.pixel_data_handlers.rle_handler import _rle_decode_segment
from pydicom.uid import JPEG2000, ImplicitVRLittleEndian, JPEG2000Lossless, RLELossless

from pleura.errors import PleuraError
from pleura.imaging.dicom.headers import Frame

# Transfer syntaxes that are newer than pydicom 2.
_DEFLATED_FRAMES = "1.2.840.10008.1.2.8.1"
_UNCOMPRESSED_FRAMES = "1.2.840.10008.1.2.1.98"
_JPEG_2000 = (JPEG2000Lossless, JPEG2000, *(f"1.2.840.10008.1.2.4.{last}" for last in (201, 202, 203)))
_RLE_HEADER_BYTES = 64


def read_pixels(frames: Sequence[Frame], *, unused_bits: bool = False) -> np.ndarray:
    """Frames of one shape as an array (column, row, frame), rescaled. Each file is decoded once.

    `unused_bits` keeps what lies outside Bits Stored, to recognise voxels that Pleura 0.1 read that way.
    """
    pixels = np.empty(0, np.uint8)
    for place, plane in planes(frames, unused_bits=unused_bits):
        if not pixels.size:
            pixels = np.empty((*plane.shape, len(frames)), plane.dtype, order="F")
        pixels = pixels.astype(np.promote_types(pixels.dtype, plane.dtype), copy=False)
        pixels[..., place] = plane
    return pixels


def planes(frames: Sequence[Frame], *, unused_bits: bool = False) -> Iterator[tuple[int, np.ndarray]]:
    """Each frame's place in `frames` and its pixels (column, row), a file at a time."""
    places: dict[Path, list[int]] = defaultdict(list)
    for place, frame in enumerate(frames):
        places[frame.header.path].append(place)
    for in_file in places.values():
        stored = _decode(frames[in_file[0]], unused_bits)
        for place in in_file:
            frame = frames[place]
            if frame.index >= len(stored):
                raise PleuraError(
                    f"The pixels of {frame} are missing: its file holds {len(stored)} frame(s)."
                )
            plane = stored[frame.index].T
            if (frame.slope, frame.intercept) != (1, 0):
                plane = plane.astype(np.float32) * np.float32(frame.slope) + np.float32(frame.intercept)
            yield place, plane


def _decode(frame: Frame, unused_bits: bool) -> np.ndarray:
    try:
        dataset = pydicom.dcmread(frame.header.path, force=True)
        dataset.file_meta.setdefault("TransferSyntaxUID", ImplicitVRLittleEndian)
        stored = _stored_values(dataset).reshape(int(dataset.get("NumberOfFrames") or 1), *frame.shape[::-1])
        return stored if unused_bits else _without_unused_bits(stored, dataset)
    except Exception as error:
        # An operating system's message would quote the path, which may hold the patient's name.
        cause = error.strerror if isinstance(error, OSError) and error.errno else error
        raise PleuraError(f"The pixels of {frame} cannot be read: {cause}") from None


def _stored_values(dataset: pydicom.Dataset) -> np.ndarray:
    syntax = dataset.file_meta.TransferSyntaxUID
    is_new = syntax in (_DEFLATED_FRAMES, _UNCOMPRESSED_FRAMES)
    # Given one compressed bit a pixel, pydicom's decoders fail, and GDCM aborts the process.
    if not is_new and not (dataset.BitsAllocated == 1 and _is_encapsulated(dataset)):
        return dataset.pixel_array
    frames = generate_pixel_data_frame(dataset.PixelData, int(dataset.get("NumberOfFrames") or 1))
    return np.stack([_decode_frame(encoded, syntax, dataset) for encoded in frames])


def _is_encapsulated(dataset: pydicom.Dataset) -> bool:
    syntax = dataset.file_meta.TransferSyntaxUID
    return not syntax.is_transfer_syntax or syntax.is_compressed


def _decode_frame(encoded: bytes, syntax: str, dataset: pydicom.Dataset) -> np.ndarray:
    count, bits = dataset.Rows * dataset.Columns, dataset.BitsAllocated
    if syntax in _JPEG_2000:
        from PIL import Image

        return (np.asarray(Image.open(io.BytesIO(encoded), formats=["JPEG2000"])) > 0).view(np.uint8).ravel()
    if syntax == RLELossless:
        encoded = bytes(_rle_decode_segment(encoded[_RLE_HEADER_BYTES:]))
        # Encoders differ: a byte for each pixel, or eight pixels to a byte.
        if len(encoded) >= count:
            return (np.frombuffer(encoded, np.uint8, count) > 0).view(np.uint8)
    elif syntax == _DEFLATED_FRAMES:
        encoded = zlib.decompressobj(-zlib.MAX_WBITS).decompress(encoded, math.ceil(count * bits / 8))
    elif syntax != _UNCOMPRESSED_FRAMES:
        raise ValueError(f"one bit a pixel cannot be decoded from the transfer syntax {syntax}")
    if bits == 1:
        return np.unpackbits(np.frombuffer(encoded, np.uint8, math.ceil(count / 8)), bitorder="little")[
            :count
        ]
    return np.frombuffer(encoded, f"<{'i' if dataset.PixelRepresentation else 'u'}{bits // 8}", count)


def _without_unused_bits(stored: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    """Bits outside Bits Stored may hold anything, and must be ignored (DICOM PS3.5, 8.1.1)."""
    width, used = 8 * stored.itemsize, dataset.get("BitsStored") or 0
    if stored.dtype.kind == "f" or not 0 < used < width or dataset.BitsAllocated == 1:
        return stored
    # Old files may keep the value in the upper bits. A decompressor always gives it in the lower ones.
    top = (dataset.get("HighBit") or 0) + 1
    top = top if used < top <= width and not _is_encapsulated(dataset) else used
    # Shifting a signed type back repeats its sign bit.
    return (stored << (width - top)) >> (width - used)
