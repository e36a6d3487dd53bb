import base64
import csv
import hashlib
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import cv2
import numpy as np
import pytest

from analytic import Trunk, sagittal_grid
from pleura.analysis.quantities import rounded
from pleura.exchange.subject_report import SubjectReport
from pleura.imaging.formats import write_phases
from pleura.imaging.label_files import read_label
from pleura.imaging.organs import LUNGS, Organ
from pleura.segmentation.hemidiaphragms import draft_hemidiaphragms
from pleura.studies.provenance import model_output_in
from pleura.studies.staleness import STALE, stale_organs
from pleura.studies.states import State
from pleura.studies.store import Studies
from pleura.studies.structures_file import add_structure

GRID = sagittal_grid(4, 10)
TRUNKS = [Trunk(6, 1), Trunk(14, 3), Trunk()]
MARKUP = "=1+1 <i id=planted>&"
REPORT = ("report", "--studies", "studies", "-o", "out")


def add_subject(name, states, trunks=TRUNKS):
    rng = np.random.default_rng(0)
    write_phases([trunk.image(GRID, rng) for trunk in trunks], Path(f"studies/{name}.nii.gz"))
    studies = Studies("studies")
    for phase, trunk, state in zip(studies.subject(name).phases, trunks, states, strict=False):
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
    lung = rows["child", "volume_ml", "right_lung", "1"]
    assert rows["child", "tidal_volume_ml", "lungs", ""]["basis"] == "predicted"
    assert (lung["method"], lung["state"], lung["model"][:8]) == ("propagated", "predicted", "shipped-")
    assert 0 < float(lung["confidence"]) <= 1
    saved = read_label(path := Path("out/masks/child_ph01.nii.gz"), GRID)
    assert saved.mask(Organ.RIGHT_LUNG).sum() * GRID.voxel_ml == pytest.approx(float(lung["value"]))
    assert model_output_in(path, saved) == set(saved.traced)
    pleura(*REPORT)
    assert not path.exists(), "the table no longer rests on it"


def in_browser(page, scratch):
    """The document as Chromium holds it once loaded. Its picture is left in `page.png`."""
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    options = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        # No name resolves, so the browser reaches nothing but the file.
        *("--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"),
        *("--disable-background-networking", "--disable-component-update"),
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
        *(f"--user-data-dir={scratch / 'browser'}", "--window-size=1200,2800", "--screenshot=page.png"),
    ]
    command = ["chromium", *options, "--dump-dom", page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def test_the_page_in_a_browser(pleura, tmp_path):
    add_subject(MARKUP, [State.EDITED] * 3)
    pleura(*REPORT)
    page = tmp_path / "out" / f"{MARKUP}.html"
    assert not re.search(r'<script|(src|href)="(?!data:)', page.read_text())
    document = in_browser(page, tmp_path)
    assert "<h1>=1+1 &lt;i id=planted&gt;&amp;</h1>" in document
    liver = table()[f"'{MARKUP}", "volume_ml", "liver", "1"]
    value, margin = float(liver["value"]), float(liver["high"]) - float(liver["value"])
    assert " \N{PLUS-MINUS SIGN} ".join(rounded(value, margin)) in document
    picture = cv2.imread("page.png")[..., ::-1].astype(int)
    assert (picture[:1900].max(axis=2) < 25).mean() > 0.02, "the overlay's dark background is drawn"
    curve = np.abs(picture - np.array(Organ.RIGHT_LUNG.colour) * 255 / 300).max(axis=2) < 4
    assert curve[900:].sum() > 100


def test_the_cohort_page_sorts_in_a_browser(pleura, tmp_path):
    for name in ("a9", "a10", MARKUP):
        add_subject(name, [State.EDITED] * 2)
    Path("lab.csv").write_text("subject,cobb,note\na9,5,<b id=planted>\na10,40,\n")
    pleura(*REPORT, "--table", "lab.csv")
    text = Path("out/cohort.html").read_text()
    assert all((tmp_path / "out" / unquote(link)).is_file() for link in re.findall('href="(.*?)"', text))
    # A second script clicks twice on a heading; the page's policy is told to let just that one run as well.
    click = "for (const _ of 'ab') document.querySelectorAll('thead button')[4].click()"
    digest = base64.b64encode(hashlib.sha256(click.encode()).digest()).decode()
    page = tmp_path / "clicked.html"
    page.write_text(text.replace("script-src", f"script-src 'sha256-{digest}'") + f"<script>{click}</script>")
    document = in_browser(page, tmp_path)
    assert re.findall(r'html">(a\d+|=)', document) == ["a10", "a9", "="]
    assert not re.search("<[bi] id=", document)


def rows_of(name):
    return list(csv.DictReader(Path("out", name).read_text().splitlines()))


def test_visits_are_joined_to_the_labs_table_and_compared(pleura):
    add_subject("c1_post", [State.EDITED] * 3, [Trunk(), Trunk(20, 4), Trunk(8)])
    add_subject("c1_pre", [State.EDITED] * 3)
    Path("lab.csv").write_text(
        "Person;Visit;Age;Cobb;breath_s;Sex;Group\n"
        "C1;pre;6,5;-12;3;girl;Rod\nC1;post;7;=1+1;;f;ROD\nc2;pre;9;;\n"
    )
    assert "line 4: 'c2', visit 'pre', matches no subject" in pleura(*REPORT, "--table", "lab.csv")
    before, after = rows_of("visits.csv")
    assert [(row["person"], row["visit"], row["cobb"]) for row in (before, after)] == [
        ("C1", "pre", "-12.0"),
        ("C1", "post", "'=1+1"),
    ]
    assert (before["age"], before["sex"], after["sex"], before["group"]) == ("6.5", "F", "F", after["group"])
    assert (before["lungs_breathing_rate_per_min"], after["lungs_breathing_rate_per_min"]) == ("20.0", "")
    name = "right_lung_tidal_volume_ml"
    [change] = [row for row in rows_of("changes.csv") if row["figure"] == name]
    assert float(change["change"]) == pytest.approx(float(after[name]) - float(before[name]))
    assert 0 < float(change["low"]) < float(change["change"]) < float(change["high"])
    row = table()["c1_pre", "tidal_volume_ml", "lungs", ""]
    assert [row[name] for name in ("visit", "method", "state", "annotator")] == [
        "pre",
        "traced",
        "edited",
        "annotator",
    ]
    places = {(r["subject"], r["organ"], r["place"]): r for r in rows_of("diaphragm.csv")}
    assert float(places["c1_pre", "right_lung", "anterior_medial"]["velocity_mm_s"]) == pytest.approx(
        14 / 2, abs=0.5
    )
    assert 'id="paired"' in Path("out/cohort.html").read_text()


def test_a_checked_lung_at_one_end_of_the_breath_is_checked_in_every_table_and_page(pleura):
    add_subject("a", [State.EDITED, State.UNSEEN], [Trunk(), Trunk(14, 3)])
    pleura(*REPORT)
    rows = table()
    for end, phase, basis in (("expiration", "0", "submitted"), ("inspiration", "1", "predicted")):
        at_end = rows["a", f"end_{end}_volume_ml", "right_lung", ""]
        assert (
            at_end | {"measure": "volume_ml", "phase": phase} == rows["a", "volume_ml", "right_lung", phase]
        )
        assert at_end["basis"] == rows["a", f"end_{end}_volume_ml", "lungs", ""]["basis"] == basis
    cells = r'<td class="(submitted|predicted)'
    [at_ee] = re.findall("Volume at EE.*?</tr>", Path("out/a.html").read_text(), re.DOTALL)
    assert re.findall(cells, at_ee) == ["submitted"] * 4
    assert re.findall(cells, Path("out/cohort.html").read_text()) == ["predicted"] * 6 + ["submitted"] * 2


def test_a_visits_flag_names_its_organ(pleura):
    add_subject("a", [State.EDITED], [Trunk(), Trunk(14, 3)])
    studies, label = Studies("studies"), Trunk(14, 3).label(GRID)
    label.flat.array.flat[np.flatnonzero(label.mask(Organ.SPLEEN))[::2]] = Organ.SKIN
    studies.save_label(studies.phase("a_ph01"), label, State.EDITED, author="annotator")
    pleura(*REPORT)
    flag = "its volume changes within the breath (spleen)"
    assert flag in rows_of("visits.csv")[0]["flags"].split("; ")
    assert flag in Path("out/cohort.html").read_text()


def test_only_what_has_changed_is_measured_again(pleura):
    def written():
        return {name: Path(f"out/{name}.html").stat().st_mtime_ns for name in "ab"}

    for name in "ab":
        add_subject(name, [State.EDITED] * 3)
    pleura(*REPORT)
    first, times = table(), written()
    pleura(*REPORT)
    assert (table(), written()) == (first, times)
    studies = Studies("studies")
    studies.save_label(studies.phase("b_ph01"), Trunk(22, 3).label(GRID), State.EDITED, author="second")
    pleura(*REPORT)
    assert {key[0] for key, row in table().items() if row != first.get(key)} == {"b"}
    assert written()["a"] == times["a"]
    pleura(*REPORT, "--end-phases", "a=2,0")
    assert table()["a", "end_inspiration_phase", "lungs", ""]["value"] == "0"
    assert "no subject 'c'" in pleura(*REPORT, "--end-phases", "c=2,0", status=1)


def test_no_image_is_kept_once_its_subject_is_measured(pleura):
    add_subject("a", [State.EDITED] * 3)
    studies = Studies("studies")
    first = studies.subject("a").phases[0]
    kept = studies.image(first)
    SubjectReport(studies, "a", Path("out"), None, None, None).write()
    assert studies.image(first) is not kept


def test_several_processes_give_the_same_report(pleura, monkeypatch):
    for name in "abc":
        add_subject(name, [State.EDITED] * 2, [Trunk(), Trunk(ord(name) - 90)])
    pleura(*REPORT)
    alone = table()
    shutil.rmtree("out")
    monkeypatch.setattr("pleura.exchange.report._FEWEST_FOR_PROCESSES", 2)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    assert "1 failed:\n  b: Phases 0 and 5" in pleura(*REPORT, "--end-phases", "b=0,5", status=1)
    assert table() == {key: row for key, row in alone.items() if key[0] != "b"}


def test_a_table_of_the_first_release_keeps_its_rows(pleura):
    add_subject("a", [State.EDITED])
    Path("out").mkdir()
    Path("out/measurements.csv").write_text(
        "subject,person,measure,organ,phase,value,basis,flags\nold,old,volume_ml,liver,0,5.0,submitted,\n"
    )
    Path("out/visits.csv").write_text("the lab's own")
    pleura(*REPORT)
    assert {key[0] for key in table()} == {"a", "old"}
    assert Path("out/replaced/1/visits.csv").read_text() == "the lab's own"


def test_phases_are_stale_from_a_change_of_their_seed_until_they_are_looked_at_again(pleura):
    add_subject("a", [State.ACCEPTED])
    studies = Studies("studies")
    subject = studies.subject("a")

    def save(index, trunk, state):
        studies.save_label(subject.phases[index], trunk.label(GRID), state, author="annotator")
        return {phase: set(organs) for phase, organs in stale_organs(studies, subject).items()}

    assert not save(0, TRUNKS[0], State.EDITED)
    assert not save(1, TRUNKS[1], State.ACCEPTED)
    assert not save(2, TRUNKS[2], State.UNSEEN)
    assert not save(0, TRUNKS[0], State.EDITED)
    other_left_lung = Trunk(6, 1, left_descent_mm=12)
    assert save(0, other_left_lung, State.EDITED) == {1: {Organ.LEFT_LUNG}, 2: {Organ.LEFT_LUNG}}
    pleura(*REPORT)
    assert [STALE in table()["a", "tidal_volume_ml", lung.key, ""]["flags"] for lung in LUNGS] == [
        True,
        False,
    ]
    assert save(1, TRUNKS[1], State.ACCEPTED) == {2: {Organ.LEFT_LUNG}}
    assert save(2, TRUNKS[2], State.UNSEEN) == {2: {Organ.LEFT_LUNG}}
    assert not save(2, TRUNKS[2], State.EDITED)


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


def test_own_structures_are_measured_and_out_of_view_is_no_volume(pleura):
    add_subject("child", [])
    studies, hidden = Studies("studies"), frozenset([Organ.SPLEEN])
    lobe, sheet, _ = (
        add_structure(studies, n) for n in ("lobe", "right_hemidiaphragm", "left_hemidiaphragm")
    )
    label = TRUNKS[2].label(GRID)
    own = {lobe: label.mask(Organ.LIVER), sheet: draft_hemidiaphragms(label)[sheet]}
    label = replace(label.without(hidden), own=own, out_of_view=hidden)
    studies.save_label(studies.subject("child").phases[2], label, State.EDITED, author="annotator")
    pleura(*REPORT, "--predict")
    rows = table()
    assert not [key for key in rows if key[2] == "spleen"]
    assert Path("out/child.html").read_text().count("out of view") == 3
    assert (
        rows["child", "volume_ml", "lobe", "2"]["value"] == rows["child", "volume_ml", "liver", "2"]["value"]
    )
    assert float(rows["child", "descent_mm", "lobe", ""]["value"]) == pytest.approx(0.9 * 14, abs=1.5)
    assert rows["child", "volume_ml", "lobe", "1"]["method"] == "propagated"
    assert rows["child", "volume_ml", "left_hemidiaphragm", "1"]["method"] == "drafted from the lung"
    places = csv.DictReader(Path("out/diaphragm.csv").read_text().splitlines())
    surfaces = {(row["organ"], row["surface"]) for row in places}
    assert surfaces == {("left_lung", "lung base"), ("right_lung", "hemidiaphragm")}
    assert read_label(Path("out/masks/child_ph01.nii.gz"), GRID).out_of_view == hidden
