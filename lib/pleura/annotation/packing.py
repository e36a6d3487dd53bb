"""Labels and predictions at about a fiftieth of their size, for as long as they wait in memory."""

from dataclasses import fields

import numpy as np
from isal import isal_zlib as zlib

from pleura.imaging.label import Label
from pleura.imaging.volume import Volume
from pleura.segmentation.prediction import Prediction


class PackedLabel:
    def __init__(self, label: Label) -> None:
        self._grid, self._absent, self._out_of_view = label.grid, label.absent, label.out_of_view
        self._flat = zlib.compress(label.flat.array.astype(np.uint8, copy=False).tobytes(), 1)
        self._unreadable = b"" if label.unreadable is None else _packed(label.unreadable)
        self._own = {structure: _packed(mask) for structure, mask in label.own.items()}
        self.size = sum(map(len, (self._flat, self._unreadable, *self._own.values())))

    def unpacked(self) -> Label:
        flat = np.frombuffer(zlib.decompress(self._flat), np.uint8).reshape(self._grid.shape)

        def mask(content: bytes) -> np.ndarray:
            bits = np.frombuffer(zlib.decompress(content), np.uint8)
            return np.unpackbits(bits, count=flat.size).view(bool).reshape(flat.shape)

        return Label(
            Volume(flat, self._grid.affine),
            self._absent,
            mask(self._unreadable) if self._unreadable else None,
            {structure: mask(content) for structure, content in self._own.items()},
            self._out_of_view,
        )


def _packed(mask: np.ndarray) -> bytes:
    return zlib.compress(np.packbits(mask).tobytes(), 1)


class PackedPrediction:
    def __init__(self, prediction: Prediction) -> None:
        self._rest = {field.name: getattr(prediction, field.name) for field in fields(prediction)}
        self._label = PackedLabel(self._rest.pop("label"))
        self.size = 4000 + self._label.size

    def unpacked(self) -> Prediction:
        return Prediction(self._label.unpacked(), **self._rest)
