import numpy as np
import pytest

from pleura.errors import PleuraError
from pleura.imaging.formats import write_phases, write_volume
from pleura.imaging.volume import Volume
from pleura.notices import PassedOver
from pleura.studies import discovery
from pleura.studies.discovery import Finder, find_subjects
from scanner import classic, save
from toy_body import toy_image


def ids(found):
    return {subject.id: [phase.id for phase in subject.phases] for subject in found.subjects}


def write(folder, *names):
    for seed, name in enumerate(names):
        write_volume(toy_image(seed), folder / name)


def test_every_layout_gives_ordered_phases(tmp_path):
    write(tmp_path, "child/ph10.nrrd", "child/ph2.NII.GZ", "child/PH1.mha", "loose.v2.nii")
    write(tmp_path, "labels/final/loose.v2.nii.gz", "child/._ph2.nii.gz", "drawn.seg.nrrd")
    write_phases([toy_image(0), toy_image(1)], tmp_path / "cycle.seq.nrrd")
    write_phases([toy_image(2), toy_image(3)], tmp_path / "four.nii.gz")
    for side_file in ("people.json", "child/signal.png", "child/frames.csv"):
        (tmp_path / side_file).touch()
    (tmp_path / "notes.docx").write_text("not an image")
    found = find_subjects([tmp_path])
    assert found.problems == [
        "drawn.seg.nrrd is left out: it is a segmentation. Bring it in with `pleura import masks`.",
        "Left out 1 file(s): not DICOM.",
    ]
    assert all(isinstance(problem, PassedOver) for problem in found.problems)
    assert ids(found) == {
        "child": ["child_PH1", "child_ph2", "child_ph10"],
        "cycle": ["cycle_ph00", "cycle_ph01"],
        "four": ["four_ph00", "four_ph01"],
        "loose.v2": ["loose.v2"],
    }
    for seed, phase in enumerate([*found.subjects[1].phases, *found.subjects[2].phases]):
        np.testing.assert_array_equal(phase.read().array, toy_image(seed).array)


def test_bad_files_are_listed_and_the_rest_is_found(tmp_path):
    write(tmp_path, "good.nii.gz", "a.nii.gz", "A.nrrd", "deep/er/scan.nii.gz")
    (tmp_path / "junk.nii.gz").write_text("junk")
    write_phases([Volume(np.zeros((4, 4, 1), np.uint8), np.eye(4))] * 10, tmp_path / "cine.nii.gz")
    found = find_subjects([tmp_path, tmp_path / "missing.nii"])
    assert list(ids(found)) == ["good"]
    causes = ["pleura construct", "more than one level", "Cannot read junk", "does not exist", "same id"]
    for cause, problem in zip(causes, found.problems, strict=True):
        assert cause in problem


@pytest.mark.parametrize(
    "names",
    [
        ["imagesTr/spleen_1.nii.gz", "imagesTr/spleen_2.nii.gz"],
        ["cohort/case01.nii.gz", "cohort/case02.nii.gz"],
        ["s1/mri.nii.gz", "s1/mask.nii.gz"],
    ],
)
def test_a_data_set_is_not_a_subject(tmp_path, names):
    write(tmp_path, *names)
    subjects, [problem] = find_subjects([tmp_path])
    assert subjects == []
    assert "phases of one body" in problem


def test_phases_on_different_grids_must_show_one_body(tmp_path):
    image = toy_image()
    cropped = Volume(image.array[:, :-3], image.affine)
    for folder, second in {
        "same": cropped,
        "other": Volume(image.array[:, ::-1][:, 3:], image.affine),
    }.items():
        write_volume(image, tmp_path / folder / "first.nii.gz")
        write_volume(second, tmp_path / folder / "second.nii.gz")
    found = find_subjects([tmp_path])
    assert list(ids(found)) == ["same"]
    assert "second does not show the same body" in found.problems[0]


def test_real_people_in_one_folder_are_told_apart(tmp_path, real_data):
    scans = sorted((real_data / "mri/chaos").glob("*.nii.gz"))
    for number, scan in enumerate(scans[1:5]):
        (tmp_path / f"pair{number}").mkdir()
        (tmp_path / f"pair{number}/a.nii.gz").symlink_to(scans[0])
        (tmp_path / f"pair{number}/b.nii.gz").symlink_to(scan)
    assert find_subjects([tmp_path]).subjects == []
    assert [len(subject.phases) for subject in find_subjects([real_data / "motion/liver"]).subjects] == [3, 3]


def test_looking_again_reads_only_what_changed(tmp_path, monkeypatch):
    write(tmp_path, "a.nii.gz", "b/ph0.nii.gz")
    finder = Finder()
    finder.find([tmp_path])
    write(tmp_path, "c.nii.gz")
    read, read_header = [], discovery.read_header
    monkeypatch.setattr(discovery, "read_header", lambda path: read.append(path.name) or read_header(path))
    assert list(ids(finder.find([tmp_path]))) == ["a", "b", "c"]
    assert read == ["c.nii.gz"]


def test_dicom_ids_never_come_from_folder_names(tmp_path):
    cycle = [image.with_array(image.array.astype(np.uint16)) for image in map(toy_image, range(3))]
    save(classic(cycle), tmp_path / "Surname^Name" / "series")
    [subject], problems = find_subjects([tmp_path])
    assert problems == []
    assert "Surname" not in repr(subject)
    assert [phase.id for phase in subject.phases] == [f"{subject.id}_ph0{index}" for index in range(3)]
    np.testing.assert_array_equal(subject.phases[2].read().on(cycle[2].grid).array, cycle[2].array)


def test_raw_dicom_is_a_problem_not_a_cycle(real_data):
    subjects, [problem] = find_subjects([real_data / "motion/cine/ovgu_KS81_dicom"])
    assert subjects == []
    assert "pleura construct" in problem


def test_a_damaged_last_phase_spares_the_others_in_any_order(tmp_path):
    images = [toy_image(seed) for seed in range(5)]
    write_phases(images, path := tmp_path / "cycle.nii")
    path.write_bytes(path.read_bytes()[:-100])
    [subject], _ = find_subjects([path])
    for index in (2, 4, 1, 4, 3):
        if index == 4:
            with pytest.raises(PleuraError, match=r"Cannot read cycle\.nii"):
                subject.phases[index].read()
        else:
            assert np.array_equal(subject.phases[index].read().array, images[index].array)


def test_what_a_subjects_folder_holds_besides_is_listed(tmp_path):
    write(tmp_path, "a/ph0.nii.gz", "a/old/ph0.nii.gz")
    (tmp_path / "a/ph1.mhd").touch()
    (tmp_path / "a/more").symlink_to(tmp_path)
    save(classic([toy_image()], SeriesDescription="scout"), tmp_path / "export")
    subjects, problems = find_subjects([tmp_path])
    assert [subject.id for subject in subjects] == ["a"]
    for cause, problem in zip(
        ["link", "separate header", "sub-folders of a", "localiser"], problems, strict=True
    ):
        assert cause in problem
        assert isinstance(problem, PassedOver)
