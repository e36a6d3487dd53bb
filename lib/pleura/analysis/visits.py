"""One subject's figures as plain rows, which is all that a cohort's tables and statistics need."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

from pleura.analysis.measures import ABSENT, BOTH_LUNGS, CUT, RIGHT_TO_LEFT, VISIT_FLAGS, Measures
from pleura.analysis.quantities import Quantity
from pleura.imaging.organs import Organ, organ_named


class Reading(NamedTuple):
    """One figure. Each text lists those of all the labels behind it, and `confidence` is their least."""

    measure: str
    organ: str
    phase: int | None
    value: int | float
    margin: float
    basis: str
    flags: str
    method: str
    model: str
    confidence: float | None
    state: str
    annotator: str

    @classmethod
    def of(cls, measure: str, organ: str, phase: int | None, quantity: Quantity) -> Self:
        made = quantity.derivations
        confidence = min((one.confidence for one in made if one.confidence is not None), default=None)
        return cls(
            measure,
            organ,
            phase,
            int(quantity.value) if measure.endswith("_phase") else round(quantity.value, 3),
            round(quantity.margin, 3),
            quantity.basis,
            joined(quantity.flags),
            joined(one.method for one in made),
            joined(one.model for one in made),
            None if confidence is None else round(float(confidence), 3),
            joined(one.state for one in made),
            joined(one.annotator for one in made),
        )


@dataclass(frozen=True, eq=False)
class Visit:
    """A subject within a cohort. `facts` are the cells of the lab's table; `sex` is `F`, `M` or empty."""

    subject: str
    person: str
    name: str
    number: int
    readings: Sequence[Reading]
    facts: Mapping[str, str] = field(default_factory=dict)
    age_years: float | None = None
    sex: str = ""
    group: str = ""

    @cached_property
    def figures(self) -> dict[str, Reading]:
        """By a name such as `left_lung_tidal_volume_ml`. An organ's `volume_ml` is that at end-expiration.

        Without end phases, it is that in the first phase that has one.
        """
        found = {f"{r.organ}_{r.measure}": r for r in self.readings if r.phase is None}
        end = found.get("lungs_end_expiration_phase")
        for reading in self.readings:
            name = f"{reading.organ}_{reading.measure}"
            if reading.phase is not None and (name not in found or (end and reading.phase == end.value)):
                found[name] = reading
        return found

    @cached_property
    def flags(self) -> str:
        return named_flags(self.readings)

    def summary(self, column: str) -> str:
        """All that its readings say in a column such as `method`."""
        texts = {getattr(reading, column) for reading in self.readings}
        return joined(part for text in texts for part in text.split("; "))


def named_flags(readings: Iterable[Reading]) -> str:
    """Their flags, each with the structures that it concerns, as in `absent (left kidney, spleen)`."""
    structures: dict[str, set[str]] = {}
    for name, flags in {(reading.organ, reading.flags) for reading in readings if reading.flags}:
        for flag in flags.split("; "):
            if not _is_ordinary(name, flag):
                named = structures.setdefault(flag, set())
                if flag not in VISIT_FLAGS and name not in (BOTH_LUNGS, RIGHT_TO_LEFT):
                    named.add(name.replace("_", " "))
    return joined(
        f"{flag} ({', '.join(sorted(names))})" if names else flag for flag, names in structures.items()
    )


def _is_ordinary(name: str, flag: str) -> bool:
    """It is ordinary that the view cuts the skin, and that an own structure such as a lesion is absent."""
    return (name, flag) == (Organ.SKIN.key, CUT) or (flag == ABSENT and not organ_named(name))


def readings_of(measures: Measures) -> Iterator[Reading]:
    for (name, organ_key), quantity in measures.figures.items():
        yield Reading.of(name, organ_key, None, quantity)
    for organ, by_phase in measures.volumes_ml.items():
        for phase, quantity in by_phase.items():
            yield Reading.of("volume_ml", organ.key, phase, quantity)


def joined(texts: Iterable[str]) -> str:
    return "; ".join(sorted(set(texts) - {""}))
