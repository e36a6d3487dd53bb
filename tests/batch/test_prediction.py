"""`segment` and `propagate` with a stand-in model: what they write, and what they leave alone."""

import csv
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from pleura.batch import prediction
from pleura.cli.main import app
from pleura.errors import PleuraError
from pleura.imaging.formats import write_volume
from pleura.imaging.label_files import write_label
from pleura.imaging.organs import Organ
from pleura.segmentation.prediction import Prediction
from pleura.studies.states import State
from pleura.studies.store import Studies
from toy_body import CANONICAL, toy_image, toy_label

FOUND = frozenset(Organ) - {Organ.LEFT_KIDNEY}


class StandIn:
    proposable = frozenset(Organ)

    @classmethod
    def load(cls, folder):
        return cls()

    def segment(self, image, organs=FOUND, boxes=None):
        label = toy_label(image.grid).only(FOUND & frozenset(organs))
        confidence = dict.fromkeys(label.traced, 0.95) | {Organ.SPLEEN: 0.4}
        return Prediction(label, {}, confidence, {Organ.SPLEEN: ("it is too small",)})


@pytest.fixture(autouse=True)
def children(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(prediction, "Segmenter", StandIn)
    for child in (1, 2):
        for number, name in enumerate(("exhale", "inhale")):
            write_volume(toy_image(10 * child + number), tmp_path / f"child{child}" / f"{name}.nii.gz")
    write_volume(toy_image(7), tmp_path / "other.nii.gz")
    write_label(toy_label().only(frozenset({Organ.LIVER})), tmp_path / "liver.nii.gz")


def run(arguments):
    return CliRunner().invoke(app, arguments.split(), catch_exceptions=False)


def summary(folder):
    with (folder / "summary.csv").open(encoding="utf-8-sig") as file:
        return {(row["id"], row["organ"]): row for row in csv.DictReader(file)}


def files(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.glob("*.*") if path.is_file()
    }


PROPAGATE = "propagate child{} --label liver.nii.gz --from 0 --method boxes -o out"


def test_the_summary_has_each_organs_volume_confidence_and_flags(tmp_path):
    printed = run("segment other.nii.gz -o out").stdout
    assert "check: spleen (0.40)  not found: left_kidney  it is too small: spleen" in printed
    rows = {organ: list(row.values())[2:] for (_, organ), row in summary(tmp_path / "out").items()}
    assert list(rows) == [organ.key for organ in Organ]
    assert rows["liver"] == [str(6 * 11 * 5 * 96 / 1000), "0.95", ""]
    assert float(rows["skin"][0]) == pytest.approx(14 * 16 * 22 * 0.096, abs=0.005)
    assert rows["left_kidney"] == ["", "", "not found"]
    assert rows["spleen"][1:] == ["0.4", "equivocal; it is too small"]


def test_the_summary_says_which_volumes_the_field_of_view_cuts(tmp_path):
    image = toy_image().canonical()
    write_volume(image.with_array(image.array[..., :18]), tmp_path / "bases.nii.gz")
    assert "field of view" not in run("segment bases.nii.gz -o out").stdout
    rows = summary(tmp_path / "out")
    cut = {organ for (_, organ), row in rows.items() if row["flags"] == "cut by the field of view"}
    assert cut == {"skin", "left_lung", "right_lung"}


def test_a_second_command_adds_its_rows_and_renews_its_own(tmp_path):
    run("segment other.nii.gz child1 -o out")
    first = summary(tmp_path / "out")
    assert run(PROPAGATE.format(1)).exit_code == 0
    second = summary(tmp_path / "out")
    assert (
        second.keys() == first.keys() and len((tmp_path / "out/summary.csv").read_text().splitlines()) == 22
    )
    assert all(second[key] == row for key, row in first.items() if key[0] == "other")
    assert (first["exhale", "liver"]["confidence"], second["exhale", "liver"]["confidence"]) == (
        "0.95",
        "1.0",
    )
    assert "it is too small" in second["inhale", "spleen"]["flags"]
    assert not (tmp_path / "out/replaced").exists()


def test_no_command_replaces_another_childs_result(tmp_path):
    run(PROPAGATE.format(1))
    before = files(tmp_path / "out")
    with pytest.raises(PleuraError, match=r"exhale\.nii\.gz is the result of another image"):
        run(PROPAGATE.format(2))
    refused = run("segment child2 -o out")
    assert refused.exit_code == 1 and refused.stderr.count("result of another image") == 2
    assert files(tmp_path / "out") == before


def test_the_same_image_is_known_wherever_and_however_it_is_stored(tmp_path):
    run("segment other.nii.gz -o out")
    write_volume(toy_image(7).on(CANONICAL), tmp_path / "moved" / "other.nrrd")
    assert run("segment moved -o out").exit_code == 0
    assert not (tmp_path / "out/replaced").exists()


@pytest.mark.parametrize("change", ["edited", "unrecorded", "image replaced"])
def test_a_file_that_may_be_someones_work_is_moved_aside(tmp_path, change):
    run("segment other.nii.gz -o out")
    if change == "edited":
        shutil.copy("liver.nii.gz", "out/other.nii.gz")
    elif change == "unrecorded":
        shutil.rmtree("out/.sources")
    else:
        write_volume(toy_image(8), tmp_path / "other.nii.gz")
    earlier = (tmp_path / "out/other.nii.gz").read_bytes()
    assert run("segment other.nii.gz -o out").exit_code == 0
    assert (tmp_path / "out/replaced/1/other.nii.gz").read_bytes() == earlier


def test_an_unrecorded_label_on_another_grid_stays(tmp_path):
    write_volume(toy_label().flat.with_array(np.ones((3, 3, 3), np.uint8)), tmp_path / "out/other.nii.gz")
    before = files(tmp_path / "out")
    assert run("segment other.nii.gz -o out").exit_code == 1
    assert files(tmp_path / "out") == before


def test_results_copied_into_a_studies_folder_are_not_taken_for_tracings(tmp_path):
    def states(name):
        shutil.copytree("out", "child1/labels/final", dirs_exist_ok=True)
        studies = Studies("child1")
        return studies.current(studies.phase(name)).states

    run("segment child1 -o out")
    assert {states("exhale")[organ] for organ in FOUND} == {State.PREDICTED}
    shutil.copy("out/exhale.nii.gz", "unchanged.nii.gz")
    run(PROPAGATE.format(1).replace("liver", "unchanged"))
    assert {states("exhale")[organ] for organ in FOUND} == {State.PREDICTED}
    run(PROPAGATE.format(1))
    assert [organ for organ in FOUND if states("exhale")[organ] is not State.PREDICTED] == [Organ.LIVER]
    assert states("inhale")[Organ.LIVER] is State.PREDICTED


def test_the_label_is_read_once(monkeypatch):
    reads, read_label = [], prediction.read_label
    monkeypatch.setattr(
        prediction,
        "read_label",
        lambda *given, **options: reads.append(given) or read_label(*given, **options),
    )
    assert run(PROPAGATE.format(1)).exit_code == 0
    assert len(reads) == 1
