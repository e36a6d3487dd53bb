"""Every format is read alike, picked from alike and checked alike."""

from pathlib import Path
from unicodedata import normalize

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from dicom_masks import ENCODINGS, coded, save_segmentation, segmentation, structure_set
from pleura.errors import PleuraError
from pleura.exchange.mask_import import parse_pairs
from pleura.exchange.masks import MaskFile, read_masks
from pleura.imaging.formats import read_header, write_phases, write_volume
from pleura.imaging.organs import Organ
from pleura.imaging.volume import Volume
from pleura.studies.store import Studies
from scanner import classic, save
from toy_body import tilted, toy_label

TRUTH = tilted(toy_label().flat)
LUNG, LIVER, LEFT, RIGHT = "39607008", "10200004", "7771000", "24028007"
# Cropped to the organs, in rows that fill no whole byte.
_CROP = nibabel.Nifti1Image(TRUTH.array, TRUTH.affine).slicer[3:16, 2:17, 2:14]


def slicer_file(volume, segments, path, layered=False):
    notes = {}
    for place, (value, (_, code)) in enumerate(segments.items()):
        terms = [
            *(code or ()),
            *(code[0].get("SegmentedPropertyTypeModifierCodeSequence", ()) if code else ()),
        ]
        entry = "~".join(f"{term.CodingSchemeDesignator}^{term.CodeValue}^Words" for term in terms)
        fields = {"Name": f"<{place}>", "Layer": place * layered, "LabelValue": 1 if layered else value}
        fields["Tags"] = f"Segmentation.Status:inprogress|TerminologyEntry:Context~SCT^1^Category~{entry}|"
        notes |= {f"Segment{place}_{key}": str(text) for key, text in fields.items()}
    layers = [volume.with_array(volume.array == value) for value in segments] if layered else [volume]
    write_phases(layers, path, notes=notes)
    content = path.read_bytes()
    for place, (name, _) in enumerate(segments.values()):
        content = content.replace(f"Name:=<{place}>".encode(), f"Name:={name}".encode())
    path.write_bytes(content)
    return path


WRITERS = {
    "seg.nrrd": lambda volume, segments, folder: slicer_file(volume, segments, folder / "m.seg.nrrd"),
    "layers": lambda volume, segments, folder: slicer_file(volume, segments, folder / "m.seg.nrrd", True),
    "SEG": lambda volume, segments, folder: save(segmentation(volume, segments), folder)[0],
    "label map": lambda volume, segments, folder: save(
        segmentation(volume, segments, label_map=True), folder
    )[0],
    "RTSTRUCT": lambda volume, segments, folder: save(structure_set(volume, segments), folder)[0].parent,
}


def mask_of(*organs):
    """The organs under the values 1, 2 and so on."""
    values = np.zeros(8, np.uint8)
    values[list(organs)] = range(1, len(organs) + 1)
    return Volume(values[np.asarray(_CROP.dataobj)], _CROP.affine)


@pytest.fixture(params=WRITERS)
def written(request, tmp_path):
    """Writes the left lung, the right lung and the liver under three names, each perhaps with a code."""

    def write(*names):
        segments = {n: name if isinstance(name, tuple) else (name, None) for n, name in enumerate(names, 1)}
        return WRITERS[request.param](
            mask_of(Organ.LEFT_LUNG, Organ.RIGHT_LUNG, Organ.LIVER), segments, tmp_path
        )

    return write


def assert_reads(path, pairs, expected):
    """`expected` gives what the left lung, the right lung and the liver become."""
    values = np.zeros(8, np.uint8)
    values[[Organ.LEFT_LUNG, Organ.RIGHT_LUNG, Organ.LIVER]] = expected
    label, _ = read_masks([MaskFile(path, parse_pairs(pairs))], TRUTH.grid)
    np.testing.assert_array_equal(label.flat.array, values[TRUTH.array])


def assert_refused(path, pairs, message):
    with pytest.raises(PleuraError, match=message):
        read_masks([MaskFile(path, parse_pairs(pairs))], TRUTH.grid)


def test_segments_go_by_their_names_and_sides_are_checked(written):
    assert_reads(written("Lung_L", "Right lung", "LIVER"), [], [2, 3, 6])
    assert_refused(written("right_lung", "left_lung", "liver"), [], "Swap the sides")


def test_sides_may_be_abbreviated(written):
    assert_reads(written("Lt Lung", "LUNG_RT", "liver"), [], [2, 3, 6])


def test_names_outside_ascii_are_told_apart(written):
    path = written("liver 嚢胞", "Röntgen Milz", "liver")
    assert_reads(path, ["liver 嚢胞=ignore", normalize("NFD", "röntgen milz=spleen")], [0, 7, 6])
    assert_refused(path, [], "'liver 嚢胞' is unknown.*#2 'Röntgen Milz'")
    assert_reads(path, ["*=ignore"], [0, 0, 6])


def test_segments_go_by_their_codes_and_sides(written):
    lungs = ("Lung", coded("SCT", LUNG, LEFT)), ("Lung", coded("SRT", "T-28000", "G-A100"))
    path = written(*lungs, ("Segment_3", coded("SCT", LIVER)))
    assert_reads(path, [], [2, 3, 6])
    assert_reads(path, [f"SCT:{LUNG}:left=spleen", f"{LUNG}:{RIGHT}=ignore", f"{LIVER}=ignore"], [7, 0, 0])
    assert_refused(path, [f"SCT:{LUNG}=left_lung"], "fits several segments")
    assert_refused(written(*lungs, ("tumour", coded("SCT", LIVER))), [], f"'tumour' is unknown.*SCT:{LIVER}")


def test_two_segments_of_one_name_are_joined_only_if_asked(written):
    path = written("liver", "Liver", "spleen")
    assert_refused(path, [], "Two segments stand for liver")
    assert_refused(path, ["liver=liver"], "fits several segments")
    assert_refused(path, ["1=liver"], "Two segments stand for liver")
    assert_reads(path, ["1=liver", "2=liver"], [6, 6, 7])
    assert_reads(path, ["#1=ignore", "liver=liver"], [0, 6, 7])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_compressed_segmentation(tmp_path, encoding):
    segments = {1: ("liver", None), 2: ("left lung", None)}
    path = save_segmentation(
        segmentation(mask_of(Organ.LIVER, Organ.LEFT_LUNG), segments, encoding), tmp_path
    )
    if encoding == "JPEG-LS":
        assert_refused(path, [], "one bit a pixel cannot be decoded")
    else:
        assert_reads(path, [], [2, 0, 6])


def test_a_label_maps_background_is_no_segment(tmp_path):
    segments = {0: ("Fond", coded("DCM", "125040")), 1: ("Segment 1", None)}
    [path] = save(segmentation(mask_of(Organ.LIVER), segments, label_map=True), tmp_path)
    assert_reads(path, ["liver"], [0, 0, 6])


@pytest.mark.parametrize("name", ["m.nii.gz", "m.nrrd", "m.mha", "dicom"])
def test_a_cropped_flat_mask(tmp_path, name):
    mask = mask_of(Organ.LIVER)
    save(classic([mask], ImagesInAcquisition=16), tmp_path / name) if name == "dicom" else write_volume(
        mask, tmp_path / name
    )
    assert_reads(tmp_path / name, ["1=liver"], [0, 0, 6])


def test_sides_that_come_in_two_imports_are_checked(pleura, images):
    write_volume(tilted(images[0]), Path("studies/a.nii.gz"))
    write_volume(mask_of(Organ.LEFT_LUNG), Path("left.nii"))
    write_volume(mask_of(Organ.RIGHT_LUNG), Path("right.nii"))
    pleura("import", "masks", "left.nii", "--studies", "studies", "--subject", "a", "--map", "right_lung")
    again = ("import", "masks", "right.nii", "--studies", "studies", "--subject", "a", "--map", "left_lung")
    assert "Swap the sides" in pleura(*again, status=1)
    studies = Studies("studies")
    assert studies.read_label(studies.phase("a")).label.traced == (Organ.RIGHT_LUNG,)


def test_a_name_keeps_its_last_letters_in_a_metaimage(tmp_path):
    segments = {1: ("liver嚢胞", None), 2: ("肝臓", None)}
    path = slicer_file(mask_of(Organ.LEFT_LUNG, Organ.LIVER), segments, tmp_path / "m.seg.nrrd")
    sitk.WriteImage(sitk.ReadImage(path), tmp_path / "m.mha")
    assert_reads(tmp_path / "m.mha", ["liver嚢胞=ignore", "肝臓=liver"], [0, 0, 6])


def test_a_value_that_no_segment_has_is_left_out_with_a_word(tmp_path, caplog):
    mask = mask_of(Organ.LIVER, Organ.LEFT_LUNG)
    assert_reads(slicer_file(mask, {1: ("liver", None)}, tmp_path / "m.seg.nrrd"), [], [0, 0, 6])
    assert "The value 2 in m.seg.nrrd is left out" in caplog.text


@pytest.mark.filterwarnings("ignore:The value for the data element")
def test_a_contour_of_over_64_kilobytes(tmp_path):
    [dataset] = structure_set(mask_of(Organ.LIVER), {1: ("liver", None)})
    contour = dataset.ROIContourSequence[0].ContourSequence[0]
    contour.ContourData = list(contour.ContourData[:3]) * 5000 + list(contour.ContourData)
    assert_reads(save([dataset], tmp_path)[0], [], [0, 0, 6])


def test_a_segmentation_with_fewer_frames_than_it_describes_is_refused(tmp_path):
    [dataset] = segmentation(mask_of(Organ.LIVER), {1: ("liver", None)}, label_map=True)
    dataset.NumberOfFrames, dataset.PixelData = 1, dataset.PixelData[: dataset.Rows * dataset.Columns]
    assert_refused(save([dataset], tmp_path)[0], [], "its file holds 1 frame")


def test_files_are_joined_only_if_each_is_mapped_to_the_organ(tmp_path):
    lobes = [tmp_path / "upper.nii", tmp_path / "lower.nii"]
    for path, organ in zip(lobes, (Organ.LEFT_LUNG, Organ.RIGHT_LUNG), strict=True):
        write_volume(mask_of(organ), path)
    files = [MaskFile(path, parse_pairs(["liver"])) for path in lobes]
    label, _ = read_masks(files, TRUTH.grid)
    np.testing.assert_array_equal(label.flat.array, 6 * np.isin(TRUTH.array, (2, 3)))
    named = slicer_file(mask_of(Organ.LIVER), {1: ("liver", None)}, tmp_path / "m.seg.nrrd")
    with pytest.raises(PleuraError, match="Two segments stand for liver"):
        read_masks([files[0], MaskFile(named)], TRUTH.grid)


def test_a_folder_has_a_segment_for_each_file(tmp_path):
    for name, organ in {
        "lung_left": Organ.LEFT_LUNG,
        "heart": Organ.RIGHT_LUNG,
        "liver": Organ.LIVER,
    }.items():
        write_volume(mask_of(organ), tmp_path / f"{name}.nii.gz")
    assert_refused(tmp_path, [], "'heart' is unknown")
    assert_reads(tmp_path, ["*=ignore"], [2, 0, 6])
    (tmp_path / "m.mhd").write_text("NDims = 3")
    assert_refused(tmp_path / "m.mhd", [], "not DICOM or one of")


def test_a_sequence_or_dicom_images_in_our_numbering_need_no_mapping(tmp_path):
    swapped = TRUTH.with_array(np.array([0, 1, 3, 2, 4, 5, 6, 7], np.uint8)[TRUTH.array])
    write_phases([swapped, TRUTH], tmp_path / "m.seq.nrrd")
    save(classic([TRUTH]), tmp_path / "dicom")
    for name in ("m.seq.nrrd", "dicom"):
        label, _ = read_masks([MaskFile(tmp_path / name)], TRUTH.grid, 1, 2)
        np.testing.assert_array_equal(label.flat.array, TRUTH.array)
    with pytest.raises(PleuraError, match="lies on the patient's right"):
        read_masks([MaskFile(tmp_path / "m.seq.nrrd")], TRUTH.grid, 0, 2)


@pytest.mark.parametrize("pairs", [[], ["6=liver"]])
def test_a_mask_that_itk_reoriented_onto_the_sform_is_not_mirrored(tmp_path, pairs):
    liver = TRUTH.array * (TRUTH.array == Organ.LIVER)
    mirror = nibabel.affines.from_matvec(np.diag([-1, 1, 1]), [len(liver) - 1, 0, 0])
    image = nibabel.Nifti1Image(liver, None)
    image.header.set_qform(TRUTH.affine, "scanner")
    image.header.set_sform(TRUTH.affine @ mirror, "aligned")
    image.to_filename(tmp_path / "a.nii")
    grid, drawn = read_header(tmp_path / "a.nii").grid, sitk.ReadImage(tmp_path / "a.nii")
    files = [MaskFile(tmp_path / "m.nii", parse_pairs(pairs))]
    sitk.WriteImage(drawn, files[0].path)
    np.testing.assert_array_equal(read_masks(files, grid)[0].flat.array, liver)
    sitk.WriteImage(drawn[::-1], files[0].path)
    with pytest.raises(PleuraError, match="two ways"):
        read_masks(files, grid)
