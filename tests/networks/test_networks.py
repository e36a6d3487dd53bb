import pytest
import torch

from pleura.networks.abcnet import PAPER_SIZE, ABCNet, Convolution
from pleura.networks.dlr import CLASSES, DLR, PIXEL_MM


def test_the_papers_abcnet_has_the_published_size():
    network = ABCNet(PAPER_SIZE)
    assert sum(isinstance(module, torch.nn.Conv3d) for module in network.modules()) == 118
    assert round(sum(weights.numel() for weights in network.parameters()) / 1e6, 1) == 1.4
    logits, _ = network(torch.zeros(2, 2, 16, 72, 72), torch.tensor([4, 7]))
    assert logits.shape == (2, 16, 72, 72)


def test_dlr_has_anchors_of_32_64_and_128_mm_on_slices_of_any_size():
    scores, boxes, anchors = DLR().eval()(torch.rand(1, 3, 70, 100))
    assert (anchors[:, 2] * PIXEL_MM).unique().tolist() == [32, 64, 128]
    assert scores.shape == (1, len(CLASSES), 9 * 13 + 5 * 7 + 3 * 4)
    assert (boxes[..., :2] < anchors[:, :2]).all() and (boxes[..., 2:] > anchors[:, :2]).all()


@pytest.mark.parametrize("kernel", [1, 3])
def test_the_fast_convolution_gives_torch_s_values_and_gradients(kernel):
    torch.manual_seed(0)
    convolution = Convolution(4, 6, kernel, padding=kernel // 2)
    features = torch.randn(1, 4, 5, 6, 7, requires_grad=True)
    ours, theirs = convolution(features), torch.nn.Conv3d.forward(convolution, features)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(
            torch.autograd.grad(output.square().mean(), [features, convolution.weight])
            for output in (ours, theirs)
        )
    )
