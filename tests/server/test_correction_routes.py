"""Spread and the lasso over HTTP, with the real model on the toy body."""

import json

import numpy as np
import pytest

from pleura.annotation.predictions import Predictor
from pleura.annotation.scribbles import Scribbled
from pleura.imaging.organs import Organ
from pleura.segmentation.corrections import Slices, with_mask
from stock_plugin import Annotator
from toy_body import CANONICAL
from toy_server import TRUTH

LIVER = TRUTH.on(CANONICAL).mask(Organ.LIVER)
RIGHT = Slices(0, (8, 10, 13))
DRAWN = with_mask(TRUTH.on(CANONICAL), Organ.LIVER, LIVER & RIGHT.mask(LIVER.shape)).on(TRUTH.grid)
POINTS = CANONICAL.to_world([(index, 0, 0) for index in RIGHT.indices]).tolist()


def post(client, route, label, **params):
    return client.upload("POST", f"/pleura/phases/loose/{route}", label, organ="liver", **params)


@pytest.fixture
def real_model(server, segmenter):
    server.patch.setattr(Predictor, "segmenter", lambda self: segmenter)


@pytest.mark.usefixtures("real_model")
def test_spread_fills_the_organ_and_says_what_changed(client):
    reply = post(client, "spread", DRAWN, slices=POINTS, normal=[-2, 0, 0])
    liver = client.label_in(reply).on(CANONICAL).mask(Organ.LIVER)
    assert liver[LIVER].mean() > 0.9 and (liver[list(RIGHT.indices)] == LIVER[list(RIGHT.indices)]).all()
    result, added = json.loads(reply.headers["Pleura-Result"]), liver & ~RIGHT.mask(liver.shape)
    assert result["change"] == {
        "added_ml": pytest.approx(added.sum() * CANONICAL.voxel_ml),
        "removed_ml": 0,
        "slices": added.any(axis=(1, 2)).sum(),
    }
    assert round(CANONICAL.to_index(result["next_slice"])[0]) not in RIGHT.indices


@pytest.mark.usefixtures("real_model")
def test_a_lasso_on_this_slice_only(client):
    loop = CANONICAL.to_world([(9, -5, -5), (9, 7.5, -5), (9, 7.5, 99), (9, -5, 99)]).tolist()
    reply = post(client, "lasso", TRUTH, points=loop, normal=[1, 0, 0], add=False, this_slice_only=True)
    expected = LIVER.copy()
    expected[9, :8] = False
    np.testing.assert_array_equal(client.label_in(reply).on(CANONICAL).mask(Organ.LIVER), expected)


def test_bad_slices_get_a_message(client):
    for route, params, words in [
        ("spread", {"slices": POINTS, "normal": [1, 1, 0]}, "Rotate it"),
        ("spread", {"slices": POINTS, "normal": [0, 0, 0]}, "must not be zero"),
        ("spread", {"slices": [[1e30, 0, 0]], "normal": [1, 0, 0]}, "outside the image"),
        ("spread", {"slices": [], "normal": [1, 0, 0]}, "slices"),
        ("clicks", {"inside": POINTS, "this_slice_only": True}, "normal"),
    ]:
        reply = post(client, route, DRAWN, **params)
        assert reply.is_client_error and words in reply.text


def test_the_stock_plugin_spreads_from_dabs(server, segmenter, tmp_path):
    annotator = Annotator(server.address, tmp_path)
    annotator.next_sample(image="loose")
    annotator.run()
    server.patch.setattr(Predictor, "segmenter", lambda self: segmenter)
    annotator.paint("liver", DRAWN.mask(Organ.LIVER))
    dabs = np.zeros(CANONICAL.shape, bool)
    dabs[list(RIGHT.indices), 9:11, 10:12] = True
    annotator.choose("scribblesMethodSelector", "spread")
    annotator.refine("liver", inside=TRUTH.on(CANONICAL).flat.with_array(dabs).on(TRUTH.grid).array)
    assert annotator.mask("liver")[TRUTH.mask(Organ.LIVER)].mean() > 0.9


def test_dabs_tell_their_slices_direction():
    dabs, label = np.zeros(CANONICAL.shape, bool), TRUTH.on(CANONICAL)
    dabs[4:7, 4:7, [3, 9, 10]] = True
    assert Scribbled(label, dabs, dabs & False).slices() == Slices(2, (3, 9, 10))
    dabs[:] = False
    dabs[4:7, 4:7, 4:7] = dabs[5, 3:8, 3:8] = True
    assert Scribbled(label, dabs & False, dabs).slices() == Slices(0, (5,))
