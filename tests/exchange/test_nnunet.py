import json
import os
import subprocess
import sys

import pytest

from pleura.errors import PleuraError
from pleura.exchange.nnunet import Dataset
from pleura.imaging.formats import write_phases
from pleura.studies.states import State
from pleura.studies.store import Studies
from toy_body import toy_image, toy_label

KILLED = """
import os, pathlib, sys
from pleura.exchange.nnunet import Dataset
from pleura.studies.store import Studies

studies = Studies(sys.argv[1])
phase = studies.subjects[0].phases[0]
dataset = Dataset(studies, pathlib.Path(sys.argv[2]))
dataset.add(studies.subjects[0], {phase: studies.read_label(phase).label})
os._exit(9)
"""


def labelled(folder, people):
    for person in range(people):
        write_phases([toy_image(2 * person), toy_image(2 * person + 1)], folder / f"c{person}.nii.gz")
    studies = Studies(folder)
    for subject in studies.subjects:
        for phase in subject.phases:
            studies.save_label(phase, toy_label(), State.EDITED, author="test")
    return studies


def export(studies, folder):
    dataset = Dataset(studies, folder)
    for subject in studies.subjects:
        dataset.add(subject, dict.fromkeys(subject.phases, toy_label()))
    dataset.finish()
    return dataset.folder


@pytest.mark.parametrize("people", [1, 2, 4, 7])
def test_there_are_five_folds_and_none_shares_a_person(tmp_path, people):
    folder = export(labelled(tmp_path / "studies", people), tmp_path / "out")
    folds = json.loads((folder / "splits_final.json").read_text())
    assert len(folds) == 5
    for fold in folds:
        trained, held_out = ({case[:2] for case in fold[side]} for side in ("train", "val"))
        assert trained and len(held_out) >= (people > 1) and len(trained) + len(held_out) == people
        assert not trained & held_out
    assert len({case for fold in folds for case in fold["val"]}) == 2 * people * (people > 1)
    reader = json.loads((folder / "dataset.json").read_text())["overwrite_image_reader_writer"]
    assert reader == "NibabelIOWithReorient"


def test_a_killed_export_leaves_no_case_and_can_be_run_again(tmp_path):
    studies = labelled(tmp_path / "studies", 2)
    assert subprocess.run([sys.executable, "-c", KILLED, studies.path, tmp_path / "out"]).returncode == 9
    assert not (tmp_path / "out/Dataset001_Pleura/imagesTr").exists()
    folder = export(studies, tmp_path / "out")
    assert not list(folder.rglob(".*")) and len(list(folder.glob("imagesTr/*"))) == 4


def test_a_mistyped_person_stops_the_export(tmp_path):
    labelled(tmp_path / "studies", 2).set_person("c0", "P7")
    Studies(tmp_path / "studies").set_person("cl", "P7")
    with pytest.raises(PleuraError, match="'cl', which is no subject"):
        Dataset(Studies(tmp_path / "studies"), tmp_path / "out")


def test_the_first_releases_partial_files_are_cleared(tmp_path):
    (partial := tmp_path / "out/Dataset001_Pleura/imagesTr/.3fa9c01e.c0_ph00_0000.nii.gz").parent.mkdir(
        parents=True
    )
    partial.touch()
    os.utime(partial, (0, 0))
    folder = export(labelled(tmp_path / "studies", 1), tmp_path / "out")
    assert not list(folder.rglob(".*")) and len(list(folder.glob("imagesTr/*"))) == 2
