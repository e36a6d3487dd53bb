"""Images that Pleura 0.1 read differently from today, the same at every run."""

import nibabel
import numpy as np
from pydicom import Dataset

from scanner import classic, enhanced, noise_phases, save

PHASES = noise_phases(4, (10, 12, 8))


def _save(datasets, folder):
    for dataset in datasets:
        dataset.StudyInstanceUID, dataset.SeriesInstanceUID = "1.2.3", f"1.2.3.{dataset.SeriesNumber}"
    save(datasets, folder / "export")


def unused_bits(folder):
    _save(classic([PHASES[0].with_array(PHASES[0].array | 0x8000)], BitsStored=12, HighBit=11), folder)


def lowered_flip_angle(folder, first=6):
    datasets = classic(PHASES[:2], "series a location", FlipAngle=50)
    for number, dataset in enumerate(datasets):
        dataset.FlipAngle -= number % 8 >= first
    _save(datasets, folder)


def two_halves(folder):
    lowered_flip_angle(folder, first=4)


def magnitude_and_phase(folder):
    [dataset] = enhanced(PHASES)
    for groups in dataset.PerFrameFunctionalGroupsSequence:
        groups.MRImageFrameTypeSequence = [item := Dataset()]
        is_magnitude = groups.FrameContentSequence[0].TemporalPositionIndex % 2
        item.ComplexImageComponent = "MAGNITUDE" if is_magnitude else "PHASE"
    _save([dataset], folder)


def two_series_apart(folder):
    datasets = classic(PHASES[:2], "series a phase")
    for number, dataset in enumerate(datasets):
        dataset.AcquisitionDate, dataset.AcquisitionTime = "20240506", ("100000", "100132")[number // 8]
    _save(datasets, folder)


def missing_end_slice(folder):
    _save(classic(PHASES[:1], ImagesInAcquisition=9), folder)


def mirrored_sform(folder, change=((-1, 0, 0, 9), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1))):
    image = nibabel.Nifti1Image(PHASES[0].array, None)
    image.header.set_qform(PHASES[0].affine, "scanner")
    image.header.set_sform(PHASES[0].affine @ np.array(change), "aligned")
    image.to_filename(folder / "a.nii.gz")


def sheared_sform(folder):
    mirrored_sform(folder, ((1, 0.01, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)))


IMAGES = {
    write.__name__: write
    for write in (
        *(unused_bits, lowered_flip_angle, two_halves, magnitude_and_phase, two_series_apart),
        *(missing_end_slice, mirrored_sform, sheared_sform),
    )
}
