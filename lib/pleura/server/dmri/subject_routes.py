"""Our own routes for what is stored: the worklist, subjects, images, labels and their history."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Response, UploadFile
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from pleura.annotation.effort import weekly_effort
from pleura.annotation.service import AnnotationService
from pleura.imaging.structures import Structure, StructureTable
from pleura.segmentation.prediction import EQUIVOCAL_BELOW
from pleura.server.dmri.messages import (
    ClientParams,
    LabelFormat,
    describe_structures,
    describe_version,
    image_reply,
    label_reply,
)
from pleura.server.http.callers import Caller
from pleura.server.http.turns import FILE_TURN
from pleura.server.http.uploads import parsed, received
from pleura.studies.folder import NotFoundError
from pleura.studies.provenance import state_notes
from pleura.studies.staleness import stale_organs
from pleura.studies.states import State
from pleura.studies.subjects import Phase


class SubmitParams(ClientParams):
    base_version: int
    seen: bool | list[str] = True
    review: bool = False
    structures: tuple[str, ...] = ()

    def seen_of(self, structures: StructureTable) -> frozenset[Structure]:
        if isinstance(self.seen, list):
            return frozenset(structures[name] for name in self.seen)
        return frozenset(structures if self.seen or self.review else ())


class SkipParams(BaseModel):
    reason: str = ""


class SubjectRoutes:
    def __init__(self, annotation: AnnotationService) -> None:
        self._annotation, self._studies = annotation, annotation.studies
        self._catalogue, self._worklist = annotation.catalogue, annotation.worklist
        self.router = router = APIRouter(prefix="/pleura")
        router.get("/worklist")(self.worklist)
        router.get("/effort")(self.effort)
        router.get("/subjects/{subject_id}")(self.subject)
        router.post("/subjects/{subject_id}/lease")(self.take)
        router.put("/subjects/{subject_id}/skip")(self.skip)
        router.delete("/subjects/{subject_id}/skip")(self.take_back_skip)
        router.delete("/lease")(self.release)
        router.get("/phases/{phase_id}/image", dependencies=[FILE_TURN])(self.image)
        router.get("/phases/{phase_id}/label", dependencies=[FILE_TURN])(self.label)
        router.put("/phases/{phase_id}/label", dependencies=[FILE_TURN])(self.submit)
        router.get("/phases/{phase_id}/history")(self.history)
        router.post("/phases/{phase_id}/restore")(self.restore)
        router.post("/phases/{phase_id}/reopen")(self.reopen)

    def worklist(self) -> Response:
        return JSONResponse({"subjects": self._worklist.rows(), "problems": self._catalogue.problems()})

    def subject(self, subject_id: str) -> dict[str, Any]:
        subject = self._catalogue.subject(subject_id)
        phases, stale = list(map(self._describe, subject.phases)), stale_organs(self._studies, subject)
        for index, phase in enumerate(phases):
            phase["stale"] = {organ.key: seed for organ, seed in stale.get(index, {}).items()}
        return {
            "id": subject.id,
            "held_by": self._worklist.holder(subject),
            "reading": None,
            "phases": phases,
            "structures": describe_structures(self._studies.structures),
        }

    def take(self, caller: Caller, subject_id: str, client_id: str = "") -> dict[str, str]:
        self._annotation.take(self._catalogue.subject(subject_id), caller.name(client_id))
        return {"held_by": caller.name(client_id)}

    def release(self, caller: Caller, client_id: str = "") -> None:
        self._worklist.release(caller.name(client_id))

    def skip(
        self, caller: Caller, subject_id: str, params: SkipParams, client_id: str = ""
    ) -> dict[str, Any]:
        subject = self._catalogue.subject(subject_id)
        return {"skipped": self._worklist.skip(subject, caller.name(client_id), params.reason)}

    def take_back_skip(self, subject_id: str) -> dict[str, Any]:
        self._worklist.take_back_skip(self._catalogue.subject(subject_id))
        return {"skipped": None}

    def image(self, caller: Caller, phase_id: str, client_id: str = "") -> Response:
        phase = self._phase(phase_id)
        return image_reply(self._annotation.send_image(phase, caller.name(client_id)), phase, caller)

    def label(self, phase_id: str, version: int | None = None, format: LabelFormat = "seg.nrrd") -> Response:
        stored = self._studies.read_label(self._phase(phase_id), version)
        if stored is None:
            raise NotFoundError(f"{phase_id} has no label yet.")
        details = describe_version(stored.version)
        return label_reply(
            stored.label,
            state_notes(stored.label, stored.states),
            format,
            {key: details[key] for key in ("version", "states")},
        )

    def submit(self, caller: Caller, phase_id: str, label: UploadFile, params: Annotated[str, Form()]) -> Any:
        phase, options = self._phase(phase_id), parsed(SubmitParams, params)
        if options.review:
            caller.require_reviewer()
        person, submissions = caller.name(options.client_id), self._annotation.submissions
        with received(label, "label") as path:
            sent = submissions.read(phase, path, options.names, person)
        version = submissions.submit(
            phase,
            sent,
            person,
            seen=options.seen_of(self._studies.structures),
            base=options.base_version,
            shown=frozenset(filter(None, map(self._studies.structures.named, options.structures))),
            as_reviewer=caller.is_reviewer,
            review={"status": "approved"} if options.review else None,
        )
        return describe_version(version)

    def history(self, phase_id: str) -> dict[str, Any]:
        phase = self._phase(phase_id)
        current = self._catalogue.status(phase).version
        versions = {version.number: version for version in self._studies.history(phase)}
        versions |= {current.number: current} if current else {}
        return {
            "current": current.number if current else 0,
            "versions": list(map(describe_version, versions.values())),
        }

    def restore(self, caller: Caller, phase_id: str, version: int, client_id: str = "") -> dict[str, Any]:
        phase, studies = self._phase(phase_id), self._studies
        if any(old.number == version and old.is_reviewed for old in studies.history(phase)):
            caller.require_reviewer()
        restored = studies.restore(
            phase, version, author=caller.name(client_id), as_reviewer=caller.is_reviewer
        )
        self._catalogue.status(phase)
        return describe_version(restored)

    def reopen(self, caller: Caller, phase_id: str, client_id: str = "") -> dict[str, Any]:
        caller.require_reviewer()
        phase = self._phase(phase_id)
        reopened = self._studies.reopen(phase, author=caller.name(client_id))
        self._catalogue.status(phase)
        return describe_version(reopened)

    def effort(self) -> Response:
        return JSONResponse(weekly_effort(self._catalogue))

    def _describe(self, phase: Phase) -> dict[str, Any]:
        status, score = self._catalogue.status(phase), self._annotation.predictor.scores().get(phase.id)
        confidence = {o: c for o, c in score.confidence.items() if o not in status.checked} if score else {}
        flags = {o.key: why for o, why in score.flags.items() if o in confidence} if score else {}
        saved: dict[str, Any] = (
            describe_version(status.version) if status.version else {"version": 0, "states": {}}
        )
        # A version also lists, as untraced, structures that have since been removed.
        known = {name: state for name, state in saved["states"].items() if state != State.UNTRACED}
        saved["states"] = dict.fromkeys(self._studies.structures.names, State.UNTRACED) | known
        return {
            "id": phase.id,
            "shape": phase.grid.shape,
            "affine": phase.grid.affine.tolist(),
            "signature": phase.signature,
            "withheld": status.withheld,
            "confidence": {organ.key: value for organ, value in confidence.items()},
            "equivocal": [organ.key for organ, value in confidence.items() if value < EQUIVOCAL_BELOW],
            "flags": flags,
        } | saved

    def _phase(self, phase_id: str) -> Phase:
        return self._catalogue.phase(phase_id)
