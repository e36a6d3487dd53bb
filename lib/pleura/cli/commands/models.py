from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pleura.cli.options import StudiesOption

if TYPE_CHECKING:
    from pleura.imaging.structures import OwnStructure

app = typer.Typer(name="models")


@app.callback(invoke_without_command=True)
def models(
    context: typer.Context,
    studies: Annotated[Path | None, typer.Option("--studies", help="The studies folder.")] = None,
    use: Annotated[
        int | None, typer.Option(min=0, help="Serve this version; 0 is the shipped model.")
    ] = None,
    kind: Annotated[str, typer.Option("--app", help="dmri or cxr.")] = "dmri",
) -> None:
    """List the model versions with their data and scores, roll back to one, or share one.

    Example: pleura models --studies studies --use 2
    """
    if command := context.invoked_subcommand:
        if studies or use is not None or kind != "dmri":
            context.fail(f"Give the options after `{command}`, which is for dMRI models.")
        return
    from pleura.studies.folder import StudiesFolder
    from pleura.training.versions import SHIPPED, ModelVersions

    if studies is None:
        context.fail("Missing option '--studies'.")
    if kind not in ("dmri", "cxr"):
        raise typer.BadParameter("Choose dmri or cxr.", param_hint="--app")
    folder = StudiesFolder(studies)
    versions = ModelVersions(folder, kind)
    if use is not None:
        if any(verdict.version == use and "imported" in verdict.data for verdict in versions.all()):
            from pleura.segmentation.model import Model
            from pleura.training.sharing import add_structures

            _print_added(add_structures(folder, Model.load(versions.folder(use)).structures))
        versions.use(use)
    marks = {versions.current(): " (served)"}
    print(f"Version {SHIPPED}{marks.get(SHIPPED, '')}: shipped with Pleura")
    for verdict in versions.all():
        data = {
            name: f"{len(value)} image{'s' * (len(value) != 1)}" if isinstance(value, list) else value
            for name, value in verdict.data.items()
            if name not in ("imported", "forerunners")
        }
        origin = ", imported" * ("imported" in verdict.data)
        print(f"Version {verdict.version}{marks.get(verdict.version or 0, '')}: {verdict.time}{origin}")
        print(f"  {verdict.reason}")
        print("  " + ", ".join(f"{name} {value}" for name, value in data.items()))
        print("  " + ", ".join(f"{name} {value:.3f}" for name, value in verdict.scores.items()))


@app.command("export")
def export_model(
    studies: StudiesOption,
    output: Annotated[
        Path, typer.Option("--output", "-o", dir_okay=False, help="The file to write, such as model.zip.")
    ],
    version: Annotated[int | None, typer.Option(min=0, help="Default: the served version.")] = None,
) -> None:
    """Write a dMRI model as one file for another hospital. It holds no subject ids, names or dates.

    Example: pleura models export --studies scans -o model.zip
    """
    from pleura.studies.folder import StudiesFolder
    from pleura.training import sharing

    number, model = sharing.export_model(StudiesFolder(studies), output, version)
    own = "".join(f", {structure.key}" for structure in model.structures)
    print(f"Wrote version {number} to {output}. It outlines the seven organs{own}.")


@app.command("import")
def import_model(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="From `pleura models export`.")],
    studies: StudiesOption,
) -> None:
    """Take in a shared model, score it on this folder's validation labels, and serve it if it is better.

    Example: pleura models import model.zip --studies scans
    """
    from pleura.studies.store import Studies
    from pleura.training import sharing

    verdict, added = sharing.import_model(Studies(studies), file)
    print(f"Version {verdict.version}: {verdict.reason}")
    for name, score in verdict.scores.items():
        print(f"  {name}: Dice {score:.3f}, against {verdict.previous_scores[name]:.3f} before")
    _print_added(added)
    if not verdict.served:
        print(f"To serve it all the same, run `pleura models` with --use {verdict.version}.")


def _print_added(structures: Sequence["OwnStructure"]) -> None:
    if structures:
        print(f"The studies folder now also has: {', '.join(structure.key for structure in structures)}.")
