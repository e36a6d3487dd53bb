"""Assigning a subject for an independent reading, reading it blind, and settling on one label."""

import numpy as np
import pytest

from extension_user import block
from pleura.imaging.organs import Organ
from pleura.studies.states import State
from pleura.studies.users import Role
from toy_server import TRUTH, edited, same

PASSWORD = "a long password"
LIVER = TRUTH.mask(Organ.LIVER)
BACK = block((12, 14), (5, 6), (8, 13))


@pytest.fixture
def log_in(server, newcomer):
    """`first` has labelled both phases of `folder`."""
    for name, role in (("first", Role.ANNOTATOR), ("second", Role.ANNOTATOR), ("chief", Role.REVIEWER)):
        server.service.users.add(name, PASSWORD, role)
    server.client.log_in("first", PASSWORD)
    for phase in ("folder_ph1", "folder_ph2"):
        server.client.submit(phase, edited()).raise_for_status()

    def log_in(name):
        if newcomer.cycle:
            newcomer.click(newcomer.panel.worklist.close_button)
        newcomer.connect(server.address, name, PASSWORD)

    return log_in


def assign(user, reader, subject, start="From the model"):
    page = user.panel.assignments
    for choice, text in ((page.reader, reader), (page.subject, subject), (page.start, start)):
        choice.widget.currentIndex = choice.widget.findText(text)
    return user.click(page.assign_button)


def test_a_second_reader_works_blind_and_a_reviewer_settles(log_in, newcomer, stored, app):
    user, page = newcomer, newcomer.panel.assignments
    log_in("chief")
    assert assign(user, "second", "folder") == "Assigned folder to second."

    log_in("second")
    assert user.worklist[0] == "folder: 0 of 2 phases done, independent reading"
    assert user.open("folder").startswith("This is an independent reading") and user.shows(TRUTH)
    user.paint("liver", BACK, "Remove")
    user.press("P")
    assert "Approve your work" in user.click(user.approval.finish_button)
    user.see(0, 1)
    user.press("Ctrl+Shift+Return")
    assert "is finished" in user.click(user.approval.finish_button) and user.approval.finish_button.checked
    assert same(stored("folder_ph1").label, edited())

    log_in("chief")
    assert page.list.item(0).text() == "folder: second, finished, 2 of 2 phases read, 0 settled"
    user.click(page.compare_button)
    assert user.shows(edited()) and not user.approval.approve_button.enabled
    assert user.click(user.settling.next_button) == "The readers differ in the liver."
    assert user.settling.scores.text.startswith("Liver: Dice 0.9")
    shown = user.panel.bench.subject.display.changes.node
    assert np.array_equal(user.mask("removed", shown), BACK)
    assert np.array_equal(user.mask("added", shown), LIVER & ~edited().mask(Organ.LIVER))

    user.click(user.settling.take_buttons["second"])
    assert "Look at the liver first" in user.click(user.settling.settle_button)
    user.see()
    assert user.click(user.settling.settle_button) == "Settled phase 0. Still to settle: phase 1."
    user.click(user.settling.next_button)
    assert user.click(user.settling.settle_button) == "Settled phase 1. That was the last."
    first, second = stored("folder_ph1"), stored("folder_ph2")
    assert np.array_equal(first.label.mask(Organ.LIVER), LIVER & ~BACK) and same(second.label, edited())
    assert set(first.states.values()) == {State.REVIEWED} and "closed" in page.list.item(0).text()


def test_settling_asks_before_it_replaces_a_reviewers_correction(log_in, newcomer, server, stored, app):
    user, client, corrected = newcomer, server.client, edited(rows=2)
    client.log_in("chief", PASSWORD)
    request = {"reader": "second", "subjects": ["folder"]}
    [reading] = client.post("/pleura/readings", json=request).json()["readings"]
    for name, label in (("second", TRUTH), ("chief", corrected)):
        client.log_in(name, PASSWORD)
        for phase in ("folder_ph1", "folder_ph2"):
            client.get(f"/pleura/phases/{phase}/image").raise_for_status()
            params = {"base_version": 1, "review": True} if name == "chief" else {"base_version": 0}
            client.upload("PUT", f"/pleura/phases/{phase}/label", label, **params).raise_for_status()
    client.post(f"/pleura/readings/{reading['id']}/finish").raise_for_status()

    log_in("chief")
    user.click(user.panel.assignments.compare_button)
    assert user.click(user.settling.settle_button).startswith("Settled phase 0.") and not app.questions
    user.click(user.settling.next_button)
    user.click(user.settling.take_buttons["second"])
    user.see()
    app.answer = False
    user.click(user.settling.settle_button)
    assert "corrected the liver in phase 1" in app.questions[0] and same(
        stored("folder_ph2").label, corrected
    )
    app.answer = True
    user.click(user.settling.settle_button)
    assert same(stored("folder_ph1").label, corrected) and same(stored("folder_ph2").label, TRUTH)


def test_a_repeat_shows_neither_the_readers_label_nor_their_draft(log_in, newcomer, server):
    user = newcomer
    log_in("first")
    user.open("folder")
    user.paint("liver", BACK, "Remove")
    server.client.log_in("chief", PASSWORD)
    request = {"reader": "first", "subjects": ["folder"], "start": "nothing"}
    server.client.post("/pleura/readings", json=request).raise_for_status()
    assert "Open the subject again" in user.press("Ctrl+Return")

    assert "starts from nothing" in user.open("folder") and user.strip == ["empty"] * 2
    user.paint("spleen", BACK)
    user.press("P")
    user.go_to(1)
    assert user.cycle.current.drawing.traced == ("spleen",)

    log_in("chief")
    user.click(user.panel.assignments.close_button)
    log_in("first")
    assert "Restored your unsent work on phase 0." in user.open("folder")
    assert np.array_equal(user.mask("liver"), edited().mask(Organ.LIVER) & ~BACK)
