from dataclasses import replace

import numpy as np
import pytest

from pleura.errors import PleuraError
from pleura.imaging.boxes import Box
from pleura.imaging.formats import write_volume
from pleura.imaging.organs import Organ
from pleura.imaging.overlap import dice
from pleura.imaging.structures import LEFT_HEMIDIAPHRAGM
from pleura.imaging.volume import Grid
from pleura.segmentation.model import Model
from pleura.segmentation.own_structures import LearntStructure
from pleura.segmentation.place import Place
from pleura.segmentation.segmenter import Segmenter
from pleura.simulation.phantom import HEART, breathing_child
from pleura.studies.states import State
from pleura.studies.store import Studies
from pleura.studies.structures_file import add_structure
from pleura.training import own_structures, retrain
from pleura.training.versions import ModelVersions, Verdict


@pytest.fixture(scope="module")
def phases():
    return breathing_child(
        12, depths_mm=[0, 10], shape=(128, 128, 35), spacing=(2.5, 2.5, 6), with_heart=True
    )


def traced(folder, image, label):
    write_volume(image, folder / "a.nii.gz")
    studies = Studies(folder)
    for structure in label.own:
        add_structure(studies, structure.key)
    studies.save_label(studies.subjects[0].phases[0], label, State.EDITED, author="test")
    return studies


@pytest.mark.parametrize("seed", range(5))
def test_a_place_follows_the_organ_that_it_keeps_to(seed):
    rng, grid = np.random.default_rng(seed), Grid((400, 400, 400), np.eye(4))

    def scan():
        liver, spleen = (Box(lower := rng.uniform(50, 200, 3), lower + rng.uniform(60, 120, 3)) for _ in "ab")
        inside = Box(liver.lower + 0.2 * liver.size, liver.lower + 0.6 * liver.size)
        return inside, {Organ.LIVER: liver, Organ.SPLEEN: spleen}, grid

    place, (inside, organs, _) = Place.fit(scan() for _ in range(8)), scan()
    found = place.search_box(organs, grid)
    assert (found.lower <= inside.lower).all() and (inside.upper <= found.upper).all()
    assert (found.size < inside.size + 20).all()
    assert place.search_box({Organ.SKIN: inside}, grid) is None


def test_a_traced_heart_is_learnt_and_the_organs_stay_as_they_were(tmp_path, phases, segmenter, monkeypatch):
    monkeypatch.setattr(own_structures, "MOST_STEPS", 36)
    monkeypatch.setattr(own_structures, "CROPS_PER_BATCH", 2)
    monkeypatch.setattr(np.random, "default_rng", lambda seed=0: np.random.Generator(np.random.PCG64(seed)))
    studies = traced(tmp_path, phases[0][0], phases[0][1].only([HEART]))
    verdict = retrain.retrain(studies, minutes=1000)
    assert verdict.served and "network for the heart is served" in verdict.reason, verdict.reason

    image, truth = phases[1]
    after = Segmenter.load(ModelVersions(studies).folder()).segment(image)
    assert dice(after.label.mask(HEART), truth.mask(HEART)) > 0.7
    assert after.confidence[HEART] <= verdict.scores["heart"]
    assert np.array_equal(after.label.flat.array, segmenter.segment(image).label.flat.array)


@pytest.mark.parametrize("organs_pass", [False, True])
def test_only_the_part_that_passes_validation_is_served(
    tmp_path, phases, segmenter, monkeypatch, organs_pass
):
    learnt = LearntStructure(segmenter.model.abcnet, Place({}, {}))
    monkeypatch.setattr(
        retrain, "recipe_named", lambda *_: lambda model, *_: replace(model, windows=(1, 2, 3))
    )
    monkeypatch.setattr(retrain, "learn_structure", lambda *_: learnt)
    monkeypatch.setattr(retrain, "judge", lambda *_: Verdict(organs_pass, "Organs."))
    monkeypatch.setattr(
        retrain, "judge_structure", lambda *_: Verdict(not organs_pass, "Heart.", None, {"heart": 0.8})
    )
    studies = traced(tmp_path, *phases[0])
    assert retrain.retrain(studies).served
    served = Model.load(ModelVersions(studies).folder())
    assert (served.windows == (1, 2, 3)) is organs_pass
    assert {one: learnt.dice for one, learnt in served.structures.items()} == (
        {} if organs_pass else {HEART: 0.8}
    )


def test_a_sheet_alone_is_nothing_to_learn(tmp_path, phases):
    image, label = phases[0]
    with pytest.raises(PleuraError, match="Sheets are not learnt"):
        retrain.retrain(
            traced(tmp_path, image, label.with_masks({LEFT_HEMIDIAPHRAGM: label.mask(HEART)})), minutes=0.01
        )
