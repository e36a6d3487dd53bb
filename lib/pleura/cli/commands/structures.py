from typing import Annotated

import typer

from pleura.cli.options import StudiesOption

app = typer.Typer()
commands = typer.Typer(no_args_is_help=True)
app.add_typer(
    commands,
    name="structures",
    help="Trace more than the seven organs.\n\nExample: pleura structures add heart --studies scans",
)


@commands.command()
def add(
    name: Annotated[str, typer.Argument(help="Such as heart or left_hemidiaphragm.")],
    studies: StudiesOption,
    sheet: Annotated[
        bool | None,
        typer.Option(
            "--sheet/--solid",
            help="A sheet is one or two voxels thick. Default: a diaphragm is one, and all else is solid.",
            show_default=False,
        ),
    ] = None,
    colour: Annotated[
        str | None, typer.Option("--colour", "--color", help="'#ff8800', 255,136,0 or a name such as orange.")
    ] = None,
    terminology: Annotated[
        str | None, typer.Option(help="SCHEME:CODE:MEANING[:left|right], such as SCT:80891009:Heart.")
    ] = None,
) -> None:
    """Give a studies folder a structure of the lab's own. It may overlap organs and other structures.

    Example: pleura structures add left_hemidiaphragm --studies scans
    """
    from pleura.studies.folder import StudiesFolder
    from pleura.studies.structures_file import add_structure

    added = add_structure(
        StudiesFolder(studies), name, is_sheet=sheet, colour=colour, terminology=terminology
    )
    print(f"Added {added.key}, {'a sheet' if added.is_sheet else 'a solid structure'}.")


@commands.command()
def remove(name: str, studies: StudiesOption) -> None:
    """Remove an own structure that no current label traces or marks.

    Example: pleura structures remove haert --studies scans
    """
    from pleura.studies.store import Studies
    from pleura.studies.structure_removal import remove_structure

    print(f"Removed {remove_structure(Studies(studies), name).key}.")


@commands.command("list")
def list_structures(studies: StudiesOption) -> None:
    """List the structures, each with its kind, colour and terminology.

    Example: pleura structures list --studies scans
    """
    from pleura.imaging.organs import Organ
    from pleura.studies.folder import StudiesFolder
    from pleura.studies.structures_file import read_structures

    table = read_structures(StudiesFolder(studies).path)
    width = max(map(len, table.names))
    for structure in table:
        kind = "organ" if isinstance(structure, Organ) else "sheet" if structure.is_sheet else "solid"
        side = [structure.terms.side.meaning.lower()] if structure.terms.side else []
        code = ":".join([*structure.terms.type, *side])
        print(structure.key.ljust(width), kind, f"#{bytes(structure.colour).hex()}", code, sep="  ")
