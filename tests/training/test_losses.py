"""The losses on tiny inputs, against values worked out by hand."""

import math

import pytest
import torch

from pleura.training.losses import context_loss, detection_loss, outline_losses

LOG_2 = math.log(2)


def test_the_outline_loss_is_smoothed_dice_plus_twice_the_cross_entropy():
    targets = torch.cat([torch.ones(100), torch.zeros(300)]).reshape(1, 4, 10, 10)
    undecided, everywhere = torch.zeros_like(targets), torch.ones_like(targets)
    # 50 shared, of 200 predicted and 100 true; the smoothing adds 200 above and below.
    assert outline_losses(undecided, targets, everywhere).item() == pytest.approx(1 - 300 / 500 + 2 * LOG_2)
    assert outline_losses(60 * targets - 30, targets, everywhere).item() == pytest.approx(0, abs=1e-6)


def test_voxels_of_weight_zero_give_no_loss_and_no_gradient():
    logits = torch.tensor([[[[30.0, -30, 5, -5]]]], requires_grad=True)
    loss = outline_losses(logits, torch.tensor([[[[1.0, 0, 0, 1]]]]), torch.tensor([[[[1.0, 1, 0, 0]]]]))
    loss.backward()
    assert loss.item() == pytest.approx(0, abs=1e-6)
    assert logits.grad[..., 2:].tolist() == [[[[0, 0]]]]


def test_the_context_loss_counts_known_cells_only():
    classes = torch.tensor([0] * 30 + [1] * 10 + [-1] * 5).reshape(1, 45, 1, 1)
    dice = ((30 + 30) / (50 + 30) + (10 + 30) / (30 + 30)) / 2
    assert context_loss(torch.zeros(1, 2, 45, 1, 1), classes).item() == pytest.approx(LOG_2 + 1 - dice)
    assert context_loss(torch.zeros(1, 2, 45, 1, 1), torch.full_like(classes, -1)).item() == 0


@pytest.mark.parametrize(("known", "expected"), [(True, 2 * LOG_2 + LOG_2 / 16 + 1.5 * 0.9), (False, 0)])
def test_the_detection_loss_of_a_box_twice_too_long(known, expected):
    anchors = torch.tensor([[8.0, 8, 16], [40, 40, 16]])
    boxes = torch.tensor([[[[0.0, 0, 16, 32], [32, 32, 48, 48]]]])
    truth = torch.tensor([[[0.0, 0, 16, 16]]])
    # Two anchors' focal losses of log(2) / 4 over 8; an overlap of a half, and sides off by 4 on average.
    loss = detection_loss(torch.zeros(1, 1, 2), boxes, anchors, truth, torch.tensor([[known]]))
    assert loss.item() == pytest.approx(expected)
