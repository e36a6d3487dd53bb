import csv

import numpy as np
import pytest
from typer.testing import CliRunner

from cxr_films import chest, write_png
from pleura.cli.main import app
from pleura.cxr import picture_check_training
from pleura.cxr.examples import FilmCase, FilmExample
from pleura.cxr.picture_check import POSES, UPRIGHT, PictureCheck, UnsuitablePictureError
from pleura.cxr.preprocessing import read_film, to_film
from pleura.cxr.projections import CtScan
from pleura.cxr.radiograph import Radiograph, read_radiograph
from pleura.cxr.simulated_processing import as_from_elsewhere
from pleura.imaging.formats import write_volume
from pleura.imaging.volume import Volume


def run(*arguments):
    return CliRunner().invoke(app, ["cxr", *map(str, arguments)])


def write_ct(path, lung_mm):
    """A cylinder of water with two lungs, the patient's right one holding a dense ball."""
    right, front, up = np.mgrid[-180:180:6, -150:150:6, -150:150:6]
    units = np.where((right / 160) ** 2 + (front / 120) ** 2 < 1, 0, -1000)
    units[((np.abs(right) - 70) / 45) ** 2 + (front / 70) ** 2 + (2 * up / lung_mm) ** 2 < 1] = -850
    units[(right - 70) ** 2 + front**2 + up**2 < 25**2] = 900
    write_volume(Volume(units.astype(np.int16), np.diag([6.0, 6, 6, 1])), path)
    return path


def test_classify_puts_an_inverted_picture_right_and_refuses_noise(tmp_path):
    pixels = np.rint(chest(1, "bilateral") * 255) / 255 + 1e-6
    for name, picture in {
        "a": pixels,
        "b": 1 - pixels + 2e-6,
        "c": np.random.default_rng(0).random((99, 99)),
    }.items():
        write_png(tmp_path / f"{name}.png", picture)
    result = run("classify", tmp_path, "-o", tmp_path / "out.csv")
    assert result.exit_code == 1 and "c.png: The picture looks like something other" in result.output
    assert "b.png is inverted, and was put right" in result.output
    a, b = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert float(a["p_present"]) == pytest.approx(float(b["p_present"]), abs=0.01)
    assert (
        run("classify", tmp_path / "c.png", "-o", tmp_path / "out.csv", "--no-picture-check").exit_code == 0
    )

    stored = FilmCase.read(FilmExample(tmp_path / "b.png", "p", None))
    upright = FilmCase.read(stored.example, PictureCheck.load())
    assert upright.digest == stored.digest
    assert np.abs(upright.film.astype(int) - read_film(tmp_path / "a.png")).max() <= 1


def test_real_films_pass_in_any_pose_and_real_laterals_are_refused(real_data):
    check = PictureCheck.load()
    for number, path in enumerate(sorted(real_data.glob("cxr/cohen/images/*"))[:32]):
        radiograph, pose = read_radiograph(path), POSES[number % len(POSES)]
        film, found = check.put_right(Radiograph(pose.applied(radiograph.pixels, 1)))
        assert found == pose and check.pose_of(to_film(radiograph)) == UPRIGHT
        assert np.abs(film.astype(int) - to_film(radiograph)).mean() < 1
    for path in real_data.glob("cxr/lateral/images/*"):
        with pytest.raises(UnsuitablePictureError, match="lateral"):
            check.pose_of(read_film(path))


@pytest.mark.parametrize("seed", range(12))
def test_simulated_processing_moves_no_anatomy(seed):
    film = to_film(Radiograph(chest(seed, "right")))
    before, changed = film.copy(), as_from_elsewhere(film, np.random.default_rng(seed))
    assert changed.dtype == np.uint8 and (film == before).all()
    assert changed[115:135, 66:86].mean() > changed[115:135, 170:190].mean() + 30


def test_projections_and_training_the_check(tmp_path, monkeypatch):
    thorax, abdomen = write_ct(tmp_path / "a.nii.gz", 220), write_ct(tmp_path / "b.nii.gz", 80)
    frontal = CtScan(thorax).projection(0, 64, np.random.default_rng(0))
    # The patient's right is on the left of a film.
    assert frontal[24:40, :32].mean() > frontal[24:40, 32:].mean() + 10

    monkeypatch.setattr(picture_check_training, "PROJECTIONS_A_VIEW", 2)
    write_png(tmp_path / "a.png", chest())
    (tmp_path / "t.csv").write_text("file\na.png\n")
    command = ("train-picture-check", tmp_path / "t.csv", "-o", tmp_path / "m", "--steps", 6, abdomen)
    assert "whole chest" in str(run(*command).exception)
    assert run(*command, thorax).exit_code == 0
    film = read_film(tmp_path / "a.png")
    own, shipped = (PictureCheck.load(folder).probabilities(film) for folder in (tmp_path / "m", tmp_path))
    assert own.sum() == pytest.approx(1) and own[0] < 0.9 < shipped[0]
