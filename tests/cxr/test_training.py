from dataclasses import replace

import numpy as np
import pytest
import torch

from cxr_films import case
from pleura.cxr.augmentation import FilmSample, augmented, opacity_of
from pleura.cxr.classifier import Classifier, streamlined
from pleura.cxr.examples import FilmCase, FilmExample, read_examples
from pleura.cxr.labels import Answer
from pleura.cxr.losses import class_loss, known_loss
from pleura.cxr.network import as_colour
from pleura.cxr.saliency import saliency
from pleura.cxr.sampling import FilmSampler
from pleura.cxr.settings import DEFAULT, PAPER, Loss, Method, Scheme
from pleura.cxr.splits import folds, hold_out, unseen
from pleura.cxr.training import FilmRun, relabelled, train
from pleura.errors import PleuraError

READS = ("bilateral", "left", "absent", "bilateral", "right")
QUICK = replace(DEFAULT, first_trained="norm5", batch=4, epochs=4, learning_rate=0.01)


@pytest.fixture(scope="module")
def shipped():
    return Classifier.load()


@pytest.mark.parametrize(
    ("loss", "label", "expected"),
    [
        (Loss.CROSS_ENTROPY, 2, np.log(4)),
        (Loss.FOCAL, 2, 0.75**2 * np.log(4)),
        (Loss.SMOOTHING, 0, 0.9 * np.log(2) + 0.1 * np.log(2 * 4 * 4) / 3),
        (Loss.UNCERTAINTY, 1, np.log(4)),
        (Loss.UNCERTAINTY, 2, 0.5 * np.log(2) + 1.5 * np.log(4)),
    ],
)
def test_losses(loss, label, expected):
    logits = torch.tensor([[0.5, 0.25, 0.25]]).log()
    assert class_loss(loss, logits, torch.tensor([label])).item() == pytest.approx(expected)


def test_unknown_targets_teach_nothing():
    logits = torch.zeros(2, requires_grad=True)
    known_loss(logits, torch.tensor([1.0, torch.nan])).backward()
    assert logits.grad[0] < 0 and logits.grad[1] == 0


@pytest.mark.parametrize("seed", range(8))
def test_boxes_and_sides_move_with_the_film(seed):
    lungs = np.array([1.0, 0.0])
    opacity = opacity_of([(50, 90, 50, 60)], lungs)
    moved = augmented(
        FilmSample((opacity * 200).astype(np.uint8), opacity, lungs), np.random.default_rng(seed)
    )
    assert ((moved.film > 0.5) != (moved.opacity > 0.5)).mean() < 0.01
    assert [half.any() for half in np.hsplit(moved.opacity, 2)] == list(moved.lungs)


def test_rare_classes_are_drawn_as_often_as_common_ones():
    cases = [case(0, "bilateral"), case(1, "equivocal"), *[case(2, "absent")] * 40]
    classes = FilmSampler(cases, replace(PAPER, batch=240)).batch(np.random.default_rng(0)).classes
    assert np.bincount(classes).min() > 55


@pytest.mark.parametrize("seed", range(5))
def test_splits_share_no_patient_and_keep_the_mix(seed):
    random = np.random.default_rng(seed)
    cases = [
        FilmCase(
            FilmExample(index, f"{'pP'[index % 2]}{random.integers(150)}", list(Answer)[index % 3]),
            None,
            str(index),
        )
        for index in range(300)
    ]
    parts = hold_out(cases, 0.3, seed)
    assert sum(map(len, parts)) == 300
    assert set.isdisjoint(*({one.example.patient.lower() for one in part} for part in parts))
    assert sum(one.example.answer is Answer.PRESENT for one in parts[1]) == pytest.approx(30, abs=4)
    assert set(hold_out(cases[::-1], 0.3, seed)[1]) == set(parts[1])
    assert set(hold_out(cases, 0.3, seed + 1)[1]) != set(parts[1])

    splits = folds(cases, 4, seed, seen={"0"})
    assert sorted(one.digest for _, test in splits for one in test) == sorted(
        one.digest for one in cases if one.example.person != cases[0].example.person
    )
    for training, test in splits:
        assert len(training) + len(test) == 300
        assert {one.example.person for one in training}.isdisjoint(one.example.person for one in test)
    with pytest.raises(PleuraError, match="too few patients"):
        folds(cases[:6], 4)


def test_a_patient_once_trained_on_is_never_held_out():
    cases = [case(seed, READS[seed % 5], f"p{seed // 2}") for seed in range(12)]
    held_out = hold_out(cases, 0.5, 0, {one.digest for one in cases[:8:2]})[1]
    assert held_out == cases[8:]


def test_the_two_class_baselines():
    cases = [case(0, "equivocal"), case(1, "bilateral")]
    answers = {scheme: [one.example.answer for one in relabelled(cases, scheme)] for scheme in Scheme}
    assert list(answers.values()) == [["equivocal", "present"], ["absent", "present"], ["present"]]


def test_training_learns_and_saves(shipped, tmp_path):
    cases = [case(seed, READS[seed % 5]) for seed in range(30)]
    model = train(cases[:20], replace(QUICK, epochs=10), FilmRun(start=shipped, checkpoints=tmp_path))
    model.save(tmp_path)
    loaded = Classifier.load(tmp_path)
    assert loaded.mirrors
    assert unseen(cases, loaded.trained_on | loaded.calibrated_on) == cases[20:]
    present = loaded.classify([one.film for one in cases[20:]])[:, 1]
    truth = np.array([one.example.answer is Answer.PRESENT for one in cases[20:]])
    assert present[truth].min() > present[~truth].max()

    film = case(99, "left").film
    for method in Method:
        evidence = saliency(loaded, film, method, Answer.PRESENT)
        assert evidence.shape == film.shape and np.abs(evidence).max() == pytest.approx(1)
        assert evidence[:, 128:].max() > 0.2


def test_folds_calibrate_on_unseen_films_and_the_model_trains_on_all(shipped, tmp_path):
    cases = [case(seed, READS[seed % 5]) for seed in range(10)]
    recipe, steps = replace(QUICK, epochs=1, calibration_folds=2), []
    run = FilmRun(
        start=shipped, checkpoints=tmp_path, on_progress=lambda progress: steps.append(progress.steps)
    )
    model = train(cases, recipe, run)
    assert model.trained_on >= {one.digest for one in cases}
    assert model.calibration.doubt_edge and model.calibration.scale != 1
    assert steps.count(1) == 3
    assert train(cases, recipe, run).calibration == model.calibration
    assert steps.count(1) == 3


def test_too_few_labels_are_refused(shipped):
    with pytest.raises(PleuraError, match="at least 1 present"):
        train([case(seed, "absent") for seed in range(5)], QUICK, FilmRun(start=shipped))


def test_a_model_that_mirrors_answers_a_mirrored_film_alike(shipped):
    film = case(3, "left").film
    both, one = (replace(shipped, mirrors=mirrors).logits([film, film[:, ::-1]]) for mirrors in (True, False))
    assert both[0] == pytest.approx(both[1], abs=1e-4) and one[0] != pytest.approx(one[1], abs=1e-4)


def test_streamlining_changes_no_feature(shipped):
    images = as_colour(torch.rand(1, 64, 64, generator=torch.manual_seed(0)))
    features = shipped.network.features
    with torch.no_grad():
        torch.testing.assert_close(
            streamlined(features, torch.float32)(images), features(images), atol=1e-3, rtol=1e-3
        )


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a.png,p,maybe,", "line 2: 'maybe' is not one of"),
        (",p,present,", "file is missing"),
        ("a.png,p,present,left", "contradicts"),
        ("a.png,p,present,\na.png,q,present,", "line 3: a.png is listed again"),
    ],
)
def test_bad_label_tables(tmp_path, row, cause):
    (tmp_path / "t.csv").write_text(f"file,patient,label,laterality\n{row}\n")
    with pytest.raises(PleuraError, match=cause):
        read_examples(tmp_path / "t.csv")
