import csv
import json
import logging
from pathlib import Path

import numpy as np
import pytest
from pydicom.uid import generate_uid

from pleura.studies.store import Studies
from scanner import IDENTIFIERS, PATIENT_ID, classic, noise_phases, save

IMPORT = ("import", "dicom", "Testchild_Zebedee", "--studies", "studies")
EXPORT = Path("Testchild_Zebedee")


def test_no_identifier_leaves_the_key_table(pleura, images, caplog):
    caplog.set_level(logging.INFO)
    save(classic(images) + classic(images[:1]), EXPORT, "Zebedee.{}.IMA")
    output = pleura(*IMPORT) + caplog.text
    studies = Studies("studies")
    cycle, single = sorted(studies.subjects, key=lambda subject: -len(subject.phases))
    assert studies.person(cycle) == studies.person(single)
    assert {cycle.id[-2:], single.id[-2:]} == {"v1", "v2"}
    for phase, image in zip(cycle.phases, images, strict=True):
        np.testing.assert_array_equal(phase.read().on(image.grid).array, image.array)
    files = [file for file in Path("studies").rglob("*") if file.is_file()]
    written = output + "".join(f"{file}{file.read_bytes()}" for file in files)
    assert not any(text in written for text in IDENTIFIERS)
    key = Path("studies-key.csv")
    assert key.stat().st_mode & 0o077 == 0
    assert {row["patient_id"] for row in csv.DictReader(key.read_text().splitlines())} == {PATIENT_ID}

    pleura(*IMPORT)
    assert len(Studies("studies").subjects) == 2


def test_the_labs_codes_name_subjects_and_a_bad_scan_spoils_no_other(pleura, images):
    study = generate_uid()
    repeats = classic(images, study=study) + classic(images[::-1], study=study, number=8)
    unlisted, broken = classic(images, patient_id="X9911"), classic(images, number=12)[1:]
    save(repeats + classic(images, StudyDate="20250101") + unlisted + broken, EXPORT)
    Path("codes.csv").write_text(
        f"Our children\n\nPatient ID;Child;Visit;Study date\n{PATIENT_ID};c17;pre;2024-05-06\n"
        f"{PATIENT_ID};c17;post;20250101\n"
    )
    output = pleura(*IMPORT, "--codes", "codes.csv", status=1)
    assert "2 failed" in output
    assert "No row of the codes table" in output
    assert "slice is missing" in output
    assert "X9911" not in output
    studies = Studies("studies")
    assert {s.id: studies.person(s) for s in studies.subjects} == dict.fromkeys(
        ["c17_pre", "c17_pre_scan2", "c17_post"], "c17"
    )


@pytest.mark.parametrize(
    ("code", "message"), [(f"c{PATIENT_ID}", "contains its patient ID"), ("../x", "letters")]
)
def test_unsafe_codes_are_refused(pleura, images, code, message):
    save(classic(images), EXPORT)
    assert message in pleura(*IMPORT, "--child", code, status=1)
    assert not Studies("studies").subjects


def test_one_code_is_not_given_to_two_children(pleura, images):
    save(classic(images) + classic(images, patient_id="X9911"), EXPORT)
    assert "another patient" in pleura(*IMPORT, "--child", "c17", status=1)
    assert len(Studies("studies").subjects) == 1


def test_a_dry_run_writes_nothing(pleura, images, tmp_path):
    save(classic(images), EXPORT)
    assert "c17_v1: series 5, 20x24x16, 3 phase(s)" in pleura(*IMPORT, "--child", "c17", "--dry-run")
    assert list(tmp_path.iterdir()) == [tmp_path / EXPORT]


def test_an_empty_source_is_an_error(pleura):
    assert "no DICOM scan" in pleura(*IMPORT, status=1)


def test_the_phases_times_are_kept_without_the_clock(pleura):
    save(classic(noise_phases(3), "series a location"), Path("export"))
    pleura("import", "dicom", "export", "--studies", "studies", "--child", "c1")
    timing = json.loads(Path("studies/c1_v1/timing.json").read_text())
    assert timing == {"times_s": [0, 0.48, 0.96], "breath_s": 1.44}
