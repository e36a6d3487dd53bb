"""Only breathing makes a cycle, and nothing is left out without a word."""

import numpy as np
import pytest
from pydicom.uid import ImplicitVRLittleEndian, generate_uid

from pleura.errors import PleuraError
from pleura.imaging.dicom.headers import read_frames
from pleura.imaging.dicom.scans import files_under, find_scans, only_scan
from pleura.motion.construction.raw import read_raw
from pleura.notices import PassedOver
from scanner import IDENTIFIERS, classic, enhanced, noise_phases, save


def scans_of(datasets, folder):
    save(datasets, folder)
    scans, problems = find_scans(files_under(folder))
    assert len({scan.id for scan in scans}) == len(scans)
    assert not any(text in problem for problem in problems for text in IDENTIFIERS)
    return scans, problems


def sizes(datasets, folder):
    """The slices and phases of each scan."""
    scans, problems = scans_of(datasets, folder)
    assert not problems
    return sorted((len(scan.locations), len(scan.phases)) for scan in scans)


def put(dataset, attribute, value):
    """A public attribute by its keyword, or a private one as (group, creator, element, VR)."""
    if isinstance(attribute, str):
        setattr(dataset, attribute, value)
    else:
        dataset.private_block(*attribute[:2], create=True).add_new(*attribute[2:], value)


def at_second(datasets, second):
    for dataset in datasets:
        dataset.AcquisitionDate, dataset.AcquisitionTime = (
            "20240506",
            f"10{second // 60:02d}{second % 60:02d}",
        )


@pytest.mark.parametrize("layout", ["series a location", "one series"])
@pytest.mark.parametrize(
    "change", [{"FlipAngle": 49}, {"FlipAngle": 41}, {"EchoTime": 2.0, "RepetitionTime": 4}]
)
def test_locations_whose_protocol_the_scanner_changed_stay_in_their_scan(tmp_path, layout, change):
    datasets = classic(noise_phases(2), layout, FlipAngle=50)
    for dataset in datasets[3:5] + datasets[8:]:
        dataset.update(change)
    assert sizes(datasets, tmp_path) == [(5, 2)]


def test_two_whole_scans_with_similar_protocols_stay_apart(tmp_path):
    study = generate_uid()
    scans = [
        classic(noise_phases(2), "series a location", study=study, FlipAngle=angle) for angle in (50, 49)
    ]
    assert sizes(scans[0] + scans[1], tmp_path) == [(5, 2), (5, 2)]


def test_a_phase_whose_flip_angle_was_lowered_stays_in_its_cycle(tmp_path):
    datasets = classic(noise_phases(3), "series a phase", FlipAngle=50)
    for dataset in datasets[5:10]:
        dataset.FlipAngle = 49
    assert sizes(datasets, tmp_path) == [(5, 3)]


@pytest.mark.parametrize(
    ("slices", "change", "reason"),
    [
        (2, {}, "2 slice(s) are too few"),
        (3, {"SamplesPerPixel": 3}, "colour"),
        (3, {"PhotometricInterpretation": "PALETTE COLOR"}, "colour"),
        (3, {"NumberOfFrames": 4, "DimensionOrganizationType": "TILED_FULL"}, "tiles"),
        (3, {"ImagePositionPatient": None}, "no position"),
        (3, {"SeriesDescription": "Zebedee scout"}, "localiser"),
        (3, {"SOPClassUID": "1.2.840.10008.5.1.4.1.1.66.7"}, "segmentation"),
    ],
)
def test_what_is_passed_over_is_listed_with_its_reason(tmp_path, slices, change, reason):
    other = classic(noise_phases(1, (4, 4, slices)), number=9, **change)
    scans, [problem] = scans_of(classic(noise_phases(1)) + other, tmp_path)
    assert len(scans) == 1
    assert isinstance(problem, PassedOver)
    assert f"{slices} file(s) of series 9" in problem
    assert reason in problem


@pytest.mark.parametrize(
    ("attribute", "count"),
    [
        ("ImagesInAcquisition", 5),
        ("ImagesInAcquisition", 10),
        ("NumberOfSlices", 5),
        ((0x21, "GEMS_RELA_01", 0x4F, "SS"), 5),
        ((0x25, "GEMS_SERS_01", 0x07, "SL"), 10),
        ((0x2001, "Philips Imaging DD 001", 0x18, "SL"), 5),
        ((0x29, "SIEMENS CSA HEADER", 0x20, "OB"), b"### ASCCONV BEGIN\nsSliceArray.lSize\t = \t5\n\n"),
    ],
)
@pytest.mark.parametrize("layout", ["one series", "series a location"])
def test_a_missing_end_slice_is_noticed_where_the_headers_count(tmp_path, attribute, count, layout):
    datasets = classic(noise_phases(2), layout)
    for dataset in datasets:
        put(dataset, attribute, count)
    assert sizes(datasets, tmp_path / "whole") == [(5, 2)]
    scans, [problem] = scans_of(datasets[:4] + datasets[5:9], tmp_path / "cut")
    assert not scans
    assert "first or last slice is missing" in problem
    assert not isinstance(problem, PassedOver)


def test_an_enhanced_file_without_its_first_slice_is_noticed(tmp_path):
    [dataset] = enhanced(noise_phases(2))
    for groups in dataset.PerFrameFunctionalGroupsSequence:
        groups.FrameContentSequence[0].InStackPositionNumber += 1
    assert "count 6 slices, and 5 are here" in scans_of([dataset], tmp_path)[1][0]


@pytest.mark.parametrize("layout", ["one series", "series a phase", "series a location"])
@pytest.mark.parametrize(
    ("attribute", "values"),
    [
        ((0x43, "GEMS_PARM_01", 0x2F, "SS"), (0, 1)),
        ((0x43, "GEMS_PARM_01", 0x39, "IS"), ([0, 8, 0, 0], [1000000800, 8, 0, 0])),
        ((0x19, "SIEMENS MR HEADER", 0x0C, "IS"), (0, 800)),
        ("DiffusionBValue", (800, 800)),
        ("ComplexImageComponent", ("MAGNITUDE", "PHASE")),
        ("InversionTime", (200, 900)),
        ("FlipAngle", (2, 15)),
        ("InPlanePhaseEncodingDirection", ("ROW", "COL")),
    ],
)
def test_other_contrasts_are_not_phases(tmp_path, layout, attribute, values):
    datasets = classic(noise_phases(2), layout)
    for number, dataset in enumerate(datasets):
        put(dataset, attribute, values[number // 5])
        dataset.file_meta.TransferSyntaxUID, dataset.is_implicit_VR = ImplicitVRLittleEndian, True
    assert sizes(datasets, tmp_path) == [(5, 1), (5, 1)]


@pytest.mark.parametrize(
    ("names", "seconds", "expected"),
    [
        (("epi", "epi"), 92, [(5, 1), (5, 1)]),
        (("run1", "run2"), 92, [(5, 1), (5, 1)]),
        (("epi_AP", "epi_PA"), 8, [(5, 1), (5, 1)]),
        (("vibe insp", "vibe exp"), 92, [(5, 2)]),
        (("vibeInsp", "vibeExp"), 92, [(5, 2)]),
        (("lung TLC", "lung FRC"), 92, [(5, 2)]),
        (("resp bin 1", "resp bin 2"), 92, [(5, 2)]),
        (("4D T00", "4D T50"), 92, [(5, 2)]),
        (("vibe t1", "vibe t2"), 92, [(5, 1), (5, 1)]),
        (("dwi b0", "dwi b800"), 8, [(5, 1), (5, 1)]),
        (("chest B50f 0%", "chest B50f 50%"), 8, [(5, 2)]),
        (("trufi", "trufi"), 8, [(5, 2)]),
    ],
)
def test_series_long_apart_are_a_cycle_only_if_named_as_phases(tmp_path, names, seconds, expected):
    datasets = classic(noise_phases(2), "series a phase")
    at_second(datasets[:5], 0)
    at_second(datasets[5:], seconds)
    for number, dataset in enumerate(datasets):
        dataset.SeriesDescription = names[number // 5]
    assert sizes(datasets, tmp_path) == expected


@pytest.mark.parametrize("kind", ["signed", "unsigned", "masked"])
def test_a_field_map_is_told_from_its_magnitude_by_the_pixels(tmp_path, kind):
    rng, (x, y, _) = np.random.default_rng(0), np.mgrid[-1:1:48j, -1:1:48j, :3]
    body = x**2 + y**2 < 0.5
    signal = 900 * body * np.exp(2j * (x + y * y)) + 20 * rng.normal(size=(*x.shape, 2)) @ [1, 1j]
    angle = 1000 * np.angle(signal)
    field = {"signed": angle, "unsigned": angle + 3142, "masked": angle * body}[kind]
    blank = noise_phases(1)[0]
    volumes = [blank.with_array(array.astype(np.int16)) for array in (np.abs(signal), field) * 2]
    save(classic(volumes * 6, PixelRepresentation=1), tmp_path / "raw")
    with pytest.raises(PleuraError, match="mixes two contrasts"):
        read_raw(tmp_path / "raw")
    scans, _ = scans_of(classic(volumes, PixelRepresentation=1), tmp_path / "cycle")
    assert len(scans) == 2
    for scan, expected in zip(scans, volumes, strict=False):
        assert [
            np.array_equal(p.read().on(blank.with_array(x).grid).array, expected.array) for p in scan.phases
        ] == [True] * 2


def test_real_breaths_are_not_taken_for_other_contrasts(tmp_path, real_data):
    from pleura.imaging.dicom.contrasts import split_cycles

    frames = only_scan(files_under(real_data / "motion/cine/ovgu_KS81_dicom")).locations[0]
    assert len(split_cycles([[frame] for frame in frames])) == 1
    assert frames[0].weighting.phase_encoding[2] == "b'1'"


@pytest.mark.parametrize(
    ("signed", "high_bit", "word", "value"),
    [(0, 11, 0xFFFF, 4095), (0, 11, 0x8005, 5), (1, 11, 0x0FFB, -5), (1, 11, 0xF005, 5), (0, 15, 0x0057, 5)],
)
def test_bits_outside_bits_stored_are_ignored(tmp_path, signed, high_bit, word, value):
    volume = noise_phases(1)[0].with_array(np.full((4, 4, 3), word))
    save(classic([volume], BitsStored=12, HighBit=high_bit, PixelRepresentation=signed), tmp_path)
    assert np.unique(only_scan(files_under(tmp_path)).phases[0].read().array).tolist() == [value]


def test_a_masked_private_attribute_spoils_nothing(tmp_path):
    datasets = classic(noise_phases(1))
    for dataset in datasets:
        put(dataset, (0x21, "GEMS_RELA_01", 0x4F, "LO"), "****")
    assert read_frames(save(datasets, tmp_path)[0])[0].header.counts.slices == 0


def test_slow_series_that_follow_each_other_are_no_cycle(tmp_path):
    datasets = classic(noise_phases(2), "series a phase")
    for number, dataset in enumerate(datasets):
        at_second([dataset], 18 * number)
    assert sizes(datasets, tmp_path) == [(5, 1), (5, 1)]


def test_a_masked_phase_image_without_negative_values_is_no_phase(tmp_path):
    x, y, _ = np.mgrid[-1:1:48j, -1:1:48j, :3]
    body = x**2 + y**2 < 0.4
    breaths = [body * (900 - 700 * (y > level)) for level in (0, 0.1)]
    volumes = [noise_phases(1)[0].with_array(array) for array in (*breaths, body * (2048 + 600 * x))]
    assert sizes(classic(volumes), tmp_path) == [(3, 1), (3, 2)]


def test_a_count_may_cover_the_series_of_magnitude_and_phase_together(tmp_path):
    datasets = classic(noise_phases(2), "series a phase", ImagesInAcquisition=10)
    for dataset in datasets[5:]:
        dataset.ImageType = ["ORIGINAL", "PRIMARY", "P"]
    assert sizes(datasets, tmp_path / "whole") == [(5, 1), (5, 1)]
    assert not scans_of(datasets[1:5] + datasets[6:], tmp_path / "cut")[0]


@pytest.mark.parametrize(("kind", "scans"), [(["DIXON", "WATER"], 0), (["MPR", "WATER"], 1), (["OTHER"], 1)])
def test_of_derived_images_only_water_and_fat_keep_their_count(tmp_path, kind, scans):
    datasets = classic(noise_phases(1), ImagesInAcquisition=6, ImageType=["DERIVED", "PRIMARY", *kind])
    assert len(scans_of(datasets, tmp_path)[0]) == scans


def test_a_missing_slice_is_noticed_among_as_many_phases_as_slices(tmp_path):
    datasets = classic(noise_phases(6), "series a phase", ImagesInAcquisition=6)
    assert "count 6 slices, and 5 are here" in scans_of(datasets, tmp_path)[1][0]
