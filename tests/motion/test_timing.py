import numpy as np
import pytest

from analytic import Trunk, sagittal_grid
from pleura.imaging.dicom.scans import only_scan
from pleura.motion.construction.raw import read_raw
from pleura.motion.timing import CycleTiming, dicom_timing, stored_timing, write_timing
from scanner import classic, save

IMAGE = Trunk().image(sagittal_grid(20, 50), np.random.default_rng(0))


def test_a_cycle_has_the_times_of_its_triggers_or_else_of_its_clock(tmp_path):
    datasets = classic([IMAGE] * 4, "series a location")
    timing = dicom_timing(only_scan(save(datasets, tmp_path / "clock")).phases)
    assert (*timing.times_s, timing.breath_s) == pytest.approx((0, 0.48, 0.96, 1.44, 1.92))
    for number, dataset in enumerate(datasets):
        dataset.TriggerTime = 100 + 700 * (number // IMAGE.grid.shape[2])
    timing = dicom_timing(only_scan(save(datasets, tmp_path / "triggers")).phases)
    assert (timing.breath_s, timing.between(3, 1)) == pytest.approx((2.8, 1.4))


def test_volumes_that_were_scanned_far_apart_have_no_times(tmp_path):
    image = Trunk().image(sagittal_grid(20, 20), np.random.default_rng(0))
    assert dicom_timing(only_scan(save(classic([image] * 4), tmp_path)).phases) is None


def test_a_raw_series_has_its_time_between_frames(tmp_path):
    save(classic([IMAGE] * 22, "series a location"), tmp_path)
    assert read_raw(tmp_path).frame_s == pytest.approx(0.48)


def test_times_are_kept_beside_the_phases_while_their_number_fits(tmp_path):
    files = [tmp_path / f"ph{index}.nii.gz" for index in range(3)]
    assert stored_timing(files, 3) is None
    write_timing(CycleTiming.even(3, 2.4), tmp_path)
    assert stored_timing(files, 3).between(2, 0) == pytest.approx(0.8)
    assert stored_timing(files[:2], 2) is None
