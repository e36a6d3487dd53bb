"""What both the stock routes and our own read from requests and put in replies."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import Response
from pydantic import BaseModel, BeforeValidator
from starlette.datastructures import UploadFile

from pleura.imaging.formats import nifti_gz_bytes
from pleura.imaging.label import Label
from pleura.imaging.label_files import read_label
from pleura.imaging.organs import Organ, organ_named
from pleura.imaging.volume import Grid
from pleura.segmentation.prediction import Prediction
from pleura.server.dmri.desk import Desk
from pleura.server.http.callers import Identity
from pleura.server.http.uploads import received
from pleura.studies.history import Version
from pleura.studies.subjects import Phase


def _organ(name: object) -> Organ:
    if organ := organ_named(str(name)):
        return organ
    raise ValueError(f"{name!r} is not one of {', '.join(organ.key for organ in Organ)}")


NamedOrgan = Annotated[Organ, BeforeValidator(_organ)]


class SegmentInfo(BaseModel):
    name: str


class Params(BaseModel):
    client_id: str | None = None
    label_info: list[SegmentInfo] | None = None


def uploaded_label(upload: UploadFile, grid: Grid, label_info: Sequence[SegmentInfo] | None = None) -> Label:
    """A value is 1 + its name's position. The plugin's own `idx` also counts segments that it left out."""
    names = [segment.name for segment in label_info or [] if segment.name != "background"]
    with received(upload, "label") as path:
        return read_label(path, grid, dict(enumerate(names, 1)))


def file_content(write: Callable[[Path], None], extension: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="pleura-") as folder:
        path = Path(folder, f"file{extension}")
        write(path)
        return path.read_bytes()


def file_reply(content: bytes, name: str, headers: dict[str, str] | None = None) -> Response:
    disposition = f"attachment; filename*=utf-8''{quote(name, safe='')}"
    return Response(
        content, 200, {"Content-Disposition": disposition, **(headers or {})}, "application/octet-stream"
    )


def image_name(phase: Phase) -> str:
    """Slicer reuses a download of the same name, so the name changes with the image."""
    return f"{phase.id}.{phase.signature[:8]}.nii.gz"


def image_reply(desk: Desk, phase: Phase, caller: Identity) -> Response:
    """Written afresh, so that Slicer sees the geometry that Pleura sees, and none of the source's header."""
    content = nifti_gz_bytes(desk.overview.image(phase), compress=not caller.is_local)
    desk.submissions.note_image_sent(phase)
    return file_reply(content, image_name(phase))


def describe_prediction(prediction: Prediction) -> dict[str, Any]:
    """Boxes are two opposite corners in RAS millimetres."""
    label, canonical = prediction.label, prediction.label.grid.canonical()
    return {
        "confidence": {organ.key: round(float(prediction.confidence[organ]), 4) for organ in label.traced},
        "equivocal": [organ.key for organ in prediction.equivocal],
        "not_found": [organ.key for organ in prediction.not_found],
        "absent": [organ.key for organ in sorted(label.absent)],
        "boxes": {
            organ.key: box.to_world(canonical).round(3).tolist() for organ, box in prediction.boxes.items()
        },
    }


def describe_version(version: Version) -> dict[str, Any]:
    record = version.to_json()
    return {"version": version.number} | {
        key: record[key] for key in ("author", "time", "source", "states", "changes", "review")
    }
