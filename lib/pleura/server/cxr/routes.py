"""The chest X-ray app's own routes. None tells a reader of any answer before they have given theirs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response
from monailabel.interfaces.datastore import Datastore
from pydantic import BaseModel

from pleura.cxr.labels import Answer, Read
from pleura.cxr.radiograph import read_radiograph
from pleura.cxr.reading import BlindedReading
from pleura.cxr.settings import Method
from pleura.imaging.formats import write_volume
from pleura.imaging.volume import Volume
from pleura.server.cxr.tasks import reader_named
from pleura.server.http.callers import Caller
from pleura.server.http.replies import file_content, file_reply
from pleura.server.http.turns import FILE_TURN, MODEL_TURN


class ReadRequest(BaseModel):
    read: Read


def _reader(caller: Caller, client_id: str = "") -> str:
    return reader_named(caller.name(client_id))


Reader = Annotated[str, Depends(_reader)]
ImageId = Annotated[str, Query(alias="image")]


def reading_routes(
    reading: BlindedReading, datastore: Datastore, on_read: Callable[[str, str], None]
) -> APIRouter:
    router = APIRouter()

    @router.get("/datastore", include_in_schema=False)
    @router.get("/datastore/")
    def worklist(reader: Reader, output: str = "") -> Any:
        listing = {"reader": reader, "images": reading.worklist(reader), "problems": reading.problems()}
        return listing | (datastore.json() if output == "all" else {})

    @router.get("/datastore/image", dependencies=[FILE_TURN])
    def image(image_id: ImageId) -> Response:
        return _nrrd(read_radiograph(Path(datastore.get_image_uri(image_id))).volume())

    @router.put("/cxr/read")
    def give_read(image_id: ImageId, reader: Reader, request: ReadRequest) -> Any:
        reading.give(image_id, reader, request.read)
        on_read(image_id, image_id)
        return {"id": image_id, "reader": reader, "read": request.read}

    @router.get("/cxr/saliency", dependencies=[MODEL_TURN])
    def overlay(
        image_id: ImageId, reader: Reader, method: Method = Method.GRADCAM, answer: Answer = Answer.PRESENT
    ) -> Response:
        return _nrrd(reading.evidence(image_id, reader, method, answer))

    return router


def _nrrd(volume: Volume) -> Response:
    return file_reply(file_content(partial(write_volume, volume), ".nrrd"), "image.nrrd")
