"""The commands of a reader study, on toy bodies whose volumes are known."""

import csv
import shlex
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from pleura.analysis.agreement import intraclass_correlation
from pleura.cli.main import app
from pleura.imaging.formats import write_phases
from pleura.imaging.label_files import read_label, write_label
from pleura.imaging.organs import Organ
from pleura.imaging.structures import OwnStructure
from pleura.studies.double_readings import DoubleReadings
from pleura.studies.provenance import marks_of
from pleura.studies.reading_store import ReadingStore
from pleura.studies.states import State
from pleura.studies.store import Studies
from pleura.studies.structures_file import add_structure
from pleura.studies.users import Role, Users
from toy_body import CANONICAL, SAGITTAL, toy_image, toy_label

HEART = OwnStructure("heart")
SUBJECTS = ("=a", "b&lt;", "c")
# A layer of the toy's lung holds 50 voxels of 0.096 mL.
LAYER_ML = 4.8
# Layers taken off the right lung's base at expiration, by each reader.
LAYERS = {"ann": (1, 2, 4), "bob": (2, 2, 5)}


def body(layers=0, heart=4):
    label = toy_label(CANONICAL)
    label.flat.array[9:14, 5:15, 14 : 14 + layers] = Organ.SKIN
    mask = np.zeros(CANONICAL.shape, bool)
    mask[6:10, 8:12, 14 : 14 + heart] = True
    return replace(label, own={HEART: mask}).on(SAGITTAL)


def pleura(*arguments, fails=False):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=fails)
    assert (result.exit_code != 0) == fails, result.output
    return f"{result.output}{result.exception or ''}"


def table(path, **wanted):
    with path.open() as file:
        return [row for row in csv.DictReader(file) if wanted.items() <= row.items()]


def read(store, subject, author, labels, states=State.EDITED):
    for phase, label in zip(store.subject(subject).phases, labels, strict=False):
        store.save_label(phase, label, states, author=author)


def second_store(store, number):
    readings = DoubleReadings(store)
    return ReadingStore(readings, readings.get(number))


@pytest.fixture
def study(tmp_path):
    for number, subject in enumerate(SUBJECTS):
        write_phases([toy_image(2 * number + n) for n in (0, 1)], tmp_path / "studies" / f"{subject}.nii.gz")
    store = Studies(tmp_path / "studies")
    add_structure(store, "heart")
    for name in LAYERS:
        Users(store).add(name, "long enough", Role.ANNOTATOR)
    for subject, layers in zip(SUBJECTS, LAYERS["ann"], strict=True):
        read(store, subject, "ann", [body(layers), body()])
    pleura("readings", "assign", "bob", "--share", 1, "--studies", store.path)
    for number, (subject, layers) in enumerate(zip(SUBJECTS, LAYERS["bob"], strict=True), 1):
        read(second_store(store, number), subject, "bob", [body(layers, heart=2), body(heart=2)])
    return store


def test_the_figures_are_those_of_the_readers_own_labels(study, tmp_path):
    studies, out = ("--studies", study.path), tmp_path / "out"
    # Neither a reviewer's correction nor a settlement is a reading.
    study.save_label(study.phase("c_ph00"), body(), State.REVIEWED, author="rev", source="review")
    pleura("readings", "finish", 1, *studies)
    assert "Reading 1 is closed" in pleura("readings", "settle", 1, "--take", "second", *studies)
    assert "settled already" in pleura("readings", "settle", 1, "--take", "first", *studies, fails=True)
    pleura("readings", "assign", "ann", "--subject", SUBJECTS[1], "--start", "nothing", *studies)
    without_spleen = replace(
        body(2).only(set(body().traced) - {Organ.SPLEEN}), absent=frozenset({Organ.SPLEEN})
    )
    states = dict.fromkeys(body().traced, State.EDITED) | {Organ.LIVER: State.UNSEEN}
    read(second_store(study, 4), SUBJECTS[1], "ann", [without_spleen], states)
    assert "heart: Dice 0.667" in pleura("agreement", "-o", out, *studies)

    [tidal] = table(out / "volumes.csv", structure="right_lung", measure="tidal_volume_ml")
    assert (tidal["kind"], tidal["start"], tidal["subjects"]) == ("inter-reader", "model", "3")
    bias, sd = 2 / 3 * LAYER_ML, np.std([1, 0, 1], ddof=1) * LAYER_ML
    found = [float(tidal[key]) for key in ("bias_ml", "upper_limit_ml", "icc")]
    icc = intraclass_correlation(np.transpose(list(LAYERS.values())))
    assert found == pytest.approx([bias, bias + 1.96 * sd, icc.value], abs=1e-3)
    [heart] = table(out / "volumes.csv", kind="inter-reader", structure="heart")
    assert (float(heart["bias_ml"]), heart["icc"]) == (pytest.approx(-32 * 0.096), "")
    [lung] = table(out / "overlap.csv", kind="inter-reader", structure="right_lung")
    assert float(lung["dice_mean"]) == pytest.approx((10 / 11 + 4 / 5 + 4) / 6, abs=1e-4)

    repeat = {
        row["structure"]: row for row in table(out / "overlap.csv", kind="intra-reader", start="nothing")
    }
    assert "liver" not in repeat and repeat["right_lung"]["dice_mean"] == "1.0"
    assert (repeat["spleen"]["dice_mean"], repeat["spleen"]["hd95_mm_mean"]) == ("0.0", "")
    assert table(out / "overlap_cases.csv", reading="1")[0]["subject"] == "'=a"
    page = (out / "agreement.html").read_text()
    assert "b&amp;lt;" in page and "are not finished: 2, 3, 4" in page and "image/svg+xml" in page


def test_comparing_and_settling_from_the_command_line(study, tmp_path):
    studies, out = ("--studies", study.path), tmp_path / "out"
    assert "readings finish 3" in pleura("readings", "compare", 3, "-o", out, *studies, fails=True)
    assert "no reading 9" in pleura("readings", "finish", 9, *studies, fails=True)
    pleura("readings", "finish", 3, *studies)
    pleura("readings", "compare", 3, "-o", out, *studies)
    assert (out / "differences.html").read_text().count("<figure>") == 3
    second = read_label(out / "c_ph00_second.seg.nrrd", SAGITTAL)
    np.testing.assert_array_equal(second.mask(HEART), body(heart=2).mask(HEART))

    write_label(body(3, heart=3), file := tmp_path / "settled.seg.nrrd")
    assert "its one --phase" in pleura("readings", "settle", 3, "--label", file, *studies, fails=True)
    pleura("readings", "settle", 3, "--label", file, "--phase", "c_ph00", *studies)
    assert "finished\t2 of 2 phases read, 1 settled" in pleura("readings", "list", *studies)
    pleura("readings", "settle", 3, "--take", "first", "--except-for", "heart", *studies)
    for phase_id, expected in (("c_ph00", body(3, heart=3)), ("c_ph01", body(heart=2))):
        settled = study.read_label(study.phase(phase_id))
        assert settled.version.is_reviewed
        np.testing.assert_array_equal(settled.label.flat.array, expected.flat.array)
        np.testing.assert_array_equal(settled.label.mask(HEART), expected.mask(HEART))

    # bob repeats his own reading, and is compared with that.
    pleura("readings", "assign", "bob", "--subject", "c", "--repeat", *studies)
    read(second_store(study, 4), "c", "bob", [body(5, heart=2)])
    pleura("agreement", "-o", out, "--subject", "c", *studies)
    assert {row["dice"] for row in table(out / "overlap_cases.csv", kind="intra-reader")} == {"1.0"}


def test_a_lab_without_logins_is_led_to_intra_reader_figures(tmp_path, monkeypatch):
    write_phases([toy_image(0), toy_image(1)], tmp_path / "our scans" / "c.nii.gz")
    store = Studies(tmp_path / "our scans")
    read(store, "c", "user-xyz", [body()])
    studies = ("--studies", store.path)
    said = pleura("readings", "assign", "Ann Lee", "--share", 1, *studies, fails=True)
    monkeypatch.setenv("PLEURA_PASSWORD", "long enough")
    pleura(*shlex.split(said.splitlines()[1])[1:])

    repeat = ("readings", "assign", "ann_lee", "--share", 1, "--repeat", *studies)
    assert "--traced-as with their name then: user-xyz" in pleura(*repeat, fails=True)
    assert "Those are: user-xyz" in pleura(*repeat, "--traced-as", "xyz", fails=True)
    pleura(*repeat, "--traced-as", "User-XYZ")
    read(second_store(store, 1), "c", "Ann_Lee", [body(1)])
    assert pleura("agreement", "-o", tmp_path / "out", *studies).startswith("Intra-reader")

    assert "readings finish 1" in pleura("users", "remove", "Ann_Lee", *studies, fails=True)
    pleura("users", "add", "bob", *studies)
    store.save_label(store.phase("c_ph01"), body(), State.REVIEWED, author="chief", source="review")
    assert "by user-xyz count as" in pleura("readings", "assign", "bob", "--share", 1, *studies)


def test_a_review_is_no_part_of_the_first_reading_and_is_not_settled_away(study, tmp_path):
    studies, phase = ("--studies", study.path), study.phase("c_ph00")
    study.save_label(phase, body(), State.REVIEWED, author="rev", source="review")
    spine = add_structure(study, "spine")
    for store, label, state, author in (
        (study, body(), State.REVIEWED, "ann"),
        (second_store(study, 3), body(5), State.EDITED, "bob"),
    ):
        with_spine = replace(label, own={**label.own, spine: label.mask(HEART)})
        states = dict.fromkeys(label.traced, state) | {spine: State.EDITED}
        store.save_label(phase, with_spine, states, author=author)
    pleura("agreement", "-o", tmp_path / "out", "--subject", "c", *studies)
    found = {row["structure"]: row for row in table(tmp_path / "out" / "overlap_cases.csv", phase="c_ph00")}
    lung = found["right_lung"]
    assert float(lung["first_ml"]) - float(lung["second_ml"]) == pytest.approx(LAYER_ML)
    assert found["spine"]["dice"] == "1.0"

    pleura("readings", "finish", 3, *studies)
    settle = ("readings", "settle", 3, "--take", "first", *studies)
    assert "in neither reading (right_lung)" in pleura(*settle, fails=True)
    assert [study.current(one).number for one in study.subject("c").phases] == [3, 1]
    pleura(*settle, "--phase", "c_ph00")
    np.testing.assert_array_equal(study.read_label(phase).label.flat.array, body(4).flat.array)


def test_the_manifest_names_each_readers_own_model_and_no_phase_is_left_behind(study, tmp_path):
    write_phases([toy_image(20), toy_image(21)], study.path / "d.nii.gz")
    study.refresh()
    studies, phase = ("--studies", study.path), study.phase("d_ph00")
    pleura("readings", "assign", "bob", "--subject", "d", *studies)
    second, changes = second_store(study, 4), {"right_lung": {"dice": 0.9}, "heart": {"dice": 0.9}}
    # ann's model is rolled back to v2, and bob's reading has an older one.
    for store, model, size in ((study, "v2", 2), (study, "v3", 3), (study, "v2", 2), (second, "v1", 1)):
        marks = marks_of(body(size, heart=size), [Organ.RIGHT_LUNG, HEART])
        store.proposed.add(study.checksum(phase), marks, model)
    study.save_label(phase, body(4, heart=4), State.EDITED, author="ann", changes=changes)
    second.save_label(phase, body(5, heart=5), State.EDITED, author="bob", changes=changes)
    second.save_label(study.phase("d_ph01"), body(1), State.EDITED, author="bob")

    def manifest(phase_id, structure):
        [row] = table(tmp_path / "out" / "manifest.csv", id=phase_id, structure=structure)
        return row["state"], row["checked_by"], row["model"]

    export = ("export", "--format", "seg-nrrd", "--subject", "d", "-o", tmp_path / "out", *studies)
    pleura(*export)
    assert manifest("d_ph00", "heart") == ("edited", "ann", "v2")
    pleura("readings", "finish", 4, *studies)
    said = pleura("readings", "settle", 4, "--take", "first", "--except-for", "heart", *studies)
    assert "Only bob has read d_ph01" in said
    pleura(*export)
    assert manifest("d_ph00", "right_lung") == ("reviewed", "ann", "v2")
    assert manifest("d_ph00", "heart") == ("reviewed", "bob", "v1")
    assert manifest("d_ph01", "right_lung") == ("edited", "bob", "")
    pleura("agreement", "-o", tmp_path / "figures", "--subject", "d", *studies)
    assert {row["phase"] for row in table(tmp_path / "figures" / "overlap_cases.csv")} == {"d_ph00"}


def test_a_changed_image_is_named_and_the_rest_is_reported(study, tmp_path):
    write_phases([toy_image(20), toy_image(21)], study.path / "c.nii.gz")
    said = pleura("agreement", "-o", tmp_path / "out", "--studies", study.path, fails=True)
    assert "Reading 3 of c is left out" in said and "the image has changed" in said
    assert {row["subjects"] for row in table(tmp_path / "out" / "overlap.csv")} == {"2"}
