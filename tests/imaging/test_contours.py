import cv2
import numpy as np
import pytest
from contourpy import contour_generator

from pleura.errors import PleuraError
from pleura.imaging.contours import fill_contours

SHAPE = (14, 5, 11)


def in_slice(points, index=2):
    return np.insert(np.array(points, float), 1, index, axis=1)


def square(first, last, index=2):
    return in_slice([(first, first), (first, last), (last, last), (last, first)], index)


@pytest.mark.parametrize("seed", range(10))
def test_outlines_between_pixels_and_through_them_give_the_mask_back(seed):
    plane = np.random.default_rng(seed).random(SHAPE[::2]) < 0.6
    between = [line - 1 for line in contour_generator(z=np.pad(plane, 1).T * 1.0).lines(0.5)]
    np.testing.assert_array_equal(fill_contours(list(map(in_slice, between)), SHAPE)[:, 2], plane)
    lines, _ = cv2.findContours(plane.view(np.uint8), cv2.RETR_TREE, cv2.CHAIN_APPROX_SIMPLE)
    through = [in_slice(line[:, 0, ::-1]) for line in lines]
    np.testing.assert_array_equal(fill_contours(through, SHAPE)[:, 2], plane)


def test_contours_that_overlap_are_joined_unless_they_say_otherwise():
    contours = [square(0.5, 4.5), square(2.5, 6.5), square(0.5, 4.5)]
    assert fill_contours(contours, SHAPE).sum() == 16 + 16 - 4
    assert fill_contours(contours[:2], SHAPE, exclusive_or=True).sum() == 16 + 16 - 8


@pytest.mark.parametrize(
    ("contours", "message"),
    [
        ([square(1, 4, 2.5)], "do not lie in the image's slices"),
        ([square(1, 4, 5)], "outside"),
        ([square(1, 40)], "outside"),
        ([square(1, 4, index) for index in (0, 2, 4)], "skip slices"),
    ],
)
def test_contours_of_another_image_are_refused(contours, message):
    with pytest.raises(PleuraError, match=message):
        fill_contours(contours, SHAPE)
