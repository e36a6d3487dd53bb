"""One sparse matrix along each axis of a volume: how it is smoothed, shrunk and enlarged."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

# Along the last axis, this many outputs at a time are multiplied by only the inputs that they weigh.
BAND = 32


def along_axes(values: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Apply one matrix, target by source, to each of the last three axes. The result is a new tensor."""
    bands = [_Bands(matrix.numpy()) for matrix in matrices]
    result = used = values[..., bands[0].sources, bands[1].sources, bands[2].sources]
    # The last axis is the slowest, so it gets its turn when there are fewest values.
    others = sorted((0, 1), key=lambda axis: bands[axis].growth)
    place = sum(bands[axis].growth < 1 for axis in others)
    for axis in (*others[:place], 2, *others[place:]):
        if not (band := bands[axis]).is_identity:
            result = band.along_last(result) if axis == 2 else band.across_rows(result, axis - 3)
    return used.clone(memory_format=torch.contiguous_format) if result is used else result


class _Bands:
    """A matrix whose rows each weigh a short run of sources, less the columns that no row weighs."""

    def __init__(self, matrix: np.ndarray) -> None:
        used = matrix != 0
        starts, stops = used.argmax(axis=1), matrix.shape[1] - used[:, ::-1].argmax(axis=1)
        self.sources = slice(int(starts.min()), int(stops.max()))
        self._matrix = matrix[:, self.sources]
        self._starts, self._stops = starts - self.sources.start, stops - self.sources.start
        self._taps = int((stops - starts).max())
        self.growth = len(matrix) / self._matrix.shape[1]
        self.is_identity = self.growth == 1 and self._taps == 1 and (self._matrix.diagonal() == 1).all()

    def across_rows(self, values: Tensor, axis: int) -> Tensor:
        """Each row of the result is a weighted sum of a few rows, which is what an embedding bag computes."""
        shape = list(values.shape)
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 : -1])
        sources = np.minimum(self._starts, shape[axis] - self._taps)[:, None] + np.arange(self._taps)
        within = (sources[:, None] * inner + np.arange(inner)[:, None]).astype(np.int32)
        rows = np.arange(outer, dtype=np.int32)[:, None] * (shape[axis] * inner) + within.ravel()
        weights = np.take_along_axis(self._matrix, sources, axis=1).repeat(inner, axis=0)
        shape[axis] = len(self._matrix)
        return embedding_bag(
            torch.from_numpy(rows).view(-1, self._taps),
            values.contiguous().view(-1, shape[-1]),
            mode="sum",
            per_sample_weights=torch.from_numpy(np.tile(weights, (outer, 1))),
        ).view(shape)

    def along_last(self, values: Tensor) -> Tensor:
        rows, weights = values.reshape(-1, values.shape[-1]), torch.from_numpy(self._matrix)
        result = rows.new_empty(len(rows), len(weights))
        for first in range(0, len(weights), BAND):
            targets = slice(first, first + BAND)
            sources = slice(self._starts[targets].min(), self._stops[targets].max())
            torch.mm(rows[:, sources], weights[targets, sources].T, out=result[:, targets])
        return result.view(*values.shape[:-1], len(weights))
