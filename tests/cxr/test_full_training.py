from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from cxr_films import case, chest, write_png
from pleura.cli.cxr import models
from pleura.cli.main import app
from pleura.cxr import full_training
from pleura.cxr.classifier import Classifier
from pleura.cxr.examples import digest_of
from pleura.cxr.labels import Read
from pleura.cxr.preprocessing import read_film
from pleura.cxr.sampling import FilmSampler, SoftLabel
from pleura.cxr.settings import FULL
from pleura.training import loop


def changed(one, **fields):
    return replace(one, example=replace(one.example, **fields))


@pytest.mark.parametrize(
    ("answer", "findings", "read"),
    [
        (None, ("edema", "effusion"), "bilateral"),
        (None, ("no finding",), "absent"),
        (None, ("cardiomegaly", "infiltration"), None),
        (None, (), None),
        ("absent", ("edema",), None),
    ],
)
def test_weak_labels_never_replace_a_readers(answer, findings, read):
    film = changed(case(0, "absent"), answer=answer, read=None, findings=findings)
    assert full_training.with_weak_label(film).example.read == read


def test_soft_labels_replace_the_class_and_rare_views_are_drawn_more():
    taught, common = changed(case(0, "absent"), view="AP"), changed(case(1, "absent"), view="PA")
    soft = {taught.digest: SoftLabel(np.float32([0.25, 0.25]), np.full((8, 8), 0.1, np.float32))}
    batch = FilmSampler([taught, *[common] * 16], replace(FULL, batch=100), soft).batch(
        np.random.default_rng(0)
    )
    assert (~batch.has_class).sum() == pytest.approx(20, abs=8)
    assert (batch.lungs[~batch.has_class] == 0.25).all() and (batch.lungs[batch.has_class] == 0).all()
    assert batch.opacity[~batch.has_class].max() == pytest.approx(0.1)


def test_the_command_resumes_and_keeps_patients_apart_across_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = replace(FULL, first_trained="norm5", batch=2, epochs=0.1, calibration_share=0.25)
    monkeypatch.setattr(models, "FULL", recipe)
    monkeypatch.setattr(full_training, "CALIBRATION_COPIES", 1)
    tables = {name: ["file,patient,label,nih_findings"] for name in ("read", "mined", "other")}
    for number in range(23):
        read = Read(("bilateral", "absent")[number % 2])
        write_png(tmp_path / f"{number}.png", chest(number, read))
        if number < 10:
            tables["read"].append(f"{number}.png,p{number},{read.answer},")
        elif number < 20:
            tables["mined"].append(f"{number}.png,P{number - 10},,{('Edema', 'Mass')[number % 2]}")
        else:
            tables["other"].append(f"{number}.png,q{number},never to be read,")
    for name, lines in tables.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))

    steps, step = [], loop._step

    def interrupted_once(*arguments):
        steps.append(len(steps))
        if len(steps) == 3:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(loop, "_step", interrupted_once)
    command = "cxr train-full read.csv mined.csv --unlabelled other.csv -o m --start shipped --teachers 2"
    assert CliRunner().invoke(app, command.split()).exit_code != 0
    assert CliRunner().invoke(app, command.split()).exit_code == 0
    # One step for each of the four stages, and the one that was interrupted.
    assert len(steps) == 5 and not (tmp_path / "m" / ".unfinished").exists()

    model = Classifier.load(tmp_path / "m")
    digests = [digest_of(read_film(tmp_path / f"{number}.png")) for number in range(23)]
    trained = [digest in model.trained_on for digest in digests]
    assert trained[:10] == trained[10:20] and 4 <= sum(trained[:10]) <= 7 and any(trained[20:])
    assert model.calibrated_on and model.calibrated_on <= set(digests[:10]) - model.trained_on
    assert model.calibration.doubt_edge and model.mirrors
