import ast
import importlib
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from desktop_slicer import MODULES
from pleura.imaging.organs import Organ

SOURCES = sorted(MODULES.rglob("*.py"))
SHIPPED_WITH_SLICER = {"numpy", "requests", "SimpleITK", "slicer", "vtk", "PleuraLib"}


@pytest.mark.parametrize("name", ["PleuraCycle", "PleuraXray"])
def test_the_self_test_passes_and_leaves_no_data(name, app):
    test = getattr(importlib.import_module(name), f"{name}Test")()
    test.runTest()
    assert "passed" in test.last_message
    kinds = ("Volume", "Segmentation", "Markups", "Sequence")
    assert not any(app.scene.GetFirstNodeByClass(f"vtkMRML{kind}Node") for kind in kinds)


def test_only_the_qt_layer_imports_qt_and_nothing_needs_installing():
    for path in SOURCES:
        tree = ast.parse(path.read_text(encoding="utf-8"), feature_version=(3, 9))
        names = [alias.name for n in ast.walk(tree) if isinstance(n, ast.Import) for alias in n.names]
        names += [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        is_logic = path.parent.name == "PleuraLib"
        allowed = SHIPPED_WITH_SLICER | sys.stdlib_module_names | (set() if is_logic else {"qt", "ctk"})
        assert {name.partition(".")[0] for name in names} <= allowed - {"fcntl", "pwd", "resource"}, path
        assert not (is_logic and any(name.startswith("PleuraLib.ui") for name in names)), path


def test_names_and_colours_are_the_servers():
    from PleuraLib.structures import COLOURS, ORGANS

    assert [(key, COLOURS[key]) for key in ORGANS] == [(organ.key, organ.colour) for organ in Organ]


@pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not installed")
def test_cmake_packages_every_file(tmp_path):
    """Against a stand-in for Slicer's build tree, which lists what it is given."""
    (tmp_path / "empty.cmake").touch()
    (tmp_path / "SlicerConfig.cmake").write_text(
        "foreach(name USE_FILE EXTENSION_GENERATE_CONFIG EXTENSION_CPACK)\n"
        "  set(Slicer_${name} ${CMAKE_CURRENT_LIST_DIR}/empty.cmake)\n"
        "endforeach()\n"
        "macro(slicerMacroBuildScriptedModule)\n"
        '  file(APPEND ${CMAKE_BINARY_DIR}/given "${ARGN};")\n'
        "endmacro()\n"
    )
    command = ["cmake", "-S", MODULES.parent, "-B", tmp_path / "build", f"-DSlicer_DIR={tmp_path}"]
    subprocess.run(command, check=True, capture_output=True)
    files = [name for name in (tmp_path / "build" / "given").read_text().split(";") if "." in name]
    assert sorted(MODULES / name for name in files) == sorted([*SOURCES, *MODULES.rglob("*.png")])


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.tuples(st.integers(1, 6), st.integers(2, 6), st.integers(1, 6)))
def test_any_drawing_survives_a_file(seed, shape):
    from PleuraLib.drawing import Drawing, Missing
    from PleuraLib.files import drawing_file, read_drawing
    from PleuraLib.grid import Grid
    from PleuraLib.structures import FIXED_SEGMENTS
    from scipy.spatial.transform import Rotation

    random = np.random.default_rng(seed)
    affine = np.eye(4)
    affine[:3, :3] = Rotation.random(random_state=seed).as_matrix() * random.uniform(0.5, 6, 3)
    affine[:3, 3] = random.uniform(-200, 200, 3)
    masks = {
        name: random.random(shape) < random.choice([0, 0.3])
        for name in (*FIXED_SEGMENTS, "heart", "läsion", "spine")
    }
    drawing = Drawing.blank(shape).with_masks(masks).marking("spleen", [None, *Missing][seed % 3])
    drawing = drawing.marking("spine", [None, *Missing][seed // 3 % 3])
    grid = Grid(shape, affine)
    assert read_drawing(drawing_file(drawing, grid), grid) == drawing


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 9999))
def test_a_changed_drawing_matches_plain_masks(seed):
    from PleuraLib.changes import Change
    from PleuraLib.drawing import Drawing
    from PleuraLib.grid import Grid
    from PleuraLib.structures import INNER_ORGANS

    random, grid = np.random.default_rng(seed), Grid((4, 5, 6), np.eye(4))
    names = ["skin", "left_lung", "liver", "spleen", "unreadable", "heart", "dome"]
    plain, drawing = dict.fromkeys(names, np.zeros(grid.shape, bool)), Drawing.blank(grid.shape)
    for name in map(str, random.choice(names, 12)):
        before, mask = (drawing, dict(plain)), random.random(grid.shape) < random.choice([0, 0.02, 0.5])
        if name in INNER_ORGANS:
            plain |= {other: plain[other] & ~mask for other in names if other in INNER_ORGANS}
        plain[name], drawing = mask, drawing.with_masks({name: mask})
        differences = Change(before[0], drawing, grid).differences
        for key, expected in plain.items():
            assert np.array_equal(drawing.mask(key), expected) and drawing.count(key) == expected.sum()
            assert drawing.slices(key) == tuple(map(set, np.nonzero(expected)))
            changed = tuple(map(set, np.nonzero(expected != before[1][key])))
            assert differences[key].slices == changed if changed[0] else key not in differences


@pytest.mark.parametrize("phases", range(5, 10))
@pytest.mark.parametrize("sharpness", [2, 4])
def test_breathing_is_no_outlier_but_a_lost_lobe_is(phases, sharpness):
    from PleuraLib.lung_volumes import worst_outlier

    for start in np.linspace(0, 1, 7):
        breath = np.sin(np.pi * (np.arange(phases) + start) / phases) ** sharpness
        assert worst_outlier(list(400 + 160 * breath)) is None
        for phase in range(phases):
            volumes = 400 + 40 * breath
            volumes[phase] *= 0.75
            assert worst_outlier(list(volumes)) == phase


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_the_montage_is_the_same_however_the_image_is_stored(order, steps):
    from PleuraLib.drawing import Drawing
    from PleuraLib.grid import Grid
    from PleuraLib.montage import lay_out
    from PleuraLib.structures import ONLY_ORGANS

    def montage(voxels, index_to_ras):
        grid = Grid(voxels.shape, index_to_ras[:, [2, 1, 0, 3]])
        drawing = Drawing.blank(voxels.shape).with_masks({"liver": voxels > 200})
        laid_out = lay_out(grid, [drawing], ["liver"], (200, 150), 0)
        return laid_out.picture(voxels, (0, 255), drawing, ["liver"], ONLY_ORGANS), grid.to_ras(
            laid_out.voxel_at(0, 0)
        )

    voxels, affine = np.random.default_rng(0).integers(0, 256, (4, 7, 9)), np.diag([6.0, 2, 2, 1])
    turning = np.eye(4)[:, [*order, 3]] * [*steps, 1]
    turning[list(order), 3] = (np.array(voxels.shape)[list(order)] - 1) * (np.array(steps) < 0)
    stored = voxels.transpose(order)[:: steps[0], :: steps[1], :: steps[2]]
    picture, corner = montage(stored, affine @ turning)
    assert np.array_equal(picture, montage(voxels, affine)[0]) and picture.shape <= (150, 200, 3)
    # The rightmost slice comes first, with the front on the left and the head at the top.
    assert np.allclose(corner, [18, 12, 16])


def test_the_pages_of_a_montage_hold_every_slice_once():
    from PleuraLib.drawing import Drawing
    from PleuraLib.grid import Grid
    from PleuraLib.montage import lay_out

    grid = Grid((5, 5, 100), np.eye(4))
    pages = [lay_out(grid, [Drawing.blank(grid.shape)], ["liver"], (300, 300), page) for page in range(3)]
    assert [index for page in pages for index in page.slices] == list(range(99, -1, -1))
    assert {page.pages for page in pages} == {3}


def test_a_change_names_the_organ_that_it_is_about_and_the_models_flags_last_until_a_correction():
    from PleuraLib.changes import Change, describe
    from PleuraLib.drawing import Drawing
    from PleuraLib.grid import Grid
    from PleuraLib.phase import Origin, Phase, Work
    from PleuraLib.proposals import remarks
    from PleuraLib.structures import ONLY_ORGANS

    grid = Grid((20, 10, 10), np.diag([5.0, 5, 10, 1]))
    slices, rows, _ = np.indices(grid.shape)
    neighbours = {
        organ: (rows == 0) & (slices == n) for n, organ in enumerate(["spleen", "left_lung", "right_lung"])
    }
    before = Drawing.blank(grid.shape).with_masks({"liver": (rows == 1) & (slices < 16), **neighbours})
    after = before.with_masks({"liver": (rows == 0) & (slices < 3)})
    told = "Liver: +7.5 mL and -40 mL on 16 slices. 3 other organs: -7.5 mL on 3 slices."
    assert describe([Change(before, after, grid)]) == told

    work = Work(before, Origin.SEGMENTED, {"liver": 0.9}, flags={"liver": ["in two pieces"]})
    assert "In two pieces: liver." in remarks(Phase("id", 0, grid, "", work, before), ONLY_ORGANS)
    assert "In two pieces: liver." not in remarks(
        Phase("id", 0, grid, "", work.edited(after), before), ONLY_ORGANS
    )
