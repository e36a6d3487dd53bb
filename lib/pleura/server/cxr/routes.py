"""The routes of the chest X-ray app. None tells a reader of any answer before they have given theirs."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from pydantic import BaseModel

from pleura.cxr.adjudication import adjudicate
from pleura.cxr.classifier import answer_row
from pleura.cxr.collection import Image
from pleura.cxr.labels import Answer, Read
from pleura.cxr.preprocessing import to_film
from pleura.cxr.radiograph import read_radiograph
from pleura.cxr.reading_room import ReadingRoom
from pleura.cxr.reads import BlindedError
from pleura.cxr.saliency import saliency, saliency_volume
from pleura.cxr.settings import Method
from pleura.imaging.formats import write_volume
from pleura.imaging.volume import Volume
from pleura.server.http.callers import Caller

MODEL, STRATEGY = "bilateral_opacities", "uncertainty"
# How long a request for the queue may spend on films that have no score yet.
_PATIENCE_SECONDS = 2


class NextRequest(BaseModel):
    client_id: str | None = None
    skip: list[str] = []


class ReadRequest(BaseModel):
    read: Read


def _reader(caller: Caller, client_id: str | None = None) -> str:
    # 'Ann' and 'ann' agreeing must not decide a film.
    return caller.name((client_id or "").strip()).casefold()


Reader = Annotated[str, Depends(_reader)]
ImageId = Annotated[str, Query(alias="image")]


def reading_routes(room: ReadingRoom, on_read: Callable[[], None]) -> APIRouter:
    router = APIRouter()

    @router.get("/datastore")
    @router.get("/datastore/")
    def worklist(reader: Reader) -> Any:
        return {"reader": reader, "images": room.worklist(reader), "problems": room.problems()}

    @router.post(f"/activelearning/{STRATEGY}")
    def next_image(caller: Caller, client_id: str | None = None, request: NextRequest | None = None) -> Any:
        request = request or NextRequest()
        queue = room.queue(_reader(caller, client_id or request.client_id), _PATIENCE_SECONDS)
        wanted = (image for image in queue if image.id not in request.skip)
        return next(({"id": image.id, "remaining": len(queue)} for image in wanted), {})

    @router.get("/datastore/image")
    def image(image_id: ImageId) -> Response:
        return _nrrd(read_radiograph(room.collection.get(image_id).path).volume())

    @router.put("/cxr/read")
    def give_read(image_id: ImageId, reader: Reader, request: ReadRequest) -> Any:
        room.log.record(room.collection.get(image_id), reader, request.read)
        on_read()
        return {"id": image_id, "reader": reader, "read": request.read}

    @router.post(f"/infer/{MODEL}")
    def answers(image_id: ImageId, reader: Reader) -> Any:
        image = _unblinded(room, image_id, reader)
        reads = room.log.reads(image)
        ruling = adjudicate(reads.values())
        return answer_row(room.probabilities(image)) | {
            "reads": reads,
            "ruling": {"status": ruling.status, "label": ruling.answer},
        }

    @router.get("/cxr/saliency")
    def overlay(
        image_id: ImageId, reader: Reader, method: Method = Method.GRADCAM, answer: Answer = Answer.PRESENT
    ) -> Response:
        radiograph = read_radiograph(_unblinded(room, image_id, reader).path)
        evidence = saliency(room.classifier(), to_film(radiograph), method, answer)
        return _nrrd(saliency_volume(radiograph, evidence))

    return router


def _unblinded(room: ReadingRoom, image_id: str, reader: str) -> Image:
    image = room.collection.get(image_id)
    try:
        room.log.unblind(image, reader)
    except BlindedError as error:
        raise HTTPException(403, str(error)) from error
    return image


def _nrrd(volume: Volume) -> Response:
    with tempfile.TemporaryDirectory(prefix="pleura-") as folder:
        path = Path(folder, "image.nrrd")
        write_volume(volume, path)
        return Response(path.read_bytes(), media_type="application/octet-stream")
