import csv

import numpy as np
import pytest
from typer.testing import CliRunner

from analytic import Trunk, breathing, sagittal_grid, true_depths
from diaphragm import DOMES, end_phase_errors, track_dome
from pleura.cli.main import app
from pleura.errors import PleuraError
from pleura.imaging.formats import read_phases, write_phases
from pleura.imaging.volume import Grid, Volume
from pleura.motion.construction.breaths import find_breaths, regular_breaths
from pleura.motion.construction.construct import construct
from pleura.motion.construction.raw import RawSeries, read_raw
from pleura.motion.construction.signal import breathing_signal
from pleura.motion.timing import stored_timing
from pleura.studies.discovery import find_subjects
from scanner import classic, save

DEPTH_MM = 12
# The first location lies beside the body.
GRID = sagittal_grid(3, 42)
GRID.affine[0, 2:] = -38, 132


@pytest.fixture(scope="module")
def scan():
    """Volumes over time, and the true descent in each frame of each location."""
    rng = np.random.default_rng(0)
    descents = breathing(rng, GRID.shape[2], 60, depth_mm=DEPTH_MM, sighs=0.15)
    frames = np.zeros((60, *GRID.shape), np.uint16)
    for (k, t), descent in np.ndenumerate(descents):
        affine = GRID.affine.copy()
        affine[:3, 3] = GRID.to_world([0, 0, k])
        frames[t, :, :, k] = (
            Trunk(descent, descent / 5).image(Grid((*GRID.shape[:2], 1), affine), rng).array[..., 0]
        )
    return [Volume(array, GRID.affine) for array in frames], descents


@pytest.fixture(scope="module")
def built(scan):
    return construct(RawSeries.from_volumes("raw", scan[0]))


def test_each_slice_is_at_its_true_depth_despite_sighs_and_drift(scan, built):
    wanted = DEPTH_MM * true_depths(len(built.phases), built.template.inspiration)
    chosen = np.array([scan[1][k, list(location.frames)] for k, location in enumerate(built.locations)])[1:]
    assert scan[1].max() > 2 * DEPTH_MM
    assert np.abs(chosen - wanted).mean() < 1.5
    assert chosen.max() < 1.3 * DEPTH_MM


def test_each_location_takes_one_regular_breath_in_order(built):
    assert built.doubtful == [0]
    for location in built.locations[1:]:
        (breath,) = [breath for breath in location.regular if breath.start == location.frames[0]]
        assert list(location.frames) == sorted(location.frames)
        assert location.frames[built.template.inspiration] == breath.peak
        assert location.frames[-1] <= breath.end


def test_axis_order_and_direction_do_not_turn_inspiration_into_expiration(scan, built):
    turned = construct(RawSeries.from_volumes("raw", [volume.canonical() for volume in scan[0]]))
    for one, other in zip(built.locations[1:], turned.locations[-2::-1], strict=True):
        assert np.corrcoef(one.signal.depth_mm, other.signal.depth_mm)[0, 1] > 0.95


def test_sighs_shallow_breaths_and_pauses_are_rejected():
    shapes = [(10, 6)] * 3 + [(24, 6), (10, 6), (5, 6), (10, 14), (10, 6)]
    signal = np.concatenate([[5], *(d * np.sin(np.pi * np.arange(n) / n) ** 2 for d, n in shapes), [0, 5]])
    breaths = find_breaths(signal)
    assert [breath in regular_breaths(signal, breaths, 6) for breath in breaths] == [
        s == (10, 6) for s in shapes
    ]


def test_a_location_that_mostly_sighed_follows_its_neighbours():
    rng, grid = np.random.default_rng(0), Grid((*GRID.shape[:2], 1), GRID.affine.copy())
    grid.affine[0, 3] = 56
    shape = np.sin(np.pi * np.arange(6) / 6) ** 2
    descents = [
        np.r_[5, np.outer(depths, shape).ravel(), 0, 5] for depths in ([10] * 3, [24, 10, 24], [10] * 3)
    ]
    locations = [[Trunk(descent).image(grid, rng).array[..., 0] for descent in row] for row in descents]
    built = construct(RawSeries("raw", Grid((*grid.shape[:2], 3), grid.affine), 2, locations))
    assert descents[1][list(built.locations[1].frames)].max() == 10


@pytest.mark.parametrize("source", ["file", "dicom"])
def test_the_command_writes_the_frames_that_it_lists(scan, tmp_path, source):
    volumes = [volume.with_array(volume.array[..., :3]) for volume in scan[0][:30]]
    raw = tmp_path / "in" / ("raw.nii" if source == "file" else "export")
    write_phases(volumes, raw) if source == "file" else save(classic(volumes, "series a location"), raw)
    subjects, (problem,) = find_subjects([raw.parent])
    assert not subjects
    assert "pleura construct" in problem

    out = tmp_path / "out"
    result = CliRunner().invoke(app, ["construct", str(raw), "-o", str(out), "--phases", "5"])
    assert result.exit_code == 0, result.output
    phases = read_phases(next(out.glob("*.nii.gz")))
    rows = list(csv.DictReader((out / "frames.csv").read_text().splitlines()))
    assert list(rows[0]) == ["location", "phase", "frame", "role"]
    assert [row["role"] for row in rows] == ["EE", "", "EI", "", ""] * 3
    for row in rows:
        phase, k = phases[int(row["phase"])], int(row["location"])
        np.testing.assert_array_equal(
            phase.array[..., k], volumes[int(row["frame"])].on(phase.grid).array[..., k]
        )
    assert (out / "signal.png").read_bytes().startswith(b"\x89PNG")


def test_a_missing_frame_is_named(scan, tmp_path, caplog):
    volumes = [volume.with_array(volume.array[:4, :4, :1]) for volume in scan[0][:30]]
    save(classic(volumes), tmp_path)[9].unlink()
    assert len(read_raw(tmp_path).locations[0]) == 29
    assert "missing between image 9 " in caplog.text


def test_what_cannot_be_built_is_refused(scan):
    with pytest.raises(PleuraError, match="not a free-breathing series"):
        RawSeries.from_volumes("cycle", scan[0][:6])
    with pytest.raises(PleuraError, match="axial"):
        RawSeries.from_volumes("axial", [Volume(v.array, np.diag([3, 3, 8, 1.0])) for v in scan[0]])
    with pytest.raises(PleuraError, match="no whole breath"):
        construct(RawSeries.from_volumes("held", scan[0][:1] * 12))


def test_the_signal_follows_real_diaphragms(real_data):
    errors = []
    for name, window in DOMES.items():
        raw = read_raw(real_data / f"motion/cine/{name}.nii.gz")
        signal = breathing_signal(raw.locations[0], raw.pixel_steps).depth_mm
        dome = track_dome(raw.locations[0], *window)
        assert np.corrcoef(signal, dome)[0, 1] > 0.9
        errors += end_phase_errors(signal, dome).max(axis=1).tolist()
    assert np.mean(np.array(errors) <= 1) >= 0.95


def test_a_second_series_replaces_nothing_of_the_first(scan, tmp_path):
    def run(raw, locations):
        write_phases([volume.with_array(volume.array[..., locations]) for volume in scan[0][:30]], raw)
        return CliRunner().invoke(app, ["construct", str(raw), "-o", str(tmp_path / "out")])

    assert run(tmp_path / "a/raw.nii", slice(2)).exit_code == 0
    first = {path: path.read_bytes() for path in (tmp_path / "out").glob("[!.]*")}
    assert "another image" in str(run(tmp_path / "b/raw.nii", slice(1, 3)).exception)
    assert run(tmp_path / "b/second.nii", slice(1, 3)).exit_code == 0
    assert (tmp_path / "out/second_frames.csv").exists()
    assert len(first) == 3 and all(path.read_bytes() == content for path, content in first.items())


def two_sides(left, right, sighs=0.08):
    """Three locations through each lung. Each side is a descent and a widening for each mm of a breath."""
    rng, grid = np.random.default_rng(1), sagittal_grid(4, 20)
    depths, locations = breathing(rng, 6, 40, sighs=sighs), []
    for x, row in zip((-76, -56, -36, 36, 56, 76), depths, strict=True):
        plane = Grid((*grid.shape[:2], 1), grid.affine.copy())
        plane.affine[0, 3], (descent, widening) = x, left if x < 0 else right
        locations.append([Trunk(descent * d, widening * d).image(plane, rng).array[..., 0] for d in row])
    return construct(RawSeries("raw", Grid((*grid.shape[:2], 6), grid.affine), 2, locations, 0.48)), depths


def test_a_paralysed_side_keeps_step_with_the_other():
    built, depths = two_sides((-1, 0.25), (0.4, 0.25))
    assert built.paradoxical == [0, 1, 2] and "Paradoxical motion at location 0, 1, 2" in built.advice
    for row, location in zip(depths, built.locations, strict=True):
        assert row[location.frames[built.template.inspiration]] - row[location.frames[0]] > 8
    assert built.timing.breath_s == pytest.approx(3.2, rel=0.06)
    assert built.timing.between(0, built.template.inspiration) == pytest.approx(0.45 * 3.2, rel=0.1)


def test_a_chest_that_is_drawn_in_on_both_sides_turns_nothing_round(built):
    assert not built.paradoxical
    assert not two_sides((1, -0.25), (1, -0.25), sighs=0)[0].paradoxical


def test_the_cycle_keeps_its_times(scan, tmp_path):
    write_phases([volume.with_array(volume.array[..., 1:3]) for volume in scan[0]], tmp_path / "raw.nii")
    words = ["construct", str(tmp_path / "raw.nii"), "-o", str(tmp_path / "out"), "--phases", "5"]
    for options, breath_s in (([], None), (["--frame-seconds", "0.48"], pytest.approx(3.2, rel=0.1))):
        assert CliRunner().invoke(app, [*words, *options]).exit_code == 0
        timing = stored_timing([tmp_path / "out/raw_cycle.nii.gz"], 5)
        assert (timing and timing.breath_s) == breath_s
