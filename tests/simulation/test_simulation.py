import numpy as np
import pytest
import torch
from scipy import ndimage

from pleura.imaging.formats import write_phases
from pleura.imaging.organs import KIDNEYS, LUNGS, Organ
from pleura.imaging.volume import Volume
from pleura.simulation import appearance, variants
from pleura.simulation.appearance import Appearance
from pleura.simulation.body import build_body
from pleura.simulation.canvas import Canvas, canvas_grid
from pleura.simulation.contrast import Sequence
from pleura.simulation.ct import read_textures, set_in_bowel, set_in_wall
from pleura.simulation.fine_body import build_fine_body
from pleura.simulation.scans import simulate_scan, simulate_slab
from pleura.simulation.sources import read_sources
from pleura.simulation.tissues import CT_BOWEL, CT_WALL, Detail, Tissue
from pleura.simulation.vessels import add_tree


@pytest.fixture(scope="module")
def body():
    return build_fine_body(np.random.default_rng(0), voxel_mm=2.5)


def millilitres(label, organ):
    return label.mask(organ).sum() * label.grid.voxel_ml


def centre(label, organ):
    return label.grid.to_world(np.argwhere(label.mask(organ)).mean(axis=0))


def test_a_childs_organs_have_their_sizes_and_sides(child):
    label = child[0][1]
    assert 300 < millilitres(label, Organ.RIGHT_LUNG) < 1300
    assert 400 < millilitres(label, Organ.LIVER) < 1300
    for left, right in (LUNGS, KIDNEYS, (Organ.SPLEEN, Organ.LIVER)):
        assert centre(label, left)[0] < 0 < centre(label, right)[0]


def test_breathing_fills_the_lungs_and_pushes_the_liver_down(child):
    expired, inspired = child[0][1], child[2][1]
    assert millilitres(inspired, Organ.RIGHT_LUNG) > 1.08 * millilitres(expired, Organ.RIGHT_LUNG)
    assert centre(inspired, Organ.LIVER)[2] < centre(expired, Organ.LIVER)[2] - 5


def test_random_scans_are_seeded_and_their_lungs_lie_on_dark_voxels(body):
    for seed in range(4):
        (image, label), (again, _) = (simulate_scan(np.random.default_rng(seed), body) for _ in range(2))
        assert np.array_equal(image.array, again.array)
        lungs = np.isin(label.flat.array, LUNGS)
        assert np.median(image.array[lungs]) < 0.7 * np.median(image.array[label.flat.array > max(LUNGS)])


def test_published_label_maps_are_completed_to_whole_bodies(real_data):
    sources = {source.name: source for source in read_sources(real_data / "anatomy")}
    for name in ("ctorg_1", "totalseg_s0006"):
        bounds = build_body(np.random.default_rng(0), sources[name], voxel_mm=5).bounds
        assert bounds[Organ.LIVER][1, 2] == pytest.approx(0, abs=10)
        assert bounds[Organ.LEFT_LUNG][1, 2] > 90
        assert bounds[Organ.SPLEEN][1, 0] < 0 < bounds[Organ.RIGHT_KIDNEY][0, 0]


@pytest.mark.parametrize("seed", range(6))
def test_a_slab_has_three_slices_of_the_pixels_asked_for(body, seed):
    image, label = simulate_slab(np.random.default_rng(seed), body, 1.25)
    axis = image.grid.spacing.argmax()
    assert image.grid.shape[axis] == 3 and label.grid.matches(image.grid)
    assert np.delete(image.grid.spacing, axis) == pytest.approx([1.25, 1.25])
    assert np.isfinite(image.array).all() and Organ.SKIN in label.traced


def appearance_of(seed, *sub_slices):
    """The mean signal and the label of a slice whose sub-slices each hold one tissue."""
    rng = np.random.default_rng(seed)
    tissues = torch.tensor([int(tissue) for tissue in sub_slices], dtype=torch.int32).repeat(1, 24, 24, 1)
    signal, flat = Appearance.random(rng, Sequence.BALANCED).of(rng, tissues, 1.4)
    return np.abs(signal).mean(), int(flat[0, 12, 12])


def test_atelectasis_is_bright_and_counts_as_lung_and_an_effusion_does_not_count(monkeypatch):
    for chance in ("ATELECTASIS_CHANCE", "EFFUSION_CHANCE"):
        monkeypatch.setattr(appearance, chance, 0)
    healthy = [appearance_of(0, value) for value in (Detail.LEFT_ATELECTASIS, Detail.LEFT_EFFUSION)]
    for chance in ("ATELECTASIS_CHANCE", "EFFUSION_CHANCE"):
        monkeypatch.setattr(appearance, chance, 1)
    diseased = [appearance_of(0, value) for value in (Detail.LEFT_ATELECTASIS, Detail.LEFT_EFFUSION)]
    assert [label for _, label in healthy + diseased] == [Organ.LEFT_LUNG] * 3 + [Organ.SKIN]
    assert all(ill > 2 * well for (well, _), (ill, _) in zip(healthy, diseased, strict=True))


def test_a_spleen_is_labelled_from_two_fifths_of_a_slice_and_a_lung_from_half():
    def label(tissue, fifths):
        return appearance_of(0, *[tissue] * fifths, *[Tissue.MUSCLE] * (5 - fifths))[1]

    assert [label(Tissue.SPLEEN, fifths) for fifths in (1, 2)] == [Organ.SKIN, Organ.SPLEEN]
    assert [label(Tissue.LEFT_LUNG, fifths) for fifths in (2, 3)] == [Organ.SKIN, Organ.LEFT_LUNG]


def test_a_vessel_tree_is_connected_and_stays_in_its_organ():
    rng, tissues = np.random.default_rng(0), np.full((192, 132, 252), Tissue.FAT, np.uint8)
    liver = np.s_[70:130, 40:90, 90:150]
    tissues[liver] = Tissue.LIVER
    ends = canvas_grid(tissues.shape).to_world(rng.uniform((75, 45, 95), (125, 85, 145), (80, 3)))
    add_tree(rng, tissues, ends, (0, 0, -30), 9, Tissue.VEIN, (Tissue.LIVER,))
    tree = tissues == Tissue.VEIN
    assert tree[liver].sum() == tree.sum() > 500
    assert ndimage.label(tree, np.ones((3, 3, 3)))[1] == 1


def test_ct_texture_replaces_wall_and_bowel_and_no_organ(body, tmp_path):
    x, y, _ = np.indices((100, 80, 30))
    radius = np.hypot((x - 50) / 48, (y - 40) / 38)
    chest = np.select([radius < 0.75, radius < 0.88, radius < 1], [-850, 50, -100], -1000)
    belly = np.where(radius < 1, np.random.default_rng(0).choice([-120, 60], x.shape), -1000)
    write_phases(
        [Volume(np.dstack([belly, chest]).astype(np.int16), np.diag([3.0, 3, 3, 1]))], tmp_path / "ct.nii.gz"
    )
    textures, tissues = read_textures([tmp_path]), body.tissues.copy()
    (wall,) = textures.walls
    assert len(wall.levels) == 30 and np.median(wall.thickness_mm) == pytest.approx(29, abs=4)
    set_in_wall(np.random.default_rng(0), tissues, wall)
    set_in_bowel(np.random.default_rng(0), tissues, textures.bowel)
    assert (tissues[body.tissues == Tissue.FAT] >= CT_WALL).mean() > 0.4
    assert (tissues[body.tissues == Tissue.SMALL_BOWEL] >= CT_BOWEL).all()
    kept = np.isin(body.tissues, [Tissue.AIR, *range(Tissue.LIVER, len(Tissue))])
    assert np.array_equal(tissues[kept], body.tissues[kept])


@pytest.mark.parametrize("seed", range(3))
def test_a_reshaped_liver_and_spleen_stay_whole_and_displace_no_other_organ(seed, monkeypatch):
    monkeypatch.setattr(variants, "CUT_CHANCE", 1)
    monkeypatch.setattr(variants, "GROWTH_CHANCE", seed % 2)
    canvas = Canvas(np.random.default_rng(seed), 5)
    shapes = {
        Tissue.LIVER: (60, 0, -80),
        Tissue.SPLEEN: (-90, -30, -80),
        Tissue.LEFT_KIDNEY: (-60, -40, -150),
    }
    for tissue, middle in shapes.items():
        canvas.fill(canvas.ellipsoid(middle, (55, 45, 50)), tissue)
    before = canvas.tissues.copy()
    variants.reshape_liver_and_spleen(canvas, np.ones(before.shape, bool))
    assert np.array_equal(canvas.mask(Tissue.LEFT_KIDNEY), before == Tissue.LEFT_KIDNEY)
    for organ in (Tissue.LIVER, Tissue.SPLEEN):
        kept = canvas.mask(organ)[before == organ].mean()
        assert ndimage.label(canvas.mask(organ))[1] == 1 and (0.2 if seed % 2 else 0.44) < kept < 1
