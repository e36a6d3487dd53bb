import csv
from dataclasses import replace

import openpyxl
import pytest
from typer.testing import CliRunner

from cxr_films import chest, write_dicom, write_png
from pleura.cli.cxr import models
from pleura.cli.main import app
from pleura.cxr import settings
from pleura.cxr.classifier import Classifier
from pleura.cxr.labels import Read
from pleura.cxr.pretraining import FINDINGS, read_findings
from pleura.files import shipped_model


def run(*arguments):
    return CliRunner().invoke(app, ["cxr", *map(str, arguments)])


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(autouse=True)
def quick_recipes(monkeypatch):
    for name, recipe in settings.RECIPES.items():
        monkeypatch.setitem(
            settings.RECIPES, name, replace(recipe, batch=2, first_trained="norm5", epochs=0.1)
        )
    monkeypatch.setattr(models, "PAPER", settings.RECIPES["paper"])


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("films")
    lines = ["file,patient,label,report"]
    for seed in range(15):
        read = Read(("bilateral", "left", "equivocal")[seed % 3])
        write_png(folder / f"{seed}.png", chest(seed, read))
        lines.append(f"{seed}.png,p{seed},{read.answer},{'Bilateral' if seed % 3 == 0 else 'Left'} opacity.")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder / "labels.csv"


def test_classify_goes_on_past_a_lateral_view(tmp_path):
    write_png(tmp_path / "in" / "a.PNG", chest(1))
    write_dicom(tmp_path / "in" / "deep" / "IM1", chest(2, "bilateral") * 4095)
    write_dicom(tmp_path / "in" / "side.dcm", chest(3) * 4095, ViewPosition="RL")
    result = run("classify", tmp_path / "in", "-o", tmp_path / "out.csv")
    assert result.exit_code == 1 and "side.dcm: The view is lateral" in result.output
    found = rows(tmp_path / "out.csv")
    assert len(found) == 2 and list(found[0]) == ["file", "label", "p_absent", "p_present", "p_equivocal"]
    for row in found:
        shares = {name[2:]: float(value) for name, value in row.items() if name.startswith("p_")}
        assert sum(shares.values()) == pytest.approx(1, abs=1e-5) and row["label"] == max(
            shares, key=shares.get
        )


def test_explain(table, tmp_path):
    assert run("explain", table.parent / "0.png", "-o", tmp_path, "--method", "gradcam").exit_code == 0
    maps = {path.name: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    assert maps.keys() == {"0_gradcam.png", "0_gradcam.nrrd", "0_image.nrrd"}

    other = write_png(tmp_path / ".ward" / "0.png", chest(8))
    result = run("explain", other, "-o", tmp_path, "--method", "gradcam")
    assert result.exit_code == 1 and "another image" in result.output
    assert maps == {path.name: path.read_bytes() for path in tmp_path.glob("[!.]*")}


@pytest.mark.parametrize("command", ["train", "train-full", "evaluate", "compare"])
def test_splits_and_scores_need_the_patients(table, tmp_path, command):
    start = [] if command == "evaluate" else ["--start", "shipped"]
    (tmp_path / "t.csv").write_text(f"file,patient,label\n{table.parent}/0.png,,present\n")
    assert "patient is missing" in str(
        run(command, tmp_path / "t.csv", "-o", tmp_path / "m", *start).exception
    )


def test_the_user_may_vouch_that_each_film_is_its_own_patient(table, tmp_path):
    book = openpyxl.Workbook()
    for row in [("File", "Label"), *((str(table.parent / r["file"]), r["label"]) for r in rows(table))]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    options = ("-o", tmp_path / "m", "--start", "shipped", "--each-film-own-patient")
    assert "3 films were kept back" in run("train", tmp_path / "t.xlsx", *options).output


def test_train_then_evaluate_on_the_patients_kept_back(table, tmp_path):
    pytest.importorskip("medspacy")
    assert run("train", table, "-o", tmp_path / "m", "--start", "shipped").exit_code == 0
    assert "already holds a model" in str(run("train", table, "-o", tmp_path / "m").exception)
    assert run("evaluate", table, "--model", tmp_path / "m", "-o", tmp_path).exit_code == 0
    found = {(row["group"], row["measure"]): row for row in rows(tmp_path / "metrics.csv")}
    assert found["present against absent", "auroc"]["films"] == "2"
    assert found["report labeller", "f_score"]["value"] == "1.0"
    assert {path.stem for path in tmp_path.glob("*.png")} == {"roc", "precision_recall", "reliability"}


def test_compare_gives_the_papers_rows(table, tmp_path):
    assert run("compare", table, "-o", tmp_path, "--start", "shipped").exit_code == 0
    found = [(row["experiment"], row["loss"]) for row in rows(tmp_path / "table2.csv")]
    assert found == [(recipe.scheme, recipe.loss) for recipe in settings.experiments(settings.PAPER)]
    assert len(set(found)) == len(rows(tmp_path / "table3.csv")) == 8


def test_k_fold_scores_every_film_once(table, tmp_path):
    assert (
        run("compare", table, "-o", tmp_path, "--start", "shipped", "--folds", 2, "--only-best").exit_code
        == 0
    )
    assert [row["films"] for row in rows(tmp_path / "table2.csv")] == ["15"]


def test_pretraining_on_a_mock_up_of_chexpert(tmp_path):
    names = ",".join(finding.replace("_", " ").title() for finding in FINDINGS)
    views = [
        f"CheXpert-v1.0-small/train/{view}.jpg,{view},1.0,-1.0,0.0,,,,,1.0" for view in ("Frontal", "Lateral")
    ]
    write_png(tmp_path / "train" / "Frontal.jpg", chest())
    (tmp_path / "train.csv").write_text("\n".join([f"Path,Frontal/Lateral,{names}", *views]))
    (film,) = read_findings(tmp_path / "train.csv")
    assert str(film.targets[:4]) == "(1.0, nan, 0.0, 0.0)"
    assert run("pretrain", tmp_path / "train.csv", "-o", tmp_path / "m", "--start", "shipped").exit_code == 0
    assert Classifier.load(tmp_path / "m").network.architecture.classes == 8


def test_adjudicate_writes_a_table_to_train_on(tmp_path):
    (tmp_path / "reads.csv").write_text(
        "file,read_a,read_b\n1.png,left,left\n2.png,both,\n3.png,left,right\n"
    )
    assert run("adjudicate", tmp_path / "reads.csv", "-o", tmp_path / "out" / "labels.csv").exit_code == 0
    assert [
        (r["file"], r["label"], r["status"], r["provisional"]) for r in rows(tmp_path / "out/labels.csv")
    ] == [
        ("../1.png", "absent", "decided", ""),
        ("../2.png", "", "provisional", "present"),
        ("../3.png", "", "waiting", ""),
    ]
    assert {row["patient"] for row in rows(tmp_path / "out/labels.csv")} == {""}
    assert rows(tmp_path / "out" / "labels_agreement.csv")[0]["agreement"] == "0.5"


def test_label_reports(tmp_path):
    pytest.importorskip("medspacy")
    source = tmp_path / "reports.csv"
    source.write_text("ID;Findings;Impression\n007;No effusion;bilateral opacities\n8;Clear lungs.;\n")
    assert "also an input" in str(run("label-reports", source, "-o", source).exception)
    assert run("label-reports", source, "-o", tmp_path / "out.csv").exit_code == 0
    assert [(row["id"], row["label"]) for row in rows(tmp_path / "out.csv")] == [
        ("007", "present"),
        ("8", "absent"),
    ]


def test_the_shipped_model_is_small():
    assert sum(path.stat().st_size for path in shipped_model("cxr").iterdir()) < 20e6


def test_the_shipped_model_on_another_hospitals_films(real_data, tmp_path):
    assert run("evaluate", real_data / "cxr" / "cohen" / "labels.csv", "-o", tmp_path).exit_code == 0
    measures = {row["measure"]: row["value"] for row in reversed(rows(tmp_path / "metrics.csv"))}
    assert float(measures["auroc"]) > 0.93 and float(measures["sensitivity"]) > 0.7
