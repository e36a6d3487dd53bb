"""Names, colours and codes of own structures, as people type them."""

import pytest

from pleura.errors import PleuraError
from pleura.imaging.new_structures import MOST_OWN_STRUCTURES, new_structure
from pleura.imaging.organs import Organ
from pleura.imaging.segments import known_name
from pleura.imaging.structures import LEFT_HEMIDIAPHRAGM, ONLY_ORGANS, OwnStructure, StructureTable
from toy_structures import HEART, LESION, TABLE


@pytest.mark.parametrize(
    ("typed", "key"),
    [
        (" Right  Upper-Lobe ", "right_upper_lobe"),
        ("RightUpperLobe", "right_upper_lobe"),
        ("Lésion 2", "lesion_2"),
        ("Le\u0301sion 2", "lesion_2"),
        ("Gefäß", "gefass"),
        ("T12", "t12"),
        ("Hemi-diaphragm L", "left_hemidiaphragm"),
    ],
)
def test_a_name_gets_one_spelling_and_is_found_as_it_was_typed(typed, key):
    structure = new_structure(typed, ONLY_ORGANS)
    table = ONLY_ORGANS.including([structure])
    assert structure.key == key
    assert table[typed] is table[key.upper()] is structure
    assert known_name(f"{typed} (Absent)", table) == f"{key}_absent"
    assert known_name(f"{typed}_OutOfView", table) == f"{key}_out_of_view"


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("Lung L", "stands for left_lung"),
        ("HEART", "stands for heart"),
        ("spleen_absent", "marks"),
        ("rib out of view", "marks"),
        ("Unreadable", "meaning of its own"),
        ("background", "meaning of its own"),
        ("ignore", "meaning of its own"),
        ("../rib", "use letters"),
        ("C:\\rib", "use letters"),
        ("=rib", "use letters"),
        (" _ ", "use letters"),
        ("", "use letters"),
        ("сердце", "a to z"),
        ("8", "label value"),
        ("Aux", "Windows"),
        ("x" * 49, "48 characters"),
    ],
)
def test_a_name_that_would_be_misread_is_refused(typed, cause):
    with pytest.raises(PleuraError, match=cause):
        new_structure(typed, TABLE)


def test_what_is_not_given_follows_from_the_name():
    assert new_structure("left hemidiaphragm", ONLY_ORGANS).terms == LEFT_HEMIDIAPHRAGM.terms
    assert [own.is_sheet for own in TABLE.own] == [True, True, False, False, False]
    assert not new_structure("diaphragm", TABLE, is_sheet=False).is_sheet
    assert HEART.terms.type.value == "80891009"
    assert len({structure.colour for structure in TABLE}) == len(TABLE) == 12


def test_colours_and_codes():
    for text in ("#FF8C00", "ff8c00", "255, 140, 0", "255 140 0", "Dark Orange"):
        assert new_structure("rib", TABLE, colour=text).colour == (255, 140, 0)
    terms = new_structure("rib", TABLE, terminology="sct : 113197003 : Rib : Left").terms
    assert (terms.type, terms.side.meaning) == (("SCT", "113197003", "Rib"), "Left")
    for options in ({"colour": "256,0,0"}, {"colour": "reddish"}, {"terminology": "113197003"}):
        with pytest.raises(PleuraError, match="Write it"):
            new_structure("rib", TABLE, **options)


def test_the_table_has_a_limit_and_an_order():
    full = StructureTable(tuple(OwnStructure(f"rib_{number}") for number in range(MOST_OWN_STRUCTURES)))
    with pytest.raises(PleuraError, match="32 own structures"):
        new_structure("heart", full)
    assert sorted([LESION, Organ.SPLEEN, HEART, Organ.SKIN]) == [Organ.SKIN, Organ.SPLEEN, HEART, LESION]
