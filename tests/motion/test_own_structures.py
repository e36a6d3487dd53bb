from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from scipy import ndimage

from analytic import Trunk, sagittal_grid
from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import ORGANS, Organ
from pleura.imaging.overlap import dice
from pleura.imaging.structures import HEMIDIAPHRAGMS, LEFT_HEMIDIAPHRAGM, RIGHT_HEMIDIAPHRAGM, OwnStructure
from pleura.imaging.volume import Grid, Volume
from pleura.motion import lattice
from pleura.motion.cycle import Cycle
from pleura.motion.displacement import Displacement
from pleura.motion.propagation import propagate
from pleura.motion.sheets import Sheet, is_thin
from pleura.segmentation.hemidiaphragms import LUNG_ABOVE, draft_hemidiaphragms
from pleura.segmentation.prediction import Prediction

GRID = sagittal_grid(pixel_mm=2, slice_mm=8)
DESCENTS_MM = (0, 7, 15, 7)
LOBE, HEART = OwnStructure("lobe"), OwnStructure("heart")


class Blind:
    """Stands in for networks that find nothing."""

    proposable = frozenset([*ORGANS, HEART])

    def __init__(self):
        self.asked = []

    def prepare(self, image):
        return image.canonical()

    def delineate(self, scan, boxes, guides):
        return {}

    def segment(self, image, *, organs, boxes=None):
        self.asked.append(organs)
        return Prediction(Label.from_masks({}, image.grid), {}, {})


@cache
def truth(phase):
    label = Trunk(DESCENTS_MM[phase]).label(GRID)
    return replace(label, own={LOBE: label.mask(Organ.LIVER), **draft_hemidiaphragms(label)})


@pytest.fixture(scope="module")
def cycle():
    rng = np.random.default_rng(0)
    return Cycle([Trunk(descent).image(GRID, rng) for descent in DESCENTS_MM])


def one(cycle, seeds, phase, segmenter=None, **options):
    return dict(propagate(segmenter or Blind(), cycle, seeds, wanted=[phase], **options))[phase]


def pieces(mask):
    return ndimage.label(mask, np.ones((3, 3, 3)))[1]


def apart_mm(first, second, grid):
    """The mean distance down the columns between the middles of two sheets."""
    masks = [Volume(mask, grid.affine).canonical().array for mask in (first, second)]
    shared = masks[0].any(axis=2) & masks[1].any(axis=2)
    assert shared.sum() > 0.85 * masks[1].any(axis=2).sum()
    middles = [m[shared] @ np.arange(m.shape[2]) / m[shared].sum(axis=1) for m in masks]
    return np.abs(middles[0] - middles[1]).mean() * grid.canonical().spacing[2]


@pytest.mark.parametrize("method", ["carry", "boxes"])
def test_solids_and_sheets_follow_the_breath(cycle, method):
    found = one(cycle, {0: truth(0)}, 2, method=method)
    assert dice(found.label.mask(LOBE), truth(2).mask(LOBE)) > 0.96
    for sheet in HEMIDIAPHRAGMS:
        assert pieces(found.label.mask(sheet)) == 1
        assert apart_mm(found.label.mask(sheet), truth(2).mask(sheet), GRID) < 1
    assert {LOBE, *HEMIDIAPHRAGMS} <= found.confidence.keys() & found.boxes.keys()


def test_own_structures_leave_the_organs_as_they_are(cycle):
    labels = [one(cycle, {0: seed}, 2).label for seed in (truth(0), truth(0).only(ORGANS))]
    assert np.array_equal(labels[0].flat.array, labels[1].flat.array)


def test_each_structure_comes_from_the_seeds_that_know_it(cycle):
    seeds = {0: truth(0).only([RIGHT_HEMIDIAPHRAGM]), 2: truth(2).only([LOBE])}
    found = one(cycle, seeds, 2, segment_unknown=False)
    assert found.label.traced == (LOBE, RIGHT_HEMIDIAPHRAGM)
    assert np.array_equal(found.label.mask(LOBE), truth(2).mask(LOBE))
    assert found.confidence[LOBE] == 1


def test_out_of_view_and_absent_are_carried_and_not_segmented(cycle):
    hidden = frozenset([Organ.SPLEEN, LEFT_HEMIDIAPHRAGM])
    seed = replace(truth(0).without(hidden), out_of_view=hidden, absent=frozenset([HEART]))
    segmenter = Blind()
    label = one(cycle, {0: seed}, 2, segmenter, structures=[*ORGANS, *HEMIDIAPHRAGMS, HEART]).label
    assert (label.out_of_view, label.absent, segmenter.asked) == (hidden, {HEART}, [])
    assert not hidden & set(label.traced)


def test_what_no_seed_knows_is_segmented_if_learnt_or_drafted_from_the_carried_lungs(cycle):
    segmenter, table = Blind(), [*ORGANS, LOBE, HEART, RIGHT_HEMIDIAPHRAGM]
    found = one(cycle, {0: truth(0).only(ORGANS)}, 2, segmenter, structures=table)
    assert segmenter.asked == [(HEART,)]
    assert found.label.traced_own == (RIGHT_HEMIDIAPHRAGM,)
    assert RIGHT_HEMIDIAPHRAGM in found.equivocal
    assert apart_mm(found.label.mask(RIGHT_HEMIDIAPHRAGM), truth(2).mask(RIGHT_HEMIDIAPHRAGM), GRID) < 1.5


def dome(grid, centre):
    """One voxel under a paraboloid, joined within sagittal slices."""
    x, y, z = lattice.world_points(grid).numpy() - np.reshape(centre, (3, 1, 1, 1))
    under = z < -(x**2 + y**2) / 100
    shell = under & ~ndimage.binary_erosion(
        under, ndimage.generate_binary_structure(2, 1)[None], border_value=1
    )
    return shell & (x**2 + y**2 < 40**2)


def affine_motion(start, end, matrix, shift):
    """From `end` to `start` and back, for a body that goes to `matrix @ point + shift`."""
    onward = np.eye(4)
    onward[:3] = np.c_[matrix, shift]
    for grid, move in ((end, np.linalg.inv(onward)), (start, onward)):
        nodes = lattice.coarsened(grid, 10)
        points = lattice.world_points(nodes)
        yield Displacement(grid, nodes, lattice.transformed(points, move) - points)


def box_grid(spacing):
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = -60
    return Grid(tuple(int(120 / size) for size in spacing), affine)


@pytest.mark.parametrize("spacing", [(6, 1, 1), (1.5, 1.5, 1.5), (1.5, 1.5, 6)])
@pytest.mark.parametrize("seed", range(3))
def test_a_sheet_of_one_voxel_stays_whole_when_it_is_stretched_and_shifted(spacing, seed):
    rng, grid = np.random.default_rng(seed), box_grid(spacing)
    mask, shift = dome(grid, (0, 0, 20)), rng.uniform(-9, 9, 3)
    assert is_thin(mask, grid)
    sheet = Sheet(mask, grid)
    assert np.array_equal(sheet.carried(Displacement.none(grid), Displacement.none(grid))[0], mask)
    moved, _ = sheet.carried(*affine_motion(grid, grid, np.eye(3), shift))
    assert apart_mm(moved, dome(grid, shift + np.array([0, 0, 20])), grid) < 0.55 * spacing[2]
    stretched, agreed = sheet.carried(*affine_motion(grid, grid, np.diag([1.1, 1.3, 1]), shift))
    outline = stretched.any(axis=2)
    assert pieces(stretched) <= pieces(mask)
    assert np.array_equal(ndimage.binary_fill_holes(outline), outline)
    assert agreed == 1


@pytest.mark.parametrize("spacing", [(1, 1, 1), (3, 3, 3)])
def test_a_sheet_reaches_a_finer_or_coarser_grid(spacing):
    start, end = box_grid((2, 2, 2)), box_grid(spacing)
    moved, _ = Sheet(dome(start, (0, 0, 20)), start).carried(
        *affine_motion(start, end, np.eye(3), (0, 0, -10))
    )
    assert pieces(moved) == 1
    assert apart_mm(moved, dome(end, (0, 0, 10)), end) < 1.5


def test_a_sheet_is_doubted_where_the_two_registrations_disagree():
    grid = box_grid((2, 2, 2))
    motion, back = affine_motion(grid, grid, np.eye(3), (0, 0, -10))
    wrong = replace(back, vectors=torch.zeros_like(back.vectors))
    assert Sheet(dome(grid, (0, 0, 20)), grid).carried(motion, wrong)[1] < 0.1


def test_a_lesion_in_one_thick_slice_is_thin_and_a_kidney_is_not():
    lesion = np.zeros(GRID.shape, bool)
    lesion[40:50, 80:90, 10] = True
    assert is_thin(lesion, GRID)
    assert not is_thin(truth(0).mask(Organ.LEFT_KIDNEY), GRID)


@pytest.mark.parametrize("sheet", HEMIDIAPHRAGMS)
def test_a_draft_lies_under_its_own_lung(sheet):
    label = truth(0).on(GRID.canonical())
    draft, lung = label.mask(sheet), label.mask(LUNG_ABOVE[sheet])
    columns = lung.any(axis=2)
    assert pieces(draft) == 1
    assert not (draft & lung).any()
    assert (np.roll(draft, 1, axis=2) & lung).any(axis=2)[columns].mean() > 0.97
    assert 3 <= np.median(draft.sum(axis=2)[columns]) * 2 <= 4


def test_a_draft_goes_on_over_the_liver_where_the_heart_covers_it():
    flat = np.zeros((30, 30, 40), np.uint8)
    flat[3:27, 3:27, 20:36], flat[3:27, 3:27, 5:19] = Organ.RIGHT_LUNG, Organ.LIVER
    flat[3:12, 15:27, 19:32] = Organ.SKIN
    drafts = draft_hemidiaphragms(Label(Volume(flat, np.diag([3.0, 3, 3, 1]))))
    assert list(drafts) == [RIGHT_HEMIDIAPHRAGM]
    box = Box.around(drafts[RIGHT_HEMIDIAPHRAGM])
    assert (box.lower.tolist(), box.upper.tolist()) == ([3, 3, 19], [27, 27, 20])
    assert drafts[RIGHT_HEMIDIAPHRAGM][box.slices].mean() > 0.95


def test_a_lung_whose_base_is_out_of_view_gets_no_draft():
    flat = truth(0).flat.canonical()
    assert not draft_hemidiaphragms(Label(flat.with_array(flat.array[..., 100:])))


def test_the_model_drafts_a_hemidiaphragm_only_when_asked(segmenter, child):
    image, label = child[0]
    found = segmenter.segment(image, organs=[RIGHT_HEMIDIAPHRAGM])
    assert found.label.traced == tuple(found.confidence) == tuple(found.boxes) == (RIGHT_HEMIDIAPHRAGM,)
    true_draft = draft_hemidiaphragms(label)[RIGHT_HEMIDIAPHRAGM]
    assert apart_mm(found.label.mask(RIGHT_HEMIDIAPHRAGM), true_draft, image.grid) < 3
