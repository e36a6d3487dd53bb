"""Our own routes that correct one structure of an uploaded label: clicks, lasso and Spread. None saves."""

from typing import Any

import numpy as np
from fastapi import APIRouter, Response, UploadFile
from pydantic import Field

from pleura.annotation.service import AnnotationService, Proposal, Target
from pleura.errors import PleuraError
from pleura.imaging.label import Label
from pleura.imaging.structures import Structure
from pleura.imaging.volume import Grid
from pleura.segmentation.clicks import MOST_LASSO_POINTS, Scope
from pleura.segmentation.corrections import MaskChange, Slices
from pleura.segmentation.edges import slice_axis
from pleura.server.dmri.messages import LabelFormat, label_reply, proposal_notes, uploaded_label
from pleura.server.dmri.model_routes import Json, OrganParams, Point
from pleura.server.http.turns import MODEL_TURN
from pleura.server.http.uploads import parsed


class ScopeParams(OrganParams):
    normal: Point | None = None
    slices: list[Point] = Field(default_factory=list)
    this_slice_only: bool = False

    def scope(self, grid: Grid) -> Scope:
        if self.normal is not None:
            return Scope(Slices.through(self.slices, self.normal, grid), self.this_slice_only)
        if self.slices or self.this_slice_only:
            raise PleuraError("`slices` and `this_slice_only` need the slices' `normal`.")
        return Scope(Slices(slice_axis(grid.canonical())))


class ClickParams(ScopeParams):
    inside: list[Point] = Field(default_factory=list)
    outside: list[Point] = Field(default_factory=list)


class LassoParams(ScopeParams):
    points: list[Point] = Field(min_length=3, max_length=MOST_LASSO_POINTS)
    normal: Point
    add: bool


class SpreadParams(OrganParams):
    slices: list[Point] = Field(min_length=1)
    normal: Point


class CorrectionRoutes:
    def __init__(self, annotation: AnnotationService) -> None:
        self._annotation = annotation
        self.router = APIRouter(prefix="/pleura")
        for action in (self.clicks, self.lasso, self.spread):
            self.router.post(f"/phases/{{phase_id}}/{action.__name__}", dependencies=[MODEL_TURN])(action)

    def clicks(
        self, phase_id: str, label: UploadFile, params: Json, format: LabelFormat = "seg.nrrd"
    ) -> Response:
        options = parsed(ClickParams, params)
        target, drawn, structure = self._read(phase_id, label, options)
        scope = options.scope(drawn.grid)
        inside, outside = (_marked(points, drawn.grid) for points in (options.inside, options.outside))
        refined = self._annotation.refine(target, drawn, structure, inside, outside, scope)
        return _reply(drawn, refined, structure, scope.right.axis, format)

    def lasso(
        self, phase_id: str, label: UploadFile, params: Json, format: LabelFormat = "seg.nrrd"
    ) -> Response:
        options = parsed(LassoParams, params)
        target, drawn, structure = self._read(phase_id, label, options)
        scope = options.scope(drawn.grid)
        mended = self._annotation.lasso(
            target, drawn, structure, np.array(options.points), scope, add=options.add
        )
        return _reply(drawn, mended, structure, scope.right.axis, format)

    def spread(
        self, phase_id: str, label: UploadFile, params: Json, format: LabelFormat = "seg.nrrd"
    ) -> Response:
        options = parsed(SpreadParams, params)
        target, drawn, structure = self._read(phase_id, label, options)
        right = Slices.through(options.slices, options.normal, drawn.grid)
        proposal, point = self._annotation.spread(target, drawn, structure, right)
        next_slice = None if point is None else point.round(3).tolist()
        return _reply(drawn, proposal, structure, right.axis, format, next_slice=next_slice)

    def _read(
        self, phase_id: str, upload: UploadFile, options: OrganParams
    ) -> tuple[Target, Label, Structure]:
        annotation, structures = self._annotation, self._annotation.studies.structures
        subject, phase = annotation.catalogue.locate(phase_id)
        structure = structures[options.organ]
        drawn = uploaded_label(upload, phase.grid, options, structures).label
        return annotation.target(subject, phase), drawn, structure


def _reply(
    drawn: Label, proposal: Proposal, structure: Structure, axis: int, format: LabelFormat, **more: Any
) -> Response:
    change = MaskChange.between(drawn, proposal.label, structure, axis)
    summary = {
        "added_ml": round(change.added_ml, 3),
        "removed_ml": round(change.removed_ml, 3),
        "slices": change.slices,
    }
    return label_reply(proposal.label, proposal_notes(proposal), format, {"change": summary} | more)


def _marked(points: list[Point], grid: Grid) -> np.ndarray:
    marks = np.zeros(grid.shape, bool)
    indices = grid.to_index(np.reshape(points, (-1, 3))).round()
    if not ((indices >= 0) & (indices < grid.shape)).all():
        raise PleuraError("A click lies outside the image.")
    marks[tuple(indices.astype(int).T)] = True
    return marks
