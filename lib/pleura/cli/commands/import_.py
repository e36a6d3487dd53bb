from pathlib import Path
from typing import Annotated

import typer

from pleura.cli.cohort import Cohort
from pleura.cli.options import Key, StudiesOption

app = typer.Typer()
sources = typer.Typer(no_args_is_help=True)
app.add_typer(
    sources,
    name="import",
    help="Bring in scans and tracings.\n\nExample: pleura import dicom export --studies studies",
)

DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Show what would be imported, and change nothing.")
]
Overlays = Annotated[Path, typer.Option(help="Where a dry run draws its overlays.")]
Replace = Annotated[bool, typer.Option("--replace", help="Import over organs that a person has checked.")]
PREVIEW = Path("import-preview")


@sources.command()
def dicom(
    source: Annotated[str, typer.Argument(help="A folder, a DICOMDIR or a DICOMweb URL.")],
    studies: StudiesOption,
    codes: Annotated[
        Path | None, typer.Option(help="A .csv or .xlsx table: patient_id, child, visit, study_date.")
    ] = None,
    child: Annotated[str, typer.Option(help="The lab's code, if the source holds one child.")] = "",
    visit: Annotated[str, typer.Option(help="The lab's code, if the source holds one visit.")] = "",
    match: Annotated[
        list[str] | None, typer.Option(help="KEYWORD=VALUE for a DICOMweb search; may be repeated.")
    ] = None,
    allow_incomplete: Annotated[
        bool, typer.Option("--allow-incomplete", help="Import a scan that lacks its first or last slices.")
    ] = False,
    key: Key = None,
    dry_run: DryRunOption = False,
) -> None:
    """Import DICOM images under codes or pseudonyms. A raw series is built into a cycle.

    Example: pleura import dicom export --studies studies --child c017 --visit baseline
    """
    from pleura.exchange.importer import open_importer
    from pleura.exchange.keys import Codes
    from pleura.exchange.scan_import import ScanImport

    lab_codes = Codes(codes, child, visit)
    importer = open_importer(studies, dry_run=dry_run, overlays=PREVIEW, key=key)
    with Cohort() as cohort:
        lines = ScanImport(importer, lab_codes, cohort, allow_incomplete).run(source, match or [])
        _show(lines, dry_run, key=importer.keys.path)


@sources.command()
def masks(
    file: Annotated[
        Path, typer.Argument(help="A mask (NIfTI, NRRD, DICOM images, SEG or RTSTRUCT), or a table of masks.")
    ],
    studies: StudiesOption,
    subject: Annotated[str, typer.Option(help="The subject that a single mask belongs to.")] = "",
    phase: Annotated[str, typer.Option(help="Its phase: a number from 0, or a name such as EE.")] = "",
    pairs: Annotated[
        list[str] | None,
        typer.Option("--map", help="SEGMENT=ORGAN, by name, value or code; or ORGAN for a one-organ mask."),
    ] = None,
    replace: Replace = False,
    dry_run: DryRunOption = False,
    overlays: Overlays = PREVIEW,
) -> None:
    """Import existing tracings. A table has the columns file, subject, phase, organ and value.

    Example: pleura import masks ee.nii.gz --studies studies --subject c017_v1 --phase 0 --map 1=liver
    """
    from pleura.exchange.importer import open_importer
    from pleura.exchange.mask_import import import_masks, masks_to_import

    phases = masks_to_import(studies, file, subject, phase, pairs or [])
    importer = open_importer(studies, dry_run=dry_run, overlays=overlays, replace=replace)
    with Cohort() as cohort:
        _show(import_masks(phases, importer, cohort), dry_run, overlays=overlays)


@sources.command()
def dmri_vgc(
    folder: Path,
    studies: StudiesOption,
    key: Key = None,
    replace: Replace = False,
    dry_run: DryRunOption = False,
    overlays: Overlays = PREVIEW,
) -> None:
    """Import the dMRI-VGC set: end-expiration and end-inspiration images with their masks.

    Example: pleura import dmri-vgc dMRI-VGC --studies studies --dry-run
    """
    from pleura.exchange.importer import open_importer
    from pleura.exchange.public_sets import find_vgc_children, import_vgc

    children = find_vgc_children(folder)
    importer = open_importer(studies, dry_run=dry_run, overlays=overlays, key=key, replace=replace)
    with Cohort() as cohort:
        _show(
            import_vgc(children, folder, importer, cohort), dry_run, overlays=overlays, key=importer.keys.path
        )


@sources.command()
def totalsegmentator(
    folder: Path,
    studies: StudiesOption,
    replace: Replace = False,
    dry_run: DryRunOption = False,
    overlays: Overlays = PREVIEW,
) -> None:
    """Import the TotalSegmentator MRI set with the masks of the folder's structures.

    Example: pleura import totalsegmentator TotalsegmentatorMRI --studies studies
    """
    from pleura.exchange.importer import open_importer
    from pleura.exchange.public_sets import find_totalsegmentator_cases, import_totalsegmentator

    cases = find_totalsegmentator_cases(folder)
    importer = open_importer(studies, dry_run=dry_run, overlays=overlays, replace=replace)
    with Cohort() as cohort:
        _show(import_totalsegmentator(cases, importer, cohort), dry_run, overlays=overlays)


def _show(lines: list[str], dry_run: bool, *, overlays: Path | None = None, key: Path | None = None) -> None:
    for line in lines:
        print(line)
    if dry_run:
        print("Dry run: nothing was imported." + (f" Overlays are in {overlays}." if overlays else ""))
    elif key and lines:
        print(f"Keep the key table private: {key}")
