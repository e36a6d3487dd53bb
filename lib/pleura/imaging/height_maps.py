"""A surface as its height in each head-to-foot column of a canonical grid.

`spacing` is that of the columns, in mm to the right and to the front.
"""

import numpy as np
from scipy import ndimage

SLOPE_SMOOTHING_MM = 4.0


def extended(height: np.ndarray, known: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Each column that is not `known` takes the height of the nearest one that is."""
    nearest = ndimage.distance_transform_edt(~known, spacing, return_distances=False, return_indices=True)
    return height[tuple(nearest)]


def slope(height_mm: np.ndarray, known: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Rise over run of the smoothed surface, in its steepest direction."""
    smooth = ndimage.gaussian_filter(
        extended(height_mm, known, spacing), SLOPE_SMOOTHING_MM / spacing, mode="nearest"
    )
    slopes = [np.gradient(smooth, spacing[a], axis=a) if smooth.shape[a] > 1 else 0 * smooth for a in (0, 1)]
    return np.hypot(*slopes)


def largest_patch(columns: np.ndarray) -> np.ndarray:
    patches, count = ndimage.label(columns)
    return patches == np.bincount(patches[columns]).argmax() if count else columns
