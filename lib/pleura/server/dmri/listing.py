"""A phase as an entry of MONAI Label's datastore listing, which both stock modules read."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, Field

from pleura.annotation.catalogue import LabelStatus
from pleura.annotation.review import REVIEW_SOURCES, tagged_versions
from pleura.imaging.organs import Organ
from pleura.server.datastore import FINAL, ORIGINAL
from pleura.server.dmri.messages import image_name
from pleura.studies.history import Version
from pleura.studies.subjects import Phase

_Word = Annotated[str, Field(max_length=100)]
_LABEL_INFO = [{"name": organ.key, "idx": organ.value} for organ in Organ]


class ReviewerNote(BaseModel):
    """The Reviewer module's `segmentationMeta`."""

    status: _Word = ""
    level: _Word = ""
    approvedBy: _Word = ""
    comment: Annotated[str, Field(max_length=10_000)] = ""
    editTime: int | _Word = ""


def listing_entry(phase: Phase, status: LabelStatus | None, has_original: bool) -> dict[str, Any]:
    """`status` is None for a label that has not been read yet."""
    image: dict[str, Any] = {"name": image_name(phase), "ts": 0}
    label: dict[str, Any] = {
        "name": f"{phase.id}.seg.nrrd",
        "label_info": _LABEL_INFO,
        "client_id": "unknown",
    }
    # The Reviewer takes the last tag for the latest.
    tags = [ORIGINAL] * has_original + [FINAL] * (status is None)
    labels = {tag: {"ext": ".seg.nrrd", "info": label} for tag in tags}
    if status and status.version:
        image["ts"] = int(datetime.fromisoformat(status.version.time).timestamp())
        drawn = [v for v in (*status.history, status.version) if v.source not in REVIEW_SOURCES]
        for tag, version in tagged_versions(status).items():
            info = label | {"client_id": (drawn or [version])[-1].author}
            if version.review.get("tag", FINAL) == tag and (version.review or version.is_reviewed):
                info["segmentationMeta"] = _note(version, is_current=version.number == status.version.number)
            labels[tag] = {"ext": ".seg.nrrd", "info": info}
    return {"image": {"ext": ".nii.gz", "info": image}, "labels": labels}


def _note(version: Version, *, is_current: bool) -> dict[str, Any]:
    """The module opens the approved version by default, so only the current one may be shown as that."""
    note = ReviewerNote(approvedBy=version.author[:100], status="approved").model_dump() | dict(
        version.review
    )
    if note["status"] == "approved" and not (is_current and version.is_approved):
        note["status"] = "segmented"
    return note
