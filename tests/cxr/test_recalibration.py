import numpy as np
import pytest
from scipy.special import expit
from typer.testing import CliRunner

from cxr_films import chest, write_png
from pleura.cli.main import app
from pleura.cxr.calibration import (
    CLEARED_SHARE,
    FALSE_ALERT_SHARE,
    Calibration,
    if_decided,
    recalibrated,
    with_operating_point,
)
from pleura.cxr.classifier import WEIGHTS, Classifier
from pleura.cxr.labels import Read
from pleura.cxr.reading import BlindedReading
from pleura.files import shipped_model
from pleura.studies.folder import StudiesFolder

START = Calibration(0.7, (0.0, -0.3), 0.2)


def site(shift, seed, count=30):
    """Logits, and classes whose true log-odds lie `shift` above those of START."""
    random = np.random.default_rng(seed)
    odds = random.normal(0, 3, count)
    logits = np.column_stack([np.zeros(count), (odds - shift + 0.3) / 0.7])
    return logits, (random.random(count) < expit(odds)).astype(int), expit(odds)


@pytest.mark.parametrize("shift", [-2.5, 0, 2.5])
def test_thirty_reads_undo_a_hospitals_shift(shift):
    logits, _, truth = site(shift, 99, 2000)
    fitted = [recalibrated(START, *site(shift, seed)[:2]) for seed in range(20)]
    assert np.mean([np.abs(if_decided(one.probabilities(logits)) - truth).mean() for one in fitted]) < 0.08
    assert {one.doubt_edge for one in fitted} == {START.doubt_edge}


def test_reads_that_all_agree_leave_the_ranking_and_some_doubt():
    logits = site(0, 0)[0]
    shares = if_decided(recalibrated(START, logits, np.ones(30, int)).probabilities(logits))
    assert (np.argsort(shares) == np.argsort(logits[:, 1])).all() and shares.min() < 0.99


@pytest.mark.parametrize(("spread", "cleared"), [(2, CLEARED_SHARE), (5, CLEARED_SHARE), (30, 0.82)])
def test_the_operating_point_alerts_and_clears_its_shares_of_absent_films(spread, cleared):
    classes = np.arange(4000) % 2
    scores = np.random.default_rng(0).normal(3 * spread * classes - 5, spread)
    logits = np.column_stack([0 * scores, scores])
    answers = with_operating_point(START, logits, classes).probabilities(logits).argmax(axis=1)
    assert np.mean(answers[classes == 0] == 1) == pytest.approx(FALSE_ALERT_SHARE, abs=0.002)
    assert np.mean(answers[classes == 0] == 0) == pytest.approx(cleared, abs=0.015)


def test_the_command_on_a_table_and_on_a_studies_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(Classifier, "logits", lambda self, films: np.tile([0.0, -3.0], (len(films), 1)))
    monkeypatch.chdir(tmp_path)

    def run(command):
        return CliRunner().invoke(app, ["cxr", "recalibrate", *command.split()])

    for seed in range(16):
        write_png(tmp_path / "films" / f"{seed}.png", chest(seed))
    lines = ["file,label", *(f"films/{seed}.png,present" for seed in range(16))]
    (tmp_path / "few.csv").write_text("\n".join(lines[:9]))
    assert "at least 15" in str(run("few.csv -o local").exception)
    (tmp_path / "all.csv").write_text("\n".join(lines))
    assert "Readers found 100% present" in run("all.csv -o local").output
    assert "already holds" in str(run("all.csv -o local").exception)
    assert (tmp_path / "local" / WEIGHTS).read_bytes() == (shipped_model("cxr") / WEIGHTS).read_bytes()
    assert len(Classifier.load(tmp_path / "local").calibrated_on - Classifier.load().calibrated_on) == 16

    reading = BlindedReading(StudiesFolder(tmp_path / "films"))
    for seed in range(16):
        reading.give(str(seed), "ann", Read.BILATERAL)
    assert reading.model_answer("0")["label"] != "present"
    assert "Version 1 is served" in run("--studies films").output
    assert reading.model_answer("0")["label"] == "present"
    assert reading.classifier().calibration == Classifier.load(tmp_path / "local").calibration
