"""Run under the first release's code, this writes a studies folder with everything that it could store."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
from pleura.server.dmri.shown import Shown

from pleura.files import shipped_model
from pleura.imaging.formats import write_phases, write_volume
from pleura.imaging.label import Label
from pleura.imaging.organs import LUNGS, Organ
from pleura.studies.states import State
from pleura.studies.store import Studies
from pleura.studies.users import Role, Users
from pleura.training.versions import ModelVersions, Verdict
from toy_body import toy_image, toy_label

folder, whole = Path(sys.argv[1]), toy_label()
write_phases([toy_image(seed) for seed in range(5)], folder / "cycle.nii.gz")
for seed, name in enumerate(["folder/ph1.nrrd", "folder/ph2.nrrd", "loose.mha"], 5):
    write_volume(toy_image(seed), folder / name)
studies = Studies(folder)
studies.set_person("cycle", "P7")

void = np.zeros(whole.grid.shape, bool)
void[6:9, 11:14, 3:6] = True
marked = Label(whole.only(frozenset(Organ) - {Organ.SPLEEN}).flat, frozenset({Organ.SPLEEN}), void)
mixed = dict.fromkeys(Organ, State.ACCEPTED) | {Organ.LIVER: State.EDITED}
changes = {"liver": {"dice": 0.9, "changed_ml": 2.5}}
studies.save_label(studies.phase("cycle_ph00"), whole, mixed, author="Ann", changes=changes)
studies.save_label(studies.phase("cycle_ph00"), marked, mixed, author="ann")
studies.save_label(studies.phase("cycle_ph01"), whole, State.UNSEEN, author="Ann")
studies.save_label(studies.phase("folder_ph1"), whole, mixed, author="Ann")
review = {"status": "approved", "comment": "Très bien.", "tag": "version_1"}
studies.save_label(
    studies.phase("folder_ph1"), whole, State.REVIEWED, author="reviewer", source="review", review=review
)
write_volume(whole.only(frozenset(LUNGS)).flat, folder / "labels/final/folder_ph2.nrrd")
studies.pin(studies.phase("folder_ph2"))
Shown(studies).record(studies.checksum(studies.phase("loose")), whole)

users = Users(studies)
for name, role in (("Ann", Role.ANNOTATOR), ("ann", Role.ANNOTATOR), ("reviewer", Role.REVIEWER)):
    users.add(name, f"password of {name}", role)
models = ModelVersions(studies)
for served in (True, False):
    models.add(
        lambda target: shutil.copytree(shipped_model("dmri"), target, dirs_exist_ok=True),
        Verdict(served, "A reason.", scores={"liver": 0.9}),
    )
last_run = {"status": "DONE", "author": "Ann", "progress": 1.0, "details": ["Better."], "score": 0.9}
(folder / ".pleura/last_training.json").write_text(json.dumps(last_run))

expected = {
    "token": users.token("reviewer", seconds=3600),
    "pseudonym": studies.pseudonym("123"),
    "labels": {},
}
for _, phase, _ in studies.labelled([]):
    stored = [studies.read_label(phase, version.number) for version in studies.history(phase)]
    expected["labels"][phase.id] = [
        {
            "record": one.version.to_json(),
            "flat": one.label.flat.array.tolist(),
            "unreadable": None if one.label.unreadable is None else one.label.unreadable.tolist(),
        }
        for one in stored
    ]
print(json.dumps(expected))
