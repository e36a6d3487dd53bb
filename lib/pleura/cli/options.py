"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

StudiesOption = Annotated[Path, typer.Option("--studies", help="The studies folder.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")]
Subjects = Annotated[list[str] | None, typer.Option("--subject", help="Only this subject; may be repeated.")]
Predict = Annotated[
    bool, typer.Option("--predict", help="Run the model for every organ and phase that nobody has checked.")
]
Key = Annotated[
    Path | None,
    typer.Option("--key", help="The private key table. Default: <studies>-key.csv, beside the folder."),
]
ModelOption = Annotated[
    Path | None,
    typer.Option(
        "--model", help="A model folder, or a studies folder for its current model. Default: shipped."
    ),
]
Scheduler = Annotated[
    str | None,
    typer.Option(help="Run on Dask, and skip what is done: local, local:N, an address or a scheduler file."),
]
