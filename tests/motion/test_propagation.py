from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from scipy import ndimage

from analytic import Trunk, sagittal_grid
from pleura.errors import PleuraError
from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import LUNGS, ORGANS, Organ
from pleura.imaging.overlap import dice
from pleura.imaging.skin import skin_levels
from pleura.motion import lattice, neighbours, tissue
from pleura.motion.body_shift import SHIFTED
from pleura.motion.cycle import Cycle
from pleura.motion.displacement import Displacement
from pleura.motion.lungs import emptied_lung, filled_lung
from pleura.motion.propagation import propagate
from pleura.motion.surface import Surface
from pleura.motion.whole_cycle import predict_cycle
from pleura.segmentation.delineation import Outline
from pleura.segmentation.prediction import Prediction

GRID = sagittal_grid(pixel_mm=3, slice_mm=10)
FINE_GRID = sagittal_grid(pixel_mm=1.5, slice_mm=6)
DESCENTS_MM = (0, 10, 20, 10)
# How far they move between phases 0 and 2.
LIVER_VESSELS_MM = np.array([0, 0, -18])


@cache
def truth(phase):
    return Trunk(DESCENTS_MM[phase]).label(GRID)


class Oracle:
    """Stands in for the networks: it knows the true organs, is sure of them, and ignores its guides."""

    def __init__(self, cycle):
        self.cycle, self.asked = cycle, []

    def phase_of(self, image):
        return next(n for n in range(4) if np.array_equal(self.cycle.image(n).array, image.on(GRID).array))

    def prepare(self, image):
        return image.canonical()

    def delineate(self, scan, boxes, guides):
        label, whole = truth(self.phase_of(scan)).on(scan.grid), Box.whole(scan.grid.shape).slices
        return {organ: Outline(whole, np.where(label.mask(organ), 8.0, -8.0), 1.0) for organ in boxes}

    def segment(self, image, *, organs, boxes=None):
        self.asked.append((self.phase_of(image), organs, boxes))
        return Prediction(truth(self.phase_of(image)).only(frozenset(organs)), {}, dict.fromkeys(organs, 0.5))


class Blind(Oracle):
    """Finds nothing, which leaves the carried masks as they are."""

    def delineate(self, scan, boxes, guides):
        return {}


@pytest.fixture(scope="module")
def cycle():
    rng = np.random.default_rng(0)
    return Cycle([Trunk(descent).image(GRID, rng) for descent in DESCENTS_MM])


def one(segmenter, cycle, seeds, phase, **options):
    [(_, prediction)] = propagate(segmenter, cycle, seeds, wanted=[phase], **options)
    return prediction


def ball(centre, radius_mm=12):
    points = GRID.to_world(np.indices(GRID.shape).transpose(1, 2, 3, 0))
    return np.linalg.norm(points - centre, axis=-1) <= radius_mm


def cut_out(label, region):
    return Label(label.flat.with_array(np.where(region, np.uint8(Organ.SKIN), label.flat.array)))


def test_the_shorter_way_round_and_the_weights_of_both_sides():
    assert [neighbours.previous(phase, 1, 6) for phase in (2, 3, 4, 5, 0)] == [1, 2, 3, 0, 1]
    assert neighbours.nearest(7, [0, 5], 8) == 0
    assert neighbours.weights(1, [0, 4, 6], 8) == {0: 0.75, 4: 0.25}
    assert neighbours.weights(7, [1, 6], 8) == pytest.approx({6: 2 / 3, 1: 1 / 3})
    assert neighbours.weights(3, [1], 8) == {1: 1}


def test_every_organ_is_carried_round_the_cycle_nearest_first(cycle):
    results = dict(propagate(Blind(cycle), cycle, {0: truth(0)}))
    assert list(results) == [0, 1, 3, 2]
    assert np.array_equal(results[0].label.flat.array, truth(0).flat.array)
    for phase in (1, 2, 3):
        assert (
            min(dice(results[phase].label.mask(organ), truth(phase).mask(organ)) for organ in ORGANS) > 0.92
        )
    for lung in LUNGS:
        start, end, found = (label.mask(lung).sum() for label in (truth(0), truth(2), results[2].label))
        assert found - start == pytest.approx(end - start, rel=0.05)


def test_the_skin_ends_level_and_follows_the_lowest_organ(cycle):
    def trimmed(label):
        flat = label.flat.canonical()
        flat.array[..., : skin_levels(flat).start] = 0
        return Label(flat)

    found = one(Blind(cycle), cycle, {0: trimmed(truth(0))}, 2).label.flat.canonical()
    areas = np.count_nonzero(found.array, axis=(0, 1))
    lowest = skin_levels(found).start
    assert lowest < skin_levels(truth(0).flat.canonical()).start
    assert not areas[:lowest].any()
    assert areas[lowest] > 0.95 * areas[lowest + 10]


def test_an_edit_survives_a_network_that_disagrees(cycle):
    centre = np.array([50, 5, -55.0])
    seed = cut_out(truth(0), ball(centre))
    same = one(Oracle(cycle), [cycle.image(0)] * 2, {0: seed}, 1).label
    assert np.array_equal(same.flat.array, seed.flat.array)
    liver = one(Oracle(cycle), cycle, {0: seed}, 2).label.mask(Organ.LIVER)
    hole = truth(2).mask(Organ.LIVER) & ~liver
    assert hole[ball(centre + LIVER_VESSELS_MM)].mean() > 0.8
    assert hole[ball(centre + np.array([0, 0, 4]), 6)].mean() == 0


def test_a_network_that_was_right_in_the_seed_improves_the_outline(cycle):
    errors = [
        np.count_nonzero(one(kind(cycle), cycle, {0: truth(0)}, 2).label.flat.array != truth(2).flat.array)
        for kind in (Blind, Oracle)
    ]
    assert errors[1] < errors[0] / 2


def test_between_two_seeds_the_nearer_counts_for_more(cycle):
    still, edit = [cycle.image(0)] * 8, ball([50, 5, -65])
    results = dict(propagate(Blind(cycle), still, {0: cut_out(truth(0), edit), 4: truth(0)}, wanted=[1, 5]))
    assert results[1].label.mask(Organ.LIVER)[edit].mean() < 0.4
    assert results[5].label.mask(Organ.LIVER)[edit].all()


@pytest.mark.parametrize("method", ["carry", "boxes"])
def test_seeds_go_by_organ(cycle, method):
    lungs = replace(truth(0).only(frozenset(LUNGS)), absent=frozenset({Organ.SPLEEN}))
    liver = truth(1).only(frozenset({Organ.LIVER}))
    segmenter = Oracle(cycle)
    found = one(segmenter, cycle, {0: lungs, 1: liver}, 1, method=method)
    assert np.array_equal(found.label.mask(Organ.LIVER), liver.mask(Organ.LIVER))
    assert found.label.absent == {Organ.SPLEEN}
    assert set(found.label.traced) == set(ORGANS) - {Organ.SPLEEN}
    assert segmenter.asked[-1] == (1, (Organ.SKIN, Organ.LEFT_KIDNEY, Organ.RIGHT_KIDNEY), None)
    assert (found.confidence[Organ.LIVER], found.confidence[Organ.SKIN]) == (1, 0.5)


def test_without_seeds_each_phase_is_segmented_afresh(cycle):
    segmenter = Oracle(cycle)
    assert one(segmenter, cycle, {}, 2).label.traced == ORGANS
    assert segmenter.asked == [(2, ORGANS, None)]


def test_boxes_come_from_the_previous_phase(cycle):
    segmenter = Oracle(cycle)
    one(segmenter, cycle, {3: truth(3)}, 1, method="boxes")
    assert [phase for phase, _, _ in segmenter.asked] == [0, 1]
    for (_, _, boxes), before in zip(segmenter.asked, (3, 0), strict=True):
        tight = Box.around(truth(before).on(GRID.canonical()).mask(Organ.LIVER))
        assert boxes[Organ.LIVER].overlap(tight) == pytest.approx(1)


def test_an_unreadable_region_moves_with_the_body(cycle):
    seed = replace(truth(0), unreadable=ball([50, 5, -65]))
    moved = one(Blind(cycle), cycle, {0: seed}, 2).label.unreadable
    assert dice(moved, ball(np.add([50, 5, -65], LIVER_VESSELS_MM))) > 0.8


def test_a_damaged_phase_lowers_the_confidence_of_its_organ(cycle):
    void = ball([-45, -35, -128], 32)
    damaged = cycle.image(2).with_array(np.where(void, 0, cycle.image(2).array))
    good = one(Blind(cycle), cycle, {0: truth(0)}, 2).confidence
    bad = one(Blind(cycle), [cycle.image(0), damaged], {0: truth(0)}, 1).confidence
    assert min(bad, key=bad.get) is Organ.LEFT_KIDNEY
    assert bad[Organ.LEFT_KIDNEY] < good[Organ.LEFT_KIDNEY] - 0.03


def test_the_axis_order_of_a_phase_does_not_matter(cycle):
    turned = [cycle.image(0), cycle.image(2).canonical()]
    found = one(Blind(cycle), turned, {0: truth(0)}, 1).label
    assert found.grid.matches(turned[1].grid)
    assert np.array_equal(
        found.on(GRID).flat.array, one(Blind(cycle), cycle, {0: truth(0)}, 2).label.flat.array
    )


def test_it_stops_when_told_to(cycle):
    done = []
    for phase, _ in propagate(Blind(cycle), cycle, {0: truth(0)}, should_stop=lambda: len(done) == 1):
        done.append(phase)
    assert done == [0]


@pytest.mark.parametrize(
    ("options", "message"), [({"method": "flow"}, "carry or boxes"), ({"wanted": [4]}, "from 0 to 3")]
)
def test_bad_options_are_refused_at_once(cycle, options, message):
    with pytest.raises(PleuraError, match=message):
        propagate(Blind(cycle), cycle, {}, **options)


def test_with_the_shipped_model_carrying_beats_boxes(segmenter, child):
    images, labels = zip(*child, strict=True)
    carried, boxed = (one(segmenter, images, {0: labels[0]}, 1, method=name) for name in ("carry", "boxes"))
    for organ in ORGANS:
        ours, papers = (dice(found.label.mask(organ), labels[1].mask(organ)) for found in (carried, boxed))
        assert ours > max(papers, 0.9), organ.key


def test_a_traced_lung_comes_back_unchanged_in_an_identical_phase(segmenter, child):
    image, label = child[0]
    traced = label.only(frozenset([Organ.RIGHT_LUNG]))
    found = one(segmenter, [image, image], {0: traced}, 1, segment_unknown=False).label
    assert np.array_equal(found.mask(Organ.RIGHT_LUNG), traced.mask(Organ.RIGHT_LUNG))


def test_specks_go_unless_the_seed_had_as_many_parts():
    body, speck = ball([0, 0, 0], 40), ball([3, 60, 101], 4)
    surface = Surface.of(body | speck, GRID)
    assert np.array_equal(surface.without_specks(1).mask(), body)
    assert speck.any()
    assert np.array_equal(surface.without_specks(2).mask(), body | speck)


@pytest.mark.parametrize("seed", range(5))
def test_a_lungs_volume_follows_the_motion_to_a_part_of_a_slice(seed):
    grid, stretch = FINE_GRID.canonical(), np.random.default_rng(seed).uniform(0.94, 1, 3)
    lung = Surface.of(Trunk().label(FINE_GRID).on(grid).mask(Organ.RIGHT_LUNG), grid)
    nodes = lattice.coarsened(grid, 8)
    onward, back = (
        Displacement(grid, nodes, lattice.transformed(lattice.world_points(nodes), np.diag(factors - 1)))
        for factors in (stretch, 1 / stretch)
    )
    emptied, filled = lung.carried(back), lung.carried(onward)
    assert tissue.emptied_ml(lung, tissue.volume_ratios(onward, emptied.grid), onward) == pytest.approx(
        lung.volume_ml * stretch.prod(), rel=1e-3
    )
    volume_ml = tissue.filled_ml(lung, filled, onward)
    assert volume_ml == pytest.approx(lung.volume_ml / stretch.prod(), rel=0.015)
    assert tissue.with_volume(filled, volume_ml).volume_ml == pytest.approx(volume_ml, rel=1e-3)


def round_lung(grid):
    points = lattice.world_points(grid).numpy()
    return Surface.of(np.linalg.norm(points - np.reshape([1, 0, 0], (3, 1, 1, 1)), axis=0) < 50, grid)


def carried_lung(lung, motion, emptied):
    """`motion` starts from the fuller phase."""
    if emptied:
        pulled = lung.carried(replace(motion, vectors=-motion.vectors))
        return tissue.with_volume(
            *emptied_lung(lung, pulled, motion, tissue.volume_ratios(motion, lung.grid))
        )
    return tissue.with_volume(*filled_lung(lung, lung.carried(motion), motion))


@pytest.mark.parametrize("emptied", [False, True])
def test_a_side_wall_that_moves_by_part_of_a_slice_changes_the_outer_slices(emptied):
    grid = FINE_GRID.canonical()
    lung, nodes = round_lung(grid), lattice.coarsened(grid, 4)
    # The walls move by 1.5 mm, and the motion outside the lung lags.
    vectors = lattice.transformed(lattice.world_points(nodes), np.diag([-0.03, 0, 0]))
    vectors *= 1 - 0.5 * (lattice.world_points(nodes).norm(dim=0) > 50)
    changed = carried_lung(lung, Displacement(grid, nodes, vectors), emptied).mask() ^ lung.mask()
    from_middle_mm = lattice.world_points(grid)[0, :, 0, 0].abs().numpy()
    outer, inner = changed[from_middle_mm > 36].sum(), changed[from_middle_mm < 18].sum()
    assert outer > 3 * inner


@pytest.mark.parametrize("emptied", [False, True])
def test_a_lung_that_slides_by_part_of_a_slice_keeps_its_volume(emptied):
    grid = FINE_GRID.canonical()
    lung = Surface.of(Trunk().label(FINE_GRID).on(grid).mask(Organ.RIGHT_LUNG), grid)
    nodes = lattice.coarsened(grid, 8)
    slide = Displacement(grid, nodes, torch.zeros(3, *nodes.shape).index_fill_(0, torch.tensor(0), 1.4))
    assert carried_lung(lung, slide, emptied).volume_ml == pytest.approx(lung.volume_ml, rel=0.002)


def test_a_solid_organ_leaves_less_of_a_trail_where_the_motion_lags():
    grid = FINE_GRID.canonical()
    liver = Surface.of(Trunk().label(FINE_GRID).on(grid).mask(Organ.LIVER), grid)
    nodes = lattice.coarsened(grid, 4)
    points = lattice.world_points(nodes)
    descent = torch.zeros_like(points).index_fill_(0, torch.tensor(2), 18)
    at_the_wall = points[1] < grid.to_world(liver.tight_box.lower)[1] + 6
    lagging = Displacement(grid, nodes, descent * ~at_the_wall)
    right, carried = liver.carried(Displacement(grid, nodes, descent)), liver.carried(lagging)
    held = tissue.held_solid(carried, liver, lagging)
    before, after = (np.count_nonzero(found.mask() & ~right.mask()) for found in (carried, held))
    assert after < 0.9 * before


def test_tidal_volume_from_end_inspiration(cycle):
    found = one(Blind(cycle), cycle, {2: truth(2)}, 0).label
    for lung in LUNGS:
        start, end, carried = (label.mask(lung).sum() for label in (truth(2), truth(0), found))
        assert carried - start == pytest.approx(end - start, rel=0.05)


def test_a_cycle_that_nobody_traced_is_segmented_once_at_its_fullest_and_carried(segmenter, child):
    (rest, true_rest), (full, true_full) = child[0], child[2]
    others = Label.from_masks({}, rest.grid, absent=frozenset(ORGANS) - set(LUNGS))
    found = predict_cycle(segmenter, [rest, full], {0: others})
    assert (found.start, found.segmented) == (1, set(LUNGS))

    def voxels(label):
        return sum(int(label.mask(lung).sum()) for lung in LUNGS)

    tidal = voxels(found.phases[1].label) - voxels(found.phases[0].label)
    assert tidal == pytest.approx(voxels(true_full) - voxels(true_rest), rel=0.1)
    assert all(found.phases[0].confidence[lung] <= found.phases[1].confidence[lung] < 1 for lung in LUNGS)


def test_a_body_that_has_shifted_is_flagged(segmenter, child):
    image, label = child[0]
    seed = Label(label.only(frozenset(LUNGS)).flat, frozenset(ORGANS) - set(LUNGS))
    slid = image.with_array(np.roll(image.array, 2, axis=1))
    [(_, found)] = propagate(segmenter, [image, slid], {0: seed}, wanted=[1])
    assert found.flags == dict.fromkeys(LUNGS, (SHIFTED,))


def test_the_rim_of_a_lungs_base_descends_with_the_base_though_the_motion_lags_there():
    label = truth(2).on(GRID.canonical())
    lung = label.mask(Organ.RIGHT_LUNG)
    columns = torch.from_numpy(ndimage.distance_transform_edt(lung.any(axis=2), label.grid.spacing[:2]))
    vectors = torch.zeros(3, *label.grid.shape)
    vectors[2] = 16 * (columns / 8).clamp(max=1)[..., None]
    lagging = Displacement(label.grid, label.grid, vectors)
    rise = tissue.with_open_recesses(lagging, [Surface.of(lung, label.grid)]).vectors[2].numpy()
    base, upper = lung & ~np.roll(lung, 1, axis=2), lung & np.roll(lung, 15, axis=2)
    assert vectors[2][base].min() < 8
    assert rise[base].min() == 16
    assert np.array_equal(rise[upper], vectors[2][upper])
