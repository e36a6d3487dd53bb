"""Approving phases, which submits them, and settling a conflict or two readings."""

from __future__ import annotations

from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple

from PleuraLib.changes import Change, describe
from PleuraLib.comparison import Comparison
from PleuraLib.cycle import Cycle, listed
from PleuraLib.drafts import purpose_of
from PleuraLib.files import drawing_file
from PleuraLib.history import Step
from PleuraLib.opening import conflict_sentence, stored_work
from PleuraLib.phase import Origin, Phase, Status, Work
from PleuraLib.problem import Problem
from PleuraLib.server import route
from PleuraLib.structures import in_words
from PleuraLib.tasks import Progress

# A refusal that concerns one phase: the others may still be taken.
_ABOUT_ONE_PHASE = (HTTPStatus.BAD_REQUEST, HTTPStatus.CONFLICT)


class _Approval(NamedTuple):
    """A phase as it was when approved. What is painted or seen while the phases go out is no part of it."""

    phase: Phase
    work: Work
    seen: list[str]
    unseen: list[str]
    scratch: list[str]

    @classmethod
    def of(cls, phase: Phase) -> _Approval:
        scratch = [segment.name for segment in phase.scratch if segment.mask.count]
        return cls(phase, phase.work, phase.seen_organs, phase.unseen, scratch)


async def approve(cycle: Cycle, phases: list[Phase], progress: Progress, *, review: bool = False) -> str:
    """An organ that has not been seen since it last changed is recorded as accepted unseen."""
    cycle.sync()
    empty = [phase for phase in phases if phase.drawing.is_blank]
    due = [phase for phase in phases if phase not in empty and _has_news(phase, review)]
    for phase in due:
        if phase.seen_organs or phase.work.is_annotators:
            # From here on it is safe from propagation, even if the server is away.
            cycle.put(phase, phase.work.having(Origin.APPROVED))
    taken, refusals = [], []
    for number, approval in enumerate([_Approval.of(phase) for phase in due]):
        progress(number, len(due))
        try:
            seen = len(approval.seen) == len(approval.work.drawing.traced) or approval.seen or False
            path = route("phases", approval.phase.id, "label")
            await _submit(cycle, approval, path, seen=seen, review=review and bool(approval.seen))
            taken.append(approval)
        except Problem as problem:
            refusals.append(approval.phase.conflict or f"{approval.phase.name}: {problem}")
            if problem.status not in _ABOUT_ONE_PHASE:
                refusals[-1] = f"{problem} Your work is kept: approve it again later."
                break
    if taken:
        await _note_stale(cycle)
    sentences = _outcome(taken) + [f"Nothing is in {listed(empty)}."] * bool(empty)
    if refusals:
        raise Problem(" ".join([*refusals, *sentences]))
    if not sentences and (unseen := [phase for phase in phases if phase.unseen]):
        return f"The server has this already, with unseen organs in {listed(unseen)}. Look at those first."
    return " ".join(sentences) or "The server has all of this already."


async def keep_mine(cycle: Cycle, phase: Phase, progress: Progress) -> str:
    """Submit over the other person's label, which stays in the server's history."""
    await _rebase(cycle, phase)
    return await approve(cycle, [phase], progress)


async def revert(cycle: Cycle, phase: Phase) -> str:
    """Go back to the server's label. Undo brings the annotator's back."""
    stored = await _rebase(cycle, phase)
    change = Change(phase.drawing, stored.drawing, phase.grid)
    # An earlier stored label is nobody's unsent work, so Undo has nothing to bring back.
    cycle.put(phase, stored, None if phase.work.origin is Origin.STORED else Step("reverting"))
    return f"{phase.name} is as the server has it. {describe([change])}".strip()


async def settle(cycle: Cycle, comparison: Comparison, phase: Phase) -> str:
    """Store the phase as the reviewed label. The server keeps both readings."""
    cycle.sync()
    comparison.readings_of(phase)
    approval = _Approval.of(phase)
    if approval.unseen:
        raise Problem(f"Look at {in_words(approval.unseen)} first. The montage shows all slices at once.")
    await _submit(cycle, approval, comparison.route(phase, "settled"))
    comparison.settled.add(phase.id)
    left = [other for other in cycle.phases if other.id in comparison.readings.keys() - comparison.settled]
    return f"Settled phase {phase.index}. " + (
        f"Still to settle: {listed(left)}." if left else "That was the last."
    )


async def finish_reading(cycle: Cycle, *, finished: bool) -> str:
    """Hand an independent reading to the reviewers, or take it back."""
    assert cycle.reading
    cycle.sync()
    if finished and cycle.unsaved:
        raise Problem(f"Approve your work on {listed(cycle.unsaved)} first.")
    await cycle.server.ask(
        "POST" if finished else "DELETE", route("readings", str(cycle.reading["id"]), "finish")
    )
    cycle.reading = {**cycle.reading, "state": "finished" if finished else "open"}
    return (
        "Your reading is finished, and a reviewer can compare it."
        if finished
        else "Your reading is open again."
    )


async def _rebase(cycle: Cycle, phase: Phase) -> Work:
    """Fetch the server's present label, and let the annotator's work count as edits to that."""
    stored, record = await stored_work(cycle.server, phase, await _record(cycle, phase))
    cycle.sync()
    phase.note_stored(stored.drawing, record)
    phase.conflict = ""
    if phase.work.is_annotators:
        cycle.put(phase, stored.edited(phase.drawing))
    return stored


async def _note_stale(cycle: Cycle) -> None:
    """A new label can make other phases stale. The approval stands even if this question fails."""
    with suppress(Problem):
        records = (await cycle.server.ask("GET", route("subjects", cycle.subject)))["phases"]
        stale = {record["id"]: record["stale"] for record in records}
        for phase in cycle.phases:
            phase.stored_stale = stale.get(phase.id, {})


def _has_news(phase: Phase, review: bool) -> bool:
    if phase.status in (Status.APPROVED, Status.PARTIAL, Status.UNSEEN):
        return any(
            review or organ not in phase.checked or organ in phase.stale for organ in phase.seen_organs
        )
    return True


def _outcome(taken: list[_Approval]) -> list[str]:
    whole = [a.phase for a in taken if not a.unseen]
    unseen = [a.phase for a in taken if a.unseen and len(a.unseen) == len(a.work.drawing.traced)]
    partly: dict[str, list[Phase]] = {}
    for approval in taken:
        if approval.phase not in whole + unseen:
            partly.setdefault(f"Submitted {{}} with {in_words(approval.unseen)} unseen.", []).append(
                approval.phase
            )
    groups = {"Submitted {}.": whole, **partly, "Accepted {} unseen.": unseen}
    return [sentence.format(listed(group)) for sentence, group in groups.items() if group]


async def _submit(cycle: Cycle, approval: _Approval, path: str, **params: Any) -> None:
    phase, work, _, unseen, scratch = approval
    if scratch:
        sentence = f"The segment “{scratch[0]}” is none of Pleura's. Move its voxels to one, or remove it."
        raise Problem(sentence, HTTPStatus.BAD_REQUEST)
    label = drawing_file(work.drawing, phase.grid)
    params["structures"] = list(cycle.structures.names)
    try:
        reply = await cycle.server.upload("PUT", path, [label], base_version=phase.version, **params)
    except Problem as problem:
        if problem.status == HTTPStatus.CONFLICT:
            record = await _record(cycle, phase)
            if record["version"] != phase.version:
                phase.conflict = conflict_sentence(phase, record)
        raise
    phase.note_stored(work.drawing, reply.result)
    confidence = {organ: value for organ, value in work.confidence.items() if organ in unseen}
    stored = Work(
        work.drawing, Origin.STORED, confidence, work.equivocal.intersection(confidence), work.flags
    )
    cycle.sync()
    cycle.put(phase, stored.edited(phase.drawing))


async def _record(cycle: Cycle, phase: Phase) -> dict[str, Any]:
    listing = await cycle.server.ask("GET", route("subjects", cycle.subject))
    if not cycle.comparison and purpose_of(listing) != purpose_of({"reading": cycle.reading}):
        # The server now answers from other labels than those on screen, and the two must not meet.
        raise Problem("An independent reading of this subject has begun or ended. Open the subject again.")
    for record in listing["phases"]:
        if record["id"] == phase.id:
            return dict(record)
    raise Problem(f"The server no longer has {phase.id}.")
