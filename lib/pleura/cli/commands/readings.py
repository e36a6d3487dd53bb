import getpass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from pleura.cli.options import Output, StudiesOption
from pleura.errors import PleuraError

if TYPE_CHECKING:
    from pleura.studies.double_readings import DoubleReadings

app = typer.Typer(
    name="readings", help="Have subjects read a second time, blind to the first label.", no_args_is_help=True
)

Number = Annotated[int, typer.Argument(help="The reading's number, from `pleura readings list`.")]


@app.command()
def assign(
    reader: Annotated[str, typer.Argument(help="The login of the second reader.")],
    studies: StudiesOption,
    subject: Annotated[list[str] | None, typer.Option(help="A subject to read; may be repeated.")] = None,
    share: Annotated[
        float | None, typer.Option(help="A random share of the labelled subjects instead, such as 0.2.")
    ] = None,
    repeat: Annotated[
        bool, typer.Option("--repeat", help="Draw the share from the reader's own subjects.")
    ] = False,
    traced_as: Annotated[
        str, typer.Option(help="The name under which the reader saved labels before they had a login.")
    ] = "",
    start: Annotated[
        Literal["model", "nothing"], typer.Option(help="What the reader starts from.")
    ] = "model",
    seed: Annotated[int | None, typer.Option(help="Makes the random choice repeatable.")] = None,
) -> None:
    """Give a reader subjects to read independently.

    Example: pleura readings assign reader2 --studies scans --share 0.2
    """
    from pleura.annotation import assigning

    readings = _readings(studies)
    assigned = assigning.assign(
        readings, reader, assigned_by=getpass.getuser(),
        subjects=subject or [], share=share, repeat=repeat, traced_as=traced_as, start=start, seed=seed,
    )  # fmt: skip
    for reading in assigned:
        origin = f"model version {reading.model}" if reading.start == "model" else "nothing"
        print(f"Reading {reading.id}: {reading.reader} reads {reading.subject}, starting from {origin}.")
    names = assigning.tracers_without_login(readings.studies, map(readings.subject, assigned))
    if names and not traced_as:
        print(
            f"Labels saved by {' and '.join(names)} count as another person's. If they are {reader}'s own, "
            "close these readings, and assign them again with --subject and --traced-as."
        )


@app.command("list")
def list_readings(studies: StudiesOption) -> None:
    """List the readings, and how far each has come.

    Example: pleura readings list --studies scans
    """
    from pleura.studies.reading_store import progress_of

    readings = _readings(studies)
    for reading in readings.all():
        progress = "{labelled} of {phases} phases read, {settled} settled".format_map(
            progress_of(readings, reading)
        )
        about = (reading.id, readings.subject_id(reading), reading.reader, f"from {reading.start}")
        print(*about, reading.state, progress, sep="\t")
    if not readings.all():
        print("There are no readings.")


@app.command()
def finish(
    number: Number,
    studies: StudiesOption,
    undo: Annotated[bool, typer.Option("--undo", help="Let the reader go on.")] = False,
) -> None:
    """Mark a reading as finished, so that it no longer changes and can be compared.

    Example: pleura readings finish 3 --studies scans
    """
    readings = _readings(studies)
    print(f"Reading {number} is {(readings.resume if undo else readings.finish)(number).state}.")


@app.command()
def compare(number: Number, studies: StudiesOption, output: Output) -> None:
    """Show where the two readings of a subject differ: a page of pictures, and both labels for Slicer.

    Example: pleura readings compare 3 --studies scans -o reading3
    """
    from pleura.annotation.settling import Settlement
    from pleura.exchange.reading_comparison import write_comparison

    readings = _readings(studies)
    readings.studies.check_outside(output)
    settlement = Settlement(readings, number, getpass.getuser())
    page = write_comparison(readings, settlement.reading, list(settlement.pairs.values()), output)
    print(f"Wrote {page}, and both labels of each phase beside it.")


@app.command()
def settle(
    number: Number,
    studies: StudiesOption,
    take: Annotated[Literal["first", "second"] | None, typer.Option(help="The reading to keep.")] = None,
    except_for: Annotated[
        list[str] | None, typer.Option(help="A structure to take from the other reading; may be repeated.")
    ] = None,
    label: Annotated[Path | None, typer.Option(help="A label file to keep instead; needs --phase.")] = None,
    phase: Annotated[
        list[str] | None, typer.Option(help="Only the phase with this id. Default: all that are unsettled.")
    ] = None,
) -> None:
    """Settle on one label, which becomes the current, reviewed one. Both readings are kept.

    Example: pleura readings settle 3 --studies scans --take first --except-for spleen
    """
    from pleura.annotation.settling import Settlement, chosen_label
    from pleura.imaging.label_files import read_label

    if bool(take) == bool(label) or (label and (except_for or len(phase or []) != 1)):
        raise PleuraError("Give either --take first or --take second, or a --label with its one --phase.")
    readings = _readings(studies)
    structures = readings.studies.structures
    exceptions = [structures[name] for name in except_for or []]
    settlement = Settlement(readings, number, getpass.getuser())
    unsettled = [pair for pair in settlement.pairs.values() if pair.index not in settlement.reading.settled]
    if not (phase or unsettled):
        raise PleuraError("Every phase is settled already. To settle one anew, name it with --phase.")
    for pair in () if phase else unsettled:
        if corrected := ", ".join(structure.key for structure in settlement.corrected(pair)):
            raise PleuraError(
                f"The current label of {pair.phase.id} has corrections that are in neither reading "
                f"({corrected}), so nothing was settled. To replace them, settle it with --phase "
                f"{pair.phase.id}. To keep them, settle the other phases with --phase, and run "
                f"`pleura readings close {number}`."
            )
    for pair in list(map(settlement.pair, phase)) if phase else unsettled:
        if label:
            settled = read_label(label, pair.phase.grid, structures=structures)
        else:
            settled = chosen_label(pair, take or "first", exceptions)
        version = settlement.settle(pair, settled, settlement.base_version(pair))
        print(f"{pair.phase.id} is settled, as version {version.number}.")
    for phase_id in settlement.taken_over:
        print(f"Only {settlement.reading.reader} has read {phase_id}, so it now has their label, unreviewed.")
    print(f"Reading {number} is {settlement.reading.state}.")


@app.command()
def close(number: Number, studies: StudiesOption) -> None:
    """End a reading without settling it. Its labels stay, and its reader sees the ordinary label again.

    Example: pleura readings close 3 --studies scans
    """
    print(f"Reading {number} is {_readings(studies).close(number).state}.")


def _readings(studies: Path) -> "DoubleReadings":
    from pleura.studies.double_readings import DoubleReadings
    from pleura.studies.store import Studies

    return DoubleReadings(Studies(studies))
