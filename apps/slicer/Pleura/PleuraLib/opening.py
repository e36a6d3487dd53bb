"""Fetching a subject: its images, its stored labels, and the annotator's drafts on top."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from PleuraLib.comparison import Comparison
from PleuraLib.cycle import Cycle, listed
from PleuraLib.drafts import Drafts, digest, purpose_of
from PleuraLib.drawing import Drawing
from PleuraLib.files import read_drawing, read_volume
from PleuraLib.grid import Grid, voxels_of
from PleuraLib.phase import Origin, Phase, Status, Work
from PleuraLib.problem import Problem
from PleuraLib.sequences import Sequences
from PleuraLib.server import Server, route
from PleuraLib.structures import Structures
from PleuraLib.tasks import Progress, in_thread


async def open_subject(
    scene: Any,
    server: Server,
    drafts_folder: Path,
    subject: str,
    progress: Progress,
    comparison: Comparison | None = None,
) -> tuple[Cycle, list[str]]:
    """The cycle, and sentences for the annotator. Nothing enters the scene until all has arrived."""
    listing = await server.ask("GET", route("subjects", subject))
    purpose = f"settling-{int(comparison.id)}" if comparison else purpose_of(listing)
    records, drafts = listing["phases"], Drafts(drafts_folder, server.user, purpose)
    volumes: list[Any] = []
    phases: list[Phase] = []
    notes = [record["withheld"] for record in records if record["withheld"]]
    for index, record in enumerate(records):
        progress(index, len(records))
        image = await server.request("GET", route("phases", record["id"], "image"))
        volumes.append(read_volume(image.file, ".nii.gz"))
        phases.append(await _phase(server, record, index, volumes[-1]))
        if comparison:
            await comparison.fetch(server, phases[-1])
    for phase, record in zip(phases, records):
        try:
            _restore_draft(phase, drafts, subject, record)
        except Problem as problem:
            notes.append(str(problem))
    cycle = Cycle(subject, phases, Sequences(scene, subject, volumes, Structures.of(listing)), server, drafts)
    cycle.reading, cycle.comparison = None if comparison else listing.get("reading"), comparison
    if cycle.reading:
        notes.insert(0, "This is an independent reading: you see no earlier label, and replace none.")
    if cycle.unsaved:
        notes.append(f"Restored your unsent work on {listed(cycle.unsaved)}.")
    unfinished = (phase.index for phase in phases if phase.status is not Status.APPROVED)
    cycle.sequences.go_to(next(unfinished, 0))
    return cycle, notes


async def stored_work(server: Server, phase: Phase, record: dict[str, Any]) -> tuple[Work, dict[str, Any]]:
    """The server's label, with its `version` and `states`. `record` is the phase as the server lists it."""
    if not record["version"] or record["withheld"]:
        return Work(Drawing.blank(phase.grid.shape), Origin.STORED), record
    label = await server.request("GET", route("phases", phase.id, "label"))
    drawing = read_drawing(label.file, phase.grid)
    confidence = {organ: value for organ, value in record["confidence"].items() if drawing.count(organ)}
    equivocal = frozenset(record["equivocal"]).intersection(confidence)
    return Work(drawing, Origin.STORED, confidence, equivocal, record.get("flags", {})), label.result


def conflict_sentence(phase: Phase, record: dict[str, Any]) -> str:
    author = record.get("author") or "Someone"
    return f"{phase.name}: {author} changed the label on the server meanwhile. Your edits are kept."


async def _phase(server: Server, record: dict[str, Any], index: int, volume: Any) -> Phase:
    grid = Grid.of(volume)
    image_digest = await in_thread(digest, voxels_of(volume.GetImageData()).tobytes())
    blank = Drawing.blank(grid.shape)
    phase = Phase(record["id"], index, grid, image_digest, Work(blank, Origin.STORED), blank)
    phase.work, stored = await stored_work(server, phase, record)
    phase.note_stored(phase.drawing, stored)
    phase.stored_stale = record["stale"]
    return phase


def _restore_draft(phase: Phase, drafts: Drafts, subject: str, record: dict[str, Any]) -> None:
    draft = drafts.load(subject, phase)
    if draft is None:
        return
    if draft.version != phase.version:
        # A proposal gives way to a newer label; and Slicer may have ended just as the label was taken.
        if not draft.work.is_annotators or draft.work.drawing == phase.drawing:
            drafts.update(subject, phase)
            return
        phase.conflict = conflict_sentence(phase, record)
    phase.work, phase.version, phase.seen, phase.right = draft
