"""The regulariser of registration: a penalty on strain that lets tissue slide, but not tear or fold."""

import numpy as np
import torch
from torch import Tensor

from pleura.motion import lattice

# Below this strain the penalty is quadratic; above it, linear (total variation).
ELASTIC_STRAIN = 0.05
# Above this strain the penalty on shear between two nodes fades, and they slide.
SLIDING_STRAIN = 0.2
SOLVER_STEPS = 10


class Regulariser:
    """The penalty's quadratic approximation near `shift`: (3, ...) millimetres along the axes."""

    def __init__(self, shift: Tensor, spacing: np.ndarray, stiffness: float) -> None:
        self._weights: dict[int, Tensor] = {}
        for axis in np.flatnonzero(np.array(shift.shape[1:]) > 1).tolist():
            strain = shift.diff(dim=axis + 1).square_().sum(dim=0).sqrt_() / spacing[axis]
            # Averaged over the plane between the nodes, so that a sheet can give way but a lone node cannot.
            strain = lattice.smoothed(strain, np.arange(3) != axis)
            along = (strain.square() + ELASTIC_STRAIN**2).rsqrt_() * (stiffness / spacing[axis] ** 2)
            across = along / (1 + strain / SLIDING_STRAIN)
            self._weights[axis + 1] = torch.stack([along if part == axis else across for part in range(3)])

    def step(self, shift: Tensor, gradient: Tensor, curvature: Tensor) -> Tensor:
        """The change in `shift` that minimises the penalty plus a quadratic, by conjugate gradients.

        The quadratic has a `gradient` of shape (3, ...) and a `curvature` of shape (3, 3, ...) at each node.
        """
        diagonal = torch.stack([curvature[part, part] for part in range(3)])
        for dim, weight in self._weights.items():
            for start in (0, 1):
                diagonal.narrow(dim, start, weight.shape[dim]).add_(weight)
        residual = self._add_gradient(shift, gradient.clone()).neg_()
        change, direction, before = torch.zeros_like(shift), torch.zeros_like(shift), 1.0
        for _ in range(SOLVER_STEPS):
            scaled = residual / diagonal
            if (remaining := _dot(residual, scaled)) < 1e-12:
                break
            direction, before = scaled.add_(direction, alpha=remaining / before), remaining
            response = curvature[0] * direction[0]
            response.addcmul_(curvature[1], direction[1]).addcmul_(curvature[2], direction[2])
            step = remaining / _dot(direction, self._add_gradient(direction, response))
            change.add_(direction, alpha=step)
            residual.sub_(response, alpha=step)
        return change

    def _add_gradient(self, shift: Tensor, total: Tensor) -> Tensor:
        for dim, weight in self._weights.items():
            pull = shift.diff(dim=dim).mul_(weight)
            total.narrow(dim, 0, weight.shape[dim]).sub_(pull)
            total.narrow(dim, 1, weight.shape[dim]).add_(pull)
        return total


def _dot(first: Tensor, second: Tensor) -> float:
    return float(first.flatten() @ second.flatten())
