"""Who a scan belongs to, and the key table that says so."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from former_folder import IMAGES, PHASES
from pleura.exchange.importer import Importer
from pleura.exchange.keys import Codes, Origin
from pleura.imaging.dicom.scans import files_under, only_scan
from pleura.imaging.formats import write_volume
from pleura.imaging.label import Label
from pleura.studies.states import State
from pleura.studies.store import Studies
from scanner import PATIENT_ID, classic, noise_phases, save

KEY = Path("studies-key.csv")


@pytest.fixture
def bring(pleura):
    """Imports a new scan of a patient."""
    seeds = iter(range(99))

    def run(patient_id, *options, studies="studies", status=0):
        folder = Path(f"export{(seed := next(seeds))}")
        save(classic(noise_phases(1, seed=seed), patient_id=patient_id), folder)
        return pleura("import", "dicom", folder, "--studies", studies, *options, status=status)

    return run


def test_a_childs_code_is_not_given_to_another_patient_later(bring):
    bring("A1001", "--child", "c1")
    before = KEY.read_bytes()
    for options in (["--child", "c1"], ["--child", "C1", "--visit", "post"], ["--child", "c1", "--dry-run"]):
        assert "another patient ID, in c1_v1" in bring("B2002", *options, status=1)
    assert KEY.read_bytes() == before

    book = openpyxl.Workbook()
    for row in (["Patient ID", "Child"], ["A1001", "c1"], ["B2002", "c1"], ["Total", 2]):
        book.active.append(row)
    book.save("codes.xlsx")
    assert "c1_v2" in bring("B2002", "--codes", "codes.xlsx")


def test_a_renamed_folder_does_not_start_a_new_key_table(bring):
    bring("A1001")
    Path("studies").rename("cohort")
    assert "perhaps studies-key.csv" in bring("A1001", studies="cohort", status=1)
    assert not Path("cohort-key.csv").exists()
    assert "_v2" in bring("A1001", "--key", KEY, studies="cohort")
    KEY.rename("cohort-key.csv")
    assert "_v3" in bring("A1001", studies="cohort")


def test_a_refused_import_leaves_no_row(bring):
    write_volume(noise_phases(1, seed=50)[0], Path("studies/c1_v1.nii.gz"))
    bring("A1001", "--child", "c1", status=1)
    assert not KEY.exists()
    bring("B2002", "--child", "c2")
    before = KEY.read_bytes()
    bring("A1001", "--child", "c1", status=1)
    assert KEY.read_bytes() == before


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_git_does_not_pick_up_the_key_table(bring):
    Path(".gitignore").write_text("export*\n.pleura")
    bring("A1001", "--child", "c1", studies="our [2] studies")
    bring("A1001", "--child", "c1", studies="our [2] studies")
    subprocess.run(["git", "init", "-q"], check=True)
    added = subprocess.run(["git", "add", "-n", "."], check=True, capture_output=True, text=True).stdout
    assert "c1_v1.nii.gz" in added
    assert not any(text in added for text in ("key", "export"))
    assert Path(".gitignore").read_text().count("Pleura") == 1


def test_what_is_passed_over_is_listed_and_fails_nothing(pleura):
    datasets = classic(noise_phases(1), ImagesInAcquisition=6)
    save(datasets + classic(noise_phases(1, (4, 4, 2)), number=9), Path("export"))
    Path("export/viewer.exe").write_text("text")
    Path("export/more").symlink_to(Path().resolve())
    command = ("import", "dicom", "export", "--studies", "studies")
    assert "last slice is missing" in pleura(*command, status=1)
    output = pleura(*command, "--allow-incomplete")
    assert all(
        text in output
        for text in ("used as it is", "series 9", "too few", "1 file(s): not DICOM", "1 link(s)")
    )


@pytest.mark.parametrize(("name", "subjects"), [("unused_bits", 1), ("lowered_flip_angle", 2)])
def test_a_scan_that_was_imported_on_a_former_reading_keeps_its_label_and_its_source(pleura, name, subjects):
    IMAGES[name](Path())
    bits = PHASES[0].with_array(PHASES[0].array | 0x8000)
    former = (
        {"": bits}
        if subjects == 1
        else {f"ph0{n}": bits.with_array(PHASES[n].array[..., :6]) for n in range(2)}
    )
    importer = Importer(Path("studies"))
    importer.add_scan(
        Origin(only_scan(files_under(Path("export"))).id, PATIENT_ID), former, Codes(child="c1")
    )
    phase = importer.studies.subjects[0].phases[0]
    label = Label(phase.read().with_array(np.full(phase.grid.shape, 6, np.uint8)))
    importer.studies.save_label(phase, label, State.EDITED, author="annotator")
    for _ in range(2):
        pleura("import", "dicom", "export", "--studies", "studies")
        studies = Studies("studies")
        assert [studies.person(subject) for subject in studies.subjects] == ["c1"] * subjects
    assert studies.read_label(studies.phase(phase.id)).version.number == 1
    pleura("export", "--studies", "studies", "-o", "out", "--format", "dicom-seg", "--source", "export")
