"""`import pleura`: its examples, and the mistakes that a newcomer makes."""

import doctest
import re
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import nibabel
import numpy as np
import pytest
from typer.testing import CliRunner

import pleura
from pleura import Label, Organ, PleuraError, Prediction, Volume, api
from pleura.cli.main import app
from pleura.imaging.formats import read_header, write_phases, write_volume
from pleura.imaging.label_files import write_label
from pleura.imaging.structures import OwnStructure
from pleura.studies.provenance import STATES_NOTE, state_notes
from pleura.studies.states import State

ROOT = Path(__file__).parents[2]
IMAGE = Volume(np.arange(12**3, dtype=np.int16).reshape(12, 12, 12), np.diag([8.0, 8, 8, 1]))


def block(start, stop):
    mask = np.zeros(IMAGE.grid.shape, bool)
    mask[start:stop, start:stop, start:stop] = True
    return mask


LABEL = Label.from_masks(
    {Organ.SKIN: block(1, 11), Organ.LIVER: block(3, 7), OwnStructure("heart"): block(6, 9)}, IMAGE.grid
)
PREDICTION = Prediction(LABEL, {}, {})


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def example_files(child):
    write_phases([image for image, _ in child[:2]], Path("child.nii.gz"))
    write_label(child[0][1], Path("corrected.seg.nrrd"))


@pytest.mark.parametrize(("page", "saved"), [("README.md", 1), ("docs/python.md", 2)])
def test_the_manuals_examples_run(example_files, page, saved):
    exec(re.search(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)[1], {})
    assert len(list(Path().glob("*/*.seg.nrrd"))) == saved


def test_the_examples_in_the_docstrings_run(example_files):
    for module in (pleura, api):
        failed, tried = doctest.testmod(module, extraglobs={"pleura": pleura})
        assert tried and not failed
    assert sorted(path.name for path in Path().glob("cycle/*")) == ["phase0.nii.gz", "phase1.nii.gz"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: pleura.load(), "No file or folder"),
        (lambda: pleura.load("corrected.seg.nrrd"), "load_label"),
        (lambda: pleura.load_label(IMAGE, "label.nii.gz"), "Expected the path .* Volume"),
        (lambda: pleura.load_label("label.nii.gz", IMAGE, studies="scnas"), "scnas does not exist"),
        (lambda: pleura.segment("child.nii.gz"), r"got a path.*load\(path\)\[0\]"),
        (lambda: pleura.segment([IMAGE, IMAGE]), "one phase .* list"),
        (lambda: pleura.segment(IMAGE.array), r"ndarray.*Volume\(array, affine\)"),
        (lambda: pleura.segment(nibabel.Nifti1Image(IMAGE.array, IMAGE.affine)), "get_fdata"),
        (lambda: pleura.segment(Volume(IMAGE.array, [1, 1, 6])), "4 by 4"),
        (lambda: pleura.propagate(IMAGE, {0: LABEL}), "list of all phases"),
        (lambda: pleura.propagate([IMAGE], LABEL), "{0: label}"),
        (lambda: pleura.propagate([IMAGE], {"0": LABEL}), "no phase '0'"),
        (lambda: pleura.propagate([IMAGE], {0: "corrected.seg.nrrd"}), "load_label"),
        (lambda: pleura.propagate([Volume(IMAGE.array, np.diag([9, 8, 8, 1]))], {0: LABEL}), "another grid"),
        (lambda: pleura.save([PREDICTION], "a.nii.gz"), "one prediction"),
        (lambda: pleura.save(PREDICTION, "a.mha"), "must end in"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(PleuraError, match=message):
        mistake()


def test_a_list_of_files_is_loaded_in_its_order_and_from_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_volume(IMAGE, Path("a.nii.gz"))
    write_volume(IMAGE.with_array(IMAGE.array + 1), Path("b.nii.gz"))
    assert [phase.array.min() for phase in pleura.load(["~/b.nii.gz", Path("a.nii.gz")])] == [1, 0]


@pytest.mark.parametrize("name", ["a.nii.gz", "a.seg.nrrd"])
def test_save_replaces_an_unchanged_prediction_and_nothing_else(name):
    file, smaller = Path(name), LABEL.with_masks(LABEL.masks() | {Organ.LIVER: block(3, 6)})
    pleura.save(replace(PREDICTION, label=smaller), file)
    pleura.save(PREDICTION, file)
    assert pleura.load_label(file, IMAGE).mask(Organ.LIVER).sum() == 4**3

    kept_header = {STATES_NOTE: read_header(file).notes[STATES_NOTE]}
    accepted = state_notes(LABEL, dict.fromkeys(LABEL.traced, State.ACCEPTED))
    for write in (
        lambda: write_volume(IMAGE, file),
        lambda: write_label(LABEL, file),
        lambda: write_label(LABEL, file, notes=accepted),
        lambda: write_label(smaller, file, notes=kept_header),
        lambda: write_label(LABEL.without([Organ.LIVER]), file, notes=kept_header),
        lambda: file.write_text("damaged"),
    ):
        write()
        before = file.read_bytes()
        with pytest.raises(PleuraError, match="not an unchanged prediction"):
            pleura.save(PREDICTION, file)
        assert file.read_bytes() == before


def test_an_organ_named_as_text_is_refused(child):
    with pytest.raises(pleura.PleuraError, match=r"'liver' is not an organ.*Organ\.LIVER"):
        child[0][1].mask("liver")


def test_the_command_tells_its_version():
    assert CliRunner().invoke(app, ["--version"]).output == f"Pleura {version('pleura')}\n"
