"""Double reading, by the routes and by the commands, and the report of agreement."""

import json
import secrets
from pathlib import Path

from inputs import LABELLED_PHASES, LARGE, PAPER, linked, subject
from options import TRIAL
from serving import serving
from timing import command

from pleura.imaging.label_files import read_label
from pleura.studies.double_readings import DoubleReadings
from pleura.studies.reading_store import ReadingStore
from pleura.studies.states import State
from pleura.studies.store import Studies
from pleura.studies.users import Role, Users

STUDIES = "--studies in"


def save_labels(store: Studies, subject_id: str, source: Path, author: str, shift: int) -> None:
    """With a `shift`, each phase gets another phase's label, so that two readings differ."""
    for number, phase in enumerate(store.subject(subject_id).phases[:LABELLED_PHASES]):
        label = read_label(source / f"{(number + shift) % LABELLED_PHASES}.nii.gz", phase.grid)
        store.save_label(phase, label, State.EDITED, author=author)


def by_routes(studies: Studies, source: Path, given: str) -> None:
    def as_(name: str) -> None:
        client.headers["Authorization"] = f"Bearer {Users(studies).token(name, seconds=3600)}"

    with serving(studies.path) as server:
        client, reading = server.client, "/pleura/readings/1"
        as_("reviewer")
        server.settle()
        server.time("assign", client.post, "/pleura/readings", json={"reader": "second", "subjects": ["a0"]})
        as_("second")
        for number in range(LABELLED_PHASES):
            label = (source / f"{(number + 1) % LABELLED_PHASES}.nii.gz").read_bytes()
            path = f"/pleura/phases/a0_ph{number:02}/label"
            server.time("a second reader's Submit", server.upload, "PUT", path, label, base_version=0)
        server.time("finish", client.post, f"{reading}/finish")
        as_("reviewer")
        server.settle()
        server.time("list the readings", client.get, "/pleura/readings")
        for phase in server.time("compare", client.get, reading).json()["phases"]:
            path, choice = f"{reading}/phases/{phase['id']}", {"base_version": phase["base_version"]}
            server.time("a reading's label", client.get, f"{path}/second")
            form = {"params": json.dumps(choice | {"take": "second"})}
            server.time("settle a phase", client.put, f"{path}/settled", data=form)
        server.report(given)


def by_commands(studies: Studies, source: Path, given: str) -> None:
    folder, readings = studies.path.parent, DoubleReadings(studies)
    command("readings assign", given, folder, f"second --subject a1 {STUDIES}")
    save_labels(ReadingStore(readings, readings.get(2)), "a1", source, "second", 1)
    for name, arguments in (
        ("readings list", ""),
        ("readings finish", "2"),
        ("readings compare", "2 -o compared"),
        ("agreement", "--subject a1 -o agreement"),
        ("readings settle", "2 --take first"),
    ):
        command(name, given, folder, f"{arguments} {STUDIES}")


def main(scratch: Path) -> None:
    for number, size in enumerate([PAPER] if TRIAL else [PAPER, LARGE]):
        source, folder = subject(size), scratch / str(number) / "in"
        linked(source / "in" / "child.nii.gz", folder, 2, "a")
        studies, given = Studies(folder), f"{size.partition(',')[0]}, {LABELLED_PHASES} phases read"
        for name, role in (("second", Role.ANNOTATOR), ("reviewer", Role.REVIEWER)):
            Users(studies).add(name, secrets.token_hex(), role)
        for subject_id in ("a0", "a1"):
            save_labels(studies, subject_id, source, "first", 0)
        by_routes(studies, source, given)
        by_commands(studies, source, given)
