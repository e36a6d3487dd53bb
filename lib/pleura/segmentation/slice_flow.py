"""Moving drawn outlines into the neighbouring slices with the optical flow between the slices' images."""

import cv2
import numpy as np

# An outline is followed this far at most.
REACH_MM = 28.0
LIMIT_MM = 12.0
SMOOTHNESS = 40.0
# OpenCV's flow needs pictures of some size.
LEAST_SIDE = 32
# On larger pictures the flow is found at half the resolution, to save time.
MOST_FINE_PIXELS = 25_000


def follow_outlines(
    brightness: np.ndarray, distances: np.ndarray, slices: np.ndarray, spacing: np.ndarray
) -> np.ndarray:
    """Signed distances on the slices near the drawn ones, and zero on the others.

    Arrays are stacks of slices along their first axis. `distances` are those of the drawn `slices`, and the
    nearer drawn slice counts for more.
    """
    count, rows, columns = brightness.shape
    padding = ((0, 0), (0, max(0, LEAST_SIDE - rows)), (0, max(0, LEAST_SIDE - columns)))
    pictures = np.pad((85 * (brightness + 1)).clip(0, 255).astype(np.uint8), padding, "edge").copy()
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow.setFinestScale(int(rows * columns > MOST_FINE_PIXELS))
    flow.setPatchStride(4)
    flow.setGradientDescentIterations(10)
    flow.setVariationalRefinementAlpha(SMOOTHNESS)
    pixels = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1).astype(np.float32)
    total, weights = np.zeros(brightness.shape, np.float32), np.zeros(count, np.float32)
    for start, outline in zip(slices, distances.clip(-LIMIT_MM, LIMIT_MM), strict=True):
        for step in (-1, 1):
            moved = np.ascontiguousarray(outline)
            for away in range(1, max(1, int(REACH_MM / spacing[0])) + 1):
                index = start + step * away
                if index in slices or not 0 <= index < count:
                    break
                if moved.max() > -LIMIT_MM:
                    shifts = flow.calc(pictures[index], pictures[index - step], None)  # type: ignore[call-overload]
                    x, y = (pixels + shifts[:rows, :columns]).transpose(2, 0, 1)
                    moved = cv2.remap(moved, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
                total[index] += moved / away
                weights[index] += 1 / away
    reached = weights > 0
    total[reached] /= weights[reached, None, None]
    return total
