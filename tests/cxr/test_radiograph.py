import io

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.encaps import encapsulate
from pydicom.uid import JPEG2000Lossless, JPEGBaseline8Bit

from cxr_films import chest, write_dicom, write_png
from pleura.cxr.preprocessing import read_film, to_film, with_gamma
from pleura.cxr.radiograph import Radiograph, read_radiograph
from pleura.errors import PleuraError

STORED = (chest(0, "left", (300, 260)) * 4095).astype(np.uint16)
EXPECTED = (STORED - STORED.min()) / np.ptp(STORED)


@pytest.mark.parametrize(
    ("stored", "tags"),
    [
        (STORED, {}),
        (4095 - STORED, {"PhotometricInterpretation": "MONOCHROME1"}),
        (4095 - STORED, {"RescaleSlope": -2, "RescaleIntercept": 100}),
        (STORED[:, ::-1], {"PatientOrientation": ["R", "F"]}),
        (np.rot90(STORED), {"PatientOrientation": ["F", "R"]}),
        (STORED, {"ViewPosition": "PA", "SeriesDescription": "Chest lateral"}),
        (STORED, {"SeriesDescription": "Chest PA and lateral", "BodyPartExamined": "CHESTABDOMEN"}),
    ],
)
def test_dicom_is_read_as_a_viewer_shows_it(tmp_path, stored, tags):
    pixels = read_radiograph(write_dicom(tmp_path / "IM1", stored, **tags)).pixels
    np.testing.assert_allclose(pixels, EXPECTED, atol=1e-5)


def test_the_window_applies_before_inversion(tmp_path):
    tags = {"WindowCenter": [1000, 50], "WindowWidth": [1000, 10], "PhotometricInterpretation": "MONOCHROME1"}
    pixels = read_radiograph(write_dicom(tmp_path / "a.dcm", STORED, **tags)).pixels
    np.testing.assert_allclose(pixels, 1 - ((STORED - 500.0) / 1000).clip(0, 1), atol=0.05)


@pytest.mark.parametrize(("syntax", "codec"), [(JPEGBaseline8Bit, "JPEG"), (JPEG2000Lossless, "JPEG2000")])
def test_compressed_dicom(tmp_path, syntax, codec):
    dataset = pydicom.dcmread(
        write_dicom(tmp_path / "a.dcm", STORED, BitsAllocated=8, BitsStored=8, HighBit=7)
    )
    frame = io.BytesIO()
    Image.fromarray((STORED // 16).astype(np.uint8)).save(frame, codec, quality=95, no_jp2=True)
    dataset.PixelData = encapsulate([frame.getvalue()])
    dataset["PixelData"].is_undefined_length = True
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(tmp_path / "a.dcm")
    assert np.abs(read_radiograph(tmp_path / "a.dcm").pixels - EXPECTED).mean() < 0.01


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"ViewPosition": "LL"}, "lateral"),
        ({"SeriesDescription": "chest_lat"}, "lateral"),
        ({"PatientOrientation": ["A", "F"]}, "lateral"),
        ({"Modality": "CT"}, "modality is CT"),
        ({"BodyPartExamined": "KNEE"}, "not the chest"),
        ({"NumberOfFrames": 2}, "2 frames"),
        ({"Rows": 60000, "Columns": 60000}, "at most"),
        ({"PixelData": b"12"}, "cannot be decoded"),
    ],
)
def test_refusals_name_their_cause(tmp_path, tags, cause):
    with pytest.raises(PleuraError, match=cause):
        read_radiograph(write_dicom(tmp_path / "a.dcm", STORED, **tags))


def test_bit_depth_and_colour_leave_the_film_alone(tmp_path):
    levels = (STORED // 16).astype(np.uint8)
    Image.fromarray(levels).save(tmp_path / "8.png")
    Image.fromarray(levels.astype(np.uint16) * 257).save(tmp_path / "16.PNG")
    Image.fromarray(levels).convert("RGBA").save(tmp_path / "colour.png")
    for name in ("16.PNG", "colour.png"):
        assert np.abs(read_film(tmp_path / name).astype(int) - read_film(tmp_path / "8.png")).max() <= 1


def test_bad_pictures(tmp_path):
    (tmp_path / "text.png").write_text("not a picture")
    (tmp_path / "cut.png").write_bytes(write_png(tmp_path / "whole.png", chest()).read_bytes()[:900])
    write_png(tmp_path / "blank.png", np.zeros((99, 99)))
    write_png(tmp_path / "icon.png", chest(shape=(16, 16)))
    for name, cause in {
        "text": "not a DICOM",
        "cut": "decoded",
        "blank": "blank",
        "icon": "16 by 16",
    }.items():
        with pytest.raises(PleuraError, match=cause):
            read_radiograph(tmp_path / f"{name}.png")


def test_films_have_a_flat_histogram_whatever_the_exposure():
    film = to_film(Radiograph(chest()))
    np.testing.assert_allclose(np.percentile(film, (25, 50, 75)), (64, 128, 191), atol=2)
    assert np.abs(to_film(Radiograph(chest() ** 1.7)).astype(int) - film).max() <= 2
    np.testing.assert_allclose(with_gamma(np.array([0, 51, 255])), (0, 0.2**1.5, 1), rtol=1e-6)


def test_the_volume_has_the_patients_right_lung_on_their_right():
    volume = Radiograph(chest(0, "right")).volume().canonical().array[:, 0]
    assert volume[128:].mean() > volume[:128].mean()


def test_real_dicom(real_data):
    folder = real_data / "cxr" / "dicom"
    for path in folder.glob("*.dcm"):
        film = read_film(path)
        # The spine and heart are brighter than the upper lungs.
        assert film[90:200, 115:140].mean() > film[60:110, 60:100].mean(), path.name


def test_no_warning_names_a_compressed_file_that_is_cut_short(tmp_path):
    path = write_dicom(tmp_path / "SMITH_John" / "IM1", STORED)
    dataset = pydicom.dcmread(path)
    dataset.file_meta.TransferSyntaxUID = JPEG2000Lossless
    dataset.PixelData = encapsulate([dataset.PixelData])
    dataset["PixelData"].is_undefined_length = True
    dataset.save_as(path)
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.warns(UserWarning, match="End of") as warned, pytest.raises(PleuraError, match="cut short"):
        read_radiograph(path)
    assert not any("SMITH" in str(warning.message) for warning in warned)
