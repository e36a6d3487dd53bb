"""Our own routes for what is stored: the worklist, subjects, images, labels and their history."""

import json
from collections import defaultdict
from datetime import datetime
from statistics import fmean
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Response, UploadFile
from fastapi.responses import JSONResponse

from pleura.imaging.label import Label
from pleura.imaging.label_files import write_label
from pleura.imaging.organs import Organ
from pleura.segmentation.prediction import EQUIVOCAL_BELOW
from pleura.server.dmri.desk import Desk
from pleura.server.dmri.messages import (
    Params,
    describe_version,
    file_content,
    file_reply,
    image_reply,
    uploaded_label,
)
from pleura.server.http.callers import Caller
from pleura.server.http.uploads import parsed
from pleura.studies.folder import NotFoundError
from pleura.studies.states import State
from pleura.studies.subjects import Phase

LabelFormat = Literal["seg.nrrd", "nrrd", "nii.gz"]
RESULT_HEADER = "Pleura-Result"


class SubmitParams(Params):
    base_version: int
    seen: bool = True
    review: bool = False


def label_reply(label: Label, format: LabelFormat, details: dict[str, Any]) -> Response:
    content = file_content(lambda path: write_label(label, path), f".{format}")
    return file_reply(content, f"label.{format}", {RESULT_HEADER: json.dumps(details)})


class SubjectRoutes:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._overview = desk, desk.overview
        self.router = router = APIRouter(prefix="/pleura")
        router.get("/worklist")(self.worklist)
        router.get("/effort")(self.effort)
        router.get("/subjects/{subject_id}")(self.subject)
        router.post("/subjects/{subject_id}/lease")(self.take)
        router.delete("/lease")(self.release)
        router.get("/phases/{phase_id}/image")(self.image)
        router.get("/phases/{phase_id}/label")(self.label)
        router.put("/phases/{phase_id}/label")(self.submit)
        router.get("/phases/{phase_id}/history")(self.history)
        router.post("/phases/{phase_id}/restore")(self.restore)
        router.post("/phases/{phase_id}/reopen")(self.reopen)

    def worklist(self) -> Response:
        """Unfinished subjects first: the scored ones by their neediest phase, then the rest in order."""
        desk, overview = self._desk, self._overview
        scores, holders = desk.proposer.scores.of(desk.proposer.model.version()), desk.queue.leases.holders()
        rows = []
        for subject in overview.subjects():
            statuses = [overview.known_status(phase) for phase in subject.phases]
            open_ids = [p.id for p, s in zip(subject.phases, statuses, strict=True) if not (s and s.is_done)]
            rows.append(
                {
                    "id": subject.id,
                    "phases": len(statuses),
                    "labelled": sum(status is None or bool(status.checked) for status in statuses),
                    "done": len(statuses) - len(open_ids),
                    "need": max((scores[key].need for key in open_ids if key in scores), default=None),
                    "held_by": holders.get(subject.id),
                }
            )
        rows.sort(key=_urgency)
        return JSONResponse({"subjects": rows, "problems": overview.problems()})

    def subject(self, subject_id: str) -> dict[str, Any]:
        subject = self._overview.subject(subject_id)
        return {
            "id": subject.id,
            "held_by": self._desk.queue.leases.holders().get(subject.id),
            "phases": [self._describe(phase) for phase in subject.phases],
        }

    def take(self, caller: Caller, subject_id: str, client_id: str = "") -> dict[str, str]:
        self._desk.queue.take(self._overview.subject(subject_id), caller.name(client_id))
        return {"held_by": caller.name(client_id)}

    def release(self, caller: Caller, client_id: str = "") -> None:
        self._desk.queue.leases.release(caller.name(client_id))

    def image(self, caller: Caller, phase_id: str) -> Response:
        return image_reply(self._desk, self._phase(phase_id), caller)

    def label(self, phase_id: str, version: int | None = None, format: LabelFormat = "seg.nrrd") -> Response:
        stored = self._desk.studies.read_label(self._phase(phase_id), version)
        if stored is None:
            raise NotFoundError(f"{phase_id} has no label yet.")
        details = describe_version(stored.version)
        return label_reply(stored.label, format, {key: details[key] for key in ("version", "states")})

    def submit(self, caller: Caller, phase_id: str, label: UploadFile, params: Annotated[str, Form()]) -> Any:
        phase, options = self._phase(phase_id), parsed(SubmitParams, params)
        if options.review:
            caller.require_reviewer()
        version = self._desk.submissions.submit(
            phase,
            uploaded_label(label, phase.grid, options.label_info),
            caller.name(options.client_id),
            seen=options.seen,
            base=options.base_version,
            as_reviewer=caller.is_reviewer,
            review={"status": "approved"} if options.review else None,
        )
        return describe_version(version)

    def history(self, phase_id: str) -> dict[str, Any]:
        phase = self._phase(phase_id)
        current = self._overview.status(phase).version
        versions = {version.number: version for version in self._desk.studies.history(phase)}
        versions |= {current.number: current} if current else {}
        return {
            "current": current.number if current else 0,
            "versions": list(map(describe_version, versions.values())),
        }

    def restore(self, caller: Caller, phase_id: str, version: int, client_id: str = "") -> dict[str, Any]:
        phase, studies = self._phase(phase_id), self._desk.studies
        if any(old.number == version and old.is_reviewed for old in studies.history(phase)):
            caller.require_reviewer()
        restored = studies.restore(
            phase, version, author=caller.name(client_id), as_reviewer=caller.is_reviewer
        )
        self._overview.status(phase)
        return describe_version(restored)

    def reopen(self, caller: Caller, phase_id: str, client_id: str = "") -> dict[str, Any]:
        caller.require_reviewer()
        phase = self._phase(phase_id)
        reopened = self._desk.studies.reopen(phase, author=caller.name(client_id))
        self._overview.status(phase)
        return describe_version(reopened)

    def effort(self) -> Response:
        """For each week and organ, how far the submitted labels were from their proposals."""
        changes = defaultdict(list)
        for phase in (phase for subject in self._overview.subjects() for phase in subject.phases):
            status = self._overview.known_status(phase)
            for version in status.history if status else ():
                for organ, change in version.changes.items():
                    changes[datetime.fromisoformat(version.time).strftime("%G-W%V"), organ].append(change)
        rows = [
            {
                "week": week,
                "organ": organ,
                "labels": len(found),
                "unchanged": sum(change["changed_ml"] == 0 for change in found),
                "mean_dice": round(fmean(change["dice"] for change in found), 4),
                "mean_changed_ml": round(fmean(change["changed_ml"] for change in found), 2),
            }
            for (week, organ), found in sorted(changes.items())
        ]
        return JSONResponse(rows)

    def _describe(self, phase: Phase) -> dict[str, Any]:
        status, proposer = self._overview.status(phase), self._desk.proposer
        score = proposer.scores.of(proposer.model.version()).get(phase.id)
        confidence = {o: c for o, c in score.confidence.items() if o not in status.checked} if score else {}
        untraced = {"version": 0, "states": {organ.key: State.UNTRACED for organ in Organ}}
        return {
            "id": phase.id,
            "shape": phase.grid.shape,
            "affine": phase.grid.affine.tolist(),
            "signature": phase.signature,
            "withheld": status.withheld,
            "confidence": {organ.key: value for organ, value in confidence.items()},
            "equivocal": [organ.key for organ, value in confidence.items() if value < EQUIVOCAL_BELOW],
        } | (describe_version(status.version) if status.version else untraced)

    def _phase(self, phase_id: str) -> Phase:
        return self._overview.locate(phase_id)[1]


def _urgency(row: dict[str, Any]) -> tuple[bool, bool, float]:
    return (
        row["done"] == row["phases"],
        row["labelled"] == row["phases"],
        1 if row["need"] is None else -row["need"],
    )
