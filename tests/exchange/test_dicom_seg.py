import shutil
import subprocess
from pathlib import Path

import highdicom
import numpy as np
import pydicom
import pytest

from analytic import Trunk, sagittal_grid
from pleura.imaging.formats import write_phases
from pleura.imaging.label import Label
from pleura.studies.states import State
from pleura.studies.store import Studies
from scanner import NAME, classic, enhanced, save
from toy_body import tilted

EXPORT = ("export", "--studies", "studies", "-o", "out", "--format", "dicom-seg")
LAYOUTS = {
    "classic": classic,
    "series a location": lambda images: classic(images, "series a location"),
    "enhanced": enhanced,
}


def labelled(label, index=1):
    studies = Studies("studies")
    phase = studies.subjects[0].phases[index]
    studies.save_label(phase, label, State.EDITED, author="annotator")
    return phase


def assert_refers_to_its_own_pixels(segmentation, sources, image, label):
    """Each frame lies where its source frame lies, which shows this phase, and holds the organ's mask."""
    sources = {dataset.SOPInstanceUID: dataset for dataset in sources}
    masks = {organ.key: mask for organ, mask in label.masks().items()} | {"unreadable": label.unreadable}
    total = 0
    for groups, pixels in zip(
        segmentation.PerFrameFunctionalGroupsSequence, segmentation.pixel_array, strict=True
    ):
        reference = groups.DerivationImageSequence[0].SourceImageSequence[0]
        source = sources[reference.ReferencedSOPInstanceUID]
        assert reference.ReferencedSOPClassUID == source.SOPClassUID
        shown = source.pixel_array
        if "ReferencedFrameNumber" in reference:
            own = source.PerFrameFunctionalGroupsSequence[reference.ReferencedFrameNumber - 1]
            shown = (
                shown[reference.ReferencedFrameNumber - 1]
                * own.PixelValueTransformationSequence[0].RescaleSlope
            )
        position = np.array(groups.PlanePositionSequence[0].ImagePositionPatient) * [-1, -1, 1]
        i, j, k = image.grid.to_index(position).round(2)
        assert (i, j, k % 1) == (0, 0, 0)
        np.testing.assert_array_equal(shown.T, image.array[:, :, int(k)])
        number = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        name = segmentation.SegmentSequence[number - 1].SegmentLabel
        np.testing.assert_array_equal(pixels.T, masks[name][:, :, int(k)])
        total += pixels.sum()
    assert total == sum(mask.sum() for mask in masks.values() if mask is not None)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_segmentation_refers_to_its_images_is_valid_and_comes_back(pleura, images, marked_label, layout):
    images = list(map(tilted, images))
    label = Label(tilted(marked_label.flat), marked_label.absent, marked_label.unreadable)
    sources = LAYOUTS[layout](images)
    save(sources, Path("studies/export"))
    phase = labelled(label)
    pleura(*EXPORT)
    path = Path(f"out/{phase.id}.dcm")
    segmentation = highdicom.seg.segread(path)
    assert segmentation.StudyInstanceUID == sources[0].StudyInstanceUID
    assert segmentation.PatientName == NAME
    assert_refers_to_its_own_pixels(segmentation, sources, images[1], label)

    write_phases([image.canonical() for image in images], Path("other/child.nii.gz"))
    pleura("import", "masks", path, "--studies", "other", "--subject", "child", "--phase", "1")
    other = Studies("other")
    back = other.read_label(other.phase("child_ph01")).label.on(label.grid)
    np.testing.assert_array_equal(back.flat.array, label.flat.array)
    np.testing.assert_array_equal(back.unreadable, label.unreadable)
    assert back.absent == label.absent

    if not shutil.which("dciodvfy"):
        pytest.skip("dciodvfy is not installed")
    verdict = subprocess.run(["dciodvfy", path], capture_output=True, text=True)
    assert "Segmentation" in verdict.stderr
    assert "Error" not in verdict.stderr, verdict.stderr


def test_a_cycle_built_on_import_is_traced_back_to_its_raw_frames(pleura):
    grid, rng = sagittal_grid(5, 80, offset=(-50, 0, 0)), np.random.default_rng(0)
    raw = classic([Trunk(6 - 6 * np.cos(t)).image(grid, rng) for t in range(24)], "series a location")
    save(raw, Path("export"))
    assert "built into 6 phases" in pleura(
        "import", "dicom", "export", "--studies", "studies", "--child", "c1"
    )
    assert Path("studies/c1_v1/frames.csv").exists()
    label = Trunk(3).label(grid)
    phase = labelled(label)
    assert "--source" in pleura(*EXPORT, status=1)
    pleura(*EXPORT, "--source", "export")
    assert_refers_to_its_own_pixels(pydicom.dcmread("out/c1_v1_ph01.dcm"), raw, phase.read().on(grid), label)


def test_a_source_with_other_voxels_is_refused(pleura, images, marked_label):
    write_phases(images[:2], Path("studies/child.nii.gz"))
    labelled(marked_label)
    save(classic(images[2:]), Path("export"))
    assert "has its voxels" in pleura(*EXPORT, "--source", "export", status=1)


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_masked_attributes_are_left_empty_and_the_same_label_keeps_its_uids(pleura, images, marked_label):
    masked = dict.fromkeys(
        ["PatientBirthDate", "StudyDate", "StudyTime", "PatientSex", "PatientAge"], "********"
    )
    save(classic(images[:1], **masked), Path("studies/export"))
    uids = []
    for label in (marked_label, marked_label, Label(marked_label.flat)):
        phase = labelled(label, 0)
        pleura(*EXPORT)
        written = pydicom.dcmread(f"out/{phase.id}.dcm")
        uids.append((written.SeriesInstanceUID, written.SOPInstanceUID))
    assert not any(written.get(keyword) for keyword in masked)
    assert (written.PatientName, "PatientBirthDate" in written) == (NAME, True)
    assert uids[0] == uids[1]
    assert not set(uids[0]) & set(uids[2])


def test_a_prediction_comes_back_as_one(pleura, images, marked_label):
    save(classic(images[:1]), Path("studies/export"))
    studies = Studies("studies")
    phase = studies.subjects[0].phases[0]
    studies.save_label(phase, marked_label, State.PREDICTED, author="model")
    pleura(*EXPORT, "--include-predicted")
    write_phases(images[:1], Path("other/a.nii.gz"))
    pleura("import", "masks", f"out/{phase.id}.dcm", "--studies", "other", "--subject", "a")
    other = Studies("other")
    assert set(other.current(other.phase("a")).states.values()) == {State.PREDICTED, State.ABSENT}


def test_no_warning_quotes_an_odd_name(pleura, images, marked_label, recwarn):
    save(classic(images, PatientName="Zebedee"), Path("studies/export"))
    labelled(marked_label)
    assert "Zebedee" not in pleura(*EXPORT) + "".join(str(warning.message) for warning in recwarn)
    assert pydicom.dcmread(next(Path("out").glob("*.dcm"))).PatientName == "Zebedee"
