import csv
import re
import shlex
from pathlib import Path

from typer.testing import CliRunner

from pleura.cli.main import app as cli
from pleura.server import launcher
from pleura.simulation import practice

PAGE = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_tutorials_commands_lead_to_the_cohort_page(tmp_path, monkeypatch):
    smaller = {"SHAPE": (96, 96, 26), "SPACING": (3.2, 3.2, 8.0), "PHASES": 2, "VISITS": practice.VISITS[:2]}
    for name, value in smaller.items():
        monkeypatch.setattr(practice, name, value)
    served = []
    monkeypatch.setattr(launcher, "serve", lambda app, **_: served.extend(app.datastore().list_images()))
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks("console")).splitlines():
        program, *arguments = shlex.split(line)
        if program == "cd":
            monkeypatch.chdir(*arguments)
        else:
            result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
            assert (program, result.exit_code) == ("pleura", 0), f"{line}\n{result.output}"

    assert "c01_pre_ph00" in served
    assert blocks("csv")[0].startswith(Path("codes.csv").read_text())
    named = re.findall(r"`([\w/-]+\.(?:csv|png|html|seg\.nrrd))`", PAGE)
    assert "report/cohort.html" in named and [name for name in named if not Path(name).exists()] == []
    assert Path("cycles/c01_pre_ph01.nii.gz").exists()
    with Path("report/visits.csv").open(encoding="utf-8") as table:
        tidal_ml = {row["subject"]: float(row["lungs_tidal_volume_ml"]) for row in csv.DictReader(table)}
    assert tidal_ml["c01_post"] > tidal_ml["c01_pre"] > 0
