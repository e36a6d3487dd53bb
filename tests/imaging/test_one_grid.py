"""Headers that programs read differently, and masks as other programs save them."""

import itertools

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from pleura.errors import PleuraError
from pleura.imaging.formats import nifti_gz_bytes, read_header, read_volume, write_volume
from pleura.imaging.label import Label
from pleura.imaging.label_files import read_label, read_segments, write_label
from pleura.imaging.organs import Organ
from pleura.imaging.placement import place
from pleura.imaging.volume import RAS_TO_LPS, Grid, Volume
from toy_body import CANONICAL, SAGITTAL, tilted, toy_label

TRUTH = toy_label()
SHAPE = (300, 200, 4)
SQUARE = tilted(Volume(np.zeros(SHAPE), np.diag([1.0, 1.2, 5, 1]))).affine
MASK = np.zeros(SHAPE, np.uint8)
MASK[20:60, 30:50, 1] = 1


def sheared(cosine):
    shear = np.eye(4)
    shear[0, 1] = cosine
    return SQUARE @ shear


def mirrored(affine, axis, shape=SHAPE):
    mirror = np.eye(4)
    mirror[axis, axis], mirror[axis, 3] = -1, shape[axis] - 1
    return affine @ mirror


def save(path, array, sform, sform_code=2, qform=SQUARE, qform_code=1):
    image = nibabel.Nifti1Image(array, None)
    image.header.set_qform(qform, qform_code)
    image.header.set_sform(sform, sform_code)
    image.to_filename(path)
    return path


def itk_grid(path):
    image, affine = sitk.ReadImage(path), np.eye(4)
    affine[:3] = np.column_stack(
        [np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin()]
    )
    return Grid(image.GetSize(), RAS_TO_LPS @ affine)


def mask_in(path, grid):
    return read_segments(path, grid, {1: "liver"})[0].mask


SFORMS = [sheared(0.0002), sheared(0.005), sheared(0.2), *(mirrored(SQUARE, axis) for axis in range(3))]


@pytest.mark.parametrize(("sform", "code"), list(itertools.product(SFORMS, [1, 2])))
def test_an_image_lies_where_itk_puts_it_and_takes_masks_from_either_reader(tmp_path, sform, code):
    path = save(tmp_path / "a.nii", MASK, sform, code)
    grid = read_header(path).grid
    assert grid.matches(itk_grid(path))
    for name in ("itk.nii", "itk.nrrd"):
        sitk.WriteImage(sitk.ReadImage(path), tmp_path / name)
    loaded = nibabel.load(path)
    nibabel.Nifti1Image(MASK, loaded.affine).to_filename(tmp_path / "affine.nii")
    nibabel.Nifti1Image(MASK, loaded.affine, loaded.header).to_filename(tmp_path / "header.nii")
    for name in ("itk.nii", "itk.nrrd", "affine.nii", "header.nii"):
        np.testing.assert_array_equal(mask_in(tmp_path / name, grid), MASK, err_msg=name)


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.mha"])
@pytest.mark.parametrize("cosine", [0.0003, 0.1])
def test_what_is_drawn_on_a_served_image_that_is_off_square_comes_back(tmp_path, name, cosine):
    write_volume(Volume(MASK, sheared(cosine)), tmp_path / name)
    (tmp_path / "served.nii.gz").write_bytes(nifti_gz_bytes(read_volume(tmp_path / name), compress=False))
    sitk.WriteImage(sitk.ReadImage(tmp_path / "served.nii.gz"), tmp_path / "drawn.nrrd")
    np.testing.assert_array_equal(mask_in(tmp_path / "drawn.nrrd", read_header(tmp_path / name).grid), MASK)


def test_slices_that_slicer_reversed_are_not_taken_for_the_other_form(tmp_path):
    qform = mirrored(SQUARE, 0)
    sform = mirrored(qform, 2)
    grid = read_header(save(tmp_path / "a.nii", MASK, sform, qform=qform)).grid
    write_volume(Volume(MASK[..., ::-1], sform), tmp_path / "slicer.nrrd")
    nibabel.Nifti1Image(MASK, sform).to_filename(tmp_path / "nibabel.nii")
    for name in ("slicer.nrrd", "nibabel.nii"):
        np.testing.assert_array_equal(mask_in(tmp_path / name, grid), MASK)


def test_a_mask_that_fits_in_two_ways_is_refused(tmp_path):
    with pytest.raises(PleuraError, match="two ways"):
        mask_in(save(tmp_path / "m.nii", MASK, mirrored(SQUARE, 0)), Grid(SHAPE, SQUARE))


def test_grids_that_look_alike_are_told_apart_in_the_message(tmp_path):
    write_volume(Volume(MASK, sheared(0.002)), tmp_path / "m.nrrd")
    with pytest.raises(PleuraError, match=r"turned by 0\.047\d* degrees; their voxels lie up to 0\.\d+ mm"):
        mask_in(tmp_path / "m.nrrd", Grid(SHAPE, SQUARE))


@pytest.mark.parametrize("seed", range(12))
def test_any_crop_in_any_axis_order_is_put_back(seed):
    rng = np.random.default_rng(seed)
    image = nibabel.Nifti1Image(rng.integers(1, 99, (7, 6, 5), np.int16), SQUARE)
    region = tuple(slice(start := rng.integers(size), rng.integers(start, size) + 1) for size in image.shape)
    crop = image.slicer[region].as_reoriented(np.column_stack([rng.permutation(3), rng.choice([-1, 1], 3)]))
    expected = np.zeros(image.shape)
    expected[region] = image.dataobj[region]
    placed = place(Grid(crop.shape, crop.affine), Grid(image.shape, SQUARE)).put(np.asarray(crop.dataobj))
    np.testing.assert_array_equal(placed, expected)


def test_a_label_that_nibabel_cropped_keeps_its_unreadable_region(tmp_path):
    void = TRUTH.mask(Organ.SPLEEN)
    write_label(Label(TRUTH.flat, unreadable=void), tmp_path / "whole.nii")
    nibabel.load(tmp_path / "whole.nii").slicer[2:-1, 1:].to_filename(tmp_path / "crop.nii")
    label = read_label(tmp_path / "crop.nii", SAGITTAL)
    np.testing.assert_array_equal(label.flat.array, TRUTH.flat.array)
    np.testing.assert_array_equal(label.unreadable, void)


@pytest.mark.parametrize("stored_as", [np.int16, np.uint16, np.uint8])
def test_values_that_nibabel_scaled_are_whole_again(tmp_path, stored_as):
    image = nibabel.Nifti1Image(TRUTH.flat.array.astype(float), SAGITTAL.affine, dtype=stored_as)
    image.to_filename(tmp_path / "m.nii")
    assert (nibabel.load(tmp_path / "m.nii").get_fdata() % 1).any()
    np.testing.assert_array_equal(read_label(tmp_path / "m.nii", SAGITTAL).flat.array, TRUTH.flat.array)


@pytest.mark.parametrize("name", ["again.seg.nrrd", "again.nrrd", "again.mha"])
def test_layers_that_itk_saved_again_keep_their_names(tmp_path, name):
    void = TRUTH.mask(Organ.SPLEEN)
    write_label(Label(TRUTH.flat, unreadable=void), tmp_path / "m.seg.nrrd", notes={"by": "us"})
    sitk.WriteImage(sitk.ReadImage(tmp_path / "m.seg.nrrd"), tmp_path / name)
    label = read_label(tmp_path / name, CANONICAL).on(SAGITTAL)
    np.testing.assert_array_equal(label.flat.array, TRUTH.flat.array)
    np.testing.assert_array_equal(label.unreadable, void)
    assert read_header(tmp_path / name).notes["by"] == "us"


@pytest.mark.parametrize("code", [1, 2])
def test_a_mask_that_nibabel_reoriented_onto_the_qform_is_not_mirrored(tmp_path, code):
    path = save(tmp_path / "a.nii", MASK, sform := mirrored(SQUARE, 0), code)
    nibabel.Nifti1Image(MASK, sform).as_reoriented([[0, -1], [1, 1], [2, 1]]).to_filename(tmp_path / "m.nii")
    with pytest.raises(PleuraError, match="two ways"):
        mask_in(tmp_path / "m.nii", read_header(path).grid)


def test_a_mask_that_itk_reoriented_onto_the_qform_is_not_mirrored(tmp_path):
    path = save(tmp_path / "a.nii", MASK, mirrored(SQUARE, 0), 1)
    sitk.WriteImage(sitk.ReadImage(path)[::-1], tmp_path / "m.nrrd")
    with pytest.raises(PleuraError, match="two ways"):
        mask_in(tmp_path / "m.nrrd", read_header(path).grid)


def test_a_crop_that_fits_both_of_two_shifted_forms_is_not_moved(tmp_path):
    sform = SQUARE @ nibabel.affines.from_matvec(np.eye(3), [3, 0, 0])
    grid = read_header(path := save(tmp_path / "a.nii", MASK, sform)).grid
    sitk.WriteImage(sitk.ReadImage(path)[10:90], tmp_path / "itk.nii")
    np.testing.assert_array_equal(mask_in(tmp_path / "itk.nii", grid), MASK)
    nibabel.Nifti1Image(MASK, sform).slicer[10:90].to_filename(tmp_path / "nibabel.nii")
    with pytest.raises(PleuraError, match="two ways"):
        mask_in(tmp_path / "nibabel.nii", grid)
