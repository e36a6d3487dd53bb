"""Labels and predictions at about a fiftieth of their size, for as long as they wait in memory."""

import zlib
from dataclasses import fields

import numpy as np

from pleura.imaging.label import Label
from pleura.imaging.volume import Volume
from pleura.segmentation.prediction import Prediction


class PackedLabel:
    def __init__(self, label: Label) -> None:
        self._grid, self._absent = label.grid, label.absent
        self._flat = zlib.compress(label.flat.array.astype(np.uint8, copy=False).tobytes(), 1)
        self._unreadable = b"" if label.unreadable is None else zlib.compress(label.unreadable.tobytes(), 1)
        self.size = len(self._flat) + len(self._unreadable)

    def unpacked(self) -> Label:
        def array(content: bytes, kind: type) -> np.ndarray:
            return np.frombuffer(zlib.decompress(content), kind).reshape(self._grid.shape)

        unreadable = array(self._unreadable, bool) if self._unreadable else None
        return Label(Volume(array(self._flat, np.uint8), self._grid.affine), self._absent, unreadable)


class PackedPrediction:
    def __init__(self, prediction: Prediction) -> None:
        self._rest = {field.name: getattr(prediction, field.name) for field in fields(prediction)}
        self._label = PackedLabel(self._rest.pop("label"))
        self.size = 4000 + self._label.size

    def unpacked(self) -> Prediction:
        return Prediction(self._label.unpacked(), **self._rest)
