"""`python main.py` in an app folder: serve the app, or try one of its tasks without a server."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from pleura.cli.commands.serve import Port, serve
from pleura.errors import PleuraError


class Trial(StrEnum):
    INFO = "info"
    INFER = "infer"
    BATCH_INFER = "batch_infer"
    SCORING = "scoring"
    TRAIN = "train"


def main(main_file: str) -> None:
    """`main_file` is the app's `main.py`."""
    app_dir = str(Path(main_file).absolute().parent)
    command = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

    @command.command()
    def run(
        studies: Annotated[Path, typer.Option("--studies", "-s", help="The studies folder.")],
        test: Annotated[
            Trial | None, typer.Option("--test", "-t", help="Do this instead of serving.")
        ] = None,
        model: Annotated[str, typer.Option("--model", "-m", help="The task's name; else the first.")] = "",
        image: Annotated[str, typer.Option(help="The id for infer; else the first image.")] = "",
        port: Port = 8000,
    ) -> None:
        """Serve this app on 127.0.0.1, or run one of its tasks and print the result."""
        if test is None:
            serve(studies, app_dir, port)
            return
        from pleura.server.launcher import load_app

        app = load_app(app_dir, studies, {})
        request = {"method" if test is Trial.SCORING else "model": model}
        if test is Trial.INFER:
            request["image"] = image or next(iter(app.datastore().list_images()), "")
        print(json.dumps(getattr(app, test)(request), indent=2, default=str))

    try:
        command()
    except (PleuraError, OSError) as error:
        sys.exit(f"Error: {error}")
