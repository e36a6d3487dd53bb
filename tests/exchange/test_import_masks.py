from pathlib import Path

import numpy as np
import pytest

from pleura.imaging.formats import write_phases, write_volume
from pleura.imaging.label_files import write_label
from pleura.imaging.organs import LUNGS, ORGANS, Organ
from pleura.imaging.volume import Volume
from pleura.studies.states import State
from pleura.studies.store import Studies
from scanner import IDENTIFIERS, classic, save
from toy_body import CANONICAL, toy_label

LABEL = toy_label()
ONE = ("--studies", "studies", "--subject", "child", "--phase", "1")


@pytest.fixture(autouse=True)
def studies(tmp_path, images):
    write_phases(images, tmp_path / "studies/child.nii.gz")


def stored(phase="child_ph01", folder="studies"):
    studies = Studies(folder)
    return studies.read_label(studies.phase(phase))


def mask(organ, value=1):
    return LABEL.flat.with_array(LABEL.mask(organ).astype(np.uint16) * value)


def write_lungs(path="lungs.nrrd"):
    """In the lab's own numbering and axis order: 10 right lung, 300 left lung, 7 something else."""
    values = mask(Organ.RIGHT_LUNG, 10).array + mask(Organ.LEFT_LUNG, 300).array + mask(Organ.LIVER, 7).array
    write_volume(LABEL.flat.with_array(values).on(CANONICAL), Path(path))


def test_a_table_brings_flat_per_organ_and_dicom_masks_together(pleura):
    write_lungs("masks/lungs.nrrd")
    write_volume(mask(Organ.SKIN, 255), Path("masks/body.nii.gz"))
    save(classic([mask(Organ.LIVER, 4095)]), Path("masks/liver"))
    write_label(LABEL, Path("masks/all.seg.nrrd"))
    Path("masks/table.csv").write_text(
        "File;Subject;Phase;Organ;Value\nlungs.nrrd;child;1;Right Lung;10\n"
        "lungs.nrrd;child;1;lung_left;300.0\n"
        "lungs.nrrd;child;1;ignore;7\nliver;child;ph01;liver;\nbody.nii.gz;child;1;skin;\n"
        "all.seg.nrrd;child;0;;\nbody.nii.gz;nobody;0;skin;\n"
    )
    output = pleura("import", "masks", "masks/table.csv", "--studies", "studies", status=1)
    assert "1 failed:\n  nobody phase 0" in output
    expected = LABEL.only(frozenset([Organ.SKIN, Organ.LIVER, *LUNGS]))
    np.testing.assert_array_equal(stored().label.flat.array, expected.flat.array)
    assert (stored().states[Organ.LIVER], stored().states[Organ.SPLEEN]) == (State.EDITED, State.UNTRACED)
    np.testing.assert_array_equal(stored("child_ph00").label.flat.array, LABEL.flat.array)


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (["10=right_lung", "300=left_lung"], "value 7, which is mapped to no organ"),
        (["10=left_lung", "300=right_lung", "7=ignore"], "Swap the sides"),
        (["liver"], "several values (7, 10, 300)"),
        (["7=heart"], "'heart' is unknown"),
    ],
)
def test_a_doubtful_mapping_is_refused(pleura, pairs, message):
    write_lungs()
    assert message in pleura("import", "masks", "lungs.nrrd", *ONE, *(f"--map={p}" for p in pairs), status=1)
    assert stored() is None


def test_a_mask_of_another_image_is_refused(pleura):
    shifted = LABEL.grid.affine.copy()
    shifted[2, 3] += 8
    write_volume(Volume(mask(Organ.LIVER).array, shifted), Path("liver.nii"))
    assert "does not lie on" in pleura("import", "masks", "liver.nii", *ONE, "--map", "liver", status=1)


def test_a_dry_run_draws_and_changes_nothing(pleura):
    write_volume(mask(Organ.LIVER), Path("liver.nii"))
    assert "child_ph01: liver 32 mL" in pleura(
        "import", "masks", "liver.nii", *ONE, "--map=liver", "--dry-run"
    )
    assert Path("import-preview/child_ph01.png").read_bytes().startswith(b"\x89PNG")
    assert [path.name for path in Path("studies").iterdir()] == ["child.nii.gz"]


def test_checked_organs_are_kept_unless_replaced(pleura):
    studies = Studies("studies")
    states = dict.fromkeys(ORGANS, State.PREDICTED) | {Organ.LIVER: State.ACCEPTED}
    studies.save_label(studies.phase("child_ph01"), LABEL, states, author="annotator")
    for organ in (Organ.LIVER, Organ.SPLEEN):
        smaller = mask(organ)
        smaller.array[:13] = 0
        write_volume(smaller, Path(f"{organ.key}.nii"))
    for _ in range(2):
        pleura("import", "masks", "spleen.nii", *ONE, "--map=spleen")
    assert stored().version.number == 2
    assert stored().states == states | {Organ.SPLEEN: State.EDITED}
    assert "--replace" in pleura("import", "masks", "liver.nii", *ONE, "--map=liver", status=1)
    pleura("import", "masks", "liver.nii", *ONE, "--map=liver", "--replace")
    assert 0 < stored().label.mask(Organ.LIVER).sum() < LABEL.mask(Organ.LIVER).sum()


@pytest.mark.parametrize(
    "names",
    [
        ["Skin", "Left Lung", "Right_lung", "kidney-left", "RightKidney", "liver", "SPLEEN"],
        ["c1_skn", "c1_LLg", "c1_RLg", "c1_LKd", "c1_RKd", "c1_Lvr", "c1_Spl"],
    ],
)
def test_the_vgc_layout(pleura, images, names):
    for phase, image in zip(("EI", "EE"), images, strict=False):
        folder = Path("vgc/Zebedee", phase)
        save(classic([image]), folder / "Images")
        for name, organ in [*zip(names, ORGANS, strict=True), ("Heart", Organ.LIVER)]:
            save(classic([mask(organ, 255)]), folder / "Labels" / name)
    Path("vgc/empty/EE").mkdir(parents=True)
    preview = pleura("import", "dmri-vgc", "vgc", "--studies", "new", "--dry-run", status=1)
    assert len(list(Path("import-preview").glob("*.png"))) == 2
    assert not Path("new").exists()

    output = pleura("import", "dmri-vgc", "vgc", "--studies", "new", status=1)
    assert "as left_kidney" in output
    assert "16 other mask file(s) left out" in output
    (subject,) = Studies("new").subjects
    assert not any(text in preview + output + subject.id for text in IDENTIFIERS)
    assert [phase.id[-2:] for phase in subject.phases] == ["EE", "EI"]
    for phase, image in zip(subject.phases, images[1::-1], strict=True):
        np.testing.assert_array_equal(phase.read().on(image.grid).array, image.array)
        np.testing.assert_array_equal(
            stored(phase.id, "new").label.on(image.grid).flat.array, LABEL.flat.array
        )


def test_the_totalsegmentator_layout(pleura, images):
    masks = {"lung_left": mask(Organ.LEFT_LUNG), "liver": mask(Organ.LIVER), "aorta": mask(Organ.SPLEEN)}
    for case, present in (("s0001", masks), ("s0002", {})):
        write_volume(images[0], Path("set", case, "mri.nii.gz"))
        for name, volume in (present | {"spleen": mask(Organ.SPLEEN, 0)}).items():
            write_volume(volume, Path("set", case, "segmentations", f"{name}.nii.gz"))
    output = pleura("import", "totalsegmentator", "set", "--studies", "new")
    assert "s0002: none of our organs" in output
    label = stored("s0001", "new").label
    assert label.traced == (Organ.LEFT_LUNG, Organ.LIVER)
    assert not label.absent
    np.testing.assert_array_equal(label.mask(Organ.LIVER), LABEL.mask(Organ.LIVER))
