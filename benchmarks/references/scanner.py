"""Writes volumes as a scanner would, independently of the code under test."""

import random
from datetime import datetime, timedelta

import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import EnhancedMRImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid
from scipy.spatial.transform import Rotation

from pleura.imaging.volume import Volume

NAME, PATIENT_ID, BIRTH_DATE = "Testchild^Zebedee^Zoë", "MRN4471902", "20170314"
IDENTIFIERS = ("Testchild", "Zebedee", PATIENT_ID, BIRTH_DATE)
# The scan runs over midnight.
START = datetime(2024, 5, 6, 23, 59, 58)
SAGITTAL = np.array([[0, 0, -6, 40], [-1.5, 0, 0, 20], [0, -1.25, 0, 30], [0, 0, 0, 1]], float)


def noise_phases(count=3, shape=(10, 12, 5), *, tilt=(0, 0, 0), seed=0):
    affine = SAGITTAL.copy()
    affine[:3] = Rotation.from_euler("xyz", tilt, degrees=True).as_matrix() @ affine[:3]
    rng = np.random.default_rng(seed)
    return [Volume(rng.integers(0, 4000, shape).astype(np.uint16), affine) for _ in range(count)]


def classic(phases, layout="one series", *, study=None, patient_id=PATIENT_ID, number=5, **attributes):
    """One dataset a slice, phase by phase. Layouts: one series, series a phase, series a location."""
    study, frame_of_reference, series = study or generate_uid(), generate_uid(), {}
    datasets = []
    for phase, volume in enumerate(phases):
        slices = volume.array.shape[2]
        for k in range(slices):
            part = {"one series": 0, "series a phase": phase, "series a location": k}[layout]
            tick = k * len(phases) + phase if layout == "series a location" else phase * slices + k
            moment = START + timedelta(seconds=0.48 * tick)
            dataset = _image(MRImageStorage, volume.array[:, :, k : k + 1], study, patient_id)
            dataset.SeriesInstanceUID = series.setdefault(part, generate_uid())
            dataset.SeriesNumber, dataset.InstanceNumber = number + part, len(datasets) + 1
            dataset.FrameOfReferenceUID = frame_of_reference
            dataset.AcquisitionDate, dataset.AcquisitionTime = f"{moment:%Y%m%d}", f"{moment:%H%M%S.%f}"
            dataset.update(_geometry(volume, k) | {"EchoTime": 1.91, "RepetitionTime": 3.82} | attributes)
            datasets.append(dataset)
    return datasets


def enhanced(phases):
    """One multi-frame dataset, its frames shuffled and each with a rescale slope of its own."""
    order = [(phase, k) for phase in range(len(phases)) for k in range(phases[0].array.shape[2])]
    random.Random(0).shuffle(order)
    planes = np.stack([phases[phase].array[:, :, k] * 2 ** (k % 2) for phase, k in order], axis=2)
    dataset = _image(EnhancedMRImageStorage, planes, generate_uid(), PATIENT_ID)
    dataset.SeriesInstanceUID, dataset.FrameOfReferenceUID = generate_uid(), generate_uid()
    dataset.SeriesNumber, dataset.InstanceNumber, dataset.NumberOfFrames = 5, 1, len(order)
    shared = _geometry(phases[0], 0)
    dataset.SharedFunctionalGroupsSequence = _item(
        PlaneOrientationSequence=_item(ImageOrientationPatient=shared["ImageOrientationPatient"]),
        PixelMeasuresSequence=_item(PixelSpacing=shared["PixelSpacing"], SliceThickness=4),
    )
    dataset.PerFrameFunctionalGroupsSequence = [
        _item(
            PlanePositionSequence=_item(ImagePositionPatient=_geometry(phases[0], k)["ImagePositionPatient"]),
            FrameContentSequence=_item(TemporalPositionIndex=phase + 1, InStackPositionNumber=k + 1),
            PixelValueTransformationSequence=_item(RescaleSlope=0.5 ** (k % 2), RescaleIntercept=0),
        )[0]
        for phase, k in order
    ]
    return [dataset]


def save(datasets, folder, pattern="{}"):
    """Under names whose order says nothing. Returns the paths in the datasets' order."""
    numbers = random.Random(len(datasets)).sample(range(len(datasets)), len(datasets))
    paths = [folder / pattern.format(number) for number in numbers]
    for dataset, path in zip(datasets, paths, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(path, write_like_original=False)
    return paths


def _item(**attributes):
    item = Dataset()
    item.update(attributes)
    return [item]


def _geometry(volume, k):
    lps = np.diag([-1, -1, 1]) @ volume.affine[:3]
    spacing = np.linalg.norm(lps[:, :2], axis=0)
    return {
        "ImagePositionPatient": (lps @ [0, 0, k, 1]).round(5).tolist(),
        "ImageOrientationPatient": (lps[:, :2] / spacing).T.ravel().round(8).tolist(),
        "PixelSpacing": spacing[::-1].round(6).tolist(),
        # Not the spacing, on purpose.
        "SliceThickness": 4,
    }


def _image(sop_class, planes, study, patient_id):
    (dataset,) = _item(
        SOPClassUID=sop_class,
        SOPInstanceUID=generate_uid(),
        StudyInstanceUID=study,
        SpecificCharacterSet="ISO_IR 100",
        PatientName=NAME,
        PatientID=patient_id,
        PatientBirthDate=BIRTH_DATE,
        PatientSex="O",
        StudyDate=f"{START:%Y%m%d}",
        StudyTime="235000",
        StudyID="1",
        AccessionNumber="",
        Modality="MR",
        ImageType=["ORIGINAL", "PRIMARY", "M"],
        SeriesDescription="trufi",
        Columns=planes.shape[0],
        Rows=planes.shape[1],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=0,
        PixelData=planes.T.astype("<u2").tobytes(),
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.is_little_endian, dataset.is_implicit_VR = True, False
    return dataset
