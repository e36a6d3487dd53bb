from enum import StrEnum
from typing import Annotated

import typer

from pleura.cli.cohort import Cohort
from pleura.cli.options import Key, Output, Predict, StudiesOption, Subjects

app = typer.Typer()


class Format(StrEnum):
    NIFTI = "nifti"
    MASKS = "masks"
    SEG_NRRD = "seg-nrrd"
    SEQ_NRRD = "seq-nrrd"
    DICOM_SEG = "dicom-seg"
    NNUNET = "nnunet"


@app.command()
def export(
    studies: StudiesOption,
    output: Output,
    kind: Annotated[Format, typer.Option("--format")] = Format.NIFTI,
    subject: Subjects = None,
    predict: Predict = False,
    include_predicted: Annotated[
        bool, typer.Option("--include-predicted", help="Also export stored organs that nobody has checked.")
    ] = False,
    images: Annotated[bool, typer.Option("--images", help="Also write images/<id>.nii.gz.")] = False,
    organ: Annotated[
        list[str] | None, typer.Option(help="Only this organ or own structure; may be repeated.")
    ] = None,
    source: Annotated[
        str | None, typer.Option(help="dicom-seg: the DICOM folder or DICOMweb URL that was imported.")
    ] = None,
    store: Annotated[str | None, typer.Option(help="dicom-seg: also store to this DICOMweb URL.")] = None,
    key: Key = None,
) -> None:
    """Write labels for other programs. By default, only organs that a person has checked.

    OUT/manifest.csv says who checked each, when, and which model proposed it.

    Example: pleura export --studies studies --format seg-nrrd -o labels
    """
    from pleura.exchange.cycles import Cycles
    from pleura.exchange.export import ExportSettings, export_labels, organs_named
    from pleura.studies.structures_file import read_structures

    organs = organs_named(organ, read_structures(studies))
    settings = ExportSettings(kind.value, organs, include_predicted or predict, images, source, store, key)
    cycles = Cycles(studies, subject or [], predict=predict)
    with Cohort(cycles.problems) as cohort:
        print(
            f"Exported {export_labels(cycles, output, settings, cohort)} phase(s) to {output}. {cycles.note}"
        )
