import csv
import re
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest

from analytic import Trunk, sagittal_grid
from pleura.imaging.formats import write_phases
from pleura.imaging.organs import Organ
from pleura.studies.states import State
from pleura.studies.store import Studies

GRID = sagittal_grid(4, 10)
TRUNKS = [Trunk(6, 1), Trunk(14, 3), Trunk()]
MARKUP = "=1+1 <i id=planted>&"
REPORT = ("report", "--studies", "studies", "-o", "out")


def add_subject(name, states):
    rng = np.random.default_rng(0)
    write_phases([trunk.image(GRID, rng) for trunk in TRUNKS], Path(f"studies/{name}.nii.gz"))
    studies = Studies("studies")
    for phase, trunk, state in zip(studies.subject(name).phases, TRUNKS, states, strict=False):
        studies.save_label(phase, trunk.label(GRID), state, author="annotator")


def table():
    rows = csv.DictReader(Path("out/measurements.csv").read_text().splitlines())
    return {(row["subject"], row["measure"], row["organ"], row["phase"]): row for row in rows}


def test_a_cohort_goes_on_past_a_bad_subject(pleura):
    add_subject("changed", [State.EDITED])
    write_phases([Trunk().image(GRID, np.random.default_rng(1))] * 3, Path("studies/changed.nii.gz"))
    add_subject(MARKUP, [State.UNSEEN, State.EDITED, State.ACCEPTED])
    add_subject("unlabelled", [])
    output = pleura(*REPORT, status=1)
    assert "1 failed:\n  changed: The label of changed_ph00 is withheld" in output
    assert "1 subject(s) without labels" in output
    rows, subject = table(), f"'{MARKUP}"
    assert {key[0] for key in rows} == {subject}
    tidal = rows[subject, "tidal_volume_ml", "right_lung", ""]
    full, rest = (trunk.label(GRID).mask(Organ.RIGHT_LUNG).sum() for trunk in TRUNKS[1:])
    expected = (full - rest) * GRID.voxel_ml
    assert (float(tidal["value"]), tidal["basis"]) == (pytest.approx(expected), "submitted")
    assert rows[subject, "end_expiration_phase", "lungs", ""]["value"] == "2"
    assert rows[subject, "volume_ml", "liver", "0"]["basis"] == "predicted"


def test_the_model_fills_in_the_rest_of_the_cycle(pleura):
    add_subject("child", [State.EDITED])
    pleura(*REPORT, "--predict")
    rows = table()
    assert [rows["child", "volume_ml", "liver", phase]["basis"] for phase in "01"] == [
        "submitted",
        "predicted",
    ]
    assert rows["child", "tidal_volume_ml", "lungs", ""]["basis"] == "predicted"


def test_the_page_in_a_browser(pleura, tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    add_subject(MARKUP, [State.EDITED] * 3)
    pleura(*REPORT)
    page = tmp_path / "out" / f"{MARKUP}.html"
    assert not re.search(r'<script|(src|href)="(?!data:)', page.read_text())
    # No name resolves, so the browser reaches nothing but the file.
    offline = [
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--no-proxy-server",
        "--disable-background-networking",
    ]
    options = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        f"--user-data-dir={tmp_path / 'browser'}",
        *offline,
    ]
    command = [
        "chromium",
        *options,
        "--window-size=1200,1900",
        "--screenshot=page.png",
        "--dump-dom",
        page.as_uri(),
    ]
    document = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert "<h1>=1+1 &lt;i id=planted&gt;&amp;</h1>" in document
    assert f"{float(table()[f'{chr(39)}{MARKUP}', 'volume_ml', 'liver', '1']['value']):.1f}" in document
    picture = cv2.imread("page.png")[..., ::-1].astype(int)
    assert (picture.max(axis=2) < 25).mean() > 0.02, "the overlay's dark background is drawn"
    curve = np.abs(picture - np.array(Organ.RIGHT_LUNG.colour) * 255 / 300).max(axis=2) < 4
    assert curve[900:].sum() > 100


def test_a_second_report_keeps_other_images_figures_and_no_outdated_ones(pleura):
    for name in "ab":
        add_subject(name, [State.EDITED])
        pleura(*REPORT, "--subject", name)
    first, page = table(), Path("out/a.html").read_bytes()
    assert {key[0] for key in first} == {"a", "b"}

    Path("studies").rename("earlier")
    write_phases([Trunk().image(GRID, np.random.default_rng(1))] * 3, Path("other/a.nii.gz"))
    other = Studies("other")
    other.save_label(other.phase("a_ph00"), Trunk().label(GRID), State.EDITED, author="annotator")
    assert "result of another image" in pleura("report", "--studies", "other", "-o", "out", status=1)
    assert (table(), Path("out/a.html").read_bytes()) == (first, page)

    Path("earlier").rename("studies")
    shutil.copy("other/a.nii.gz", "studies/b.nii.gz")
    assert "withheld" in pleura(*REPORT, status=1)
    assert {key[0] for key in table()} == {"a"}
