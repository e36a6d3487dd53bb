import itertools
from dataclasses import replace

import numpy as np
import pytest

from analytic import ELLIPSOIDS, HALF_DEPTH, HALF_WIDTH, Trunk, sagittal_grid
from pleura.analysis.diaphragm import POINTS, REGIONS
from pleura.analysis.measures import (
    ABSENT,
    CUT,
    PARADOXICAL,
    PARTIAL_CYCLE,
    UNCERTAIN_ENDS,
    UNREADABLE,
    LabelledPhase,
    measure,
)
from pleura.analysis.quantities import rounded
from pleura.errors import PleuraError
from pleura.imaging.label import Label
from pleura.imaging.organs import INNER_ORGANS, LUNGS, ORGANS, Organ
from pleura.imaging.structures import RIGHT_HEMIDIAPHRAGM
from pleura.imaging.volume import Grid, Volume
from pleura.motion.body_shift import SHIFTED, body_shift_mm
from pleura.motion.solid_organs import VOLUME_CHANGES
from pleura.motion.timing import CycleTiming
from pleura.segmentation.hemidiaphragms import draft_hemidiaphragms

ALL = frozenset(ORGANS)
PARTS = ("diaphragm_tidal_volume_ml", "chest_wall_tidal_volume_ml")
COARSE = sagittal_grid(3, 9)


def cycle_of(trunks, grid=COARSE):
    return [LabelledPhase(trunk.label(grid), ALL) for trunk in trunks]


@pytest.mark.parametrize("seed", range(3))
def test_volumes_and_motion_match_the_closed_forms(seed):
    rng = np.random.default_rng(seed)
    rest, full = Trunk(), Trunk(rng.uniform(6, 18), rng.uniform(1, 3))
    measures = measure(cycle_of([full, rest], sagittal_grid(offset=rng.uniform(-3, 3, 3))))
    figures = {key: quantity.value for key, quantity in measures.figures.items()}
    assert measures.end_phases == (1, 0)
    for organ in INNER_ORGANS:
        assert measures.volumes_ml[organ][0].value == pytest.approx(full.volume_ml(organ), rel=0.02)
    tidal = {lung: full.volume_ml(lung) - rest.volume_ml(lung) for lung in LUNGS}
    for lung in LUNGS:
        swept = np.pi * HALF_WIDTH * (HALF_DEPTH + full.widening_mm) * full.descent(lung) / 1000
        assert figures["tidal_volume_ml", lung.key] == pytest.approx(tidal[lung], rel=0.02)
        assert figures["diaphragm_tidal_volume_ml", lung.key] == pytest.approx(swept, rel=0.02)
        assert figures["chest_wall_tidal_volume_ml", lung.key] == pytest.approx(tidal[lung] - swept, abs=3)
        assert figures["dome_excursion_mm", lung.key] == pytest.approx(full.descent(lung), abs=0.5)
    ratio = tidal[Organ.RIGHT_LUNG] / tidal[Organ.LEFT_LUNG]
    assert figures["tidal_volume_ratio", "right_to_left"] == pytest.approx(ratio, rel=0.04)
    for organ, (_, _, motion) in ELLIPSOIDS.items():
        expected = full.descent_mm * np.linalg.norm(motion)
        assert figures["displacement_mm", organ.key] == pytest.approx(expected, abs=0.3)
        assert figures["descent_mm", organ.key] == pytest.approx(-full.descent_mm * motion[2], abs=0.3)


@pytest.mark.parametrize(("full", "share"), [(Trunk(12, 0), 1), (Trunk(0, 4), 0)])
def test_pure_motions_go_wholly_to_one_part(full, share):
    figures = measure(cycle_of([Trunk(), full])).figures
    part, whole = (figures[name, "lungs"].value for name in ("diaphragm_tidal_volume_ml", "tidal_volume_ml"))
    assert part / whole == pytest.approx(share, abs=0.03)


def test_a_dome_that_rises_counts_against_the_breath():
    figures = measure(cycle_of([Trunk(), Trunk(-3, 8)])).figures
    assert figures["dome_excursion_mm", "right_lung"].value == pytest.approx(-3, abs=0.5)
    assert figures["diaphragm_tidal_volume_ml", "right_lung"].value < 0


def test_the_dome_is_not_the_top_of_the_heart():
    grid = sagittal_grid(2, 6)
    x, y, z = np.moveaxis(grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)), -1, 0)
    heart = ((x + 15) / 35) ** 2 + ((y - 25) / 35) ** 2 + (z / 60) ** 2 < 1
    cycle = cycle_of([Trunk(), Trunk(15)], grid)
    for label, _ in cycle:
        label.flat.array[heart] = Organ.SKIN
    assert measure(cycle).figures["dome_excursion_mm", "left_lung"].value == pytest.approx(12, abs=1)


def test_the_axis_order_changes_nothing():
    cycle = cycle_of([Trunk(), Trunk(9, 3)])
    turned = [cycle[0]._replace(label=cycle[0].label.on(COARSE.canonical())), cycle[1]]
    expected = {key: quantity.value for key, quantity in measure(cycle).figures.items()}
    assert {key: quantity.value for key, quantity in measure(turned).figures.items()} == pytest.approx(
        expected
    )


def test_a_figure_is_predicted_if_any_label_behind_it_is():
    cycle = cycle_of([Trunk(), Trunk(6), Trunk(12)])
    cycle[1] = cycle[1]._replace(submitted=frozenset())
    cycle[2] = cycle[2]._replace(submitted=ALL - {Organ.LEFT_LUNG})
    figures = measure(cycle).figures
    basis = {organ: figures["tidal_volume_ml", organ].basis for organ in ("right_lung", "left_lung", "lungs")}
    assert basis == {"right_lung": "submitted", "left_lung": "predicted", "lungs": "predicted"}
    assert figures["end_expiration_phase", "lungs"].basis == "predicted"


def test_cut_unreadable_absent_and_untraced_organs():
    narrow = Grid((*COARSE.shape[:2], 22), COARSE.affine)
    void = Trunk().label(narrow).mask(Organ.RIGHT_KIDNEY)
    kept = ALL - {Organ.SPLEEN, Organ.LEFT_KIDNEY}
    cycle = [
        LabelledPhase(replace(label.only(kept), absent=frozenset([Organ.SPLEEN]), unreadable=void), ALL)
        for label, _ in cycle_of([Trunk(), Trunk(9)], narrow)
    ]
    measures = measure([*cycle, LabelledPhase(Label.from_masks({}, narrow), frozenset())])
    assert measures.figures["tidal_volume_ml", "left_lung"].flags == {CUT, PARTIAL_CYCLE}
    assert measures.figures["tidal_volume_ml", "right_lung"].flags == {PARTIAL_CYCLE}
    assert measures.volumes_ml[Organ.RIGHT_KIDNEY][0].flags == {UNREADABLE}
    assert measures.volumes_ml[Organ.SPLEEN][0].flags == {ABSENT}
    assert Organ.LEFT_KIDNEY not in measures.volumes_ml


def test_one_phase_gives_volumes_only():
    measures = measure(cycle_of([Trunk()]))
    assert len(measures.volumes_ml) == len(ORGANS)
    assert measures.end_phases is None
    assert not measures.figures


def values(measures):
    return {key: quantity.value for key, quantity in measures.figures.items()}


def moved(phase, shift_mm=(0, 0, 0), scale=1.0):
    affine = np.diag([scale, scale, scale, 1]) @ phase.label.grid.affine
    affine[:3, 3] += shift_mm
    return phase._replace(label=Label(Volume(phase.label.flat.array, affine)))


def test_a_larger_scan_has_larger_parts_in_proportion():
    cycle = cycle_of([Trunk(), Trunk(9, 3)])
    plain, larger = values(measure(cycle)), values(measure([moved(phase, scale=1.05) for phase in cycle]))
    for key in itertools.product(PARTS, ("left_lung", "right_lung")):
        assert larger[key] == pytest.approx(plain[key] * 1.05**3, rel=0.02)


@pytest.mark.parametrize("shift_mm", [(0, 0, -4), (0, 4, 6), (6, -2, 0)])
def test_a_shift_of_the_body_is_flagged_and_taken_out(shift_mm):
    grid, full = sagittal_grid(2, 6), Trunk(10, 2)
    still = cycle_of([Trunk(), full], grid)
    slid = Label(Volume(full.label(sagittal_grid(2, 6, -np.array(shift_mm))).flat.array, grid.affine))
    before, after = measure(still), measure([still[0], LabelledPhase(slid, ALL)])
    for name in PARTS:
        tidal = values(before)["tidal_volume_ml", "lungs"]
        assert values(after)[name, "lungs"] == pytest.approx(values(before)[name, "lungs"], abs=0.02 * tidal)
    for key in (("dome_excursion_mm", "right_lung"), ("descent_mm", "liver")):
        assert values(after)[key] == pytest.approx(values(before)[key], abs=0.3)
        assert (before.figures[key].flags, after.figures[key].flags) == (set(), {SHIFTED})


def test_the_spine_shows_a_shift_finer_than_a_voxel(child):
    (first, traced), (second, true) = child[0], child[2]
    shift = np.array([0.9, -0.7, 1.2])
    slid = moved(LabelledPhase(true, ALL), shift).label
    still = body_shift_mm([traced, true], [first, second])
    found = body_shift_mm([traced, slid], [first, Volume(second.array, slid.grid.affine)])
    assert np.linalg.norm(still) < 0.8
    assert found - still == pytest.approx(shift, abs=0.15)


def test_a_widening_chest_is_not_taken_for_a_shift_along_the_body():
    grid = sagittal_grid(2, 6)
    label = Trunk().label(grid)
    x, y, z = grid.to_world(np.indices(grid.shape).reshape(3, -1).T).T.reshape(3, *grid.shape)
    # Ribs that slant behind the lungs, and stripes that do not.
    images = [
        Volume(np.where(y < -45, np.sin((at + z) / 5), np.sin(at / 4)) + np.sin(x / 9) + 3, grid.affine)
        for at in (y, y - 0.03 * (y + 45))
    ]
    assert abs(body_shift_mm([label, label], images)[2]) < 0.05


@pytest.mark.parametrize("inspiration", [0, 1])
def test_the_chest_wall_tells_which_lung_is_paradoxical(inspiration):
    trunks = [Trunk(), Trunk()]
    trunks[inspiration] = Trunk(4, 1.5, left_descent_mm=-12)
    measures = measure(cycle_of(trunks, sagittal_grid(1.5, 9)))
    left, right = (measures.figures["tidal_volume_ml", lung.key] for lung in LUNGS)
    assert measures.end_phases == (1 - inspiration, inspiration)
    assert left.value < 0 < right.value
    assert (left.flags, right.flags) == ({PARADOXICAL}, set())


def test_walls_that_each_follow_their_own_lung_leave_the_ends_in_doubt():
    rest, right, left = cycle_of([Trunk(), Trunk(4, 1), Trunk(12, 3)], sagittal_grid(1.5, 9))
    flat = rest.label.flat
    on_left = (flat.grid.to_world(np.indices(flat.grid.shape).reshape(3, -1).T)[:, 0] < 0).reshape(
        flat.grid.shape
    )
    halves = [
        np.where(on_left, one.label.flat.array, other.label.flat.array)
        for one, other in ((left, rest), (rest, right))
    ]
    measures = measure([LabelledPhase(Label(flat.with_array(both)), ALL) for both in halves])
    assert measures.end_phases == (0, 1)
    assert measures.figures["tidal_volume_ml", "left_lung"].flags == {PARADOXICAL, UNCERTAIN_ENDS}


def test_without_the_chest_wall_the_ends_are_in_doubt_until_the_lab_sets_them():
    cycle = cycle_of([Trunk(), Trunk(3, left_descent_mm=-6), Trunk(6, left_descent_mm=-12)])
    found, given = measure(cycle), measure(cycle, end_phases=(2, 0))
    assert found.end_phases == (0, 2)
    assert found.figures["tidal_volume_ml", "left_lung"].flags == {PARADOXICAL, UNCERTAIN_ENDS}
    assert [given.figures["tidal_volume_ml", lung.key].flags for lung in LUNGS] == [set(), {PARADOXICAL}]
    for ends in ((0, 3), (1, 1)):
        with pytest.raises(PleuraError, match="cannot be its end phases"):
            measure(cycle, end_phases=ends)


def test_a_solid_organ_that_changes_its_volume_is_flagged():
    cycle = cycle_of([Trunk(), Trunk(9)])
    flat = cycle[1].label.flat.array
    flat[tuple(np.argwhere(flat == Organ.SPLEEN)[::6].T)] = Organ.SKIN
    figures = measure(cycle).figures
    assert [figures["descent_mm", organ].flags for organ in ("spleen", "liver")] == [{VOLUME_CHANGES}, set()]


def test_regional_motion_and_curvature_match_the_closed_forms():
    """The base is a paraboloid that descends by more towards the back and towards the side."""
    grid = sagittal_grid(1, 3)
    x, y, z = np.moveaxis(grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)), -1, 0)
    lateral, backward = (np.abs(x) - 55.5) / 45, -(y - 0.5) / 50
    inside = (np.abs(lateral) < 1) & (np.abs(backward) < 1) & (z < 100)

    def descent(lateral, backward):
        return 10 + 2 * lateral + 5 * backward

    floor = -15 * lateral**2 - 12 * backward**2
    cycle = []
    for share in (0, 0.5, 1, 0.5):
        lungs = inside & (z > floor - share * descent(lateral, backward))
        masks = {Organ.RIGHT_LUNG: lungs & (x > 0), Organ.LEFT_LUNG: lungs & (x < 0)}
        cycle.append(LabelledPhase(Label.from_masks(masks, grid), ALL))
    measures = measure(cycle, timing=CycleTiming(times_s=(0, 0.6, 1.25, 2), breath_s=3))
    figures = values(measures)
    assert figures["breathing_rate_per_min", "lungs"] == 20
    for lung in LUNGS:
        places = measures.regional[lung]
        expected = dict(zip(POINTS, itertools.product(np.linspace(-0.8, 0.8, 5), repeat=2), strict=True))
        expected |= dict(zip(REGIONS, itertools.product((-2 / 3, 0, 2 / 3), repeat=2), strict=True))
        for place, at in expected.items():
            excursion, velocity = places[place]
            assert excursion.value == pytest.approx(descent(*at), abs=0.5)
            assert velocity.value == pytest.approx(descent(*at) / 1.25, abs=0.4)
        for plane, per_m in (("sagittal", 24000 / 50**2), ("coronal", 30000 / 45**2)):
            for end in ("expiration", "inspiration"):
                assert figures[f"end_{end}_{plane}_curvature_per_m", lung.key] == pytest.approx(
                    per_m, rel=0.04
                )


def test_intervals_cover_the_closed_forms_and_widen_for_predictions():
    rng, covered = np.random.default_rng(0), []
    for _ in range(5):
        full = Trunk(rng.uniform(6, 18), rng.uniform(1, 3))
        cycle = cycle_of([Trunk(), full], sagittal_grid(2, 6, rng.uniform(-3, 3, 3)))
        figures = measure(cycle).figures
        for lung in LUNGS:
            truths = {
                "end_inspiration_volume_ml": full.volume_ml(lung),
                "tidal_volume_ml": full.volume_ml(lung) - Trunk().volume_ml(lung),
                "dome_excursion_mm": full.descent(lung),
            }
            found = {name: figures[name, lung.key] for name in truths}
            covered += [abs(q.value - truths[name]) <= q.margin for name, q in found.items()]
            assert found["tidal_volume_ml"].margin < 0.15 * truths["tidal_volume_ml"]
    assert np.mean(covered) >= 0.9
    predicted = measure([phase._replace(submitted=frozenset()) for phase in cycle]).figures
    assert all(predicted[key].margin > figures[key].margin for key in figures if key[0].endswith("_ml"))


@pytest.mark.parametrize(
    ("value", "margin", "texts"),
    [
        (186.4, 12.3, ("190", "20")),
        (-0.04, 0.32, ("0.0", "0.4")),
        (71.26, 0.96, ("71", "1")),
        (0, 0, ("0", "0")),
    ],
)
def test_a_figure_is_printed_no_finer_than_its_interval(value, margin, texts):
    assert rounded(value, margin) == texts


def with_sheet(trunk, descent_mm, submitted=True):
    """The right hemidiaphragm descends on its own, so that it cannot be taken for the lung's base."""
    sheet = draft_hemidiaphragms(Trunk(descent_mm).label(COARSE))[RIGHT_HEMIDIAPHRAGM]
    label = replace(trunk.label(COARSE), own={RIGHT_HEMIDIAPHRAGM: sheet})
    return LabelledPhase(label, ALL | {RIGHT_HEMIDIAPHRAGM} if submitted else ALL)


def test_a_dome_is_measured_on_its_hemidiaphragm_once_a_person_has_checked_one():
    full = with_sheet(Trunk(15), 9, submitted=False)
    measures = measure([with_sheet(Trunk(), 0), full])
    assert measures.dome_surfaces == {Organ.LEFT_LUNG: "lung base", Organ.RIGHT_LUNG: "hemidiaphragm"}
    assert [q.value for q, _ in measures.regional[Organ.RIGHT_LUNG].values()] == pytest.approx(
        [9] * 34, abs=0.5
    )
    figures = measures.figures
    assert figures["mean_excursion_mm", "right_lung"].basis == "predicted"
    assert figures["tidal_volume_ml", "right_lung"].basis == "submitted"
    assert figures["descent_mm", "right_hemidiaphragm"].value == pytest.approx(9, abs=0.5)
    drafted = measure([with_sheet(Trunk(), 0, submitted=False), full])
    assert drafted.figures["mean_excursion_mm", "right_lung"].value == pytest.approx(15, abs=0.5)


def test_hemidiaphragms_without_lungs_give_the_end_phases_and_their_motion():
    cycle = [with_sheet(Trunk(), descent_mm) for descent_mm in (6, 12, 0)]
    measures = measure([one._replace(label=one.label.only([RIGHT_HEMIDIAPHRAGM])) for one in cycle])
    assert measures.end_phases == (2, 1)
    assert measures.figures["dome_excursion_mm", "right_lung"].value == pytest.approx(12, abs=0.5)
    assert ("tidal_volume_ml", "right_lung") not in measures.figures
