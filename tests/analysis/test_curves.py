import base64
from xml.etree import ElementTree

import pytest

from pleura.analysis.curves import curves_url
from pleura.analysis.measures import ABSENT
from pleura.analysis.quantities import Quantity
from pleura.analysis.visits import Reading, Visit
from pleura.imaging.organs import Organ
from pleura.imaging.structures import OwnStructure


def test_each_volume_is_drawn_against_its_axis_and_is_hollow_if_predicted():
    volumes = {
        Organ.LIVER: {0: Quantity(800), 2: Quantity(1000, predicted=True)},
        OwnStructure("<lobe>"): {1: Quantity(0)},
    }
    liver, lobe = ElementTree.fromstring(base64.b64decode(curves_url(volumes, 3).partition(",")[2]))
    texts = {text.text: text for text in liver.findall(".//{*}text")}
    for circle, ml, phase in zip(liver.findall(".//{*}circle"), ("800", "1000"), "02", strict=True):
        assert float(circle.get("cy")) == pytest.approx(float(texts[ml].get("y")))
        assert circle.get("cx") == texts[phase].get("x")
        assert (circle.get("fill") == "white") == (ml == "1000")
    assert lobe.find("{*}text").text == "<lobe>"
    assert curves_url({Organ.SKIN: {0: Quantity(1), 1: Quantity(2)}}, 2) is None


def test_an_absent_lesion_has_no_curve_and_does_not_flag_its_visit():
    absent = Quantity(0).flagged(ABSENT)
    assert curves_url({OwnStructure("lesion"): {0: absent, 1: absent}}, 2) is None
    for name, flags in (("lesion", ""), ("spleen", "absent (spleen)")):
        assert Visit("a", "a", "a", 1, [Reading.of("volume_ml", name, 0, absent)]).flags == flags
