"""What the model does for the annotator. None of it saves a label, or replaces a stroke made meanwhile."""

from __future__ import annotations

from PleuraLib.changes import Change
from PleuraLib.cycle import Cycle, listed
from PleuraLib.drawing import Drawing, Missing
from PleuraLib.files import drawing_file
from PleuraLib.grid import Point
from PleuraLib.history import Step
from PleuraLib.jobs import Proposal, run_job
from PleuraLib.lung_volumes import lung_curves
from PleuraLib.phase import Origin, Phase, Status, Work
from PleuraLib.problem import Problem
from PleuraLib.server import route
from PleuraLib.structures import ORGANS, Structures, spoken
from PleuraLib.tasks import Progress


async def segment(cycle: Cycle, progress: Progress) -> str:
    """Propose the phase on screen. In one that is edited or approved, only its untraced organs."""
    cycle.sync()
    phase, step, seeds = cycle.current, Step("the segmentation"), _annotators_phases(cycle)
    untraced = phase.drawing.untraced(cycle.structures.names)
    if not untraced and (phase in seeds or phase.status is Status.APPROVED):
        return f"{phase.name} is edited or approved, so it stays. Show the boxes to redo one organ."
    if (
        cycle.reading
        and cycle.reading["start"] == "nothing"
        and all(p.drawing.is_blank for p in cycle.phases)
    ):
        return "This reading starts from nothing, so trace the first phase yourself."
    if seeds or not phase.drawing.is_blank:
        await _propagate(cycle, seeds, [phase], Origin.SEGMENTED, step, progress)
    else:
        # The server may have this one ready.
        work = phase.work
        reply = await cycle.server.request("POST", route("phases", phase.id, "segment"))
        _take(cycle, phase, work, Proposal.of(reply, phase), Origin.SEGMENTED, step)
    if not step.changes:
        return f"{phase.name} was left as it is."
    return " ".join([step.told(f"Segmented phase {phase.index}."), *remarks(phase, cycle.structures)])


async def propagate(cycle: Cycle, progress: Progress) -> str:
    """From the phase on screen and every edited or approved one, to the others."""
    cycle.sync()
    shown, seeds = cycle.current, _annotators_phases(cycle)
    if shown not in seeds and not shown.drawing.is_blank:
        seeds.append(shown)
    wanted = [phase for phase in cycle.phases if phase.takes_propagation and phase not in seeds]
    if not wanted:
        return "Every other phase is edited or approved, so none was changed. Carry organ reaches those too."
    step = Step("the propagation")
    if shown.work.origin is Origin.SEGMENTED:
        # Now that other phases rest on it, it belongs in the drafts with them.
        cycle.put(shown, shown.work.having(Origin.PROPAGATED), step)
    await _propagate(cycle, seeds, wanted, Origin.PROPAGATED, step, progress)
    arrived = [entry.phase for entry in step.entries if entry.phase in wanted]
    return step.told(f"Propagated to {listed(arrived)}.") if step.changes else "No phase was changed."


async def fetch_boxes(cycle: Cycle, phase: Phase) -> None:
    """DL-R's own, whatever the labels say."""
    found = await cycle.server.ask("POST", route("phases", phase.id, "segment"), query={"fresh": "true"})
    phase.boxes = found["boxes"]


async def most_doubtful(cycle: Cycle) -> tuple[Phase, str, Point]:
    """A lung whose volume is an outlier, else the least confident organ. Each call gives the next."""
    cycle.sync()
    doubts = {(p.index, organ): value for p in cycle.phases for organ, value in p.work.confidence.items()}
    doubts = {key: value for key, value in doubts.items() if cycle.phases[key[0]].drawing.count(key[1])}
    doubts |= {(c.outlier, c.lung): -1.0 for c in lung_curves(cycle.phases) if c.outlier is not None}
    if not doubts:
        raise Problem("No proposed organ is left to check.")
    if doubts.keys() <= cycle.visited:
        cycle.visited.clear()
    index, organ = min(doubts.keys() - cycle.visited, key=lambda doubt: (doubts[doubt], doubt))
    phase = cycle.phases[index]
    if organ not in ORGANS:
        # The server finds no doubtful place in an own structure, so its largest slice is shown.
        cycle.visited.add((index, organ))
        nothing = Drawing.blank(phase.grid.shape)
        return phase, organ, Change(nothing, phase.drawing, phase.grid).centre([organ]).tolist()
    path = route("phases", phase.id, "doubt")
    reply = await cycle.server.upload("POST", path, [drawing_file(phase.drawing, phase.grid)], organ=organ)
    cycle.visited.add((index, organ))
    return phase, organ, reply.result["point"]


def remarks(phase: Phase, structures: Structures) -> list[str]:
    """The organs of a phase that need attention."""
    names, drawing = structures.names, phase.drawing
    groups = {
        "Equivocal": [name for name in names if name in phase.work.equivocal],
        "Untraced": [] if drawing.is_blank else drawing.untraced(names),
        **{
            spoken(why.value).capitalize(): [n for n in names if drawing.missing.get(n) is why]
            for why in Missing
        },
    }
    for organ in phase.work.confidence:
        for reason in phase.work.flags.get(organ, ()):
            groups.setdefault(reason[:1].upper() + reason[1:].rstrip("."), []).append(organ)
    return [f"{title}: {', '.join(map(spoken, organs))}." for title, organs in groups.items() if organs]


def _annotators_phases(cycle: Cycle) -> list[Phase]:
    """The server adds the checked labels that it has."""
    return [phase for phase in cycle.phases if phase.work.is_annotators]


async def _propagate(
    cycle: Cycle, seeds: list[Phase], wanted: list[Phase], origin: Origin, step: Step, progress: Progress
) -> None:
    asked = {phase: phase.work for phase in wanted}

    def take(phase: Phase, proposal: Proposal) -> None:
        _take(cycle, phase, asked[phase], proposal, origin, step)

    with step:
        await run_job(cycle, {seed: seed.drawing for seed in seeds}, wanted, take, progress)


def _take(cycle: Cycle, phase: Phase, asked: Work, proposal: Proposal, origin: Origin, step: Step) -> None:
    """`asked` is the phase's work when the request was made."""
    if not cycle.is_still(phase, asked):
        return
    drawing, _, equivocal, flags = proposal
    if drawing == asked.drawing and (asked.is_annotators or asked.origin is Origin.STORED):
        return
    given = asked.drawing.known if asked.is_annotators else phase.checked
    confidence = {organ: value for organ, value in proposal.confidence.items() if organ not in given}
    if asked.is_annotators:
        confidence, flags = {**asked.confidence, **confidence}, {**asked.flags, **flags}
        work = Work(drawing, Origin.EDITED, confidence, asked.equivocal | equivocal, flags)
    else:
        work = Work(drawing, origin, confidence, equivocal.intersection(confidence), flags)
    cycle.put(phase, work, step)
