import pytest
import torch
from torch import nn

from pleura.networks import streamlining
from pleura.networks.runtime import channels_last, prefers_int8
from pleura.networks.streamlining import Int8Convolution, streamlined
from pleura.segmentation.segmenter import Segmenter

needs_int8 = pytest.mark.skipif(not prefers_int8(), reason="This processor does not run networks in int8.")


def shipped_networks():
    torch.manual_seed(0)
    model = Segmenter.load().model
    yield model.dlr, [torch.rand(2, 3, 40, 56)]
    yield model.edges.network, [torch.rand(2, 1, 32, 48), torch.rand(2, 4, 32, 48)]
    yield model.abcnet, [torch.rand(1, 2, 16, 24, 16), torch.tensor([6])]


@pytest.mark.parametrize("int8, share", [(False, 0.001), pytest.param(True, 0.08, marks=needs_int8)])
@torch.inference_mode()
def test_a_streamlined_network_gives_nearly_the_same_logits(monkeypatch, int8, share):
    monkeypatch.setattr(streamlining, "prefers_int8", lambda: int8)
    for network, inputs in shipped_networks():
        inputs = list(map(channels_last, inputs))
        expected, fast = network(*inputs)[0], streamlined(network)
        assert (fast(*inputs)[0] - expected).std() < share * expected.std()
        assert any(isinstance(module, Int8Convolution) for module in fast.modules()) == int8
        assert not any(isinstance(module, nn.BatchNorm2d) for module in fast.modules())
        assert torch.equal(network(*inputs)[0], expected)


@needs_int8
@pytest.mark.parametrize("low, high", [(0, 1), (-300, 100), (-2, -1), (5, 5), (0, 0)])
@torch.inference_mode()
def test_int8_takes_features_of_any_range_without_overflow(low, high):
    torch.manual_seed(0)
    convolution = nn.Conv2d(32, 8, 3, 2, 1)
    convolution.weight[0], convolution.weight[1] = 0.1, 0
    features = low + (high - low) * torch.rand(2, 32, 9, 6)
    expected = convolution(features)
    torch.testing.assert_close(
        Int8Convolution(convolution)(features), expected, rtol=0, atol=0.01 * float(expected.abs().max())
    )
