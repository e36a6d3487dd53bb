"""Own structures and out of view in import, export and evaluation, and the manifest of an export."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from pleura.exchange.cycles import read_cycle
from pleura.exchange.public_sets import _spelled_organ
from pleura.imaging.formats import read_phases, write_phases, write_volume
from pleura.imaging.label_files import write_label
from pleura.imaging.organs import ORGANS, Organ
from pleura.imaging.structures import HEMIDIAPHRAGMS
from pleura.studies.provenance import marks_of
from pleura.studies.states import State
from pleura.studies.store import Studies
from scanner import classic, save
from toy_server import edited
from toy_structures import HEART, LESION, LOBE, TABLE, add_toy_structures, contents, toy_label_with_own

WHOLE = toy_label_with_own()
MARKED = replace(
    WHOLE.without({LESION, Organ.SPLEEN}), absent=frozenset([LESION]), out_of_view=frozenset([Organ.SPLEEN])
)
EXPORT = ("export", "--studies", "studies", "-o", "out", "--format")


@pytest.fixture
def studies(tmp_path, images):
    for name in ("studies", "second"):
        write_phases(images[:2], tmp_path / name / "a.nii.gz")
        add_toy_structures(tmp_path / name)
    studies = Studies(tmp_path / "studies")
    studies.save_label(studies.phase("a_ph00"), MARKED, State.EDITED, author="first")
    return studies


def stored(folder, index=0):
    studies = Studies(folder)
    return studies.read_label(studies.subjects[0].phases[index])


def rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def as_mask(structure):
    return WHOLE.flat.with_array(WHOLE.mask(structure).astype(np.uint16))


def test_the_commands_add_and_list(pleura):
    Path("new").mkdir()
    assert "a sheet" in pleura("structures", "add", "Right Hemidiaphragm", "--studies", "new")
    pleura("structures", "add", "rib", "--studies", "new", "--color", "#102030", "--terminology", "SCT:1:Rib")
    assert "already" in pleura("structures", "add", "RIB", "--studies", "new", status=1)
    assert pleura("structures", "list", "--studies", "new").splitlines()[-1].split() == [
        "rib",
        "solid",
        "#102030",
        "SCT:1:Rib",
    ]
    assert "Removed rib" in pleura("structures", "remove", "Rib", "--studies", "new")
    assert Studies("new").structures.names[7:] == ("right_hemidiaphragm",)


@pytest.mark.parametrize(
    ("kind", "file"), [("nifti", "a_ph00.nii.gz"), ("seg-nrrd", "a_ph00.seg.nrrd"), ("masks", "a_ph00")]
)
def test_an_export_is_imported_whole(pleura, studies, kind, file):
    pleura(*EXPORT, kind)
    command = ("import", "masks", f"out/{file}", "--studies", "second", "--subject", "a", "--phase", 0)
    assert "spleen out of view" in pleura(*command)
    pleura(*command)
    assert contents(stored("second").label) == contents(MARKED)
    assert stored("second").version.number == 1
    if kind == "masks":
        assert not Path("out/a_ph00/spleen.nii.gz").exists()


def test_an_empty_mask_is_absent_only_if_it_was_exported_so(pleura, studies):
    pleura(*EXPORT, "masks")
    write_volume(WHOLE.flat.with_array(WHOLE.flat.array * 0), Path("out/a_ph00/liver.nii.gz"))
    options = ("--studies", "second", "--subject", "a", "--phase")
    pleura("import", "masks", "out/a_ph00", *options, 0)
    pleura("import", "masks", "out/a_ph00/lesion.nii.gz", *options, 1, "--map", "lesion")
    assert contents(stored("second").label) == contents(MARKED.without({Organ.LIVER}))
    assert contents(stored("second", 1).label) == contents(MARKED.only({LESION}))


def test_a_folder_without_the_structures_can_ignore_those_of_a_flat_export(pleura, studies, images):
    pleura(*EXPORT, "nifti")
    write_volume(images[0], Path("plain/a.nii.gz"))
    command = ("import", "masks", "out/a_ph00.nii.gz", "--studies", "plain", "--subject", "a")
    assert "no structure heart" in pleura(*command, status=1)
    assert "ignored: 'heart'" in pleura(*command, "--map", "*=ignore")
    assert contents(stored("plain").label) == contents(MARKED.only(ORGANS))


def test_a_value_is_mapped_to_a_lobe_and_to_its_lung(pleura, studies):
    lung = WHOLE.mask(Organ.RIGHT_LUNG)
    lobe = lung & WHOLE.mask(LOBE)
    write_volume(WHOLE.flat.with_array(lung.astype(np.uint8) + lobe), Path("lobes.nii.gz"))
    command = ("import", "masks", "lobes.nii.gz", "--studies", "second", "--subject", "a", "--phase", 0)
    command += ("--map", "1=right_lung", "--map", "2=right_lung", "--map")
    for other in ("liver", "ignore", "heart_absent"):
        assert "mapped twice" in pleura(*command, f"2={other}", status=1)
    pleura(*command, "2=upper_lobe")
    assert contents(stored("second").label) == contents(
        replace(WHOLE, own={LOBE: lobe}).only({Organ.RIGHT_LUNG, LOBE})
    )


def test_other_programs_read_the_masks_beside_a_flat_export(pleura, studies):
    pleura(*EXPORT, "nifti")
    read = lambda path: sitk.GetArrayFromImage(sitk.ReadImage(path)).T  # noqa: E731
    assert np.array_equal(read("out/a_ph00.nii.gz"), MARKED.flat.array)
    assert np.array_equal(read("out/structures/a_ph00/heart.nii.gz"), WHOLE.mask(HEART))
    pleura(*EXPORT, "nifti", "--organ", "Upper Lobe")
    assert [file.name for file in Path("out/structures/a_ph00").iterdir()] == ["upper_lobe.nii.gz"]


def test_sequences_and_nnunet_give_each_own_structure_its_own_files(pleura, studies):
    pleura(*EXPORT, "seq-nrrd")
    first, second = read_phases(Path("out/a_labels_heart.seq.nrrd"))
    assert np.array_equal(first.array, WHOLE.mask(HEART))
    assert not second.array.any()
    pleura(*EXPORT, "nnunet")
    for name, expected in (("Dataset004_heart", WHOLE.mask(HEART)), ("Dataset006_lesion", 0)):
        assert (read_phases(Path("out", name, "labelsTr/a_ph00.nii.gz"))[0].array == expected).all()
    labels = json.loads(Path("out/Dataset004_heart/dataset.json").read_text())["labels"]
    assert labels == {"background": 0, "heart": 1, "ignore": 2}
    organs = read_phases(Path("out/Dataset001_Pleura/labelsTr/a_ph00.nii.gz"))[0]
    assert np.array_equal(organs.array, MARKED.flat.array)


def test_dicom_seg_keeps_overlap_and_marks(pleura, images):
    for name in ("studies", "second"):
        save(classic(images[:1]), Path(name, "scan"))
        add_toy_structures(name)
    studies = Studies("studies")
    phase = studies.subjects[0].phases[0]
    studies.save_label(phase, MARKED, State.EDITED, author="first")
    pleura(*EXPORT, "dicom-seg")
    pleura(
        "import",
        "masks",
        f"out/{phase.id}.dcm",
        "--studies",
        "second",
        "--subject",
        Studies("second").subjects[0].id,
    )
    assert contents(stored("second").label) == contents(MARKED)


def test_masks_are_mapped_to_own_structures_and_to_marks(pleura, studies):
    write_volume(as_mask(LESION), Path("mask.nii.gz"))
    write_volume(WHOLE.flat.with_array(WHOLE.flat.array * 0), Path("empty.nii.gz"))
    options = ("--studies", "studies", "--subject", "a", "--phase", 0, "--map")
    assert "pleura structures add" in pleura("import", "masks", "mask.nii.gz", *options, "1=tumour", status=1)
    assert "--replace" in pleura("import", "masks", "mask.nii.gz", *options, "1=Lesion", status=1)
    pleura("import", "masks", "mask.nii.gz", *options, "1=Lesion", "--replace")
    pleura("import", "masks", "empty.nii.gz", *options, "heart_out_of_view", "--replace")
    expected = replace(WHOLE.without({HEART, Organ.SPLEEN}), out_of_view=frozenset([HEART, Organ.SPLEEN]))
    assert contents(stored("studies").label) == contents(expected)
    write_volume(as_mask(HEMIDIAPHRAGMS[1]), Path("right.nii.gz"))
    write_volume(as_mask(HEMIDIAPHRAGMS[0]), Path("left.nii.gz"))
    Path("t.csv").write_text(
        "file,subject,phase,organ\nright.nii.gz,a,1,left_hemidiaphragm\nleft.nii.gz,a,1,right_hemidiaphragm"
    )
    assert "Swap the sides" in pleura("import", "masks", "t.csv", "--studies", "studies", status=1)


@pytest.mark.parametrize(
    ("names", "key"),
    [
        (["Labels", "Left hemi-diaphragm"], "left_hemidiaphragm"),
        (["Labels", "c1_RHD"], "right_hemidiaphragm"),
        (["Labels", "LDiaph"], "left_hemidiaphragm"),
        (["Labels", "Diaphragm", "Right", "IM1"], "right_hemidiaphragm"),
        (["Labels", "diaphragm_l"], "left_hemidiaphragm"),
        (["Labels", "Dia"], "diaphragm"),
        (["Labels", "hemidiaphragm"], None),
        (["Labels", "diameter"], None),
    ],
)
def test_spellings_of_the_diaphragm(names, key):
    assert ((found := _spelled_organ(names)) and found[0].key) == key


def test_the_vgc_importer_keeps_the_diaphragm_and_its_halves(pleura, images):
    left, right = map(as_mask, HEMIDIAPHRAGMS)
    masks = {"Liver": as_mask(Organ.LIVER), "L Hemidiaphragm": left, "R Hemidiaphragm": right}
    masks["Diaphragm"] = left.with_array(left.array | right.array)
    save(classic(images[:1]), Path("vgc/c1/EE/Images"))
    for name, mask in masks.items():
        save(classic([mask]), Path("vgc/c1/EE/Labels", name))
    assert "left_hemidiaphragm" in pleura("import", "dmri-vgc", "vgc", "--studies", "new", "--dry-run")
    assert not Path("new").exists()
    pleura("import", "dmri-vgc", "vgc", "--studies", "new")
    table, label = Studies("new").structures, stored("new").label.on(WHOLE.grid)
    assert [own.is_sheet for own in table.own] == [True] * 3
    assert all(np.array_equal(label.mask(table[name]), mask.array) for name, mask in masks.items())


def test_evaluate_scores_another_tools_own_structures(pleura, studies):
    write_label(edited().only(ORGANS), Path("tool/a_ph00.nii.gz"))
    half = WHOLE.mask(HEART) & (np.cumsum(WHOLE.mask(HEART)).reshape(WHOLE.grid.shape) % 2 == 0)
    write_volume(WHOLE.flat.with_array(half), Path("tool/structures/a_ph00/Heart.nii.gz"))
    pleura("evaluate", "--studies", "studies", "--masks", "tool", "-o", "scores.csv")
    scores = {row["organ"]: row for row in rows("scores.csv")}
    assert list(scores) == [structure.key for structure in MARKED.traced]
    assert float(scores["heart"]["dice_mean"]) == pytest.approx(2 / 3)
    assert scores["upper_lobe"]["missed"] == "1"


def test_the_manifest_says_who_checked_what_from_which_model(pleura, studies):
    phase = studies.phase("a_ph01")
    studies.proposed.add(studies.checksum(phase), marks_of(WHOLE, ORGANS), "v0003 of ours")
    states = dict.fromkeys(TABLE, State.EDITED) | dict.fromkeys(ORGANS, State.ACCEPTED)
    studies.save_label(phase, WHOLE.without({LESION}), states, author="=first")
    states |= {Organ.LIVER: State.EDITED}
    studies.save_label(phase, edited(WHOLE), states, author="second", changes={"liver": {"dice": 0.9}})
    studies.save_label(
        phase, edited(WHOLE), states | {HEART: State.REVIEWED}, author="chief", as_reviewer=True
    )
    pleura(*EXPORT, "seg-nrrd")
    columns = ("state", "checked_by", "reviewed_by", "model", "version")
    found = {(row["id"], row["structure"]): row for row in rows("out/manifest.csv")}
    assert len(found) == 2 * len(TABLE)
    for key, expected in {
        ("a_ph00", "spleen"): ("out_of_view", "first", "", "", "1"),
        ("a_ph01", "spleen"): ("accepted", "'=first", "", "v0003 of ours", "3"),
        ("a_ph01", "liver"): ("edited", "second", "", "v0003 of ours", "3"),
        ("a_ph01", "lesion"): ("edited", "second", "", "", "3"),
        ("a_ph01", "heart"): ("reviewed", "'=first", "chief", "", "3"),
    }.items():
        assert tuple(found[key][column] for column in columns) == expected
    assert found["a_ph01", "liver"]["checked_at"] == studies.history(phase)[1].time


def test_the_manifest_says_who_reviewed_a_mark(pleura, studies):
    studies.save_label(studies.phase("a_ph00"), MARKED, State.REVIEWED, author="chief", as_reviewer=True)
    pleura(*EXPORT, "seg-nrrd")
    assert {(row["checked_by"], row["reviewed_by"]) for row in rows("out/manifest.csv")} == {
        ("first", "chief")
    }


def test_a_reviewed_proposal_is_still_measured_as_a_models(studies):
    phase = studies.phase("a_ph00")
    studies.proposed.add(studies.checksum(phase), marks_of(MARKED, [HEART]), "v0001")
    studies.save_label(phase, MARKED, State.REVIEWED, author="chief", as_reviewer=True)
    made = read_cycle(studies, studies.subject("a")).derivations
    assert (made[0, HEART].method, made[0, LOBE].method) == ("model, accepted", "traced")
