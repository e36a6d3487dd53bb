"""What headers say of an acquisition: how a frame is weighted, and how many slices there should be.

Vendors state much of this only in private attributes, which the constants below name.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pleura.imaging.dicom.attributes import Attributes

_DIRECTION_IN_NAME = re.compile(r"(?<![a-z])(ap|pa|lr|rl)(?![a-z])", re.I)
# In fifties, unlike the names of CT kernels.
_B_VALUE_IN_NAME = re.compile(r"(?<![A-Za-z0-9])b[=_ ]?(\d{0,2}[05]0)(?![A-Za-z0-9])")
_DIXON = {"DIXON", "WATER", "FAT", "IN_PHASE", "OUT_PHASE", "OPP_PHASE", "W", "F", "IP", "OP"}
_RESLICED = {"MPR", "REFORMATTED", "COMPOSED", "MIP", "PROJECTION IMAGE"}

_GE_COMPONENT = (0x0043, "GEMS_PARM_01", 0x2F)
_GE_B_VALUE = (0x0043, "GEMS_PARM_01", 0x39)
_GE_SLICES = (0x0021, "GEMS_RELA_01", 0x4F)
_GE_IMAGES = (0x0025, "GEMS_SERS_01", 0x07)
_PHILIPS_B_VALUE = (0x2001, "Philips Imaging DD 001", 0x03)
_PHILIPS_SLICES = (0x2001, "Philips Imaging DD 001", 0x18)
_SIEMENS_B_VALUE = (0x0019, "SIEMENS MR HEADER", 0x0C)
_SIEMENS_IMAGE_HEADER = (0x0029, "SIEMENS CSA HEADER", 0x10)
_SIEMENS_PROTOCOL = (0x0029, "SIEMENS CSA HEADER", 0x20)


class Weighting(NamedTuple):
    """What, besides echo time and flip angle, makes two images of one place differ without any breath."""

    # Magnitude, phase, real or imaginary; an echo's number; label or control.
    component: tuple[str, ...]
    b_value: float
    phase_encoding: tuple[str, ...]
    contrast_agent: bool
    inversion_ms: float


class StatedCounts(NamedTuple):
    """The size of a series as one of its files states it; 0 where it does not."""

    slices: int = 0
    # Images in Acquisition: the slices of one volume for some scanners, of all volumes for others.
    images: int = 0
    files: int = 0


def weighting_of(values: Attributes) -> Weighting:
    components = map(values.optional, ("ComplexImageComponent", "EchoNumbers", "ASLContext"))
    named = _DIRECTION_IN_NAME.search(str(values.optional("SeriesDescription")))
    encoding = (
        values.optional("InPlanePhaseEncodingDirection"),
        values.optional("RectilinearPhaseEncodeReordering"),
        _siemens_polarity(values),
        named and named[1].lower(),
    )
    return Weighting(
        component=tuple(map(str, (values.private(*_GE_COMPONENT), *components))),
        b_value=_b_value(values),
        phase_encoding=tuple(map(str, encoding)),
        contrast_agent=bool(values.optional("ContrastBolusAgent")),
        inversion_ms=_figure(values.optional("InversionTimes", "InversionTime")),
    )


def stated_counts(values: Attributes) -> StatedCounts:
    # A derived image inherits the counts of its source, whose slices only a water or fat image surely keeps.
    kinds = set(values.optional("ImageType") or ())
    if "DERIVED" in kinds and not ("PRIMARY" in kinds and kinds & _DIXON and not kinds & _RESLICED):
        return StatedCounts()
    images = _figure(values.optional("ImagesInAcquisition"))
    # GE's count of locations includes those that a 3D acquisition discards, so the public count outranks it.
    slices = (
        _figure(values.private(*_PHILIPS_SLICES))
        or _siemens_slices(values)
        or (0 if images else _figure(values.private(*_GE_SLICES) or values.optional("NumberOfSlices")))
    )
    files = values.optional("InConcatenationTotalNumber", "NumberOfSeriesRelatedInstances")
    return StatedCounts(int(slices), int(images), int(_figure(files or values.private(*_GE_IMAGES))))


def _b_value(values: Attributes) -> float:
    stated = (
        values.optional("DiffusionBValue"),
        values.private(*_SIEMENS_B_VALUE),
        values.private(*_PHILIPS_B_VALUE),
    )
    if b_value := max(map(_figure, stated)):
        return b_value
    sequence, description = (str(values.optional(name)) for name in ("SequenceName", "SeriesDescription"))
    if named := re.search(r"ep_b(\d+)", sequence) or _B_VALUE_IN_NAME.search(description):
        return float(named[1])
    # GE's attribute means something else outside echo-planar imaging, and may carry an offset of 10^9.
    is_echo_planar = "EP" in (values.optional("ScanningSequence") or "EP")
    return _figure(values.private(*_GE_B_VALUE)) % 1e9 if is_echo_planar else 0


def _siemens_polarity(values: Attributes) -> bytes | None:
    """In the CSA header a field's first value starts 100 bytes after its name, and its count of values 76."""
    header = values.private(*_SIEMENS_IMAGE_HEADER)
    start = header.find(b"PhaseEncodingDirectionPositive\0") if isinstance(header, bytes) else -1
    return header[start + 100 : start + 101] if start >= 0 and any(header[start + 76 : start + 80]) else None


def _siemens_slices(values: Attributes) -> int:
    """From the text of the protocol, which counts slices in 2D, and slabs in 3D."""
    protocol = values.private(*_SIEMENS_PROTOCOL)
    if not isinstance(protocol, bytes):
        return 0

    def entry(name: bytes) -> int:
        found = re.search(re.escape(name) + rb"\s*=\s*(\d{1,5})", protocol)
        return int(found[1]) if found else 0

    is_3d = values.optional("MRAcquisitionType") == "3D"
    return entry(b"sKSpace.lImagesPerSlab" if is_3d else b"sSliceArray.lSize")


def _figure(value: Any) -> float:
    """The value, or the first of several, if it is a number from 0 up; else 0."""
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        value = value[0]
    with suppress(TypeError, ValueError):
        if 0 <= (figure := float(value)) < 1e12:
            return figure
    return 0
