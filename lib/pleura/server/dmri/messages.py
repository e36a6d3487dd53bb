"""What both the stock routes and our own read from requests and put in replies."""

import json
from typing import Any, Literal

from fastapi import Response
from pydantic import BaseModel
from starlette.datastructures import UploadFile

from pleura.annotation.service import Proposal
from pleura.annotation.submissions import SentLabel
from pleura.imaging.formats import nifti_gz_bytes
from pleura.imaging.label import Label
from pleura.imaging.label_files import write_label
from pleura.imaging.structures import StructureTable
from pleura.imaging.terminology import slicer_entry
from pleura.imaging.volume import Grid, Volume
from pleura.server.http.callers import Identity
from pleura.server.http.replies import file_content, file_reply
from pleura.server.http.uploads import received
from pleura.studies.history import Version
from pleura.studies.provenance import state_notes
from pleura.studies.states import State
from pleura.studies.subjects import Phase

LabelFormat = Literal["seg.nrrd", "nrrd", "nii.gz"]
RESULT_HEADER = "Pleura-Result"


class SegmentInfo(BaseModel):
    name: str


class ClientParams(BaseModel):
    client_id: str | None = None
    label_info: list[SegmentInfo] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """A value is 1 + its name's position. The plugin's `idx` also counts segments that it left out."""
        return tuple(segment.name for segment in self.label_info or [] if segment.name != "background")


def uploaded_label(
    upload: UploadFile, grid: Grid, params: ClientParams, structures: StructureTable
) -> SentLabel:
    with received(upload, "label") as path:
        return SentLabel.read(path, grid, params.names, structures)


def image_name(phase: Phase) -> str:
    """Slicer reuses a download of the same name, so the name changes with the image."""
    return f"{phase.id}.{phase.signature[:8]}.nii.gz"


def image_reply(image: Volume, phase: Phase, caller: Identity) -> Response:
    """Written afresh, so that Slicer sees the geometry that Pleura sees, and none of the source's header."""
    return file_reply(nifti_gz_bytes(image, compress=not caller.is_local), image_name(phase))


def label_reply(
    label: Label, notes: dict[str, str], format: LabelFormat, details: dict[str, Any]
) -> Response:
    content = file_content(lambda path: write_label(label, path, notes=notes), f".{format}")
    return file_reply(content, f"label.{format}", {RESULT_HEADER: json.dumps(details)})


def proposal_reply(proposal: Proposal, format: LabelFormat) -> Response:
    return label_reply(proposal.label, proposal_notes(proposal), format, describe_proposal(proposal))


def proposal_notes(proposal: Proposal) -> dict[str, str]:
    return state_notes(proposal.label, dict.fromkeys(proposal.predicted, State.PREDICTED))


def describe_proposal(proposal: Proposal) -> dict[str, Any]:
    """What the model says of its result, if anything. Boxes are two opposite corners in RAS millimetres."""
    if (prediction := proposal.prediction) is None:
        return {}
    label, canonical = prediction.label, prediction.label.grid.canonical()
    return {
        "confidence": {organ.key: round(float(prediction.confidence[organ]), 4) for organ in label.traced},
        "equivocal": [organ.key for organ in prediction.equivocal],
        "flags": {organ.key: list(reasons) for organ, reasons in prediction.flags.items()},
        "not_found": [organ.key for organ in prediction.not_found],
        "absent": [organ.key for organ in sorted(label.absent)],
        "out_of_view": [organ.key for organ in sorted(label.out_of_view)],
        "boxes": {
            organ.key: box.to_world(canonical).round(3).tolist() for organ, box in prediction.boxes.items()
        },
    }


def describe_structures(structures: StructureTable) -> list[dict[str, Any]]:
    return [
        {
            "name": structure.key,
            "own": structure in structures.own,
            "sheet": structure.is_sheet,
            "colour": list(structure.colour),
            "terminology": slicer_entry(structure.terms),
        }
        for structure in structures
    ]


def describe_version(version: Version) -> dict[str, Any]:
    record = version.to_json()
    return {"version": version.number} | {
        key: record[key] for key in ("author", "time", "source", "states", "changes", "review")
    }
