import csv
import shutil
from dataclasses import replace
from functools import cache

import httpx
import numpy as np
import pytest
import torch
from scipy import ndimage
from typer.testing import CliRunner

from live_server import in_thread, wait_until
from pleura.cli.main import app
from pleura.errors import PleuraError
from pleura.imaging.formats import write_phases
from pleura.imaging.label_files import write_label
from pleura.imaging.organs import KIDNEYS, LUNGS, Organ
from pleura.imaging.overlap import dice
from pleura.networks.abcnet import PAPER_SIZE, ABCNet
from pleura.networks.runtime import placed
from pleura.segmentation.model import Model, PatchNetwork
from pleura.segmentation.segmenter import Segmenter
from pleura.server.dmri.app import DmriApp
from pleura.studies.states import State
from pleura.studies.store import Studies
from pleura.training import edges, finetune, gate
from pleura.training.cases import Case
from pleura.training.examples import Example
from pleura.training.loop import Budget, fit
from pleura.training.paper import PatchLoss
from pleura.training.retrain import retrain
from pleura.training.run import Run
from pleura.training.samples import deformed, draw_sample
from pleura.training.versions import ModelVersions

ABDOMEN = frozenset({Organ.LIVER, Organ.SPLEEN})


def studies_of(folder, child, names, organs=frozenset(Organ), phases=(0, 2)):
    for name in names:
        # Equal voxels would make them one person.
        write_phases(
            [image.with_array(image.array + ord(name) % 8) for image, _ in child], folder / f"{name}.nii.gz"
        )
    studies = Studies(folder)
    for subject in studies.subjects:
        for phase in phases:
            studies.save_label(
                subject.phases[phase], child[phase][1].only(organs), State.EDITED, author="test"
            )
    return studies


def run(*arguments):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@cache
def answer(segmenter, image, organs):
    return segmenter.segment(image, organs=organs)


class Spoilt:
    """A model whose answers for some organs are shifted."""

    def __init__(self, segmenter, shifts):
        self.segmenter, self.shifts = segmenter, shifts

    def segment(self, image, organs):
        prediction = answer(self.segmenter, image, frozenset(organs))
        label = prediction.label
        masks = {organ: np.roll(mask, self.shifts.get(organ, 0), 1) for organ, mask in label.masks().items()}
        return replace(prediction, label=label.from_masks(masks, label.grid))


@pytest.mark.parametrize(
    ("shifts", "served", "reason"),
    [
        ({}, True, "is served"),
        ({Organ.LIVER: 8}, False, "mean validation Dice"),
        ({Organ.SPLEEN: 3}, False, "spleen fell"),
        (dict.fromkeys(LUNGS, -20), False, "left_lung fell"),
    ],
)
def test_the_gate_serves_only_a_model_that_is_better_and_has_forgotten_nothing(
    segmenter, child, monkeypatch, shifts, served, reason
):
    monkeypatch.setattr(gate, "_simulated", lambda organs: [(child[1][0], child[1][1].only(organs))])
    validation = [Example("a", lambda: (child[0][0], child[0][1].only(ABDOMEN)))]
    verdict = gate.judge(
        Spoilt(segmenter, {Organ.LIVER: 8}), Spoilt(segmenter, shifts), validation, lambda: None
    )
    assert verdict.served is served
    assert reason in verdict.reason


@pytest.mark.parametrize(("after", "served"), [(0.9621, False), (0.9649, False), (0.9651, True)])
def test_a_gain_within_the_noise_keeps_the_served_model(monkeypatch, after, served):
    scores = [dict.fromkeys(Organ, dice) for dice in (0.962, after)]
    monkeypatch.setattr(gate, "_mean_dice", lambda *given: scores)
    assert gate.judge(None, None, [], lambda: None).served is served


def test_untraced_organs_and_held_out_slices_never_enter_the_loss(child):
    example = Example("a", lambda: (child[0][0], child[0][1].only(ABDOMEN)))
    (image, trained), (_, held_out) = (example.in_slabs(held_out=side).read() for side in (False, True))
    assert np.array_equal(trained.unreadable, ~held_out.unreadable)
    case, rng = Case.of(image, trained, 1400), np.random.default_rng(0)
    samples = [draw_sample(rng, case) for _ in range(20)]
    assert {sample.organ for sample in samples} == ABDOMEN
    assert all((sample.context < 0).all() for sample in samples)
    assert not any(draw_sample(rng, replace(case, unreadable=case.flat >= 0)).weights.any() for _ in range(3))


class EdgeSteps(Run):
    """A run of a fixed length, whatever the machine's speed, that trains the edge network alone."""

    def stage(self, name, *given):
        super().stage(name, *given, steps=90 * (name == "edges"))


def test_retraining_learns_a_labs_way_of_tracing_and_keeps_the_lungs(segmenter, child, monkeypatch):
    def traced_generously(phase):
        image, label = child[phase]
        masks = {organ: ndimage.binary_dilation(label.mask(organ), np.ones((5, 5, 1))) for organ in KIDNEYS}
        return image, label.from_masks(masks, label.grid)

    monkeypatch.setattr(edges, "PATCHES_PER_BATCH", 4)
    monkeypatch.setattr(finetune, "REHEARSED_SHARE", 0)
    monkeypatch.setattr(np.random, "default_rng", lambda seed=0: np.random.Generator(np.random.PCG64(seed)))
    model = finetune.finetune(segmenter.model, [Example("a", lambda: traced_generously(0))], EdgeSteps(10))
    image, traced = traced_generously(2)
    before, after = (each.segment(image).label for each in (segmenter, Segmenter(model)))
    for kidney in KIDNEYS:
        assert (
            dice(after.mask(kidney), traced.mask(kidney))
            > dice(before.mask(kidney), traced.mask(kidney)) + 0.04
        )
    assert min(dice(after.mask(lung), before.mask(lung)) for lung in LUNGS) > 0.93


def test_predictions_are_not_learnt_from(tmp_path, child):
    studies = studies_of(tmp_path, child, ["a"], phases=())
    studies.save_label(studies.subjects[0].phases[0], child[0][1], State.UNSEEN, author="test")
    with pytest.raises(PleuraError, match="nothing to learn"):
        retrain(studies, minutes=0.01)


def test_a_run_stops_resumes_and_never_trains_on_the_validation_person(tmp_path, child):
    studies, steps = studies_of(tmp_path, child, "abc"), []
    stopped = retrain(studies, minutes=5, on_progress=steps.append, should_stop=lambda: bool(steps))
    versions = ModelVersions(studies)
    assert stopped.version is None and list(versions.unfinished.glob("*/dlr.pt"))

    assert "Version 1." in run("train", "--studies", tmp_path, "--minutes", 0.02)
    (verdict,) = versions.all()
    assert verdict.data["training"] == ["a_ph00", "a_ph02", "b_ph00", "b_ph02"]
    assert verdict.data["validation"] == ["c_ph00", "c_ph02"]
    assert versions.current() == int(verdict.served)
    assert not torch.equal(*(Model.load(versions.folder(n)).abcnet.stem.weight for n in (0, 1)))
    assert "Version 1 (served)" in run("models", "--studies", tmp_path, "--use", 1)
    assert "trained on them: 2 people" in run("evaluate", "--studies", tmp_path, "--model", tmp_path)


def test_evaluate_warns_of_a_model_that_has_lost_its_record(tmp_path, child):
    studies = studies_of(tmp_path / "studies", child[:1], "a", ABDOMEN, phases=(0,))
    copy = shutil.copytree(ModelVersions(studies).folder(), tmp_path / "copy")
    assert "version.json" not in run("evaluate", "--studies", studies.path)
    assert "no readable version.json" in run("evaluate", "--studies", studies.path, "--model", copy)


def test_the_train_button_takes_a_real_run_to_its_verdict(tmp_path, child):
    studies = studies_of(tmp_path, child[:1], "a", phases=(0,))
    service = DmriApp("", tmp_path, {"background_scoring": False})
    with in_thread(service) as address, httpx.Client(base_url=address, trust_env=False) as client:
        client.post("/train/retrain", json={"minutes": 0.02}).raise_for_status()
        status = wait_until(lambda: (now := client.get("/train/").json())["status"] != "RUNNING" and now, 300)
    (verdict,) = ModelVersions(studies).all()
    assert (status["status"], status["result"], status["published"]) == (
        "DONE",
        verdict.reason,
        verdict.served,
    )
    assert "validated on slices" in verdict.reason and 0.8 < status["score"] < 1


def test_a_real_crop_is_sometimes_relit_and_keeps_its_outline(child):
    case, rng = Case.of(child[0][0], child[0][1].only(ABDOMEN), 1400), np.random.default_rng(0)
    sample = next(s for _ in range(9) if (s := draw_sample(rng, case)).target.mean() > 0.05)
    ratios = []
    for again in (deformed(rng, sample) for _ in range(30)):
        assert float(again.target.sum() / sample.target.sum()) == pytest.approx(1, abs=0.35)
        inside = [(one.intensities + 1)[one.target > 0.9].mean() for one in (again, sample)]
        ratios.append(float(inside[0] / inside[1]))
    assert min(ratios) < 0.7 and np.median(ratios) == pytest.approx(1, abs=0.1)


def test_the_papers_network_learns_and_is_used_once_saved(tmp_path, segmenter, child):
    torch.manual_seed(0)
    image, truth = child[0]
    case = Case.of(image, truth, segmenter.model.standard_median)
    patch = PatchNetwork(placed(ABCNet(PAPER_SIZE)), 1400.0, 800.0)
    next_loss, losses = PatchLoss(patch, Organ.LEFT_KIDNEY, lambda: case, np.random.default_rng(0)), []
    descent = torch.optim.SGD(patch.network.parameters(), 0.1, 0.9)
    fit(
        patch.network.train(),
        next_loss,
        [descent],
        Budget(steps=14),
        on_progress=lambda done: losses.append(done.loss),
    )
    assert losses[-1] < 0.95 * losses[0]

    replace(segmenter.model, patch_networks={Organ.LEFT_KIDNEY: patch}).save(tmp_path)
    organs = (Organ.LEFT_KIDNEY, Organ.RIGHT_KIDNEY)
    paper, default = (
        model.segment(image, organs=organs).label for model in (Segmenter.load(tmp_path), segmenter)
    )
    assert not np.array_equal(paper.mask(Organ.LEFT_KIDNEY), default.mask(Organ.LEFT_KIDNEY))


def test_the_papers_scenarios_test_the_right_people_and_phases(tmp_path, child):
    studies_of(tmp_path, child, "ab", frozenset(LUNGS))
    scenarios = [word for name in "FGH456" for word in ("--scenario", name)]
    run("evaluate", "--studies", tmp_path, *scenarios, "--minutes", 0, "-o", tmp_path / "out" / "scores.csv")
    tested = {row["scenario"]: row["id"].split("_") for row in rows(tmp_path / "out" / "scores_cases.csv")}
    assert [tested[name][1] for name in "FGH456"] == ["ph02", "ph00", "ph00", "ph00", "ph02", "ph00"]
    assert tested["H"][0] == tested["6"][0] != tested["F"][0] == tested["G"][0] == tested["4"][0]
    assert min(float(row["dice_mean"]) for row in rows(tmp_path / "out" / "scores.csv")) > 0.85


def test_another_tools_masks_and_repeat_scans_are_scored(tmp_path, child):
    (folder := tmp_path / "studies").mkdir()
    studies = studies_of(folder, child, "ab", ABDOMEN, phases=(0,))
    for name in "ab":
        write_label(child[0][1], tmp_path / "masks" / f"{name}_ph00.nii.gz")
        studies.set_person(name, "one child")
    run("evaluate", "--studies", folder, "--masks", tmp_path / "masks", "-o", tmp_path / "masks.csv")
    assert [(row["organ"], row["dice_mean"]) for row in rows(tmp_path / "masks.csv")] == [
        ("liver", "1.0"),
        ("spleen", "1.0"),
    ]
    run("evaluate", "--studies", folder, "--scenario", "repeat", "-o", tmp_path / "repeat.csv")
    assert [row["pairs"] for row in rows(tmp_path / "repeat.csv")] == ["1", "1"]
