"""Reviews as the stock Reviewer makes them: tags (`final`, `version_1`, ...) with a verdict on each."""

import re
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from pleura.annotation.catalogue import Catalogue, LabelStatus
from pleura.annotation.openings import Openings
from pleura.annotation.submissions import SentLabel, Submissions
from pleura.errors import PleuraError
from pleura.studies.folder import NotFoundError, natural_key
from pleura.studies.history import Version
from pleura.studies.store import StoredLabel, Studies, WithheldError
from pleura.studies.subjects import Phase

FINAL = "final"
REVIEW_SOURCES = ("review", "reopen")


class Reviews:
    """A `review` holds the module's `status`, `level`, `comment` and `approvedBy`, and the `tag` it is on."""

    def __init__(
        self, studies: Studies, catalogue: Catalogue, openings: Openings, submissions: Submissions
    ) -> None:
        self._studies, self._catalogue = studies, catalogue
        self._openings, self._submissions = openings, submissions

    def version(self, phase: Phase, tag: str) -> Version:
        status = self._catalogue.status(phase)
        if status.withheld:
            raise WithheldError(status.withheld)
        if version := tagged_versions(status).get(tag):
            return version
        raise NotFoundError(f"{phase.id} has no label with the tag {tag!r}.")

    def read(self, phase: Phase, tag: str) -> StoredLabel:
        stored = self._studies.read_label(phase, self.version(phase, tag).number)
        assert stored is not None
        return stored

    def open(self, phase: Phase, tag: str, person: str) -> StoredLabel:
        stored = self.read(phase, tag)
        self._openings.note_label(
            person, phase, stored.label, stored if tag == FINAL else self.read(phase, FINAL)
        )
        return stored

    def save(self, phase: Phase, sent: SentLabel, person: str, review: Mapping[str, Any]) -> Version:
        """A reviewer's save becomes the current label."""
        if not re.fullmatch(r"version_\d{1,6}", review["tag"]):
            raise PleuraError(
                "Labels are saved under the tag final or original, or version_N by a reviewer, "
                f"not {review['tag']!r}."
            )
        if withheld := self._catalogue.status(phase).withheld:
            raise WithheldError(withheld)
        return self._submissions.submit(phase, sent, person, review=review)

    def note(self, phase: Phase, person: str, review: Mapping[str, Any]) -> None:
        """Approving makes a version current and reviewed; flagging the current one reopens it."""
        tag, status = review["tag"], review["status"]
        version, current = self.version(phase, tag), self.version(phase, FINAL)
        is_current_review = version.number == current.number and current.is_reviewed
        if status == "approved" and not (is_current_review and current.is_approved):
            # An approval is of what the reviewer saw, not of what an annotator has saved since.
            base = self._openings.windows(person, phase)[-1].version or current.number
            sent = SentLabel(self.read(phase, tag).label)
            self._submissions.submit(phase, sent, person, base=base, review=review)
        elif tag == FINAL and current.review.get("tag", FINAL) != FINAL:
            # The module also sends its old verdict on `final`, from before the reviewer's own version.
            return
        elif status == "flagged" and is_current_review:
            reopened = self._studies.reopen(phase, author=review["approvedBy"], review=review)
            window = self._openings.windows(person, phase)[-1]
            if window.version == current.number:
                renumbered = window.model_copy(update={"version": reopened.number})
                self._openings.replace(person, phase, window, renumbered)
        else:
            self._studies.note_review(phase, version.number, review)
        self._catalogue.status(phase)


def tagged_versions(status: LabelStatus) -> dict[str, Version]:
    """`final` is the current label. Reviewers' tags last until an annotator saves again."""
    if status.version is None:
        return {}
    earlier = [version for version in status.history if version.number <= status.version.number]
    reviews = list(takewhile(lambda version: version.source in REVIEW_SOURCES, reversed(earlier)))
    tagged = {version.review.get("tag", FINAL): version for version in reversed(reviews)}
    return {FINAL: status.version} | {
        tag: tagged[tag] for tag in sorted(tagged, key=natural_key) if tag != FINAL
    }
