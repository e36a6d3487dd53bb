import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from pleura.cli.options import Output

app = typer.Typer()


@app.command()
def construct(
    raw: Annotated[Path, typer.Argument(help="A DICOM folder, or a 4D file whose fourth axis is time.")],
    output: Output,
    phases: Annotated[
        int | None, typer.Option(help="By default, the frames in the usual breath, from 5 to 9.")
    ] = None,
    frame_seconds: Annotated[
        float | None,
        typer.Option(min=0.02, max=2.5, help="The time between frames, for velocities. DICOM has its own."),
    ] = None,
) -> None:
    """Build one breathing cycle from free-breathing slices.

    Writes the 4D image, frames.csv and signal.png.

    Example: pleura construct scanner-export -o cycle
    """
    from tqdm import tqdm

    from pleura.exchange.constructed import write_construction
    from pleura.motion.construction.construct import construct as build
    from pleura.motion.construction.raw import read_raw

    print("Reading the raw series...", file=sys.stderr)
    series = read_raw(raw)
    series = replace(series, frame_s=frame_seconds or series.frame_s)
    with tqdm(total=len(series.locations), unit="location", leave=False) as progress:
        construction = build(series, phases=phases, on_location=progress.update)
    files = write_construction(construction, series, raw, output)
    ends = f"EE is 0 and EI is {construction.template.inspiration}"
    print(f"Its frames are listed in {files.frames}.", file=sys.stderr)
    print(f"{files.image}: {len(construction.phases)} phases, {ends}. {construction.advice}")
