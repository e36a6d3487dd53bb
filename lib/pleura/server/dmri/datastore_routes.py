"""The stock plugin's Next Sample and Submit buttons, and the downloads of both stock modules."""

import os
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, HTTPException, Response, UploadFile
from fastapi.responses import JSONResponse

from pleura.errors import PleuraError
from pleura.imaging.formats import read_volume, stem_of, write_volume
from pleura.imaging.label_files import write_label
from pleura.server.dmri.desk import Desk
from pleura.server.dmri.messages import (
    Params,
    describe_version,
    file_content,
    file_reply,
    image_name,
    image_reply,
    uploaded_label,
)
from pleura.server.dmri.reviewer import FINAL, Reviewer, ReviewParams
from pleura.server.dmri.scribbles import Gains
from pleura.server.http.callers import Caller, Identity
from pleura.server.http.guard import split_ticket
from pleura.server.http.uploads import parsed, received
from pleura.studies.subjects import Phase
from pleura.studies.users import Users

STRATEGY_OPTIONS = {"image": "", "skip_subject": False}

_TICKET_SECONDS = 120
_COPIES_KEPT = 16


class NextParams(Params):
    image: str = ""
    skip_subject: bool = False


class DatastoreRoutes:
    def __init__(self, desk: Desk, gains: Gains, users: Users) -> None:
        self._desk, self._gains, self._users = desk, gains, users
        self._reviewer = Reviewer(desk)
        self.router = router = APIRouter()
        router.post("/activelearning/{strategy}")(self.next_sample)
        for path in ("/datastore", "/datastore/"):
            router.get(path)(self.contents)
        for path in ("/datastore/", "/datastore/image"):
            router.put(path)(self.add_image)
        for path in ("/datastore/", "/datastore/image", "/datastore/label"):
            router.delete(path)(self.refuse_deletion)
        router.get("/datastore/image")(self.image)
        router.get("/datastore/label")(self.label)
        router.get("/datastore/label/info")(self.label_info)
        router.put("/datastore/label")(self.save_label)
        router.put("/datastore/updatelabelinfo")(self.save_verdict)

    def summary(self) -> dict[str, Any]:
        overview = self._desk.overview
        subjects = overview.subjects()
        phases = [phase for subject in subjects for phase in subject.phases]
        return {
            "total": len(phases),
            "completed": sum(map(overview.is_labelled, phases)),
            "subjects": len(subjects),
            "problems": overview.problems(),
        }

    def contents(self, output: Literal["stats", "all"] = "stats") -> Response:
        if output == "stats":
            return JSONResponse(self.summary())
        return Response(self._reviewer.listing(), media_type="application/json")

    def next_sample(self, caller: Caller, strategy: str, params: NextParams | None = None) -> dict[str, Any]:
        desk, params = self._desk, params or NextParams()
        person = caller.name(params.client_id)
        if params.image.strip():
            subject, phase = desk.overview.locate(params.image.strip())
            desk.queue.take(subject, person)
        elif found := desk.queue.next(strategy, person, skip_subject=params.skip_subject):
            subject, phase = found
        else:
            return {}
        desk.submissions.note_opened(person, phase, 0)
        desk.prefetch([phase], person)
        return {
            "name": image_name(phase),
            # The plugin names the volume after this field.
            "PatientID": phase.id,
            "subject": subject.id,
            "phase": subject.phases.index(phase),
        } | self._access(phase, caller)

    def _access(self, phase: Phase, caller: Identity) -> dict[str, str]:
        """The plugin downloads without its login. So it gets a file, or else a ticket for this one image."""
        if caller.user is None:
            return {"id": phase.id}
        if not caller.is_local:
            ticket = self._users.token(caller.user.name, seconds=_TICKET_SECONDS, image=phase.id)
            return {"id": f"{phase.id}~{ticket}"}
        copy = self._desk.studies.cache("images") / f"{phase.id}.{phase.signature[:8]}.nii"
        for old in sorted(copy.parent.glob("[!.]*"), key=os.path.getmtime)[:-_COPIES_KEPT]:
            old.unlink(missing_ok=True)
        if not copy.exists():
            write_volume(self._desk.overview.image(phase), copy)
        self._desk.submissions.note_image_sent(phase)
        return {"id": phase.id, "path": str(copy)}

    def image(self, caller: Caller, image: str) -> Response:
        return image_reply(self._desk, self._phase(image), caller)

    def add_image(self, file: UploadFile, image: str = "") -> dict[str, str]:
        image_id = image or stem_of(os.path.basename(file.filename or ""))  # noqa: PTH119
        with received(file, "image") as path:
            return {"image": self._desk.studies.add_image(image_id, read_volume(path)).id}

    def label(self, caller: Caller, label: str, tag: str = FINAL) -> Response:
        """With named segments, so that the Reviewer shows organs, not numbers."""
        phase = self._phase(label)
        stored = self._reviewer.open(phase, tag, caller)
        content = file_content(lambda path: write_label(stored.label, path, skin_layer=False), ".seg.nrrd")
        return file_reply(content, f"{phase.id}.seg.nrrd")

    def label_info(self, label: str, tag: str = FINAL) -> dict[str, Any]:
        return describe_version(self._reviewer.version(self._phase(label), tag))

    def save_label(
        self,
        caller: Caller,
        image: str,
        label: UploadFile,
        tag: str = FINAL,
        params: Annotated[str, Form()] = "{}",
    ) -> dict[str, Any]:
        phase, options = self._phase(image), parsed(ReviewParams, params)
        try:
            drawn = uploaded_label(label, phase.grid, options.label_info)
        except PleuraError as error:
            raise PleuraError(f"Nothing was saved. {error}") from error
        if tag not in (FINAL, ""):
            version = self._reviewer.save(phase, tag, drawn, options, caller)
        else:
            person = caller.name(options.client_id)
            drawn = self._gains.applied((person, self._desk.studies.checksum(phase)), drawn)
            version = self._desk.submissions.submit(phase, drawn, person, as_reviewer=caller.is_reviewer)
        return {"image": phase.id, "label": phase.id} | describe_version(version)

    def save_verdict(
        self, caller: Caller, label: str, tag: str, params: Annotated[str, Form()] = "{}"
    ) -> None:
        self._reviewer.note(self._phase(label), tag, parsed(ReviewParams, params), caller)

    def refuse_deletion(self) -> None:
        raise HTTPException(
            403, "Images and labels are never deleted. Restore a version with `pleura history`."
        )

    def _phase(self, image: str) -> Phase:
        return self._desk.overview.locate(split_ticket(image)[0])[1]
