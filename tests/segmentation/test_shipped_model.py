from dataclasses import replace

import numpy as np
import pytest

from pleura.errors import PleuraError
from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import LUNGS, Organ
from pleura.imaging.overlap import dice
from pleura.imaging.volume import Volume
from pleura.segmentation.click_features import REACH_MM
from pleura.segmentation.clicks import refine
from pleura.segmentation.segmenter import Segmenter
from pleura.simulation.phantom import breathing_child
from pleura.studies.discovery import find_subjects
from pleura.studies.store import Studies

RIGHT_SIDE = {Organ.RIGHT_LUNG, Organ.RIGHT_KIDNEY, Organ.LIVER}
LEFT_SIDE = {Organ.LEFT_LUNG, Organ.LEFT_KIDNEY, Organ.SPLEEN}


def part(volume, region):
    volume = volume.canonical()
    affine = volume.affine.copy()
    affine[:3, 3] = volume.grid.to_world([axis.start or 0 for axis in region])
    return Volume(volume.array[region], affine)


def test_all_seven_objects_are_found_in_a_child_with_a_curved_spine(segmenter):
    image, truth = breathing_child(12, phases=1, shape=(160, 160, 40), spacing=(2, 2, 6), curved_spine=True)[
        0
    ]
    label = segmenter.segment(image).label
    assert label.grid.matches(image.grid)
    assert min(dice(label.mask(organ), truth.mask(organ)) for organ in Organ) > 0.8


def test_the_axis_order_does_not_matter(segmenter, child):
    image = child[0][0]
    affine = image.affine[:, [2, 0, 1, 3]]
    affine[:, 3] += affine[:, 0] * (image.array.shape[2] - 1)
    affine[:, 0] *= -1
    reordered = Volume(image.array.transpose(2, 0, 1)[::-1], affine)
    labels = [segmenter.segment(volume).label.flat.array for volume in (image, reordered)]
    assert np.array_equal(labels[0].transpose(2, 0, 1)[::-1], labels[1])


@pytest.mark.parametrize(
    ("slices", "seen", "unseen"),
    [(slice(21, None), RIGHT_SIDE, LEFT_SIDE), (slice(14), LEFT_SIDE, RIGHT_SIDE - {Organ.LIVER})],
)
def test_half_a_body_gets_its_own_side_only(segmenter, child, slices, seen, unseen):
    prediction = segmenter.segment(part(child[0][0], (slices, slice(None), slice(None))))
    assert seen <= set(prediction.label.traced)
    assert unseen <= set(prediction.not_found)


def test_a_scan_of_the_chest_alone_has_no_kidneys(segmenter, child):
    image, truth = child[0]
    above = int(Box.around(truth.on(image.grid.canonical()).mask(Organ.LIVER)).upper[2]) - 8
    prediction = segmenter.segment(part(image, (slice(None), slice(None), slice(above, None))))
    assert set(LUNGS) <= set(prediction.label.traced)
    assert {Organ.LEFT_KIDNEY, Organ.RIGHT_KIDNEY} <= set(prediction.not_found)


def test_noise_holds_no_organs(segmenter):
    noise = np.random.default_rng(0).rayleigh(10, (30, 100, 100))
    assert set(segmenter.segment(Volume(noise, np.diag([6.0, 2, 2, 1]))).label.traced) <= {Organ.SKIN}


def test_a_click_mends_the_hole_it_is_in_and_leaves_a_distant_edit_alone(segmenter, child):
    image, truth = child[0]
    points = image.grid.to_world(np.moveaxis(np.indices(image.grid.shape), 0, -1))
    lung = truth.mask(Organ.RIGHT_LUNG)
    middle = points[lung].mean(axis=0)
    to_click, to_edit = (np.linalg.norm(points - middle - (8, 0, rise), axis=-1) for rise in (-20, 35))
    hole, edit = lung & (to_click < 14), lung & (to_edit < 10)
    shown = Label(truth.flat.with_array(np.where(hole | edit, 1, truth.flat.array).astype(np.uint8)))
    click = to_click == to_click.min()
    refined = refine(segmenter, image, shown, Organ.RIGHT_LUNG, click, np.zeros_like(click))
    changed = refined.flat.array != shown.flat.array
    assert changed[hole].mean() > 0.9
    assert edit.any() and not changed[edit].any()
    assert to_click[changed].max() < REACH_MM + 4


@pytest.mark.parametrize("spacing", [0.001, 1000])
def test_a_voxel_size_in_the_wrong_unit_is_refused(segmenter, child, spacing):
    with pytest.raises(PleuraError, match="Check its voxel size"):
        segmenter.segment(Volume(child[0][0].array, np.diag([spacing, spacing, spacing, 1])))


def test_a_field_of_view_wider_than_any_scanners_is_refused(segmenter):
    with pytest.raises(PleuraError, match="2176 mm wide"):
        segmenter.segment(Volume(np.random.default_rng(0).random((64, 64, 64)), np.diag([34.0, 34, 34, 1])))


def test_an_ordinary_scan_is_not_flagged(segmenter, child):
    prediction = segmenter.segment(child[0][0])
    assert not prediction.flags and prediction.confidence[Organ.RIGHT_LUNG] > 0.9


@pytest.mark.parametrize(
    ("scales", "offset", "words"),
    [
        ((-1, 1, 1), 0, "changed sides"),
        ((1, -1, 1), 0, "Front and back"),
        ((1, 1, -1), 0, "orientation"),
        ((0.3, 0.3, 0.3), 0, "voxel size"),
        ((1, 1, 1), -1000, "CT"),
    ],
)
def test_a_scan_that_makes_no_sense_is_flagged_and_has_no_confident_organ(
    segmenter, child, scales, offset, words
):
    image = child[0][0]
    prediction = segmenter.segment(Volume(image.array + offset, np.diag([*scales, 1]) @ image.affine))
    assert prediction.equivocal == prediction.label.traced != ()
    assert all(words in " ".join(prediction.flags[organ]) for organ in prediction.label.traced)


def test_clicks_ask_for_an_untraced_organ_and_an_outside_one_leaves_it_absent(segmenter, child):
    image, truth = child[0]
    shown = replace(truth.only(frozenset(Organ) - {Organ.SPLEEN}), absent=frozenset({Organ.SPLEEN}))
    spleen, click = truth.mask(Organ.SPLEEN), np.zeros(image.grid.shape, bool)
    click[tuple(np.median(np.argwhere(spleen), axis=0).astype(int))] = True
    assert refine(segmenter, image, shown, Organ.SPLEEN, click & False, click).absent == shown.absent
    found = refine(segmenter, image, shown, Organ.SPLEEN, click, click & False)
    assert not found.absent and dice(found.mask(Organ.SPLEEN), spleen) > 0.7


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(PleuraError, match="holds no readable dMRI model"):
        Segmenter.load(tmp_path)


@pytest.mark.parametrize(("folder", "least"), [("lungs", 0.9), ("chaos", 0.8)])
def test_real_organs_are_outlined(segmenter, real_data, folder, least):
    scores = {}
    for _, phase, stored in Studies(real_data / "mri" / folder).labelled([]):
        label = segmenter.segment(phase.read()).label
        for organ in stored.label.traced:
            scores.setdefault(organ, []).append(dice(label.mask(organ), stored.label.mask(organ)))
    assert min(np.mean(values) for values in scores.values()) > least


def test_real_sagittal_scans_of_the_right_side_show_only_that_side(segmenter, real_data):
    subjects, _ = find_subjects([real_data / "motion" / "liver"])
    assert len(subjects) == 2
    for phase in (phase for subject in subjects for phase in subject.phases):
        prediction = segmenter.segment(phase.read())
        assert set(prediction.label.traced) == {Organ.SKIN, *RIGHT_SIDE} and not prediction.flags
    image = subjects[0].phases[0].read()
    assert segmenter.segment(Volume(image.array, np.diag([-1, 1, 1, 1]) @ image.affine)).flags
