import os
import subprocess
import sys

from pleura.files import remove_abandoned_below, replacing, scratch_folder, write_json
from pleura.studies.folder import StudiesFolder

WRITER = """
import sys, pathlib, pleura.files
with pleura.files.replacing(pathlib.Path(sys.argv[1])) as partial:
    partial.write_text("half")
    print(flush=True)
    input()
"""


def test_a_partial_file_outlives_its_writer_only_until_the_next_write(tmp_path):
    command = [sys.executable, "-c", WRITER, tmp_path / "a.txt"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        write_json(tmp_path / "b.json", {})
        assert [file.read_text() for file in tmp_path.rglob("a.txt")] == ["half"]
        writer.kill()
    write_json(tmp_path / "b.json", {})
    assert list(tmp_path.iterdir()) == [tmp_path / "b.json"]


def test_two_writes_in_one_folder_spare_each_other(tmp_path):
    with replacing(tmp_path / "a.txt") as partial:
        partial.write_text("whole")
        write_json(tmp_path / "b.json", {})
    assert (tmp_path / "a.txt").read_text() == "whole"


def test_another_machines_partial_files_go_only_when_old(tmp_path):
    fresh, old = (tmp_path / f".pleura-partial-elsewhere-{name}" for name in "ab")
    fresh.mkdir()
    old.mkdir()
    os.utime(old, (0, 0))
    with scratch_folder(tmp_path):
        pass
    assert list(tmp_path.iterdir()) == [fresh]


def test_a_tree_is_cleared_at_any_depth(tmp_path):
    (old := tmp_path / "labels/history/a/.pleura-partial-elsewhere").mkdir(parents=True)
    os.utime(old, (0, 0))
    with scratch_folder(tmp_path / "labels") as in_use:
        remove_abandoned_below(tmp_path)
        assert (old.exists(), in_use.exists()) == (False, True)


def test_the_first_releases_partial_files_go_when_a_studies_folder_is_written_to(tmp_path):
    partial = [
        "labels/final/.3fa9c01e.a.nii.gz",
        ".12345678.people.json",
        ".pleura/tmpa1b2c3d4/a/ph00.nii.gz",
    ]
    kept = [".20240506.notes.csv", "labels/.3fa9c01e.draft.docx", ".hidden.nii.gz", ".3fa9c01e.fresh.nii.gz"]
    for name in partial + kept:
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.utime(path, None if "fresh" in name else (0, 0))
    folder = StudiesFolder(tmp_path)
    assert all((tmp_path / name).exists() for name in partial)
    folder.lock("labels")
    assert [name for name in partial + kept if (tmp_path / name).exists()] == kept
