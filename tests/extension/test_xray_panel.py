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
    film = panel.reading.film
    assert layers.GetBackgroundVolumeID() == film.volume.GetID()
    # The drawn cloud is in the patient's right lung, and RAS runs to the right.
    across = volume_of(film.volume).canonical().array[:, 0]
    assert across[125:155, 100:200].mean() > 1.5 * across[45:75, 100:200].mean()
    for key in "SGO":
        reader.press(key)
    assert not panel.answers.visible and film.answers is None and layers.GetForegroundVolumeID() is None

    reader.press("L")
    assert reader.press("R") == "Recorded: right." and not panel.answers.visible
    reader.press("S")
    assert panel.answers.visible and "first: right" in panel.verdicts.text
    assert sum(bar.value for bar in panel.bars.values()) == pytest.approx(100, abs=2)
    reader.press("B")
    assert film.read == "right"

    reader.press("G")
    overlay = app.scene.GetNodeByID(layers.GetForegroundVolumeID())
    bounds = np.zeros((2, 6))
    film.volume.GetRASBounds(bounds[0])
    overlay.GetRASBounds(bounds[1])
    assert np.allclose(*bounds, atol=0.01)
    reader.press("G")
    assert layers.GetForegroundVolumeID() is None

    reader.connect(address, "second")
    assert not panel.answers.visible and len(slicer.util.getNodesByClass("vtkMRMLVolumeNode")) == 1


def test_a_skipped_film_comes_again(reader, address):
    reader.connect(address)
    skipped = reader.panel.reading.film.id
    reader.press("N")
    assert reader.panel.reading.film.id != skipped
    reader.press("A")
    reader.press("N")
    assert reader.panel.reading.film.id == skipped
    reader.press("E")
    assert reader.press("N") == "You have read every film."


def test_the_wrong_kind_of_server_is_named(reader, server):
    assert "which this module cannot work with" in reader.connect(server.address)
