"""Labels that Pleura 0.1 stored. The ids and checksums below are those that it gave these images."""

import json

import numpy as np
import pytest

from former_folder import IMAGES, PHASES
from pleura.imaging.formats import write_volume
from pleura.imaging.organs import Organ
from pleura.imaging.volume import Volume
from pleura.studies.folder import signature_of
from pleura.studies.history import digest_of
from pleura.studies.states import State
from pleura.studies.store import Studies, WithheldError

SCAN, HALF, ENHANCED = "dicom-1863f25736", "dicom-b5d461cfca", "dicom-65e3706f14"
WHOLE = [
    *("c3b4a4032164272ab31e9fb4a409a284", "3a5af276f914900774ae84f6d7daf1c0"),
    *("51265e3fe5d94293f6bb754b3e70747e", "f91bdae3934dd206e592031025870d56"),
]
# For each label: its id, its image's checksum, which of the volumes that is, and which of its slices.
STORED = {
    "unused_bits": [(SCAN, "e599d7408384eaa5d14c17d4c218f988", 0, (0, 8))],
    "lowered_flip_angle": [(f"{SCAN}_ph01", "e6730acb5116d57c61e5a7167a391516", 1, (0, 6))],
    "two_halves": [
        (f"{SCAN}_ph00", "d7fdf20e0851c8fae2a2e697f4d4a761", 0, (0, 4)),
        (f"{HALF}_ph00", "a9dfd6adb3285acfc088272e84062af9", 0, (4, 8)),
        (f"{HALF}_ph01", "e1f5f5ff043e1a9aa89473c16bdf1076", 1, (4, 8)),
    ],
    "magnitude_and_phase": [(f"{ENHANCED}_ph0{n}", WHOLE[n], n, (0, 8)) for n in range(4)],
    "two_series_apart": [(f"{SCAN}_ph0{n}", WHOLE[n], n, (0, 8)) for n in range(2)],
    "missing_end_slice": [(SCAN, WHOLE[0], 0, (0, 8))],
    "mirrored_sform": [("a", "da3811774046d0c69834b1b0824534d7", 0, (0, 8))],
    "sheared_sform": [("a", WHOLE[0], 0, (0, 8))],
}


def store(folder, label_id, checksum, number, slices):
    """Two versions, the second with the volume's bright voxels as the liver."""
    import nibabel

    volume, (start, stop), signature = PHASES[number], slices, "before the folder was copied"
    affine = volume.affine.copy()
    affine[:, 3] += start * affine[:, 2]
    if label_id == "a":
        affine = nibabel.load(folder / "a.nii.gz").affine
    elif label_id.startswith(ENHANCED):
        signature = signature_of(*(folder / "export").iterdir())
    states, versions = {organ.key: "untraced" for organ in Organ} | {"liver": "accepted"}, []
    for version, threshold in enumerate((3500, 3000), 1):
        flat = Volume((volume.array[..., start:stop] > threshold) * np.uint8(Organ.LIVER), affine)
        file = folder / "labels/history" / label_id / f"000{version}.nii.gz"
        for path in (file, folder / f"labels/final/{label_id}.nii.gz"):
            write_volume(flat, path, notes={"pleura_absent": "none"})
        record = {"number": version, "author": "annotator", "time": "2026-01-01T00:00:00+00:00", "names": []}
        record |= {"source": "submit", "states": states, "file": file.name, "digest": digest_of(file)}
        versions.append(record | {"image_checksum": checksum, "image_signature": signature})
    file.with_name("versions.json").write_text(json.dumps({"versions": versions}))


def former_folder(folder, name):
    IMAGES[name](folder)
    for label in STORED[name]:
        store(folder, *label)
    (folder / "people.json").write_text(
        json.dumps({label[0].partition("_")[0]: "P7" for label in STORED[name]})
    )


@pytest.mark.parametrize("name", STORED)
def test_labels_stay_on_their_voxels_with_their_history(tmp_path, name):
    former_folder(tmp_path, name)
    for _ in range(2):
        studies, problems = Studies(tmp_path), []
        labelled = list(studies.labelled(problems))
        assert not problems
        assert not studies.people.problems
        assert (
            len(labelled)
            == len(list(tmp_path.glob("labels/final/*")))
            == len({n for _, _, n, _ in STORED[name]})
        )
        for subject, phase, stored in labelled:
            image, grid = phase.read().on(PHASES[0].grid).array, PHASES[0].grid
            seen = np.zeros(grid.shape, bool)
            for _, _, number, slices in STORED[name]:
                seen[..., slice(*slices)] |= np.array_equal(image, PHASES[number].array)
            label = stored.label.on(grid)
            np.testing.assert_array_equal(label.mask(Organ.LIVER), seen & (image > 3000))
            np.testing.assert_array_equal(label.unreadable, None if seen.all() else ~seen)
            assert (stored.states[Organ.LIVER], stored.version.author) == (State.ACCEPTED, "annotator")
            assert stored.version.number <= 3
            earliest = studies.read_label(phase, 1).label.on(grid).mask(Organ.LIVER)
            assert image[earliest].min() > 3500
            assert studies.person(subject) == "P7"


def test_other_voxels_still_withhold_a_label(tmp_path):
    IMAGES["unused_bits"](tmp_path)
    store(tmp_path, SCAN, WHOLE[1], 1, (0, 8))
    studies = Studies(tmp_path)
    with pytest.raises(WithheldError):
        studies.read_label(studies.phase(SCAN))


def test_a_label_is_never_moved_over_another(tmp_path):
    former_folder(tmp_path, "two_series_apart")
    store(tmp_path, SCAN, WHOLE[0], 1, (0, 8))
    before = (tmp_path / f"labels/final/{SCAN}.nii.gz").read_bytes()
    assert any("has a label already" in problem for problem in Studies(tmp_path).problems)
    assert (tmp_path / f"labels/final/{SCAN}.nii.gz").read_bytes() == before
    assert (tmp_path / f"labels/final/{SCAN}_ph00.nii.gz").exists()
