"""Our own routes for the model: segment, redo an organ, clicks, doubt, and propagation jobs. None saves."""

from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Form, Response, UploadFile
from pydantic import Field, FiniteFloat

from pleura.errors import PleuraError
from pleura.imaging.boxes import Box
from pleura.imaging.volume import Grid
from pleura.motion.propagation import METHODS
from pleura.server.dmri.desk import Desk
from pleura.server.dmri.jobs import Job
from pleura.server.dmri.messages import NamedOrgan, Params, describe_prediction, uploaded_label
from pleura.server.dmri.proposer import DEFAULT_METHOD
from pleura.server.dmri.subject_routes import LabelFormat, label_reply
from pleura.server.http.callers import Caller
from pleura.server.http.uploads import parsed
from pleura.studies.folder import NotFoundError

Point = tuple[FiniteFloat, FiniteFloat, FiniteFloat]
Json = Annotated[str, Form()]


class OrganParams(Params):
    organ: NamedOrgan


class RedoParams(OrganParams):
    box: list[Point] = Field(min_length=2, max_length=8)


class ClickParams(OrganParams):
    inside: list[Point] = Field(default_factory=list)
    outside: list[Point] = Field(default_factory=list)


class PropagateParams(Params):
    method: str = DEFAULT_METHOD
    seeds: list[str] = Field(default_factory=list)
    phases: list[str] | None = None


class ModelRoutes:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._overview = desk, desk.overview
        self.router = router = APIRouter(prefix="/pleura")
        router.post("/phases/{phase_id}/segment")(self.segment)
        router.post("/phases/{phase_id}/redo")(self.redo)
        router.post("/phases/{phase_id}/clicks")(self.clicks)
        router.post("/phases/{phase_id}/doubt")(self.doubt)
        router.post("/subjects/{subject_id}/propagate")(self.propagate)
        router.get("/jobs/{job_id}")(self.job)
        router.delete("/jobs/{job_id}")(self.cancel)
        router.get("/jobs/{job_id}/phases/{phase_id}")(self.result)

    def segment(
        self,
        caller: Caller,
        phase_id: str,
        fresh: bool = False,
        method: str = DEFAULT_METHOD,
        client_id: str = "",
        format: LabelFormat = "seg.nrrd",
    ) -> Response:
        subject, phase = self._overview.locate(phase_id)
        if fresh:
            prediction = self._desk.segment(self._overview.image(phase), phase)
        else:
            prediction = self._desk.propagate(subject, phase, caller.name(client_id), method)
        return label_reply(prediction.label, format, describe_prediction(prediction))

    def redo(
        self, phase_id: str, label: UploadFile, params: Json, format: LabelFormat = "seg.nrrd"
    ) -> Response:
        phase, options = self._overview.locate(phase_id)[1], parsed(RedoParams, params)
        box = Box.from_world(options.box, phase.grid.canonical())
        drawn = uploaded_label(label, phase.grid, options.label_info)
        prediction = self._desk.redo(phase, drawn, options.organ, box)
        return label_reply(prediction.label, format, describe_prediction(prediction))

    def clicks(
        self, phase_id: str, label: UploadFile, params: Json, format: LabelFormat = "seg.nrrd"
    ) -> Response:
        phase, options = self._overview.locate(phase_id)[1], parsed(ClickParams, params)
        inside, outside = (_marked(points, phase.grid) for points in (options.inside, options.outside))
        drawn = uploaded_label(label, phase.grid, options.label_info)
        refined = self._desk.refine(self._overview.image(phase), drawn, options.organ, inside, outside)
        return label_reply(refined, format, {})

    def doubt(self, phase_id: str, label: UploadFile, params: Json) -> dict[str, Any]:
        phase, options = self._overview.locate(phase_id)[1], parsed(OrganParams, params)
        drawn = uploaded_label(label, phase.grid, options.label_info)
        return {"point": self._desk.doubtful_point(phase, drawn, options.organ).tolist()}

    def propagate(
        self, caller: Caller, subject_id: str, params: Json = "{}", labels: list[UploadFile] | None = None
    ) -> dict[str, Any]:
        subject, options = self._overview.subject(subject_id), parsed(PropagateParams, params)
        phases = {phase.id: phase for phase in subject.phases}
        wanted = list(dict.fromkeys(phases if options.phases is None else options.phases))
        if unknown := [phase_id for phase_id in (*options.seeds, *wanted) if phase_id not in phases]:
            raise NotFoundError(f"{subject.id} has no phase {unknown[0]!r}.")
        if len(options.seeds) != len(labels or []):
            raise PleuraError("Send one file in `labels` for each phase in `seeds`, in the same order.")
        if options.method not in METHODS:
            raise PleuraError(f"There is no method {options.method!r}. Choose from {', '.join(METHODS)}.")
        drafts = {
            list(phases).index(phase_id): uploaded_label(upload, phases[phase_id].grid, options.label_info)
            for phase_id, upload in zip(options.seeds, labels or [], strict=True)
        }
        person = caller.name(options.client_id)
        self._desk.queue.leases.take(subject.id, person)
        return _describe(
            self._desk.jobs.start(subject, person, drafts, [phases[p] for p in wanted], options.method)
        )

    def job(self, job_id: str) -> dict[str, Any]:
        return _describe(self._desk.jobs.get(job_id))

    def cancel(self, job_id: str) -> dict[str, Any]:
        job = self._desk.jobs.get(job_id)
        job.cancelled.set()
        return _describe(job)

    def result(self, job_id: str, phase_id: str, format: LabelFormat = "seg.nrrd") -> Response:
        job = self._desk.jobs.get(job_id)
        if phase_id not in job.results:
            raise NotFoundError(f"This propagation has no result for {phase_id!r}.")
        prediction = job.results[phase_id].unpacked()
        phase = next(phase for phase in job.phases if phase.id == phase_id)
        self._desk.show(phase, prediction.label, job.seeded.get(phase_id, frozenset()))
        return label_reply(prediction.label, format, describe_prediction(prediction))


def _describe(job: Job) -> dict[str, Any]:
    # The state first: once it says `done`, every result is listed.
    return {
        "id": job.id,
        "state": job.state,
        "error": job.error,
        "ready": list(job.results),
        "total": len(job.phases),
    }


def _marked(points: list[Point], grid: Grid) -> np.ndarray:
    marks = np.zeros(grid.shape, bool)
    indices = grid.to_index(np.reshape(points, (-1, 3))).round()
    if ((indices < 0) | (indices >= grid.shape)).any():
        raise PleuraError("A click lies outside the image.")
    marks[tuple(indices.astype(int).T)] = True
    return marks
