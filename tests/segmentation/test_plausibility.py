"""The checks of a scan's sense, on a body of blocks with its true label."""

import numpy as np
import pytest

from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.volume import Volume
from pleura.segmentation import plausibility
from pleura.segmentation.recognition import SliceBoxes
from toy_body import CANONICAL, toy_image, toy_label

FLAT, SIGNAL = toy_label(CANONICAL).flat.array, toy_image().canonical().array
# DL-R sees a trunk in every slice, and no organ.
FOUND = [SliceBoxes(np.full(16, score), np.tile([2, 1, 18, 23], (16, 1)), 1) for score in (1.0, 0, 0, 0, 0)]


def label_of(flat=FLAT, scale=3.0):
    return Label(Volume(flat, np.diag([scale, scale, scale, 1]) @ CANONICAL.affine))


def problems(flat=FLAT, signal=SIGNAL, scale=3.0):
    label = label_of(flat, scale)
    scan = label.flat.with_array(signal)
    return plausibility.scan_problems(scan, scan, label, FOUND)


def test_a_sound_body_has_no_problem():
    assert problems() == () and not any(plausibility.organ_problems(organ, label_of()) for organ in Organ)


@pytest.mark.parametrize(("scale", "problem"), [(6, plausibility.TOO_LARGE), (1.2, plausibility.TOO_SMALL)])
def test_impossible_volumes_condemn_the_scan_though_the_trunks_depth_is_possible(scale, problem):
    flat = FLAT.copy()
    flat[:, :, 18:21] = flat[:, :, 21:22]
    assert problems(flat, scale=scale) == (problem,)


def test_a_tiny_liver_between_ordinary_lungs_is_flagged_alone():
    flat = np.where(FLAT == Organ.LIVER, Organ.SKIN, FLAT).astype(np.uint8)
    flat[10, 10, 10] = Organ.LIVER
    assert problems(flat) == ()
    assert "under 100 mL" in plausibility.organ_problems(Organ.LIVER, label_of(flat))[0]


def test_a_newborns_kidney_is_not_flagged():
    label = label_of(scale=1.25)
    assert label.mask(Organ.LEFT_KIDNEY).sum() * label.grid.voxel_ml == pytest.approx(9)
    assert not plausibility.organ_problems(Organ.LEFT_KIDNEY, label)


def test_kidneys_at_the_front_count_only_if_the_front_is_in_view():
    assert problems(FLAT[:, ::-1], SIGNAL[:, ::-1]) == (plausibility.BACK_TO_FRONT,)
    assert problems(FLAT[:, :7], SIGNAL[:, :7], scale=4) == ()


def test_a_liver_with_no_neighbour_is_no_trunk_unless_the_view_cuts_it():
    flat = np.where(FLAT == Organ.LIVER, FLAT, FLAT > 0).astype(np.uint8)
    assert problems(flat) == (plausibility.NO_TRUNK,)
    assert problems(flat[..., 9:12], SIGNAL[..., 9:12]) == ()


@pytest.mark.parametrize("intercept", [0, 1024])
def test_a_ct_is_known_with_or_without_its_intercept(intercept):
    hounsfield = np.array([-1000, -90, -850, -850, 150, 150, 60, 50])[FLAT]
    assert problems(signal=hounsfield + intercept) == (plausibility.CT,)
