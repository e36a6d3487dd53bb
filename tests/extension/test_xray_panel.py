import numpy as np
import pytest
import slicer

from cxr_films import chest, write_png
from extension_user import User
from live_server import in_thread
from pleura.server.cxr.app import CxrApp
from stock_plugin import volume_of


@pytest.fixture
def address(tmp_path):
    for seed, name in enumerate(("a", "b")):
        write_png(tmp_path / "films" / f"{name}.png", chest(seed, "right", (300, 200)))
    with in_thread(CxrApp("", tmp_path / "films", {"background_scoring": False})) as running:
        yield running


@pytest.fixture
def reader(app):
    user = User(app, "PleuraXray")
    yield user
    user.module.cleanup()


def test_answers_come_only_after_the_readers_own(reader, address, app):
    panel, layers = reader.panel, app.views["Green"].GetSliceCompositeNode()
    reader.connect(address, "first")
    film, volume = panel.reading.film, panel.reading.volume
    assert layers.GetBackgroundVolumeID() == volume.GetID()
    # The drawn cloud is in the patient's right lung, and RAS runs to the right.
    across = volume_of(volume).canonical().array[:, 0]
    assert across[125:155, 100:200].mean() > 1.5 * across[45:75, 100:200].mean()
    for key in "SCO":
        reader.press(key)
    assert not panel.answers.visible and film.answers is None and layers.GetForegroundVolumeID() is None

    reader.press("2")
    assert reader.press("3") == "Changed from left to right." and not panel.answers.visible
    reader.press("S")
    assert panel.answers.visible and "first: right" in panel.verdicts.text
    assert sum(bar.value for bar in panel.bars.values()) == pytest.approx(100, abs=2)
    reader.press("1")
    assert film.read == "right"

    reader.press("C")
    overlay = app.scene.GetNodeByID(layers.GetForegroundVolumeID())
    bounds = np.zeros((2, 6))
    volume.GetRASBounds(bounds[0])
    overlay.GetRASBounds(bounds[1])
    assert np.allclose(*bounds, atol=0.01)
    reader.press("C")
    assert layers.GetForegroundVolumeID() is None

    reader.connect(address, "second")
    assert not panel.answers.visible and len(slicer.util.getNodesByClass("vtkMRMLVolumeNode")) == 1


@pytest.mark.parametrize("app", [{"patient_right_is_screen_left": False}], indirect=True)
def test_a_skipped_film_comes_again_and_no_setting_mirrors_it(reader, address, app):
    reader.connect(address)
    to_view = np.linalg.inv(slicer.util.arrayFromVTKMatrix(app.views["Green"].GetSliceNode().GetXYToRAS()))
    [markers] = slicer.util.getNodesByClass("vtkMRMLMarkupsFiducialNode")
    points = slicer.util.arrayFromMarkupsControlPoints(markers)
    assert [markers.GetNthControlPointLabel(index) for index in range(2)] == ["R", "L"]
    (right_x, top, depth), (left_x, *_) = points @ to_view[:3, :3].T + to_view[:3, 3]
    assert points[0, 0] > points[1, 0] and 0 < right_x < 240 < left_x < 480
    assert 240 < top < 480 and abs(depth) < 0.5

    skipped = reader.panel.reading.film.id
    reader.press("N")
    assert reader.panel.reading.film.id != skipped
    reader.press("4")
    reader.press("N")
    assert reader.panel.reading.film.id == skipped
    reader.press("5")
    assert reader.press("N") == "You have read every film."


def test_the_wrong_kind_of_server_is_named(reader, server):
    assert "which this module cannot work with" in reader.connect(server.address)


def test_keys_wait_their_turn_and_never_count_for_another_film(reader, address, app):
    reading = reader.panel.reading
    reader.connect(address)
    first = reading.film
    reader.press("R", "B", "F", "G")
    assert first.read is None
    reader.press("2", "3", "N")
    second = reading.film
    assert first.read == "right" and second is not first

    assert reader.press("P") == "You read this film as right." and reading.film is first
    assert reader.press("P") == "There is no earlier film."
    assert "the film was not on screen yet" in reader.press("1", "N", "4", "N")
    assert (first.read, second.read) == ("bilateral", None) and reading.film is second
    assert reader.panel.title.text == "Films left to read: 1."
    assert reader.press("4", "N") == "You have read every film."
    reader.press("P")
    assert reading.film.read == "absent"
    assert app.window.close() and not app.questions
