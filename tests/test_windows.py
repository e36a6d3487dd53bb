"""Windows' rules for files and output, imitated."""

import errno
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

from pleura import files
from pleura.errors import PleuraError
from pleura.imaging.formats import write_phases
from pleura.imaging.volume import Volume
from pleura.studies import phase_reading
from pleura.studies.folder import check_name, read_json, write_private
from pleura.tables import write_table


def is_open(path):
    return any(Path(file.path).is_relative_to(path) for file in psutil.Process().open_files())


@pytest.fixture
def windows(monkeypatch):
    """A file that is open cannot be replaced, moved or deleted, and neither can its folder."""

    def refusing(action):
        def act(*paths, **options):
            if not options and any(map(is_open, paths)):
                raise PermissionError(errno.EACCES, "Access is denied")
            return action(*paths, **options)

        return act

    for name in ("replace", "rename", "unlink"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    for module in (files, phase_reading):
        monkeypatch.setattr(module, "IS_WINDOWS", True)


def read_for_a_moment(path):
    threading.Timer(0.3, path.open("rb").close).start()


def test_writing_moving_and_deleting_wait_for_a_reader(windows, tmp_path):
    first, second = tmp_path / "first" / "a.json", tmp_path / "second" / "a.json"
    files.write_json(first, {"version": 1})
    read_for_a_moment(first)
    files.write_json(first, {"version": 2})
    read_for_a_moment(first)
    files.move(first.parent, second.parent)
    assert read_json(second) == {"version": 2}
    read_for_a_moment(second)
    files.delete(second)
    assert not second.exists()


def test_a_table_that_stays_open_is_named_and_kept(windows, monkeypatch, tmp_path):
    monkeypatch.setattr(files, "_PATIENCE_S", 0.1)
    write_table(table := tmp_path / "visits.csv", ["old"], [])
    with table.open(), pytest.raises(PermissionError, match=r"visits\.csv is open in another program"):
        write_table(table, ["new"], [])
    assert table.read_text() == "old\n" and list(tmp_path.iterdir()) == [table]


def test_a_submit_succeeds_while_its_label_is_being_read(windows, server, studies):
    server.client.submit("cycle_ph00")
    read_for_a_moment(records := studies / "labels" / "history" / "cycle_ph00" / "versions.json")
    server.client.post("/pleura/phases/cycle_ph00/restore", params={"version": 1}).raise_for_status()
    assert len(read_json(records)["versions"]) == 2


def test_an_image_is_not_left_open(windows, tmp_path):
    phases = [Volume(np.full((4, 4, 4), index, np.int16), np.eye(4)) for index in range(4)]
    write_phases(phases, image := tmp_path / "a.nii.gz")
    assert phase_reading.read_phase(image, 1).array.max() == 1
    image.rename(tmp_path / "b.nii.gz")


def test_only_private_files_are_made_in_a_private_folder(windows, monkeypatch, tmp_path):
    """Python gives a folder of mode 700 access rights of its own there, which its files keep."""
    modes, mkdir = [], os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode: (mkdir(path, mode), modes.append(mode)))
    files.write_json(tmp_path / "people.json", {})
    write_private(tmp_path / "users.json", "{}")
    write_table(tmp_path / "key.csv", ["patient_id"], [], private=True)
    assert modes == [0o777, 0o700, 0o700]


def test_an_id_cannot_name_a_device():
    for name in ("NUL", "con", "Com1.v2"):
        with pytest.raises(PleuraError, match="Windows allows no file"):
            check_name(name, "an image id")
    assert check_name("control_1", "an image id")


def test_output_survives_a_code_page_that_lacks_a_letter(tmp_path):
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "PLEURA_PASSWORD": "a long password"}
    command = [sys.executable, "-m", "pleura", "users", "add", "Łucja", "--studies", tmp_path]
    assert b"\\u0141ucja" in subprocess.run(command, env=environment, capture_output=True, check=True).stdout
