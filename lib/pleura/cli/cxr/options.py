"""What several subcommands take."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

Images = Annotated[list[Path], typer.Argument(help="DICOM, PNG or JPEG files, or folders of them.")]
Table = Annotated[
    Path,
    typer.Argument(
        exists=True, dir_okay=False, help="A .csv or .xlsx table with the columns file, patient, label."
    ),
]
OutFile = Annotated[Path, typer.Option("--output", "-o", dir_okay=False, help="The CSV file to write.")]
OutFolder = Annotated[Path, typer.Option("--output", "-o", file_okay=False, help="The folder to write to.")]
Model = Annotated[
    Path | None,
    typer.Option(exists=True, file_okay=False, help="A model folder or a studies folder. [default: shipped]"),
]
Epochs = Annotated[float | None, typer.Option(min=0, help="Passes over the films. [default: the recipe's]")]
Minutes = Annotated[
    float | None, typer.Option(min=0, help="End each training after this long at the latest.")
]
Start = Annotated[str, typer.Option(help="The first weights: imagenet, shipped, or a model folder.")]
TestShare = Annotated[float, typer.Option(min=0, max=0.9, help="Patients kept back for `evaluate`.")]
OwnPatients = Annotated[
    bool,
    typer.Option("--each-film-own-patient", help="A film with no patient is the only one of its patient."),
]
Unchecked = Annotated[
    bool, typer.Option("--no-picture-check", help="Take every picture as an upright frontal chest film.")
]


class RecipeName(StrEnum):
    DEFAULT = "default"
    PAPER = "paper"
