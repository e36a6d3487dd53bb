"""The server's subjects, most in need first."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PleuraLib.drafts import Drafts, purpose_of


class Row(NamedTuple):
    """`is_free`: there is work to do on the subject, and nobody has skipped it or has it open."""

    subject: str
    line: str
    is_free: bool
    is_skipped: bool

    @classmethod
    def of(cls, record: dict[str, Any], user: str, drafts_folder: Path) -> Row:
        subject, skipped = record["id"], record.get("skipped")
        reading = record.get("reading")
        is_finished = reading is not None and reading["state"] != "open"
        is_held = record["held_by"] not in (None, user)
        parts = [f"{subject}: {record['done']} of {record['phases']} phases done"]
        if reading:
            parts.append("finished " * is_finished + "independent reading")
        if record.get("flags"):
            parts.append("flagged")
        if is_held:
            parts.append(f"with {record['held_by']}")
        if Drafts(drafts_folder, user, purpose_of(record)).exist_for(subject):
            parts.append("unsent work")
        if skipped:
            parts.append(f"skipped by {skipped['author']}: {skipped['reason']}")
        is_free = record["done"] < record["phases"] and not (is_held or skipped or is_finished)
        return cls(subject, ", ".join(parts), is_free, bool(skipped))


def matching(rows: Sequence[Row], search: str) -> list[Row]:
    """Those whose line holds every word of the search, in any letter case."""
    words = search.casefold().split()
    return [row for row in rows if all(word in row.line.casefold() for word in words)]
