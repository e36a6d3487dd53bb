"""Looking up a frame's attributes: in functional groups, at the top level, and in vendors' private blocks."""

from contextlib import suppress
from typing import Any

import pydicom

_FUNCTIONAL_GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "FrameContentSequence",
    "PixelValueTransformationSequence",
    "CardiacSynchronizationSequence",
    "RespiratorySynchronizationSequence",
    "MREchoSequence",
    "MRImageFrameTypeSequence",
    "MRTimingAndRelatedParametersSequence",
    "MRDiffusionSequence",
    "MRModifierSequence",
    "MRFOVGeometrySequence",
    "MRArterialSpinLabelingSequence",
    "SegmentIdentificationSequence",
)
_tag = pydicom.datadict.keyword_dict.__getitem__


def functional_groups(item: pydicom.Dataset) -> list[pydicom.Dataset]:
    """The groups that Pleura reads, of one item of the shared or the per-frame sequence."""
    return [item[tag].value[0] for tag in map(_tag, _FUNCTIONAL_GROUPS) if tag in item and item[tag].value]


class Attributes:
    """Looks a value up in several datasets, such as a frame's own groups, the shared ones and the file."""

    def __init__(self, levels: list[pydicom.Dataset]) -> None:
        self._levels = {tag: level for level in reversed(levels) for tag in map(int, level.keys())}
        self._blocks: dict[int, dict[str, int]] = {}

    def first(self, *keywords: str) -> Any:
        """The first of these attributes that has a value; None if none has."""
        for keyword in keywords:
            if (value := self._value(_tag(keyword))) is not None:
                return value
        return None

    def number(self, *keywords: str) -> float | None:
        value = self.first(*keywords)
        return None if value is None else float(value)

    def optional(self, *keywords: str) -> Any:
        """As `first`, but None for a value that an anonymiser has made unreadable."""
        with suppress(Exception):
            return self.first(*keywords)

    def private(self, group: int, creator: str, element: int) -> Any:
        """An element of a vendor's block, given by the low byte of its tag; None if absent or unreadable."""
        with suppress(Exception):
            if group not in self._blocks:
                tags = range(group << 16 | 0x10, group << 16 | 0x20)
                self._blocks[group] = {
                    str(self._value(t)).upper(): t & 0xFF for t in tags if t in self._levels
                }
            if block := self._blocks[group].get(creator.upper()):
                return self._value(group << 16 | block << 8 | element)
        return None

    def _value(self, tag: int) -> Any:
        if tag in self._levels and not (element := self._levels[tag][tag]).is_empty:
            return element.value
        return None
