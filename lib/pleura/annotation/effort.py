"""How much correcting the proposals have needed."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from statistics import fmean
from typing import Any

from pleura.annotation.catalogue import Catalogue


def weekly_effort(catalogue: Catalogue, without: Collection[str] = ()) -> list[dict[str, Any]]:
    """For each week and organ, how far the submitted labels were from their proposals.

    `without` are the ids of subjects to leave out.
    """
    phases = [
        phase for subject in catalogue.subjects() if subject.id not in without for phase in subject.phases
    ]
    changes = defaultdict(list)
    for status in filter(None, map(catalogue.known_status, phases)):
        for version in status.history:
            for organ, change in version.changes.items():
                changes[datetime.fromisoformat(version.time).strftime("%G-W%V"), organ].append(change)
    return [
        {
            "week": week,
            "organ": organ,
            "labels": len(found),
            "unchanged": sum(change["changed_ml"] == 0 for change in found),
            "mean_dice": round(fmean(change["dice"] for change in found), 4),
            "mean_changed_ml": round(fmean(change["changed_ml"] for change in found), 2),
        }
        for (week, organ), found in sorted(changes.items())
    ]
