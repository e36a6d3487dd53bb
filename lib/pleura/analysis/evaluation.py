"""Scores of labels against the truth, organ by organ, and their summary over a cohort."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields

import numpy as np

from pleura.analysis.metrics import location_error_mm, mean_hausdorff_mm, readable_masks, surface_distances
from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.overlap import dice
from pleura.imaging.structures import Structure, structure_keyed


@dataclass(frozen=True)
class Score:
    """A missed organ has Dice 0 and no distances."""

    id: str
    organ: str
    dice: float
    mean_hd_mm: float | None = None
    hd95_mm: float | None = None
    surface_dice: float | None = 0.0
    location_error_mm: float | None = None


SCORE_COLUMNS = tuple(column.name for column in fields(Score))
MEASURES = SCORE_COLUMNS[2:]


def score(
    image_id: str, truth: Label, label: Label, boxes: Mapping[Structure, Box] | None = None
) -> list[Score]:
    """One score for each organ traced in the truth. `boxes` are on the canonical grid."""
    truth = truth.on(truth.grid.canonical())
    label, spacing, scores = label.on(truth.grid), truth.grid.spacing, []
    for organ in truth.traced:
        masks, box = readable_masks(truth, label, organ), (boxes or {}).get(organ)
        mean_hd, apart = mean_hausdorff_mm(*masks, spacing), surface_distances(*masks, spacing)
        location = location_error_mm(box, truth.mask(organ), truth.grid) if box else None
        measured = {name: value for name, value in asdict(apart).items() if name in MEASURES} if apart else {}
        scores.append(
            Score(image_id, organ.key, dice(*masks), mean_hd, **measured, location_error_mm=location)
        )
    return scores


def summarise(scores: Sequence[Score]) -> list[dict[str, object]]:
    """A row an organ: `cases`, `missed`, and each measure's `_mean` and `_sd`."""
    rows = []
    for organ in sorted({structure_keyed(score.organ) for score in scores}):
        own = [score for score in scores if score.organ == organ.key]
        missed = sum(score.mean_hd_mm is None for score in own)
        row: dict[str, object] = {"organ": organ.key, "cases": len(own), "missed": missed}
        for measure in MEASURES:
            values = [value for score in own if (value := getattr(score, measure)) is not None]
            row[f"{measure}_mean"] = float(np.mean(values)) if values else None
            row[f"{measure}_sd"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
        rows.append(row)
    return rows


def compare_pairs(pairs: Iterable[tuple[Score, Score]]) -> list[dict[str, object]]:
    """A row an organ: the Dice of first and second scans, and a paired two-tailed t-test between them."""
    from scipy import stats

    by_organ: dict[str, list[tuple[float, float]]] = {}
    for first, second in pairs:
        by_organ.setdefault(first.organ, []).append((first.dice, second.dice))
    rows = []
    for organ, values in by_organ.items():
        row: dict[str, object] = {"organ": organ, "pairs": len(values)}
        for name, column in zip(("first", "second"), np.transpose(values), strict=True):
            row[f"{name}_dice_mean"] = float(column.mean())
            row[f"{name}_dice_sd"] = float(column.std(ddof=1)) if len(values) > 1 else None
        varies = np.ptp(np.diff(values)) > 0
        rows.append(
            row | {"p_value": float(stats.ttest_rel(*np.transpose(values)).pvalue) if varies else None}
        )
    return rows
