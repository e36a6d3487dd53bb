"""The edge stage's geometry, with a network that returns what it is shown."""

import numpy as np
import pytest
import torch

from pleura.imaging.boxes import Box
from pleura.imaging.label import Label
from pleura.imaging.organs import LUNGS, Organ
from pleura.imaging.overlap import dice
from pleura.imaging.volume import Grid, Volume
from pleura.networks.edge_net import EdgeNet
from pleura.segmentation.delineation import Outline
from pleura.segmentation.edges import slice_axis, with_edges
from pleura.training.cases import Case
from pleura.training.edges import draw_patch

SPACINGS = [(6, 1, 1), (1.4, 1.4, 7.7), (2, 5, 2), (1.5, 1.5, 1.5), (3.9, 3.9, 3.9)]


def grid_of(spacing):
    return Grid(tuple(round(150 / step) for step in spacing), np.diag([*spacing, 1.0]))


def ball(grid, centre, radius_mm):
    return (
        np.linalg.norm(grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)) - centre, axis=-1)
        < radius_mm
    )


def outline_of(mask):
    region = Box.around(mask).enlarged(8).clipped(mask.shape).slices
    return Outline(region, np.where(mask, 2, -2).astype(np.float32)[region], 0.9)


def bright_pixels(slices, drafts):
    assert slices.shape[2] % 16 == slices.shape[3] % 16 == 0
    return (20 * (slices - 1)).expand_as(drafts)


@pytest.mark.parametrize("seed", range(len(SPACINGS)))
def test_the_networks_answer_lands_on_the_scans_own_voxels(seed):
    rng, grid = np.random.default_rng(seed), grid_of(SPACINGS[seed])
    centre = rng.uniform(55, 95, 3)
    organ, draft = ball(grid, centre, 35), outline_of(ball(grid, centre + 3, 32))
    scan = Volume(np.where(organ, 4095, 1).astype(np.float32), grid.affine)
    outlines = with_edges(bright_pixels, scan, {Organ.LIVER: draft, Organ.SKIN: draft})
    assert (
        dice(draft.mask(grid.shape), organ) < 0.86
        and dice(outlines[Organ.LIVER].mask(grid.shape), organ) > 0.98
    )
    assert outlines[Organ.SKIN] is outlines[Organ.LIVER].draft is draft


def test_lungs_that_touch_keep_their_sides_and_an_organ_that_the_network_denies_is_dropped():
    grid = grid_of((6, 2, 2))
    masks = dict(zip(LUNGS, (ball(grid, (x, 75, 75), 27) for x in (48, 102)), strict=True))
    scan = Volume(np.where(sum(masks.values()), 4095, 1).astype(np.float32), grid.affine)
    drafts = {organ: outline_of(mask) for organ, mask in masks.items()}
    outlines = with_edges(bright_pixels, scan, drafts)
    assert min(dice(outlines[lung].mask(grid.shape), masks[lung]) for lung in LUNGS) > 0.97
    assert not with_edges(lambda slices, drafts: torch.full_like(drafts, -9), scan, drafts)


def test_slices_are_sagittal_unless_another_axis_is_clearly_thicker():
    assert [slice_axis(grid_of(spacing)) for spacing in (*SPACINGS, (3.9, 4, 3.9))] == [0, 2, 1, 0, 0, 0]


@pytest.mark.parametrize("seed", range(len(SPACINGS)))
def test_a_patch_keeps_image_and_label_together_and_trusts_only_what_was_traced(seed):
    rng, grid = np.random.default_rng(seed), grid_of(SPACINGS[seed])
    liver, kidney = ball(grid, (80, 70, 95), 40), ball(grid, (75, 75, 25), 18)
    image = Volume(100.0 + 900 * liver + rng.random(grid.shape), grid.affine)
    label = Label.from_masks({Organ.LIVER: liver, Organ.RIGHT_KIDNEY: kidney}, grid)
    case = Case.of(image, label, 1400)
    patches = [draw_patch(rng, case) for _ in range(12)]
    for patch in patches:
        lungs, kidneys, livers, spleens = patch.weights
        assert not lungs.any() and not spleens.any() and kidneys.sum() < 0.3 * livers.sum()
        inside, outside = patch.targets[2] > 0.99, (patch.targets[2] < 0.01) & (livers > 0)
        assert not inside.any() or np.median(patch.brightness[inside]) > 2 * patch.brightness[outside].max()
    assert any(patch.targets[2].any() for patch in patches) and any(
        patch.weights[1].any() for patch in patches
    )
    unreadable = Case.of(image, Label(label.flat, unreadable=np.ones(grid.shape, bool)), 1400)
    assert not draw_patch(rng, unreadable).weights.any()


def test_a_relit_liver_is_mostly_darker_and_keeps_no_bright_rim():
    rng, grid = np.random.default_rng(0), grid_of(SPACINGS[1])
    liver, kidney = ball(grid, (80, 70, 95), 40), ball(grid, (75, 75, 25), 18)
    image = Volume(300.0 + 700 * (liver | kidney) + rng.random(grid.shape), grid.affine)
    case = Case.of(image, Label.from_masks({Organ.LIVER: liver}, grid), 1400)
    contrasts = {}
    for chance in (0, 1):
        patches = [draw_patch(rng, case, chance) for _ in range(20)]
        livers = [patch.brightness[patch.targets[2] > 0.99] for patch in patches]
        livers = [values for values in livers if values.size > 300]
        contrasts[chance] = np.median([np.median(values) for values in livers])
        assert all(values.max() < 1.7 * np.median(values) for values in livers)
    assert contrasts[1] < 0.75 * contrasts[0]


def test_an_offset_moves_the_logits_of_its_own_class():
    torch.manual_seed(0)
    network, inputs = EdgeNet().eval(), (torch.randn(1, 1, 32, 32), torch.rand(1, 4, 32, 32))
    before = network(*inputs)
    network.add_to_logits((0, 1, -2, 3))
    change = (network(*inputs) - before)[0].flatten(1)
    torch.testing.assert_close(change, torch.tensor([0.0, 1, -2, 3])[:, None].expand_as(change))
