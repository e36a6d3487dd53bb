"""A mask as a few bytes that are the same in any axis order. Only the voxels in its box are touched."""

import math

import numpy as np

from pleura.imaging.boxes import Box
from pleura.imaging.volume import Grid, Volume

# The canonical image's shape, and the lower and the upper corner of the box in it.
_HEADER = np.dtype(("<u4", (3, 3)))


def pack_mask(mask: Volume) -> bytes:
    view, box = mask.canonical_view(), Box.whole((0, 0, 0))
    # In the array's own order, which is far faster.
    if stored := Box.around(mask.array):
        found = Box.from_world(stored.to_world(mask.grid), mask.grid.canonical())
        box = Box(found.lower.round(), found.upper.round())
    header = np.array([view.shape, box.lower, box.upper], _HEADER.base)
    return header.tobytes() + np.packbits(view[box.slices]).tobytes()


def packed_shape(content: bytes) -> tuple[int, ...]:
    """The canonical shape of the image that the mask was packed from."""
    return tuple(np.frombuffer(content, _HEADER, 1)[0, 0].tolist())


def most_packed_bytes(grid: Grid) -> int:
    return _HEADER.itemsize + math.ceil(math.prod(grid.shape) / 8)


def unpack_mask(content: bytes, grid: Grid) -> np.ndarray:
    """The mask on `grid`. Raises `ValueError` if the bytes are damaged or of another image."""
    mask = Volume(np.zeros(grid.shape, bool), grid.affine)
    view, (shape, lower, upper) = mask.canonical_view(), np.frombuffer(content, _HEADER, 1)[0]
    if tuple(shape) != view.shape:
        raise ValueError("The mask is of another image.")
    part = view[Box(lower, upper).slices]
    bits = np.unpackbits(np.frombuffer(content, np.uint8, offset=_HEADER.itemsize))
    part[...] = bits[: part.size].reshape(part.shape).view(bool)
    return mask.array
