import numpy as np
import pytest
import SimpleITK
import torch
from monai import metrics
from scipy import ndimage, stats

from pleura.analysis.evaluation import Score, compare_pairs, score, summarise
from pleura.analysis.metrics import SURFACE_TOLERANCE_MM, mean_hausdorff_mm, surface_distances
from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.overlap import dice
from toy_body import CANONICAL, toy_label

SPACING = np.array([6.0, 1.0, 1.5])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(3))
def test_metrics_agree_with_monai_and_simpleitk(seed):
    fields = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, 12, 30, 30)), (0, 1, 4, 4))
    masks = [np.pad(field > 0.01, 2) for field in (fields[0], fields[0] + 0.6 * fields[1])]
    ours = surface_distances(*masks, SPACING)

    tensors = [torch.from_numpy(mask)[None, None] for mask in masks]
    spacing = SPACING.tolist()
    assert dice(*masks) == pytest.approx(float(metrics.compute_dice(*tensors)))
    hd95 = metrics.compute_hausdorff_distance(*tensors, True, percentile=95, spacing=spacing)
    assert ours.hd95_mm == pytest.approx(float(hd95), abs=1e-4)
    surface = metrics.compute_surface_dice(*tensors, [SURFACE_TOLERANCE_MM], True, spacing=spacing)
    assert ours.surface_dice == pytest.approx(float(surface))

    images = [SimpleITK.GetImageFromArray(mask.astype(np.uint8)) for mask in masks]
    for image in images:
        image.SetSpacing(spacing[::-1])
    hausdorff = SimpleITK.HausdorffDistanceImageFilter()
    hausdorff.Execute(*images)
    mean_hd = hausdorff.GetAverageHausdorffDistance()
    assert mean_hausdorff_mm(*masks, SPACING) == pytest.approx(mean_hd, rel=1e-4)


def test_untraced_organs_are_left_out_and_a_missed_one_scores_zero():
    whole = toy_label()
    truth = whole.only(frozenset({Organ.LIVER, Organ.SPLEEN}))
    tight = Box.around(toy_label(CANONICAL).mask(Organ.LIVER))
    shift = np.array([0.5, 1, 0])
    boxes = {Organ.LIVER: Box(tight.lower + shift, tight.upper + shift)}
    liver, spleen = score("a", truth, whole.only(frozenset(Organ) - {Organ.SPLEEN}), boxes)
    assert (liver.dice, liver.mean_hd_mm, liver.location_error_mm) == (1, 0, pytest.approx(5))
    assert (spleen.dice, spleen.hd95_mm) == (0, None)
    assert [(row["organ"], row["missed"]) for row in summarise([liver, spleen])] == [
        ("liver", 0),
        ("spleen", 1),
    ]


def test_an_unreadable_region_does_not_count():
    whole = toy_label()
    void = np.zeros(whole.grid.shape, bool)
    void[:8] = True
    damaged = Label(whole.flat.with_array(np.where(void, 1, whole.flat.array)))
    assert min(found.dice for found in score("a", whole, damaged)) < 0.9
    assert {found.dice for found in score("a", Label(whole.flat, unreadable=void), damaged)} == {1}


def test_repeat_scans_get_a_paired_test():
    first, second = [0.9, 0.8, 0.85], [0.92, 0.83, 0.86]
    (row,) = compare_pairs(
        (Score("a", "liver", a), Score("b", "liver", b)) for a, b in zip(first, second, strict=True)
    )
    assert row["p_value"] == pytest.approx(stats.ttest_1samp([0.02, 0.03, 0.01], 0).pvalue)
