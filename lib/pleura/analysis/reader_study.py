"""From subjects that were read twice to the figures that a paper reports, by structure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev
from typing import NamedTuple

from pleura.analysis.agreement import (
    IntervalEstimate,
    LimitsOfAgreement,
    intraclass_correlation,
    limits_of_agreement,
)
from pleura.analysis.differences import MaskDifference, TwoLabels, differences
from pleura.analysis.measures import BOTH_LUNGS, LabelledPhase, measure
from pleura.imaging.organs import LUNGS, ORGANS

OVERLAP_MEASURES = ("dice", "mean_surface_mm", "hd95_mm")
VOLUME_MEASURES = {
    "volume_ml": "volume",
    "end_expiration_volume_ml": "volume at end-expiration",
    "end_inspiration_volume_ml": "volume at end-inspiration",
    "tidal_volume_ml": "tidal volume",
    "diaphragm_tidal_volume_ml": "diaphragm's part of the tidal volume",
    "chest_wall_tidal_volume_ml": "chest wall's part of the tidal volume",
}


class PhaseDifference(NamedTuple):
    phase: str
    structure: str
    difference: MaskDifference
    both_unchanged: bool


@dataclass(frozen=True)
class SubjectAgreement:
    """`volumes` maps (structure, measure) to the first and the second reader's value in mL."""

    phases: Sequence[PhaseDifference]
    volumes: Mapping[tuple[str, str], tuple[float, float]]


@dataclass(frozen=True)
class OverlapSummary:
    """`means` and `sds` are over subjects, by the names in `OVERLAP_MEASURES`; None without enough values."""

    structure: str
    subjects: int
    phases: int
    both_unchanged: int
    means: Mapping[str, float | None]
    sds: Mapping[str, float | None]


@dataclass(frozen=True)
class VolumeSummary:
    """`values` holds both readers' values for each subject."""

    structure: str
    measure: str
    values: Sequence[tuple[float, float]]

    @cached_property
    def mean_ml(self) -> float:
        return fmean(map(fmean, self.values))

    @cached_property
    def icc(self) -> IntervalEstimate | None:
        return intraclass_correlation(self.values)

    @cached_property
    def limits(self) -> LimitsOfAgreement | None:
        return limits_of_agreement([pair[0] for pair in self.values], [pair[1] for pair in self.values])


def compare_subject(cycle: Sequence[TwoLabels]) -> SubjectAgreement:
    """`cycle` holds the phases that both have read, in order.

    Each measure gets one pair of values, since the phases of a subject are not independent. A structure's
    volume is that of its first phase. The lungs' measures are the report's, from each reader's own labels.
    """
    phases, volumes = [], dict[tuple[str, str], tuple[float, float]]()
    for read in cycle:
        for structure, found in differences(read):
            phases.append(PhaseDifference(read.phase, structure.key, found, structure in read.unchanged))
            volumes.setdefault((structure.key, "volume_ml"), (found.first_ml, found.second_ml))
    first, second = (
        measure(
            [LabelledPhase(label.only(read.structures), frozenset(ORGANS)) for read, label in side]
        ).figures
        for side in ([(read, read.first) for read in cycle], [(read, read.second) for read in cycle])
    )
    for name in VOLUME_MEASURES:
        for lung in (*(lung.key for lung in LUNGS), BOTH_LUNGS):
            if (name, lung) in first and (name, lung) in second:
                volumes[lung, name] = (first[name, lung].value, second[name, lung].value)
    return SubjectAgreement(phases, volumes)


def summarise_overlap(subjects: Iterable[SubjectAgreement]) -> list[OverlapSummary]:
    """A subject's phases are averaged first, so each subject counts once."""
    found = defaultdict(list)
    for subject in subjects:
        for name in dict.fromkeys(row.structure for row in subject.phases):
            found[name].append([row for row in subject.phases if row.structure == name])
    summaries = []
    for name in sorted(found, key=_place):
        values = {key: _subject_means(found[name], key) for key in OVERLAP_MEASURES}
        rows = [row for own in found[name] for row in own]
        means = {key: fmean(own) if own else None for key, own in values.items()}
        sds = {key: stdev(own) if len(own) > 1 else None for key, own in values.items()}
        unchanged = sum(row.both_unchanged for row in rows)
        summaries.append(OverlapSummary(name, len(found[name]), len(rows), unchanged, means, sds))
    return summaries


def summarise_volumes(subjects: Iterable[SubjectAgreement]) -> list[VolumeSummary]:
    found = defaultdict(list)
    for subject in subjects:
        for key, values in subject.volumes.items():
            found[key].append(values)
    keys = sorted(found, key=lambda key: (list(VOLUME_MEASURES).index(key[1]), _place(key[0])))
    return [VolumeSummary(*key, found[key]) for key in keys]


def _subject_means(subjects: Iterable[Sequence[PhaseDifference]], key: str) -> list[float]:
    values = ([getattr(row.difference, key) for row in own] for own in subjects)
    return [fmean(known) for own in values if (known := [value for value in own if value is not None])]


def _place(name: str) -> tuple[int, str]:
    """The organs in their order, then the others by name."""
    keys = [organ.key for organ in ORGANS]
    return keys.index(name) if name in keys else len(keys), name
