"""The steps around the networks, on inputs with known answers."""

import numpy as np
import pytest
import torch

from pleura.errors import PleuraError
from pleura.imaging.boxes import Box
from pleura.imaging.organs import Organ
from pleura.imaging.volume import Grid
from pleura.segmentation import recognition
from pleura.segmentation.assembly import assemble
from pleura.segmentation.crops import Crop
from pleura.segmentation.delineation import Outline, delineate
from pleura.segmentation.recognition import SliceBoxes, merge, windowed
from pleura.segmentation.standardisation import landmarks, standardise

GRID = Grid((30, 120, 120), np.diag([6.0, 2, 2, 1]))


def ball(radius_mm):
    points = GRID.to_world(np.moveaxis(np.indices(GRID.shape), 0, -1))
    return np.linalg.norm(points - (90, 110, 130), axis=-1) < radius_mm


def test_standardisation_undoes_gain_and_offset_and_puts_the_landmarks_in_place():
    image = np.random.default_rng(0).gamma(1.5, 100, (10, 40, 40))
    standard = standardise(image, 1400)
    assert np.allclose(standardise(0.01 * image - 3, 1400), standard, atol=0.1)
    order = np.argsort(image, axis=None)
    mapped = np.interp(landmarks(image), image.flat[order], standard.flat[order])
    assert mapped == pytest.approx([1, 1400, 4095], abs=15)


def test_missing_values_count_as_background_and_a_blank_image_is_refused():
    image = np.random.default_rng(0).random((4, 8, 8))
    image[0, 0, 0] = np.nan
    assert standardise(image, 1400)[0, 0, 0] == pytest.approx(1, abs=0.01)
    with pytest.raises(PleuraError, match="blank"):
        standardise(np.zeros((4, 8, 8)), 1400)


def test_the_three_windows_are_the_papers_formula():
    channels = windowed(torch.tensor([[[75.0, 450, 3000]]]), (150, 750, 1500))
    assert channels[0, :, 0].tolist() == [[0.5, 1, 1], [0, 0.5, 1], [0, 0, 1]]


def test_a_stray_slice_does_not_stretch_a_box():
    scores, boxes = np.zeros(20), np.tile([10.0, 20, 40, 60], (20, 1))
    scores[[4, 5, 6, 8, 9, 17]] = 0.9
    boxes[6] = [5, 20, 80, 100]
    box = merge(SliceBoxes(scores, boxes, 2.0))
    assert (box.lower.tolist(), box.upper.tolist()) == ([8, 10, 20], [20, 40, 60])
    assert merge(SliceBoxes(scores / 5, boxes, 2.0)) is None


@pytest.mark.parametrize("recentre", [False, True])
def test_a_box_that_is_far_too_small_grows_to_hold_the_whole_organ(recentre):
    organ = ball(75)

    def look(box):
        crop = Crop.around(box, GRID)
        return crop, 20 * crop.of(organ) - 10

    outline = delineate(
        look, Box(np.array([14.0, 40, 50]), np.array([16.0, 46, 56])), GRID, recentre=recentre
    )
    assert (outline.mask(GRID.shape) != organ).sum() < 0.01 * organ.sum()


def test_organs_do_not_overlap_and_the_skin_holds_them_without_holes():
    whole = (slice(None),) * 3
    masks = {Organ.SKIN: (ball(60) & ~ball(50), 1), Organ.LIVER: (ball(20), 3), Organ.SPLEEN: (ball(30), 2)}
    masks[Organ.LEFT_LUNG] = (np.roll(ball(15), 28, axis=2), 1)
    outlines = {organ: Outline(whole, np.where(mask, logit, -1), 1) for organ, (mask, logit) in masks.items()}
    label = assemble(outlines, GRID)
    assert np.array_equal(label.mask(Organ.SPLEEN), ball(30) & ~ball(20))
    assert label.mask(Organ.SKIN)[ball(60) | masks[Organ.LEFT_LUNG][0]].all()


def test_a_box_that_misses_the_outline_lowers_its_confidence():
    region = Box(np.array([5.0, 40, 40]), np.array([15.0, 70, 70]))
    outline = Outline(region.slices, np.ones((10, 30, 30), np.float32), 0.9)
    elsewhere = Box(region.lower + 40, region.upper + 40)
    assert [outline.confidence_given(box) for box in (region, elsewhere)] == pytest.approx([0.93, 0.83])


@pytest.mark.parametrize("count", [1, 2, 12, 13])
def test_skimming_reads_fewer_slices_yet_finds_where_an_organ_starts_and_ends(count):
    def read(slices):
        seen.extend(slices.tolist())
        scores = ((slices >= 3) & (slices <= 8))[:, None].expand(-1, 5).float()
        return scores, slices[:, None, None].expand(-1, 5, 4).float()

    seen = []
    scores, boxes = recognition._skimmed(read, torch.arange(count))
    assert len(seen) == min(count, 9)
    expected_scores, expected_boxes = read(torch.arange(count))
    assert torch.equal(scores, expected_scores)
    assert torch.equal(boxes[scores > 0], expected_boxes[scores > 0])
