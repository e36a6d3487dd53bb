"""Living inside Slicer: its keys, its scene, its window's thread, and its end."""

import asyncio
import shutil
import socket
import subprocess
import sys
import tempfile
import zipfile

import pytest

from desktop_slicer import MODULES, VIEW_KEYS, QtCore, QtTest
from extension_user import User

STALLED = """
import sys
from PleuraLib.server import Server
from PleuraLib.tasks import Tasks

tasks = Tasks()
tasks.start("Asking", lambda: Server(sys.argv[1], "first").ask("GET", "/info/"))
for _ in range(3):
    tasks.tick()
sys.stdin.read()
assert tasks.is_busy
tasks.close()
"""


def test_the_editors_keys_work_only_while_it_has_a_segmentation(server, newcomer, app):
    user = newcomer
    user.press("2")
    user.connect(server.address)
    for leave in (lambda: user.click(user.panel.worklist.close_button), lambda: app.scene.Clear(0)):
        user.open("loose")
        user.press("2")
        assert user.editor.activeEffect()
        leave()
        app.press("2")
        assert not user.editor.real.has_crashed and not user.editor.activeEffect()


@pytest.mark.parametrize("module", ["PleuraCycle", "PleuraXray"])
def test_no_key_is_one_of_slicers_own(module, app):
    user = User(app, module)
    assert user.panel.keys.handlers and not user.panel.keys.handlers.keys() & VIEW_KEYS
    user.module.cleanup()


def test_saving_the_scene_writes_no_image_and_quitting_does_not_ask_to(user, server, app, tmp_path):
    user.press("O", "N", "J")
    user.see()
    QtTest.QTest.keyClick(
        app.window, QtCore.Qt.Key_Enter, QtCore.Qt.ControlModifier | QtCore.Qt.KeypadModifier
    )
    assert user.settle() == "Submitted phase 0."

    assert app.scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    with zipfile.ZipFile(tmp_path / "scene.mrb") as bundle:
        assert [name.rpartition(".")[2] for name in bundle.namelist() if not name.endswith("/")] == ["mrml"]
    user.press("H")
    assert app.window.close() and not app.questions


def test_a_stalled_request_does_not_keep_the_process_alive():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        command = [sys.executable, "-c", STALLED, f"127.0.0.1:{silent.getsockname()[1]}"]
        with subprocess.Popen(command, cwd=MODULES, stdin=subprocess.PIPE) as process, silent.accept()[0]:
            process.stdin.close()
            assert process.wait(60) == 0


def test_an_idle_tick_does_not_wait(monkeypatch):
    from PleuraLib.tasks import Tasks

    tasks, timeouts = Tasks(), []
    tasks.in_background(lambda: asyncio.sleep(3600))
    selector = tasks._loop._selector
    monkeypatch.setattr(selector, "select", lambda timeout: timeouts.append(timeout) or [])
    for _ in range(3):
        tasks.tick()
    monkeypatch.undo()
    tasks.close()
    assert set(timeouts) == {0}


def test_a_locked_temporary_file_fails_no_read_and_is_removed_later(monkeypatch, tmp_path):
    from PleuraLib.files import read_volume, remove_leftovers
    from PleuraLib.practice_server import PracticeServer

    def locked(*arguments, **options):
        raise PermissionError("The file is being used by another process.")

    image = PracticeServer()._image
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with monkeypatch.context() as windows:
        windows.setattr(shutil.os, "unlink", locked)
        assert read_volume(image, ".nii.gz").GetImageData().GetDimensions() == (40, 40, 8)
    assert list(tmp_path.iterdir())
    remove_leftovers()
    assert not list(tmp_path.iterdir())
