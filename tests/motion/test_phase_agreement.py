from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from pleura.annotation.scores import PhaseScores
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.imaging.volume import Grid
from pleura.segmentation.prediction import Prediction
from pleura.studies.store import Studies

GRID = Grid((12, 12, 30), np.diag([10.0, 10, 10, 1]))
SUBJECT = SimpleNamespace(phases=[SimpleNamespace(id=name) for name in "abc"])


def predicted(confidence=0.95, **heights):
    masks = {}
    for column, (name, height) in enumerate(heights.items(), 1):
        masks[Organ[name.upper()]] = mask = np.zeros(GRID.shape, bool)
        mask[column, 1:11, 1 : 1 + height] = True
    return Prediction(Label.from_masks(masks, GRID), {}, dict.fromkeys(masks, confidence))


def scored(folder, *predictions):
    scores = PhaseScores(Studies(folder))
    for phase, prediction in zip(SUBJECT.phases, predictions, strict=True):
        scores.record("v", SUBJECT, phase, "inputs", prediction)
    again = PhaseScores(Studies(folder)).of("v")
    assert again == scores.of("v")
    return [again[name] for name in "abc"]


def test_a_phase_that_disagrees_with_the_others_needs_a_person_first(tmp_path):
    odd = predicted(liver=20, left_lung=14)
    first, *others = scored(tmp_path, odd, *(predicted(liver=10, left_lung=n, spleen=3) for n in (9, 12)))
    assert first.confidence == {Organ.LIVER: 0.6667, Organ.LEFT_LUNG: 0.95, Organ.SPLEEN: 0}
    assert [score.need for score in others] == pytest.approx([0.15, 0.15])


def test_tracings_marks_and_cut_organs_are_not_doubted(tmp_path):
    traced = predicted(1, liver=20)
    traced = replace(traced, label=replace(traced.label, absent=frozenset({Organ.SPLEEN})))
    cut = predicted(liver=10, spleen=3, left_kidney=40)
    assert [score.need for score in scored(tmp_path, traced, cut, cut)] == pytest.approx([0, 0.15, 0.15])
