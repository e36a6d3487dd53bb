"""Reading a frontal chest radiograph from DICOM, PNG or JPEG."""

import io
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image, ImageOps
from pydicom.misc import is_dicom
from pydicom.pixel_data_handlers.util import apply_modality_lut, apply_voi_lut

from pleura.errors import PleuraError
from pleura.imaging.volume import Volume

# The last two are what converters write: they name no other modality.
MODALITIES = ("CR", "DX", "RG", "OT", "SC")
MIN_SIDE = 64
# Three times the largest detectors in use.
MAX_PIXELS = 60_000_000
# From column and row to RAS: columns run to the patient's left, rows to the feet.
CORONAL = np.array([[-1.0, 0, 0, 0], [0, 0, -1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])

_LATERAL = re.compile(r"\b(LL|RL|LAT|LATERAL)\b")
_FRONTAL = re.compile(r"\b(AP|PA|FRONTAL|ANTERO POSTERIOR|POSTERO ANTERIOR)\b")
_CHEST = re.compile(r"CHEST|THORA|LUNG|RIB|HEART|TORSO|TRUNK|WHOLEBODY")
# Defined terms only: scanners also write local words here, which prove nothing.
_OTHER_PARTS = re.compile(
    r"ABDOMEN|PELVIS|SKULL|HEAD|NECK|SPINE|HIP|KNEE|FOOT|ANKLE|LEG|HAND|WRIST|ELBOW|ARM|SHOULDER|BREAST|EXTREMITY"
)


@dataclass(frozen=True, eq=False)
class Radiograph:
    """Pixels as a viewer shows them: rows from the head down, bone bright, from 0 to 1."""

    pixels: np.ndarray

    def volume(self) -> Volume:
        """One coronal slice, from 0 to 4095, for Slicer. A unit is a pixel, not a millimetre."""
        return Volume(np.rint(self.pixels.T[..., None] * 4095).astype(np.uint16), CORONAL)


def read_radiograph(path: Path) -> Radiograph:
    """An error's message never names the file, whose path may name a patient."""
    pixels = _dicom_pixels(path) if is_dicom_file(path) else _picture_pixels(path)
    low, high = float(pixels.min()), float(pixels.max())
    if not low < high:
        raise PleuraError("The image is blank.")
    return Radiograph((pixels.astype(np.float32) - low) / (high - low))


def is_dicom_file(path: Path) -> bool:
    try:
        return is_dicom(path)
    except OSError as error:
        raise PleuraError(f"The file cannot be opened: {error.strerror}.") from error


def read_dicom_header(path: Path) -> pydicom.Dataset:
    """The header of a frontal chest film. Any other is refused."""
    try:
        header = _dataset(path, stop_before_pixels=True)
        check_header(header)
    except PleuraError:
        raise
    except Exception as error:
        raise PleuraError(f"The DICOM header cannot be read: {_without(path, error)}") from error
    return header


def _dataset(path: Path, *, stop_before_pixels: bool = False) -> pydicom.Dataset:
    with io.FileIO(path) as file:
        # pydicom's warning of a file that is cut short gives this name, and reaches the server's log.
        file.name = "<DICOM>"
        return pydicom.dcmread(io.BufferedReader(file), stop_before_pixels=stop_before_pixels)


def _without(path: Path, error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error).replace(str(path), "the file")


def check_header(header: pydicom.Dataset) -> None:
    """Refuse what the header shows to be something other than one frontal film of the chest."""
    modality = _words(header.get("Modality"))
    if modality and modality not in MODALITIES:
        raise PleuraError(f"The modality is {modality}, not a radiograph (CR or DX).")
    codes = [code.get("CodeMeaning") for code in header.get("ViewCodeSequence") or []]
    # The first field that names a view decides: a series of both is often called "PA and lateral".
    for view in map(_words, [header.get("ViewPosition"), *codes, header.get("SeriesDescription")]):
        if _FRONTAL.search(view):
            break
        # The word alone, since a description is free text.
        if word := _LATERAL.search(view):
            raise PleuraError(f"The view is lateral ({word[0]}); only frontal views are read.")
    if set(_directions(header)) & {"A", "P"}:
        raise PleuraError("The view is lateral (by its patient orientation); only frontal views are read.")
    part = _words(header.get("BodyPartExamined"))
    if (other := _OTHER_PARTS.search(part)) and not _CHEST.search(part):
        raise PleuraError(f"The body part is {other[0]}, not the chest.")
    if int(header.get("NumberOfFrames") or 1) > 1:
        raise PleuraError(f"The file holds {header.NumberOfFrames} frames, not one radiograph.")
    if "Rows" not in header:
        raise PleuraError("The DICOM file holds no image.")
    _check_size(header.Rows, header.Columns)


def _words(value: object) -> str:
    return re.sub(r"[\W_]+", " ", str(value or "")).strip().upper()


def _directions(header: pydicom.Dataset) -> list[str]:
    """The patient directions in which a row and a column run, or nothing if the header is silent."""
    value = header.get("PatientOrientation") or []
    return [] if isinstance(value, str) else [str(direction)[:1] for direction in value]


def _check_size(rows: int, columns: int) -> None:
    if min(rows, columns) < MIN_SIDE or rows * columns > MAX_PIXELS:
        raise PleuraError(
            f"The image is {columns} by {rows} pixels. "
            f"It needs at least {MIN_SIDE} a side and at most {MAX_PIXELS:,} in all."
        )


def _dicom_pixels(path: Path) -> np.ndarray:
    read_dicom_header(path)
    try:
        dataset = _dataset(path)
        if "PixelData" not in dataset:
            raise PleuraError("The DICOM file cannot be decoded: its pixels are missing or cut short.")
        pixels = dataset.pixel_array
        if pixels.ndim == 3:
            is_rgb = dataset.PhotometricInterpretation == "RGB"
            pixels = pixels.mean(axis=2) if is_rgb else pixels[..., 0]
        else:
            pixels = _windowed(pixels, dataset)
    except PleuraError:
        raise
    except Exception as error:
        raise PleuraError(f"The DICOM file cannot be decoded: {_without(path, error)}") from error
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        pixels = -pixels.astype(np.float32)
    return _upright(pixels, _directions(dataset))


def _windowed(stored: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray:
    def shown(values: np.ndarray) -> np.ndarray:
        values = apply_modality_lut(values, dataset)
        has_window = dataset.get("VOILUTSequence") or dataset.get("WindowWidth")
        return (apply_voi_lut(values, dataset) if has_window else values).astype(np.float32)

    if stored.itemsize > 2:
        return shown(stored)
    # A film has a hundred times more pixels than grey levels.
    levels = np.arange(256**stored.itemsize, dtype=f"u{stored.itemsize}")
    stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
    return shown(levels.view(stored.dtype))[stored.view(levels.dtype)]


def _upright(pixels: np.ndarray, directions: list[str]) -> np.ndarray:
    """Turned so that rows run to the patient's left and columns to the feet."""
    if len(directions) != 2:
        return pixels
    across, down = directions
    if across in {"H", "F"}:
        pixels, across, down = pixels.T, down, across
    return pixels[:: -1 if down == "H" else 1, :: -1 if across == "R" else 1]


def _picture_pixels(path: Path) -> np.ndarray:
    try:
        with Image.open(path, formats=["PNG", "JPEG"]) as picture:
            _check_size(picture.height, picture.width)
            upright = ImageOps.exif_transpose(picture)
            # Converting 16 bits to "L" would clip them at 255.
            return np.asarray(upright if upright.mode.startswith("I") else upright.convert("L"))
    except Image.UnidentifiedImageError:
        raise PleuraError("The file is not a DICOM, PNG or JPEG image.") from None
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise PleuraError(f"The image cannot be decoded: {_without(path, error)}") from error
