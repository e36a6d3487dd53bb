from pathlib import Path
from typing import Annotated

import typer

from pleura.cli.cohort import Cohort
from pleura.cli.options import ModelOption, Output, Scheduler
from pleura.cli.printing import print_result

app = typer.Typer()


@app.command()
def propagate(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="PHASE...",
            help="The phases in order, or a 4D file or folder of them. Without --label: a studies folder.",
        ),
    ],
    output: Output,
    label: Annotated[Path | None, typer.Option(help="The label of one phase.")] = None,
    seed: Annotated[int | None, typer.Option("--from", help="The labelled phase, counting from 0.")] = None,
    method: Annotated[
        str, typer.Option(help="carry: move the label with the body. boxes: pass on only its boxes.")
    ] = "carry",
    fields: Annotated[
        bool, typer.Option("--fields", help="Also write each phase's displacement to the labelled one.")
    ] = False,
    model: ModelOption = None,
    scheduler: Scheduler = None,
) -> None:
    """Label a whole breathing cycle from one labelled phase, or every labelled subject of a studies folder.

    Example: pleura propagate child.nii.gz --label corrected.seg.nrrd --from 0 -o cycle
    """
    from pleura.batch.prediction import BatchPrediction

    with Cohort() as cohort:
        batch = BatchPrediction.with_model(output, model, cohort, scheduler, print_result)
        if label is not None and seed is not None:
            batch.propagate(files, label, seed, method=method, fields=fields)
        elif label is None and seed is None and not fields and len(files) == 1 and files[0].is_dir():
            batch.propagate_studies(files[0], method=method)
        else:
            raise typer.BadParameter("Give --label and --from, or else one studies folder and no --fields.")
