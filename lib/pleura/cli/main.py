"""Gathers the commands, and turns errors into messages."""

import importlib
import io
import os
import pkgutil
import sys
from typing import Annotated

import typer

from pleura.cli import commands
from pleura.errors import PleuraError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    # Rich help is slow to import, and its tracebacks would print patients' data held in local variables.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(importlib.import_module(f"{commands.__name__}.{_module.name}").app)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"Pleura {version('pleura')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Segment a breathing cycle in dynamic MRI from one corrected phase."""


def main() -> None:
    # NumPy's idle threads would spin on the cores that torch needs. They start when it is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Windows writes redirected output in a code page that lacks most letters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (PleuraError, OSError) as error:
        sys.exit(f"Error: {error}")
