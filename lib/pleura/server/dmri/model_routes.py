"""Our own routes for the model: segment, redo an organ, doubt, and propagation jobs. None saves."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Response, UploadFile
from pydantic import Field, FiniteFloat

from pleura.annotation.cycle_jobs import CycleJob
from pleura.annotation.packing import PackedLabel
from pleura.annotation.predictions import DEFAULT_METHOD
from pleura.annotation.service import AnnotationService, Target
from pleura.errors import PleuraError
from pleura.imaging.boxes import Box
from pleura.motion.propagation import check_method
from pleura.server.dmri.messages import ClientParams, LabelFormat, proposal_reply, uploaded_label
from pleura.server.http.callers import Caller
from pleura.server.http.turns import FILE_TURN, MODEL_TURN
from pleura.server.http.uploads import parsed
from pleura.studies.folder import NotFoundError

Point = tuple[FiniteFloat, FiniteFloat, FiniteFloat]
Json = Annotated[str, Form()]


class OrganParams(ClientParams):
    organ: str


class RedoParams(OrganParams):
    box: list[Point] = Field(min_length=2, max_length=8)


class PropagateParams(ClientParams):
    method: str = DEFAULT_METHOD
    seeds: list[str] = Field(default_factory=list)
    phases: list[str] | None = None


class ModelRoutes:
    def __init__(self, annotation: AnnotationService) -> None:
        self._annotation, self._catalogue, self._jobs = annotation, annotation.catalogue, annotation.jobs
        self._studies = annotation.studies
        self.router = router = APIRouter(prefix="/pleura")
        for action in (self.segment, self.redo, self.doubt):
            router.post(f"/phases/{{phase_id}}/{action.__name__}", dependencies=[MODEL_TURN])(action)
        router.post("/subjects/{subject_id}/propagate", dependencies=[MODEL_TURN])(self.propagate)
        router.get("/jobs/{job_id}")(self.job)
        router.delete("/jobs/{job_id}")(self.cancel)
        router.get("/jobs/{job_id}/phases/{phase_id}", dependencies=[FILE_TURN])(self.result)

    def segment(
        self,
        caller: Caller,
        phase_id: str,
        fresh: bool = False,
        method: str = DEFAULT_METHOD,
        client_id: str = "",
        format: LabelFormat = "seg.nrrd",
    ) -> Response:
        target, person = self._target(phase_id), caller.name(client_id)
        if fresh:
            return proposal_reply(self._annotation.segment(target, person), format)
        return proposal_reply(self._annotation.propagate(target, person, method), format)

    def redo(
        self, phase_id: str, label: UploadFile, params: Json, format: LabelFormat = "seg.nrrd"
    ) -> Response:
        phase, options = self._catalogue.phase(phase_id), parsed(RedoParams, params)
        box = Box.from_world(options.box, phase.grid.canonical())
        drawn = uploaded_label(label, phase.grid, options, self._studies.structures).label
        return proposal_reply(
            self._annotation.redo(
                self._target(phase_id), drawn, self._studies.structures[options.organ], box
            ),
            format,
        )

    def doubt(self, phase_id: str, label: UploadFile, params: Json) -> dict[str, Any]:
        phase, options = self._catalogue.phase(phase_id), parsed(OrganParams, params)
        drawn = uploaded_label(label, phase.grid, options, self._studies.structures).label
        return {
            "point": self._annotation.doubtful_point(
                self._target(phase_id), drawn, self._studies.structures[options.organ]
            ).tolist()
        }

    def propagate(
        self, caller: Caller, subject_id: str, params: Json = "{}", labels: list[UploadFile] | None = None
    ) -> dict[str, Any]:
        subject, options = self._catalogue.subject(subject_id), parsed(PropagateParams, params)
        phases = {phase.id: phase for phase in subject.phases}
        wanted = list(dict.fromkeys(phases if options.phases is None else options.phases))
        if unknown := [phase_id for phase_id in (*options.seeds, *wanted) if phase_id not in phases]:
            raise NotFoundError(f"{subject.id} has no phase {unknown[0]!r}.")
        if len(options.seeds) != len(labels or []):
            raise PleuraError("Send one file in `labels` for each phase in `seeds`, in the same order.")
        check_method(options.method)
        drafts = {
            list(phases).index(phase_id): PackedLabel(
                uploaded_label(upload, phases[phase_id].grid, options, self._studies.structures).label
            )
            for phase_id, upload in zip(options.seeds, labels or [], strict=True)
        }
        person = caller.name(options.client_id)
        self._annotation.worklist.take_if_free(subject, person)
        return _describe(
            self._jobs.start(subject, person, drafts, [phases[p] for p in wanted], options.method)
        )

    def job(self, job_id: str) -> dict[str, Any]:
        return _describe(self._jobs.get(job_id))

    def cancel(self, job_id: str) -> dict[str, Any]:
        job = self._jobs.get(job_id)
        job.cancelled.set()
        return _describe(job)

    def result(self, job_id: str, phase_id: str, format: LabelFormat = "seg.nrrd") -> Response:
        return proposal_reply(self._annotation.job_result(job_id, phase_id), format)

    def _target(self, phase_id: str) -> Target:
        return self._annotation.target(*self._catalogue.locate(phase_id))


def _describe(job: CycleJob) -> dict[str, Any]:
    # The state first: once it says `done`, every result is listed.
    return {
        "id": job.id,
        "state": job.state,
        "error": job.error,
        "ready": list(job.results),
        "total": len(job.phases),
    }
