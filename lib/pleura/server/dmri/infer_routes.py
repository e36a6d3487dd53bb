"""The stock plugin's Run and Scribbles buttons."""

import json
import threading
import uuid
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from cachetools import TTLCache
from fastapi import APIRouter, Form, Response, UploadFile
from fastapi.responses import JSONResponse
from urllib3 import encode_multipart_formdata

from pleura.errors import PleuraError
from pleura.imaging.formats import read_volume, write_volume
from pleura.imaging.label import Label
from pleura.imaging.label_files import read_segments
from pleura.imaging.organs import Organ
from pleura.imaging.segments import UNREADABLE, absent_name
from pleura.imaging.volume import Volume
from pleura.motion.propagation import METHODS
from pleura.server.dmri.desk import Desk
from pleura.server.dmri.messages import NamedOrgan, Params, describe_prediction, file_content, file_reply
from pleura.server.dmri.proposer import DEFAULT_METHOD
from pleura.server.dmri.scribbles import Gains, split_scribbles
from pleura.server.http.callers import Caller
from pleura.server.http.guard import split_ticket
from pleura.server.http.uploads import parsed, received
from pleura.studies.folder import ConflictError, NotFoundError
from pleura.studies.subjects import Phase, Subject, checksum_of

LABELS = {organ.key: organ.value for organ in Organ}
# Auto-run takes the first. SmartEdit is not offered: it sends no mask, so its answer would wipe edits.
MODELS = {
    name: {"type": kind, "labels": LABELS, "dimension": 3, "description": description, "config": config}
    for name, kind, description, config in [
        (
            "propagation",
            "segmentation",
            "Carries the subject's submitted labels to this phase, and reopens a labelled phase.",
            {"method": list(METHODS)},
        ),
        ("segmentation", "segmentation", "DL-R and ABCNet on this phase alone.", {}),
        ("refine", "scribbles", "Corrects the selected organ near strokes inside and outside it.", {}),
    ]
}

_SESSION_BYTES = 600_000_000
_SESSION_SECONDS = 12 * 3600


class InferParams(Params):
    method: str = DEFAULT_METHOD
    selected_label_name: NamedOrgan | None = None
    result_extension: Literal[".nii.gz", ".nii", ".nrrd"] = ".nii.gz"


class _Target(NamedTuple):
    """`located` is None for a volume that was loaded by hand and is not in the studies folder."""

    image: Volume
    checksum: str
    located: tuple[Subject, Phase] | None


class InferRoutes:
    def __init__(self, desk: Desk, gains: Gains) -> None:
        self._desk, self._gains = desk, gains
        self._sessions = TTLCache[str, Volume](_SESSION_BYTES, _SESSION_SECONDS, getsizeof=_session_size)
        self._told_withheld: set[tuple[str, str, str]] = set()
        self._lock = threading.Lock()
        self.router = APIRouter()
        self.router.post("/infer/{model}")(self.infer)
        self.router.put("/session/")(self.create_session)
        self.router.get("/session/{session_id}")(self.check_session)

    def infer(
        self,
        caller: Caller,
        model: str,
        image: str = "",
        session_id: str = "",
        output: Literal["all", "image", "json"] = "all",
        params: Annotated[str, Form()] = "{}",
        file: UploadFile | None = None,
        label: UploadFile | None = None,
    ) -> Response:
        """Never saves a label, whatever the parameters say."""
        if model not in MODELS:
            raise NotFoundError(f"There is no model {model!r}. Choose from {', '.join(MODELS)}.")
        options = parsed(InferParams, params)
        person = caller.name(options.client_id)
        target = self._target(split_ticket(image)[0], session_id, file)
        if model == "refine":
            result, details = self._refine(target, person, options, label)
        else:
            result, details = self._run(target, person, options, model)
        if output == "json":
            return JSONResponse(details)
        name = uuid.uuid4().hex + options.result_extension
        content = file_content(lambda path: write_volume(result, path), options.result_extension)
        if output == "image":
            return file_reply(content, name)
        body, kind = encode_multipart_formdata(
            {"params": (None, json.dumps(details), "application/json"), "image": (name, content)}  # type: ignore[dict-item]
        )
        return Response(body, media_type=kind)

    def create_session(self, files: list[UploadFile]) -> dict[str, str]:
        """Run on a volume that was loaded by hand sends it here first. It is held in memory only."""
        image, session_id = _uploaded_image(files[0]), uuid.uuid4().hex
        with self._lock:
            self._sessions[session_id] = image
        return {"session_id": session_id}

    def check_session(self, session_id: str) -> dict[str, str]:
        """An empty reply makes the plugin upload the volume again; an error would only stop it."""
        with self._lock:
            return {"session_id": session_id} if session_id in self._sessions else {}

    def _target(self, image_id: str, session_id: str, file: UploadFile | None) -> _Target:
        desk = self._desk
        if not session_id and file is None:
            subject, phase = desk.overview.locate(image_id)
            return _Target(desk.overview.image(phase), desk.studies.checksum(phase), (subject, phase))
        with self._lock:
            image = self._sessions.get(session_id)
        if image is None:
            if file is None:
                raise NotFoundError("The server no longer holds the uploaded volume. Press Run again.")
            image = _uploaded_image(file)
        checksum = checksum_of(image)
        try:
            known = self._target(image_id, "", None)
        except PleuraError:
            return _Target(image, checksum, None)
        same = known.checksum == checksum and known.image.grid.has_voxels_of(image.grid)
        return known if same else _Target(image, checksum, None)

    def _run(
        self, target: _Target, person: str, options: InferParams, model: str
    ) -> tuple[Volume, dict[str, Any]]:
        if model == "propagation" and target.located:
            self._tell_if_withheld(target.located[1], person)
            prediction = self._desk.propagate(*target.located, person, options.method)
        else:
            prediction = self._desk.segment(target.image, target.located[1] if target.located else None)
        self._gains.forget((person, target.checksum))
        flat, names = _numbered(prediction.label)
        return flat, {"label_names": names} | describe_prediction(prediction)

    def _tell_if_withheld(self, phase: Phase, person: str) -> None:
        """The plugin shows no message but an error, so the first Run fails with it."""
        withheld = self._desk.overview.status(phase).withheld
        if withheld and (person, phase.id, phase.signature) not in self._told_withheld:
            self._told_withheld.add((person, phase.id, phase.signature))
            raise ConflictError(f"{withheld} Press Run again for a new proposal.")

    def _refine(
        self, target: _Target, person: str, options: InferParams, upload: UploadFile | None
    ) -> tuple[Volume, dict[str, Any]]:
        organ, grid = options.selected_label_name, target.image.grid
        if upload is None or organ is None or not options.label_info:
            raise PleuraError("refine needs a label with scribbles, its label_info and selected_label_name.")
        names = {value: segment.name for value, segment in enumerate(options.label_info, 1)}
        with received(upload, "label") as path:
            label, inside, outside = split_scribbles(read_segments(path, grid, names), grid)
        key = (person, target.checksum)
        label = self._gains.applied(key, label)
        refined = self._desk.refine(target.image, label, organ, inside, outside)
        self._gains.record(key, organ, label, refined, inside)
        return refined.flat.with_array(refined.flat.array == organ.value), {"label_names": {organ.key: 1}}


def _numbered(label: Label) -> tuple[Volume, dict[str, int]]:
    """The plugin gives value k to the k-th name, and makes a segment for each name that it lacks."""
    names, flat = list(LABELS), label.flat.array
    if label.unreadable is not None:
        names.append(UNREADABLE)
        flat = np.where(label.unreadable, np.uint8(len(names)), flat)
    names += [absent_name(organ) for organ in sorted(label.absent)]
    return label.flat.with_array(flat), {name: value for value, name in enumerate(names, 1)}


def _uploaded_image(upload: UploadFile) -> Volume:
    with received(upload, "image") as path:
        return read_volume(path)


def _session_size(image: Volume) -> int:
    return min(image.array.nbytes, _SESSION_BYTES)
