"""Who is trained on and who is kept for validation, and which images a model has already learnt from."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pleura.errors import PleuraError
from pleura.files import write_json
from pleura.studies.folder import read_side_file
from pleura.studies.store import Studies
from pleura.studies.subjects import Phase, Subject
from pleura.training.versions import SHIPPED, Verdict, read_record

TRAINING, VALIDATION = "training", "validation"
# The third labelled person validates, and every fifth after that.
FIRST_VALIDATION_PERSON = 3
PEOPLE_PER_VALIDATION_PERSON = 5


def validation_people(
    path: Path,
    subjects_of: Mapping[str, Collection[str]],
    scorable: Collection[str],
    was_trained_on: Callable[[str], bool] = lambda person: False,
) -> set[str]:
    """Extend the split stored at `path` to the people in `subjects_of`. Only `scorable` ones can validate.

    Roles are stored by subject, so they survive a change of a person's code. If two people turn out to be
    one, and one was trained on, that person no longer validates. Nor does anyone who `was_trained_on`,
    whatever the file says, so losing it leaks nothing.
    """
    stored = read_side_file(path)
    roles = {}
    for person, subjects in subjects_of.items():
        earlier = {stored[subject] for subject in subjects if subject in stored}
        if TRAINING in earlier or was_trained_on(person):
            roles[person] = TRAINING
        elif earlier:
            roles[person] = VALIDATION
    for person in subjects_of:
        if person not in roles:
            due = (len(roles) + 1 - FIRST_VALIDATION_PERSON) // PEOPLE_PER_VALIDATION_PERSON + 1
            short = list(roles.values()).count(VALIDATION) < due
            roles[person] = VALIDATION if short and person in scorable else TRAINING
    write_json(path, stored | {subject: roles[person] for person in roles for subject in subjects_of[person]})
    return {person for person, role in roles.items() if role == VALIDATION}


def people_of(studies: Studies, checksums: Mapping[Subject, Collection[str]]) -> dict[Subject, str]:
    """Each subject's person. People who share one of these images are one, under the first name."""
    names = {studies.person(subject): studies.person(subject) for subject in checksums}
    holders = defaultdict(set)
    for subject, own in checksums.items():
        for checksum in own:
            holders[checksum].add(studies.person(subject))
    for sharing in holders.values():
        if len(joined := {names[person] for person in sharing}) > 1:
            names |= {person: min(joined) for person, name in names.items() if name in joined}
    return {subject: names[studies.person(subject)] for subject in checksums}


@dataclass(frozen=True)
class TrainingImages:
    """The images that models learnt from. `ids` stand in for the images whose checksum cannot be had."""

    checksums: frozenset[str] = frozenset()
    ids: frozenset[str] = frozenset()

    @classmethod
    def of(cls, models: Iterable[Path], studies: Studies) -> Self:
        """Of the models in these folders and their forerunners. `studies` is already open."""
        checksums: set[str] = set()
        ids: set[str] = set()
        for model in models:
            records = _records_back_to_checksums(model)
            checksums.update(checksum for record in records for checksum in record.trained_on or ())
            named = {name for r in records if r.trained_on is None for name in r.data.get("training", ())}
            found = _checksums_at_home(model.resolve(), named, studies) if named else {}
            checksums.update(checksum for own in found.values() for checksum in own)
            ids |= named - found.keys()
        return cls(frozenset(checksums), frozenset(ids))

    def __bool__(self) -> bool:
        return bool(self.checksums or self.ids)

    def include(self, studies: Studies, subjects: Iterable[Subject]) -> bool:
        """Whether any phase of these subjects is among them."""
        return bool(self) and any(
            self._has(studies, phase) for subject in subjects for phase in subject.phases
        )

    def _has(self, studies: Studies, phase: Phase) -> bool:
        try:
            return phase.id in self.ids or image_checksum(studies, phase) in self.checksums
        except PleuraError:
            return False


def image_checksum(studies: Studies, phase: Phase) -> str:
    """The phase's checksum; from its label's record where that spares reading the image."""
    for version in reversed(studies.history(phase)):
        if version.image_checksum and version.image_signature == phase.signature:
            return version.image_checksum
    return studies.checksum(phase)


def _records_back_to_checksums(model: Path) -> Sequence[Verdict]:
    """A record with checksums covers its forerunners. One from an earlier release has only its own ids."""
    records: dict[Path, Verdict] = {}
    while model not in records and (record := read_record(model)):
        records[model] = record
        if record.trained_on is None:
            model = model.with_name(f"v{record.data.get('from_version', SHIPPED):04d}")
    return list(records.values())


def _checksums_at_home(model: Path, ids: Collection[str], studies: Studies) -> dict[str, set[str]]:
    """What the ids have stood for in the studies folder that holds the model, if one does."""
    found = {}
    if model.parent.parent.name == "models":
        home = studies if model.parents[2] == studies.path else Studies(model.parents[2])
        for phase_id in ids:
            with suppress(PleuraError):
                phase = home.phase(phase_id)
                earlier = {version.image_checksum for version in home.history(phase)} - {""}
                found[phase_id] = earlier | {image_checksum(home, phase)}
    return found
