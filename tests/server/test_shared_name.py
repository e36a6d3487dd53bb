"""People whom the server cannot tell apart: the stock plugin's default name, and the nameless Reviewer."""

import json

import pytest

from pleura.annotation.openings import SHARED_NAME
from pleura.imaging.formats import write_volume
from pleura.imaging.organs import Organ
from pleura.segmentation.prediction import Prediction
from stock_plugin import PLUGINS
from toy_body import toy_image
from toy_server import TRUTH, edited, same


def test_the_shared_name_is_the_plugins_default():
    source = (PLUGINS / "MONAILabel" / "MONAILabel.py").read_text(encoding="utf-8")
    assert f'"MONAILabel/clientId", "{SHARED_NAME}"' in source


def opened(client, model="propagation"):
    client.next_id(SHARED_NAME, image="loose")
    return client.label_in(client.run("loose", model, SHARED_NAME))


def submit(client, label, image="loose"):
    return client.submit(image, label, SHARED_NAME)


def current(client):
    return client.label_in(client.get("/pleura/phases/loose/label"))


def far_side_edited(label=TRUTH):
    """Another edit of the liver, which shares no voxel with `edited`'s."""

    def mirrored(one):
        return type(one)(one.flat.with_array(one.flat.array[::-1]))

    return mirrored(edited(mirrored(label)))


@pytest.mark.parametrize("model", ["propagation", "segmentation"])
@pytest.mark.parametrize("second", [far_side_edited(), edited(rows=1)], ids=["elsewhere", "overlapping"])
def test_two_edits_of_one_organ_are_noticed(client, model, second):
    for _ in range(2):
        opened(client, model)
    submit(client, edited(rows=2)).raise_for_status()
    assert "would undo changes to liver" in submit(client, second).json()["detail"]
    assert same(current(client), edited(rows=2))
    submit(client, second).raise_for_status()
    assert same(current(client), second)


def test_a_window_stays_open_after_it_has_saved(client):
    opened(client)
    submit(client, TRUTH).raise_for_status()
    opened(client)
    submit(client, edited()).raise_for_status()
    assert submit(client, edited(organ=Organ.SPLEEN)).status_code == 409


def test_a_refusal_of_one_window_lets_no_other_through(client):
    for _ in range(3):
        opened(client)
    submit(client, edited()).raise_for_status()
    for organ in (Organ.SPLEEN, Organ.LEFT_LUNG):
        assert submit(client, edited(organ=organ)).status_code == 409


def test_one_person_who_goes_on_editing_is_never_asked(client):
    label = opened(client)
    for step in (edited, far_side_edited, lambda label: edited(label, organ=Organ.SPLEEN)):
        client.run("loose", person=SHARED_NAME)
        submit(client, label := step(label)).raise_for_status()
        opened(client)
    assert same(current(client), label)


def replace_image(server):
    """By one for which the model gives another spleen."""
    write_volume(toy_image(99), server.folder / "loose.mha")
    other = edited(organ=Organ.SPLEEN)
    server.model.segment = lambda image, **_: Prediction(other, {}, dict.fromkeys(Organ, 1))


def test_a_label_for_a_replaced_image_is_told_by_its_masks(server, client):
    early = opened(client)
    replace_image(server)
    late = opened(client)
    for _ in range(2):
        assert "has changed on the server" in submit(client, edited(early)).json()["detail"]
    submit(client, edited(late)).raise_for_status()
    assert submit(client, edited(early)).status_code == 409


@pytest.mark.parametrize("was_told", [False, True])
def test_a_label_that_may_be_of_either_image_is_refused_once(server, client, was_told):
    client.next_id(SHARED_NAME, image="loose")
    replace_image(server)
    if was_told:
        assert submit(client, TRUTH).status_code == 409
    client.next_id(SHARED_NAME, image="loose")
    assert [submit(client, TRUTH).status_code for _ in range(2)] == [200 if was_told else 409, 200]


def test_a_label_is_not_saved_on_a_later_upload_of_the_same_name(server, client, tmp_path):
    ids, labels = [], []
    for seed in (98, 99):
        write_volume(toy_image(seed), tmp_path / "volume.nrrd")
        upload = {"file": ("volume.nrrd", (tmp_path / "volume.nrrd").read_bytes())}
        form = {"params": json.dumps({"client_id": SHARED_NAME})}
        ids.append(client.put("/datastore/?image=5: t2", files=upload, data=form).json()["image"])
        labels.append(client.label_in(client.run("5: t2", person=SHARED_NAME)))
        replace_image(server)
    early, late = (submit(client, edited(label), "5: t2").json() for label in labels)
    assert "Another volume has been uploaded" in early["detail"] and late["image"] == ids[1]


@pytest.mark.parametrize("first", ["reviewer", "annotator"])
def test_a_stale_review_is_merged_whoever_has_opened_the_label_since(client, first):
    def review(label, name):
        return client.submit("loose", label, None, "version_1", segmentationMeta={"approvedBy": name})

    client.submit("loose")
    client.get("/datastore/label?label=loose")
    if first == "annotator":
        client.submit("loose", edited()).raise_for_status()
    client.get("/datastore/label?label=loose")
    if first == "reviewer":
        review(edited(), "one").raise_for_status()
    review(edited(organ=Organ.SPLEEN), "another").raise_for_status()
    assert same(current(client), edited(edited(), organ=Organ.SPLEEN))
