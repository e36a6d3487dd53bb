"""Finding a subject, skipping one, and going on to the next."""

from desktop_slicer import QtCore, QtTest


def test_search_and_skipping_with_a_reason(user):
    worklist = user.panel.worklist
    assert "Enter the reason" in user.click(worklist.skip_button)
    worklist.reason.text = "Metal <b>rods</b>"
    assert user.click(worklist.skip_button).startswith("Skipped cycle. Opened ")
    assert user.cycle.subject != "cycle" and not worklist.reason.text
    assert user.worklist[-1] == "cycle: 0 of 5 phases done, skipped by first: Metal <b>rods</b>"

    user.turn_to(worklist.search)
    worklist.search.setFocus()
    QtTest.QTest.keyClicks(worklist.search.real, "rods METAL")
    assert len(user.worklist) == 1 and not user.cycle.sequences.is_playing
    user.click(worklist.put_back_button)
    assert not user.worklist
    worklist.search.text = "cyc"
    QtTest.QTest.keyClick(worklist.search.real, QtCore.Qt.Key_Return)
    user.settle()
    assert user.cycle.subject == "cycle" and user.worklist == ["cycle: 0 of 5 phases done"]


def test_one_key_approves_and_opens_the_next_subject_that_nobody_else_has(server, newcomer, app, stored):
    user = newcomer
    server.client.post("/pleura/subjects/cycle/lease", params={"client_id": "second"}).raise_for_status()
    user.connect(server.address)
    user.open("loose")
    user.see()
    assert user.press("Ctrl+Alt+Return").startswith(
        "loose: Submitted phase 0. Opened folder. Segmented phase 0."
    )
    assert stored("loose") and not app.questions

    app.answer = False
    user.press("Ctrl+Alt+Return")
    assert "every organ in phase 0." in app.questions[0] and "Nothing is in phase 1." in app.questions[0]
    assert stored("folder_ph1") is None
    app.answer = True
    assert user.press("Ctrl+Alt+Return").endswith("No other subject is waiting.")
    assert user.cycle is None and user.panel.worklist.list.visible
