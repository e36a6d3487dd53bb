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
        # For each axis, how far apart two neighbours are in memory, and the weight that ties each node to the
        # next. The last node's is zero, so that the lattice can be treated as one long row.
        self._ties: list[tuple[int, Tensor]] = []
        for axis in np.flatnonzero(np.array(shift.shape[1:]) > 1).tolist():
            strain = shift.diff(dim=axis + 1).square_().sum(dim=0).sqrt_().div_(spacing[axis])
            # Averaged over the plane between the nodes, so that a sheet can give way but a lone node cannot.
            strain = lattice.smoothed(strain, np.arange(3) != axis)
            along = strain.square().add_(ELASTIC_STRAIN**2).rsqrt_().mul_(stiffness / spacing[axis] ** 2)
            across = along / strain.div_(SLIDING_STRAIN).add_(1)
            weights = torch.zeros(shift.shape)
            for part, weight in enumerate(weights.narrow(axis + 1, 0, strain.shape[axis])):
                weight.copy_(along if part == axis else across)
            apart = weights.stride(axis + 1)
            self._ties.append((apart, weights.flatten()[:-apart]))

    def step(self, shift: Tensor, gradient: Tensor, curvature: Tensor) -> Tensor:
        """The change in `shift` that minimises the penalty plus a quadratic, by conjugate gradients.

        The quadratic has a `gradient` of shape (3, ...) and a `curvature` of shape (3, 3, ...) at each node.
        Both are overwritten.
        """
        residual, values = gradient.neg_(), shift.flatten()
        diagonal = torch.stack([curvature[part, part] for part in range(3)])
        for apart, weights in self._ties:
            pull = (values[apart:] - values[:-apart]).mul_(weights)
            residual.view(-1)[:-apart].add_(pull)
            residual.view(-1)[apart:].sub_(pull)
            diagonal.view(-1)[:-apart].add_(weights)
            diagonal.view(-1)[apart:].add_(weights)
        for part in range(3):
            curvature[part, part] = diagonal[part]
        change, direction, before = torch.zeros(shift.shape), torch.zeros(shift.shape), 1.0
        response = torch.empty(shift.shape)
        for _ in range(SOLVER_STEPS):
            scaled = torch.div(residual, diagonal, out=response)
            if (remaining := _dot(residual, scaled)) < 1e-12:
                break
            torch.add(scaled, direction, alpha=remaining / before, out=direction)
            torch.mul(curvature[0], direction[0], out=response)
            response.addcmul_(curvature[1], direction[1]).addcmul_(curvature[2], direction[2])
            for apart, weights in self._ties:
                response.view(-1)[:-apart].addcmul_(weights, direction.view(-1)[apart:], value=-1)
                response.view(-1)[apart:].addcmul_(weights, direction.view(-1)[:-apart], value=-1)
            step, before = remaining / _dot(direction, response), remaining
            change.add_(direction, alpha=step)
            residual.sub_(response, alpha=step)
        return change


def _dot(first: Tensor, second: Tensor) -> float:
    """By numpy, since torch's rounding depends on its number of threads, which the server varies."""
    return float(np.vdot(first.numpy(), second.numpy()))
