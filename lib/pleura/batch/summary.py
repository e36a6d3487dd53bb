"""`summary.csv`: the volume, confidence and flags of each organ that a command has predicted."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from pleura.analysis.measures import CUT
from pleura.imaging.organs import Organ
from pleura.imaging.structures import Structure
from pleura.motion.solid_organs import is_cut
from pleura.segmentation.prediction import Prediction
from pleura.studies.results import ResultFolder

SUMMARY_FILE = "summary.csv"
EQUIVOCAL, NOT_FOUND, ABSENT, OUT_OF_VIEW = "equivocal", "not found", "absent", "out of view"
_BETWEEN_FLAGS = "; "


class SummaryRow(TypedDict):
    id: str
    organ: str
    volume_ml: float | None
    confidence: float | None
    flags: str


COLUMNS = tuple(SummaryRow.__annotations__)


def summary_rows(phase_id: str, prediction: Prediction) -> list[SummaryRow]:
    """A row a structure. One that is not found or out of view has no volume; an absent one has 0."""
    label, rows = prediction.label, []
    marked: dict[str, Collection[Structure]] = {
        EQUIVOCAL: prediction.equivocal,
        NOT_FOUND: prediction.not_found,
        ABSENT: label.absent,
        OUT_OF_VIEW: label.out_of_view,
    }
    for organ in sorted(label.known.union(Organ)):
        flags = [flag for flag, organs in marked.items() if organ in organs]
        mask = label.mask(organ)
        volume_ml = round(np.count_nonzero(mask) * label.grid.voxel_ml, 2)
        rows.append(
            SummaryRow(
                id=phase_id,
                organ=organ.key,
                volume_ml=float(volume_ml) if organ in label.known - label.out_of_view else None,
                confidence=round(float(prediction.confidence[organ]), 3) if organ in label.traced else None,
                flags=_BETWEEN_FLAGS.join([*flags, *prediction.flags.get(organ, ()), *[CUT] * is_cut(mask)]),
            )
        )
    return rows


def add_to_summary(folder: Path, rows: Sequence[SummaryRow]) -> None:
    """The rows of other images stay."""
    ResultFolder(folder).update_table(SUMMARY_FILE, COLUMNS, rows, numbers=("volume_ml", "confidence"))


def remarks(rows: Sequence[SummaryRow]) -> str:
    """One phase's flags on one line, such as `  check: spleen (0.71)  not found: left_kidney`."""
    flagged: dict[str, list[str]] = {"check": [], NOT_FOUND: []}
    for row in rows:
        for flag in filter(None, row["flags"].split(_BETWEEN_FLAGS)):
            if flag == EQUIVOCAL:
                flagged["check"].append(f"{row['organ']} ({row['confidence']:.2f})")
            elif flag not in (ABSENT, OUT_OF_VIEW, CUT):
                flagged.setdefault(flag.rstrip("."), []).append(row["organ"])
    return "".join(f"  {heading}: {', '.join(organs)}" for heading, organs in flagged.items() if organs)
