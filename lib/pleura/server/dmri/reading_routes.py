"""Routes for double reading: assigning subjects, finishing, comparing and settling."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Form, Response, UploadFile
from pydantic import BaseModel

from pleura.analysis.differences import differences
from pleura.annotation.assigning import assign
from pleura.annotation.service import AnnotationService
from pleura.annotation.settling import Settlement, Side, chosen_label
from pleura.errors import PleuraError
from pleura.server.dmri.messages import (
    ClientParams,
    LabelFormat,
    describe_version,
    label_reply,
    uploaded_label,
)
from pleura.server.http.callers import Caller, Identity
from pleura.server.http.turns import FILE_TURN
from pleura.server.http.uploads import parsed
from pleura.studies.double_readings import DoubleReading, DoubleReadings, Start
from pleura.studies.provenance import state_notes
from pleura.studies.reading_pairs import ReadingPair
from pleura.studies.reading_store import progress_of
from pleura.studies.users import Users


class AssignParams(BaseModel, extra="forbid"):
    reader: str
    subjects: tuple[str, ...] = ()
    share: float | None = None
    repeat: bool = False
    traced_as: str = ""
    start: Start = "model"
    seed: int | None = None


class SettleParams(ClientParams):
    base_version: int
    take: Side | None = None
    except_for: tuple[str, ...] = ()


class ReadingRoutes:
    def __init__(self, annotation: AnnotationService, readings: DoubleReadings) -> None:
        self._studies, self._catalogue, self._readings = annotation.studies, annotation.catalogue, readings
        self.router = router = APIRouter(prefix="/pleura/readings")
        router.get("")(self.readings)
        router.post("")(self.assign)
        router.post("/{reading_id}/finish")(self.finish)
        router.delete("/{reading_id}/finish")(self.resume)
        router.post("/{reading_id}/close")(self.close)
        router.get("/{reading_id}", dependencies=[FILE_TURN])(self.compare)
        router.get("/{reading_id}/phases/{phase_id}/{side}", dependencies=[FILE_TURN])(self.label)
        router.put("/{reading_id}/phases/{phase_id}/settled", dependencies=[FILE_TURN])(self.settle)

    def readings(self, caller: Caller) -> dict[str, Any]:
        self._catalogue.subjects()
        if caller.user and not caller.is_reviewer:
            return self._listed([one for one in self._readings.all() if one.is_by(caller.name())])
        readers = [user.name for user in Users(self._studies).all()]
        return self._listed(self._readings.all()) | {"readers": readers}

    def assign(self, caller: Caller, params: AssignParams) -> dict[str, Any]:
        caller.require_reviewer()
        self._catalogue.look()
        return self._listed(assign(self._readings, assigned_by=caller.name(), **params.model_dump()))

    def finish(self, caller: Caller, reading_id: int) -> dict[str, Any]:
        self._require_reader(caller, reading_id)
        return describe_reading(self._readings.finish(reading_id))

    def resume(self, caller: Caller, reading_id: int) -> dict[str, Any]:
        self._require_reader(caller, reading_id)
        return describe_reading(self._readings.resume(reading_id))

    def close(self, caller: Caller, reading_id: int) -> dict[str, Any]:
        caller.require_reviewer()
        return describe_reading(self._readings.close(reading_id))

    def compare(self, caller: Caller, reading_id: int) -> dict[str, Any]:
        settlement = self._settlement(caller, reading_id)
        phases = [_compared(settlement, pair) for pair in settlement.pairs.values()]
        return describe_reading(settlement.reading) | {"phases": phases}

    def label(
        self, caller: Caller, reading_id: int, phase_id: str, side: Side, format: LabelFormat = "seg.nrrd"
    ) -> Response:
        pair = self._settlement(caller, reading_id).pair(phase_id)
        saved = pair.first if side == "first" else pair.second
        details = describe_version(saved.version)
        notes = state_notes(saved.label, saved.version.states)
        return label_reply(saved.label, notes, format, {key: details[key] for key in ("version", "states")})

    def settle(
        self,
        caller: Caller,
        reading_id: int,
        phase_id: str,
        params: Annotated[str, Form()],
        label: UploadFile | None = None,
    ) -> dict[str, Any]:
        options, structures = parsed(SettleParams, params), self._studies.structures
        settlement = self._settlement(caller, reading_id, options.client_id)
        pair = settlement.pair(phase_id)
        if label and not options.take:
            settled = uploaded_label(label, pair.phase.grid, options, self._studies.structures).label
        elif options.take and not label:
            settled = chosen_label(pair, options.take, [structures[name] for name in options.except_for])
        else:
            raise PleuraError("Send either the settled label as a file, or `take` with first or second.")
        version = settlement.settle(pair, settled, options.base_version)
        for phase in self._readings.subject(settlement.reading).phases:
            self._catalogue.status(phase)
        return describe_version(version)

    def _settlement(self, caller: Identity, reading_id: int, client_id: str | None = None) -> Settlement:
        caller.require_reviewer()
        self._catalogue.subject(self._readings.subject_id(self._readings.get(reading_id)))
        return Settlement(self._readings, reading_id, caller.name(client_id))

    def _require_reader(self, caller: Identity, reading_id: int) -> None:
        if not self._readings.get(reading_id).is_by(caller.name()):
            caller.require_reviewer()

    def _listed(self, readings: list[DoubleReading]) -> dict[str, Any]:
        return {"readings": [describe_reading(one) | progress_of(self._readings, one) for one in readings]}


def describe_reading(reading: DoubleReading) -> dict[str, Any]:
    return reading.model_dump(mode="json", exclude={"image", "first_until", "settled", "traced_as"})


def _compared(settlement: Settlement, pair: ReadingPair) -> dict[str, Any]:
    found = differences(pair.labels())
    return {
        "id": pair.phase.id,
        "first_reader": pair.first.version.author,
        "base_version": settlement.base_version(pair),
        "corrected": [structure.key for structure in settlement.corrected(pair)],
        "settled": pair.index in settlement.reading.settled,
        "structures": {structure.key: asdict(difference) for structure, difference in found},
    }
