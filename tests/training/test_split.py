"""Who is trained on and who is scored, with stand-ins for the recipe and the networks."""

import json
import shutil
from dataclasses import dataclass

import pytest

from pleura.batch import evaluation
from pleura.batch.tasks import TaskRunner
from pleura.errors import PleuraError
from pleura.imaging.formats import write_volume
from pleura.imaging.organs import ORGANS
from pleura.segmentation.prediction import Prediction
from pleura.studies.states import State
from pleura.studies.store import Studies
from pleura.training import retrain as retraining
from pleura.training.versions import ModelVersions, Verdict
from toy_body import toy_image, toy_label


@dataclass
class StandIn:
    model: object = None
    structures: tuple = ()
    proposable = frozenset(ORGANS)

    @classmethod
    def load(cls, folder):
        return cls()

    def save(self, folder):
        (folder / "model.json").write_text("{}")

    def segment(self, image, organs):
        return Prediction(toy_label(), {}, {})


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    for module, name in ((retraining, "Model"), (retraining, "Segmenter"), (evaluation, "Segmenter")):
        monkeypatch.setattr(module, name, StandIn)
    monkeypatch.setattr(retraining, "recipe_named", lambda *names: lambda start, examples, run: start)
    monkeypatch.setattr(retraining, "judge", lambda *given: Verdict(True, "Better."))


def add(folder, **seeds):
    for name, seed in seeds.items():
        write_volume(toy_image(seed), folder / f"{name}.nii.gz")
    studies = Studies(folder)
    for name in seeds:
        studies.save_label(studies.phase(name), toy_label(), State.EDITED, author="test")
    return studies


def sides(folder):
    data = retraining.retrain(Studies(folder), minutes=1).data
    return "".join(data["training"]), "".join(data["validation"])


def scored(folder, model):
    run = evaluation.Evaluation(Studies(folder), TaskRunner())
    run.of_model(model)
    run.write(folder.parent / "scores.csv")
    lines = (folder.parent / "scores_cases.csv").read_text().splitlines()[1:]
    return "".join(sorted({line.split(",")[1] for line in lines}))


def as_released(folder):
    """Records had no checksums."""
    for path in folder.glob("models/dmri/v*/version.json"):
        record = json.loads(path.read_text())
        del record["trained_on"]
        path.write_text(json.dumps(record))


@pytest.mark.parametrize("age", [lambda folder: None, as_released])
@pytest.mark.parametrize("lose", [lambda path: path.unlink(), lambda path: path.write_text("{")])
def test_without_the_split_nobody_validates_whom_a_version_learnt_from(tmp_path, lose, age):
    add(tmp_path, c=1, d=2, e=3)
    assert sides(tmp_path) == ("cd", "e")
    age(tmp_path)
    add(tmp_path, a=4, b=5)
    lose(tmp_path / "models/dmri/split.json")
    training, validation = sides(tmp_path)
    assert validation and set("cd") <= set(training)


def test_one_image_under_two_names_is_one_person(tmp_path):
    add(tmp_path, a=1, b=2, c=1, d=3)
    assert sides(tmp_path) == ("abc", "d")


def test_codes_that_differ_in_letter_case_are_one_person(tmp_path):
    add(tmp_path, a=1, b=2, c=3, d=4)
    (tmp_path / "people.json").write_text('{"a": "P7", "see": "p7"}')
    with pytest.raises(PleuraError, match="'see', which is no subject"):
        sides(tmp_path)
    (tmp_path / "people.json").write_text('{"a": "P7", "C": "p7"}')
    assert sides(tmp_path) == ("abc", "d")


def test_evaluation_knows_training_images_by_their_voxels(tmp_path):
    home, elsewhere = tmp_path / "home", tmp_path / "elsewhere"
    add(home, a=1, b=2, c=3)
    sides(home)
    (home / "b.nii.gz").unlink()
    assert sides(home) == ("a", "c")
    shutil.copytree(ModelVersions(Studies(home)).folder(), tmp_path / "copy")
    # A stranger with a training image's id, and the first version's other image under a new one.
    add(elsewhere, a=9, x=2)
    assert scored(home, tmp_path / "copy") == scored(home, home) == "c"
    assert scored(elsewhere, tmp_path / "copy") == scored(elsewhere, home) == "a"


def test_a_released_models_images_are_found_through_its_folder(tmp_path):
    home, elsewhere = tmp_path / "home", tmp_path / "elsewhere"
    add(home, a=1, b=2, c=3)
    sides(home)
    as_released(home)
    add(elsewhere, a=9, x=2)
    assert (scored(home, home), scored(elsewhere, home)) == ("c", "a")
    shutil.copytree(ModelVersions(Studies(home)).folder(), tmp_path / "copy")
    assert scored(home, tmp_path / "copy") == "c"
