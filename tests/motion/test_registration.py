import json

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage

from pleura.errors import PleuraError
from pleura.imaging.formats import read_volume
from pleura.imaging.volume import RAS_TO_LPS, Grid, Volume
from pleura.motion import lattice
from pleura.motion.cycle import Cycle
from pleura.motion.displacement import Displacement, write_field
from toy_body import tilted

FLIP = RAS_TO_LPS[:3, :3]


def texture(shape, spacing):
    noise = np.random.default_rng(0).normal(size=shape)
    return Volume(ndimage.gaussian_filter(noise, 3 / np.array(spacing)), np.diag([*spacing, 1.0]))


def shifts(fixed, moving, points):
    return Cycle([fixed, moving]).motion(0, 1).move(points) - points


@pytest.mark.parametrize("shape", [(1, 9, 14), (5, 2, 30), (11, 12, 13)])
def test_resizing_matches_scipy(shape):
    values = np.random.default_rng(0).normal(size=(4, 7, 6)).astype(np.float32)
    points = np.meshgrid(*map(np.linspace, (0, 0, 0), (3, 6, 5), shape), indexing="ij")
    expected = ndimage.map_coordinates(values, points, order=1)
    assert np.allclose(lattice.resized(torch.tensor(values), shape), expected, atol=1e-5)


def test_a_lattice_spans_its_grid():
    grid = tilted(texture((1, 33, 21), (6, 1, 2))).grid
    coarse = lattice.coarsened(grid, 4)
    assert coarse.shape == (1, 9, 11)
    assert np.allclose(coarse.to_world([0, 8, 10]), grid.to_world([0, 32, 20]))


@pytest.mark.parametrize("slices", [1, 8])
def test_tissue_slides_30_mm_past_a_still_wall(slices):
    still = texture((slices, 80, 100), (6, 2, 2))
    slid = still.array.copy()
    slid[:, 20:60] = np.roll(slid[:, 20:60], -15, axis=2)
    # Either side of the sliding surface, which lies at 39 mm.
    points = np.array([[0, y, 80.0] for y in (10, 27, 51, 80)])
    expected = [[0, 0, 0], [0, 0, 0], [0, 0, 30], [0, 0, 30]]
    assert np.allclose(shifts(still.with_array(slid), still, points), expected, atol=1)


def test_phases_on_different_grids_are_matched_through_their_geometry():
    first = texture((24, 50, 50), (3, 2, 2))
    other = tilted(Volume(np.empty((30, 44, 44)), np.diag([2.5, 2.5, 2.5, 1])))
    affine = other.affine.copy()
    affine[:3, 3] = [35, 50, 50] - affine[:3, :3] @ [15, 22, 22]
    second = first.on(Grid(other.grid.shape, affine), linear=True)
    second.affine[:3, 3] += [0, 3, -9]
    points = np.array([[35.0, 50, 50], [28, 40, 60]])
    assert np.allclose(shifts(first, second, points), [0, 3, -9], atol=0.7)
    assert np.allclose(shifts(second, first, points), [0, -3, 9], atol=0.7)


@pytest.mark.parametrize("fill", [0, np.nan])
def test_a_blank_image_does_not_move(fill):
    blank = Volume(np.full((2, 30, 30), fill, np.float32), np.diag([6.0, 2, 2, 1]))
    assert not shifts(blank, blank, np.array([[0.0, 10, 10]])).any()


def test_phases_in_different_places_are_refused():
    here = texture((4, 20, 20), (6, 2, 2))
    affine = here.affine.copy()
    affine[2, 3] = 500
    with pytest.raises(PleuraError, match="different places"):
        Cycle([here, Volume(here.array, affine)]).motion(0, 1)


@pytest.fixture
def field(tmp_path):
    """A field that varies in space, written on an oblique sagittal grid, with points and their matches."""
    sagittal = np.array([[0, 0, -6, 40], [-2, 0, 0, 30], [0, -2, 0, 20], [0, 0, 0, 1.0]])
    grid = tilted(Volume(np.empty((20, 24, 8)), sagittal)).grid
    nodes = lattice.coarsened(grid.canonical(), 8)
    vectors = 0.1 * lattice.world_points(nodes).roll(1, 0) + torch.tensor([1.0, 2, 3]).view(3, 1, 1, 1)
    write_field(Displacement(grid.canonical(), nodes, vectors), grid, tmp_path / "field.nii.gz")
    points = grid.to_world([[3, 5, 2], [15.5, 20, 6]])
    return tmp_path / "field.nii.gz", points, points + 0.1 * np.roll(points, 1, axis=1) + [1, 2, 3]


def test_itk_reads_a_field_as_a_transform(field):
    path, points, matches = field
    image = sitk.ReadImage(path, sitk.sitkVectorFloat64)
    assert image.GetSize() == (20, 24, 8)
    transform = sitk.DisplacementFieldTransform(image)
    assert np.allclose(
        [transform.TransformPoint(point) for point in points @ FLIP], matches @ FLIP, atol=0.02
    )


def test_a_field_has_the_intent_that_slicer_loads_without_a_warning(field):
    assert nibabel.load(field[0]).header["intent_code"] == 1006


def test_slicer_loads_a_field_as_a_transform(field):
    slicer = pytest.importorskip("slicer")
    path, points, matches = field
    scene = slicer.vtkMRMLScene()
    node, storage = map(scene.AddNewNodeByClass, ("vtkMRMLTransformNode", "vtkMRMLTransformStorageNode"))
    storage.SetFileName(str(path))
    assert storage.ReadData(node)
    moved = [node.GetTransformFromParent().TransformPoint(point) for point in points]
    assert np.allclose(moved, matches, atol=0.1)


def test_landmarks_in_real_scans(real_data):
    errors = []
    for folder in (real_data / "motion" / "liver").iterdir():
        marks = json.loads((folder / "landmarks_lps_mm.json").read_text())
        names = ("exhale", "inhale1", "inhale2")
        cycle = Cycle([read_volume(folder / f"{name}.nii.gz") for name in names])
        for phase in (1, 2):
            for group in ("liver", "outside"):
                found = cycle.motion(phase, 0).move(marks[names[phase]][group] @ FLIP)
                errors.append(np.linalg.norm(found - marks["exhale"][group] @ FLIP, axis=1).mean())
    assert np.mean(errors[0::2]) < 1.6
    assert np.mean(errors[1::2]) < 2.0


def test_an_image_wider_than_any_scanner_is_refused_before_it_is_registered():
    image = Volume(np.ones((8, 8, 8), np.float32), np.diag([250, 250, 6, 1.0]))
    with pytest.raises(PleuraError, match="2000 mm wide"):
        Cycle([image, image]).motion(0, 1)


@pytest.mark.parametrize("side", [-1, 1])
def test_a_part_that_moves_16_mm_sideways_is_found(side):
    still = texture((24, 60, 60), (4, 2, 2))
    moved = still.array.copy()
    moved[:, 15:45, 15:45] = np.roll(moved[:, 15:45, 15:45], -4 * side, axis=0)
    found = shifts(still.with_array(moved), still, np.array([[46.0, 60, 60], [46, 10, 10]]))
    assert np.allclose(found, [[16 * side, 0, 0], [0, 0, 0]], atol=1)


@pytest.mark.parametrize("shape", [(5, 6, 7), (1, 6, 7), (2, 1, 7), (1, 1, 1)])
def test_sampling_matches_torch_s_own_in_3d(shape):
    torch.manual_seed(0)
    values, points = torch.rand(2, *shape), 2.6 * torch.rand(3, 4, 5, 6) - 1.3
    expected = torch.nn.functional.grid_sample(
        values[None], points.movedim(0, -1)[None], padding_mode="border", align_corners=True
    )
    torch.testing.assert_close(lattice.sampled(values, points), expected[0])


def test_the_air_around_a_body_is_left_out_and_follows_the_body():
    body = texture((8, 40, 50), (6, 2, 2))
    array = np.pad(body.array - body.array.min(), [(0, 0), (50, 20), (10, 40)])
    still, moved = body.with_array(array), body.with_array(np.roll(array, (2, 6), axis=(1, 2)))
    points = np.array([[21.0, 140, 70], [21, 108, 30], [21, 0, 190]])
    assert np.allclose(shifts(still, moved, points), [0, 4, 12], atol=1)
