"""Spread, clicks and the lasso, with the shipped model on a simulated child."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from pleura.errors import PleuraError
from pleura.files import shipped_model
from pleura.imaging.organs import INNER_ORGANS, Organ
from pleura.imaging.overlap import dice
from pleura.imaging.structures import RIGHT_HEMIDIAPHRAGM, OwnStructure
from pleura.imaging.volume import Grid, Volume
from pleura.networks.click_head import FORMER_FEATURE_COUNT, ClickHead
from pleura.networks.runtime import save_weights
from pleura.segmentation.clicks import Scope, lasso, refine
from pleura.segmentation.corrections import MaskChange, Slices, with_mask
from pleura.segmentation.model import Model
from pleura.segmentation.segmenter import Segmenter
from pleura.segmentation.shape_interpolation import interpolate_solid, signed_distances
from pleura.segmentation.spread import spread

KIDNEY, LUNG, OWN = Organ.RIGHT_KIDNEY, Organ.RIGHT_LUNG, OwnStructure("cyst")


@pytest.fixture(scope="module")
def image(child):
    return child[0][0].canonical()


@pytest.fixture(scope="module")
def truth(child, image):
    return child[0][1].on(image.grid)


def some_slices(mask, axis, step):
    return Slices(axis, Slices.holding(mask, axis).indices[step // 2 :: step])


def ball(grid, voxel, radius_mm):
    offsets = (np.moveaxis(np.indices(grid.shape), 0, -1) - voxel) * grid.spacing
    return np.linalg.norm(offsets, axis=-1) <= radius_mm


def back_of(mask):
    """The hindmost voxel on the line through the mask's middle."""
    across, _, up = np.median(np.argwhere(mask), axis=0).astype(int)
    return np.array([across, np.flatnonzero(mask[across, :, up])[0], up])


@pytest.fixture(scope="module")
def bump(truth):
    """A lump on the lung's back, the label with it, and a voxel in it."""
    lung = truth.mask(LUNG)
    middle = back_of(lung) - (0, 2, 0)
    lump = ball(truth.grid, middle, 11) & (truth.flat.array <= Organ.SKIN)
    return lump, with_mask(truth, LUNG, lung | lump), ball(truth.grid, middle - (0, 1, 0), 0)


# Across the thick slices, a rim of one pixel is less than the outline changes from slice to slice.
@pytest.mark.parametrize(("axis", "step", "left"), [(0, 3, 0.88), (1, 8, 0.65), (2, 8, 0.65)])
def test_spread_learns_a_generous_hand_and_changes_nothing_else(segmenter, image, truth, axis, step, left):
    grown = ndimage.binary_dilation(truth.mask(KIDNEY), np.ones((1, 3, 3), bool))
    wanted = with_mask(truth, KIDNEY, grown).mask(KIDNEY)
    right = some_slices(wanted, axis, step)
    on_right = right.mask(wanted.shape)
    shown = with_mask(truth, KIDNEY, np.where(on_right, wanted, truth.mask(KIDNEY)))
    result = spread(segmenter, image, shown, KIDNEY, right)
    mask = result.label.mask(KIDNEY)
    np.testing.assert_array_equal(mask[on_right], wanted[on_right])
    assert (mask != wanted).sum() < left * (shown.mask(KIDNEY) != wanted).sum()
    assert all(
        (result.label.mask(other) == truth.mask(other)).all() for other in set(INNER_ORGANS) - {KIDNEY}
    )
    [suggested] = Slices.through(result.next_slice, np.eye(3)[axis], image.grid).indices
    assert suggested not in right.indices and mask.take(range(suggested - 1, suggested + 2), axis).any()


@pytest.mark.parametrize("structure", [KIDNEY, OWN], ids=["organ", "own"])
def test_spread_from_drawn_slices_alone_in_any_axis_order(segmenter, child, image, truth, structure):
    kidney = truth.mask(KIDNEY)
    right = some_slices(kidney, 0, 3)
    shown = with_mask(truth.only(set(Organ) - {KIDNEY}), structure, kidney & right.mask(kidney.shape))
    found = spread(segmenter, image, shown, structure, right).label
    assert dice(found.mask(structure), kidney) > 0.88
    stored = child[0][0]
    again = spread(segmenter, stored, shown.on(stored.grid), structure, right).label
    assert again.grid.matches(stored.grid) and not stored.grid.matches(image.grid)
    np.testing.assert_array_equal(again.on(image.grid).mask(structure), found.mask(structure))


@pytest.mark.parametrize("structure", [LUNG, OWN], ids=["organ", "own"])
def test_a_lump_that_was_erased_on_one_slice_goes_and_a_distant_edit_stays(
    segmenter, image, truth, bump, structure
):
    lump, _, click = bump
    lung, right = truth.mask(LUNG), Slices.holding(click, 0)
    middle = np.median(np.argwhere(lung), axis=0).astype(int)
    edit = lung & ball(image.grid, np.add(middle, (4, 0, -8)), 9)
    shown = with_mask(truth, structure, (lung | lump & ~right.mask(lung.shape)) & ~edit)
    mask = spread(segmenter, image, shown, structure, right).label.mask(structure)
    assert mask[lump].sum() < 0.5 * shown.mask(structure)[lump].sum()
    assert mask[edit].mean() < 0.3 and dice(mask, lung & ~edit) > 0.97


@pytest.mark.parametrize(("organ", "step"), [(KIDNEY, 4), (Organ.SPLEEN, 8)])
def test_spread_spares_a_label_that_is_already_right(segmenter, image, truth, organ, step):
    mask = truth.mask(organ)
    after = spread(segmenter, image, truth, organ, some_slices(mask, 0, step)).label.mask(organ)
    assert dice(after, mask) > 0.99


def test_an_empty_right_slice_ends_the_organ_and_spares_the_rest(segmenter, image, truth):
    kidney = truth.mask(KIDNEY)
    end = Slices.holding(kidney, 0).indices[-2]
    shown = kidney.copy()
    shown[end] = False
    result = spread(segmenter, image, with_mask(truth, KIDNEY, shown), KIDNEY, Slices(0, (end,)))
    mask = result.label.mask(KIDNEY)
    assert not mask[end:].any() and dice(mask[: end - 1], kidney[: end - 1]) > 0.9


def test_spread_keeps_the_skins_levels(segmenter, image, truth):
    skin = truth.mask(Organ.SKIN)
    mask = spread(segmenter, image, truth, Organ.SKIN, Slices(0, (12, 20))).label.mask(Organ.SKIN)
    assert Slices.holding(mask, 2) == Slices.holding(skin, 2) and dice(mask, skin) > 0.985


def test_a_sheet_is_spread_as_a_sheet(segmenter, image, truth):
    across, along, up = np.indices(image.grid.shape)
    sheet = (up == 60 + across) & (np.abs(along - 80) < 30) & (across >= 10) & (across <= 18)
    right = Slices(0, (10, 14, 18))
    shown = replace(truth, own={RIGHT_HEMIDIAPHRAGM: sheet & right.mask(sheet.shape)})
    found = spread(segmenter, image, shown, RIGHT_HEMIDIAPHRAGM, right).label
    np.testing.assert_array_equal(found.mask(RIGHT_HEMIDIAPHRAGM), sheet)


def test_spread_needs_something_drawn(segmenter, image, truth):
    with pytest.raises(PleuraError, match="Draw the cyst"):
        spread(segmenter, image, truth, OWN, Slices(0, (5,)))


def test_a_thin_tilted_tube_is_interpolated_along_its_course():
    index, rows, columns = np.indices((9, 40, 20))
    tube = (rows - 6 - 3 * index) ** 2 + (columns - 10) ** 2 <= 16
    shape = interpolate_solid(tube & (index % 8 == 0), np.array([0, 8]), np.array([3.0, 1, 1])) > 0
    assert dice(shape, tube) > 0.8


def test_slices_are_found_in_any_orientation():
    rng = np.random.default_rng(0)
    for _ in range(30):
        affine = np.eye(4)
        affine[:3, :3] = np.linalg.qr(rng.normal(size=(3, 3)))[0] * rng.uniform(0.5, 8, 3)
        grid, axis, voxels = Grid((7, 8, 9), affine), rng.integers(3), rng.integers(7, size=(3, 3))
        slices = Slices.through(grid.to_world(voxels + 0.3), -3 * affine[:3, axis], grid)
        expected = np.isin(np.indices(grid.shape)[axis], voxels[:, axis])
        found = Volume(slices.mask(grid.canonical().shape), grid.canonical().affine).on(grid).array
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("structure", [LUNG, OWN], ids=["organ", "own"])
def test_a_click_takes_a_bump_and_not_the_organ(segmenter, image, truth, bump, structure):
    lump, _, click = bump
    lung = truth.mask(LUNG)
    shown = with_mask(truth, structure, lung | lump)
    mask = refine(segmenter, image, shown, structure, click & False, click).mask(structure)
    mended = (lump & ~mask).sum()
    assert mended > 0.6 * lump.sum() and (lung & ~mask).sum() < 0.1 * mended


def test_a_click_restores_a_large_missing_part(segmenter, image, truth):
    liver = truth.mask(Organ.LIVER)
    missing = liver & (np.indices(liver.shape)[1] > np.percentile(np.nonzero(liver)[1], 65))
    depth = ndimage.distance_transform_edt(missing, image.grid.spacing)
    click = ball(image.grid, np.unravel_index(depth.argmax(), depth.shape), 0)
    shown = with_mask(truth, Organ.LIVER, liver & ~missing)
    mask = refine(segmenter, image, shown, Organ.LIVER, click, click & False).mask(Organ.LIVER)
    assert mask[missing].mean() > 0.8 and (mask & ~liver).sum() < 0.1 * missing.sum()


def test_a_voxel_marked_both_ways_counts_as_inside(segmenter, image, bump):
    _, shown, click = bump
    after = refine(segmenter, image, shown, LUNG, click, click)
    np.testing.assert_array_equal(after.flat.array, shown.flat.array)


def test_a_click_keeps_to_its_scope(segmenter, image, bump):
    _, shown, click = bump
    [index] = Slices.holding(click, 0).indices

    def changed(scope):
        after = refine(segmenter, image, shown, LUNG, click & False, click, scope)
        assert MaskChange.between(shown, after, LUNG, 0).removed_ml > 0.3
        return set(Slices.holding(after.mask(LUNG) != shown.mask(LUNG), 0).indices)

    assert changed(Scope(Slices(0), this_slice_only=True)) == {index}
    assert changed(Scope(Slices(0, (index, index + 1)))) == {index - 1, index}


def test_a_lasso_is_exact_on_its_slice_and_follows_the_error(segmenter, image, truth, bump):
    lump, shown, click = bump
    index, back, up = np.argwhere(click)[0]
    corners = [(index, back + a, up + b) for a, b in ((-9.5, -9.5), (1.5, -9.5), (1.5, 9.5), (-9.5, 9.5))]
    loop, expected = image.grid.to_world(corners), shown.mask(LUNG)
    expected[index, back - 9 : back + 2, up - 9 : up + 10] = False
    alone = lasso(segmenter, image, shown, LUNG, loop, Scope(Slices(0), True), add=False).mask(LUNG)
    np.testing.assert_array_equal(alone, expected)
    followed = lasso(segmenter, image, shown, LUNG, loop, Scope(Slices(0)), add=False).mask(LUNG)
    np.testing.assert_array_equal(followed[index], expected[index])
    assert (lump & expected & ~followed).sum() > 5 * (truth.mask(LUNG) & expected & ~followed).sum() + 10


def test_signed_distances_are_those_of_the_whole_slice():
    masks = np.zeros((4, 40, 50), bool)
    masks[1], masks[2, :9, 20:31], masks[3, 15:30, 5:12], masks[3, 33:, 44:] = True, True, True, True
    for pixel, tolerance in (((1.0, 1.0), 0.2), ((1.0, 2.5), 1e-5)):
        found = signed_distances(masks, np.array([5, *pixel]), 8)
        assert (found[0] == -8).all() and (found[1] == 8).all()
        for mask, plane in zip(masks[2:], found[2:], strict=True):
            inside, outside = (ndimage.distance_transform_edt(side, pixel) - 0.5 for side in (mask, ~mask))
            np.testing.assert_allclose(plane, np.where(mask, inside, -outside).clip(-8, 8), atol=tolerance)


def test_a_former_click_head_gives_way_to_the_shipped_one(tmp_path, segmenter):
    folder = shutil.copytree(shipped_model("dmri"), tmp_path / "model")
    save_weights(ClickHead(FORMER_FEATURE_COUNT), folder / "clicks.safetensors")
    assert Model.load(folder).click_head[0].weight.equal(segmenter.model.click_head[0].weight)


def test_a_model_without_an_edge_network_corrects(segmenter, image, bump):
    old = Segmenter(replace(segmenter.model, edges=None))
    lump, shown, click = bump
    assert refine(old, image, shown, LUNG, click & False, click).mask(LUNG)[lump].mean() < 0.4
    right = Slices.holding(click, 0)
    erased = with_mask(shown, LUNG, shown.mask(LUNG) & ~(lump & right.mask(lump.shape)))
    assert spread(old, image, erased, LUNG, right).label.mask(LUNG)[lump].mean() < 0.3
