"""Choosing subjects for an independent reading, and a model that knows nothing of their labels."""

import math
import random
import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress

from pleura.errors import PleuraError
from pleura.studies.double_readings import DoubleReading, DoubleReadings, Start
from pleura.studies.folder import NotFoundError, folded
from pleura.studies.history import timestamp
from pleura.studies.reading_pairs import NO_READING, tracers
from pleura.studies.store import Studies
from pleura.studies.subjects import Subject
from pleura.studies.users import Users
from pleura.training.split import TrainingImages
from pleura.training.versions import SHIPPED, ModelVersions


def assign(
    readings: DoubleReadings,
    reader: str,
    *,
    assigned_by: str,
    subjects: Sequence[str] = (),
    share: float | None = None,
    repeat: bool = False,
    traced_as: str = "",
    start: Start = "model",
    seed: int | None = None,
) -> list[DoubleReading]:
    """Give a reader these subjects, or a random `share` of those that others have labelled.

    With `repeat`, the share is drawn from the subjects that the reader alone has labelled. What was saved
    under the name `traced_as` counts as the reader's work.
    """
    studies, reader = readings.studies, _login(readings.studies, reader)
    if bool(subjects) == (share is not None):
        raise PleuraError("Name the subjects to read again, or give a share of them, but not both.")
    _check_former_name(studies, traced_as)
    if share is None:
        chosen = [studies.subject(subject_id) for subject_id in dict.fromkeys(subjects)]
        for subject in chosen:
            _check_independent(studies, subject, reader, traced_as, repeat)
    else:
        chosen = _drawn(readings, reader, traced_as, share, repeat, seed)
    return readings.add(
        DoubleReading(
            subject=subject.id,
            image=studies.checksum(subject.phases[0]),
            reader=reader,
            start=start,
            model=untaught_model(studies, subject),
            assigned_by=assigned_by,
            assigned=timestamp(),
            traced_as=traced_as,
        )
        for subject in chosen
    )


def untaught_model(studies: Studies, subject: Subject) -> int:
    """The served version or, if it may have learnt from this person, the latest earlier one that has not."""
    studies.people.check()
    versions = ModelVersions(studies)
    served, records = versions.current(), {verdict.version: verdict for verdict in versions.all()}
    scans = [other for other in studies.subjects if studies.person(other) == studies.person(subject)]

    def is_known(number: int) -> bool:
        """Whether there is a record of all that it learnt from. An imported model brings none."""
        if number == SHIPPED:
            return True
        data = records[number].data if number in records else {}
        parent = data.get("from_version", SHIPPED)
        return "training" in data and parent < number and is_known(parent)

    earlier = [number for number in records if number and number < served and records[number].served]
    for number in [served, *reversed(earlier)]:
        if is_known(number) and not TrainingImages.of([versions.folder(number)], studies).include(
            studies, scans
        ):
            return number
    return SHIPPED


def _login(studies: Studies, name: str) -> str:
    logins = _logins(studies)
    if folded(name) in logins:
        return logins[folded(name)]
    login, folder = re.sub(r"[^\w.@-]+", "_", name.strip()).lstrip(".@-"), shlex.quote(str(studies.path))
    command = f"  pleura users add {login} --studies {folder}"
    if logins:
        raise NotFoundError(
            f"There is no login {name!r}. Choose from {', '.join(logins.values())}, or create it:\n{command}"
        )
    raise NotFoundError(
        f"There is no login {name!r}, and without logins the server cannot keep a reader blind. Run\n"
        f"{command}\n"
        "and the same for everyone else who uses this folder, with --reviewer for whoever will compare the "
        "readings. Then assign again. The server needs no restart, and Slicer will ask for the password."
    )


def tracers_without_login(studies: Studies, subjects: Iterable[Subject]) -> list[str]:
    """The names under which these were labelled that are nobody's login, and so may be anybody's."""
    saved = (
        version for subject in subjects for phase in subject.phases for version in studies.history(phase)
    )
    names = {folded(one.author) for one in saved if one.checked and one.source not in NO_READING}
    return sorted(names.difference(_logins(studies)))


def _logins(studies: Studies) -> dict[str, str]:
    """By their folded names."""
    return {folded(user.name): user.name for user in Users(studies).all()}


def _check_former_name(studies: Studies, name: str) -> None:
    if name and folded(name) not in (names := tracers_without_login(studies, studies.subjects)):
        raise PleuraError(
            f"{name!r} is not a name under which someone without a login has saved labels. Those are: "
            f"{', '.join(names) or 'none'}."
        )


def _former_name_hint(studies: Studies, subjects: Iterable[Subject]) -> str:
    names = " or ".join(map(shlex.quote, tracers_without_login(studies, subjects)))
    return (
        names and f" If they traced before they had a login, add --traced-as with their name then: {names}."
    )


def _tracers(studies: Studies, subject: Subject, reader: str = "", traced_as: str = "") -> set[str]:
    """Folded names, with the `reader` in place of `traced_as`."""
    names = set()
    for phase in subject.phases:
        # A label that was put in the folder has no history until it is pinned.
        with suppress(PleuraError):
            studies.pin(phase)
        names |= tracers(studies, phase)
    return {folded(reader) if traced_as and name == folded(traced_as) else name for name in names}


def _check_independent(studies: Studies, subject: Subject, reader: str, traced_as: str, repeat: bool) -> None:
    names = _tracers(studies, subject, reader, traced_as)
    if folded(reader) in names and len(names) > 1:
        raise PleuraError(
            f"{reader} has worked on {subject.id} with someone else, so their reading would be neither "
            "independent nor a repeat. Choose another reader or subject."
        )
    if repeat and folded(reader) not in names and not _has_read(studies, subject, reader):
        hint = _former_name_hint(studies, [subject])
        raise PleuraError(f"{reader} has not traced {subject.id}, so they cannot repeat it.{hint}")


def _has_read(studies: Studies, subject: Subject, reader: str) -> bool:
    return any(reading.is_by(reader) for reading in DoubleReadings(studies).of_subject(subject.id))


def _drawn(
    readings: DoubleReadings, reader: str, traced_as: str, share: float, repeat: bool, seed: int | None
) -> list[Subject]:
    if not 0 < share <= 1:
        raise PleuraError(f"A share lies above 0 and up to 1, such as 0.2 for a fifth, not {share:g}.")
    studies, name = readings.studies, folded(reader)
    read = {readings.subject_id(reading) for reading in readings.all() if reading.is_by(reader)}
    traced_by = {
        subject: _tracers(studies, subject, reader, traced_as)
        for subject in studies.subjects
        if subject.id not in read
    }
    pool = [
        s for s, names in traced_by.items() if (names == {name} if repeat else names and name not in names)
    ]
    if not pool:
        hint = _former_name_hint(studies, traced_by)
        raise PleuraError(
            f"There is no subject left that {reader} alone has labelled.{hint}"
            if repeat
            else f"There is no subject left that others have labelled and {reader} has not worked on."
        )
    drawn = random.Random(seed).sample(pool, max(1, math.ceil(round(share * len(pool), 9))))
    return [subject for subject in pool if subject in drawn]
