"""Approving phases, which submits them, and settling a conflict with someone else's label."""

from __future__ import annotations

from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple

from PleuraLib.changes import Change, describe
from PleuraLib.cycle import Cycle, listed
from PleuraLib.files import drawing_file
from PleuraLib.history import Step
from PleuraLib.opening import conflict_sentence, stored_work
from PleuraLib.organs import in_words
from PleuraLib.phase import Origin, Phase, Status, Work
from PleuraLib.problem import Problem
from PleuraLib.server import route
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
        scratch = [segment.name for segment in phase.scratch if segment.is_painted]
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
            await _submit(cycle, approval, review=review and bool(approval.seen))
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


async def _submit(cycle: Cycle, approval: _Approval, *, review: bool) -> None:
    phase, work, seen, unseen, scratch = approval
    if scratch:
        sentence = f"The segment “{scratch[0]}” is none of Pleura's. Move its voxels to one, or remove it."
        raise Problem(sentence, HTTPStatus.BAD_REQUEST)
    try:
        reply = await cycle.server.upload(
            "PUT",
            route("phases", phase.id, "label"),
            [drawing_file(work.drawing, phase.grid)],
            base_version=phase.version,
            seen=len(seen) == len(work.drawing.traced) or seen or False,
            review=review,
        )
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
    for record in (await cycle.server.ask("GET", route("subjects", cycle.subject)))["phases"]:
        if record["id"] == phase.id:
            return dict(record)
    raise Problem(f"The server no longer has {phase.id}.")
