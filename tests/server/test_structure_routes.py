"""Own structures and out of view on a running server: our routes, and the unmodified stock modules."""

from dataclasses import replace

import numpy as np
import pytest

from live_server import wait_until
from pleura.imaging.organs import ORGANS, Organ
from pleura.segmentation.hemidiaphragms import draft_hemidiaphragms
from pleura.studies.states import State
from pleura.studies.store import Studies
from pleura.studies.structure_removal import remove_structure
from pleura.studies.users import Role
from stock_plugin import Annotator
from toy_server import TRUTH, edited
from toy_structures import (
    HEART,
    LESION,
    RIGHT_SHEET,
    TABLE,
    add_toy_structures,
    block,
    contents,
    toy_label_with_own,
)

WHOLE = toy_label_with_own()
LABEL_ROUTE = "/pleura/phases/loose/label"


def stored(server, phase_id="loose"):
    studies = Studies(server.folder)
    return studies.read_label(studies.phase(phase_id))


def done(client):
    return {row["id"]: row["done"] for row in client.get("/pleura/worklist").json()["subjects"]}["loose"]


def test_adding_a_structure_takes_a_reviewer_and_shows_at_once(server, client):
    for name, role in (("first", Role.ANNOTATOR), ("chief", Role.REVIEWER)):
        server.service.users.add(name, "a long password", role)
    client.log_in("first", "a long password")
    assert client.post("/pleura/structures", json={"name": "heart"}).status_code == 403
    client.log_in("chief", "a long password")
    reply = client.post("/pleura/structures", json={"name": "Chest Wall", "sheet": True, "colour": "red"})
    *organs, wall = reply.json()["structures"]
    assert reply.json()["added"] == wall["name"] == "chest_wall"
    assert (len(organs), wall["own"], wall["sheet"], wall["colour"]) == (7, True, True, [255, 0, 0])
    assert client.get("/pleura/subjects/loose").json()["structures"] == [*organs, wall]
    info = client.get("/info/").json()
    assert info["labels"][7:] == ["chest_wall"]
    assert info["models"]["propagation"]["labels"]["chest_wall"] == 8
    refused = client.post("/pleura/structures", json={"name": "Lung Left"})
    assert (refused.status_code, "left_lung" in refused.text) == (400, True)


def test_a_phase_is_done_when_every_structure_is_checked(server, client):
    half = replace(TRUTH.without({Organ.LEFT_KIDNEY}), out_of_view=frozenset([Organ.LEFT_KIDNEY]))
    saved = client.upload("PUT", LABEL_ROUTE, half, base_version=0).json()
    assert (saved["states"]["left_kidney"], done(client)) == ("out_of_view", 1)
    assert "no structure heart" in client.upload("PUT", LABEL_ROUTE, WHOLE, base_version=1).text

    add_toy_structures(server.folder)
    assert done(client) == 0
    label = replace(half, own=WHOLE.without({LESION}).own, absent=frozenset([LESION]))
    saved = client.upload("PUT", LABEL_ROUTE, label, base_version=1, seen=["Heart"]).json()
    assert [saved["states"][name] for name in ("heart", "upper_lobe", "lesion")] == [
        "edited",
        "unseen",
        "absent",
    ]
    client.upload("PUT", LABEL_ROUTE, label, base_version=2).raise_for_status()
    assert done(client) == 1
    assert contents(stored(server).label) == contents(label)


def test_a_new_structure_brings_a_finished_phase_back_to_its_annotator(server, client):
    for phase in server.service.annotation.catalogue.phases():
        client.submit(phase.id).raise_for_status()
    assert client.next_id() is None
    add_toy_structures(server.folder)
    assert client.next_id() is not None


def test_a_removed_structure_is_no_longer_asked_for(server, client):
    add_toy_structures(server.folder)
    client.upload("PUT", LABEL_ROUTE, WHOLE.without({LESION}), base_version=0).raise_for_status()
    remove_structure(Studies(server.folder), "lesion")
    [phase] = client.get("/pleura/subjects/loose").json()["phases"]
    assert set(phase["states"].values()) == {"edited"}
    # The worklist follows once the labels have been read again in the background.
    assert wait_until(lambda: done(client)) == 1


def test_a_client_deletes_only_the_structures_that_it_can_show(server, client):
    add_toy_structures(server.folder)
    marks = {"absent": frozenset([LESION]), "out_of_view": frozenset([Organ.SPLEEN])}
    label, studies = replace(WHOLE.without({LESION, Organ.SPLEEN}), **marks), Studies(server.folder)
    states = dict.fromkeys(TABLE, State.EDITED) | {RIGHT_SHEET: State.PREDICTED}
    studies.save_label(studies.phase("loose"), label, states, author="first")

    organs = edited(TRUTH.without({Organ.SPLEEN}))
    client.upload("PUT", LABEL_ROUTE, organs, base_version=1, review=True).raise_for_status()
    saved = stored(server)
    assert contents(saved.label) == contents(edited(label))
    found = [saved.states[one] for one in (Organ.LIVER, HEART, RIGHT_SHEET)]
    assert found == [State.REVIEWED, State.EDITED, State.PREDICTED]

    options = {"base_version": 2, "review": True, "structures": ["heart", "spleen"]}
    client.upload("PUT", LABEL_ROUTE, organs, **options).raise_for_status()
    assert contents(stored(server).label) == contents(edited(label).without({HEART, Organ.SPLEEN}))


def test_two_people_who_draw_different_structures_are_merged(server, client):
    add_toy_structures(server.folder)
    for person in ("first", "second"):
        client.run("loose", person=person).raise_for_status()
    for person, label in (
        ("first", WHOLE.only({*ORGANS, HEART})),
        ("second", edited(WHOLE.without({HEART}))),
    ):
        reply = client.upload("PUT", "/datastore/label?image=loose", label, client_id=person)
        reply.raise_for_status()
    assert contents(stored(server).label) == contents(edited(WHOLE))


@pytest.mark.parametrize(
    "settings",
    [{}, {"allowOverlappingSegments": True, "fileExtension": ".seg.nrrd"}],
    ids=["flat", "layered"],
)
def test_the_stock_plugin_damages_neither_organs_nor_own_structures(server, tmp_path, settings):
    add_toy_structures(server.folder)
    label = WHOLE.without({LESION})
    label = replace(label, own={**label.own, HEART: block(np.s_[6:10, 9:17, 15:17])})

    first = Annotator(server.address, tmp_path, **settings)
    assert first.next_sample() == "cycle_ph00"
    first.run()
    for own, mask in label.own.items():
        first.paint(own.key, mask)
    first.segmentation.AddEmptySegment("", "Lesion out of view", None)
    first.submit()
    label = replace(label, out_of_view=frozenset([LESION]))
    saved = stored(server, "cycle_ph00")
    assert contents(saved.label) == contents(label)
    assert (saved.states[Organ.RIGHT_LUNG], saved.states[HEART]) == (State.ACCEPTED, State.EDITED)

    # The next phase is proposed with the overlap hidden, and one sheet is then moved.
    assert first.next_sample() == "cycle_ph01"
    first.run()
    moved = block(np.s_[9:14, 4:16, 10:12])
    first.paint(RIGHT_SHEET.key, moved)
    first.submit()
    saved = stored(server, "cycle_ph01")
    assert contents(saved.label) == contents(replace(label, own={**label.own, RIGHT_SHEET: moved}))
    assert [one for one in TABLE if saved.states[one] is State.EDITED] == [RIGHT_SHEET]


def test_scribbles_on_an_organ_see_it_whole_beneath_own_structures(server, client, tmp_path):
    add_toy_structures(server.folder)
    client.upload("PUT", "/pleura/phases/cycle_ph00/label", WHOLE, base_version=0).raise_for_status()
    annotator = Annotator(server.address, tmp_path)
    annotator.next_sample()
    annotator.run()
    stroke = block(np.s_[11, 12, 7])
    annotator.refine("liver", inside=stroke)
    assert np.array_equal(annotator.mask("liver"), TRUTH.mask(Organ.LIVER) | stroke)


def test_a_hemidiaphragm_is_drafted_again_from_the_lungs_on_screen(server, client):
    add_toy_structures(server.folder)
    corners, route = [[0, 0, 0], [9, 9, 9]], "/pleura/phases/loose/redo"
    reply = client.upload("POST", route, WHOLE, organ="Right Hemidiaphragm", box=corners)
    redone = client.label_in(reply)
    assert np.array_equal(redone.mask(RIGHT_SHEET), draft_hemidiaphragms(TRUTH)[RIGHT_SHEET])
    assert contents(redone.without({RIGHT_SHEET})) == contents(WHOLE.without({RIGHT_SHEET}))
    assert "has not learnt heart" in client.upload("POST", route, WHOLE, organ="heart", box=corners).text


def test_the_reviewers_download_and_save_keep_the_overlap(server, client):
    add_toy_structures(server.folder)
    client.upload("PUT", LABEL_ROUTE, WHOLE, base_version=0).raise_for_status()
    file = client.get("/datastore/label", params={"label": "loose"}).content
    client.upload("PUT", "/datastore/label?image=loose&tag=version_1", file).raise_for_status()
    assert contents(stored(server).label) == contents(WHOLE)
    assert set(stored(server).states.values()) == {State.REVIEWED}
