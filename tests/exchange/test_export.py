import json
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from pleura.imaging.formats import read_volume, write_phases
from pleura.imaging.label import Label
from pleura.imaging.organs import ORGANS, Organ
from pleura.imaging.volume import Volume
from pleura.studies.states import State
from pleura.studies.store import Studies
from toy_body import tilted, toy_label

LABEL = Label(tilted(toy_label().flat))
EXPORT = ("export", "--studies", "studies", "-o", "out", "--format")


@pytest.fixture(autouse=True)
def studies(tmp_path, images, marked_label):
    """Oblique. `a` has a whole label, one with a predicted liver, and none; `b` a marked label."""
    for name in "ab":
        write_phases(list(map(tilted, images)), tmp_path / f"studies/{name}.nii.gz")
    studies = Studies(tmp_path / "studies")
    marked = Label(tilted(marked_label.flat), marked_label.absent, marked_label.unreadable)
    partly = dict.fromkeys(ORGANS, State.ACCEPTED) | {Organ.LIVER: State.PREDICTED}
    for phase, label, states in (
        ("a_ph00", LABEL, State.EDITED),
        ("a_ph01", LABEL, partly),
        ("b_ph00", marked, State.EDITED),
    ):
        studies.save_label(studies.phase(phase), label, states, author="annotator")


def voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path)).T


def test_only_checked_organs_leave_by_default(pleura):
    pleura(*EXPORT, "nifti", "--images")
    assert sorted(p.name[:6] for p in Path("out").glob("*.gz")) == ["a_ph00", "a_ph01", "b_ph00"]
    np.testing.assert_array_equal(voxels("out/a_ph00.nii.gz"), LABEL.flat.array)
    assert read_volume(Path("out/images/a_ph02.nii.gz")).grid.matches(LABEL.grid)
    assert Organ.LIVER not in voxels("out/a_ph01.nii.gz")
    pleura(*EXPORT, "nifti", "--include-predicted")
    np.testing.assert_array_equal(voxels("out/a_ph01.nii.gz"), LABEL.flat.array)


def test_one_mask_an_organ(pleura):
    pleura(*EXPORT, "masks", "--include-predicted")
    pleura(*EXPORT, "masks")
    for organ in ORGANS:
        np.testing.assert_array_equal(voxels(f"out/a_ph00/{organ.key}.nii.gz"), LABEL.mask(organ))
    assert not Path("out/a_ph01/liver.nii.gz").exists()
    assert not voxels("out/b_ph00/spleen.nii.gz").any()


def test_nothing_is_written_into_the_studies_folder(pleura):
    assert "inside the studies" in pleura(
        "export", "--studies", "studies", "-o", "studies/labels/final", status=1
    )


def test_nnunet_ignores_what_is_unknown_and_splits_by_person(pleura, marked_label):
    pleura(*EXPORT, "nnunet")
    folder = Path("out/Dataset001_Pleura")
    dataset = json.loads((folder / "dataset.json").read_text())
    assert dataset["numTraining"] == len(list((folder / "imagesTr").glob("*_0000.nii.gz"))) == 3
    assert dataset["labels"]["skin"] == dataset["regions_class_order"] == list(ORGANS)
    assert (dataset["labels"]["liver"], dataset["labels"]["ignore"]) == (6, 8)
    np.testing.assert_array_equal(voxels(folder / "labelsTr/a_ph00.nii.gz"), LABEL.flat.array)
    unknown = np.isin(LABEL.flat.array, [Organ.SKIN, Organ.LIVER])
    np.testing.assert_array_equal(
        voxels(folder / "labelsTr/a_ph01.nii.gz"), np.where(unknown, 8, LABEL.flat.array)
    )
    np.testing.assert_array_equal(voxels(folder / "labelsTr/b_ph00.nii.gz") == 8, marked_label.unreadable)
    without_a = {"train": ["b_ph00"], "val": ["a_ph00"]}
    without_b = {"train": ["a_ph00", "a_ph01"], "val": ["b_ph00"]}
    assert json.loads((folder / "splits_final.json").read_text()) == [without_a, without_b] * 2 + [without_a]
    assert "not empty" in pleura(*EXPORT, "nnunet", status=1)


def test_nnunet_of_some_organs(pleura):
    pleura(
        "export", "--studies", "studies", "-o", "Dataset007_Liver", "--format", "nnunet", "--organ", "liver"
    )
    labels = json.loads(Path("Dataset007_Liver/dataset.json").read_text())["labels"]
    assert labels == {"background": 0, "liver": 1, "ignore": 2}
    np.testing.assert_array_equal(voxels("Dataset007_Liver/labelsTr/a_ph00.nii.gz"), LABEL.mask(Organ.LIVER))


def in_slicer(node, storage, path):
    slicer = pytest.importorskip("slicer")
    scene = slicer.vtkMRMLScene()
    node, storage = (scene.AddNode(getattr(slicer, f"vtkMRML{name}Node")()) for name in (node, storage))
    storage.SetFileName(str(Path(path).resolve()))
    assert storage.ReadData(node)
    return scene, node


def assert_same(image_data, get_matrix, expected):
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkCommonMath import vtkMatrix4x4

    matrix = vtkMatrix4x4()
    get_matrix(matrix)
    affine = np.reshape([matrix.GetElement(*index) for index in np.ndindex(4, 4)], (4, 4))
    array = np.zeros(expected.shape, int)
    extent = np.reshape(image_data.GetExtent(), (3, 2))
    values = vtk_to_numpy(image_data.GetPointData().GetScalars()).reshape(image_data.GetDimensions()[::-1]).T
    array[tuple(slice(first, last + 1) for first, last in extent)] = values
    # Slicer reverses the slices of a left-handed grid.
    loaded = Volume(array, affine)
    assert loaded.grid.has_voxels_of(LABEL.grid)
    np.testing.assert_array_equal(loaded.on(LABEL.grid).array, expected)


def test_slicer_reads_the_layered_segmentation(pleura):
    pleura(*EXPORT, "seg-nrrd")
    _scene, node = in_slicer("Segmentation", "SegmentationStorage", "out/a_ph00.seg.nrrd")
    for organ in ORGANS:
        segment = node.GetSegmentation().GetNthSegment(organ - 1)
        assert segment.GetName() == organ.key
        np.testing.assert_allclose(segment.GetColor(), np.array(organ.colour) / 255, atol=1e-3)
        assert all("^".join(term) in segment.GetTerminology() for term in organ.terms if term)
        layer = segment.GetRepresentation("Binary labelmap")
        expected = (
            LABEL.mask(organ) if organ is Organ.SKIN else np.where(LABEL.flat.array > 1, LABEL.flat.array, 0)
        )
        assert_same(layer, layer.GetImageToWorldMatrix, expected)
        assert segment.GetLabelValue() == organ


def test_slicer_reads_the_sequences(pleura, images):
    pleura(*EXPORT, "seq-nrrd", "--include-predicted")
    flats = [LABEL.flat.array, LABEL.flat.array, 0 * LABEL.flat.array]
    for name, kind, arrays in (("a", "Scalar", [i.array for i in images]), ("a_labels", "LabelMap", flats)):
        _scene, sequence = in_slicer("Sequence", "VolumeSequenceStorage", f"out/{name}.seq.nrrd")
        assert sequence.GetNumberOfDataNodes() == 3
        for index, expected in enumerate(arrays):
            node = sequence.GetNthDataNode(index)
            assert node.GetClassName() == f"vtkMRML{kind}VolumeNode"
            assert_same(node.GetImageData(), node.GetIJKToRASMatrix, expected)


@pytest.mark.parametrize(
    ("kind", "file"),
    [
        ("nifti", ["out/a_ph01.nii.gz"]),
        ("seg-nrrd", ["out/a_ph01.seg.nrrd"]),
        ("masks", ["out/a_ph01/liver.nii.gz", "--map=liver"]),
        ("seq-nrrd", ["out/a_labels.seq.nrrd", "--map=6=liver", "--map=*=ignore"]),
    ],
)
def test_a_models_output_is_no_tracing_when_it_is_imported_elsewhere(pleura, images, kind, file):
    pleura(*EXPORT, kind, "--include-predicted", "--subject", "a")
    write_phases(list(map(tilted, images)), Path("other/a.nii.gz"))
    for _ in range(2):
        assert "not a tracing" in pleura(
            "import", "masks", *file, "--studies=other", "--subject=a", "--phase=1"
        )
    other = Studies("other")
    version = other.current(other.phase("a_ph01"))
    assert (version.number, version.states[Organ.LIVER]) == (1, State.PREDICTED)
    assert State.EDITED not in version.states.values()


def test_another_images_export_is_not_replaced(pleura, images):
    pleura(*EXPORT, "nifti")
    before = Path("out/a_ph00.nii.gz").read_bytes()
    write_phases(list(map(tilted, images[::-1])), Path("other/a.nii.gz"))
    other = Studies("other")
    other.save_label(other.phase("a_ph00"), LABEL.only(frozenset([Organ.LIVER])), State.EDITED, author="b")
    assert "another image" in pleura("export", "--studies", "other", "-o", "out", status=1)
    assert Path("out/a_ph00.nii.gz").read_bytes() == before
