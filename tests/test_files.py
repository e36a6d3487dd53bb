import os
import subprocess
import sys

from pleura.files import remove_abandoned_below, replacing, scratch_folder, write_json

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
