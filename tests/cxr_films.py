"""Drawn chest films for tests: two dark lungs, either of which may hold a bright cloud."""

import cv2
import numpy as np
import pydicom
from PIL import Image
from pydicom.uid import ComputedRadiographyImageStorage, ExplicitVRLittleEndian, generate_uid

from pleura.cxr.examples import FilmCase, FilmExample, digest_of
from pleura.cxr.labels import Read
from pleura.cxr.preprocessing import to_film
from pleura.cxr.radiograph import Radiograph


def chest(seed=0, read=Read.ABSENT, shape=(256, 256)):
    """Brightness from 0 to 1."""
    random = np.random.default_rng(seed)
    image = np.full((256, 256), 0.7, np.float32)
    for column, is_opaque in zip((76, 180), Read(read).lungs or (False, False), strict=True):
        cv2.ellipse(image, (column, 120), (38, 80), 0, 0, 360, 0.15, -1)
        if is_opaque:
            cv2.circle(image, (column, int(random.integers(100, 150))), 28, 0.85, -1)
    image = cv2.GaussianBlur(image, (0, 0), 3) + random.normal(0, 0.02, image.shape).astype(np.float32)
    return cv2.resize(image, shape[::-1]).clip(0, 1)


def case(seed, read, patient=None):
    read = Read(read)
    example = FilmExample(f"{seed}.png", patient or f"p{seed}", read.answer, read)
    film = to_film(Radiograph(chest(seed, read)))
    return FilmCase(example, film, digest_of(film))


def write_png(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((pixels * 255).astype(np.uint8)).save(path)
    return path


def write_dicom(path, stored, **tags):
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.is_little_endian, dataset.is_implicit_VR = True, False
    dataset.SOPClassUID, dataset.SOPInstanceUID = ComputedRadiographyImageStorage, generate_uid()
    dataset.Modality, dataset.PhotometricInterpretation = "CR", "MONOCHROME2"
    dataset.Rows, dataset.Columns = stored.shape
    dataset.SamplesPerPixel, dataset.PixelRepresentation = 1, 0
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = 16, 12, 11
    dataset.PixelData = stored.astype("<u2").tobytes()
    dataset.update(tags)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, write_like_original=False)
    return path
