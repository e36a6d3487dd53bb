"""The stock Reviewer module's own logic, unmodified, against a server with logins."""

import numpy as np
import pytest

from pleura.imaging.organs import Organ
from pleura.imaging.volume import Volume
from pleura.studies.users import Role
from stock_plugin import Desktop, segment_mask, set_segment
from toy_body import SAGITTAL
from toy_server import TRUTH, edited, same

PASSWORD = "a long password"


@pytest.fixture
def reviewer(server, client, tmp_path):
    """The module's logic, connected through a personal address, after an annotator has submitted."""
    server.service.users.add("annotator1", PASSWORD, Role.ANNOTATOR)
    server.service.users.add("reviewer1", PASSWORD, Role.REVIEWER)
    client.log_in("annotator1", PASSWORD)
    client.submit("loose").raise_for_status()
    desktop = Desktop(tmp_path, {})
    logic = desktop.load_module("MONAILabelReviewer").MONAILabelReviewerLogic()
    assert logic.connectToMonaiServer(
        f"{server.address}/as/{server.service.users.token('reviewer1', seconds=600)}"
    )
    assert logic.initMetaDataProcessing()
    [entry] = logic.getImageDataByClientId("annotator1", False, False)
    logic.loadDicomAndSegmentation(entry, "final")
    return logic, entry, desktop


def test_a_reviewers_save_is_current_and_locked_until_flagged(reviewer, client, tmp_path):
    logic, entry, desktop = reviewer
    [volume], [drawn] = (
        desktop.getNodesByClass(f"vtkMRML{kind}Node") for kind in ("ScalarVolume", "Segmentation")
    )
    np.testing.assert_array_equal(
        segment_mask(drawn, "liver", volume).on(SAGITTAL).array, TRUTH.mask(Organ.LIVER)
    )
    set_segment(drawn, "liver", Volume(edited().mask(Organ.LIVER), SAGITTAL.affine), volume)
    tag = entry.getNewVersionName()
    entry.updateSegmentationMetaByVerionTag(
        tag=tag, status="approved", approvedBy="someone", comment="Trimmed."
    )
    desktop.saveNode(drawn, tmp_path / "edited.nrrd")
    logic.saveLabelInMonaiServer(entry, str(tmp_path / "edited.nrrd"), tag)

    assert same(client.label_in(client.run("loose")), edited())
    current = client.get("/pleura/subjects/loose").json()["phases"][0]
    assert (current["author"], set(current["states"].values())) == ("reviewer1", {"reviewed"})
    assert "Ask a reviewer to reopen" in client.submit("loose").json()["detail"]
    assert client.submit("loose", tag="version_2").status_code == 403
    assert client.post("/pleura/phases/loose/reopen").status_code == 403
    assert client.post("/pleura/phases/loose/restore?version=1").status_code == 409
    listed = logic.getMapIdToImageData()["loose"]
    assert (listed.getApprovedVersionTagElseReturnLatestVersion(), listed.getComment(tag)) == (
        tag,
        "Trimmed.",
    )

    logic.updateLabelInfo(entry, tag, "flagged", "", "someone", "Look again.")
    assert client.submit("loose").is_success


@pytest.mark.parametrize("changed_meanwhile", [False, True])
def test_approval_is_of_the_version_that_was_shown(reviewer, client, changed_meanwhile):
    logic, entry, _ = reviewer
    if changed_meanwhile:
        client.submit("loose", edited())
    logic.updateLabelInfo(entry, "final", "approved", "easy", "someone", "")
    states = client.get("/pleura/subjects/loose").json()["phases"][0]["states"]
    assert states["liver"] == ("edited" if changed_meanwhile else "reviewed")


@pytest.mark.parametrize("organ", [Organ.SPLEEN, Organ.LIVER], ids=["another organ", "the same organ"])
def test_a_stale_save_never_undoes_an_annotators_edit(reviewer, client, tmp_path, organ):
    logic, entry, desktop = reviewer
    client.submit("loose", edited(rows=2)).raise_for_status()
    [volume], [drawn] = (
        desktop.getNodesByClass(f"vtkMRML{kind}Node") for kind in ("ScalarVolume", "Segmentation")
    )
    set_segment(drawn, organ.key, Volume(edited(organ=organ).mask(organ), SAGITTAL.affine), volume)
    tag = entry.getNewVersionName()
    entry.updateSegmentationMetaByVerionTag(tag=tag, status="approved", approvedBy="someone")
    desktop.saveNode(drawn, tmp_path / "edited.nrrd")
    logic.saveLabelInMonaiServer(entry, str(tmp_path / "edited.nrrd"), tag)

    expected = edited(rows=2) if organ is Organ.LIVER else edited(edited(rows=2), organ=organ)
    assert same(client.label_in(client.get("/pleura/phases/loose/label")), expected)
    states = client.get("/pleura/subjects/loose").json()["phases"][0]["states"]
    assert (states["liver"], states["spleen"]) == ("edited", "edited" if organ is Organ.LIVER else "reviewed")
