"""A model goes to another hospital as one file, and is served there only if it does well."""

import json
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load, save
from typer.testing import CliRunner

from pleura.cli.main import app
from pleura.errors import PleuraError
from pleura.files import shipped_model
from pleura.imaging.formats import write_volume
from pleura.imaging.organs import Organ
from pleura.imaging.structures import OwnStructure
from pleura.segmentation.model import Model
from pleura.segmentation.own_structures import LearntStructure
from pleura.segmentation.place import Place
from pleura.segmentation.prediction import Prediction
from pleura.segmentation.segmenter import Segmenter
from pleura.studies.states import State
from pleura.studies.store import Studies
from pleura.studies.structures_file import add_structure
from pleura.training import model_file, sharing
from pleura.training.model_file import read_model_file
from pleura.training.sharing import export_model, import_model
from pleura.training.versions import ModelVersions, Verdict, model_files
from toy_body import toy_image, toy_label

HEART = OwnStructure("heart")
TRUTH = replace(toy_label(), own={HEART: toy_label().mask(Organ.SPLEEN)})


def pleura(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def hospital(folder, seeds):
    for seed in seeds:
        write_volume(toy_image(seed), folder / f"Jane_Doe_{seed}.nii.gz")
    studies = Studies(folder)
    for subject in studies.subjects:
        studies.save_label(subject.phases[0], toy_label(), State.EDITED, author="dr_tracer")
    return studies


def add_version(studies, model, parent=0):
    phases = [subject.phases[0] for subject in studies.subjects[:2]]
    data = {"training": [phase.id for phase in phases], "from_version": parent}
    verdict = Verdict(True, "", data=data, trained_on=list(map(studies.checksum, phases)))
    return ModelVersions(studies).add(model.save, verdict)


@pytest.fixture(scope="module")
def sender(tmp_path_factory):
    """A folder whose served model has learnt the heart, and that model's file."""
    studies = hospital(tmp_path_factory.mktemp("sender"), range(3))
    heart = add_structure(studies, "heart", colour="#102030")
    model = Model.load(shipped_model("dmri"))
    place = Place({"liver": [[0, 0, 1], [1, 1, 2]]}, {"liver": [[5, 5, 5], [5, 5, 5]]})
    add_version(studies, replace(model, structures={heart: LearntStructure(model.abcnet, place, 0.9)}))
    (ModelVersions(studies).folder() / "Jane_Doe_0.safetensors").write_bytes(save({"stray": torch.ones(1)}))
    file = tmp_path_factory.mktemp("post") / "model.zip"
    assert "organs, heart" in pleura("models", "export", "--studies", studies.path, "-o", file)
    (ModelVersions(studies).folder() / "Jane_Doe_0.safetensors").unlink()
    return studies, file


@pytest.fixture
def stand_in(monkeypatch):
    """Models whose scores are known: `errors[whether it has the heart]` is what one gets wrong."""
    errors = {True: set(), False: set()}

    def segment(self, image, *, organs=None, boxes=None):
        masks = {one: TRUTH.mask(one).copy() for one in organs or () if one in self.proposable}
        for one in errors[HEART in self.model.structures] & masks.keys():
            masks[one].flat[np.flatnonzero(masks[one])[: 3 * masks[one].sum() // 4]] = False
        label = TRUTH.with_masks(masks)
        return Prediction(label, {}, dict.fromkeys(label.traced, 1.0))

    monkeypatch.setattr(Segmenter, "segment", segment)
    monkeypatch.setattr(sharing, "_try_out", lambda model, path: None)
    return errors


def test_the_file_holds_the_model_and_nothing_of_any_patient(sender, tmp_path):
    studies, file = sender
    content = file.read_bytes()
    checksums = [studies.checksum(subject.phases[0]) for subject in studies.subjects]
    for secret in ("Jane_Doe", "dr_tracer", str(studies.path), *checksums):
        assert secret.encode() not in content
    assert {member.date_time[0] for member in zipfile.ZipFile(file).infolist()} == {1980}

    said = pleura("models", "import", file, "--studies", tmp_path)
    assert "no corrected label" in said and "now also has: heart" in said
    versions = ModelVersions(Studies(tmp_path))
    assert versions.current() == 0
    for ours, theirs in zip(
        *(model_files(v.folder(1)) for v in (versions, ModelVersions(studies))), strict=True
    ):
        assert ours.read_bytes() == theirs.read_bytes()
    assert Studies(tmp_path).structures["heart"].colour == (16, 32, 48)
    assert "here already, as version 1" in pleura("models", "import", file, "--studies", tmp_path)


@pytest.mark.parametrize(
    ("traces_heart", "old", "new", "served", "reason"),
    [
        (False, {Organ.LIVER}, set(), True, "heart is not scored"),
        (True, set(), set(), True, "is served"),
        (False, set(), {Organ.SPLEEN}, False, "spleen fell from 1.000 to 0.400"),
        (True, {Organ.LIVER}, {HEART}, False, "heart has a validation Dice of only 0.400"),
    ],
)
def test_it_is_scored_on_the_validation_labels_first(
    sender, stand_in, tmp_path, traces_heart, old, new, served, reason
):
    studies = hospital(tmp_path, range(10, 13))
    if traces_heart:
        add_structure(studies, "Heart", colour="red")
        studies.save_label(studies.phase("Jane_Doe_12"), TRUTH, State.EDITED, author="dr_tracer")
    stand_in.update({False: old, True: new})
    versions = ModelVersions(studies)
    versions.unfinished.mkdir(parents=True)
    verdict = import_model(studies, sender[1]).verdict
    assert reason in verdict.reason and verdict.data["validation"] == ["Jane_Doe_12"]
    assert (verdict.served, versions.current()) == (served, int(served)) and versions.unfinished.exists()
    assert (HEART in studies.structures) == (served or traces_heart)
    assert "(served)" in pleura("models", "--studies", tmp_path, "--use", 1).split("Version 1")[1]
    assert studies.structures["heart"].colour == ((255, 0, 0) if traces_heart else (16, 32, 48))


def test_a_model_that_comes_back_is_not_scored_on_what_it_learnt(sender, stand_in, tmp_path):
    home = Studies(shutil.copytree(sender[0].path, tmp_path / "home"))
    away = hospital(tmp_path / "away", [20])
    import_model(away, sender[1])
    model = Model.load(ModelVersions(away).folder(1))
    add_version(away, replace(model, standard_median=model.standard_median + 1), parent=1)
    export_model(away, file := tmp_path / "back.zip")
    shutil.rmtree(home.path / "labels" / "history" / "Jane_Doe_2")
    (home.path / "labels" / "final" / "Jane_Doe_2.nii.gz").unlink()
    verdict = import_model(home, file).verdict
    assert (verdict.served, verdict.data["validation"]) == (False, [])
    assert sorted(verdict.trained_on) == sorted(ModelVersions(home).all()[0].trained_on)


def with_settings(change):
    def edit(members):
        change(settings := json.loads(members["model.json"]))
        members["model.json"] = json.dumps(settings)

    return edit


def with_nan(members):
    tensors = {name: tensor * np.nan for name, tensor in load(members["confidence.safetensors"]).items()}
    members["confidence.safetensors"] = save(tensors)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda members: members.update({"../outside.safetensors": b""}), "no part of a model"),
        (lambda members: members.update({"weights.pt": b""}), "no part of a model"),
        (lambda members: members.pop("about.json"), "must hold about.json"),
        (lambda members: members.update({"about.json": '{"format": 2}'}), "update Pleura"),
        (lambda members: members.update({"dlr.safetensors": b"\x80\x04."}), "cannot be loaded"),
        (with_nan, "not numbers"),
        (with_settings(lambda found: found["abcnet"].update(layers=[10**6] * 4)), "abcnet.layers.0"),
        (with_settings(lambda found: found.update(standard_median=np.inf)), "holds Infinity"),
        (with_settings(lambda found: found.update(windows=[1])), "fails on a simulated scan"),
        (with_settings(lambda found: found["structures"][0]["structure"].update(key="../x")), "cannot name"),
        (with_settings(lambda found: found["structures"][0]["structure"].update(key="liver")), "clashes"),
    ],
)
def test_a_bad_file_is_refused_and_changes_nothing(sender, tmp_path, edit, message):
    with zipfile.ZipFile(sender[1]) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    edit(members)
    with zipfile.ZipFile(file := tmp_path / "bad.zip", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    (folder := tmp_path / "studies").mkdir()
    with pytest.raises(PleuraError, match=message):
        import_model(Studies(folder), file)
    assert not (folder / "models").exists() and not Studies(folder).structures.own


def test_a_file_that_is_too_large_or_cut_short(sender, tmp_path, monkeypatch):
    (file := tmp_path / "model.zip").write_bytes(sender[1].read_bytes()[:100_000])
    with pytest.raises(PleuraError, match="damaged"):
        read_model_file(file)
    monkeypatch.setattr(model_file, "MOST_BYTES", 2_000_000)
    with pytest.raises(PleuraError, match="larger than the limit of 2 MB"):
        read_model_file(sender[1])
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("dlr.safetensors", bytes(3_000_000))
    with pytest.raises(PleuraError, match="unpacks to over"):
        read_model_file(file)
