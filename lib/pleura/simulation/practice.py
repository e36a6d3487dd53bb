"""The tutorial's data: simulated visits as a scanner exports them, the lab's tables, and one label."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid

from pleura.errors import PleuraError
from pleura.files import move, scratch_folder
from pleura.imaging.label_files import write_label
from pleura.imaging.volume import RAS_TO_LPS, Volume
from pleura.simulation.phantom import breathing_child
from pleura.tables import write_table

SHAPE, SPACING, PHASES = (160, 160, 35), (2.0, 2.0, 6.0), 4
BREATH_MS = 2800


class PracticeVisit(NamedTuple):
    patient_id: str
    child: str
    visit: str
    study_date: str
    age: float
    sex: str
    group: str
    seed: int
    curved_spine: bool
    excursion_mm: float


VISITS = (
    PracticeVisit("SIM001", "c01", "pre", "2024-03-04", 6.5, "F", "surgery", 1, True, 9),
    PracticeVisit("SIM001", "c01", "post", "2024-09-02", 7.0, "F", "surgery", 1, False, 14),
    PracticeVisit("SIM002", "c02", "v1", "2024-05-06", 7.1, "M", "control", 2, False, 15),
)
_TABLES = {
    "codes.csv": ("patient_id", "child", "visit", "study_date"),
    "children.csv": ("person", "visit", "age", "sex", "group"),
}


def write_practice_data(folder: Path) -> None:
    """Write a new folder with `dicom/`, `codes.csv`, `children.csv` and `corrected.seg.nrrd`.

    The last is the true label of the first visit's first phase.
    """
    if folder.exists():
        raise PleuraError(f"{folder} exists already. Name a new folder.")
    with scratch_folder(folder.absolute().parent) as scratch:
        new = scratch / "new"
        for number, visit in enumerate(VISITS, 1):
            cycle = breathing_child(
                visit.seed,
                phases=PHASES,
                shape=SHAPE,
                spacing=SPACING,
                curved_spine=visit.curved_spine,
                excursion_mm=visit.excursion_mm,
            )
            _write_series([image for image, _ in cycle], visit, new / "dicom" / f"study{number}")
            if number == 1:
                write_label(cycle[0][1], new / "corrected.seg.nrrd")
        facts = [visit._asdict() | {"person": visit.child} for visit in VISITS]
        for name, columns in _TABLES.items():
            write_table(new / name, columns, [[row[column] for column in columns] for row in facts])
        move(new, folder)


def _write_series(phases: Sequence[Volume], visit: PracticeVisit, folder: Path) -> None:
    """A file for each slice of each phase."""
    affine, (columns, rows, slices) = RAS_TO_LPS @ phases[0].affine, phases[0].grid.shape
    spacing = phases[0].grid.spacing
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    image.is_little_endian, image.is_implicit_VR = True, False
    image.SOPClassUID, image.Modality, image.ImageType = MRImageStorage, "MR", ["ORIGINAL", "PRIMARY", "M"]
    image.PatientName, image.PatientID = f"Simulated^{visit.patient_id}", visit.patient_id
    image.PatientBirthDate, image.PatientSex = "", visit.sex
    image.StudyDate, image.StudyTime = visit.study_date.replace("-", ""), "090000"
    image.StudyID, image.AccessionNumber = "1", ""
    image.StudyInstanceUID, image.SeriesInstanceUID = generate_uid(), generate_uid()
    image.FrameOfReferenceUID = generate_uid()
    image.SeriesNumber, image.SeriesDescription = 1, "simulated bSSFP"
    image.NumberOfTemporalPositions = len(phases)
    image.ImageOrientationPatient = (affine[:3, :2] / spacing[:2]).T.ravel().round(6).tolist()
    image.PixelSpacing, image.SliceThickness = spacing[1::-1].round(6).tolist(), round(spacing[2], 6)
    image.Rows, image.Columns = rows, columns
    image.SamplesPerPixel, image.PhotometricInterpretation = 1, "MONOCHROME2"
    image.BitsAllocated, image.BitsStored, image.HighBit, image.PixelRepresentation = 16, 16, 15, 0
    folder.mkdir(parents=True)
    for number, (phase, index) in enumerate(np.ndindex(len(phases), slices), 1):
        image.SOPInstanceUID, image.InstanceNumber = generate_uid(), number
        image.TemporalPositionIdentifier, image.TriggerTime = phase + 1, BREATH_MS * phase // len(phases)
        image.ImagePositionPatient = (affine @ [0, 0, index, 1])[:3].round(4).tolist()
        image.PixelData = phases[phase].array[:, :, index].T.astype("<u2").tobytes()
        image.save_as(folder / f"IM{number:04d}.dcm", write_like_original=False)
