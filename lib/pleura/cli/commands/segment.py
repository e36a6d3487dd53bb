from pathlib import Path
from typing import Annotated

import typer

from pleura.cli.cohort import Cohort
from pleura.cli.options import ModelOption, Output, Scheduler
from pleura.cli.printing import print_result

app = typer.Typer()


@app.command()
def segment(
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGE...", help="3D or 4D files, or folders of them or of DICOM.")
    ],
    output: Output,
    model: ModelOption = None,
    overlays: Annotated[
        bool, typer.Option("--overlays", help="Also draw each result in OUT/overlays.")
    ] = False,
    scheduler: Scheduler = None,
) -> None:
    """Segment the skin, lungs, kidneys, liver and spleen in each phase.

    OUT/summary.csv gets each organ's volume, confidence and flags. Own structures go to OUT/structures.

    Example: pleura segment child.nii.gz -o masks
    """
    from pleura.batch.prediction import BatchPrediction

    with Cohort() as cohort:
        batch = BatchPrediction.with_model(output, model, cohort, scheduler, print_result)
        batch.segment(images, overlays=overlays)
