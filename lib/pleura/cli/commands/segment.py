from pathlib import Path
from typing import Annotated

import typer

from pleura.cli.options import ModelOption, Output, Scheduler
from pleura.cli.output import prediction_paths, write_predictions
from pleura.errors import PleuraError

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

    Example: pleura segment child.nii.gz -o masks
    """
    from pleura.cli.predicting import segmenter_of, segmenting
    from pleura.studies.discovery import find_subjects
    from pleura.training.versions import PinnedModel

    subjects, problems = find_subjects(images)
    phases = [phase for subject in subjects for phase in subject.phases]
    if not phases and not problems:
        raise PleuraError(f"There are no images in {', '.join(map(str, images))}.")
    paths = prediction_paths(output, phases)
    pinned = PinnedModel.of(model)
    # A damaged model is one error, not one for each phase.
    segmenter_of(pinned)
    pictures = {name: output / "overlays" / f"{name}.png" for name in paths if overlays}
    tasks = [segmenting(pinned, phase, paths[phase.id], pictures.get(phase.id)) for phase in phases]
    write_predictions(tasks, scheduler, output, problems)
