"""The stock Reviewer module's view of a label: tags (`final`, `version_1`, ...) with a verdict on each."""

import json
import re
from datetime import datetime
from itertools import takewhile
from typing import Annotated, Any

from pydantic import BaseModel, Field

from pleura.errors import PleuraError
from pleura.imaging.label import Label
from pleura.imaging.organs import Organ
from pleura.server.dmri.desk import Desk
from pleura.server.dmri.messages import Params, image_name
from pleura.server.dmri.overview import Status
from pleura.server.http.callers import Identity
from pleura.studies.folder import NotFoundError, natural_key
from pleura.studies.history import Version
from pleura.studies.store import StoredLabel
from pleura.studies.subjects import Phase

FINAL = "final"

_Word = Annotated[str, Field(max_length=100)]
_LABEL_INFO = [{"name": organ.key, "idx": organ.value} for organ in Organ]


class Verdict(BaseModel):
    status: _Word = ""
    level: _Word = ""
    approvedBy: _Word = ""
    comment: Annotated[str, Field(max_length=10_000)] = ""
    editTime: int | _Word = ""


class ReviewParams(Params):
    segmentationMeta: Verdict = Verdict()


class Reviewer:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._entries: dict[str, tuple[Phase, Status | None, str]] = {}

    def listing(self) -> str:
        """As JSON. The plugin fetches all of it at every Next Sample, so each entry's text is kept."""
        overview, entries = self._desk.overview, {}
        for subject in overview.subjects():
            for phase in subject.phases:
                status, entry = overview.known_status(phase), self._entries.get(phase.id)
                if entry is None or entry[0] is not phase or entry[1] is not status:
                    entry = (phase, status, f"{json.dumps(phase.id)}:{json.dumps(_entry(phase, status))}")
                entries[phase.id] = entry
        self._entries = entries
        objects = ",".join(text for _, _, text in entries.values())
        return f'{{"objects":{{{objects}}},"problems":{json.dumps(overview.problems())}}}'

    def version(self, phase: Phase, tag: str) -> Version:
        status = self._desk.overview.status(phase)
        if status.withheld:
            raise PleuraError(status.withheld)
        if version := _tagged(status).get(tag or FINAL):
            return version
        raise NotFoundError(f"{phase.id} has no label with the tag {tag!r}.")

    def open(self, phase: Phase, tag: str, caller: Identity) -> StoredLabel:
        stored = self._desk.studies.read_label(phase, self.version(phase, tag).number)
        assert stored is not None
        self._desk.submissions.note_opened(caller.name(), phase, self.version(phase, FINAL).number)
        return stored

    def save(self, phase: Phase, tag: str, label: Label, params: ReviewParams, caller: Identity) -> Version:
        """A reviewer's save becomes the current label."""
        if not re.fullmatch(r"version_\d{1,6}", tag):
            raise PleuraError(
                f"Labels are saved under the tag final, or version_N by a reviewer, not {tag!r}."
            )
        caller.require_reviewer()
        return self._submit(phase, label, tag, params, caller, base=None)

    def note(self, phase: Phase, tag: str, params: ReviewParams, caller: Identity) -> None:
        """Approving makes a version current and reviewed; flagging the current one reopens it."""
        caller.require_reviewer()
        studies, status = self._desk.studies, params.segmentationMeta.status
        version, current = self.version(phase, tag), self.version(phase, FINAL)
        review = _review(params, caller, tag)
        if status == "approved" and not (version.number == current.number and current.is_reviewed):
            stored = studies.read_label(phase, version.number)
            assert stored is not None
            # An approval is of what the reviewer saw, not of what an annotator has saved since.
            base = self._desk.submissions.opened(caller.name(), phase) or current.number
            self._submit(phase, stored.label, tag, params, caller, base)
        elif tag == FINAL and current.review.get("tag", FINAL) != FINAL:
            # The module also sends its old verdict on `final`, from before the reviewer's own version.
            return
        elif status == "flagged" and version.number == current.number and current.is_reviewed:
            reopened = studies.reopen(phase, author=review["approvedBy"], review=review)
            self._desk.submissions.note_opened(caller.name(), phase, reopened.number)
        else:
            studies.note_review(phase, version.number, review)
        self._desk.overview.status(phase)

    def _submit(
        self, phase: Phase, label: Label, tag: str, params: ReviewParams, caller: Identity, base: int | None
    ) -> Version:
        review, submissions = _review(params, caller, tag), self._desk.submissions
        # Without logins the module gives the reviewer's name only when it saves.
        submissions.note_opened(review["approvedBy"], phase, submissions.opened(caller.name(), phase) or 0)
        version = submissions.submit(phase, label, review["approvedBy"], base=base, review=review)
        submissions.note_opened(caller.name(), phase, version.number)
        return version


def _review(params: ReviewParams, caller: Identity, tag: str) -> dict[str, Any]:
    verdict = params.segmentationMeta
    return verdict.model_dump() | {
        "approvedBy": caller.name(verdict.approvedBy or "reviewer"),
        "tag": tag or FINAL,
    }


def _tagged(status: Status) -> dict[str, Version]:
    """`final` is the current label. Reviewers' tags last until an annotator saves again."""
    if status.version is None:
        return {}
    earlier = [version for version in status.history if version.number <= status.version.number]
    reviews = list(takewhile(lambda version: version.source in ("review", "reopen"), reversed(earlier)))
    tagged = {version.review.get("tag", FINAL): version for version in reversed(reviews)}
    return {FINAL: status.version} | {
        tag: tagged[tag] for tag in sorted(tagged, key=natural_key) if tag != FINAL
    }


def _entry(phase: Phase, status: Status | None) -> dict[str, Any]:
    """`status` is None for a label that has not been read yet."""
    image: dict[str, Any] = {"name": image_name(phase), "ts": 0}
    label: dict[str, Any] = {
        "name": f"{phase.id}.seg.nrrd",
        "label_info": _LABEL_INFO,
        "client_id": "unknown",
    }
    labels = {FINAL: {"ext": ".seg.nrrd", "info": label}} if status is None else {}
    if status and status.version:
        image["ts"] = int(datetime.fromisoformat(status.version.time).timestamp())
        drawn = [v for v in (*status.history, status.version) if v.source not in ("review", "reopen")]
        for tag, version in _tagged(status).items():
            info = label | {"client_id": (drawn or [version])[-1].author}
            if version.review.get("tag", FINAL) == tag and (version.review or version.is_reviewed):
                info["segmentationMeta"] = _verdict(
                    version, is_current=version.number == status.version.number
                )
            labels[tag] = {"ext": ".seg.nrrd", "info": info}
    return {"image": {"ext": ".nii.gz", "info": image}, "labels": labels}


def _verdict(version: Version, *, is_current: bool) -> dict[str, Any]:
    """The module opens the approved version by default, so only the current one may be shown as that."""
    verdict = (
        Verdict().model_dump() | {"approvedBy": version.author, "status": "approved"} | dict(version.review)
    )
    if verdict["status"] == "approved" and not (is_current and version.is_reviewed):
        verdict["status"] = "segmented"
    return verdict
