"""MONAI Label's Datastore for the dMRI app: an image is one phase, and a label is saved by the same rules
whether a script or a client sends it."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pleura.annotation.catalogue import LabelStatus
from pleura.annotation.service import AnnotationService
from pleura.errors import PleuraError
from pleura.imaging.formats import extension_of, read_header, read_volume, write_volume
from pleura.imaging.label_files import write_label
from pleura.server.datastore import FINAL, ORIGINAL, FolderDatastore
from pleura.server.dmri.listing import ReviewerNote, listing_entry
from pleura.server.dmri.messages import ClientParams, describe_version, image_name
from pleura.server.http.callers import Identity
from pleura.server.http.uploads import parsed
from pleura.studies.folder import NotFoundError
from pleura.studies.history import History
from pleura.studies.originals import original_file
from pleura.studies.subjects import Phase
from pleura.studies.users import NAMELESS, Users

_TICKET_SECONDS = 120
_COPIES_KEPT = 16
# A script has the folder itself, and so every right.
_SCRIPT = Identity(None, is_local=True)


class LabelParams(ClientParams):
    segmentationMeta: ReviewerNote = ReviewerNote()


class StudiesDatastore(FolderDatastore):
    def __init__(self, annotation: AnnotationService) -> None:
        super().__init__(annotation.studies)
        self._annotation, self._catalogue = annotation, annotation.catalogue
        self._entries: dict[str, tuple[Phase, LabelStatus | None, bool, str]] = {}

    def refresh(self) -> None:
        self._catalogue.look()

    def status(self) -> dict[str, Any]:
        subjects = self._catalogue.subjects()
        phases = [phase for subject in subjects for phase in subject.phases]
        return {
            "total": len(phases),
            "completed": sum(map(self._catalogue.is_labelled, phases)),
            "subjects": len(subjects),
            "problems": self._catalogue.problems(),
        }

    def json(self) -> dict[str, Any]:
        return json.loads(self.json_text())

    def json_text(self) -> str:
        """The plugin fetches all of it at every Next Sample, so each entry's text is kept."""
        catalogue, entries = self._catalogue, {}
        for phase in catalogue.phases():
            status, original, entry = (
                catalogue.known_status(phase),
                catalogue.has_original(phase),
                self._entries.get(phase.id),
            )
            if entry is None or entry[0] is not phase or entry[1] is not status or entry[2] != original:
                text = f"{json.dumps(phase.id)}:{json.dumps(listing_entry(phase, status, original))}"
                entry = (phase, status, original, text)
            entries[phase.id] = entry
        self._entries = entries
        objects = ",".join(entry[-1] for entry in entries.values())
        return f'{{"objects":{{{objects}}},"problems":{json.dumps(catalogue.problems())}}}'

    def datalist(self) -> list[dict[str, Any]]:
        """For a lab's own trainer: copies of the labels, in Pleura's numbering, with checked organs only."""
        pairs = []
        for image_id in self.get_labeled_images():
            if stored := self._catalogue.label(self._catalogue.phase(image_id)):
                write_label(stored.only(), copy := self.folder.cache("checked") / f"{image_id}.nii.gz")
                pairs.append({"image": self.get_image_uri(image_id), "label": str(copy)})
        return pairs

    def list_images(self) -> list[str]:
        return [phase.id for phase in self._catalogue.phases()]

    def get_labeled_images(self, label_tag: str | None = None, labels: list[str] | None = None) -> list[str]:
        """Those with a checked organ: any, or one of `labels`."""
        catalogue, wanted = self._catalogue, set(map(self._annotation.studies.structures.named, labels or []))
        if label_tag == ORIGINAL:
            return [phase.id for phase in catalogue.phases() if catalogue.has_original(phase)]
        checked = {
            p.id: (catalogue.known_status(p) or catalogue.status(p)).checked for p in catalogue.phases()
        }
        return [image_id for image_id, organs in checked.items() if organs & (wanted or organs)]

    def get_image_uri(self, image_id: str) -> str:
        """The image's own file if that holds this phase alone, on one grid; or else a copy."""
        phase = self.phase(image_id)
        is_plain = extension_of(phase.files[0].name) and not phase.grid.other_affines
        if is_plain and read_header(phase.files[0]).phase_count == 1:
            return str(phase.files[0])
        return str(self._copy(phase, self.folder.cache("phases") / image_name(phase)))

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        subject, phase = self._annotation.uploads.locate(image_id, NAMELESS, own_first=False)
        return {
            "name": image_name(phase),
            # The plugin names the volume after this field.
            "PatientID": phase.id,
            "subject": subject.id,
            "phase": subject.phases.index(phase),
        }

    def hand_out(self, image_id: str, caller: Identity | None) -> dict[str, Any]:
        """Next Sample's reply. The plugin downloads without its login, so it gets a file or a ticket."""
        phase, sample = self.phase(image_id), self.get_image_info(image_id)
        if caller is None:
            return sample | {"id": phase.id, "path": self.get_image_uri(phase.id)}
        if caller.user is None:
            return sample | {"id": phase.id}
        if not caller.is_local:
            ticket = Users(self.folder).token(caller.user.name, seconds=_TICKET_SECONDS, image=phase.id)
            return sample | {"id": f"{phase.id}~{ticket}"}
        copies = self.folder.cache("images")
        for old in sorted(copies.glob("[!.]*"), key=os.path.getmtime)[:-_COPIES_KEPT]:
            # Windows keeps a file that Slicer is reading; it goes the next time.
            with suppress(PermissionError):
                old.unlink(missing_ok=True)
        return sample | {
            "id": phase.id,
            "path": str(self._copy(phase, copies / image_name(phase).removesuffix(".gz"))),
        }

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        """Returns the pseudonym under which the image is stored. `image_id` goes on working as an alias."""
        person = _caller(image_info).name(image_info.get("client_id"))
        return self._annotation.uploads.add(image_id, read_volume(Path(image_filename)), person).id

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        phase = self.phase(label_id)
        if label_tag == ORIGINAL:
            return str(original_file(self.folder.path, phase.id) or "")
        try:
            version = self._annotation.reviews.version(phase, label_tag)
        except PleuraError:
            return ""
        history = History(self.folder.path, phase.id)
        return str(history.final_files()[0] if label_tag == FINAL else history.folder / version.file)

    def get_label_info(self, label_id: str, label_tag: str) -> dict[str, Any]:
        phase = self.phase(label_id)
        if label_tag != ORIGINAL:
            return describe_version(self._annotation.reviews.version(phase, label_tag or FINAL))
        return {"states": {organ.key: "predicted" for organ in self._annotation.original(phase).label.traced}}

    def save_label(
        self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]
    ) -> str:
        return self.save(image_id, Path(label_filename), label_tag, label_info)["label"]

    def save(self, name: str, file: Path, tag: str, info: Mapping[str, Any]) -> dict[str, Any]:
        """Save under `final`, `original` or a reviewer's `version_N`, and describe the result."""
        caller, params, tag = _caller(info), parsed(LabelParams, info), tag or FINAL
        person, annotation = caller.name(params.client_id), self._annotation
        phase = annotation.uploads.locate(name, person, own_first=tag in (FINAL, ORIGINAL))[1]
        try:
            sent = annotation.submissions.read(phase, file, params.names, person)
        except PleuraError as error:
            raise PleuraError(f"Nothing was saved. {error}") from error
        annotation.check_upload(name, person, phase, sent.label)
        saved = {"image": phase.id, "label": phase.id}
        if tag == ORIGINAL:
            annotation.submissions.store_original(phase, sent.label, f"sent by {person}")
            return saved
        if tag == FINAL:
            version = annotation.submissions.submit(phase, sent, person, as_reviewer=caller.is_reviewer)
        else:
            caller.require_reviewer()
            version = annotation.reviews.save(phase, sent, person, _review(params, caller, tag))
        return saved | describe_version(version)

    def update_label_info(self, label_id: str, label_tag: str, info: dict[str, Any]) -> None:
        """A reviewer's verdict, under `segmentationMeta`."""
        caller, params = _caller(info), parsed(LabelParams, info)
        caller.require_reviewer()
        if label_tag == ORIGINAL:
            raise NotFoundError("A prediction takes no verdict. Save it as a new version first.")
        review = _review(params, caller, label_tag or FINAL)
        self._annotation.reviews.note(self.phase(label_id), caller.name(params.client_id), review)

    def phase(self, name: str, person: str = NAMELESS) -> Phase:
        """By its id, or else by the name that it was uploaded under."""
        return self._annotation.uploads.locate(name, person, own_first=False)[1]

    def _copy(self, phase: Phase, path: Path) -> Path:
        if not path.exists():
            write_volume(self._catalogue.image(phase), path)
        return path


def _caller(info: Mapping[str, Any]) -> Identity:
    return caller if isinstance(caller := info.get("caller"), Identity) else _SCRIPT


def _review(params: LabelParams, caller: Identity, tag: str) -> dict[str, Any]:
    note = params.segmentationMeta
    return note.model_dump() | {"approvedBy": caller.name(note.approvedBy or "reviewer"), "tag": tag}
