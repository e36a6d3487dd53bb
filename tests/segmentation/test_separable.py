import pytest
import torch

from pleura.segmentation.separable import along_axes


def banded(targets, sources, width):
    offsets = torch.linspace(1, sources - 2, targets).round()[:, None] - torch.arange(sources)
    return torch.rand(targets, sources) * (offsets.abs() <= width)


@pytest.mark.parametrize("shape", [(3, 4, 5), (12, 20, 70), (1, 25, 40), (9, 2, 100)])
@pytest.mark.parametrize("width", [0, 2, 99])
def test_it_equals_dense_matrix_products(shape, width):
    torch.manual_seed(0)
    values = torch.rand(2, 7, 45, 11).mT
    matrices = [banded(*sizes, width) for sizes in zip(shape, values.shape[1:], strict=True)]
    matrices[1][-1] *= width > 0
    expected = torch.einsum("nijk,ai,bj,ck->nabc", values, *matrices)
    torch.testing.assert_close(along_axes(values, matrices), expected)


def test_the_result_may_be_changed_without_harm_to_the_input():
    values = torch.ones(2, 3, 4)
    along_axes(values, [torch.eye(size) for size in values.shape]).zero_()
    assert values.all()
