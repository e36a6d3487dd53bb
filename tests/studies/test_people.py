import json

import pytest

from pleura.errors import PleuraError
from pleura.imaging.formats import write_phases, write_volume
from pleura.studies.store import Studies
from toy_body import toy_image


@pytest.fixture
def opened(tmp_path):
    for name in ("Anna", "ben", "cy"):
        write_volume(toy_image(), tmp_path / f"{name}.nii.gz")
    for visit in ("may", "june"):
        write_phases([toy_image(0), toy_image(1)], tmp_path / "dee" / f"{visit}.nii.gz")

    def open_with(entries):
        (tmp_path / "people.json").write_text(entries if isinstance(entries, str) else json.dumps(entries))
        return Studies(tmp_path)

    return open_with


def people(studies):
    return {subject.id: studies.person(subject) for subject in studies.subjects}


@pytest.mark.parametrize("key", ["Anna", "anna", " ANNA ", "Anna.nii.gz", "anna/"])
def test_keys_and_codes_match_as_people_type_them(opened, key):
    studies = opened({key: "P7", "ben": "p7 "})
    assert people(studies) == {"Anna": "P7", "ben": "P7", "cy": "cy", "dee_june": "dee", "dee_may": "dee"}
    assert not studies.people.problems


@pytest.mark.parametrize("key", ["dee", "dee_may", "dee/may.nii.gz", "dee_may_ph01"])
def test_a_code_for_one_visit_holds_for_the_others(opened, key):
    found = people(opened({key: 7, "ben": "7"}))
    assert found["dee_may"] == found["dee_june"] == found["ben"] == "7"


def test_a_code_may_be_another_subjects_id(opened):
    found = people(opened({"ben": "anna"}))
    assert found["ben"] == found["Anna"]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"Anna": "P7", "bem": "p7"}, "'bem', which is no subject"),
        ({"bem": "anna"}, "'bem', which is no subject"),
        ({"Anna": "P7", "anna": "P8"}, "both P7 and P8"),
        ({"P7": ["Anna", "ben"]}, "not a text"),
        ("", "damaged"),
    ],
)
def test_a_fault_that_could_leak_is_listed_and_stops_a_split(opened, entries, message):
    studies = opened(entries)
    assert message in studies.people.problems[0] and len(studies.subjects) == 5
    with pytest.raises(PleuraError, match=message):
        studies.people.check()


def test_a_key_that_joins_nobody_is_only_listed(opened):
    studies = opened({"Anna": "P7", "gone": "P9"})
    studies.people.check()
    assert "'gone'" in studies.people.problems[0]
