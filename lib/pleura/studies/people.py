"""Which subjects are one person: by `people.json`, by DICOM patient ID, or by their folder of visits."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from pleura.errors import PleuraError
from pleura.imaging.formats import extension_of, stem_of
from pleura.studies.folder import StudiesFolder, folded, read_json
from pleura.studies.subjects import Subject

PEOPLE_FILE = "people.json"


class People:
    """A key of `people.json` names a subject by its id, its file or folder, or one of its phases.

    Letter case and outer spaces count neither in keys nor in codes. `problems` has a sentence for each
    entry that cannot be used.
    """

    def __init__(self, folder: StudiesFolder, subjects: Sequence[Subject]) -> None:
        self._folder, self._subjects = folder, subjects
        self._codes: dict[str, str] = {}
        self._spellings: dict[str, str] = {}
        self._unmatched: dict[str, str] = {}
        self._faults: list[str] = []
        try:
            self._assign(read_json(folder.path / PEOPLE_FILE))
        except PleuraError as error:
            self._faults.append(str(error))
        self.problems = [*self._faults, *map(_matches_nothing, self._unmatched)]

    def of(self, subject: Subject) -> str:
        """The lab's code, else a pseudonym of the DICOM patient ID, else the folder of visits or the id."""
        if code := self._codes.get(subject.id) or self._codes_by_origin.get(_origin(subject)):
            return code
        if subject.patient_id:
            return self._folder.pseudonym(subject.patient_id)
        name = subject.visit_of or subject.id
        return self._spellings.get(folded(name), name)

    def check(self) -> None:
        """Raise if a fault in the file could put one person on both sides of a split."""
        faults = list(self._faults)
        if uncoded := [subject for subject in self._subjects if subject.id not in self._codes]:
            # A mistyped key matters only if its code would have joined its subject to another.
            codes = [*self._unmatched.values(), *self._codes.values(), *map(self.of, uncoded)]
            faults += [
                _matches_nothing(key) for key, code in self._unmatched.items() if codes.count(code) > 1
            ]
        if faults:
            raise PleuraError(f"{' '.join(faults)} Until then one person could both train and validate.")

    def _assign(self, entries: Mapping[str, object]) -> None:
        named = defaultdict(set)
        for subject in self._subjects if entries else ():
            for name in _names(subject):
                named[folded(name)].add(subject.id)
        ids = {folded(subject.id): {subject.id} for subject in self._subjects}
        for key, value in entries.items():
            if value is None or not str(value).strip():
                continue
            if not isinstance(value, str | int):
                self._faults.append(f"{PEOPLE_FILE}: the code of {key!r} is not a text. Correct it.")
                continue
            code = self._spellings.setdefault(folded(str(value)), str(value).strip())
            name = folded(stem_of(key.strip()) if extension_of(key.strip()) else key)
            name = name.replace("\\", "/").strip("/").replace("/", "_")
            matched = ids.get(folded(key)) or ids.get(name) or named.get(name, set())
            if not matched:
                self._unmatched[key] = code
            for subject_id in sorted(matched):
                if (other := self._codes.setdefault(subject_id, code)) != code:
                    self._faults.append(
                        f"{PEOPLE_FILE} makes {subject_id} both {other} and {code}. Keep one."
                    )

    @cached_property
    def _codes_by_origin(self) -> dict[tuple[str, str], str]:
        """A code for one of a patient's scans holds for the others, unless the lab tells them apart."""
        codes = defaultdict(set)
        for subject in self._subjects:
            if subject.id in self._codes and any(_origin(subject)):
                codes[_origin(subject)].add(self._codes[subject.id])
        return {origin: min(found) for origin, found in codes.items() if len(found) == 1}


def _origin(subject: Subject) -> tuple[str, str]:
    return subject.patient_id, subject.visit_of


def _names(subject: Subject) -> Iterator[str]:
    yield from (phase.id for phase in subject.phases)
    if subject.visit_of:
        yield subject.visit_of


def _matches_nothing(key: str) -> str:
    return f"{PEOPLE_FILE} names {key!r}, which is no subject. Correct or remove that entry."
