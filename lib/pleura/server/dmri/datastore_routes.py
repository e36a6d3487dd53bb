"""MONAI Label's datastore routes: Submit, uploads, and the downloads of both stock modules."""

from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Response, UploadFile
from fastapi.responses import JSONResponse

from pleura.annotation.service import AnnotationService
from pleura.errors import NotAllowedError
from pleura.imaging.formats import stem_of
from pleura.imaging.label_files import write_label
from pleura.server.datastore import FINAL, NEVER_DELETED, ORIGINAL
from pleura.server.dmri.datastore import StudiesDatastore
from pleura.server.dmri.messages import image_reply, proposal_notes
from pleura.server.http.callers import Caller
from pleura.server.http.guard import split_ticket
from pleura.server.http.replies import file_content, file_reply
from pleura.server.http.turns import FILE_TURN
from pleura.server.http.uploads import json_object, received
from pleura.studies.provenance import state_notes

Json = Annotated[str, Form()]


class DatastoreRoutes:
    def __init__(self, datastore: StudiesDatastore, annotation: AnnotationService) -> None:
        self._datastore, self._annotation = datastore, annotation
        self.router = router = APIRouter(prefix="/datastore")
        for path in ("", "/"):
            router.get(path)(self.contents)
        for path in ("/", "/image"):
            router.put(path, dependencies=[FILE_TURN])(self.add_image)
        for path in ("/", "/image", "/label"):
            router.delete(path)(self.refuse_deletion)
        router.get("/image", dependencies=[FILE_TURN])(self.image)
        router.get("/image/info")(self.image_info)
        router.get("/label", dependencies=[FILE_TURN])(self.label)
        router.get("/label/info")(self.label_info)
        router.put("/label", dependencies=[FILE_TURN])(self.save_label)
        router.put("/updatelabelinfo", dependencies=[FILE_TURN])(self.save_verdict)

    def contents(self, output: Literal["stats", "all"] = "stats") -> Response:
        if output == "stats":
            return JSONResponse(self._datastore.status())
        return Response(self._datastore.json_text(), media_type="application/json")

    def image(self, caller: Caller, image: str, client_id: str = "") -> Response:
        person = caller.name(client_id)
        phase = self._datastore.phase(_name(image), person)
        return image_reply(self._annotation.send_image(phase, person), phase, caller)

    def image_info(self, image: str) -> dict[str, Any]:
        return self._datastore.get_image_info(_name(image))

    def add_image(
        self, caller: Caller, file: UploadFile, image: str = "", params: Json = "{}"
    ) -> dict[str, str]:
        name = _name(image) or stem_of(PureWindowsPath(file.filename or "").name)
        with received(file, "image") as path:
            return {
                "image": self._datastore.add_image(name, str(path), json_object(params) | {"caller": caller})
            }

    def label(self, caller: Caller, label: str, tag: str = FINAL, client_id: str = "") -> Response:
        """With named segments, so that the Reviewer shows organs, not numbers."""
        person = caller.name(client_id)
        phase = self._datastore.phase(_name(label), person)
        if tag == ORIGINAL:
            proposal = self._annotation.original(phase)
            found, notes = proposal.label, proposal_notes(proposal)
        else:
            stored = self._annotation.reviews.open(phase, tag or FINAL, person)
            found, notes = stored.label, state_notes(stored.label, stored.states)
        content = file_content(
            lambda path: write_label(found, path, skin_layer=False, notes=notes), ".seg.nrrd"
        )
        return file_reply(content, f"{phase.id}.seg.nrrd")

    def label_info(self, label: str, tag: str = FINAL) -> dict[str, Any]:
        return self._datastore.get_label_info(_name(label), tag)

    def save_label(
        self, caller: Caller, image: str, label: UploadFile, tag: str = FINAL, params: Json = "{}"
    ) -> dict[str, Any]:
        with received(label, "label") as path:
            return self._datastore.save(_name(image), path, tag, json_object(params) | {"caller": caller})

    def save_verdict(self, caller: Caller, label: str, tag: str, params: Json = "{}") -> None:
        self._datastore.update_label_info(_name(label), tag, json_object(params) | {"caller": caller})

    def refuse_deletion(self) -> None:
        raise NotAllowedError(NEVER_DELETED)


def _name(image: str) -> str:
    return split_ticket(image)[0]
